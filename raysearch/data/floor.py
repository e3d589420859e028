"""The noise floor of one detector's SFTs, as a level for each SFT times a shape along frequency.

The power in a bin of Gaussian noise is exponential, so a mean of n bins follows a gamma distribution of shape n. Every
threshold and every correction of a median here is a quantile of that distribution.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

LEVEL_BINS = 256  # short or narrow SFTs share a level until it rests on so many bins, which make it good to 6 %
LEVEL_SECONDS = 1800.0  # and for at least the length of the usual SFT, within which searches take noise as steady
SHAPE_VALUES = 40_000  # under the running median, which makes the shape good to 1 %
SHAPE_BAND = 0.056  # Hz; the least width of that median: LAL's default of 101 bins, for SFTs of 1800 s
SHAPE_BINS = 15  # its least width for short SFTs, so that a line's few bins cannot move it
SIGNAL_WIDTHS = 3  # and in widths of a signal, which then fills under half of it
OUTLIER_CHANCE = 1e-5  # that noise is taken for a line or a glitch: less than once in a year of SFTs
DRIFT_CHANCE = 1e-3  # that steady noise is taken to drift, which costs only the scatter of the weights
LEAST_FLOOR = 2e-5  # of the mean power; it stands in for noise where a simulation has none
MOST_LEAKAGE = 0.02  # of the noise power, for a bin to count as free of lines; it moves a limit by under 1 %
HANN_SPREAD = 1.94  # bins under a Hann window that count as one in a mean of powers: 1 + 2 (2/3)² + 2 (1/6)²
LEAKY_BELOW = 0.5  # the Tukey parameter under which a line leaks far enough to raise the floor
EXCESS_SIGMAS = 7 / math.sqrt(2)  # that a running median must stand out by, so that noise never does


class Floor(NamedTuple):
    """The mean of |SFT|² in noise is `level[:, None] * shape`."""

    level: np.ndarray  # [sft]
    shape: np.ndarray  # [bin], about 1


def estimate(values: np.ndarray, starts: np.ndarray, duration: float, taper: float, signal_band: float) -> Floor:
    """The floor of SFTs [sft, bin], none all zero. Lines, and signals up to `signal_band` Hz wide, do not raise it.

    Medians give rough levels, those give the shape and the lines, and means away from the lines the final levels.
    """
    count, bins = values.shape
    plain, leak_free = power(values), leak_free_power(values, taper)
    groups, least = level_groups(starts, duration, bins), least_level(plain.mean(1))
    rough = pooled(np.maximum(median_level(leak_free), least), groups, bins_in_median(bins))

    spectrum = (1 / rough) @ leak_free / count
    width = max(SHAPE_BINS, round(max(SHAPE_BAND, SIGNAL_WIDTHS * signal_band) * duration), SHAPE_VALUES // count)
    shape = np.maximum(_running_mean_by_median(spectrum, width, count), np.median(least / rough))
    off_lines = spectrum <= shape * special.gammainccinv(count, OUTLIER_CHANCE) / count
    off_lines[spectrum.argmin()] = True

    # The plain power also sees a glitch at an SFT's very edge, so it is used if enough bins are free of leakage.
    off_leakage = off_lines & (_leakage(np.where(off_lines, 0, spectrum)) < MOST_LEAKAGE * shape)
    if _leaks(values, taper) and off_leakage.sum() > off_lines.sum() / HANN_SPREAD:
        powers, used, independent = plain, off_leakage, off_leakage.sum() / (1 + taper)
    else:
        powers, used, independent = leak_free, off_lines, off_lines.sum() / HANN_SPREAD
    own = np.maximum(powers @ (used / shape) / used.sum(), least)
    level = pooled(own, groups, independent)
    return Floor(level * np.average(own / level, weights=1 / level), shape)


def columns(values: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The `chosen` [bin] of `values` [sft, bin]. They are usually all, and then need no copy."""
    return values if chosen.all() else values.compress(chosen, 1)


def power(values: np.ndarray) -> np.ndarray:
    """float64, since the square of a strain underflows in float32."""
    return np.square(np.abs(values), dtype=float)


def leak_free_power(values: np.ndarray, taper: float) -> np.ndarray:
    """The power [sft, bin] under a window that keeps a loud line from leaking: the SFTs' own, or else Hann's."""
    if not _leaks(values, taper):
        return power(values)
    inner = _hann_power(values)
    return np.concatenate([inner[:, :1], inner, inner[:, -1:]], axis=1)


def median_level(powers: np.ndarray) -> np.ndarray:
    """Each SFT's mean noise power, from the median of `powers` [sft, bin], which lines do not move."""
    middle = powers.shape[1] // 2
    return np.partition(powers, middle, axis=1)[:, middle] / math.log(2)


def bins_in_median(bins: int) -> float:
    """The independent bins whose mean scatters as `median_level` does. A median's efficiency is ln² 2, or a half."""
    return max(1, bins / HANN_SPREAD / 2)


def least_level(mean_powers: np.ndarray) -> float:
    return LEAST_FLOOR * float(np.median(mean_powers))


def level_groups(starts: np.ndarray, duration: float, bins: int) -> np.ndarray:
    """For each SFT, the index of the group of neighbours that share a level."""
    seconds = max(LEVEL_SECONDS, duration * LEVEL_BINS / bins)
    return np.unique((starts - starts[0]) // seconds, return_inverse=True)[1]


def pooled(levels: np.ndarray, groups: np.ndarray, bins: float) -> np.ndarray:
    """Levels, each from so many independent `bins`, averaged over their group; or over all, if the groups agree.

    An SFT that is louder than its group keeps its own level.
    """
    bins = max(bins, 1)
    medians = np.asarray(ndimage.median(levels, groups, np.arange(groups[-1] + 1)))
    usual = levels <= medians[groups] * special.gammainccinv(bins, OUTLIER_CHANCE) / special.gammaincinv(bins, 0.5)
    sizes = np.bincount(groups, usual)
    means, overall = np.bincount(groups, levels * usual) / sizes, levels[usual].mean()
    chi_squared = bins * sizes @ np.log(means / overall) ** 2  # the log of a mean of n powers has variance 1 / n
    if chi_squared < special.chdtri(len(means), DRIFT_CHANCE):
        means[:] = overall
    return np.where(usual, means[groups], levels)


def broad_excess(values: np.ndarray, present: np.ndarray, width: int, *, count_leakage: bool) -> np.ndarray:
    """By what factor [bin] whitened segments [segment, bin] are too loud across `width` bins; mostly exactly 1.

    This finds what SFTs are too coarse to show, such as the shoulders of a line. `present` [segment, part] is
    the share of each equal part of a segment that has data. A line's leakage counts as noise, but a signal's must not.
    """
    parts = present.shape[1]
    window = np.ones(parts) if count_leakage else np.sin(np.pi * (np.arange(parts) + 0.5) / parts) ** 2
    powers = power(values[:, 1:-1]) if count_leakage else _hann_power(values)
    filled = present @ window**2 / (window**2).sum()  # [segment]; the mean power of whitened noise is twice this
    if filled.sum() < 0.05:  # of one segment, which is too little to tell
        return np.ones(values.shape[1])
    effective_segments = filled.sum() ** 2 / (filled**2).sum()
    excess = _running_mean_by_median(powers.sum(0) / (2 * filled.sum()), width, effective_segments)
    independent = min(width, values.shape[1]) * filled.sum() / 2
    return np.pad(np.where(excess > 1 + EXCESS_SIGMAS / math.sqrt(independent), excess, 1), 1, "edge")


def _running_mean_by_median(spectrum: np.ndarray, width: int, count: float) -> np.ndarray:
    """The noise in a mean of `count` powers, from its median over `width` bins."""
    if width >= len(spectrum):
        median = np.full_like(spectrum, np.median(spectrum))
    else:
        median = ndimage.median_filter(spectrum, width | 1, mode="mirror")
    return median * count / special.gammaincinv(count, 0.5)


def _leakage(lines: np.ndarray) -> np.ndarray:
    """The most power that `lines` [bin] leak into each bin through a rectangular window: 1 / (π distance)²."""
    distance = np.maximum(np.abs(np.arange(1 - len(lines), len(lines))), 1)
    return signal.fftconvolve(lines, (np.pi * distance) ** -2.0, "same")


def _leaks(values: np.ndarray, taper: float) -> bool:
    return taper < LEAKY_BELOW and values.shape[1] > 4  # fewer bins leave too little after Hann's window


def _hann_power(values: np.ndarray) -> np.ndarray:
    """Hann's window is a second difference along frequency, so the outermost two bins are lost."""
    return power(np.diff(values, 2)) / 6
