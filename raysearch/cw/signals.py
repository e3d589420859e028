"""The direct signal model.

Each segment of each detector is heterodyned at the signal's own frequency, sampled coarsely and
Fourier transformed. The result equals LAL's SFT times 2 / sqrt(Sn Tsft), so its squares sum to rho².
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.constants import MAX_ACCELERATION
from raysearch.cw.noise import allocate, noise
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params
from raysearch.cw.strips import Strips
from raysearch.errors import InputError

PARAMETERS = ("freq", "f1dot", "f2dot", "alpha", "delta", "cosi", "psi", "phi0", "depth", "first_bin")
MAX_SAMPLES = 2**24  # of one signal
_TAIL_BINS = 64  # room for the leakage of a rectangular segment, both sides together
_SIGNAL_SEGMENTS = 1024  # made at a time, so that the work stays in the CPU's cache


def signal_windows(case: str | Case, params: Mapping[str, Any]) -> np.ndarray:
    """Noise-free whitened signals, float32 [n, segments, bins, channels].

    `params` maps each name in `PARAMETERS` to n values, or to one value for all, in LAL's conventions
    and SI units. `first_bin` is a window's lowest bin, counted from 0 Hz in bins of one segment. The
    part of a signal outside its window is left out.
    """
    case, checked = get_case(case), _checked(params)
    windows = allocate(case, len(checked["freq"]))
    inject(case, checked, windows)
    return windows


def inject(case: Case, params: Params, windows: np.ndarray) -> None:
    """Add signal i to `windows[i]`, which starts at its `first_bin` and may have any width."""
    step = max(1, _SIGNAL_SEGMENTS // case.segments)
    for start in range(0, len(windows), step):
        part = {key: params[key][start : start + step] for key in PARAMETERS}
        strips(case, part).add_to(windows[start : start + step], part["first_bin"])


def in_noise(case: Case, params: Params, rng: np.random.Generator) -> np.ndarray:
    """Each signal in a window of fresh noise."""
    windows = noise(case, rng, len(params["freq"]))
    inject(case, params, windows)
    return windows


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


def rho_squared(case: Case, params: Params) -> np.ndarray:
    """Each signal's whole power, which is the non-centrality of 2F at its true parameters."""
    amplitude = _amplitude(params)
    return np.einsum("ni,ij,nj->n", amplitude.conj(), tensor_products(case.observation), amplitude).real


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

    def drift(freq: Any, f1dot: Any, f2dot: Any) -> Any:
        return freq * MAX_ACCELERATION + abs(f1dot) + abs(f2dot) * case.span

    of_prior = drift(case.freq[1], *(max(map(abs, ends)) for ends in case.spin_down_ranges(case.freq[1])))
    fastest = drift(params["freq"], params["f1dot"], params["f2dot"]).max(initial=of_prior)
    samples = max(128, 64 * math.ceil((fastest * case.segment_duration**2 + _TAIL_BINS) / 64))
    if samples * case.segments * len(case.detectors) > MAX_SAMPLES:
        raise InputError(f"a drift of {fastest:.3g} Hz/s is too fast to model: check freq, f1dot and f2dot")
    return samples


def _checked(params: Mapping[str, Any]) -> Params:
    if missing := [key for key in PARAMETERS if key not in params]:
        raise InputError(f"params lacks {', '.join(missing)}")
    columns = []
    for key in PARAMETERS:
        try:
            columns.append(np.array(params[key], float, ndmin=1))
        except (TypeError, ValueError) as error:
            raise InputError(f"{key} must be numbers: {error}") from None
        if columns[-1].ndim > 1:
            raise InputError(f"{key} must be a one-dimensional array")
    lengths = {len(column) for column in columns} - {1}
    if len(lengths) > 1:
        raise InputError(f"params differ in length: {dict(zip(PARAMETERS, map(len, columns), strict=True))}")
    table = np.empty((len(PARAMETERS), max(lengths, default=1)))
    for row, column in zip(table, columns, strict=True):
        row[:] = column
    arrays = dict(zip(PARAMETERS, table, strict=True))
    if not (finite := np.isfinite(table).all(1)).all():
        raise InputError(f"{PARAMETERS[finite.argmin()]} must be finite")
    for key, allowed, rule in (
        ("freq", arrays["freq"] > 0, "positive"),
        ("depth", arrays["depth"] > 0, "positive"),
        ("cosi", abs(arrays["cosi"]) <= 1, "between -1 and 1"),
        ("delta", abs(arrays["delta"]) <= np.pi / 2 + 1e-6, "between -pi/2 and pi/2 radians"),
        ("first_bin", arrays["first_bin"] % 1 == 0, "a whole number of bins"),
    ):
        if not allowed.all():
            raise InputError(f"{key} must be {rule} (got {arrays[key][~allowed][0]})")
    return arrays
