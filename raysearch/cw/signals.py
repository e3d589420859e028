"""The direct signal model.

Each segment of each detector is heterodyned at the signal's own frequency, sampled coarsely and
Fourier transformed. The result equals LAL's SFT times 2 / sqrt(Sn Tsft), so its squares sum to rho².
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch import threads
from raysearch.cw import geometry, source, tracks
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.constants import MAX_ACCELERATION
from raysearch.cw.noise import allocate
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params
from raysearch.cw.strips import Strips
from raysearch.errors import InputError

PARAMETERS = (*source.SPIN, *source.SKY, "cosi", "psi", "phi0", "depth", "first_bin")
DERIVED = ("track_low", "track_high", "statistic")  # that `prior.draw` and injections.parquet add; they define nothing
# A strip is centred on a segment's mean frequency, which an orbit's extreme passes by up to 1.26 half sweeps.
OFF_CENTRE = 1.3
MAX_SAMPLES = 2**24  # of one signal
_TAIL_BINS = 64  # room for the leakage of a rectangular segment, both sides together
_SIGNAL_SEGMENTS = 1024  # made at a time, so that the work stays in the CPU's cache
_RULES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "freq": ("positive", lambda values: values > 0),
    "depth": ("positive", lambda values: values > 0),
    "cosi": ("between -1 and 1", lambda values: abs(values) <= 1),
    "alpha": ("in radians, within two turns of 0", lambda values: abs(values) <= 2 * math.tau),
    "delta": ("between -pi/2 and pi/2 radians", lambda values: abs(values) <= np.pi / 2 + 1e-6),
    "first_bin": ("a whole number of bins", lambda values: values % 1 == 0),
    "asini": ("0 or more", lambda values: values >= 0),
    "period": ("positive", lambda values: values > 0),
}


@threads.one_for_blas()
def signal_windows(case: str | Case, params: Mapping[str, Any]) -> np.ndarray:
    """Noise-free whitened signals, float32 [n, segments, bins, channels].

    `params` maps each name in `PARAMETERS` to n values, or to one value for all, in LAL's conventions
    and SI units. `first_bin` is a window's lowest bin, counted from 0 Hz in bins of one segment. The
    part of a signal outside its window is left out. A binary also has `asini`, `period` and `t_asc`.
    The spin and `phi0` refer to the GPS time `tref`, by default the case's start.
    """
    case = get_case(case)
    checked = _checked(params, case)
    if "tref" in checked:
        checked = source.moved(checked, case.start - checked["tref"])
    windows = allocate(case, len(checked["freq"]))
    inject(case, checked, windows)
    return windows


def parameter_names(params: Mapping[str, Any]) -> tuple[str, ...]:
    """The names that define the signals of `params`."""
    return PARAMETERS + source.ORBIT * source.has_orbit(params)


def inject(case: Case, params: Params, windows: np.ndarray) -> None:
    """Add signal i to `windows[i]`, which starts at its `first_bin` and may have any width."""
    step = max(1, _SIGNAL_SEGMENTS // case.segments)
    for start in range(0, len(windows), step):
        part = {key: params[key][start : start + step] for key in parameter_names(params)}
        strips(case, part).add_to(windows[start : start + step], part["first_bin"])


def strips(case: Case, params: Params) -> Strips:
    """The signals in sparse form."""
    import scipy.fft

    from raysearch.cw import kernels

    grid = _grid(case.observation, case.segments, _samples_per_segment(case, params))
    direction = geometry.unit_vector(params["alpha"], params["delta"])
    series, offsets = kernels.heterodyne(
        grid.arrival,
        grid.response,
        direction,
        geometry.shapiro_delay(grid.from_sun, direction),
        np.array([params["freq"], params["f1dot"], params["f2dot"]], float),
        _orbit(case, params),
        _amplitude(params).astype(np.complex64, order="C"),
    )
    values = scipy.fft.fft(series, norm="ortho", overwrite_x=True)
    values *= grid.to_segment_start
    return Strips(values, offsets)


@threads.one_for_blas()
def rho_squared(case: str | Case, params: Mapping[str, Any]) -> np.ndarray:
    """Each signal's whole power, which is the non-centrality of 2F at its true parameters."""
    needed = (*source.SKY, "cosi", "psi", "phi0", "depth")
    if missing := [key for key in needed if key not in params]:
        raise InputError(f"params lacks {', '.join(missing)}")
    amplitude = _amplitude(
        dict(zip(needed, np.broadcast_arrays(*(np.atleast_1d(params[key]) for key in needed)), strict=True))
    )
    return np.einsum("ni,ij,nj->n", amplitude.conj(), tensor_products(get_case(case).observation), amplitude).real


@dataclass(frozen=True)
class _Grid:
    """The geometry at the mid-points of equal parts of every segment."""

    arrival: np.ndarray  # [detector, segment, 4, sample]: (direction, 1) times this is the time at the barycentre
    response: np.ndarray  # float32 [detector, segment, 6, sample]: the weighted tensor times sqrt(sample interval)
    from_sun: np.ndarray  # [segment, 3]
    to_segment_start: np.ndarray  # complex64 [sample]: moves a spectrum's phase back by half a sample


@functools.lru_cache(maxsize=8)
def _grid(observation: Observation, segments: int, samples: int) -> _Grid:
    interval = observation.span / (segments * samples)
    times = (np.arange(segments * samples) + 0.5) * interval
    sampled = geometry.sample(observation, times, interval)
    arrival = np.concatenate([sampled.position, (times + sampled.einstein)[..., None]], -1)
    response = sampled.tensor * sampled.weight[..., None] * math.sqrt(interval)
    shape = (len(observation.detectors), segments, samples, -1)
    return _Grid(
        arrival.reshape(shape).swapaxes(2, 3).copy(),
        response.reshape(shape).swapaxes(2, 3).astype(np.float32, order="C"),
        sampled.from_sun[0, samples // 2 :: samples],
        np.exp(-1j * np.pi * np.arange(samples) / samples).astype(np.complex64),
    )


@functools.lru_cache(maxsize=8)
def tensor_products(observation: Observation) -> np.ndarray:
    """The integral of the weighted detector tensor's outer product, summed over detectors: [6, 6]."""
    response = _grid(observation, 1, math.ceil(observation.span / 60)).response[:, 0].astype(float)
    return np.einsum("dik,djk->ij", response, response)


def _amplitude(params: Params) -> np.ndarray:
    """Complex [n, 6]; times the detector tensor it is (F+ A+ - i Fx Ax) exp(i phi0) / sqrt(Sn)."""
    of_patterns = source.pattern_amplitudes(1 / params["depth"], params["cosi"], params["psi"], params["phi0"])
    return np.einsum("np,npi->ni", of_patterns, geometry.antenna_coefficients(params["alpha"], params["delta"]))


def _orbit(case: Case, params: Params) -> np.ndarray:
    """[(asini, period, s from the start to a node), n]; zeros for stars alone."""
    if not source.has_orbit(params):
        return np.zeros((3, len(params["freq"])))
    return np.array([params["asini"], params["period"], params["t_asc"] - case.start], float)


def _samples_per_segment(case: Case, params: Params) -> int:
    """Enough for the fastest signal of the case's prior and of `params`."""
    duration, top = case.segment_duration, case.freq[1]

    def sweep(signal: Mapping[str, Any]) -> Any:
        drift = signal["freq"] * MAX_ACCELERATION + abs(signal["f1dot"]) + abs(signal["f2dot"]) * case.span
        if not source.has_orbit(signal):
            return drift * duration
        return drift * duration + OFF_CENTRE * tracks.orbit_sweep(
            duration, *map(signal.get, ("freq", "asini", "period"))
        )

    f1dot, f2dot = (max(map(abs, limits)) for limits in case.spin_down_ranges(top))
    fastest = {"freq": top, "f1dot": f1dot, "f2dot": f2dot}
    if case.orbit:
        fastest |= {"asini": case.orbit["asini"][1], "period": case.orbit["period"][0]}
    widest = sweep(params).max(initial=sweep(fastest))
    samples = max(128, 64 * math.ceil((widest * duration + _TAIL_BINS) / 64))  # FFTs like multiples of 64
    if samples * case.segments * len(case.detectors) > MAX_SAMPLES:
        raise InputError(
            f"a sweep of {widest:.3g} Hz in a segment is too fast to model: check freq, f1dot, f2dot and the orbit"
        )
    return samples


def _checked(params: Mapping[str, Any], case: Case) -> Params:
    """A user's parameters as float arrays of one length."""
    names = _checked_names([*params], case)
    columns = {}
    for key in names:
        try:
            columns[key] = np.array(params[key], float, ndmin=1)
        except (TypeError, ValueError) as error:
            raise InputError(f"{key} must be numbers: {error}") from None
        if columns[key].ndim > 1:
            raise InputError(f"{key} must be a one-dimensional array")
    lengths = {len(column) for column in columns.values()} - {1}
    if len(lengths) > 1:
        raise InputError(f"params differ in length: { ({key: len(column) for key, column in columns.items()}) }")
    table = np.empty((len(names), max(lengths, default=1)))
    for row, column in zip(table, columns.values(), strict=True):
        row[:] = column
    if not (finite := np.isfinite(table).all(1)).all():
        raise InputError(f"{names[finite.argmin()]} must be finite")
    arrays = dict(zip(names, table, strict=True))
    for key, (rule, holds) in _RULES.items():
        if key in arrays and not (allowed := holds(arrays[key])).all():
            raise InputError(f"{key} must be {rule} (got {arrays[key][~allowed][0]})")
    if source.has_orbit(arrays):
        source.check_orbit(arrays["asini"], arrays["period"])
    return arrays


def _checked_names(given: list[str], case: Case) -> tuple[str, ...]:
    if "h0" in given:
        raise InputError("params cannot have h0, since windows are whitened: give depth, which is sqrt(Sn) / h0")
    in_orbit = bool(case.orbit or set(given) & set(source.ORBIT))
    names = PARAMETERS + source.ORBIT * in_orbit + ("tref",) * ("tref" in given)
    if unknown := [str(key) for key in given if key not in names + DERIVED]:
        known = ", ".join([*PARAMETERS, *source.ORBIT, "tref"])
        raise InputError(f"params has {', '.join(unknown)}, which the signal model lacks: it takes {known}")
    if missing := [key for key in names if key not in given]:
        raise InputError(f"params lacks {', '.join(missing)}")
    return names
