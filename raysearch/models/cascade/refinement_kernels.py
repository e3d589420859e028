"""`arrays.try_codewords` and `arrays.amplitudes` as Numba loops. Each lane of a vector is one candidate."""

from typing import Any

import numba
import numpy as np
from numpy import float32, int32

from raysearch.models.cascade.tables import COLUMNS_PER_PASS, Array, Blocks, Codebook, Tried
from raysearch.vector_math import kernel, turn
from raysearch.vectors import FLOATS, Vector, converted, gather, load, store, where_above, zeros

Amplitudes = tuple[Vector, Vector, Vector, Vector]  # the real and imaginary part of Fa, and of Fb

TOGETHER = (128, 2**20)  # candidates share each reading of the spectra: at least so many, or so many bytes of terms

_inlined = numba.njit(inline="always")


def try_codewords(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, codebook: Codebook, blocks_per_term: int
) -> Tried:
    found = _refine(spectra, blocks, *_in_lanes(blocks, points, antenna), *codebook[1:], blocks_per_term)
    found = found.swapaxes(0, 1).reshape(found.shape[1], -1)[:, : len(points)]
    return Tried(found[0].astype(np.int32), found[1:5], found[5:8], found[8])


def amplitudes(spectra: Array, blocks: Blocks, points: Array, antenna: Array, blocks_per_stretch: int) -> Array:
    stretches, lanes = -(-len(spectra) // blocks_per_stretch), _in_lanes(blocks, points, antenna)
    terms = _demodulate(spectra, blocks, *lanes, stretches, 1, blocks_per_stretch)[0]
    by_candidate = np.ascontiguousarray(terms.transpose(0, 4, 2, 1, 3)).view(np.complex64)
    return by_candidate.reshape(-1, *by_candidate.shape[2:])[: len(points)]


def _in_lanes(blocks: Blocks, points: Array, antenna: Array) -> list[Array]:
    """Both as [vector, column, lane], padded with zeros."""
    vectors, arranged = -(-len(points) // FLOATS), []
    for rows, dtype in ((points, blocks.phase.dtype), (antenna.reshape(-1, 12), np.dtype(float32))):
        padded = np.zeros((vectors * FLOATS, rows.shape[1]), dtype)
        padded[: len(rows)] = rows
        arranged.append(np.ascontiguousarray(padded.reshape(vectors, FLOATS, -1).swapaxes(1, 2)))
    return arranged


@kernel
def _refine(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, filters: Array, choices: Array, blocks_per_term: int
) -> Array:
    """[vector, the rows of `Tried`, lane]."""
    stretches, count, width = filters.shape
    found, power = np.zeros((len(points), 9, FLOATS), float32), np.empty((stretches, count, FLOATS), float32)
    rows = ((choices + count * np.arange(stretches)) * FLOATS).astype(np.uint32)
    together, terms_each = (
        max(TOGETHER[0], TOGETHER[1] // (16 * stretches * width)) // FLOATS,
        width // spectra.shape[1],
    )
    for first in range(0, len(points), together):
        own = slice(first, first + together)
        terms, noise = _demodulate(spectra, blocks, points[own], antenna[own], stretches, terms_each, blocks_per_term)
        for vector in range(len(terms)):
            out = found[first + vector]
            _filter_powers(terms[vector], filters, power)
            store(out, 0, _best_codewords(power, rows))
            _chosen_powers(terms[vector], filters, choices, out)
            _add_noise(noise[vector], out)
    return found


@kernel
def _demodulate(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, stretches: int, terms_each: int, blocks_per_term: int
) -> tuple[Array, Array]:
    """The terms [vector, term, detector, `Amplitudes`, lane], and the noise [vector, stretch, (aa, bb, ab), lane]."""
    (count, detectors, size), columns, zero = spectra.shape, points.shape[1], zeros(float32, FLOATS)
    terms = np.empty((len(points), stretches * terms_each, detectors, 4, FLOATS), float32)
    noise = np.zeros((len(points), stretches, 3, FLOATS), float32)
    slope, phase, tensor = blocks.slope, blocks.phase, blocks.tensor
    for term, detector in np.ndindex(terms.shape[1:3]):
        for vector in range(len(points)):
            at = (vector * stretches + term // terms_each) * 3 * FLOATS
            aa, bb, ab = load(noise, at, FLOATS), load(noise, at + FLOATS, FLOATS), load(noise, at + 2 * FLOATS, FLOATS)
            ra = ia = rb = ib = zero
            for block in range(term * blocks_per_term, min((term + 1) * blocks_per_term, count)):
                if tensor[block, detector, 0] == 0 and tensor[block, detector, 1] == 0:  # a gap
                    continue
                place = np.rint(_fraction(slope, block, detector, points, vector * columns) * size)
                place = where_above(zero, place, place + size, place)
                place = converted(where_above(place, zero, place, zero), int32)  # not even NaN leaves the array
                x, y = gather(spectra, (block * detectors + detector) * size, place)
                cos, sin = turn(_fraction(phase, block, detector, points, vector * columns))
                x, y = x * cos + y * sin, y * cos - x * sin
                a = _product(tensor, block, detector, 0, antenna, 12 * vector)
                b = _product(tensor, block, detector, 0, antenna, 12 * vector + 6)
                ra, ia, rb, ib = ra + a * x, ia + a * y, rb + b * x, ib + b * y
                aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
            _store_three(noise, at, aa, bb, ab)
            at = ((vector * terms.shape[1] + term) * detectors + detector) * 4 * FLOATS
            _store_three(terms, at, ra, ia, rb)
            store(terms, at + 3 * FLOATS, ib)
    return terms, noise


@_inlined
def _fraction(table: Array, block: int, detector: int, points: Array, row: int) -> Vector:
    """The block's row of `table` times the points that start at `row`, less the nearest whole number."""
    total = _product(table, block, detector, 0, points, row)
    for column in range(COLUMNS_PER_PASS, table.shape[2], COLUMNS_PER_PASS):
        total += _product(table, block, detector, column, points, row + column)
    return converted(total - np.rint(total), float32)


@_inlined
def _product(table: Array, block: int, detector: int, first: int, vectors: Array, row: int) -> Vector:
    """Six of the block's values, from column `first`, times as many `vectors` from `row`."""
    total = table[block, detector, np.uint64(first)] * load(vectors, row * FLOATS, FLOATS)
    for column in range(1, COLUMNS_PER_PASS):
        total += table[block, detector, np.uint64(first + column)] * load(vectors, (row + column) * FLOATS, FLOATS)
    return total


@kernel
def _filter_powers(terms: Array, filters: Array, power: Array) -> None:
    """|Fa|² + |Fb|² as `power` [stretch, filter, lane]. Two filters at a time keep the multipliers busy."""
    (stretches, count, width), zero = filters.shape, zeros(float32, FLOATS)
    for stretch in range(stretches):
        for pair in range(count // 2):
            one = other = zero, zero, zero, zero
            for term in range(width):
                values, first, second = (
                    _load_four(terms, stretch * width + term),
                    filters[stretch, 2 * pair, term],
                    filters[stretch, 2 * pair + 1, term],
                )
                one = _add_turned(one, values, first.real, first.imag)
                other = _add_turned(other, values, second.real, second.imag)
            store(power, (stretch * count + 2 * pair) * FLOATS, _power(one))
            store(power, (stretch * count + 2 * pair + 1) * FLOATS, _power(other))


@kernel
def _best_codewords(power: Array, rows: Array) -> Vector:
    """`rows` [codeword, stretch] says where in `power` each one's filters lie."""
    best = top = zero = zeros(float32, FLOATS)
    for codeword in range(len(rows)):
        total = zero
        for stretch in range(rows.shape[1]):
            total += load(power, rows[codeword, stretch], FLOATS)
        best, top = where_above(total, top, zero + codeword, best), where_above(total, top, total, top)
    return best


@kernel
def _chosen_powers(terms: Array, filters: Array, choices: Array, out: Array) -> None:
    """Fill rows 1 to 4 of `out`, for the codewords in its row 0."""
    (stretches, count, width), zero, starts = filters.shape, zeros(float32, FLOATS), np.empty(FLOATS, int32)
    aa = bb = real = imaginary = zero
    for stretch in range(stretches):
        for lane in range(FLOATS):
            starts[lane] = choices[int(out[0, lane]), stretch] * width
        sums = zero, zero, zero, zero
        for term in range(width):
            cos, sin = gather(filters, stretch * count * width + term, load(starts, 0, FLOATS))
            sums = _add_turned(sums, _load_four(terms, stretch * width + term), cos, sin)
        ra, ia, rb, ib = sums
        aa, bb = aa + ra * ra + ia * ia, bb + rb * rb + ib * ib
        real, imaginary = real + ra * rb + ia * ib, imaginary + ia * rb - ra * ib
    _store_three(out, FLOATS, aa, bb, real)
    store(out, 4 * FLOATS, imaginary)


@kernel
def _add_noise(noise: Array, out: Array) -> None:
    """Fill rows 5 to 8 of `out`."""
    for stretch, lane in np.ndindex(len(noise), FLOATS):
        aa, bb, ab = noise[stretch, 0, lane], noise[stretch, 1, lane], noise[stretch, 2, lane]
        out[5, lane], out[6, lane], out[7, lane] = out[5, lane] + aa, out[6, lane] + bb, out[7, lane] + ab
        out[8, lane] += aa * aa + bb * bb + float32(2) * ab * ab


@_inlined
def _add_turned(sums: Amplitudes, values: Amplitudes, cos: Any, sin: Any) -> Amplitudes:
    ra, ia, rb, ib = values
    return (
        sums[0] + cos * ra - sin * ia,
        sums[1] + cos * ia + sin * ra,
        sums[2] + cos * rb - sin * ib,
        sums[3] + cos * ib + sin * rb,
    )


@_inlined
def _power(parts: Amplitudes) -> Vector:
    return parts[0] * parts[0] + parts[1] * parts[1] + parts[2] * parts[2] + parts[3] * parts[3]


@_inlined
def _load_four(terms: Array, term: int) -> Amplitudes:
    at = 4 * FLOATS * term
    return (
        load(terms, at, FLOATS),
        load(terms, at + FLOATS, FLOATS),
        load(terms, at + 2 * FLOATS, FLOATS),
        load(terms, at + 3 * FLOATS, FLOATS),
    )


@_inlined
def _store_three(array: Array, at: int, one: Vector, two: Vector, three: Vector) -> None:
    store(array, at, one)
    store(array, at + FLOATS, two)
    store(array, at + 2 * FLOATS, three)
