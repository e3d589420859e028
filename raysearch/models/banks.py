"""Template banks: a few points that stand for many in a metric.

Points are float64 [n, dimensions] and a metric is [dimensions, dimensions], possibly singular.
"""

from collections.abc import Callable

import numpy as np

from raysearch.errors import InputError

DRAWS_PER_CELL = 10  # fewer leave holes in a bank
FIRST_DRAWS = 20_000
MAX_TEMPLATES = 400_000
RARE_SHARE = 0.01  # the emptiest cells, which together hold this share of the points, get no template


def whitening(metric: np.ndarray) -> np.ndarray:
    """A matrix W such that the squared length of `offset @ W` is the offset's mismatch."""
    scale = np.sqrt(np.maximum(np.diag(metric), 1e-30))  # coordinates differ by many orders of magnitude
    values, vectors = np.linalg.eigh(metric / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))


def nearest(points: np.ndarray, bank: np.ndarray, metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each point's nearest template, and the mismatch to it."""
    from scipy.spatial import KDTree

    to_axes = principal_axes(bank, metric)
    distance, index = KDTree(bank @ to_axes).query(points @ to_axes)
    return index, distance**2


def cover(points: np.ndarray, metric: np.ndarray, step: float, rounds: int = 3) -> np.ndarray:
    """Templates about `step` apart; the mean mismatch is near step² / 12 a dimension.

    The cells of a cubic lattice give a start, and `rounds` of k-means even it out.
    """
    cell = _cells(points, metric, step)
    counts = np.bincount(cell)
    by_count = np.argsort(counts, kind="stable")
    common = np.sort(by_count[np.cumsum(counts[by_count]) > RARE_SHARE * len(points)])
    return _k_means(points, _centroids(points, cell)[common], metric, rounds)


def group(points: np.ndarray, metric: np.ndarray, step: float, rounds: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Like `cover`, but no point is left out; also returns each point's template."""
    cell = _cells(points, metric, step)
    for _ in range(rounds):
        cell = np.unique(nearest(points, _centroids(points, cell), metric)[0], return_inverse=True)[1]
    return _centroids(points, cell), cell


def cover_prior(draw: Callable[[int], np.ndarray], metric: np.ndarray, step: float) -> np.ndarray:
    """`cover` for as many points of `draw(n)` as the bank turns out to need."""
    points = draw(FIRST_DRAWS)
    while (cells := _cells(points, metric, step).max() + 1) * DRAWS_PER_CELL > len(points):
        if cells > MAX_TEMPLATES:
            raise InputError(
                f"the prior needs over {MAX_TEMPLATES:,} templates: shorten the span, narrow the "
                "spin-downs or lower the effort"
            )
        wanted = min(round(1.2 * DRAWS_PER_CELL * cells), 2 * DRAWS_PER_CELL * MAX_TEMPLATES)
        points = np.concatenate([points, draw(wanted - len(points))])
    return cover(points, metric, step, rounds=2)


def codebook(
    points: np.ndarray, metric: np.ndarray, size: int, rng: np.random.Generator, rounds: int = 8
) -> np.ndarray:
    """At most `size` templates by k-means; fewer if the metric cannot tell so many apart."""
    start = points[rng.choice(len(points), min(size, len(points)), replace=False)]
    return _k_means(points, start, metric, rounds)


def principal_axes(points: np.ndarray, metric: np.ndarray) -> np.ndarray:
    """A whitening turned so that the points spread along its axes, the widest last."""
    matrix = whitening(metric)
    centred = (points - points.mean(0)) @ matrix
    return matrix @ np.linalg.eigh(centred.T @ centred)[1]


def _cells(points: np.ndarray, metric: np.ndarray, step: float) -> np.ndarray:
    """Each point's lattice cell, numbered from 0 in an order that keeps neighbours close."""
    lattice = np.rint((points - points.mean(0)) @ principal_axes(points, metric) / step)
    places = (lattice - lattice.min(0)).astype(np.int64)[:, ::-1]
    return np.unique(np.ravel_multi_index(tuple(places.T), places.max(0) + 1), return_inverse=True)[1]


def _centroids(points: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """The mean of each cell that holds a point."""
    counts = np.bincount(cell)
    sums = np.column_stack([np.bincount(cell, column) for column in points.T])
    return sums[counts > 0] / counts[counts > 0, None]


def _k_means(points: np.ndarray, bank: np.ndarray, metric: np.ndarray, rounds: int) -> np.ndarray:
    for _ in range(rounds):
        bank = _centroids(points, nearest(points, bank, metric)[0])
    return bank
