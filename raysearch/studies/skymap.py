"""p_det over the sky for signals of one fixed power, which shows the detector's own blind spots."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from raysearch import parallel, streams
from raysearch.cw import geometry, prior, signals
from raysearch.cw.case import Case
from raysearch.errors import RunError
from raysearch.formats.folder import Folder, Table
from raysearch.models.base import Detector
from raysearch.studies import injections

_SHARD_VALUES = 2**26
_RHO_SQUARED_RANGE = (4.0, 4000.0)


@dataclass(frozen=True)
class SkyStudy:
    case: Case
    threshold: float
    seed: int

    def detections(self, detector: Detector, rho_squared: float, rng: np.random.Generator, n: int, **sky: float) -> int:
        """How many of `n` signals of the prior, each scaled to `rho_squared`, are detected."""
        params = prior.draw(self.case, rng, n, **sky)
        params["depth"] = params["depth"] * np.sqrt(signals.rho_squared(self.case, params) / rho_squared)
        scores = detector.score(injections.in_noise(self.case, params, rng), params["first_bin"])
        return int(np.sum(scores > self.threshold))

    def half_power(self, pool: parallel.Pool, count: int) -> float:
        """The rho² at which half of the prior's signals are detected, from the same `count` at each try."""
        from scipy.optimize import brentq

        size = min(injections.block_size(self.case), math.ceil(count / 8))
        blocks = range(math.ceil(count / size))

        @functools.cache
        def excess(log_power: float) -> float:
            found = pool.map(functools.partial(self._calibrate, math.exp(log_power), size), blocks)
            return sum(found) / (size * len(blocks)) - 0.5

        low, high = map(math.log, _RHO_SQUARED_RANGE)
        if excess(low) > 0 or excess(high) < 0:
            raise RunError(
                "no rho² from {:g} to {:g} gives p_det = 50 %: ".format(*_RHO_SQUARED_RANGE)
                + "train the model further, or choose one with --set rho_squared=VALUE"
            )
        return math.exp(brentq(excess, low, high, xtol=0.01))

    def _calibrate(self, rho_squared: float, size: int, detector: Detector, block: int) -> int:
        return self.detections(detector, rho_squared, streams.generator(self.seed, "sky/power", block), size)

    def measure(self, rho_squared: float, positions: int, count: int, pool: parallel.Pool, folder: Folder) -> Table:
        """`alpha`, `delta`, `injections` and `detected` for `positions` points, evenly spread over the sky."""
        per_shard = int(np.clip(_SHARD_VALUES // (count * math.prod(self.case.shape)), 1, math.ceil(positions / 16)))
        work = functools.partial(self._count, rho_squared, positions, count)
        shards = parallel.stored_map(pool, work, parallel.ranges(positions, per_shard), folder)
        detected = np.concatenate([shard["detected"] for shard in shards])
        alpha, delta = even_sky(np.arange(positions), positions)
        return {"alpha": alpha, "delta": delta, "injections": np.full(positions, count), "detected": detected}

    def _count(self, rho_squared: float, positions: int, count: int, detector: Detector, shard: range) -> Table:
        parts = parallel.ranges(count, injections.block_size(self.case))
        detected = []
        for index, alpha, delta in zip(shard, *even_sky(np.array(shard), positions), strict=True):
            rng = streams.generator(self.seed, "sky/map", index)
            detected.append(
                sum(self.detections(detector, rho_squared, rng, len(part), alpha=alpha, delta=delta) for part in parts)
            )
        return {"detected": np.array(detected)}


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
