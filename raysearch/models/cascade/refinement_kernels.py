"""`arrays.try_codewords` and `arrays.amplitudes` as Numba loops. Each lane of a vector is one candidate."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint64

from raysearch.models.cascade.tables import COLUMNS_PER_PASS, Array, Blocks, Codebook, Tried
from raysearch.vector_math import inlined, kernel, turn
from raysearch.vectors import FLOATS, Vector, converted, gather, load, prefetch, store, where_above, zeros

Amplitudes = tuple[Vector, Vector, Vector, Vector]  # the real and imaginary part of Fa, and of Fb

LANES = 16  # two registers of AVX2, whose work overlaps; one alone would wait for its own results
TOGETHER = (128, 2**20)  # candidates share each reading of the spectra: at least so many, or so many bytes of terms
CACHED_BYTES = 2**25  # of spectra; larger ones come from memory, and waiting for them would take half of the time
BLOCKS_AHEAD = 3  # a frequency barely moves in so few, so its place tells what to fetch early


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
    vectors, arranged = -(-len(points) // LANES), []
    for rows, dtype in ((points, blocks.phase.dtype), (antenna.reshape(-1, 12), np.dtype(float32))):
        padded = np.zeros((vectors * LANES, rows.shape[1]), dtype)
        padded[: len(rows)] = rows
        arranged.append(np.ascontiguousarray(padded.reshape(vectors, LANES, -1).swapaxes(1, 2)))
    return arranged


@kernel
def _refine(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, filters: Array, choices: Array, blocks_per_term: int
) -> Array:
    """[vector, the rows of `Tried`, lane]."""
    stretches, count, width = filters.shape
    found, power = np.zeros((len(points), 9, LANES), float32), np.empty((stretches, count, LANES), float32)
    rows = ((choices + count * np.arange(stretches)) * LANES).astype(np.uint32)
    together, terms_each = (
        max(TOGETHER[0], TOGETHER[1] // (16 * stretches * width)) // LANES,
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
    (count, detectors, size), zero = spectra.shape, zeros(float32, LANES)
    terms = np.empty((len(points), stretches * terms_each, detectors, 4, LANES), float32)
    noise = np.zeros((len(points), stretches, 3, LANES), float32)
    slope, phase, tensor = blocks.slope.ravel(), blocks.phase.ravel(), blocks.tensor.ravel()
    places, is_far = np.empty(LANES, int32), spectra.nbytes > CACHED_BYTES
    for term, detector in np.ndindex(terms.shape[1:3]):
        for vector in range(len(points)):
            at = (vector * stretches + term // terms_each) * 3 * LANES
            aa, bb, ab = load(noise, at, LANES), load(noise, at + LANES, LANES), load(noise, at + 2 * LANES, LANES)
            ra = ia = rb = ib = zero
            for block in range(term * blocks_per_term, min((term + 1) * blocks_per_term, count)):
                row = block * detectors + detector
                if tensor[uint64(6 * row)] == 0 and tensor[uint64(6 * row + 1)] == 0:  # a gap
                    continue
                place = np.rint(_fraction(slope, row, points, vector) * size)
                place = where_above(zero, place, place + size, place)
                place = converted(where_above(place, zero, place, zero), int32)  # not even NaN leaves the array
                if is_far:
                    store(places, 0, place)
                    for lane in range(LANES):
                        prefetch(spectra, (row + BLOCKS_AHEAD * detectors) * size + places[lane])
                x, y = gather(spectra, row * size, place)
                cos, sin = turn(_fraction(phase, row, points, vector))
                x, y = x * cos + y * sin, y * cos - x * sin
                a = _product(tensor, 6 * row, antenna, 12 * vector)
                b = _product(tensor, 6 * row, antenna, 12 * vector + 6)
                ra, ia, rb, ib = ra + a * x, ia + a * y, rb + b * x, ib + b * y
                aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
            _store_three(noise, at, aa, bb, ab)
            at = ((vector * terms.shape[1] + term) * detectors + detector) * 4 * LANES
            _store_three(terms, at, ra, ia, rb)
            store(terms, at + 3 * LANES, ib)
    return terms, noise


@inlined
def _fraction(table: Array, row: int, points: Array, vector: int) -> Vector:
    """A `row` of the flat `table` times a `vector` of `points`, less the nearest whole number."""
    columns = points.shape[1]
    total = _product(table, row * columns, points, vector * columns)
    for column in range(COLUMNS_PER_PASS, columns, COLUMNS_PER_PASS):
        total += _product(table, row * columns + column, points, vector * columns + column)
    return converted(total - np.rint(total), float32)


@inlined
def _product(table: Array, at: int, vectors: Array, first: int) -> Vector:
    """Six values from `table[at]` on, times as many `vectors` from the `first`."""
    total = table[uint64(at)] * load(vectors, first * LANES, LANES)
    for column in range(1, COLUMNS_PER_PASS):
        total += table[uint64(at + column)] * load(vectors, (first + column) * LANES, LANES)
    return total


@kernel
def _filter_powers(terms: Array, filters: Array, power: Array) -> None:
    """|Fa|² + |Fb|² as `power` [stretch, filter, lane]. Two filters of a register each fill the registers."""
    (stretches, count, width), zero, flat = filters.shape, zeros(float32, FLOATS), filters.ravel()
    for stretch, lane in np.ndindex(stretches, LANES // FLOATS):
        for row in range(stretch * count, (stretch + 1) * count, 2):
            one = other = zero, zero, zero, zero
            for term in range(width):
                values = _load_four(terms, stretch * width + term, lane * FLOATS, FLOATS)
                first, second = flat[uint64(row * width + term)], flat[uint64((row + 1) * width + term)]
                one = _add_turned(one, values, first.real, first.imag)
                other = _add_turned(other, values, second.real, second.imag)
            store(power, row * LANES + lane * FLOATS, _power(one))
            store(power, (row + 1) * LANES + lane * FLOATS, _power(other))


@kernel
def _best_codewords(power: Array, rows: Array) -> Vector:
    """`rows` [codeword, stretch] says where in `power` each one's filters lie."""
    best = top = zero = zeros(float32, LANES)
    for codeword in range(len(rows)):
        total = zero
        for stretch in range(rows.shape[1]):
            total += load(power, rows[codeword, stretch], LANES)
        best, top = where_above(total, top, zero + codeword, best), where_above(total, top, total, top)
    return best


@kernel
def _chosen_powers(terms: Array, filters: Array, choices: Array, out: Array) -> None:
    """Fill rows 1 to 4 of `out`, for the codewords in its row 0."""
    (stretches, count, width), zero, starts = filters.shape, zeros(float32, LANES), np.empty(LANES, int32)
    aa = bb = real = imaginary = zero
    for stretch in range(stretches):
        for lane in range(LANES):
            starts[lane] = choices[int(out[0, lane]), stretch] * width
        sums = zero, zero, zero, zero
        for term in range(width):
            cos, sin = gather(filters, stretch * count * width + term, load(starts, 0, LANES))
            sums = _add_turned(sums, _load_four(terms, stretch * width + term, 0, LANES), cos, sin)
        ra, ia, rb, ib = sums
        aa, bb = aa + ra * ra + ia * ia, bb + rb * rb + ib * ib
        real, imaginary = real + ra * rb + ia * ib, imaginary + ia * rb - ra * ib
    _store_three(out, LANES, aa, bb, real)
    store(out, 4 * LANES, imaginary)


@kernel
def _add_noise(noise: Array, out: Array) -> None:
    """Fill rows 5 to 8 of `out`."""
    for stretch, lane in np.ndindex(len(noise), LANES):
        aa, bb, ab = noise[stretch, 0, lane], noise[stretch, 1, lane], noise[stretch, 2, lane]
        out[5, lane], out[6, lane], out[7, lane] = out[5, lane] + aa, out[6, lane] + bb, out[7, lane] + ab
        out[8, lane] += aa * aa + bb * bb + float32(2) * ab * ab


@inlined
def _add_turned(sums: Amplitudes, values: Amplitudes, cos: Any, sin: Any) -> Amplitudes:
    ra, ia, rb, ib = values
    return (
        sums[0] + cos * ra - sin * ia,
        sums[1] + cos * ia + sin * ra,
        sums[2] + cos * rb - sin * ib,
        sums[3] + cos * ib + sin * rb,
    )


@inlined
def _power(parts: Amplitudes) -> Vector:
    return parts[0] * parts[0] + parts[1] * parts[1] + parts[2] * parts[2] + parts[3] * parts[3]


@inlined
def _load_four(terms: Array, term: int, lane: int, count: int) -> Amplitudes:
    at = 4 * LANES * term + lane
    return (
        load(terms, at, count),
        load(terms, at + LANES, count),
        load(terms, at + 2 * LANES, count),
        load(terms, at + 3 * LANES, count),
    )


@inlined
def _store_three(array: Array, at: int, one: Vector, two: Vector, three: Vector) -> None:
    store(array, at, one)
    store(array, at + LANES, two)
    store(array, at + 2 * LANES, three)
