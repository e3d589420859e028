"""The cascade itself: track sums, then ever longer coherence on ever fewer candidates."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raysearch.cw import geometry
from raysearch.models.cascade import arrays
from raysearch.models.cascade.plan import Plan, Stage
from raysearch.models.cascade.tables import Array, Chirps, Tracks

LEVELS = 8.0  # of a byte, for the mean power of noise


class Backend(NamedTuple):
    """The operations of `arrays`, and the way onto their device."""

    place: Callable
    sum_tracks: Callable
    try_codewords: Callable


@functools.cache
def backend(name: str) -> Backend:
    """The back end "numba" is for CPUs, "jax" for GPUs, and "numpy" is the slow plain form of both."""
    if name == "jax":
        import jax

        def compiled(function: Callable, *static: int) -> Callable:
            # Phases of 1e4 cycles need all of float32, which GPUs do not give a matrix product unasked.
            return jax.default_matmul_precision("highest")(jax.jit(function, static_argnums=static))

        return Backend(jax.device_put, compiled(arrays.sum_tracks, 4, 5), compiled(arrays.try_codewords, 5))
    if name == "numba":
        from raysearch.models.cascade import kernels

        return Backend(lambda tables: tables, kernels.sum_tracks, kernels.try_codewords)
    return Backend(lambda tables: tables, arrays.sum_tracks, arrays.try_codewords)


def sift(series: Array, plan: Plan, tables: tuple[Chirps, Tracks], ops: Backend) -> np.ndarray:
    """The best points [n, 6] in one window's series [detector, sample]."""
    points, score = first_cut(series, plan, tables, ops, plan.refinements[0].design.candidates)
    spectra = plan.refinements[0].transform.spectra(series)
    for stage in plan.refinements:
        points = points[arrays.best(score, stage.design.candidates)]
        points, score = refine(spectra, points, stage, ops)
    return np.asarray(points[arrays.best(score, plan.polish.design.candidates)])


def first_cut(series: Array, plan: Plan, tables: tuple[Chirps, Tracks], ops: Backend, keep: int) -> tuple[Array, Array]:
    """The `keep` best points of the track sums, and their significance."""
    xp, bank = series.__array_namespace__(), plan.bank
    pieces = bank.pieces(series)
    # A loud signal would saturate the bytes and so lose its place: then the levels get coarser.
    excess = bank.cut.length * (float((xp.abs(pieces) ** 2).sum()) / (bank.cut.energy > 0).sum() - 1)
    scale = min(LEVELS, 128 / max(excess, 1))
    track, index, score = ops.sum_tracks(pieces, *tables, scale, bank.frequencies, keep)
    along = np.eye(6, dtype=np.float32)[0] * np.float32(bank.frequency_step)
    return tables[1].points[track] + index[:, None].astype(xp.float32) * along, score


def refine(spectra: Array, points: Array, stage: Stage, ops: Backend) -> tuple[Array, Array]:
    """Each point moved by its best codeword, and its significance there."""
    xp = points.__array_namespace__()
    choice, power, mean, variance = ops.try_codewords(
        spectra, stage.transform.blocks, points, antenna(points), stage.codebook, stage.design.blocks_per_term
    )
    return points + xp.asarray(stage.codebook.offsets)[choice], arrays.significance(power, mean, variance)


def antenna(points: Array) -> Array:
    """The antenna coefficients [n, 2, 6] for the directions of `points`."""
    x, y, z = np.asarray(points)[:, 3:].T
    return geometry.antenna_coefficients(np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)))
