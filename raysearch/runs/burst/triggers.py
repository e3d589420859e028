"""From whitened H1 and L1 series to clustered triggers with false-alarm rates from time slides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import logsumexp

from raysearch import parallel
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


def find_triggers(bank: Any, whitened: Sequence[Any], grid: np.ndarray, slides: int) -> Triggers:
    """Search the `whitened` series of H1 and L1, which are read in slices, at their `usable_windows` `grid`.

    Only pairs of windows that are loud enough together go to the trained `CoherentBank`. The cut is the same with
    and without a slide, so it leaves the false-alarm rates true.
    """
    from raysearch.models.burst.detectors import compiled

    def frames(series: Any, windows: np.ndarray) -> np.ndarray:
        return np.array([series[start : start + SAMPLES] for start in (HOP * grid[windows]).tolist()])

    def apply(model: Any, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The model's outputs for H1's windows `first` paired with L1's windows `second`."""
        outputs = []
        for start in range(0, len(first), BATCH):
            part = slice(start, start + BATCH)
            pairs = np.stack([frames(whitened[0], first[part]), frames(whitened[1], second[part])], axis=1)
            pairs /= np.maximum(np.abs(pairs).max(axis=2, keepdims=True) / LOUDEST_SAMPLE, 1)
            outputs.append(networks.predict(model, pairs.transpose(0, 2, 1), BATCH, sizes=1))
        return np.concatenate(outputs)

    windows = np.arange(len(grid))
    loudness = apply(compiled(bank.loudness, 2), windows, windows)
    loudness = np.minimum(loudness - np.median(loudness, axis=0), LOUDNESS_CAP)
    spread = np.linspace(SMALLEST_SLIDE, len(grid) - SMALLEST_SLIDE, slides)
    shifts = np.unique([0, *spread.astype(int)])
    slide, window = loud_pairs(loudness, shifts)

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


def loud_pairs(loudness: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slide and H1's window of each pair that passes the cut on `loudness` [window, 2]. `shifts[0]` is 0."""

    def together(shift: int) -> np.ndarray:
        return loudness[:, 0] + np.roll(loudness[:, 1], -shift)

    kept = max(FEWEST_PAIRS, round(EXAMINED_SHARE * len(shifts) * len(loudness)))
    loudest = np.empty(0, loudness.dtype)
    for shift in shifts[1:]:
        loudest = np.concatenate([loudest, together(shift)])
        loudest = np.partition(loudest, max(0, len(loudest) - kept))[-kept:]
    passed = [np.flatnonzero(together(shift) >= loudest[0]) for shift in shifts]
    return np.repeat(np.arange(len(shifts)), list(map(len, passed))), np.concatenate(passed)


def usable_windows(whitened: Sequence[Any]) -> np.ndarray:
    """Positions, in hops, of the windows in which both series have data."""
    step = math.gcd(HOP, SAMPLES)
    parts = (slice(part.start * step, part.stop * step) for part in parallel.ranges(len(whitened[0]) // step, 4096))
    sums = np.concatenate([[], *((whitened[0][part] + whitened[1][part]).reshape(-1, step).sum(1) for part in parts)])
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
