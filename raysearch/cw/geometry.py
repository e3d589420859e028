"""Detector positions and tensors. LAL computes them once on a grid; splines give any other time."""

import contextlib
import functools
import io
import math
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.cw.constants import AU, SUN_RADIUS, SUN_SCHWARZSCHILD
from raysearch.cw.observation import Observation
from raysearch.formats.folder import Folder

EPHEMERIS = "DE405"  # the default of LAL's programs
GRID_STEP = 600.0  # s; cubic interpolation is then good to about 1 ns
TENSOR_ENTRIES = ((0, 0), (0, 1), (0, 2), (1, 1), (1, 2), (2, 2))
_ROWS_AND_COLUMNS = np.array(TENSOR_ENTRIES).T


@dataclass(frozen=True)
class Geometry:
    """Arrays [detector, time, ...] in equatorial axes.

    A wave front from direction n that reaches a detector at t passes the barycentre at
    `t + position @ n + einstein - shapiro_delay(from_sun, n)`.
    """

    start: float  # GPS
    times: np.ndarray  # [time] s after the start
    position: np.ndarray  # [detector, time, 3] light-seconds from the barycentre
    velocity: np.ndarray  # [detector, time, 3] in units of c
    einstein: np.ndarray  # [detector, time] s
    from_sun: np.ndarray  # [detector, time, 3] light-seconds, the Earth as seen from the Sun
    tensor: np.ndarray  # [detector, time, 6] in the order of TENSOR_ENTRIES
    weight: np.ndarray  # [detector, time], see Observation

    def part(self, chosen: slice | np.ndarray) -> Geometry:
        """The geometry at some of the times."""
        arrays = (self.position, self.velocity, self.einstein, self.from_sun, self.tensor, self.weight)
        return Geometry(self.start, self.times[chosen], *(np.ascontiguousarray(each[:, chosen]) for each in arrays))


def sample(observation: Observation, times: np.ndarray, interval: float = 1.0) -> Geometry:
    """The geometry at `times` (s after the start), with weights averaged over `interval` s around them."""
    splines = [_spline(name, observation.start, observation.span) for name in observation.detectors]
    table = np.array([spline(times) for spline in splines])
    return Geometry(
        start=observation.start,
        times=times,
        position=table[..., :3],
        velocity=np.array([spline(times, 1)[:, :3] for spline in splines]),
        einstein=table[..., 3],
        from_sun=table[..., 4:7],
        tensor=table[..., 7:],
        weight=observation.weight(times, interval),
    )


def unit_vector(alpha: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """The direction [..., 3] towards right ascension `alpha` and declination `delta` (radians)."""
    return np.stack([np.cos(delta) * np.cos(alpha), np.cos(delta) * np.sin(alpha), np.sin(delta)], -1)


def sky_angles(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right ascension and declination, in radians, of vectors [..., 3] of any length."""
    x, y, z = np.moveaxis(directions.astype(float), -1, 0)
    return np.arctan2(y, x) % math.tau, np.arctan2(z, np.hypot(x, y))


def east_and_north(alpha: np.ndarray, delta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit vectors [..., 3] along the sky at a position."""
    return unit_vector(alpha + np.pi / 2, 0 * delta), unit_vector(alpha, delta + np.pi / 2)


def antenna_patterns(sampled: Geometry, alpha: float, delta: float) -> np.ndarray:
    """The antenna patterns a and b of one sky position, [detector, time, 2]."""
    return sampled.tensor @ antenna_coefficients(np.array(alpha), np.array(delta)).T


def antenna_coefficients(alpha: np.ndarray, delta: np.ndarray, xp: Any = np) -> np.ndarray:
    """[..., 2, 6] coefficients whose products with `Geometry.tensor` are the antenna patterns a and b.

    These are the responses to the + and × polarisations at psi = 0 (Jaranowski, Królak & Schutz 1998, eqs. 10 to 13).
    `xp` is the namespace of the arrays.
    """
    sin, cos, up = xp.sin(alpha), xp.cos(alpha), xp.sin(delta)
    xi, eta = xp.array([[sin, -cos, 0 * sin], [-up * cos, -up * sin, xp.cos(delta)]])
    row, column = _ROWS_AND_COLUMNS
    products = xp.array([xi[row] * xi[column] - eta[row] * eta[column], xi[row] * eta[column] + eta[row] * xi[column]])
    return products.transpose(*range(2, products.ndim), 0, 1).copy() * (1 + (row != column)).astype(np.int8)


def shapiro_delay(from_sun: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The Sun's Shapiro delay in s, [direction, time], as LAL defines it; `from_sun` is [time, 3]."""
    distance = np.sqrt(np.vecdot(from_sun, from_sun))
    along = directions @ from_sun.T
    impact = np.sqrt(np.maximum(distance**2 - along**2, 0))
    through_sun = (impact < SUN_RADIUS) & (along < 0)
    path = along + np.where(through_sun, np.hypot(SUN_RADIUS, along), distance)
    return SUN_SCHWARZSCHILD * (np.log(AU / path) + 2 * through_sun * (1 - impact / SUN_RADIUS))


def ephemeris(name: str = EPHEMERIS) -> Any:
    """LAL's ephemeris of the Earth and the Sun."""
    return _read_ephemeris(name)


@functools.cache
def _read_ephemeris(name: str) -> Any:
    import lalpulsar
    from solar_system_ephemerides.paths import body_ephemeris_path

    return lalpulsar.InitBarycenter(*(str(body_ephemeris_path(body, name)) for body in ("earth", "sun")))


def lal_times(start: float, times: np.ndarray) -> Any:
    """`times` (s after GPS `start`) as LAL's vector of timestamps."""
    import lal
    import lalpulsar

    epoch, stamps = lal.LIGOTimeGPS(start), lalpulsar.CreateTimestampVector(len(times))
    stamps.deltaT = GRID_STEP
    for index, time in enumerate(times):
        stamps.data[index] = epoch + float(time)
    return stamps


@functools.lru_cache(maxsize=32)
def _spline(detector: str, start: float, span: float) -> Any:
    from scipy.interpolate import CubicSpline

    times = GRID_STEP * np.arange(-2, math.ceil(span / GRID_STEP) + 3)
    return CubicSpline(times, _cached(detector, start, times))


def _cached(detector: str, start: float, times: np.ndarray) -> np.ndarray:
    """`_ask_lal`, kept on disk since LAL's ephemeris takes a second to read. The zip's checksum shows damage."""
    cache = Folder(os.environ.get("RAYSEARCH_CACHE") or Path.home() / ".cache" / "raysearch")
    name = f"geometry-2-{detector}-{start:.6f}-{len(times)}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):  # absent or damaged
        return np.load(io.BytesIO(cache.read_bytes(name)))["table"]
    table, stored = _ask_lal(detector, start, times), io.BytesIO()
    np.savez(stored, table=table)
    with contextlib.suppress(OSError):  # a read-only or full disk; `_spline` keeps it in memory
        cache.write_bytes(name, stored.getvalue())
    return table


def _ask_lal(detector: str, start: float, times: np.ndarray) -> np.ndarray:
    """Position, Einstein delay, vector from the Sun and tensor: [time, 13]."""
    import lal
    import lalpulsar

    epoch, stamps = lal.LIGOTimeGPS(start), lal_times(start, times)
    states = lalpulsar.GetDetectorStates(stamps, lal.cached_detector_by_prefix[detector], ephemeris(), 0.0)
    from_sun = np.array([state.earthState.se for state in states.data])
    tensor = [[getattr(state.detT, f"d{i + 1}{j + 1}") for i, j in TENSOR_ENTRIES] for state in states.data]

    def delay(axis: np.ndarray) -> np.ndarray:
        sky = lal.SkyPosition()
        sky.system = lal.COORDINATESYSTEM_EQUATORIAL
        sky.longitude, sky.latitude = math.atan2(axis[1], axis[0]) % math.tau, math.asin(axis[2])
        arrival = lalpulsar.GetSSBtimes(states, sky, epoch, lalpulsar.SSBPREC_RELATIVISTICOPT)
        return arrival.DeltaT.data - times + shapiro_delay(from_sun, axis[None])[0]

    # LAL's rDetector lacks precession, so the position comes from the delays along the three axes.
    forward, backward = (np.column_stack([delay(sign * axis) for axis in np.eye(3)]) for sign in (1, -1))
    return np.column_stack([(forward - backward) / 2, (forward + backward).mean(1) / 2, from_sun, tensor])
