"""From a candidate to its best fit and posterior."""

import itertools
from dataclasses import dataclass

import numpy as np

from raysearch.cw import fitting, source
from raysearch.cw.fitting import Ranges
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.observation import Observation
from raysearch.cw.source import Source
from raysearch.search.follow_up import posterior, steadiness
from raysearch.search.follow_up.posterior import Posterior

ANY = (-np.inf, np.inf)
WELL_MEASURED = 4  # standard errors within a range, above which the data need no help from it
DEMANDED = 16.0  # the gain in 2F for which a range is given up: four standard deviations
LEVEL = 0.9  # of every interval


@dataclass(frozen=True)
class SourceEstimate:
    steady: Demodulated  # all the data, at the maximum of 2F
    window: steadiness.Window | None  # if a transient fits better; all that follows is then the transient's
    fitted: Demodulated  # the data in which the source is on, at their maximum
    ranges: Ranges  # of the prior
    posterior: Posterior

    @property
    def best_fit(self) -> Source:
        return self.fitted.params | self.fitted.amplitude_parameters()

    def interval(self, key: str) -> tuple[float, float, float]:
        """The median and the ends of the central interval."""
        median, low, high = np.quantile(self.posterior.samples[key], [0.5, (1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
        return median, low, high


def estimate(data: Demodulated, observation: Observation, searched: Ranges, rng: np.random.Generator) -> SourceEstimate:
    """`data` are demodulated for the candidate, and `searched` holds the ranges of the search that found it."""
    # A search lists candidates a little outside its band, and a later stretch has left the ranges of the start.
    searched = {
        key: (min(low, data.params[key]), max(high, data.params[key])) if key != "freq" else ANY
        for key, (low, high) in searched.items()
    }
    best, ranges = _with_prior(fitting.climb(data, data.params, searched), searched)
    if not (window := steadiness.transient(best)):
        return SourceEstimate(best, None, best, ranges, posterior.sample(best, observation, ranges, rng))
    # A transient's own best parameters may move its times, so both are found again.
    window = steadiness.transient(data.at(fitting.climb(window.cut(best), best.params, ranges).params)) or window
    fitted, ranges = _with_prior(fitting.climb(window.cut(best), best.params, ranges), ranges)
    return SourceEstimate(best, window, fitted, ranges, posterior.sample(fitted, observation, ranges, rng))


def _with_prior(best: Demodulated, searched: Ranges) -> tuple[Demodulated, Ranges]:
    """The best fit and its prior. A search's range holds only where the data neither replace nor contradict it.

    Otherwise a source on the edge of a range, such as one that does not spin down, would lie outside its own interval.
    """
    if not (free := fitting.free_parameters(searched)):
        return best, searched
    errors = np.linalg.norm(posterior.covariance_root(posterior.fisher_root(best, free)), axis=0)
    measured = [key for key, error in zip(free, errors, strict=True) if WELL_MEASURED * error < np.ptp(searched[key])]
    ranges = {**searched} | {key: _widest(key) for key in measured}
    best = fitting.climb(best, best.params, ranges)
    next_spins = [after for before, after in itertools.pairwise(source.SPIN) if before in free and after not in free]
    for key in free + next_spins:
        if ranges.get(key) != _widest(key):
            wider = fitting.climb(best, best.params, ranges | {key: _widest(key)})
            if wider.two_f() > best.two_f() + DEMANDED:
                best, ranges = wider, ranges | {key: _widest(key)}
    return best, {key: ranges[key] for key in source.phase_parameters(best.params) if key in ranges}


def _widest(key: str) -> tuple[float, float]:
    return (0, np.inf) if key in ("asini", "period") else ANY
