"""The source model: the phase of a spinning star, alone or in a circular orbit, as a detector sees it.

The phase is a polynomial in the time of emission (Jaranowski, Królak & Schutz 1998, Phys. Rev. D 58, 063001,
section II). That time is the detector's, plus the delays to the solar-system barycentre, less the light's travel time
across the star's orbit. Signals, tracks, band edges and searches all derive from the functions here.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from raysearch.cw import geometry
from raysearch.cw.constants import YEAR
from raysearch.cw.geometry import Geometry
from raysearch.errors import InputError

Params = dict[str, np.ndarray]
"""Signal parameters by name, an array of length n each, in LAL's conventions and SI units."""

Source = dict[str, float]
"""The parameters of one signal."""

Phase = Callable[[Geometry, Mapping[str, Any]], np.ndarray]
"""A function like `phase`."""

SPIN = ("freq", "f1dot", "f2dot")  # at the observation's start
SKY = ("alpha", "delta")
ORBIT = ("asini", "period", "t_asc")  # light-seconds, s, and the ascending node's GPS time at the barycentre
AMPLITUDE = ("h0", "cosi", "psi", "phi0")
MAX_ORBITAL_SPEED = 0.005  # projected, in units of c; `orbit_delay` is then good to 1.3e-7 of asini


def spin_cycles(spin: Any, time: Any) -> Any:
    """The wave's cycles in the `time` s since the epoch of `spin`, which is (freq, f1dot, f2dot)."""
    freq, f1dot, f2dot = spin
    return time * (freq + time * (f1dot / 2 + time * (f2dot / 6)))


def spin_frequency(spin: Any, time: Any) -> Any:
    """The wave's frequency in Hz, `time` s after the epoch of `spin`, which is (freq, f1dot, f2dot)."""
    freq, f1dot, f2dot = spin
    return freq + time * (f1dot + time * (f2dot / 2))


def orbit_delay(asini: Any, period: Any, since_node: Any) -> Any:
    """The light's time across the orbit, for a wave that passes the barycentre `since_node` s after an ascending node.

    It solves delay = asini sin(2π (since_node - delay) / period), to second order in the star's speed.
    """
    angle, speed = math.tau * since_node / period, math.tau * asini / period
    sin, cos = np.sin(angle), np.cos(angle)
    return asini * sin * (1 - speed * cos + speed**2 * (1 - 1.5 * sin**2))


def ranges_at_age(freq: Any, years: float) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
    """The (low, high) of f1dot and f2dot for a star of this age (Wette et al. 2008, CQG 25, 235011).

    They are those of Joshi & Prix 2024: the fastest spin-down is for a braking index of 2, and f2dot allows one of 5.
    """
    age = years * YEAR
    return (-freq / age, 0.0), (0.0, 5 * freq / age**2)


def has_orbit(params: Mapping[str, Any]) -> bool:
    return "asini" in params


def orbital_speed(params: Mapping[str, Any]) -> Any:
    """The largest Doppler shift that the orbit causes, relative to the frequency; 0 for a star alone."""
    return math.tau * params["asini"] / params["period"] if has_orbit(params) else 0.0


def check_orbit(asini: Any, period: Any) -> None:
    """Refuse orbits that are too fast for `orbit_delay`."""
    if (speed := np.max(orbital_speed({"asini": asini, "period": period}), initial=0)) > MAX_ORBITAL_SPEED:
        raise InputError(
            f"asini and period give an orbital speed of {speed:.3g} c, past the limit of {MAX_ORBITAL_SPEED:g}: "
            "asini is in light-seconds and period in seconds"
        )


def phase_parameters(params: Mapping[str, Any]) -> tuple[str, ...]:
    """The names of the parameters on which the phase depends."""
    return SPIN + SKY + ORBIT * has_orbit(params)


def moved(params: Mapping[str, Any], seconds: Any) -> dict[str, Any]:
    """The same signals, with parameters that refer to so many seconds later."""
    spin = [params[key] for key in SPIN]
    later = {"freq": spin_frequency(spin, seconds), "f1dot": params["f1dot"] + seconds * params["f2dot"]}
    if "phi0" in params:
        later["phi0"] = (params["phi0"] + math.tau * (spin_cycles(spin, seconds) % 1)) % math.tau
    return {**params, **later}


def barycentre_time(sampled: Geometry, params: Mapping[str, Any]) -> np.ndarray:
    """When the waves that reach the detectors pass the barycentre: [n, detector, time], s after the start."""
    direction = _direction(params)
    shapiro = geometry.shapiro_delay(sampled.from_sun[0], direction)[:, None]
    return sampled.times + (_along(direction, sampled.position) + sampled.einstein - shapiro)


def phase(sampled: Geometry, params: Mapping[str, Any]) -> np.ndarray:
    """Cycles, [n, detector, time], without `phi0`. `params` may also be one `Source`."""
    emitted = _emission_time(sampled, params, barycentre_time(sampled, params))
    return spin_cycles(_columns(params, SPIN), emitted)


def phase_without_doppler(sampled: Geometry, params: Mapping[str, Any]) -> np.ndarray:
    """`phase` as if the source stood beside each detector, as a disturbance does."""
    return spin_cycles(_columns(params, SPIN), np.broadcast_to(sampled.times, sampled.einstein.shape))


def frequency(sampled: Geometry, params: Mapping[str, Any]) -> np.ndarray:
    """The frequency in Hz that the detectors see, [n, detector, time]."""
    direction = _direction(params)
    # The relativistic delays, of 2 ms at most, change no frequency by 1e-9 Hz.
    emitted = _emission_time(sampled, params, sampled.times + _along(direction, sampled.position))
    seen = spin_frequency(_columns(params, SPIN), emitted) * (1 + _along(direction, sampled.velocity))
    if has_orbit(params):
        seen /= _orbit_redshift(sampled, params, emitted)
    return seen


def slopes(sampled: Geometry, params: Mapping[str, Any]) -> Params:
    """The phase's derivative with respect to each of `phase_parameters`: cycles a unit, [n, detector, time]."""
    emitted = _emission_time(sampled, params, barycentre_time(sampled, params))
    found = {key: spin_cycles(unit, emitted) for key, unit in zip(SPIN, np.eye(3).tolist(), strict=True)}
    rate = spin_frequency(_columns(params, SPIN), emitted)  # cycles for each second of delay
    if has_orbit(params):
        rate /= _orbit_redshift(sampled, params, emitted)
        angle = orbit_angle(sampled, params, emitted)
        found["asini"] = -rate * np.sin(angle)
        found["t_asc"] = rate * (_orbit_redshift(sampled, params, emitted) - 1)
        found["period"] = found["t_asc"] * angle / math.tau
    alpha, delta = (np.atleast_1d(params[key]) for key in SKY)
    east, north = geometry.east_and_north(alpha, delta)
    found["alpha"] = rate * _along(east * np.cos(delta)[:, None], sampled.position)
    found["delta"] = rate * _along(north, sampled.position)
    return found


def orbit_angle(sampled: Geometry, params: Mapping[str, Any], emitted: np.ndarray) -> np.ndarray:
    """Radians since the ascending node at `t_asc`."""
    _, period, t_asc = _columns(params, ORBIT)
    return math.tau * (emitted - (t_asc - sampled.start)) / period


def pattern_amplitudes(h0: Any, cosi: Any, psi: Any, phi0: Any) -> np.ndarray:
    """Complex [..., 2]: the amplitudes on the antenna patterns a and b, whose sum is (F+ A+ - i F× A×) exp(i phi0)."""
    plus, cross = (1 + cosi**2) / 2, cosi
    cos, sin = np.cos(2 * psi), np.sin(2 * psi)
    scale = h0 * np.exp(1j * phi0)
    return np.stack([scale * (plus * cos + 1j * cross * sin), scale * (plus * sin - 1j * cross * cos)], -1)


def amplitude_parameters(amplitudes: np.ndarray) -> dict[str, Any]:
    """The inverse of `pattern_amplitudes`, with psi between -π/4 and π/4."""
    # The two circular polarisations, h0 (1 ± cosi)² / 2 exp(i (phi0 ± 2 psi)).
    right, left = (amplitudes[..., 0] + sign * 1j * amplitudes[..., 1] for sign in (1, -1))
    root_right, root_left = np.sqrt(np.abs(right)), np.sqrt(np.abs(left))
    psi = np.angle(right * left.conj()) / 4
    return {
        "h0": (root_right + root_left) ** 2 / 2,
        "cosi": (root_right - root_left) / np.maximum(root_right + root_left, 1e-300),
        "psi": psi,
        "phi0": np.angle(right * np.exp(-2j * psi) + left * np.exp(2j * psi)) % math.tau,
    }


def _columns(params: Mapping[str, Any], keys: Any) -> list[np.ndarray]:
    return [np.asarray(params[key], float).reshape(-1, 1, 1) for key in keys]


def _direction(params: Mapping[str, Any]) -> np.ndarray:
    return geometry.unit_vector(*(np.atleast_1d(params[key]) for key in SKY))


def _along(directions: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """[n, 3] times [detector, time, 3]: [n, detector, time]."""
    return np.tensordot(directions, vectors, (1, 2))


def _emission_time(sampled: Geometry, params: Mapping[str, Any], at_barycentre: np.ndarray) -> np.ndarray:
    if not has_orbit(params):
        return at_barycentre
    asini, period, t_asc = _columns(params, ORBIT)
    return at_barycentre - orbit_delay(asini, period, at_barycentre - (t_asc - sampled.start))


def _orbit_redshift(sampled: Geometry, params: Mapping[str, Any], emitted: np.ndarray) -> np.ndarray:
    """Seconds at the barycentre for each second at the star."""
    return 1 + np.reshape(orbital_speed(params), (-1, 1, 1)) * np.cos(orbit_angle(sampled, params, emitted))
