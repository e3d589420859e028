"""How far a candidate's frequency may be off."""

import math

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.search.candidates import Candidates, Caution

ERROR_SIGMAS = 3.0
ERROR_TWO_F = 100.0  # a louder candidate's error is taken to be no smaller, since the search's grids then set it
ERROR_SAMPLES = 192  # times at which a stretch's metric is sampled: several in each turn of the Earth
UNKNOWN_SKY = 16 * 3600  # s; in a shorter span, distant parts of the sky often fit as well as the best
MIRROR_TWO_F = 16.0  # a mirror image that loses less of 2F may be the source itself
POOR_FREQUENCY = 0.5  # of the largest Doppler shift


def added_to(found: Candidates, case: Case, epoch: float) -> Candidates:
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
    if case.sky is None:
        error = error + _to_mirror_image(curvature, spin_spread, found.freq * sky_axes[:, 2, 2])
    if case.sky is None and case.span < UNKNOWN_SKY:
        velocity = geometry.sample(case.observation, np.array([case.span / 2])).velocity[0, 0]
        error = np.maximum(error, found.freq * (np.linalg.norm(velocity) + np.abs(sky_axes[..., 2] @ velocity)))
    poor = (error > POOR_FREQUENCY * MAX_DOPPLER * found.freq) & (case.sky is None)
    return found.replace(freq_error=error).cautioned(poor, Caution.POOR_FREQUENCY)


def _to_mirror_image(curvature: np.ndarray, spin_spread: np.ndarray, height: np.ndarray) -> np.ndarray:
    """[n] Hz to the source across the equator, if its phase fits as well; else 0. `height` is freq times sin(delta).

    The Earth's rotation cannot tell the two apart, nor for days round an equinox can its orbit. A second site may.
    """
    pull = 2 * height[:, None] * curvature[:, :3, 5] @ spin_spread
    spins = np.matvec(np.linalg.inv(np.eye(3) + spin_spread @ curvature[:, :3, :3] @ spin_spread), pull)
    lost = 4 * height**2 * curvature[:, 5, 5] - np.vecdot(pull, spins)
    return np.abs(spins[:, 0]) * spin_spread[0, 0] * (lost < MIRROR_TWO_F)


def _phase_metric(case: Case, epoch: float) -> np.ndarray:
    """[6, 6]: the covariance, in radians², of the phase's slopes along the spins and frequency times direction."""
    interval = case.span / ERROR_SAMPLES
    sampled = geometry.sample(case.observation, (np.arange(ERROR_SAMPLES) + 0.5) * interval, interval)
    spins = source.spin_cycles(np.eye(3), (sampled.times + case.start - epoch)[:, None])
    slopes = np.dstack([np.broadcast_to(spins, sampled.position.shape), sampled.position]).reshape(-1, 6)
    return math.tau**2 * np.cov(slopes.T, aweights=sampled.weight.ravel() ** 2, ddof=0)
