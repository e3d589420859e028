"""The noise of one detector's SFTs, as a level for each SFT times a shape along frequency."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

LEVEL_BINS = 256  # short or narrow SFTs share a level until it rests on so many
LEVEL_SECONDS = 1800.0  # and for at least so long
SHAPE_VALUES = 40_000  # under the running median, which makes the shape good to 1 %
SHAPE_BAND = 0.056  # Hz; the least width of that median, as in LAL's default
OUTLIER_CHANCE = 1e-5
LEAST_FLOOR = 2e-5  # of the mean power; it stands in for noise where a simulation has none
MOST_LEAKAGE = 0.02  # of the noise power, at the worst place of a line between two bins
HANN_SPREAD = 1.94  # bins under a Hann window that count as one independent bin


class Floor(NamedTuple):
    """The mean of |SFT|² in noise is `level[:, None] * shape`."""

    level: np.ndarray  # [sft]
    shape: np.ndarray  # [bin], about 1


def estimate(values: np.ndarray, starts: np.ndarray, duration: float, taper: float, signal_band: float) -> Floor:
    """The floor of SFTs [sft, bin], none all zero. Lines, and signals up to `signal_band` Hz wide, do not raise it."""
    count, bins = values.shape
    power = np.abs(values) ** 2
    leaky = taper < 0.5 and bins > 4
    sealed = np.pad(_sealed(values), ((0, 0), (1, 1)), "edge") if leaky else power
    group = (starts - starts[0]) // max(LEVEL_SECONDS, duration * LEVEL_BINS / bins)
    least = LEAST_FLOOR * np.median(power.mean(1))
    rough = _pooled(np.maximum(np.median(sealed, 1) / math.log(2), least), group, bins / HANN_SPREAD / 2)

    spectrum = (sealed / rough[:, None]).mean(0)
    width = max(15, round(max(SHAPE_BAND, 3 * signal_band) * duration), SHAPE_VALUES // count)
    shape = _running_median(spectrum, width) * count / special.gammaincinv(count, 0.5)
    shape = np.maximum(shape, np.median(least / rough))
    clean = spectrum <= shape * special.gammainccinv(count, OUTLIER_CHANCE) / count
    clean |= spectrum == spectrum.min()

    # The plain power sees a glitch at an SFT's very edge too, so it is used if enough bins are free of leakage.
    distance = np.maximum(np.abs(np.arange(1 - bins, bins)), 1)
    leakage = signal.fftconvolve(np.where(clean, 0, spectrum), (np.pi * distance) ** -2.0, "same")
    far = clean & (leakage < MOST_LEAKAGE * shape)
    plain = leaky and far.sum() > clean.sum() / HANN_SPREAD
    own = np.maximum((power / shape)[:, far].mean(1) if plain else (sealed / shape)[:, clean].mean(1), least)
    level = _pooled(own, group, far.sum() / (1 + taper) if plain else clean.sum() / HANN_SPREAD)
    return Floor(level * np.average(own / level, weights=1 / level), shape)


def _pooled(levels: np.ndarray, group: np.ndarray, bins: float) -> np.ndarray:
    """Levels, each from so many independent `bins`, averaged over their group; or over all, if the groups agree.

    An SFT that stands out keeps its own level.
    """
    group, bins = np.unique(group, return_inverse=True)[1], max(bins, 1)
    typical = np.asarray(ndimage.median(levels, group, np.arange(group[-1] + 1)))[group]
    usual = levels <= typical * special.gammainccinv(bins, OUTLIER_CHANCE) / special.gammaincinv(bins, 0.5)
    sizes = np.bincount(group, usual)
    means, overall = np.bincount(group, levels * usual) / sizes, levels[usual].mean()
    if bins * sizes @ np.log(means / overall) ** 2 < special.chdtri(len(means), 0.001):
        means[:] = overall
    return np.where(usual, means[group], levels)


def _running_median(values: np.ndarray, width: int) -> np.ndarray:
    if width >= len(values):
        return np.full_like(values, np.median(values))
    return ndimage.median_filter(values, width | 1, mode="mirror")


def broad_excess(values: np.ndarray, present: np.ndarray, width: int, *, count_leakage: bool) -> np.ndarray:
    """By what factor [bin] whitened segments [segment, bin] are too loud across `width` bins; mostly exactly 1.

    This finds what SFTs are too coarse to show, such as the shoulders of a line. `present` [segment, part] is
    the share of each equal part of a segment that has data. A line's leakage counts as noise, but a signal's must not.
    """
    window = np.sin(np.pi * (np.arange(present.shape[1]) + 0.5) / present.shape[1]) ** (0 if count_leakage else 2)
    power = np.abs(values[:, 1:-1]) ** 2 if count_leakage else _sealed(values)
    expected = 2 * present @ window**2 / (window**2).sum()
    if expected.sum() < 0.1:
        return np.ones(values.shape[1])
    segments = expected.sum() ** 2 / (expected**2).sum()
    median = _running_median(power.sum(0) / expected.sum(), width)
    median = np.pad(median, 1, "edge") * segments / special.gammaincinv(segments, 0.5)
    independent = min(width, len(median)) * expected.sum() / 2
    return np.where(median > 1 + 7 / math.sqrt(independent), median, 1)


def _sealed(values: np.ndarray) -> np.ndarray:
    """The power under a Hann window, which stops a loud line from leaking; the outermost two bins are lost."""
    return np.abs(np.diff(values, 2)) ** 2 / 6
