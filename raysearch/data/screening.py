"""Finds the SFTs that must not decide a search.

A search weights each SFT by its inverse noise. That is right for a loud SFT, but a dropout or a gate takes away the
signal with the noise, and would get the most weight of all. So no SFT counts as more sensitive than the quiet end of
the bulk, and those far below it are left out.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from raysearch import parallel
from raysearch.data import conversion, floor
from raysearch.data.dataset import SftSet
from raysearch.data.left_out import LeftOut, Reason
from raysearch.errors import InputError
from raysearch.formats import segments, sfts

BULK_FROM = 0.12  # the quantile of the levels at which the bulk starts: just above the tenth that may be dropouts
QUIET = 1 / 3  # of that level; an SFT gated down to this keeps 58 % of the signal-to-noise ratio it is credited with
FAR = 100.0  # times the median level or below it, which no drift explains; so loud an SFT has 1 % of the usual weight
SUB_BAND = 512  # bins judged together, whose median power is good to 9 %
MAX_SUB_BANDS = 256  # wider bands get wider sub-bands, so that the table of levels stays small
_VALUES_AT_ONCE = 2**22
_CACHED_VALUES = 2**15  # whose powers stay in the cache


def for_reading(sets: Sequence[SftSet], low: float, high: float) -> list[SftSet]:
    """The SFTs that are fit for a job that reads from `low` to `high` Hz, and the margin for its noise estimate."""
    return [screened(own, low - conversion.margin(own), high + conversion.margin(own)) for own in sets]


def screened(data: SftSet, low: float, high: float) -> SftSet:
    """The SFTs fit to search from `low` to `high` Hz, with the others in `left_out`. Damage and NaNs are refused."""
    bins = data.bins_within(low, high)
    _validate(data, bins)
    count = int(np.clip(len(bins) // SUB_BAND, 1, min(MAX_SUB_BANDS, 1 + 4 * _VALUES_AT_ONCE // len(data.starts))))
    edges = np.linspace(bins.start, bins.stop, count + 1).round().astype(int).tolist()
    sub_bands = list(itertools.starmap(range, itertools.pairwise(edges)))
    (levels, means), filled = _levels(data, sub_bands)
    for part in itertools.compress(sub_bands, ~means.any(1)):
        lowest, highest = part.start / data.duration, part.stop / data.duration
        raise InputError(f"the {data.detector} SFTs hold only zeros from {lowest:.6g} to {highest:.6g} Hz")
    sizes = np.add.reduceat(filled, np.subtract(edges[:-1], bins.start), dtype=int).tolist()
    judged = [_judge(data, *each) for each in zip(levels, means, sizes, strict=True)]
    quiet, loud, relative = map(np.array, zip(*judged, strict=True))  # each [sub-band, sft]

    zeros, faulty = ~means.any(0), quiet.mean(0) > 0.5
    whole = {Reason.ZEROS: zeros, Reason.QUIET: faulty & ~zeros, Reason.LOUD: loud.all(0)}
    result = replace(data, trust=np.median(relative, 0).clip(QUIET, 1))
    for reason, rows in whole.items():
        result = result.without(np.isin(result.starts, data.starts[rows]), reason)
    return _with_zeroed(_with_holes(result, data.starts, quiet & ~faulty, sub_bands), bins, ~filled)


def _validate(data: SftSet, bins: range) -> None:
    files = [file for file in data.files if file.bins.start < bins.stop and bins.start < file.bins.stop]
    with parallel.progress_bar(f"checking {data.detector}", len(files), 0, "file") as bar:
        for file in files:
            sfts.validate(file)
            bar.update()


def _levels(data: SftSet, sub_bands: list[range]) -> tuple[np.ndarray, np.ndarray]:
    """[(noise level, mean power), sub-band, sft], and which bins are not always zero, from one pass over the data."""
    bins = range(sub_bands[0].start, sub_bands[-1].stop)
    found, filled = np.zeros((2, len(sub_bands), len(data.starts))), np.zeros(len(bins), bool)
    step = max(1, _VALUES_AT_ONCE // len(bins))
    for rows in (slice(first, first + step) for first in range(0, len(data.starts), step)):
        values = data.only(rows).load(bins)
        filled |= (has_data := values.any(0))
        for index, part in enumerate(sub_bands):
            columns = slice(part.start - bins.start, part.stop - bins.start)
            if (own := floor.columns(values[:, columns], has_data[columns])).size:
                blocks = np.array_split(own, min(len(own), math.ceil(own.size / _CACHED_VALUES)))
                found[:, index, rows] = np.hstack([_level_and_mean(each, data) for each in blocks])
    return found, filled


def _level_and_mean(values: np.ndarray, data: SftSet) -> np.ndarray:
    return np.array([floor.median_level(floor.leak_free_power(values, data.taper)), floor.power(values).mean(1)])


def _judge(data: SftSet, levels: np.ndarray, means: np.ndarray, bins: int) -> tuple[np.ndarray, ...]:
    """For each SFT of a sub-band: whether it is too quiet, whether too loud, and its level over that of the bulk."""
    present = means > 0
    total = int(present.sum())
    levels = np.maximum(levels, floor.least_level(means[present]))
    median = np.quantile(levels[present], 0.5, method="lower")
    present &= levels > median / FAR

    # A level from few bins scatters, so a single SFT must also be quieter than chance allows.
    independent = floor.bins_in_median(bins)
    by_chance = special.gammaincinv(independent, floor.OUTLIER_CHANCE) / special.gammaincinv(independent, BULK_FROM)
    bulk = _bulk(levels[present], total)
    present &= levels > bulk * min(QUIET, by_chance)

    relative = np.zeros(len(levels))
    groups = floor.level_groups(data.starts[present], data.duration, bins)
    pooled = floor.pooled(levels[present], groups, independent)
    relative[present] = pooled / _bulk(pooled, total)
    return relative < QUIET, levels > median * FAR, relative


def _bulk(levels: np.ndarray, total: int) -> float:
    """The level at the quantile BULK_FROM of `total` SFTs, of which the quietest may be missing from `levels`."""
    return float(np.sort(levels)[max(0, math.floor(BULK_FROM * total) - (total - len(levels)))])


def _with_holes(data: SftSet, starts: np.ndarray, quiet: np.ndarray, sub_bands: list[range]) -> SftSet:
    """Note the SFTs that fail only in some sub-bands; `quiet` is [sub-band, sft] for these `starts`."""
    holes = tuple((part, starts[rows]) for part, rows in zip(sub_bands, quiet, strict=True) if rows.any())
    if not holes:
        return data
    times, band = starts[quiet.any(0)], (holes[0][0].start / data.duration, holes[-1][0].stop / data.duration)
    record = LeftOut(data.detector, Reason.QUIET, len(times), len(times) * data.duration, float(times[0]), band)
    return replace(data, holes=holes, left_out=(*data.left_out, record))


def _with_zeroed(data: SftSet, bins: range, zero: np.ndarray) -> SftSet:
    """Note which of the `bins` are `zero` in every SFT, as after lines have been cut out."""
    if not zero.any():
        return data
    runs = ((bins.start + segments.true_runs(zero) - 0.5) / data.duration).tolist()
    band = runs[0][0], runs[-1][1]
    record = LeftOut(data.detector, Reason.ZEROED_BINS, int(zero.sum()), 0.0, float(data.starts[0]), band)
    return replace(data, zeroed=tuple(map(tuple, runs)), left_out=(*data.left_out, record))
