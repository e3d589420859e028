"""All that a search found and covered, as plain data from which its files and report are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from raysearch.cw.case import Case
from raysearch.data.dataset import SftSet
from raysearch.data.left_out import LeftOut
from raysearch.formats.folder import Table
from raysearch.search.candidates import Candidates
from raysearch.search.settings import SearchSettings
from raysearch.search.significance import Background

SPECTROGRAMS = 6  # candidates that get a picture


@dataclass(frozen=True)
class Coverage:
    """What was searched."""

    settings: SearchSettings
    sft_sets: Sequence[SftSet]
    band: tuple[float, float]  # Hz, at `epoch`
    stretches: Sequence[Case]  # they share one prior
    epoch: float  # GPS: the start of the data, to which parameters refer
    lines: Table | None  # that the user listed
    spectra: Mapping[str, np.ndarray]  # known shapes of the noise, by detector

    @property
    def left_out(self) -> list[LeftOut]:
        return [each for sfts in self.sft_sets for each in sfts.left_out]

    @property
    def sky(self) -> tuple[float, float] | None:
        return self.stretches[0].sky

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of the spin-downs, the widest over the band, and of any orbit."""
        f1dot, f2dot = self.stretches[0].spin_down_ranges(self.band[1])
        return {"f1dot": f1dot, "f2dot": f2dot} | self.stretches[0].orbit


@dataclass(frozen=True)
class Forecast:
    """What a search with a `budget` of CPU seconds is expected to reach, and to need."""

    budget: float
    depth: float  # at which 90 % of sources are found with a p-value below 0.01; the median over the band
    h0: float  # of that depth
    seconds: float
    memory: float  # bytes a worker
    segments: tuple[float, float]  # s; the shortest and the longest over the band
    cells: tuple[int, int]  # likewise


@dataclass(frozen=True)
class Spectrogram:
    """The data round one candidate."""

    times: np.ndarray  # [segment + 1] s after the epoch
    freq: np.ndarray  # [bin + 1] Hz
    power: np.ndarray  # [segment, bin], 1 in noise and NaN in gaps
    track: np.ndarray | None  # [2, sample]: times, and the frequency that the detectors see


@dataclass(frozen=True)
class Findings:
    coverage: Coverage
    sightings: Candidates  # each source in each stretch that shows it, vetoed or not, loudest first
    source: np.ndarray  # for each sighting, the row of its source's loudest
    background: Background
    limits: Table
    spectrograms: Sequence[Spectrogram]  # of the first few `leaders`
    data_time: np.ndarray  # [stretch] noise-weighted seconds, summed over detectors
    seconds: dict[str, float]  # of CPU time, by stage
    stages: Table | None = None  # `stage`, its `survivors`, and the share `injections_lost` there
    by_lal: np.ndarray | None = None  # [sighting, 1 + detector]: LAL's 2F of all and of each; NaN where it has none

    @property
    def leaders(self) -> np.ndarray:
        return leaders(self.sightings, self.source)


def leaders(sightings: Candidates, source: np.ndarray) -> np.ndarray:
    """The row of the loudest sighting of each source that counts."""
    return np.flatnonzero(sightings.passed & (source == np.arange(len(source))))
