"""The inner loops of a cell's search. `arrays` has them as operations on whole arrays, for a GPU."""

import numpy as np
from numpy import float32, int8, int32, uint32, uint64

from raysearch.search.semicoherent.tree import LANES, Tree
from raysearch.vector_math import inlined, reordered_kernel, turn
from raysearch.vectors import Vector, at_least, load, lowest_bit, prefetch, saturated_sum, store, zeros

PRODUCT_ROWS, PRODUCT_COLUMNS = 4, 16  # eight AVX2 registers, which keep both multipliers busy
_CACHE_LINE = 64  # bytes
_HIGHEST_SUM = 1024  # more than a track's bytes can add up to


@reordered_kernel
def filter_segment(
    spectra: np.ndarray,
    first_bins: np.ndarray,
    cycles: np.ndarray,
    patterns: np.ndarray,
    twiddles: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Demodulate a segment's block `spectra` [block, detector, bin] to a cell's centre, and add the detectors.

    `first_bins` and `cycles` are [block, detector], and `patterns` [block, detector, (a, b)]. `twiddles`
    [block, (real, imaginary), bin] move phases to the segment's middle.
    `terms` is [block, (real, imaginary), (a, b), bin].
    """
    detectors, bins = spectra.shape[1], terms.shape[3]
    band, turned = np.empty(bins, np.complex64), np.zeros((2, max(2, detectors), bins), float32)
    terms[len(spectra) :] = 0
    for block in range(len(spectra)):
        own = patterns[block]
        for d in range(detectors):
            if own[d, 0] != 0 or own[d, 1] != 0:  # else a gap
                _copy_from_ring(spectra[block, d], first_bins[block, d], band)
                if block + 1 < len(spectra):
                    _prefetch_from_ring(spectra[block + 1, d], first_bins[block + 1, d], bins)
                _turn(band, cycles[block, d], twiddles[block, 0], twiddles[block, 1], turned[0, d], turned[1, d])
        for part in range(2):
            _mix(turned[part], own, terms[block, part, 0], terms[block, part, 1])


@reordered_kernel
def _copy_from_ring(ring: np.ndarray, first: int, out: np.ndarray) -> None:
    values, copies, done = ring.view(uint64), out.view(uint64), 0
    while done < len(out):
        start = (first + done) % len(ring)
        count = min(len(out) - done, len(ring) - start)
        for i in range(uint64(count)):
            copies[uint64(done) + i] = values[uint64(start) + i]
        done += count


@reordered_kernel
def _prefetch_from_ring(ring: np.ndarray, first: int, count: int) -> None:
    """The processor cannot foresee where a block's band begins."""
    start = first % len(ring)
    for i in range(start, min(start + count, len(ring)), _CACHE_LINE // ring.itemsize):
        prefetch(ring, i)


@reordered_kernel
def _turn(
    values: np.ndarray, cycles: float, cos: np.ndarray, sin: np.ndarray, real: np.ndarray, imaginary: np.ndarray
) -> None:
    """`values` turned back by `cycles`, and forward by each one's own angle."""
    c, s = turn(cycles)
    for i in range(len(values)):
        x, y = values[i].real * c + values[i].imag * s, values[i].imag * c - values[i].real * s
        real[i], imaginary[i] = x * cos[i] - y * sin[i], x * sin[i] + y * cos[i]


@reordered_kernel
def _mix(values: np.ndarray, patterns: np.ndarray, fa: np.ndarray, fb: np.ndarray) -> None:
    """The sums over detectors of `values` [detector, bin] times the antenna `patterns` [detector, (a, b)]."""
    a0, b0, first, second = patterns[0, 0], patterns[0, 1], values[0], values[1]
    a1, b1 = (patterns[1, 0], patterns[1, 1]) if len(patterns) > 1 else (float32(0), float32(0))
    for i in range(len(fa)):
        x, y = first[i], second[i]
        fa[i], fb[i] = a0 * x + a1 * y, b0 * x + b1 * y
    for detector in range(2, len(patterns)):
        a, b, further = patterns[detector, 0], patterns[detector, 1], values[detector]
        for i in range(len(fa)):
            fa[i], fb[i] = fa[i] + a * further[i], fb[i] + b * further[i]


@reordered_kernel
def _byte(value: float32) -> int32:
    value = value if value < float32(127) else float32(127)
    return int32(np.rint(value if value > float32(-127) else float32(-127)))


@reordered_kernel
def segment_spectra(
    spectra: np.ndarray,
    first_bins: np.ndarray,
    cycles: np.ndarray,
    patterns: np.ndarray,
    first_blocks: np.ndarray,
    twiddles: np.ndarray,
    transform: np.ndarray,
    offsets: np.ndarray,
    scale: float,
    order: np.ndarray,
    amplitudes: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fa and Fb of each segment as four bytes, and `scale` times their power plus the segment's offset as one.

    Each bin of the blocks' spectra is divided into steps by a Fourier sum over the blocks. Blocks and steps that mirror
    each other share their products, so `transform` is [(cos, sin), step / 2 in fours, block / 2, 4]. `amplitudes` is
    uint32 [segment, step x bin], and `leaves` int8 [segment, row, n] takes the places `order` [row, n] of that.
    """
    blocks, _, bins = twiddles.shape
    steps, length = amplitudes.shape[1] // bins, 4 * bins
    terms, both = np.empty((blocks, 2, 2, bins), float32), np.empty((2, 2, bins), float32)
    products, levels = np.empty((2, transform.shape[1] * PRODUCT_ROWS, length), float32), np.empty(steps * bins, int8)
    for segment in range(len(first_blocks)):
        part = slice(first_blocks[segment], first_blocks[segment] + blocks)
        filter_segment(spectra[part], first_bins[part], cycles[part], patterns[part], twiddles, terms)
        _mirrored_products(transform, terms.reshape(blocks, length), products)
        for step in range((steps + 1) // 2):
            for own, sign in ((step, float32(1)), (steps - 1 - step, float32(-1))):
                if sign > 0 or own != step:
                    _less_i_times(products[0, step], products[1, step], sign, both.reshape(-1))
                    parts = both[0, 0], both[1, 0], both[0, 1], both[1, 1]
                    _pack(*parts, amplitudes[segment, own * bins :])
                    _power(*parts, scale, offsets[segment], levels[own * bins :])
        for row in range(len(order)):
            _reorder(levels, order[row], leaves[segment, row])


@reordered_kernel
def _mirrored_products(transform: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """`out` [(cos, sin), step, n]: cosines times the sums of mirrored `terms`, and sines times their differences.

    A strip of columns stays in the nearest cache for all steps. BLAS is far slower for such thin matrices.
    """
    (blocks, length), (_, fours, pairs, _) = terms.shape, transform.shape
    strip = np.empty((2, pairs, PRODUCT_COLUMNS), float32)
    for first in range(0, length, PRODUCT_COLUMNS):
        for pair in range(pairs):
            early = load(terms, pair * length + first, PRODUCT_COLUMNS)
            late = load(terms, (blocks - 1 - pair) * length + first, PRODUCT_COLUMNS)
            store(strip, pair * PRODUCT_COLUMNS, early + late)
            store(strip, (pairs + pair) * PRODUCT_COLUMNS, early - late)
        for kind, group in np.ndindex(2, fours):
            one = two = three = four = zeros(float32, PRODUCT_COLUMNS)
            for pair in range(pairs):
                values = load(strip, (kind * pairs + pair) * PRODUCT_COLUMNS, PRODUCT_COLUMNS)
                factors = transform[kind, group, pair]
                one, two = one + factors[0] * values, two + factors[1] * values
                three, four = three + factors[2] * values, four + factors[3] * values
            at = (kind * fours + group) * PRODUCT_ROWS * length + first
            store(out, at, one)
            store(out, at + length, two)
            store(out, at + 2 * length, three)
            store(out, at + 3 * length, four)


@reordered_kernel
def _less_i_times(one: np.ndarray, other: np.ndarray, sign: float, out: np.ndarray) -> None:
    """out = one - i sign other, for complex vectors whose real parts precede their imaginary ones."""
    half = uint64(len(out) // 2)
    for i in range(half):
        out[i] = one[i] + sign * other[half + i]
    for i in range(half):
        out[half + i] = one[half + i] - sign * other[i]


@reordered_kernel
def _pack(ra: np.ndarray, ia: np.ndarray, rb: np.ndarray, ib: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(ra)):
        low, high = (_byte(ra[i]) & 255) | (_byte(ia[i]) & 255) << 8, (_byte(rb[i]) & 255) | (_byte(ib[i]) & 255) << 8
        out[i] = uint32(low | high << 16)


@reordered_kernel
def _power(
    ra: np.ndarray, ia: np.ndarray, rb: np.ndarray, ib: np.ndarray, scale: float, offset: float, out: np.ndarray
) -> None:
    for i in range(len(ra)):
        out[i] = _byte(scale * (ra[i] * ra[i] + ia[i] * ia[i] + rb[i] * rb[i] + ib[i] * ib[i]) + offset)


@reordered_kernel
def _reorder(values: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(order)):
        out[i] = values[order[i]]


@reordered_kernel
def groups_needed(tree: Tree, tracks: np.ndarray, first_group: int) -> np.ndarray:
    """The group rows that `tracks` need, counted from `first_group`, in an order in which they can be summed."""
    needed = np.zeros(first_group + len(tree.group_rows), np.bool_)
    for track in tracks:
        for row in tree.top_rows[track]:
            needed[row] = True
    for group in range(len(tree.group_rows)):
        if needed[first_group + group]:
            for row in tree.group_rows[group]:
                needed[row] = True
    return np.flatnonzero(needed[first_group:])[::-1].copy()


@reordered_kernel
def sum_groups(rows: np.ndarray, tree: Tree, groups: np.ndarray, bins: int) -> None:
    """Fill the `groups` of the buffer `rows`, for a tile of so many `bins`."""
    at = tree.group_starts
    for g in groups:
        target, a, b, c, d = at[g, 0], at[g, 1], at[g, 2], at[g, 3], at[g, 4]
        for first in range(0, bins + tree.group_extra[g], LANES):
            total = saturated_sum(_pair(rows, a + first, b + first), _pair(rows, c + first, d + first))
            store(rows, target + first, total >> 1)


@inlined
def _pair(rows: np.ndarray, one: int, other: int) -> Vector:
    return saturated_sum(load(rows, one, LANES), load(rows, other, LANES))


@reordered_kernel
def _track_sum(rows: np.ndarray, starts: tuple, index: int) -> int:
    total = 0
    for start in starts:
        total += rows[uint64(start + index)]
    return total


@reordered_kernel
def peaks(rows: np.ndarray, tree: Tree, tracks: np.ndarray, bins: int, cut: int, keep: int) -> np.ndarray:
    """[n, (track, bin, sum)] of the maxima along frequency that reach `cut`. The cut rises while `keep` remain."""
    at = tree.top_starts
    found, held = np.empty((4 * keep + bins, 3), int32), 0
    counts, above = np.zeros(_HIGHEST_SUM, int32), 0
    for t in tracks:
        a, b, c, d, e, f = starts = at[t, 0], at[t, 1], at[t, 2], at[t, 3], at[t, 4], at[t, 5]
        for first in range(0, bins, LANES):
            four = saturated_sum(_pair(rows, a + first, b + first), _pair(rows, c + first, d + first))
            loud = at_least(saturated_sum(_pair(rows, e + first, f + first), four), min(cut, 127))
            while loud:
                i = first + lowest_bit(loud)
                loud &= loud - uint64(1)
                total = _track_sum(rows, starts, i)
                if (
                    i < bins
                    and total >= cut
                    and _track_sum(rows, starts, i - 1) < total >= _track_sum(rows, starts, i + 1)
                ):
                    found[held, 0], found[held, 1], found[held, 2] = t, i, total
                    counts[total] += 1
                    held, above = held + 1, above + 1
        while above - counts[cut] >= keep or above > 3 * keep:
            above, cut = above - counts[cut], cut + 1
        if held > 4 * keep:
            held = _drop_below(found, held, cut)
    return found[: _drop_below(found, held, cut)]


@reordered_kernel
def _drop_below(found: np.ndarray, held: int, cut: int) -> int:
    kept = 0
    for row in range(held):
        if found[row, 2] >= cut:
            found[kept, 0], found[kept, 1], found[kept, 2] = found[row, 0], found[row, 1], found[row, 2]
            kept += 1
    return kept


@reordered_kernel
def _combine(vector: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """out += vector @ points"""
    for column in range(len(vector)):
        factor, values = vector[column], points[column]
        for i in range(len(out)):
            out[i] += factor * values[i]


@reordered_kernel
def _along_tracks(
    amplitudes: np.ndarray,
    places: np.ndarray,
    slope: np.ndarray,
    points: np.ndarray,
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """One segment's `amplitudes` at each point's frequency, which is `steps` from the middle of `places`."""
    middle, index = len(places) // 2, np.empty(len(out), uint32)
    steps[:] = 0
    _combine(slope, points, steps)
    for i in range(len(out)):
        steps[i] = min(max(np.rint(steps[i]), float32(-middle)), float32(middle - 1))
        index[i] = int32(steps[i]) + middle
    for i in range(len(out)):
        out[i] = amplitudes[places[index[i]]]


@reordered_kernel
def _unpacked(packed: int) -> tuple[float32, ...]:
    """The real and imaginary part of Fa, and of Fb."""
    return float32(int8(packed)), float32(int8(packed >> 8)), float32(int8(packed >> 16)), float32(int8(packed >> 24))


@reordered_kernel
def polarisation_sums(amplitudes: np.ndarray, places: np.ndarray, slopes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[4, point]: the sums over segments of |Fa|², |Fb|², and the real and imaginary part of Fa Fb*.

    `points` is [column, point], and `slopes` [segment, column] turns them into steps from the middle of `places`.
    """
    count = points.shape[1]
    sums, steps, packed = np.zeros((4, count), float32), np.empty(count, float32), np.empty(count, uint32)
    aa, bb, real, imaginary = sums[0], sums[1], sums[2], sums[3]
    for segment in range(len(slopes)):
        _along_tracks(amplitudes[segment], places, slopes[segment], points, steps, packed)
        for i in range(count):
            ra, ia, rb, ib = _unpacked(packed[i])
            aa[i] += ra * ra + ia * ia
            bb[i] += rb * rb + ib * ib
            real[i] += ra * rb + ia * ib
            imaginary[i] += ia * rb - ra * ib
    return sums


@reordered_kernel
def neighbour_products(
    amplitudes: np.ndarray,
    places: np.ndarray,
    slopes: np.ndarray,
    advances: np.ndarray,
    leads: np.ndarray,
    points: np.ndarray,
    polarisations: np.ndarray,
) -> np.ndarray:
    """[segment, (real, imaginary), point]: each segment's amplitude times the conjugate of the one before.

    An amplitude is p0 Fa + (p1 + i p2) Fb, for `polarisations` [3, point], in the phase of its point. That phase
    grows by `advances` [segment, column] from the segment before, less `leads` [segment] cycles for each step.
    """
    count = points.shape[1]
    products, work = np.empty((len(slopes), 2, count), float32), np.zeros((6, count), float32)
    steps, cycles, real, imaginary, real_before, imaginary_before = work[0], work[1], work[2], work[3], work[4], work[5]
    packed, (p0, p1, p2) = np.empty(count, uint32), (polarisations[0], polarisations[1], polarisations[2])
    for segment in range(len(slopes)):
        _along_tracks(amplitudes[segment], places, slopes[segment], points, steps, packed)
        _combine(advances[segment], points, cycles)
        lead = leads[segment]
        for i in range(count):
            cycles[i] -= lead * steps[i] + np.rint(cycles[i])
        for i in range(count):
            ra, ia, rb, ib = _unpacked(packed[i])
            real[i], imaginary[i] = p0[i] * ra + p1[i] * rb - p2[i] * ib, p0[i] * ia + p1[i] * ib + p2[i] * rb
        to_real, to_imaginary = products[segment, 0], products[segment, 1]
        for i in range(count):
            x = real[i] * real_before[i] + imaginary[i] * imaginary_before[i]
            y = imaginary[i] * real_before[i] - real[i] * imaginary_before[i]
            cos, sin = turn(cycles[i])
            to_real[i], to_imaginary[i] = x * cos + y * sin, y * cos - x * sin
        for i in range(count):
            cycles[i] = lead * steps[i]
        real, imaginary, real_before, imaginary_before = real_before, imaginary_before, real, imaginary
    return products


@reordered_kernel
def loudest_rows(parts: np.ndarray) -> np.ndarray:
    """[point]: the row with the largest magnitude, in `parts` [(real, imaginary), row, point]."""
    rows, top = np.zeros(parts.shape[2], int32), np.zeros(parts.shape[2], float32)
    for row in range(parts.shape[1]):
        real, imaginary = parts[0, row], parts[1, row]
        for i in range(len(top)):
            power = real[i] * real[i] + imaginary[i] * imaginary[i]
            rows[i], top[i] = (int32(row) if power > top[i] else rows[i]), (power if power > top[i] else top[i])
    return rows
