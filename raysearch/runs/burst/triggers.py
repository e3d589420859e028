"""From whitened H1 and L1 series to clustered triggers with false-alarm rates from time slides."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import logsumexp

from raysearch.burst.waveforms import RATE, SAMPLES
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.models import networks

HOP = 224  # samples between windows; a window looks for peaks in its central 256
CLUSTER = 4  # windows either side, about 0.9 s, in which only the loudest trigger is kept
SMALLEST_SLIDE = 2 * CLUSTER + 1  # windows
LOG_GLITCH_ODDS = np.log(0.01)  # prior odds of a glitch against plain noise, for each window and detector
LOUDEST_SAMPLE = 100.0  # louder windows are scaled down, to stay within float32's precision
LOUDNESS_CAP = 8.0  # most that one detector adds to the coincidence cut, so glitches cannot raise it far
FEWEST_PAIRS = 2000  # of slid windows that pass the coincidence cut
EXAMINED_SHARE = 1 / 300  # of all pairs, if that is more
BATCH = 16  # the filters' outputs stay in the CPU's cache


@dataclass(frozen=True)
class Triggers:
    table: Table  # loudest first; `time` is in s from the start of the series
    background: np.ndarray  # statistics of the slides' triggers, ascending
    live_time: float  # s
    background_time: float  # s


def find_triggers(bank: Any, whitened: np.ndarray, slides: int) -> Triggers:
    """Search `whitened` [2, samples], NaN where unusable, with a trained `CoherentBank`.

    Only pairs of windows that are loud enough together are examined coherently. The cut is the same with
    and without a slide, so it leaves the false-alarm rates true.
    """
    from raysearch.models.burst.detectors import compiled

    grid = usable_windows(whitened)
    frames = np.lib.stride_tricks.sliding_window_view(whitened, SAMPLES, axis=1)[:, ::HOP]

    def apply(model: Any, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The model's outputs for H1's windows `first` paired with L1's windows `second`."""
        outputs = []
        for start in range(0, len(first), BATCH):
            part = slice(start, start + BATCH)
            pairs = np.stack([frames[0, grid[first[part]]], frames[1, grid[second[part]]]], axis=1)
            pairs /= np.maximum(np.abs(pairs).max(axis=2, keepdims=True) / LOUDEST_SAMPLE, 1)
            padded = np.pad(pairs, ((0, BATCH - len(pairs)), (0, 0), (0, 0)))  # one shape, one compilation
            outputs.append(networks.predict(model, padded.transpose(0, 2, 1), BATCH)[: len(pairs)])
        return np.concatenate(outputs)

    windows = np.arange(len(grid))
    loudness = apply(compiled(bank.loudness, 2), windows, windows)
    loudness = np.minimum(loudness - np.median(loudness, axis=0), LOUDNESS_CAP)
    spread = np.linspace(SMALLEST_SLIDE, len(grid) - SMALLEST_SLIDE, slides)
    shifts = np.unique([0, *spread.astype(int)])
    together = np.array([loudness[:, 0] + np.roll(loudness[:, 1], -shift) for shift in shifts])
    kept = min(max(FEWEST_PAIRS, round(EXAMINED_SHARE * together.size)), together[1:].size)
    slide, window = np.nonzero(together >= np.partition(together[1:], -kept, axis=None)[-kept])

    examined = apply(compiled(bank.examine, 4), window, (window + shifts[slide]) % len(grid)).astype(float)
    coherent, alone, offset = examined[:, 0], examined[:, 1:3], examined[:, 3]
    statistic = rank(coherent, alone)
    is_peak = cluster(slide, grid[window], statistic)

    background = np.sort(statistic[is_peak & (slide > 0)])
    found = np.flatnonzero(is_peak & (slide == 0))
    found = found[np.argsort(-statistic[found])]
    louder = len(background) - np.searchsorted(background, statistic[found])
    live_time = len(grid) * HOP / RATE
    background_time = live_time * (len(shifts) - 1)
    table = {
        "time": grid[window[found]] * HOP / RATE + offset[found],
        "statistic": statistic[found],
        "far_hz": (louder + 1) / background_time,
        "louder_in_slides": louder,
        "log_odds": coherent[found],
        "log_odds_H1": alone[found, 0],
        "log_odds_L1": alone[found, 1],
    }
    return Triggers(table, background, live_time, background_time)


def usable_windows(whitened: np.ndarray) -> np.ndarray:
    """Positions, in hops, of the windows in which both series [2, samples] have data."""
    step = math.gcd(HOP, SAMPLES)
    sums = whitened[:, : whitened.shape[1] // step * step].reshape(2, -1, step).sum((0, 2))
    missing = np.concatenate([[0], np.cumsum(np.isnan(sums))])
    grid = np.flatnonzero(missing[SAMPLES // step :: HOP // step] == missing[: -SAMPLES // step : HOP // step])
    if len(grid) < 2 * SMALLEST_SLIDE:
        raise InputError(
            f"only {len(grid) * HOP / RATE:.1f} s remain in both detectors once gaps and filter edges are "
            f"skipped; time slides need {2 * SMALLEST_SLIDE * HOP / RATE:.1f} s"
        )
    return grid


def rank(coherent: np.ndarray, alone: np.ndarray) -> np.ndarray:
    """Log odds [n] of a burst against noise or a glitch, from the log odds [n] and [n, 2] against noise.

    However loud one detector is, this grows only with the evidence in the other.
    """
    return coherent - np.logaddexp(0, logsumexp(alone, axis=1) + LOG_GLITCH_ODDS)


def cluster(slide: np.ndarray, position: np.ndarray, statistic: np.ndarray) -> np.ndarray:
    """Whether each pair is the loudest of its neighbourhood in its own slide. Rows are sorted by slide."""
    order = np.argsort(np.argsort(statistic))  # two windows that overlap can find the very same peak
    is_peak = np.zeros(len(slide), bool)
    for rows in np.split(np.arange(len(slide)), np.flatnonzero(np.diff(slide)) + 1):
        series = np.full(position.max() + 1, -1)
        series[position[rows]] = order[rows]
        is_peak[rows] = order[rows] == maximum_filter1d(series, 2 * CLUSTER + 1)[position[rows]]
    return is_peak
