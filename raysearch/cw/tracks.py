"""The frequency that a detector sees, as a function of time."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params

_STEP = 3600.0  # s; resolves the daily Doppler swing to 1 %


def detector_frequency(observation: Observation, params: Mapping[str, Any], times: np.ndarray) -> np.ndarray:
    """Frequency in Hz, [n, detector, time], at `times` (s after the start)."""
    return source.frequency(geometry.sample(observation, times), params)


def extent(observation: Observation, params: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest frequency (Hz) that any detector sees of each signal."""
    sampled = _hourly(observation)
    low = high = source.frequency(sampled, {key: params[key] for key in source.SPIN + source.SKY})
    if source.has_orbit(params):
        # An orbit can be shorter than the samples' step, so each stands for the whole step round it.
        angle = source.orbit_angle(sampled, params, source.barycentre_time(sampled, params))
        from_node = np.abs((angle + np.pi) % math.tau - np.pi)
        half_step = np.reshape(np.pi * sampled.times[1] / params["period"], (-1, 1, 1))
        speed = np.reshape(source.orbital_speed(params), (-1, 1, 1))
        low = low / (1 + speed * np.cos(np.maximum(from_node - half_step, 0)))
        high = high / (1 + speed * np.cos(np.minimum(from_node + half_step, np.pi)))
    return low.min((1, 2)), high.max((1, 2))


def drift(observation: Observation, params: Mapping[str, Any]) -> np.ndarray:
    """By how many Hz each signal's frequency rises from the start to the end, as a mean over the detectors."""
    return np.diff(detector_frequency(observation, params, np.array([0, observation.span])).mean(1))[:, 0]


def orbit_sweep(duration: float, freq: Any, asini: Any, period: Any) -> Any:
    """The widest band (Hz) that an orbit sweeps a signal through within any `duration` seconds."""
    speed = source.orbital_speed({"asini": asini, "period": period})
    return 2 * freq * speed * np.sin(np.pi * np.minimum(duration / period, 0.5))


@functools.lru_cache(maxsize=256)
def widest_sweep(
    observation: Observation,
    duration: float,
    freq: float,
    sky: tuple[float, float] | None,
    f1dot: tuple[float, float],
    f2dot: tuple[float, float],
) -> float:
    """The widest band (Hz) that a star alone at `freq` sweeps in one detector within any `duration` seconds."""
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    # The Doppler shift changes fastest near the ecliptic and the equator, which 0.4 radians of declination cover.
    grid = itertools.product(np.linspace(0, math.tau, 24, endpoint=False), np.linspace(-0.4, 0.4, 3))
    corners = [(*place, *spin) for place in ([sky] if sky else grid) for spin in itertools.product(f1dot, f2dot)]
    params: Params = dict(zip(("alpha", "delta", "f1dot", "f2dot"), np.unique(corners, axis=0).T, strict=True))
    params["freq"] = np.full_like(params["alpha"], freq)
    sampled = _hourly(observation)
    seen = source.frequency(sampled, params)
    steps = duration / sampled.times[1]
    size = math.ceil(steps - 1e-9) + 1
    sweep = maximum_filter1d(seen, size, mode="nearest") - minimum_filter1d(seen, size, mode="nearest")
    return float(sweep.max() * steps / (size - 1))


@functools.lru_cache(maxsize=16)
def _hourly(observation: Observation) -> geometry.Geometry:
    times = np.linspace(0, observation.span, math.ceil(observation.span / _STEP) + 1)
    return geometry.sample(observation, times)
