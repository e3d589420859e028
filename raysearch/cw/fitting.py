"""Least-squares fits of the source model: the Gauss-Newton step, and the climb to the nearest maximum of 2F."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raysearch.cw import fstatistic, geometry, source
from raysearch.cw.fstatistic import Baseband, Demodulated
from raysearch.cw.source import Source

Ranges = Mapping[str, tuple[float, float]]
"""The (low, high) of each free parameter, which may be infinite. The sky is free, or fixed, as a whole."""

MAX_ROUNDS = 20
HALVINGS = 5  # of a step that does not raise 2F
LEAST_GAIN = 0.01  # in 2F; the maximum is then a tenth of a standard error away
LONGEST_SKY_STEP = 0.3  # radians over which the antenna patterns stay nearly linear


def gauss_newton_step(slopes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The step [..., parameter] for which `step @ slopes` is nearest to `residuals` [..., term].

    `slopes` is [..., parameter, term], in any units. A parameter with no slope takes no step.
    """
    scale = np.maximum(np.linalg.norm(slopes, axis=-1), 1e-150)
    system = np.concatenate([slopes / scale[..., None], residuals[..., None, :]], -2)
    small = triangular(system.swapaxes(-1, -2))
    step = np.matvec(np.linalg.pinv(small[..., :-1], rcond=1e-12), small[..., -1])
    return np.where(slopes.any(-1), step / scale, 0)


def triangular(rows: np.ndarray) -> np.ndarray:
    """Few rows with the same `rows.T @ rows`, found without squaring the condition number."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def climb(
    data: Baseband | Demodulated, guess: Mapping[str, Any], ranges: Ranges, edges: np.ndarray | None = None
) -> Demodulated:
    """The data demodulated at the maximum of 2F that is nearest to `guess`, within `ranges`.

    With `edges` (s after the start) 2F is summed over the stretches between them. The guess must lie on the peak.
    """
    start = clipped({key: float(guess[key]) for key in source.phase_parameters(guess)}, ranges)
    here = fstatistic.demodulate(data, start) if isinstance(data, Baseband) else data.at(start)
    height, free = here.two_f(edges), free_parameters(ranges)
    for _ in range(MAX_ROUNDS if free else 0):
        phase_slopes = {key: slope[0] for key, slope in source.slopes(here.sampled, here.params).items()}
        step = _bounded_step(*linearised(here, phase_slopes, free, edges), here.params, free, ranges)
        sky_step = math.hypot(step.get("alpha", 0) * math.cos(here.params["delta"]), step.get("delta", 0))
        for share in min(1, LONGEST_SKY_STEP / max(sky_step, 1e-30)) / 2 ** np.arange(HALVINGS):
            shortened = {key: share * change for key, change in step.items()}
            there = here.at(_straightened(here, shortened, phase_slopes, ranges))
            if (gain := there.two_f(edges) - height) > -LEAST_GAIN:
                break
        if gain > 0:
            here, height = there, height + gain
        if gain < LEAST_GAIN:
            break
    return here


def free_parameters(ranges: Ranges) -> list[str]:
    return [key for key, (low, high) in ranges.items() if low < high]


def clipped(params: Source, ranges: Ranges) -> Source:
    """`params`, each moved into its range if it has one. The sky has no edges."""
    inside = {key: min(max(params[key], low), high) for key, (low, high) in ranges.items() if key not in source.SKY}
    return params | inside


def linearised(
    here: Demodulated, phase_slopes: Mapping[str, np.ndarray], free: Sequence[str], edges: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The best signal's slopes [parameter, term], and what it leaves of the data [term], both real.

    The slopes lack all that other amplitudes can mimic (variable projection: Golub & Pereyra 1973; Kaufman 1975), so
    `2 * slopes @ slopes.T` is the Fisher matrix with the amplitudes left free.
    """
    firsts, sky_slopes = here.first_blocks(edges), _pattern_slopes(here) if "alpha" in free else {}
    rows = []
    for part in map(slice, firsts[:-1], firsts[1:], strict=True):
        patterns = here.patterns[:, part].reshape(-1, 2)
        to_amplitudes = patterns @ fstatistic.inverse(patterns.T @ patterns)
        amplitudes = here.values[:, part].ravel() @ to_amplitudes
        signal = 1j * math.tau * (patterns @ amplitudes)
        terms = np.empty((len(free) + 1, len(patterns)), complex)
        for row, key in zip(terms, free, strict=False):
            np.multiply(signal, phase_slopes[key][:, part].ravel(), out=row)
            if key in sky_slopes:
                row += sky_slopes[key][:, part].reshape(-1, 2) @ amplitudes
        terms[-1] = here.values[:, part].ravel()
        terms -= terms @ to_amplitudes @ patterns.T
        rows.append(terms.view(float))
    system = np.concatenate(rows, 1)
    return system[:-1], system[-1]


def stepped(params: Source, step: Mapping[str, float]) -> Source:
    """`params` plus `step`. On the sky it follows a great circle, and so passes over the poles."""
    after = params | {key: params[key] + change for key, change in step.items()}
    if "alpha" in step:
        alpha, delta = (np.array(params[key]) for key in source.SKY)
        east, north = geometry.east_and_north(alpha, delta)
        direction = geometry.unit_vector(alpha, delta) + step["alpha"] * np.cos(delta) * east + step["delta"] * north
        after |= dict(zip(source.SKY, map(float, geometry.sky_angles(direction)), strict=True))
    return after


def _pattern_slopes(here: Demodulated) -> dict[str, np.ndarray]:
    """The derivatives of `here.patterns` along the sky, which place a source when the data are short."""
    small, slopes = 1e-6, {}
    for key in source.SKY:
        beside = here.params | {key: here.params[key] + small}
        patterns = geometry.antenna_patterns(here.sampled, beside["alpha"], beside["delta"]) * here.gain[..., None]
        slopes[key] = (patterns - here.patterns) / small
    return slopes


def _bounded_step(slopes: np.ndarray, residuals: np.ndarray, params: Source, free: list[str], ranges: Ranges) -> Source:
    """The Gauss-Newton step. A parameter that would leave its range stops at the edge; the others make up for it."""
    held: Source = {}
    while True:
        moving = [row for row, key in enumerate(free) if key not in held]
        left = residuals - sum(change * slopes[free.index(key)] for key, change in held.items())
        step = gauss_newton_step(slopes[moving], left).tolist()
        wanted = {free[row]: params[free[row]] + change for row, change in zip(moving, step, strict=True)}
        allowed = clipped(params | wanted, ranges)
        # The frequency is last to stop, since a spin-down that stops may bring it back.
        outside = [key for key in reversed(wanted) if allowed[key] != wanted[key]]
        if not outside:
            return held | {free[row]: change for row, change in zip(moving, step, strict=True)}
        held[outside[0]] = allowed[outside[0]] - params[outside[0]]
        if len(held) == len(free):
            return held


def _straightened(here: Demodulated, step: Source, phase_slopes: Mapping[str, np.ndarray], ranges: Ranges) -> Source:
    """The source whose phase is nearest to the step's linear prediction.

    In short data the sky's Doppler shift mimics the spin, so the ridge of 2F is curved. The spin takes up the bend.
    """
    params = clipped(stepped(here.params, step), ranges)
    spins = [key for key in source.SPIN if key in step and ranges[key][0] < params[key] < ranges[key][1]]
    if "alpha" not in step or not spins:
        return params
    predicted = sum(change * phase_slopes[key] for key, change in step.items())
    missing = predicted - (source.phase(here.sampled, params)[0] - here.cycles)
    slopes = np.array([here.gain, *(here.gain * phase_slopes[key] for key in spins)]).reshape(len(spins) + 1, -1)
    _, *changes = gauss_newton_step(slopes, (here.gain * missing).ravel()).tolist()  # the first is a constant phase
    return clipped(stepped(params, dict(zip(spins, changes, strict=True))), ranges)
