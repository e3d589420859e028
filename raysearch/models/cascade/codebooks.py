"""The codebook of one refinement, fitted to the errors that the stage before it leaves.

The cascade and the semi-coherent search both climb a ladder of such refinements, each in its own coordinates.
"""

import math

import numpy as np

from raysearch.models import banks
from raysearch.models.cascade.tables import Codebook

ANTENNA_MISMATCH = 1.0  # the share of power lost to wrong antenna patterns, per radian² of sky


def scattered(points: np.ndarray, metric: np.ndarray, radians: float, rng: np.random.Generator) -> np.ndarray:
    """Where noise makes a stage with this metric see `points` [n, column]: `radians` of phase off, on each axis."""
    to_points = np.linalg.pinv(banks.whitening(metric), rcond=1e-9)
    return points + rng.normal(0, radians, points.shape) @ to_points


def term_phases(phase: np.ndarray, energy: np.ndarray, blocks_per_term: int, terms: int) -> np.ndarray:
    """The mean of `phase` [block, detector, column], weighted by `energy` [block, detector], over each term's blocks.

    Returns [stretch, term x detector, column], for stretches of so many `terms`.
    """
    padding = ((0, -len(phase) % (terms * blocks_per_term)), (0, 0), (0, 0))
    weight = np.pad(energy[..., None], padding).reshape(-1, terms, blocks_per_term, energy.shape[1], 1) + 1e-9
    phase = np.pad(phase, padding, "edge").reshape(*weight.shape[:-1], -1)
    return ((weight * phase).sum(2) / weight.sum(2)).reshape(len(weight), -1, phase.shape[-1])


def fit(
    errors: np.ndarray, metrics: np.ndarray, phase: np.ndarray, codewords: int, filters: int, rng: np.random.Generator
) -> Codebook:
    """Offsets that cover `errors` [n, column], in stretches with these `metrics` and `term_phases`.

    Codewords that look alike within a stretch share one of its `filters`.
    """
    offsets = banks.codebook(errors, metrics.mean(0), codewords, rng, rounds=5)
    if len(metrics) == 1 or filters >= codewords:
        chosen, choices = [offsets] * len(metrics), [np.arange(len(offsets))] * len(metrics)
    else:
        chosen = [banks.codebook(offsets, own, filters, rng) for own in metrics]
        choices = [banks.nearest(offsets, *pair)[0] for pair in zip(chosen, metrics, strict=True)]

    table = np.zeros((len(metrics), 2 * math.ceil(max(map(len, chosen)) / 2), phase.shape[1]), np.complex64)
    for stretch, points in enumerate(chosen):
        table[stretch, : len(points)] = np.exp(-1j * math.tau * points @ phase[stretch].T)
    return Codebook(offsets.astype(np.float32), table, np.column_stack(choices).astype(np.int32))
