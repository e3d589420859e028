"""Signals added to fresh noise, and their statistic."""

import math
from dataclasses import dataclass

import numpy as np

from raysearch import parallel, streams
from raysearch.cw import prior, signals
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.data import case_noise
from raysearch.formats.folder import Table, join_tables
from raysearch.models.base import Detector

_BLOCKS_PER_SHARD = 4


def block_size(case: Case) -> int:
    """Windows made at a time. Band and span fix it, so any segment duration draws the same signals."""
    values = 2 * len(case.detectors) * case.band * case.span
    return 2 ** int(np.clip(round(math.log2(2**20 / values)), 0, 9))


@dataclass(frozen=True)
class Injections:
    """`count` signals of the case's prior at `depth_factor` times its test depth.

    Frequencies are stratified and ascending, which spares a model that prepares itself for each.
    """

    case: Case
    count: int
    seed: int
    split: str
    depth_factor: float = 1

    def block(self, index: int) -> tuple[np.ndarray, Params]:
        """The windows and parameters of block `index`; the last block may be short."""
        rng, size = streams.generator(self.seed, self.split, index), block_size(self.case)
        places = np.arange(index * size, min((index + 1) * size, self.count))
        freq = np.interp(places + rng.uniform(size=len(places)), [0, self.count], self.case.freq)
        params = prior.draw(
            self.case, rng, len(places), freq=freq, depth=self.case.test_depth(freq) * self.depth_factor
        )
        return case_noise.with_signals(self.case, self.split, params, rng), params

    def __call__(self, model: Detector, blocks: range) -> Table:
        windows, params = zip(*map(self.block, blocks), strict=True)
        table = join_tables([{key: block[key] for key in signals.parameter_names(block)} for block in params])
        return table | {"statistic": model.score(np.concatenate(windows), table["first_bin"])}


def measure(injections: Injections, pool: parallel.Pool, store: parallel.Shards) -> Table:
    """Each signal's parameters and `statistic`."""
    shards = parallel.ranges(math.ceil(injections.count / block_size(injections.case)), _BLOCKS_PER_SHARD)
    return join_tables(list(parallel.stored_map(pool, injections, shards, store)))
