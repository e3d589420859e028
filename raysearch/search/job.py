"""From settings to a checked plan of a search. Everything that can be refused is refused here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raysearch.cw.case import Case
from raysearch.data import conversion, screening
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.formats import lists
from raysearch.formats.folder import Table, join_tables
from raysearch.formats.lines import read_lines
from raysearch.models.base import Detector
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.search import layout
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
    lines: Table | None
    spectra: Mapping[str, np.ndarray]


def plain(settings: SearchSettings, sft_sets: Sequence[SftSet]) -> Job:
    """A search with the cascade, built for the data."""
    stretches = layout.stretches(sft_sets, settings.stretch, settings.prior)
    return _planned(settings, sft_sets, CascadeSettings(effort=settings.effort).detector, stretches, settings.band)


def trained(settings: SearchSettings, sft_sets: Sequence[SftSet], model: Model, case: Case) -> Job:
    """A search of the span and the prior of the `case` for which `model` was trained."""
    stretch = case.replace(weights=None, window_band=case.band)
    return _planned(settings, sft_sets, model, [stretch], settings.band or case.freq)


def _planned(
    settings: SearchSettings,
    sft_sets: Sequence[SftSet],
    model: Model,
    stretches: Sequence[Case],
    wanted: tuple[float, float] | None,
) -> Job:
    lines = join_tables([read_lines(path) for path in settings.lines]) if settings.lines else None
    band, epoch = layout.covered_band(sft_sets, stretches, wanted), float(layout.time_range(sft_sets)[0])
    spectra = {str(name): _spectrum(path, band) for name, path in settings.spectra.items()}
    cells = layout.cells(stretches, band, settings.band_width, epoch)
    low = min(cell.padded.start / cell.case.segment_duration for cell in cells)
    high = max(cell.padded.stop / cell.case.segment_duration for cell in cells)
    sft_sets = [
        screening.screened(each, low - conversion.margin(each), high + conversion.margin(each)) for each in sft_sets
    ]
    if len(with_data := [case for case in stretches if layout.within(sft_sets, case)]) < len(stretches):
        cells = layout.cells(with_data, band, settings.band_width, epoch)
    stretches = list({cell.stretch: cell.case for cell in cells}.values())
    return Job(settings, sft_sets, band, stretches, epoch, cells, model, lines, spectra)


def _spectrum(path: str, band: tuple[float, float]) -> np.ndarray:
    points = lists.read_spectrum(path)
    if not points[0, 0] <= band[0] <= band[1] <= points[-1, 0]:
        raise InputError(f"{path} covers {points[0, 0]:g} to {points[-1, 0]:g} Hz, not the band")
    return points
