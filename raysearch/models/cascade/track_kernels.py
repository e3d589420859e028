"""`arrays.sum_tracks`, where it is described, as Numba loops that stay in the cache."""

import numpy as np
import pyfftw
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import float32, uint16, uint64
from scipy.special import ndtri

from raysearch.models.cascade.tables import SPECTRA_BYTES, TERMS_PER_PASS, Array, Chirps, Tracks
from raysearch.vector_math import reordered_kernel, turn
from raysearch.vectors import FLOATS, at_least, converted, load, lowest_bit, store, zeros

WORDS = 2 * FLOATS  # of 16 bits, in a vector


def sum_tracks(
    pieces: Array, chirps: Chirps, tracks: Tracks, scale: float, frequencies: int, keep: int
) -> tuple[Array, Array, Array]:
    flat = np.empty(len(chirps.piece) * frequencies + WORDS, np.uint8)  # sums overrun to a whole vector
    power, polarisations = flat[:-WORDS].reshape(-1, frequencies), chirps.antenna.shape[1]
    together = max(1, SPECTRA_BYTES // (8 * polarisations * frequencies))
    products, spectra = (pyfftw.zeros_aligned((together, polarisations, frequencies), np.complex64) for _ in range(2))
    # An estimated plan is the same on every run, and so are the results. It leaves the products' padding as it is.
    transform, pieces = pyfftw.FFTW(products, spectra, flags=["FFTW_ESTIMATE"]), np.ascontiguousarray(pieces)
    for first in range(0, len(power), together):
        rows = power[first : first + together]
        _multiply(pieces, chirps, first, products[: len(rows)])
        transform.execute()
        _to_bytes(spectra, float32(scale), rows)
    # The sums' tail is heavier than a Gaussian's, so in noise the first of these cuts is low enough.
    for cut in (-ndtri(min(0.5, 2 * keep / max(tracks.lengths.sum(), 1))), -1e6):
        found = _peaks(flat, tracks.starts, tracks.weights, tracks.lengths, float32(scale), keep, float32(cut))
        if found[2].min() > cut:
            break
    return found


@reordered_kernel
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


@reordered_kernel
def _project(vector: Array, g: Array, out: Array) -> None:
    """out = vector @ g, for six columns."""
    v0, v1, v2, v3, v4, v5 = vector
    for i in range(len(out)):
        out[i] = v0 * g[0, i] + v1 * g[1, i] + v2 * g[2, i] + v3 * g[3, i] + v4 * g[4, i] + v5 * g[5, i]


@reordered_kernel
def _unwind(values: Array, cycles: Array, real: Array, imaginary: Array) -> None:
    for i in range(len(values)):
        cos, sin = turn(cycles[i])
        real[i] = values[i].real * cos + values[i].imag * sin
        imaginary[i] = values[i].imag * cos - values[i].real * sin


@reordered_kernel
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


@reordered_kernel
def _add_track(power: Array, starts: Array, weights: Array, length: int, edged: Array) -> None:
    """Its sums go into `edged`, with a zero on either side.

    A pass reads a few whole rows, which the processor can fetch ahead; all rows at once would wait for its cache.
    """
    edged[:] = 0
    for first in range(0, len(starts), TERMS_PER_PASS):
        start = to_fixed_tuple(starts[first:], TERMS_PER_PASS)
        weight = to_fixed_tuple(weights[first:], TERMS_PER_PASS)
        for at in range(0, length, WORDS):
            total = load(edged, 1 + at, WORDS)
            for term in range(TERMS_PER_PASS):
                total += weight[term] * converted(load(power, start[term] + at, WORDS), uint16)
            store(edged, 1 + at, total)
    store(edged, 1 + length, zeros(uint16, WORDS))


@reordered_kernel
def _peaks(
    power: Array, starts: Array, weights: Array, lengths: Array, scale: float, keep: int, cut: float
) -> tuple[Array, Array, Array]:
    """Peaks above the `cut` go to a buffer; when it fills, the best stay and the cut rises to their least."""
    longest = lengths.max()
    where = np.zeros((2, 2 * keep + longest), np.int32)
    significance = np.full(2 * keep + longest, -np.inf, float32)
    edged = np.zeros(longest + WORDS + 2, uint16)
    held = 0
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


@reordered_kernel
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
