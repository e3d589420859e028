"""P-values, from the candidates of simulated noise."""

import functools
from dataclasses import dataclass

import numpy as np
from scipy import special

from raysearch import streams
from raysearch.formats.folder import Table
from raysearch.studies import thresholds

SIGNIFICANT = 0.01  # a p-value
LEAST_P_VALUE = 1e-300
TAIL_PEAKS = 100  # the most that a fit uses; it takes the loudest fifth


@dataclass(frozen=True)
class Background:
    """What the search finds in noise alone."""

    statistic: np.ndarray  # of each candidate
    windows: int  # that were searched
    ratio: float  # how many whole searches they make up
    is_two_f: bool = False  # whether the statistic is a 2F, whose tail has a known shape

    def p_values(self, statistic: np.ndarray) -> Table:
        """The chance of so loud a candidate anywhere in the search, with its 95 % interval."""
        levels, curves = self._log_curves
        return {key: np.exp(np.interp(statistic, levels, curve)) for key, curve in curves.items()}

    @property
    def threshold(self) -> float:
        """The statistic above which a candidate is significant."""
        return self.level(SIGNIFICANT)

    def level(self, p_value: float) -> float:
        levels, curves = self._log_curves
        return float(np.interp(-np.log(p_value), -curves["p_value"], levels))

    @functools.cached_property
    def _log_curves(self) -> tuple[np.ndarray, Table]:
        """The chance is averaged over the tail fit's error, which raises the smallest values."""
        least, most = self.statistic.min(), self.statistic.max()
        levels = np.append(np.linspace(least, most, 200), most + (most - least + 1e-9) * np.geomspace(0.01, 1e6, 450))
        expected_above = _two_f_above if self.is_two_f else thresholds.expected_above
        chance = -np.expm1(-expected_above(self.statistic, self.windows, levels) / self.ratio)
        mean, (low, high) = chance.mean(1), np.quantile(chance, [0.025, 0.975], axis=1)
        curves = {"p_value": mean, "p_value_low": np.minimum(low, mean), "p_value_high": np.maximum(high, mean)}
        return levels, {key: np.log(np.maximum(curve, LEAST_P_VALUE)) for key, curve in curves.items()}


def _two_f_above(peaks: np.ndarray, samples: int, levels: np.ndarray) -> np.ndarray:
    """As `thresholds.expected_above`, for a 2F.

    Its root has a Gaussian tail of unit width. The early stages of a search choose noise that resembles a signal, which
    moves that tail up as a signal would, so only its place is fitted. An exponential would fall far too slowly.
    """
    roots, rng = np.sqrt(np.sort(peaks)[::-1]), streams.generator(0, "two_f-tail")
    used = max(1, min(TAIL_PEAKS, samples // 5, len(roots) - 1))
    base = roots[min(used, len(roots) - 1)]
    excess, slopes = roots[:used] - base, np.linspace(0.01, 2 * base + 5, 1000)  # of the log of the tail, at its base
    log_likelihood = np.log(slopes[:, None] + excess).sum(1) - slopes * excess.sum()
    slope = rng.choice(slopes, thresholds.DRAWS, p=special.softmax(log_likelihood))
    beyond, counted = np.maximum(np.sqrt(levels) - base, 0)[:, None], (peaks > levels[:, None]).sum(1, keepdims=True)
    counts = np.maximum(counted / used, 1) * rng.gamma(used + 1, size=thresholds.DRAWS)
    # A tail that is heavier than the law still counts as it was seen, less its loudest peak, which may be luck.
    return np.maximum(counts * np.exp(-beyond * (slope + beyond / 2)), counted - 1)
