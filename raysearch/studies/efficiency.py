"""Detection probabilities and where they cross a level, with 95 % intervals that include the threshold's error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raysearch import streams
from raysearch.studies.thresholds import Threshold


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    draws: np.ndarray  # plausible true values; draw i goes with draw i of the threshold

    @classmethod
    def around(cls, value: float, draws: np.ndarray) -> Estimate:
        low, high = np.quantile(draws, [0.025, 0.975])
        return cls(float(value), float(min(low, value)), float(max(high, value)), draws)

    def fields(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def p_det(scores: np.ndarray, threshold: Threshold, stream: int = 0) -> Estimate:
    """The share of signals' `scores` above the threshold.

    Give independent sets of signals different `stream`s, so that their draws can be combined.
    """
    missed = np.searchsorted(np.sort(scores), threshold.draws, side="right")
    draws = streams.generator(0, "p_det-error", stream).beta(len(scores) - missed + 0.5, missed + 0.5)
    return Estimate.around(float(np.mean(scores > threshold.value)), draws)


def curve(score_sets: Sequence[np.ndarray], threshold: Threshold) -> list[Estimate]:
    """`p_det` of several independent sets of signals at one threshold."""
    return [p_det(scores, threshold, stream) for stream, scores in enumerate(score_sets)]


def columns(points: Sequence[Estimate], name: str = "p_det") -> dict[str, list[float]]:
    """Estimates as three columns: the value, and the ends of its interval."""
    return {key: [point.fields(name)[key] for point in points] for key in points[0].fields(name)}


def mean(points: Sequence[Estimate], weights: np.ndarray) -> Estimate:
    value = np.average([point.value for point in points], weights=weights)
    return Estimate.around(float(value), np.average([point.draws for point in points], 0, weights))


def crossing(positions: np.ndarray, points: Sequence[Estimate], level: float) -> Estimate | None:
    """The position, such as a depth or an SNR, at which a curve reaches `level`; None if it does not.

    `points` are ordered from weak signals to strong ones.
    """
    from scipy.optimize import isotonic_regression
    from scipy.special import ndtri

    def cross(values: np.ndarray) -> float:
        rising = ndtri(np.clip(isotonic_regression(values).x, 1e-3, 1 - 1e-3))  # nearly straight
        return float(np.interp(ndtri(level), rising, positions))

    values = np.array([point.value for point in points])
    if not values[0] <= level <= isotonic_regression(values).x[-1]:
        return None
    draws = np.array([point.draws for point in points]).T
    return Estimate.around(cross(values), np.array([cross(draw) for draw in draws]))
