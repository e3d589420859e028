"""The exact F-statistic of given parameters, to check a model's candidates and to sharpen the significant ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from raysearch.cw import coordinates, series, signals
from raysearch.cw.case import Case
from raysearch.cw.tracks import Params
from raysearch.search.candidates import moved

SOUGHT = ("freq", "f1dot", "f2dot", "alpha", "delta")
_STEP = 0.03  # radians of phase, for differences
_ROUNDS = 24


class Excerpt(NamedTuple):
    case: Case
    values: np.ndarray  # float32 [segment, bin, channel]
    first_bin: int


def two_f(data: Excerpt, params: Params) -> np.ndarray:
    """2F [n] of signals whose parameters refer to the start of the excerpt's case."""
    count = len(params["freq"])
    both = {key: params[key].repeat(2) for key in SOUGHT} | {"psi": np.tile([0, np.pi / 4], count)}
    both |= {"cosi": np.zeros(2 * count), "phi0": np.zeros(2 * count), "depth": np.ones(2 * count)}
    strips = signals.strips(data.case, both)
    bins = strips.offsets[::2, ..., None] - data.first_bin + np.arange(strips.values.shape[-1])
    values = series.as_complex(data.values).transpose(2, 0, 1)[None]
    under = np.take_along_axis(values, bins.clip(0, values.shape[-1] - 1), -1) * (bins >= 0) * (bins < values.shape[-1])
    basis = strips.values.reshape(count, 2, -1)
    amplitudes = (basis.conj() @ under.reshape(count, -1, 1)).astype(complex)
    inverse = np.linalg.pinv((basis.conj() @ basis.swapaxes(1, 2)).astype(complex), rcond=1e-5, hermitian=True)
    return (amplitudes.conj().swapaxes(1, 2) @ inverse @ amplitudes).real[:, 0, 0]


def sharpened(stretches: Sequence[Excerpt], guess: dict[str, float], epoch: float) -> dict[str, float]:
    """The parameters near `guess`, at GPS `epoch` and within the prior, with the highest 2F summed over stretches."""
    case = stretches[0].case
    centre = np.array([guess[key] for key in SOUGHT])
    ranges = np.array([(-np.inf, np.inf), *case.spin_down_ranges(guess["freq"]), *[(-np.inf, np.inf)] * 2])
    free = _free(case, centre[0])
    axes = _axes([each.case for each in stretches], centre, free, epoch)

    def place(points: np.ndarray) -> Params:
        values = centre + points @ axes
        pole = np.cos(values[:, 4]) < 0  # over which a step may go
        values[:, 3], values[:, 4] = (values[:, 3] + np.pi * pole) % (2 * np.pi), np.arcsin(np.sin(values[:, 4]))
        return dict(zip(SOUGHT, values.T, strict=True))

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        steps = _STEP * np.eye(len(point))
        params = place(point + np.concatenate([steps, -steps, np.zeros((1, len(point)))]))
        loss = -np.log(sum(two_f(each, moved(params, each.case.start - epoch)) for each in stretches) + 1e-9)
        return loss[-1], (loss[: len(point)] - loss[len(point) : -1]) / (2 * _STEP)

    bounded = free & np.isfinite(ranges[:, 0])
    scale = np.linalg.norm(axes[:, bounded], axis=0)
    limits = (ranges - centre[:, None])[bounded].T / scale
    inside = [LinearConstraint((axes[:, bounded] / scale).T, *limits)] if bounded.any() else []
    options = {"maxiter": _ROUNDS, "ftol": 1e-7}
    best = minimize(loss_and_slope, np.zeros(len(axes)), jac=True, method="SLSQP", constraints=inside, options=options)
    improved = best.fun < loss_and_slope(np.zeros(len(axes)))[0]
    found = place(best.x[None] if improved else np.zeros((1, len(axes))))
    return {key: float(np.clip(found[key][0], *limits)) for key, limits in zip(SOUGHT, ranges, strict=True)}


def common_guess(cases: Sequence[Case], sightings: Params, epoch: float) -> dict[str, float]:
    """The parameters whose phase is nearest to that of each sighting in its own case; the first is the loudest.

    One stretch's estimate misses the others by too much for 2F to lead the way.
    """
    first = np.array([sightings[key][0] for key in SOUGHT])
    axes = _axes(cases, first, _free(cases[0], first[0]), epoch)
    roots = []
    for case in cases:
        values, vectors = np.linalg.eigh(coordinates.metrics(case.observation, np.array([0, case.span]))[0])
        roots.append(vectors * np.sqrt(values.clip(0)))

    def offsets(point: np.ndarray) -> np.ndarray:
        parts = []
        for row, (case, root) in enumerate(zip(cases, roots, strict=True)):
            both = {
                key: np.array([own, sightings[key][row]]) for key, own in zip(SOUGHT, first + point @ axes, strict=True)
            }
            points = coordinates.from_physical(case.observation, moved(both, case.start - epoch), first[0])
            parts.append((points[0] - points[1]) @ root)
        return np.concatenate(parts)

    best = np.zeros(len(axes))
    for _ in range(4):  # Gauss-Newton; the phase is nearly linear in the parameters
        here = offsets(best)
        slopes = np.column_stack([offsets(best + step) - here for step in _STEP * np.eye(len(axes))]) / _STEP
        best -= np.linalg.lstsq(slopes, here)[0]
    return dict(zip(SOUGHT, (first + best @ axes).tolist(), strict=True))


def _free(case: Case, freq: float) -> np.ndarray:
    """Which of `SOUGHT` the prior leaves open."""
    return np.array([True, *(low < high for low, high in case.spin_down_ranges(freq)), *[case.sky is None] * 2])


def _axes(cases: Sequence[Case], centre: np.ndarray, free: np.ndarray, epoch: float) -> np.ndarray:
    """[free parameter, 5]: independent steps that each change the phase by about a radian, or the sky by less."""
    span = cases[0].span
    small = np.diag([1e-3 / span, 1e-3 / span**2, 1e-3 / span**3, 1e-6, 1e-6])[free]
    params = dict(zip(SOUGHT, np.vstack([centre, centre + small]).T, strict=True))
    metric = (small[:, 3:] @ small[:, 3:].T) * 4  # the antenna patterns fix the sky, however short the data
    for case in cases:
        points = coordinates.from_physical(case.observation, moved(params, case.start - epoch), centre[0])
        own = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
        metric += (points[1:] - points[0]) @ own @ (points[1:] - points[0]).T / len(cases)
    norms = np.sqrt(np.diag(metric))
    values, vectors = np.linalg.eigh(metric / np.outer(norms, norms))
    return (vectors / np.sqrt(np.maximum(values, 1e-14))).T / norms @ small
