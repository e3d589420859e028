"""The heavy operations of `arrays`, where they are described, as Numba loops that stay in the cache."""

import numba
import numpy as np
import scipy.fft
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import float32, uint16, uint64

from raysearch.models.cascade.tables import TERMS_PER_PASS, Array, Blocks, Chirps, Codebook, Tracks
from raysearch.vector_math import turn

ROWS = 16  # filtered at a time
LANES = 128  # candidates refined at a time
SCAN = 128  # frequencies summed, and compared with the cut, at a time

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc", "nsz", "arcp"}, nogil=True, error_model="numpy")


def sum_tracks(
    pieces: Array, chirps: Chirps, tracks: Tracks, scale: float, frequencies: int, keep: int
) -> tuple[Array, Array, Array]:
    flat = np.empty(len(chirps.piece) * frequencies + SCAN, np.uint8)  # sums overrun to a whole SCAN
    power = flat[:-SCAN].reshape(-1, frequencies)
    buffer = np.empty((ROWS, chirps.antenna.shape[1], frequencies), np.complex64)
    pieces = np.ascontiguousarray(pieces)
    for first in range(0, len(power), ROWS):
        rows = power[first : first + ROWS]
        _multiply(pieces, chirps, first, buffer[: len(rows)])
        _to_bytes(scipy.fft.fft(buffer[: len(rows)], overwrite_x=True), float32(scale), rows)
    return _peaks(flat, tracks.starts, tracks.weights, tracks.lengths, float32(scale), keep)


def try_codewords(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, codebook: Codebook, blocks_per_term: int
) -> tuple[Array, Array, Array, Array]:
    lanes = min(LANES, 16 * -(-len(points) // 16))
    groups = _in_lanes(points, lanes, blocks.phase.dtype), _in_lanes(antenna.reshape(-1, 12), lanes, float32)
    found = _refine(spectra, blocks, *groups, codebook.filters, codebook.choices, blocks_per_term)
    choice, power, mean, variance = found.swapaxes(0, 1).reshape(4, -1)[:, : len(points)]
    return choice.astype(np.int32), power, mean, variance


def amplitudes(spectra: Array, blocks: Blocks, points: Array, antenna: Array, blocks_per_stretch: int) -> Array:
    """Fa and Fb, complex [candidate, detector, stretch, 2]: the parts of `arrays.demodulate`, summed by stretch."""
    lanes = 16 * -(-len(points) // 16)
    groups = _in_lanes(points, lanes, blocks.phase.dtype)[0], _in_lanes(antenna.reshape(-1, 12), lanes, float32)[0]
    terms = np.empty((-(-len(spectra) // blocks_per_stretch), spectra.shape[1], 2, 2, lanes), float32)
    _demodulate(spectra, blocks, *groups, 0, blocks_per_stretch, terms, np.empty((3, lanes), float32))
    return (terms[:, :, 0] + 1j * terms[:, :, 1].astype(float)).transpose(3, 1, 0, 2)[: len(points)]


def _in_lanes(rows: Array, lanes: int, dtype: type) -> Array:
    """[n, column] as [group, column, lane], padded with zeros."""
    padded = np.zeros((lanes * -(-len(rows) // lanes), rows.shape[1]), dtype)
    padded[: len(rows)] = rows
    return np.ascontiguousarray(padded.reshape(-1, lanes, rows.shape[1]).swapaxes(1, 2))


@_kernel
def _multiply(pieces: Array, chirps: Chirps, first: int, out: Array) -> None:
    """The zero-padded products of data and filter, for the rows from `first` on."""
    samples = pieces.shape[2]
    cycles, pattern = np.empty(samples, float32), np.empty(samples, float32)
    real, imaginary = np.empty(samples, float32), np.empty(samples, float32)
    out.reshape(-1).view(float32)[:] = 0
    for row in range(first, first + len(out)):
        piece = chirps.piece[row]
        for detector in range(pieces.shape[1]):
            _project(chirps.points[row], chirps.phase[piece, detector], 0, cycles)
            _unwind(pieces[piece, detector], cycles, real, imaginary)
            for polarisation in range(out.shape[1]):
                _project(chirps.antenna[row, polarisation], chirps.tensor[piece, detector], 0, pattern)
                product = out[row - first, polarisation]
                for i in range(samples):
                    product[i] += np.complex64(complex(pattern[i] * real[i], pattern[i] * imaginary[i]))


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
def _add_track(power: Array, starts: Array, weights: Array, sums: Array) -> None:
    """Several terms a pass, so that the sums are seldom stored. Unsigned indices let the loop vectorise."""
    sums[:] = 0
    for first in range(0, len(starts), TERMS_PER_PASS):
        start = to_fixed_tuple(starts[first:], TERMS_PER_PASS)
        weight = to_fixed_tuple(weights[first:], TERMS_PER_PASS)
        for i in range(uint64(len(sums))):
            total = sums[i]
            for term in range(TERMS_PER_PASS):
                total = uint16(total + weight[term] * power[uint64(start[term]) + i])
            sums[i] = total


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
        _add_track(power, starts[track], weights[track], edged[1 : 1 + SCAN * -(-length // SCAN)])
        edged[length + 1 : length + SCAN + 2] = 0
        mean, squares = float32(0), float32(0)
        for weight in weights[track]:
            mean += float32(weight)
            squares += float32(weight) * float32(weight)
        deviation = np.sqrt(squares)
        least = uint16(min(max(scale * (mean + cut * deviation), 0), 65535))
        for first in range(1, length + 1, SCAN):
            loud = False
            for i in range(SCAN):
                loud |= edged[uint64(first + i)] >= least
            if not loud:
                continue
            for i in range(first, min(first + SCAN, length + 1)):
                if edged[uint64(i)] >= least and edged[i - 1] < edged[i] >= edged[i + 1]:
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


@_kernel
def _project(vector: Array, group: Array, first: int, out: Array) -> None:
    """out = vector @ group[first : first + len(vector)], for a multiple of `COLUMNS_PER_PASS` columns."""
    v0, v1, v2, v3, v4, v5 = vector[:6]
    g = group[first : first + 6]
    for i in range(len(out)):
        out[i] = v0 * g[0, i] + v1 * g[1, i] + v2 * g[2, i] + v3 * g[3, i] + v4 * g[4, i] + v5 * g[5, i]
    for done in range(6, len(vector), 6):
        v0, v1, v2, v3, v4, v5 = vector[done : done + 6]
        g = group[first + done : first + done + 6]
        for i in range(len(out)):
            out[i] += v0 * g[0, i] + v1 * g[1, i] + v2 * g[2, i] + v3 * g[3, i] + v4 * g[4, i] + v5 * g[5, i]


@_kernel
def _demodulate(
    spectra: Array,
    blocks: Blocks,
    points: Array,
    antenna: Array,
    first: int,
    blocks_per_term: int,
    terms: Array,
    norms: Array,
) -> None:
    """One stretch, from block `first`, into `terms` [term, detector, (real, imaginary), (a, b), lane]."""
    lanes, size = points.shape[1], spectra.shape[2]
    work, exact = np.empty((5, lanes), float32), np.empty(lanes, points.dtype)
    cycles, a, b, real, imaginary = work[0], work[1], work[2], work[3], work[4]
    index, values = np.empty(lanes, np.uint32), np.empty(lanes, np.complex64)
    aa, bb, ab = norms[0], norms[1], norms[2]
    terms[:], norms[:] = 0, 0
    for block in range(first, min(first + len(terms) * blocks_per_term, len(spectra))):
        for detector in range(spectra.shape[1]):
            tensor = blocks.tensor[block, detector]
            if tensor[0] == 0 and tensor[1] == 0:  # a gap
                continue
            _project(blocks.slope[block, detector], points, 0, exact)
            for i in range(lanes):
                nearest = np.int32(float32(exact[i] - np.floor(exact[i])) * float32(size) + float32(0.5))
                index[i] = nearest if nearest < size else 0
            for i in range(lanes):
                values[i] = spectra[block, detector, index[i]]
            _project(blocks.phase[block, detector], points, 0, exact)
            for i in range(lanes):
                cycles[i] = exact[i] - np.rint(exact[i])
            _project(tensor, antenna, 0, a)
            _project(tensor, antenna, 6, b)
            _unwind(values, cycles, real, imaginary)
            term = terms[(block - first) // blocks_per_term, detector]
            for i in range(lanes):
                term[0, 0, i] += a[i] * real[i]
                term[0, 1, i] += b[i] * real[i]
                term[1, 0, i] += a[i] * imaginary[i]
                term[1, 1, i] += b[i] * imaginary[i]
            for i in range(lanes):
                aa[i] += a[i] * a[i]
                bb[i] += b[i] * b[i]
                ab[i] += a[i] * b[i]


@_kernel
def _unwind(values: Array, cycles: Array, real: Array, imaginary: Array) -> None:
    for i in range(len(values)):
        cos, sin = turn(cycles[i])
        real[i] = values[i].real * cos + values[i].imag * sin
        imaginary[i] = values[i].imag * cos - values[i].real * sin


@_kernel
def _refine(
    spectra: Array, blocks: Blocks, groups: Array, antenna: Array, filters: Array, choices: Array, blocks_per_term: int
) -> Array:
    """[group, (codeword, power, mean, variance), lane] for `groups` of points and their `antenna`, in lanes."""
    stretches, outputs, width = filters.shape
    lanes, detectors, count = groups.shape[2], spectra.shape[1], outputs // 2
    found = np.zeros((len(groups), 4, lanes), float32)
    terms = np.empty((width // (2 * detectors), detectors, 2, 2, lanes), float32)
    norms, filtered = np.empty((3, lanes), float32), np.empty((outputs, 2 * lanes), float32)
    power, sums = np.empty((stretches, count, lanes), float32), np.empty(lanes, float32)
    for group in range(len(groups)):
        choice, top, mean, variance = found[group, 0], found[group, 1], found[group, 2], found[group, 3]
        for stretch in range(stretches):
            first = stretch * len(terms) * blocks_per_term
            _demodulate(spectra, blocks, groups[group], antenna[group], first, blocks_per_term, terms, norms)
            mean += norms[0] + norms[1]
            variance += norms[0] ** 2 + norms[1] ** 2 + float32(2) * norms[2] ** 2
            np.dot(filters[stretch], terms.reshape(width, 2 * lanes), filtered)
            z = filtered.reshape(2, count, 2, lanes)
            for k in range(count):
                for i in range(lanes):
                    ra, rb, ia, ib = z[0, k, 0, i], z[0, k, 1, i], z[1, k, 0, i], z[1, k, 1, i]
                    power[stretch, k, i] = ra * ra + rb * rb + ia * ia + ib * ib
        for codeword in range(len(choices)):
            sums[:] = 0
            for stretch in range(stretches):
                row = uint64(choices[codeword, stretch])
                for i in range(lanes):
                    sums[i] += power[stretch, row, i]
            for i in range(lanes):
                better = sums[i] > top[i]
                choice[i] = float32(codeword) if better else choice[i]
                top[i] = sums[i] if better else top[i]
    return found
