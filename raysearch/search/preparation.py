"""The checks of a user's lists and files that come before any kind of search."""

from collections.abc import Sequence

import numpy as np

from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.formats import lists
from raysearch.formats.folder import Table, join_tables
from raysearch.formats.lines import read_lines
from raysearch.search.settings import SearchSettings


def read_lists(settings: SearchSettings, band: tuple[float, float]) -> tuple[Table | None, dict[str, np.ndarray]]:
    """The known lines, and each detector's known spectrum."""
    lines = join_tables([read_lines(path) for path in settings.lines]) if settings.lines else None
    return lines, {str(name): _spectrum(path, band) for name, path in settings.spectra.items()}


def with_zeroed_bins(lines: Table | None, sft_sets: Sequence[SftSet]) -> Table | None:
    """The listed lines, and one for each run of bins that are zero in every SFT of a detector."""
    runs = [(*run, f"zeros in {each.detector}") for each in sft_sets for run in each.zeroed]
    if not runs:
        return lines
    zeroed = dict(zip(("low", "high", "cause"), map(np.array, zip(*runs, strict=True)), strict=True))
    return zeroed if lines is None else join_tables([lines, zeroed])


def _spectrum(path: str, band: tuple[float, float]) -> np.ndarray:
    points = lists.read_spectrum(path)
    if not points[0, 0] <= band[0] <= band[1] <= points[-1, 0]:
        raise InputError(f"{path} covers {points[0, 0]:g} to {points[-1, 0]:g} Hz, not the band")
    return points
