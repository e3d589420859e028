"""The checked plan of a search with a trained model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from raysearch.cw.case import Case
from raysearch.data.dataset import SftSet
from raysearch.models.base import Detector
from raysearch.search import layout, preparation
from raysearch.search.findings import Coverage
from raysearch.search.layout import Cell
from raysearch.search.settings import SearchSettings

Model = Callable[[Case], Detector]
"""Makes the model for data with a case's gaps and weights."""


@dataclass(frozen=True)
class Job(Coverage):
    """All that a worker needs. It holds no data, only where they are."""

    cells: Sequence[Cell]
    model: Model


def planned(settings: SearchSettings, sft_sets: Sequence[SftSet], model: Model, case: Case) -> Job:
    """A search of the span and the prior of the `case` for which `model` was trained."""
    stretch, epoch = case.replace(weights=None, window_band=case.band), float(layout.time_range(sft_sets)[0])
    band = layout.covered_band(sft_sets, [stretch], settings.band or case.freq)
    lines, spectra = preparation.read_lists(settings, band)
    cells = layout.cells([stretch], band, settings.band_width, epoch)
    low, high = (edge / case.segment_duration for edge in (cells[0].padded.start, cells[-1].padded.stop))
    sft_sets = preparation.screened(sft_sets, low, high)
    return Job(settings, sft_sets, band, [cells[-1].case], epoch, lines, spectra, cells, model)
