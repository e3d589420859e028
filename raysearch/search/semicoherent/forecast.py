"""The depth that a design would reach, from the statistics of its first stage and of its final 2F.

Depth is sqrt(Sn) / h0. A source is found if its summed power passes the tree's cut and its 2F beats the threshold.
The two are not independent: the sum holds the coherent power, less what the grids lose, and noise besides.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.interpolate import RegularGridInterpolator

from raysearch import streams
from raysearch.cw import geometry, prior, source
from raysearch.search.semicoherent.space import Space
from raysearch.search.semicoherent.timeline import Timeline

FALSE_ALARM = 0.01  # of the whole search
RATE = 0.9  # of sources found, at the depth forecast
POSITIONS, ORIENTATIONS = 48, 32  # that stand for a population
MISMATCHES = np.geomspace(0.02, 2, 14)  # at which depths are tabulated
CUTS = np.geomspace(2, 10, 12)  # likewise, in standard deviations
WEAKEST = 0.3  # the share of them that decides that depth
# The rest are fitted to injections (`python -m benchmarks.months cells`).
KEPT = 0.97  # of a signal's power, by the conversion and the blocks
NEIGHBOURS = 0.93  # on the cuts: a signal has several tracks near it, and needs only the luckiest
# Standard deviations that a signal's sum needs to pass the later cuts, however low the tree's is. In a wide cell the
# Earth's turning leaves more ways for the phase to run from one segment to the next.
LATER_CUTS = ((0.0, 6.0, 17.0, 35.0), (2.8, 2.8, 4.0, 4.3))  # against the cell's width in radians times Hz
# All-sky, in months, the rest overrates short segments and underrates long ones: a factor on the cuts, against hours.
SEGMENT_CUTS = ((4.5, 8.0, 24.0), (1.05, 1.0, 0.9))
BINARY_DEPTH = 0.98  # of the depth that the rest gives for a binary
MISMATCH_SPREAD = 0.3  # of its mean
COHERENT_STEP = 0.9  # radians between independent values of the final 2F


class Sums(NamedTuple):
    """How the sum of the segments' powers behaves."""

    gain: float  # its rise in standard deviations, for each unit of a weak source's rho²
    freedom: float  # the degrees of the chi-squared law that it follows in noise


class Population:
    """Sources of one h0 with random positions and orientations, in data of even noise."""

    def __init__(self, space: Space, timeline: Timeline) -> None:
        rng, sky = streams.generator(0, "semicoherent forecast"), space.case.sky
        angles = np.array([sky]).T if sky else prior.isotropic(rng, POSITIONS)
        patterns = timeline.tensor.reshape(-1, 6) @ geometry.antenna_coefficients(*angles).reshape(-1, 6).T
        a, b = np.moveaxis(patterns.reshape(*timeline.duty.shape, -1, 2), -1, 0)
        products = np.stack([a * a, a * b, a * b, b * b], -1) * (timeline.duty * timeline.block / 2)[..., None, None]
        self._antenna = products.sum(1).reshape(timeline.count, -1, 2, 2)  # [block, position, 2, 2]
        count = POSITIONS * ORIENTATIONS
        cosi, psi = 2 * (rng.permutation(count) + 0.5) / count - 1, rng.uniform(0, np.pi, count)
        self._amplitudes = source.pattern_amplitudes(1, cosi, psi, 0).reshape(self._antenna.shape[1], -1, 2)
        self.rho_squared = 2 * self._quadratic(self._antenna.sum(0))  # [position, orientation], at depth 1

    def sums(self, blocks: int) -> Sums:
        antenna = np.add.reduceat(self._antenna, np.arange(0, len(self._antenna), blocks))
        squared = (antenna @ antenna).sum(0)
        mean, variance = np.trace(antenna.sum(0), axis1=1, axis2=2), np.trace(squared, axis1=1, axis2=2)
        gain = self._quadratic(squared) / np.sqrt(variance)[:, None] / self.rho_squared
        weak = self.rho_squared <= np.quantile(self.rho_squared, WEAKEST)
        return Sums(float(gain[weak].mean()), float(np.mean(2 * mean**2 / variance)))

    def _quadratic(self, matrices: np.ndarray) -> np.ndarray:
        return np.einsum("poi,pij,poj->po", self._amplitudes.conj(), matrices, self._amplitudes).real


def threshold(trials: float, stretches: int) -> float:
    """The 2F, summed over `stretches`, that noise exceeds in a share `FALSE_ALARM` of searches."""
    return float(special.chdtri(4 * stretches, FALSE_ALARM / max(trials, 1)))


class DepthModel:
    """For one population and one `threshold` on the 2F summed over `stretches`."""

    def __init__(self, population: Population, threshold: float, stretches: int) -> None:
        self.threshold, self._freedom = threshold, 4 * stretches
        rho_squared = KEPT * np.quantile(population.rho_squared, (np.arange(40) + 0.5) / 40)
        # Depths, from beyond a matched filter's to where the weakest sources are very loud.
        self._depths = math.sqrt(rho_squared[4] / (threshold - self._freedom)) * np.geomspace(1.3, 0.02, 90)
        edges = self._freedom + (threshold - self._freedom) * np.geomspace(1, 3e4, 140)
        self._excess = np.sqrt((edges[1:] - self._freedom) * (edges[:-1] - self._freedom))
        # Sankaran's square root makes the non-central chi-squared law nearly normal.
        shift = (self._freedom - 1) / 2
        centres = rho_squared / self._depths[:, None] ** 2 + self._freedom
        width = np.sqrt((2 * centres - self._freedom) / (2 * centres))[..., None]
        below = special.ndtr((np.sqrt(edges - shift) - np.sqrt(centres - shift - 1)[..., None]) / width).mean(1)
        below[:, -1] = 1
        self._chances = np.diff(below)  # [depth, excess]

    def depths(self, sums: Sums) -> RegularGridInterpolator:
        """The depth against the logarithms of the cut and of the mean mismatch."""
        kept = 1 / (1 + MISMATCHES[:, None])
        mean = kept * sums.gain * self._excess
        noise = np.maximum(1 - kept**2 * self._freedom / sums.freedom, 0.05)
        # What the grids lose is noise to the sum, and it varies from source to source.
        variance = noise + 4 * (1 - kept) * sums.gain * mean + (MISMATCH_SPREAD * MISMATCHES[:, None] * mean) ** 2
        passing = special.ndtr((mean - CUTS[:, None, None]) / np.sqrt(variance))
        rates = np.maximum.accumulate(passing @ self._chances.T, -1)
        table = np.array([[np.interp(RATE, row, self._depths) for row in rows] for rows in rates])
        return RegularGridInterpolator((np.log(CUTS), np.log(MISMATCHES)), table, bounds_error=False, fill_value=None)

    def half_way(self, sums: Sums, cut: float, mismatch: float) -> float:
        """The rho² at which half of the sources are found."""
        return max(cut * (1 + mismatch) / sums.gain, self.threshold - self._freedom)


def cuts(sums: Sums, survivors: np.ndarray, cell_width: float) -> np.ndarray:
    """In standard deviations: a rounded maximum of the cut that leaves these `survivors`, and of the later ones."""
    first = (special.chdtri(sums.freedom, survivors) - sums.freedom) / math.sqrt(2 * sums.freedom)
    return NEIGHBOURS * (first**5 + np.interp(cell_width, *LATER_CUTS) ** 5) ** 0.2
