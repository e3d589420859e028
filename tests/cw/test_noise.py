import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raysearch
from raysearch import streams
from raysearch.errors import InputError


@pytest.fixture(scope="module")
def noise():
    return raysearch.noise_windows("allsky-20", 400, seed=1)


def test_noise_is_gaussian_out_to_five_sigma(noise):
    assert (noise.shape, noise.dtype) == ((400, 40, 824, 4), np.float32)
    np.testing.assert_allclose(noise.var((0, 1, 2), dtype=float), 1, atol=0.002)
    for level in (1, 2, 3, 4, 5):
        expected = noise.size * stats.norm.sf(level)
        for counted in (np.count_nonzero(noise > level), np.count_nonzero(noise < -level)):
            assert abs(counted - expected) < 4 * np.sqrt(expected)


@pytest.mark.parametrize("power", [1, 2])
def test_noise_is_white_and_streams_are_independent(noise, power):
    """Correlations at every lag, of the values and of their squares, which share Box-Muller's radius."""
    ours, other = (
        stats.zscore(x[:8].ravel().astype(float) ** power)
        for x in (noise, raysearch.noise_windows("allsky-20", 8, seed=2))
    )
    spectrum = np.fft.rfft(ours)
    for second in (spectrum, np.fft.rfft(other)):
        assert abs(np.fft.irfft(spectrum * second.conj())[1:]).max() < 6 * np.sqrt(len(ours))


@pytest.mark.parametrize("size", [1, 7, 32768])
def test_the_kernel_equals_plain_box_muller_on_the_same_bits(size):
    pairs = (size + 1) // 2
    bits = streams.generator(0, "bits").bit_generator.random_raw(pairs).view(np.uint32)
    uniform = (bits[:pairs].astype(np.float32) + np.float32(0.5)) / 2**32
    plain = np.sqrt(-2 * np.log(uniform, dtype=float)) * np.exp(2j * np.pi * bits[pairs:] / 2**32)
    made = streams.normal(streams.generator(0, "bits"), (size,))
    np.testing.assert_allclose(made, np.concatenate([plain.real, plain.imag])[:size], atol=1e-5, rtol=0)


@given(st.integers(0, 200), st.integers(0, 2**40))
def test_fewer_windows_are_a_prefix_of_more(n, seed):
    many = raysearch.noise_windows("allsky-20-short", 200, seed=seed)
    np.testing.assert_array_equal(raysearch.noise_windows("allsky-20-short", n, seed=seed), many[:n])


@given(st.integers(1, 9), st.integers(0, 50), st.integers(1, 30))
def test_samples_do_not_depend_on_the_batches(size, start, count):
    (made,) = streams.from_blocks(lambda index: (np.arange(size) + index * size,), size, start, count)
    np.testing.assert_array_equal(made, np.arange(start, start + count))


@pytest.mark.parametrize(("n", "message"), [(10**9, "GB"), (-1, "0 or more"), (2.5, "whole number")])
def test_impossible_counts_are_refused(n, message):
    with pytest.raises(InputError, match=message):
        raysearch.noise_windows("allsky-20", n)
