"""The cascade at any frequency: it builds the plans that windows need, and keeps the latest."""

import math

import numpy as np

from raysearch import threads
from raysearch.cw import fstatistic, series
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.models.cascade import estimates, stages
from raysearch.models.cascade.design import design_for
from raysearch.models.cascade.plan import Plan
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
    """Finds the loudest signals of a case's prior in a window."""

    def __init__(self, case: Case, effort: float, backend: str, cache_bytes: float) -> None:
        self.case, self.effort = case, effort
        self._ops, self._cache_bytes = stages.backend(backend), cache_bytes
        self.plans: dict[float, Plan] = {}  # the most recently used last
        self._tables: dict[tuple[float, int], tuple[Chirps, Tracks]] = {}

    @threads.one_for_blas()
    def search(self, window: np.ndarray, first_bin: int) -> estimates.Peaks:
        """The finalists of one window [segments, bins, channels]."""
        heterodyne = first_bin / self.case.segment_duration
        freq = heterodyne + self.case.band / 2
        if not FREQUENCIES[0] <= freq <= FREQUENCIES[1]:
            raise InputError(
                f"first_bin {first_bin} puts the window at {freq:.4g} Hz, but the cascade works from "
                f"{FREQUENCIES[0]:g} to {FREQUENCIES[1]:g} Hz; it counts a segment's bins from 0 Hz"
            )
        if np.abs(window).max() > LOUDEST:
            raise InputError(f"the data exceed {LOUDEST:g}: whiten them to unit variance")
        plan, data = self.plan(freq), series.to_series(window)
        key = plan.freq, round(freq / TABLE_BAND)
        if key not in self._tables:
            self._tables = {key: self._ops.place(plan.bank.at(key[1] * TABLE_BAND))}
        points = stages.sift(self._ops.place(data), plan, self._tables[key], self._ops)
        return estimates.estimate(data, points, plan, heterodyne, self._ops)

    def finalists(self, window: np.ndarray, first_bin: int) -> Table:
        """`search` as a table: the parameters, `two_f`, and `two_f_H1` and so on for each detector alone."""
        peaks = self.search(window, first_bin)
        each = zip(self.case.detectors, fstatistic.two_f(peaks.amplitudes, peaks.antenna).T, strict=True)
        return {**peaks.params, "two_f": peaks.two_f} | {f"two_f_{name}": column for name, column in each}

    def plan(self, freq: float) -> Plan:
        rung = plan_frequency(self.case, freq)
        plan = self.plans.pop(rung, None) or Plan(self.case, rung, design_for(self.case, rung, self.effort))
        while self.plans and plan.nbytes + sum(kept.nbytes for kept in self.plans.values()) > self._cache_bytes:
            del self.plans[next(iter(self.plans))]
        self.plans[rung] = plan
        return plan
