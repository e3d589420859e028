"""`arrays.sum_tracks`, where it is described, as Numba loops that stay in the cache."""

import numba
import numpy as np
import pyfftw
from numpy import float32, uint16, uint64

from raysearch.models.cascade.tables import Array, Chirps, Tracks
from raysearch.vector_math import turn
from raysearch.vectors import FLOATS, at_least, converted, load, lowest_bit, store, zeros

SPECTRA_BYTES = 2**17  # filtered at a time
WORDS = 2 * FLOATS  # of 16 bits, in a vector
SCAN = 4 * WORDS  # frequencies summed at a time

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz", "arcp"}, nogil=True, error_model="numpy")


def sum_tracks(
    pieces: Array, chirps: Chirps, tracks: Tracks, scale: float, frequencies: int, keep: int
) -> tuple[Array, Array, Array]:
    flat = np.empty(len(chirps.piece) * frequencies + SCAN, np.uint8)  # sums overrun to a whole SCAN
    power, polarisations = flat[:-SCAN].reshape(-1, frequencies), chirps.antenna.shape[1]
    together = max(1, SPECTRA_BYTES // (8 * polarisations * frequencies))
    products, spectra = (pyfftw.zeros_aligned((together, polarisations, frequencies), np.complex64) for _ in range(2))
    # An estimated plan is the same on every run, and so are the results. It leaves the products' padding as it is.
    transform, pieces = pyfftw.FFTW(products, spectra, flags=["FFTW_ESTIMATE"]), np.ascontiguousarray(pieces)
    for first in range(0, len(power), together):
        rows = power[first : first + together]
        _multiply(pieces, chirps, first, products[: len(rows)])
        transform.execute()
        _to_bytes(spectra, float32(scale), rows)
    return _peaks(flat, tracks.starts, tracks.weights, tracks.lengths, float32(scale), keep)


@_kernel
def _multiply(pieces: Array, chirps: Chirps, first: int, out: Array) -> None:
    """The products of data and filter, for the rows from `first` on."""
    _, detectors, samples = pieces.shape
    cycles, pattern = np.empty(samples, float32), np.empty(samples, float32)
    real, imaginary = np.empty(samples, float32), np.empty(samples, float32)
    for row in range(first, first + len(out)):
        piece = chirps.piece[row]
        for detector in range(detectors):
            _project(chirps.points[row], chirps.phase[piece, detector], cycles)
            _unwind(pieces[piece, detector], cycles, real, imaginary)
            for polarisation in range(out.shape[1]):
                _project(chirps.antenna[row, polarisation], chirps.tensor[piece, detector], pattern)
                product = out[row - first, polarisation]
                for i in range(samples):
                    term = np.complex64(complex(pattern[i] * real[i], pattern[i] * imaginary[i]))
                    product[i] = product[i] + term if detector else term


@_kernel
def _project(vector: Array, g: Array, out: Array) -> None:
    """out = vector @ g, for six columns."""
    v0, v1, v2, v3, v4, v5 = vector
    for i in range(len(out)):
        out[i] = v0 * g[0, i] + v1 * g[1, i] + v2 * g[2, i] + v3 * g[3, i] + v4 * g[4, i] + v5 * g[5, i]


@_kernel
def _unwind(values: Array, cycles: Array, real: Array, imaginary: Array) -> None:
    for i in range(len(values)):
        cos, sin = turn(cycles[i])
        real[i] = values[i].real * cos + values[i].imag * sin
        imaginary[i] = values[i].imag * cos - values[i].real * sin


@_kernel
def _to_bytes(spectra: Array, scale: float, out: Array) -> None:
    levels = np.empty(out.shape[1], float32)
    for row in range(len(out)):
        levels[:] = 0.5
        for polarisation in range(spectra.shape[1]):
            values = spectra[row, polarisation]
            for i in range(len(levels)):
                levels[i] += scale * (values[i].real * values[i].real + values[i].imag * values[i].imag)
        for i in range(len(levels)):
            out[row, i] = np.int32(levels[i] if levels[i] < float32(255) else float32(255))


@_kernel
def _add_track(power: Array, starts: Array, weights: Array, length: int, edged: Array) -> None:
    """Its sums go into `edged`, with a zero on either side."""
    for first in range(0, length, SCAN):
        one = two = three = four = zeros(uint16, WORDS)
        for term in range(len(starts)):
            at, weight = starts[term] + first, weights[term]
            one += weight * converted(load(power, at, WORDS), uint16)
            two += weight * converted(load(power, at + WORDS, WORDS), uint16)
            three += weight * converted(load(power, at + 2 * WORDS, WORDS), uint16)
            four += weight * converted(load(power, at + 3 * WORDS, WORDS), uint16)
        store(edged, 1 + first, one)
        store(edged, 1 + first + WORDS, two)
        store(edged, 1 + first + 2 * WORDS, three)
        store(edged, 1 + first + 3 * WORDS, four)
    store(edged, 1 + length, zeros(uint16, WORDS))


@_kernel
def _peaks(
    power: Array, starts: Array, weights: Array, lengths: Array, scale: float, keep: int
) -> tuple[Array, Array, Array]:
    """Peaks above a cut go to a buffer; when it fills, the best stay and the cut rises to their least."""
    longest = lengths.max()
    where = np.zeros((2, 2 * keep + longest), np.int32)
    significance = np.full(2 * keep + longest, -np.inf, float32)
    edged = np.zeros(longest + SCAN + 2, uint16)
    held, cut = 0, float32(-1e6)
    for track in range(len(starts)):
        length = lengths[track]
        _add_track(power, starts[track], weights[track], length, edged)
        mean, squares = float32(0), float32(0)
        for weight in weights[track]:
            mean += float32(weight)
            squares += float32(weight) * float32(weight)
        deviation = np.sqrt(squares)
        least = uint16(min(max(scale * (mean + cut * deviation), 1), 65535))
        for first in range(1, length + 1, WORDS):
            loud = at_least(load(edged, first, WORDS), least)
            while loud:
                i, loud = first + lowest_bit(loud), loud & (loud - uint64(1))
                if edged[i - 1] < edged[i] >= edged[i + 1]:
                    where[0, held], where[1, held] = track, i - 1
                    significance[held] = (float32(edged[i]) / scale - mean) / deviation
                    held += 1
        if held >= 2 * keep or (track == len(starts) - 1 and held > keep):
            cut = _keep_best(where, significance, held, keep)
            held = keep
    return where[0, :keep], where[1, :keep], significance[:keep]


@_kernel
def _keep_best(where: Array, significance: Array, held: int, keep: int) -> float:
    """Move the best `keep` to the front, in their order, and return the least of them."""
    cut = np.partition(significance[:held], held - keep)[held - keep]
    ties, kept = keep - (significance[:held] > cut).sum(), 0
    for i in range(held):
        if significance[i] > cut or (significance[i] == cut and ties > 0):
            ties -= significance[i] == cut
            where[0, kept], where[1, kept], significance[kept] = where[0, i], where[1, i], significance[i]
            kept += 1
    return cut
