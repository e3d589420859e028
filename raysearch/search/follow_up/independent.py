"""A candidate in data that its search has not seen: the 2F that its posterior predicts there, and the 2F found.

The posterior may leave many templates open in the new data. They are searched with a coherence that doubles from
stage to stage, each round the best of the one before (as in Ashton & Prix 2018, Phys. Rev. D 97, 103020).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

from raysearch.cw import source
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params, Source
from raysearch.errors import InputError
from raysearch.search.follow_up.estimation import LEVEL, SourceEstimate
from raysearch.search.follow_up.likelihood import Likelihood

TRIED = 1024  # templates of a stage
KEPT = 32  # of them, for the next
MISMATCH = 0.1  # along each axis, within which a stage places the source: the variance of the next one's templates
MOST_AT_FIRST = 200  # independent templates that a first stage's TRIED cover well
SHORTEST_STRETCH = 32  # blocks; the errors of frequency that need shorter ones are beginning to cancel within a block
POLISHING = (1, 0.5, 0.25, 0.1)  # the sizes of the last rounds, relative to the coherent stage's
OUTSIDE = 1e-3  # the share of the posterior that is not searched
FALSE_ALARM = 0.01


@dataclass(frozen=True)
class Confirmation:
    two_f: float  # the highest that the posterior allows
    predicted: float  # the median for a steady source
    predicted_low: float
    predicted_high: float
    noise: float  # about what noise alone reaches, with the chance FALSE_ALARM
    start: float  # GPS
    end: float


def confirm(
    estimate: SourceEstimate, data: Demodulated, observation: Observation, rng: np.random.Generator
) -> tuple[Confirmation, Demodulated]:
    """Search `data`, which are demodulated for the best fit. Also returns them at the loudest template."""
    found, mismatches = data, np.zeros(0)
    if estimate.posterior.chart.free:
        loudest, mismatches = _Region(estimate, data, observation).search(rng)
        found = data.at(loudest)
    amplitudes = source.pattern_amplitudes(*(estimate.posterior.samples[key] for key in source.AMPLITUDE))
    power = 2 * np.vecdot(amplitudes, np.matvec(data.sums()[1].sum((0, 1)), amplitudes)).real
    predicted = rng.noncentral_chisquare(4, power)
    median, low, high = np.quantile(predicted, [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    end = observation.start + observation.span
    return Confirmation(found.two_f(), median, low, high, _noise_reaches(mismatches), observation.start, end), found


class _Region:
    """The posterior, carried to the new data. A point is a place in its chart, whitened to unit variance."""

    def __init__(self, estimate: SourceEstimate, data: Demodulated, observation: Observation) -> None:
        self.chart, self.data, self.observation = estimate.posterior.chart, data, observation
        self.later = observation.start - estimate.fitted.sampled.start
        places = estimate.posterior.places
        self.mean = places.mean(0)
        points, root = np.linalg.qr(places - self.mean)
        self.points, self.root = points * math.sqrt(len(places)), root / math.sqrt(len(places))

    def sources(self, points: np.ndarray) -> Params:
        return source.moved(self.chart.params(self.mean + points @ self.root), self.later)

    def search(self, rng: np.random.Generator) -> tuple[Source, np.ndarray]:
        """The loudest source, and the mismatch that one standard deviation along each axis has in all the data."""
        stages = self._stages()
        tried, radius = rng.permutation(self.points)[:TRIED], stats.chi2.isf(OUTSIDE, len(self.mean))
        rounds = [(stage, 1.0) for stage in stages[:-1]] + [(stages[-1], size) for size in POLISHING]
        for (likelihood, axes, mismatches), size in rounds:
            kept = tried[np.argsort(-likelihood.two_f(self.sources(tried)))[: math.ceil(KEPT * size)]]
            scatter = size * axes / np.sqrt(1 + mismatches / MISMATCH)
            near = (kept + rng.normal(size=(TRIED // KEPT, *kept.shape)) @ scatter.T).reshape(-1, len(self.mean))
            inside = self.chart.allowed(self.mean + near @ self.root) & (np.sum(near**2, 1) < radius)
            tried = np.concatenate([kept, near[inside]])
        found = self.sources(tried)
        loudest = likelihood.two_f(found).argmax()
        return {key: float(column[loudest]) for key, column in found.items()}, mismatches

    def _stages(self) -> list[tuple[Likelihood, np.ndarray, np.ndarray]]:
        """From the longest stretch that TRIED templates cover to all the data, with their metrics' axes and values."""
        stages: list[tuple[Likelihood, np.ndarray, np.ndarray]] = []
        sources = self.sources(self.points)
        while not stages or np.prod(np.sqrt(1 + stages[0][2] / MISMATCH)) > MOST_AT_FIRST:
            stretches = 2 ** len(stages)
            if stages and len(self.data.sampled.times) < stretches * SHORTEST_STRETCH:
                raise InputError(
                    "the candidate's parameters are too uncertain to follow into these data: give data nearer in time, "
                    "or run `raysearch search` on them"
                )
            edges = np.linspace(0, self.observation.span, stretches + 1)
            edges[-1] = np.inf
            likelihood = Likelihood(self.data, self.observation, self.chart.free, edges)
            slopes = self.points.T @ likelihood.offsets(sources) @ likelihood.root / len(self.points)
            axes, values, _ = np.linalg.svd(slopes, full_matrices=False)
            stages.insert(0, (likelihood, axes, values**2))
        return stages


def _noise_reaches(mismatches: np.ndarray) -> float:
    """The 2F that noise exceeds with the chance FALSE_ALARM, somewhere in a region with these `mismatches`.

    An axis that is L radians of phase long has L sqrt(F / π) chances to cross a high level F (Rice's formula).
    """
    radius = math.sqrt(stats.chi2.isf(OUTSIDE, max(len(mismatches), 1)))
    two_f = 10.0
    for _ in range(5):
        trials = np.prod(1 + radius * np.sqrt(mismatches * two_f / math.tau))
        two_f = float(stats.chi2.isf(FALSE_ALARM / trials, 4))
    return two_f
