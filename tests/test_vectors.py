"""Vectors in Numba kernels against NumPy."""

import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from raysearch import vectors
from raysearch.vector_math import turn
from raysearch.vectors import FLOATS, load, store


@numba.njit
def weighted_bytes(values, weight, least, out):
    total = weight * vectors.converted(load(values, 1, 32), np.uint16) + 65000
    store(out, 0, total)
    return vectors.at_least(total, least)


@numba.njit
def half_sums(values, out):
    store(out, 0, vectors.saturated_sum(load(values, 0, 64), load(values, 64, 64)) >> 1)


@numba.njit
def turned_picks(table, places, cycles, out):
    real, imaginary = vectors.gather(table, 3, load(places, 0, FLOATS))
    exact = load(cycles, 0, FLOATS)
    cos, sin = turn(vectors.converted(exact - np.rint(exact), np.float32))
    turned = real * cos - imaginary * sin
    store(out, 0, vectors.where_above(turned, real, turned, real))


@given(arrays(np.uint8, 33), st.integers(0, 255), st.integers(0, 65535))
def test_unsigned_words_wrap_round_and_compare_as_unsigned(values, weight, least):
    bits = weighted_bytes(values, weight, least, out := np.empty(32, np.uint16))
    expected = (weight * values[1:].astype(int) + 65000) % 2**16
    np.testing.assert_array_equal(out, expected)
    assert bits == sum(1 << int(lane) for lane in np.flatnonzero(expected >= least))


@given(arrays(np.int8, 128))
def test_signed_bytes_stop_at_their_limits(values):
    half_sums(values, out := np.empty(64, np.int8))
    np.testing.assert_array_equal(out, values.reshape(2, 64).sum(0).clip(-128, 127) // 2)


def test_gathered_values_turn_by_phases_of_double_precision():
    rng = np.random.default_rng(0)
    table, places = rng.normal(size=200).astype(np.float32).view(np.complex64), rng.integers(97, size=FLOATS)
    cycles = rng.uniform(-1e9, 1e9, FLOATS)
    turned_picks(table, places.astype(np.int32), cycles, out := np.empty(FLOATS, np.float32))
    picks = table[3 + places]
    np.testing.assert_allclose(out, np.maximum((picks * np.exp(2j * np.pi * (cycles % 1))).real, picks.real), atol=2e-5)
