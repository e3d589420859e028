"""How often injections are recovered, and the amplitude at which a population reaches a given rate.

Recovery depends almost wholly on a signal's amplitude signal-to-noise ratio rho. So one curve is fitted to injections
of many rho, and averaged over the rho that a population of one h0 has. The curve is logistic in log rho, and levels
off below 1, since vetoes and the search's first stage lose a few signals however loud they are.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from raysearch import streams

# The grid of the curve's parameters, each with a flat prior along it.
CENTRES = 96
WIDTHS = np.geomspace(0.01, 0.5, 12)  # in log rho; noise gives about 0.6 / rho
LOST = np.geomspace(1e-4, 0.5, 16)  # the share that is never recovered
DRAWS = 400
QUANTILES = 128  # that stand for a population
SCALES = 200  # at which its rate is computed


class Interval(NamedTuple):
    value: float
    low: float  # of the 95 % interval
    high: float

    @property
    def relative_error(self) -> float:
        """The farther end's distance, as a share of the value; infinite if there is no value or no end."""
        return max(self.high / self.value - 1, 1 - self.low / self.value) if np.isfinite(self).all() else np.inf


def quantiles(rho: np.ndarray) -> np.ndarray:
    """A few values that stand for a whole population."""
    return np.quantile(rho, (np.arange(QUANTILES) + 0.5) / QUANTILES)


@dataclass(frozen=True)
class Curve:
    """Draws [DRAWS] from the posterior of the recovery curve."""

    centre: np.ndarray  # log rho at which it has risen half-way
    width: np.ndarray
    lost: np.ndarray

    @classmethod
    def fitted(cls, rho: np.ndarray, recovered: np.ndarray) -> Self:
        log_rho, rng = np.log(rho), streams.generator(0, "recovery curve")
        centres, step = np.linspace(log_rho.min() - 0.5, log_rho.max() + 0.5, CENTRES, retstep=True)
        log_likelihood = np.empty((CENTRES, len(WIDTHS), len(LOST)))
        for row, centre in zip(log_likelihood, centres, strict=True):
            chance = special.expit((log_rho - centre) / WIDTHS[:, None, None]) * (1 - LOST[:, None])
            row[:] = np.log(np.where(recovered, chance, 1 - chance) + 1e-12).sum(-1)
        posterior = special.softmax(log_likelihood).ravel()
        places = np.unravel_index(rng.choice(len(posterior), DRAWS, p=posterior), log_likelihood.shape)
        return cls(centres[places[0]] + step * rng.uniform(-0.5, 0.5, DRAWS), WIDTHS[places[1]], LOST[places[2]])

    @property
    def half_way(self) -> float:
        """The rho at which the curve has risen half-way."""
        return float(np.exp(np.median(self.centre)))

    def scale_for(self, population: np.ndarray, rate: float) -> Interval:
        """The factor on a population's `quantiles` at which a share `rate` is recovered; infinite if there is none."""
        log_rho = np.log(population)
        # A draw's rate depends on the scale only through its distance from the draw's centre.
        distances = np.linspace(-log_rho.max() - 1, -log_rho.min() + 4, SCALES)
        scales = np.empty(DRAWS)
        for width in np.unique(self.width):
            risen, own = special.expit((distances[:, None] + log_rho) / width).mean(1), self.width == width
            scales[own] = np.exp(
                self.centre[own] + np.interp(rate / (1 - self.lost[own]), risen, distances, right=np.inf)
            )
        return Interval(*np.quantile(scales, [0.5, 0.025, 0.975], method="nearest").tolist())
