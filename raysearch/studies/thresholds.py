"""Thresholds from the statistic of noise, each with samples of its own error."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysearch import streams
from raysearch.errors import InputError
from raysearch.models.base import is_peak

REFERENCE_BAND = 0.05  # Hz; false-alarm probabilities of continuous-wave searches refer to it
DRAWS = 2000
_COUNTABLE = 20  # expected false alarms from which they are counted
_FITTABLE = 0.5  # and from which a tail fit is trusted
_TAIL_PEAKS = (20, 100)  # the fewest and the most that a fit uses


@dataclass(frozen=True)
class Threshold:
    value: float
    draws: np.ndarray  # [DRAWS] plausible values of the true threshold
    method: str  # "counting" or "exponential tail fit"
    check: dict[str, Any] = field(default_factory=dict)  # a fit's predictions beside the counts


def false_alarm_in(band: float, false_alarm: float) -> float:
    """The false-alarm probability of `band` Hz, given that of 50 mHz."""
    return -math.expm1(math.log1p(-false_alarm) * band / REFERENCE_BAND)


def from_independent(scores: np.ndarray, false_alarm: float) -> Threshold:
    """The threshold that a share `false_alarm` of independent noise `scores` exceeds."""
    check_independent(len(scores), false_alarm, "the noise")
    expected = len(scores) * false_alarm
    return _count(scores, false_alarm) if expected >= _COUNTABLE else _fit_tail(scores, len(scores), expected)


def check_independent(samples: int, false_alarm: float, label: str) -> None:
    """Refuse too little noise for `from_independent`, before any is drawn."""
    if shortfall := _shortfall(max(samples, 1) * false_alarm, samples):
        raise InputError(
            f"{label}: {samples:,} samples are too few for a false-alarm probability of {false_alarm:.3g}; a "
            f"tail fit needs {math.ceil(max(samples, 1) * shortfall):,}, "
            f"counting {math.ceil(_COUNTABLE / false_alarm):,}"
        )


def from_sliding(scores: np.ndarray, band: float, false_alarm: float) -> Threshold:
    """The threshold for `false_alarm` per 50 mHz.

    `scores` [realisation, window] come from half-overlapping windows on `band` Hz of continuous noise.
    """
    check_sliding(len(scores), scores.shape[1], band, false_alarm)
    in_band = false_alarm_in(band, false_alarm)
    if len(scores) * min(in_band, 1 - in_band) >= _COUNTABLE:
        return _count(scores.max(1), in_band)
    return _fit_tail(scores[is_peak(scores)], scores.size, _expected_peaks(len(scores) * band, false_alarm))


def check_sliding(realisations: int, windows: int, band: float, false_alarm: float) -> None:
    """Refuse too little noise for `from_sliding`, before any is drawn."""
    total = realisations * band
    if shortfall := _shortfall(_expected_peaks(total, false_alarm), realisations * windows):
        to_count = _COUNTABLE * band / false_alarm_in(band, false_alarm)
        raise InputError(
            f"evaluation.noise_band: {total:.3g} Hz of noise is too little for {false_alarm:.3g} false alarms per "
            f"50 mHz; a tail fit needs {math.ceil(total * shortfall):,} Hz, counting {math.ceil(to_count):,} Hz"
        )


def _expected_peaks(band: float, false_alarm: float) -> float:
    return -math.log1p(-false_alarm) * band / REFERENCE_BAND


def _shortfall(expected: float, samples: int) -> float:
    """By what factor the noise must grow for a tail fit; 0 if it suffices."""
    factor = max(_FITTABLE / expected, 5 * _TAIL_PEAKS[0] / max(samples, 1))
    return factor if factor > 1 else 0


def _count(scores: np.ndarray, false_alarm: float) -> Threshold:
    # The number of scores below the true quantile is binomial, whatever their distribution.
    rng, n = streams.generator(0, "threshold-error"), len(scores)
    ranks = rng.binomial(n, 1 - false_alarm, DRAWS) - rng.uniform(size=DRAWS)
    draws = np.interp(ranks, np.arange(n), np.sort(scores))
    return Threshold(float(np.quantile(scores, 1 - false_alarm, method="weibull")), draws, "counting")


def expected_above(peaks: np.ndarray, samples: int, levels: np.ndarray) -> np.ndarray:
    """[level, DRAWS] plausible numbers of peaks above `levels` in as much noise as `samples` windows gave.

    They come from counting, and among the loudest peaks from the tail fit.
    """
    tail = _Tail(peaks, samples)
    counted = (peaks > levels[:, None]).sum(1, keepdims=True)
    beyond = np.maximum(levels - tail.base, 0)[:, None]
    return np.maximum(counted / tail.used, 1) * tail.counts * np.exp(-beyond / tail.scales)


class _Tail:
    """An exponential fit to the `used` loudest peaks, which lie above `base`, and draws of its error."""

    def __init__(self, peaks: np.ndarray, samples: int) -> None:
        loudest = np.sort(peaks)[::-1].astype(float)
        self.used = used = min(_TAIL_PEAKS[1], samples // 5, len(loudest) - 1)
        self.base, self.scale = loudest[used], np.mean(loudest[:used] - loudest[used]) if used else 0.0
        rng = streams.generator(0, "threshold-error")
        self.scales = self.scale * used / rng.gamma(max(used, 1), size=DRAWS)
        self.counts = rng.gamma(used + 1, size=DRAWS)


def _fit_tail(peaks: np.ndarray, samples: int, expected: float) -> Threshold:
    """The level that `expected` of the peaks exceed, if the loudest fall off exponentially."""
    tail = _Tail(peaks, samples)
    if tail.used < expected:  # false alarms are so common here that ranks say more than a fit
        return _count(peaks, min(expected / len(peaks), 0.999))
    predicted = np.array([tail.used / 2, tail.used / 5, expected])
    levels = tail.base + tail.scale * np.log(tail.used / predicted)
    check = {"level": levels, "predicted": predicted, "counted": (peaks > levels[:, None]).sum(1)}
    draws = tail.base + tail.scales * np.log(tail.counts / expected)
    return Threshold(float(levels[-1]), draws, "exponential tail fit", {k: v.tolist() for k, v in check.items()})
