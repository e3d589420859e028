"""The checked plan of a search with a trained model."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raysearch.cw.case import Case
from raysearch.data import screening
from raysearch.data.dataset import SftSet
from raysearch.models.base import Detector
from raysearch.search import layout, preparation
from raysearch.search.findings import Coverage
from raysearch.search.settings import SearchSettings

SPARE_BINS = 16  # beyond the tracks at both ends together, for their leakage

Model = Callable[[Case], Detector]
"""Makes the model for data with a case's gaps and weights."""


@dataclass(frozen=True)
class SubBand:
    """A part of the band that shares noise weights and an upper limit. Candidates give its number as their `cell`."""

    case: Case  # without weights; its `freq` is this part, at the start of the data
    bins: range  # of a segment: whole half-windows that hold every signal of it

    @classmethod
    def of(cls, case: Case, epoch: float) -> SubBand:
        case.check_window()
        low, high = (edge * case.segment_duration for edge in layout.seen_between(case, case.freq, epoch))
        half = case.bins // 2
        size = half * max(2, math.ceil((high - low + SPARE_BINS) / half))
        first = max(0, round((low + high - size) / 2))
        return cls(case, range(first, first + size))

    @property
    def windows(self) -> int:
        return 2 * len(self.bins) // self.case.bins - 1

    @property
    def padded(self) -> range:
        """The bins that are read: a window more on either side, for the surroundings of a candidate at the edge."""
        return range(max(0, self.bins.start - self.case.bins), self.bins.stop + self.case.bins)


@dataclass(frozen=True)
class WindowJob(Coverage):
    """All that a worker needs. It holds no data, only where they are."""

    cells: Sequence[SubBand]
    model: Model


def planned(settings: SearchSettings, sft_sets: Sequence[SftSet], model: Model, case: Case) -> WindowJob:
    """A search of the span and the prior of the `case` for which `model` was trained."""
    stretch, epoch = case.replace(weights=None, window_band=case.band), float(layout.time_range(sft_sets)[0])
    band = layout.covered_band(sft_sets, [stretch], settings.band or case.freq)
    lines, spectra = preparation.read_lists(settings, band)
    edges = np.linspace(*band, 1 + max(1, round((band[1] - band[0]) / settings.band_width))).round(9).tolist()
    cells = [SubBand.of(stretch.replace(freq=part), epoch) for part in itertools.pairwise(edges)]
    low, high = (edge / case.segment_duration for edge in (cells[0].padded.start, cells[-1].padded.stop))
    sft_sets = screening.for_reading(sft_sets, low, high)
    lines = preparation.with_zeroed_bins(lines, sft_sets)
    return WindowJob(settings, sft_sets, band, [cells[-1].case], epoch, lines, spectra, cells, model)
