"""The cascade at any frequency: it builds the plans that windows need, and keeps the latest."""

import functools
import itertools
import math

import numpy as np

from raysearch import parallel, threads
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.models.cascade import backends
from raysearch.models.cascade.design import design_for
from raysearch.models.cascade.plan import Plan
from raysearch.models.cascade.stages import Stages
from raysearch.models.cascade.tables import Chirps, Tracks

PLANS_PER_OCTAVE = 4
TABLE_BAND = 0.1  # Hz over which the first stage's tables are reused
LOUDEST = 1e12  # the powers of larger values overflow
FREQUENCIES = (0.5, 5050.0)  # Hz, a little past those that a case may have


def plan_frequency(case: Case, freq: float) -> float:
    """The frequency of the plan that serves `freq`: on a ladder through the case's top, at most 3 % below."""
    top = case.freq[1]
    return top * 2 ** (math.ceil(PLANS_PER_OCTAVE * math.log2(freq / top) - 0.15) / PLANS_PER_OCTAVE)


class MatchedFilter:
    """Finds the loudest signals of a case's prior in windows."""

    def __init__(self, case: Case, effort: float, edition: int, backend: str, cache_bytes: float) -> None:
        self.case, self.effort, self.edition = case, effort, edition
        self._ops, self._cache_bytes = backends.backend(backend), cache_bytes
        self.kept: dict[float, Stages] = {}  # the most recently used last
        self._tables: dict[tuple[float, int], tuple[Chirps, Tracks]] = {}

    @threads.one_for_blas()
    def search(self, windows: np.ndarray, first_bins: np.ndarray) -> list[Table]:
        """The finalists of each of the `windows` [n, segments, bins, channels], as `estimates.table` gives them."""
        heterodyne = np.asarray(first_bins) / self.case.segment_duration
        keys = [self._key(first_bin) for first_bin in first_bins]
        found: dict[int, Table] = {}
        # In this order, no plan is built twice.
        for key, alike in itertools.groupby(sorted(range(len(keys)), key=keys.__getitem__), keys.__getitem__):
            stages, rows = self.stages(key[0]), list(alike)
            if key not in self._tables:
                self._tables = {key: self._ops.place(stages.plan.bank.at(key[1] * TABLE_BAND))}
            work = functools.partial(_finalists, stages, self._tables[key], windows, heterodyne)
            batches = [rows[first : first + stages.batch] for first in range(0, len(rows), stages.batch)]
            tables = parallel.in_threads(work, batches, self._ops.threads)
            found |= zip(rows, itertools.chain.from_iterable(tables), strict=True)
        return [found[row] for row in range(len(keys))]

    def finalists(self, window: np.ndarray, first_bin: int) -> Table:
        return self.search(window[None], np.array([first_bin]))[0]

    def stages(self, freq: float) -> Stages:
        case, rung = self.case, plan_frequency(self.case, freq)
        own = self.kept.pop(rung, None)
        own = own or Stages(Plan(case, rung, design_for(case, rung, self.effort, self.edition)), self._ops)
        while self.kept and sum(each.plan.nbytes for each in (own, *self.kept.values())) > self._cache_bytes:
            del self.kept[next(iter(self.kept))]
        self.kept[rung] = own
        return own

    def _key(self, first_bin: int) -> tuple[float, int]:
        """Which plan, and which of its tables, serve a window."""
        freq = first_bin / self.case.segment_duration + self.case.band / 2
        if not FREQUENCIES[0] <= freq <= FREQUENCIES[1]:
            raise InputError(
                f"first_bin {first_bin} puts the window at {freq:.4g} Hz, but the cascade works from "
                f"{FREQUENCIES[0]:g} to {FREQUENCIES[1]:g} Hz; it counts a segment's bins from 0 Hz"
            )
        return plan_frequency(self.case, freq), round(freq / TABLE_BAND)


def _finalists(
    stages: Stages, tables: tuple[Chirps, Tracks], windows: np.ndarray, heterodyne: np.ndarray, rows: list[int]
) -> list[Table]:
    own = windows[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] < len(rows) else windows[rows]  # a slice is no copy
    if max(own.max(), -own.min()) > LOUDEST:
        raise InputError(f"the data exceed {LOUDEST:g}: whiten them to unit variance")
    return stages.finalists(own, heterodyne[rows], tables)
