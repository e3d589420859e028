"""The source model of a star alone, reduced to six coordinates for spans of days, and the metrics that they give.

With x running from -1 to 1 over the observation, the phase in cycles at a detector is

    point[0] x + point[1] x² + point[2] x³ + point[3:] @ position(x)

where `position` is in light-seconds, less the straight line that fits it best. `point[3:]` is the
frequency times the direction to the source, and `point[0]` counts from a heterodyne frequency. The small terms of
`basis.Basis` are fitted by the cubic, which keeps the coordinates small enough for single precision.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params

METRIC_STEP = 900.0  # s between the samples that a metric averages over; 96 to a turn of the Earth
METRIC_SAMPLES = 24  # at least so many a stretch, which give the frequency's term to 0.2 %


@dataclass(frozen=True)
class _EarthFit:
    """Fits against x, averaged over detectors. All in seconds."""

    centre: np.ndarray  # [3] position at x = 0
    slope: np.ndarray  # [3] its change from x = 0 to 1
    einstein: np.ndarray  # [4] cubic that fits the Einstein delay
    cross: np.ndarray  # [4, 3] cubic that fits x times the position without its straight line


@functools.lru_cache(maxsize=8)
def _earth_fit(observation: Observation) -> _EarthFit:
    x = np.linspace(-1, 1, 1024)
    sampled = geometry.sample(observation, (x + 1) * observation.span / 2)
    position, fit = sampled.position.mean(0), np.polynomial.polynomial.polyfit
    centre, slope = fit(x, position, 1)
    curved = position - centre - np.outer(x, slope)
    return _EarthFit(centre, slope, fit(x, sampled.einstein.mean(0), 3), fit(x, x[:, None] * curved, 3))


def basis(observation: Observation, times: np.ndarray) -> np.ndarray:
    """[detector, time, 6]; times a point, the phase in cycles at `times` (s after the start)."""
    earth, x = _earth_fit(observation), (2 * times / observation.span - 1)[:, None]
    curved = geometry.sample(observation, times).position - earth.centre - x * earth.slope
    return np.concatenate([np.broadcast_to(x ** np.arange(1, 4), curved.shape), curved], -1)


class SpinMaps:
    """Between spins [n, (freq, f1dot, f2dot)] and points, for sources in or near each `direction` [n, 3]."""

    def __init__(self, observation: Observation, direction: np.ndarray, heterodyne: np.ndarray | float) -> None:
        self._to_cubic, self._to_middle = _linear_maps(observation, direction)
        self._mixed_down = heterodyne * observation.span / 2

    def points(self, spins: np.ndarray, direction: np.ndarray) -> np.ndarray:
        cubic = np.einsum("nij,nj->ni", self._to_cubic, spins)
        cubic[:, 0] -= self._mixed_down
        return np.column_stack([cubic, (self._to_middle * spins).sum(-1, keepdims=True) * direction])

    def spins(self, points: np.ndarray) -> np.ndarray:
        cubic = points[:, :3].astype(float)
        cubic[:, 0] += self._mixed_down
        return np.linalg.solve(self._to_cubic, cubic[..., None])[..., 0]


def from_physical(observation: Observation, params: Params, heterodyne: np.ndarray | float) -> np.ndarray:
    """The points [n, 6] of signals, for data mixed down by `heterodyne` Hz."""
    direction = geometry.unit_vector(params["alpha"], params["delta"])
    spins = np.stack([params["freq"], params["f1dot"], params["f2dot"]], -1)
    return SpinMaps(observation, direction, heterodyne).points(spins, direction)


def to_physical(observation: Observation, points: np.ndarray, heterodyne: np.ndarray | float) -> Params:
    """The inverse of `from_physical`. Only the direction of `points[:, 3:]` is used, not its length."""
    alpha, delta = sky(points)
    freq, f1dot, f2dot = SpinMaps(observation, geometry.unit_vector(alpha, delta), heterodyne).spins(points).T
    return {"freq": freq, "f1dot": f1dot, "f2dot": f2dot, "alpha": alpha, "delta": delta}


def sky(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right ascension and declination, in radians, of points [..., 6]."""
    return geometry.sky_angles(points[..., 3:])


def tangents(alpha: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """[n, 5, 6]: unit steps that real signals can take: along coordinates 0 to 2, then east and north."""
    steps = np.tile(np.eye(5, 6), (len(alpha), 1, 1))
    steps[:, 3, 3:], steps[:, 4, 3:] = geometry.east_and_north(alpha, delta)
    return steps


def metrics(observation: Observation, edges: np.ndarray, *, joint: bool = True) -> np.ndarray:
    """The metric g of each stretch between `edges` (s after the start): an offset d loses d @ g @ d.

    It is the weighted covariance of the basis (the phase metric; Prix 2007, Phys. Rev. D 75, 023004).
    [stretch, 6, 6] with the detectors summed coherently, or [detector, stretch, 6, 6] if not `joint`.
    Each is scaled so that their plain mean is the metric of the summed power: by 1 in gapless data of
    equal weight, and by 0 for a stretch that has no data.
    """
    lengths = np.diff(edges)
    samples = max(METRIC_SAMPLES, math.ceil(lengths.max() / METRIC_STEP))
    times = (edges[:-1, None] + lengths[:, None] * (np.arange(samples) + 0.5) / samples).ravel()
    shape = (len(observation.detectors), len(lengths), samples, -1)
    phase = math.tau * basis(observation, times).reshape(shape)
    weight = observation.weight(times, lengths.max() / samples).reshape(shape) ** 2 * lengths[:, None, None]
    axes = (0, 2) if joint else (2,)
    total = weight.sum(axes, keepdims=True)
    phase -= (weight * phase).sum(axes, keepdims=True) / np.where(total > 0, total, 1)
    each = (weight * phase).swapaxes(-1, -2) @ phase / total.mean()
    return each.sum(0) if joint else each


def best_frequency(metric: np.ndarray) -> np.ndarray:
    """[6]; times an offset, the change of coordinate 0 that mimics it best."""
    return metric[0] / metric[0, 0]


def without_frequency(metric: np.ndarray) -> np.ndarray:
    """The metric that remains when every frequency is tried."""
    return metric - np.outer(metric[0], best_frequency(metric))


def _linear_maps(observation: Observation, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (freq, f1dot, f2dot) to coordinates 0 to 2, [n, 3, 3], and to the frequency at x = 0, [n, 3]."""
    earth, half = _earth_fit(observation), observation.span / 2
    middle = half + direction @ earth.centre + earth.einstein[0]
    rate = half + direction @ earth.slope
    # The source model is linear in the spin, so its values for unit spins are the columns of the maps.
    units = np.eye(3)
    at_middle = source.moved(dict(zip(source.SPIN, units, strict=True)), middle[:, None])
    freq, f1dot, f2dot = np.broadcast_arrays(*(at_middle[key] for key in source.SPIN))
    taylor = np.stack([freq, f1dot, f2dot], 1) * source.spin_cycles(units, rate[:, None])[..., None]
    cross = half * direction @ earth.cross[1:].T
    return taylor + earth.einstein[1:, None] * freq[:, None] + cross[..., None] * f1dot[:, None], freq
