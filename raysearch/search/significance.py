"""P-values, from the candidates of simulated noise."""

import functools
from dataclasses import dataclass

import numpy as np

from raysearch.formats.folder import Table
from raysearch.studies import thresholds

SIGNIFICANT = 0.01  # a p-value
LEAST_P_VALUE = 1e-300


@dataclass(frozen=True)
class Background:
    """What the search finds in noise alone."""

    statistic: np.ndarray  # of each candidate
    windows: int  # that were searched
    ratio: float  # how many whole searches they make up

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
        chance = -np.expm1(-thresholds.expected_above(self.statistic, self.windows, levels) / self.ratio)
        mean, (low, high) = chance.mean(1), np.quantile(chance, [0.025, 0.975], axis=1)
        curves = {"p_value": mean, "p_value_low": np.minimum(low, mean), "p_value_high": np.maximum(high, mean)}
        return levels, {key: np.log(np.maximum(curve, LEAST_P_VALUE)) for key, curve in curves.items()}
