"""p_det over the sky for signals of one fixed power, which shows the model's own blind spots."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysearch import parallel, streams
from raysearch.cw import geometry, prior, signals
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.errors import RunError
from raysearch.formats.folder import Table
from raysearch.models.base import Detector
from raysearch.studies import injections

_SHARD_VALUES = 2**26
_GPU_SHARD_VALUES = 2**32
_RHO_SQUARED_RANGE = (4.0, 4000.0)


@dataclass(frozen=True)
class SkyStudy:
    case: Case
    threshold: float
    seed: int
    on_gpu: bool = False  # makes shards large enough to keep one busy

    def half_power(self, pool: parallel.Pool, count: int) -> float:
        """The rho² at which half of the prior's signals are detected, from the same `count` at each try."""
        from scipy.optimize import brentq

        size = self._shard_signals if self.on_gpu else min(injections.block_size(self.case), math.ceil(count / 8))

        @functools.cache
        def excess(log_power: float) -> float:
            work = functools.partial(self._detected, math.exp(log_power), "sky/power", lambda _: {})
            return np.concatenate(list(pool.map(work, parallel.ranges(count, size)))).mean() - 0.5

        low, high = map(math.log, _RHO_SQUARED_RANGE)
        if excess(low) > 0 or excess(high) < 0:
            raise RunError(
                "no rho² from {:g} to {:g} gives p_det = 50 %: ".format(*_RHO_SQUARED_RANGE)
                + "train the model further, or choose one with --set rho_squared=VALUE"
            )
        return math.exp(brentq(excess, low, high, xtol=0.01))

    def measure(
        self, rho_squared: float, positions: int, count: int, pool: parallel.Pool, store: parallel.Shards
    ) -> Table:
        """`alpha`, `delta`, `injections` and `detected` for `positions` points, evenly spread over the sky."""
        per_shard = int(np.clip(self._shard_signals // count, 1, math.ceil(positions / 16)))
        work = functools.partial(self._count, rho_squared, positions, count)
        shards = parallel.stored_map(pool, work, parallel.ranges(positions, per_shard), store)
        detected = np.concatenate([shard["detected"] for shard in shards])
        alpha, delta = even_sky(np.arange(positions), positions)
        return {"alpha": alpha, "delta": delta, "injections": np.full(positions, count), "detected": detected}

    @property
    def _shard_signals(self) -> int:
        return max(1, (_GPU_SHARD_VALUES if self.on_gpu else _SHARD_VALUES) // math.prod(self.case.shape))

    def _count(self, rho_squared: float, positions: int, count: int, model: Detector, shard: range) -> Table:
        def sky(index: np.ndarray) -> Params:
            return dict(zip(("alpha", "delta"), even_sky(index // count, positions), strict=True))

        detected = self._detected(rho_squared, "sky/map", sky, model, range(shard.start * count, shard.stop * count))
        return {"detected": detected.reshape(-1, count).sum(1)}

    def _detected(
        self, rho_squared: float, split: str, fixed: Callable[[np.ndarray], Params], model: Detector, which: range
    ) -> np.ndarray:
        """Whether each signal is detected. It has the parameters `fixed` by its index, and else the prior's."""
        size = model.batch if model.on_gpu and model.batch else injections.block_size(self.case)

        def block(start: int) -> np.ndarray:
            rng, index = streams.generator(self.seed, split, start), np.arange(start, min(start + size, which.stop))
            params = prior.draw(self.case, rng, len(index), **fixed(index))
            params["depth"] = params["depth"] * np.sqrt(signals.rho_squared(self.case, params) / rho_squared)
            return model.score_in_noise(self.case, params, rng) > self.threshold

        return np.concatenate(list(parallel.in_threads(block, which[::size], model.threads)))


def even_sky(index: np.ndarray, positions: int) -> tuple[np.ndarray, np.ndarray]:
    """(alpha, delta) of points of a Fibonacci lattice: isotropic for any count, without a random draw's holes."""
    return index * np.pi * (3 - math.sqrt(5)) % math.tau, np.arcsin(1 - (2 * index + 1) / positions)


def to_healpix(table: Table, neighbours: int = 6) -> np.ndarray:
    """p_det on a RING-ordered HEALPix grid, weighted over the nearest positions by a Gaussian of their spacing."""
    import healpy
    from scipy.spatial import KDTree

    positions = len(table["alpha"])
    nside = 2 ** max(3, math.ceil(math.log2(positions / 12) / 2))
    pixels = np.column_stack(healpy.pix2vec(nside, np.arange(healpy.nside2npix(nside))))
    tree = KDTree(geometry.unit_vector(table["alpha"], table["delta"]))
    distance, nearest = tree.query(pixels, k=list(range(1, min(neighbours, positions) + 1)))
    weights = np.exp(-(distance**2) * positions / (2 * np.pi))
    return np.average((table["detected"] / table["injections"])[nearest], 1, weights)
