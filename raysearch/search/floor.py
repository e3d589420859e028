"""The noise of one detector's SFTs, as a level for each SFT times a shape along frequency."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

LEVEL_BINS = 256  # short or narrow SFTs share a level until it rests on so many
LEVEL_SECONDS = 1800.0  # and for at least so long
SHAPE_VALUES = 40_000  # under the running median, which makes the shape good to 1 %
SHAPE_BAND = 0.056  # Hz; the least width of that median, as in LAL's default
OUTLIER_CHANCE = 1e-5


class Floor(NamedTuple):
    """The mean of |SFT|² in noise is `level[:, None] * shape`."""

    level: np.ndarray  # [sft]
    shape: np.ndarray  # [bin], about 1


def estimate(values: np.ndarray, starts: np.ndarray, duration: float, taper: float, signal_band: float) -> Floor:
    """The floor of SFTs [sft, bin], none all zero. Lines, and signals up to `signal_band` Hz wide, do not raise it."""
    count, bins = values.shape
    power = np.abs(values) ** 2
    independent = 1 / (1 + 0.94 * taper)  # the share of bins that the window leaves independent
    group = ((starts - starts[0]) // max(LEVEL_SECONDS, duration * LEVEL_BINS / independent / bins)).astype(int)
    floor = np.finfo(np.float32).eps ** 2 * power.mean(1)  # of rounding; data without noise have no other
    rough = _pooled(np.maximum(np.median(power, 1) / math.log(2), floor), group, bins * independent / 2)

    # A Hann window, applied here as a sum of neighbouring bins, stops a loud line from leaking.
    sealed = np.abs(np.diff(values, 2)) ** 2 / 6 if taper < 0.5 and bins > 4 else power
    width = max(15, round(max(SHAPE_BAND, 3 * signal_band) * duration), SHAPE_VALUES // count)
    shape = _running_median((sealed / rough[:, None]).mean(0), width)
    shape = np.pad(shape, (bins - len(shape)) // 2, "edge") * count / special.gammaincinv(count, 0.5)
    shape = np.maximum(shape, 1e-12)

    power /= shape
    loudest = special.gammainccinv(count, OUTLIER_CHANCE) / count
    mean = (power / rough[:, None]).mean(0)
    clean = mean <= max(1.05 * loudest, np.quantile(mean, 0.25))
    own = np.maximum(power[:, clean].mean(1), floor)
    level = _pooled(own, group, clean.sum() * independent)
    return Floor(level * np.average(own / level, weights=1 / level), shape)


def _pooled(levels: np.ndarray, group: np.ndarray, bins: float) -> np.ndarray:
    """The mean level of each SFT's group; an SFT that stands out, given its number of `bins`, keeps its own."""
    group = np.unique(group, return_inverse=True)[1]
    bins = max(bins, 1)
    typical = np.asarray(ndimage.median(levels, group, np.arange(group[-1] + 1)))[group]
    limit = special.gammainccinv(bins, OUTLIER_CHANCE) / special.gammaincinv(bins, 0.5)
    usual = levels <= typical * limit
    return np.where(usual, (np.bincount(group, levels * usual) / np.bincount(group, usual))[group], levels)


def _running_median(values: np.ndarray, width: int) -> np.ndarray:
    if width >= len(values):
        return np.full_like(values, np.median(values))
    return ndimage.median_filter(values, width | 1, mode="mirror")


def broad_excess(power: np.ndarray, segments: float, width: int) -> np.ndarray:
    """By what factor [bin] a mean `power` over `segments` is too high across `width` bins; mostly exactly 1.

    This finds what SFTs are too coarse or too leaky to show, such as the shoulders of a line.
    """
    median = _running_median(power, width) * segments / special.gammaincinv(segments, 0.5)
    return np.where(median > 1 + 5 / math.sqrt(segments * min(width, len(power))), median, 1)
