"""The statistic of half-overlapping windows sliding over continuous noise."""

import math
from dataclasses import dataclass

import numpy as np

from raysearch import parallel, streams
from raysearch.cw.case import Case
from raysearch.data import case_noise
from raysearch.formats.folder import Table, join_tables
from raysearch.models.base import Detector
from raysearch.studies import thresholds

_SHARD_VALUES = 2**22
_MAX_REALISATION_VALUES = 2**26


@dataclass(frozen=True)
class NoiseBands:
    """`total_band` Hz of noise, in realisations of about 1 Hz, spread evenly over the case's frequencies."""

    case: Case
    total_band: float
    seed: int = 0
    split: str = "test/noise"

    @property
    def widths(self) -> int:
        """The width of a realisation, in whole windows."""
        return max(2, min(round(1 / self.case.band), _MAX_REALISATION_VALUES // math.prod(self.case.shape)))

    @property
    def band(self) -> float:
        return self.widths * self.case.band

    @property
    def realisations(self) -> int:
        return math.ceil(self.total_band / self.band)

    def check(self, false_alarm: float) -> None:
        thresholds.check_sliding(self.realisations, 2 * self.widths - 1, self.band, false_alarm)

    def realisation(self, index: int) -> tuple[np.ndarray, int]:
        """A band [segment, bin, channel], and its first bin."""
        rng = streams.generator(self.seed, self.split, index)
        band = case_noise.unrepeated(self.case, self.split, rng, index, 1, self.widths)[0]
        centre = np.interp(index + 0.5, [0, self.realisations], self.case.freq)
        return band, max(0, round(centre * self.case.segment_duration - band.shape[1] / 2))

    def __call__(self, model: Detector, shard: range) -> Table:
        return {"statistic": np.concatenate([model.slide(*self.realisation(index)) for index in shard])}


def measure(plan: NoiseBands, pool: parallel.Pool, store: parallel.Shards) -> np.ndarray:
    """The scores [realisation, window]."""
    per_shard = max(1, _SHARD_VALUES // (plan.widths * math.prod(plan.case.shape)))
    tables = parallel.stored_map(pool, plan, parallel.ranges(plan.realisations, per_shard), store)
    return join_tables(list(tables))["statistic"].reshape(plan.realisations, -1)
