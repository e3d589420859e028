"""A candidate's parameters: how far they may be off, and the best ones near them."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysearch.cw import fitting, fstatistic, geometry, residuals, source, tracks
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.cw.fstatistic import Baseband, Demodulated
from raysearch.cw.source import Source
from raysearch.search.candidates import Candidates, Caution

ERROR_SIGMAS = 3.0
ERROR_TWO_F = 100.0  # a louder candidate's error is taken to be no smaller, since the search's grids then set it
ERROR_SAMPLES = 192  # times at which a stretch's metric is sampled: several in each turn of the Earth
POOR_FREQUENCY = 0.5  # of the largest Doppler shift
PAIRED_SIGHTINGS = 5  # the loudest, of which every pair gives a start
MATCHING_ROUNDS = 8


class Excerpt(NamedTuple):
    """One stretch's data round a track."""

    case: Case
    data: Baseband


def with_frequency_errors(found: Candidates, case: Case, epoch: float) -> Candidates:
    """The candidates of one stretch with `freq_error`, from the phase metric (Prix 2007, Phys. Rev. D 75, 023004).

    The phase is linear in the spins and in the three components of the direction. Priors as wide as the ranges searched
    bound what the data leave open.
    """
    if found.two_f is None or not len(found):
        return found
    params, count = found.params(), len(found)
    widths = [np.ptp(ends) / math.sqrt(12) for ends in case.spin_down_ranges(found.freq.max())]
    spin_spread = np.diag([10 * MAX_DOPPLER * found.freq.max(), *widths])  # the first is in effect unbounded
    curvature = np.minimum(found.two_f, ERROR_TWO_F)[:, None, None] * _phase_metric(case, epoch)
    sky_axes = np.stack([*geometry.east_and_north(*(params[key] for key in source.SKY))], -1)
    sky_axes = np.dstack([sky_axes, geometry.unit_vector(*(params[key] for key in source.SKY))])

    def covariance(radial: np.ndarray) -> np.ndarray:
        """[n, 6, 6] in units of the priors: the spins; east, north and along the direction."""
        across = np.full(count, 0 if case.sky else 1 / math.sqrt(3))  # of a component of an isotropic direction
        axes = np.zeros((count, 6, 6))
        axes[:, :3, :3] = spin_spread
        axes[:, 3:, 3:] = sky_axes * (found.freq[:, None] * np.column_stack([across, across, radial]))[:, None]
        return np.linalg.inv(np.eye(6) + axes.swapaxes(1, 2) @ curvature @ axes)

    # A step of an angle x on the sphere also shortens the direction's old component, by x² / 2.
    flat = covariance(np.zeros(count))
    sky_variance = 0 if case.sky else (flat[:, 3, 3] + flat[:, 4, 4]) / 3
    curved = covariance(np.zeros(count) + ERROR_SIGMAS * sky_variance / 2)
    error = ERROR_SIGMAS * spin_spread[0, 0] * np.sqrt(curved[:, 0, 0])
    poor = (error > POOR_FREQUENCY * MAX_DOPPLER * found.freq) & (case.sky is None)
    return found.replace(freq_error=error).cautioned(poor, Caution.POOR_FREQUENCY)


def _phase_metric(case: Case, epoch: float) -> np.ndarray:
    """[6, 6]: the covariance, in radians², of the phase's slopes along the spins and frequency times direction."""
    interval = case.span / ERROR_SAMPLES
    sampled = geometry.sample(case.observation, (np.arange(ERROR_SAMPLES) + 0.5) * interval, interval)
    spins = source.spin_cycles(np.eye(3), (sampled.times + case.start - epoch)[:, None])
    slopes = np.dstack([np.broadcast_to(spins, sampled.position.shape), sampled.position]).reshape(-1, 6)
    return math.tau**2 * np.cov(slopes.T, aweights=sampled.weight.ravel() ** 2, ddof=0)


def refined(sightings: Candidates, excerpts: Sequence[Excerpt], epoch: float) -> Candidates:
    """The first of one source's `sightings`, at the parameters with the highest 2F summed over their stretches.

    The first sighting's own parameters are among those compared, so the result is never worse than they are.
    """
    ranges = residuals.prior_ranges(excerpts[0].case, float(sightings.freq[0]))
    edges = np.array([*sorted(each.case.start - epoch for each in excerpts), np.inf])
    edges[0] = -np.inf
    starts = [sightings.source(row) for row in range(len(sightings))]
    if len(sightings) > 1:
        # One stretch's estimate misses the others by too much for 2F to lead the way, and any one may be a side lobe.
        groups = [*itertools.combinations(range(min(len(starts), PAIRED_SIGHTINGS)), 2), tuple(range(len(starts)))]
        own = [_demodulated([each], start, epoch) for each, start in zip(excerpts, starts, strict=True)]
        starts = starts[:PAIRED_SIGHTINGS] + [_nearest_to([own[row] for row in rows], ranges) for rows in groups]
    peaks = [fitting.climb(_demodulated(excerpts, start, epoch), start, ranges, edges).params for start in starts]
    best = max([starts[0], *peaks], key=lambda params: _demodulated(excerpts, params, epoch).two_f(edges))
    return measured(sightings[:1], best, excerpts[0], epoch)


def measured(candidate: Candidates, params: Source, excerpt: Excerpt, epoch: float) -> Candidates:
    """One candidate moved to `params`, with the 2F and the track that it has there."""
    case, columns = excerpt.case, {key: np.array([value]) for key, value in params.items()}
    amplitudes, antenna = _demodulated([excerpt], params, epoch).sums()
    low, high = tracks.extent(case.observation, source.moved(columns, case.start - epoch))
    return candidate.replace(
        freq=columns.pop("freq"),
        estimates=columns,
        track_low=low,
        track_high=high,
        two_f=fstatistic.two_f(amplitudes.sum(0), antenna.sum(0)),
        two_f_alone=dict(zip(case.detectors, fstatistic.two_f(amplitudes, antenna), strict=True)),
    )


def _demodulated(excerpts: Sequence[Excerpt], params: Source, epoch: float) -> Demodulated:
    """All stretches as one series that starts at GPS `epoch`. Each has an arbitrary phase of its own."""
    ordered = sorted(excerpts, key=lambda each: each.case.start)
    parts = [fstatistic.demodulate(each.data, source.moved(params, each.case.start - epoch)) for each in ordered]
    times = np.concatenate([part.sampled.times + part.sampled.start - epoch for part in parts])
    names = [each.name for each in dataclasses.fields(geometry.Geometry) if each.name not in ("start", "times")]
    arrays = {name: np.concatenate([getattr(part.sampled, name) for part in parts], 1) for name in names}
    sampled = geometry.Geometry(start=epoch, times=times, **arrays)
    values, gain = (np.concatenate([getattr(part, name) for part in parts], 1) for name in ("values", "gain"))
    return Demodulated(params, values, gain, sampled, source.phase(sampled, params)[0])


def _nearest_to(sightings: Sequence[Demodulated], ranges: fitting.Ranges) -> Source:
    """The source whose phase is nearest, but for a constant, to that of each sighting in its own stretch."""
    params, free = sightings[-1].params, fitting.free_parameters(ranges)
    for _ in range(MATCHING_ROUNDS):
        rows = []
        for each in sightings:
            slopes, missing = source.slopes(each.sampled, params), each.cycles - source.phase(each.sampled, params)[0]
            terms = np.array([*(slopes[key][0] for key in free), missing]).reshape(len(free) + 1, -1)
            gain = each.gain.ravel()
            rows.append(gain * (terms - np.average(terms, 1, gain**2)[:, None]))
        system = np.concatenate(rows, 1)
        step = fitting.gauss_newton_step(system[:-1], system[-1])
        params = fitting.stepped(params, dict(zip(free, step.tolist(), strict=True)))
    return fitting.clipped(params, ranges)
