"""From points to the nearest physical signals, and their F-statistic."""

import numpy as np

from raysearch.cw import coordinates, fstatistic, geometry, source
from raysearch.cw.source import Params
from raysearch.formats.folder import Table
from raysearch.models import banks
from raysearch.models.cascade.plan import Plan

PROJECTION_ROUNDS = 4


def into_prior(points: np.ndarray, plan: Plan, heterodyne: np.ndarray) -> tuple[np.ndarray, Params]:
    """The nearest signals of the prior, as points [n, 6] and as parameters. Each has its own `heterodyne`.

    Codewords move a point freely in six dimensions, of which real signals fill at most five. This is
    Gauss-Newton in the coherent metric; a spin-down that leaves its range stays at that edge.
    """
    case, whitening = plan.case, banks.whitening(plan.coherent_metric + plan.antenna_metric)
    target, moved = points.astype(float), points.astype(float)
    free = np.ones((len(points), 5), bool)
    free[:, 3:] = case.sky is None
    for turn in range(PROJECTION_ROUNDS + 1):
        sky = coordinates.sky(moved) if case.sky is None else np.tile(case.sky, (len(points), 1)).T
        direction = geometry.unit_vector(*sky)
        if turn in (0, PROJECTION_ROUNDS):  # between these, the sky moves too little to change the maps
            maps = coordinates.SpinMaps(case.observation, direction, heterodyne)
        spins = maps.spins(moved)
        for column, (low, high) in enumerate(case.spin_down_ranges(spins[:, 0]), 1):
            # The sky settles first, since it may bring a spin-down back into its range.
            inside = np.clip(spins[:, column], low, high)
            free[:, column] &= (low < high) & ((turn < 2) | (inside == spins[:, column]))
            spins[:, column] = np.where(free[:, column], spins[:, column], inside)
        placed = maps.points(spins, direction)
        spins[:, 0] += (moved[:, 0] - placed[:, 0]) * 2 / case.span
        moved[:, 1:] = placed[:, 1:]
        if turn < PROJECTION_ROUNDS:
            moved += _best_step(coordinates.tangents(*sky) * free[..., None], target - moved, whitening)
    return moved.astype(np.float32), dict(zip(source.SPIN + source.SKY, [*spins.T, *sky], strict=True))


def _best_step(directions: np.ndarray, wanted: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """The sum [n, 6] of `directions` [n, 5, 6] that comes nearest to `wanted`.

    These fits are small and many, so they solve the normal equations: ten times faster than a pseudo-inverse.
    """
    slopes = (directions.reshape(-1, 6) @ whitening).reshape(directions.shape)
    normal = slopes @ slopes.swapaxes(1, 2)
    normal += np.eye(5) * (1e-12 * normal + 1e-100)  # a direction without a slope takes no step
    return (np.linalg.solve(normal, slopes @ (wanted @ whitening)[..., None]).swapaxes(1, 2) @ directions)[:, 0]


def table(plan: Plan, params: Params, amplitudes: np.ndarray) -> Table:
    """`params`, with `two_f`, and `two_f_H1` and so on for each detector alone, from Fa and Fb [n, detector, 2]."""
    antenna = geometry.antenna_coefficients(params["alpha"], params["delta"])[:, None]
    covariance, amplitudes = (
        antenna @ plan.polish.transform.response @ antenna.swapaxes(2, 3),
        amplitudes.astype(complex),
    )
    alone = zip(plan.case.detectors, fstatistic.two_f(amplitudes, covariance).T, strict=True)
    joint = fstatistic.two_f(amplitudes.sum(1), covariance.sum(1))
    return {**params, "two_f": joint} | {f"two_f_{name}": column for name, column in alone}
