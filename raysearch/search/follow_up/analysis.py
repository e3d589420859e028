"""All of a follow-up, from users' data to plain results."""

import time
from dataclasses import dataclass, replace

import numpy as np

from raysearch import parallel, streams
from raysearch.cw import source
from raysearch.cw.fitting import Ranges
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.observation import Observation
from raysearch.cw.source import Source
from raysearch.data.dataset import SAME_TIME, SftSet
from raysearch.formats.folder import Table
from raysearch.search import demodulation
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import estimation, independent, steadiness
from raysearch.search.follow_up.estimation import LEVEL, SourceEstimate
from raysearch.search.follow_up.independent import Confirmation


@dataclass(frozen=True)
class Subject:
    """A search's candidate, and the data in which to study it."""

    params: Source  # at the start of `data`
    ranges: Ranges  # of the search
    data: TrackData  # in which the candidate is coherent
    other: TrackData | None = None


@dataclass(frozen=True)
class FollowUp:
    observation: Observation
    estimate: SourceEstimate
    growth: Table  # see `steadiness.growth`
    without_doppler: Table  # see `steadiness.without_doppler`
    has_aliases: bool
    confirmation: Confirmation | None = None
    other_growth: Table | None = None
    seconds: float = 0  # of CPU time, in this process


def follow(
    subject: Subject, seed: int = 0, pool: parallel.Pool | None = None, store: parallel.Shards | None = None
) -> FollowUp:
    """The SFTs are read by `pool`, whose state is `demodulation.by_label` of the subject's data, or else here."""
    began, data, rng = time.process_time(), subject.data, streams.generator(seed, "follow-up")
    observation = data.observation
    along_track = demodulation.without_disturbances(data.demodulated(subject.params, pool, store))
    estimate = estimation.estimate(along_track, observation, subject.ranges, rng)
    growth = steadiness.growth(estimate.steady, estimate.steady.best_amplitudes(), observation.detectors, LEVEL)

    def read_still(params: Source) -> Demodulated:
        still = data.demodulated(params, pool, store, doppler=False)
        return estimate.window.cut(still) if estimate.window else still

    still = steadiness.without_doppler(estimate.fitted, read_still, observation.detectors)
    result = FollowUp(
        observation, estimate, growth, still, "freq" in subject.ranges and steadiness.has_aliases(estimate.fitted)
    )
    if other := subject.other:
        later = source.moved(estimate.fitted.params, other.observation.start - observation.start)
        unseen = demodulation.without_disturbances(other.demodulated(later, pool, store))
        confirmation, found = independent.confirm(estimate, unseen, other.observation, rng)
        curve = steadiness.growth(found, estimate.fitted.best_amplitudes(), other.observation.detectors, LEVEL)
        result = replace(result, confirmation=confirmation, other_growth=curve)
    return replace(result, seconds=time.process_time() - began)


def between(sets: list[SftSet], start: float, end: float) -> list[SftSet]:
    """The SFTs whose middles lie between two GPS times."""
    parts = [
        each.only(np.abs(each.starts + each.duration / 2 - (start + end) / 2) < (end - start) / 2) for each in sets
    ]
    return [part for part in parts if len(part.starts)]


def unseen(sets: list[SftSet], seen: list[SftSet]) -> list[SftSet]:
    """The SFTs that overlap none of the same detector's in `seen`."""
    parts = []
    for each in sets:
        for old in (old for old in seen if old.detector == each.detector):
            ended_before = np.searchsorted(old.starts + old.duration, each.starts + SAME_TIME)
            each = each.only(np.append(old.starts, np.inf)[ended_before] >= each.starts + each.duration - SAME_TIME)
        parts.append(each)
    return [part for part in parts if len(part.starts)]
