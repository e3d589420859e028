"""From the finalists to physical parameters and the F-statistic."""

from typing import NamedTuple

import numpy as np

from raysearch.cw import coordinates, fitting, fstatistic
from raysearch.cw.source import Params
from raysearch.models import banks
from raysearch.models.cascade import arrays, stages
from raysearch.models.cascade.plan import Plan

PROJECTION_ROUNDS = 4


class Peaks(NamedTuple):
    """Local maxima of the coherent power, each within the prior."""

    params: Params
    amplitudes: np.ndarray  # complex [n, detector, 2]: Fa and Fb
    antenna: np.ndarray  # [n, detector, 2, 2]: their covariance in noise

    @property
    def two_f(self) -> np.ndarray:
        return fstatistic.two_f(self.amplitudes.sum(1), self.antenna.sum(1))


def estimate(series: np.ndarray, points: np.ndarray, plan: Plan, heterodyne: float, ops: stages.Backend) -> Peaks:
    """Polish `points` in one window's series, and measure them."""
    spectra = plan.polish.transform.spectra(series)
    points, _ = into_prior(points, plan, heterodyne)
    points, _ = stages.refine(spectra, points, plan.polish, ops)
    points, params = into_prior(np.asarray(points), plan, heterodyne)
    parts, patterns = arrays.demodulate(spectra, plan.polish.transform.blocks, points, stages.antenna(points))
    by_point = patterns.transpose(3, 1, 2, 0).astype(float)
    return Peaks(params, parts.sum(0, dtype=complex).transpose(2, 0, 1), by_point @ by_point.swapaxes(2, 3))


def into_prior(points: np.ndarray, plan: Plan, heterodyne: float) -> tuple[np.ndarray, Params]:
    """The nearest signals of the prior, as points and as parameters.

    Codewords move a point freely in six dimensions, of which real signals fill at most five. This is
    Gauss-Newton in the coherent metric; a spin-down that leaves its range stays at that edge.
    """
    case, observation = plan.case, plan.case.observation
    whitening = banks.whitening(plan.coherent_metric + plan.antenna_metric)
    target, moved = points.astype(float), points.astype(float)
    free = np.ones((len(points), 5), bool)
    free[:, 3:] = case.sky is None
    for turn in range(PROJECTION_ROUNDS + 1):
        params = coordinates.to_physical(observation, moved, heterodyne)
        ranges = case.spin_down_ranges(params["freq"])
        for column, key, (low, high) in zip((1, 2), ("f1dot", "f2dot"), ranges, strict=True):
            # The sky settles first, since it may bring a spin-down back into its range.
            free[:, column] &= (low < high) & ((turn < 2) | ((low <= params[key]) & (params[key] <= high)))
            params[key] = np.where(free[:, column], params[key], np.clip(params[key], low, high))
        if case.sky is not None:
            params["alpha"][:], params["delta"][:] = case.sky
        placed = coordinates.from_physical(observation, params, heterodyne)
        params["freq"] += (moved[:, 0] - placed[:, 0]) * 2 / case.span
        moved[:, 1:] = placed[:, 1:]
        if turn < PROJECTION_ROUNDS:
            directions = coordinates.tangents(params["alpha"], params["delta"]) * free[..., None]
            step = fitting.gauss_newton_step(directions @ whitening, (target - moved) @ whitening)
            moved += np.vecmat(step, directions)
    return moved.astype(np.float32), params
