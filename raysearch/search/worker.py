"""The work of a search, shard by shard: the data, noise like them, and injections into them."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raysearch import streams
from raysearch.cw import noise, signals
from raysearch.cw.case import Case
from raysearch.data import conversion
from raysearch.data.dataset import Channel
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.models.base import Detector
from raysearch.search import candidates, coherent, layout, limits, vetoes
from raysearch.search.layout import Cell


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds no data, only where they are."""

    channels: Sequence[Channel]
    cells: Sequence[Cell]
    detector: Callable[[Case], Detector]
    seed: int = 0
    veto: bool = True
    lines: Table | None = None
    spectra: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def epoch(self) -> float:
        """The GPS time that candidates' parameters refer to."""
        return float(layout.time_range(self.channels)[0])


@dataclass(frozen=True)
class Windows:
    """A shard: half-overlapping windows of a cell's data, or of noise with the same gaps and weights."""

    cell: int
    indices: range
    simulated: bool


@dataclass(frozen=True)
class Injections:
    """A shard: signals added to a cell's data."""

    cell: int
    indices: range
    two_f: float  # sets their powers
    avoided: np.ndarray  # [n, (low, high)] Hz


class Loaded:
    """One cell's data, with the detector and the tests that suit them."""

    def __init__(self, job: Job, index: int) -> None:
        began = time.process_time()
        self.job, self.cell = job, job.cells[index]
        case, bins = self.cell.case, self.cell.bins
        padded = range(max(0, bins.start - case.bins), bins.stop + case.bins)  # for the windows of injections
        rng = streams.generator(job.seed, "search/beyond the files", index)
        self.data = conversion.whiten(layout.within(job.channels, case), case, padded, rng, job.spectra)
        self.case = self.data.case
        if self.case.observation.data_time == 0:
            raise InputError(
                f"the SFTs from GPS {case.start:.0f} to {case.start + case.span:.0f} hold only zeros from "
                f"{case.freq[0]:g} to {case.freq[1]:g} Hz: leave them out"
            )
        self.tests = vetoes.LineTests(self.case)
        self.unreported_seconds = time.process_time() - began

    @functools.cached_property
    def detector(self) -> Detector:
        return self.job.detector(self.case)

    def peaks(self, band: np.ndarray, first_bin: int) -> Table:
        """The detector's candidates, each with the `reason` for which it looks like a line, if it does."""
        found = candidates.with_extent(self.detector.candidates(band, first_bin), self.case)
        reasons = np.full(len(found["freq"]), "", object)
        if self.job.veto:
            reasons = self.tests.reasons(found, band, first_bin)
            for low, high, name in self.data.lines:
                reasons[(found["low"] < high) & (found["high"] > low)] = f"near a very loud line in {name}"
        return found | {"reason": reasons}


class Searcher:
    """A worker's state. It keeps the cell that it used last, so memory does not grow with the search."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.load = functools.lru_cache(1)(functools.partial(Loaded, job))

    def search(self, shard: Windows) -> Table:
        """The shard's peaks, after a first row that holds only facts about the cell and the shard."""
        loaded = self.load(shard.cell)
        began, case, half = time.process_time(), loaded.case, loaded.case.bins // 2
        bins = (len(shard.indices) + 1) * half
        if shard.simulated:
            rng = streams.generator(self.job.seed, "search/noise", shard.cell, shard.indices.start)
            first_bin = max(loaded.cell.bins.start, (loaded.cell.bins.start + loaded.cell.bins.stop - bins) // 2)
            found = loaded.peaks(noise.noise(case, rng, 1, bins)[0], first_bin)
        else:
            first_bin = loaded.cell.bins.start + shard.indices.start * half
            found = loaded.peaks(loaded.data.window(first_bin, bins), first_bin)
        found["echo"] = conversion.echo_level(self.job.channels, case, loaded.cell.bins, found["low"], found["high"])
        facts = {
            "cell": shard.cell,
            "sqrt_sn": loaded.data.sqrt_sn,
            "data_time": case.observation.data_time,
            "reading_seconds": loaded.unreported_seconds,
            "search_seconds": time.process_time() - began,
        }
        loaded.unreported_seconds = 0
        table = {key: np.insert(column, 0, "" if key == "reason" else 0) for key, column in found.items()}
        return table | {key: np.full(len(table["freq"]), value) for key, value in facts.items()}

    def inject(self, shard: Injections) -> Table:
        """The parameters of each signal and the `statistic` of its window, which is -inf if that is vetoed."""
        loaded = self.load(shard.cell)
        data, case = loaded.data, loaded.case
        rng = streams.generator(self.job.seed, "search/injections", shard.cell, shard.indices.start)
        drawn = limits.draw(case, rng, shard.indices, shard.two_f, shard.avoided)
        last = data.first_bin + data.values.shape[1] - case.bins
        drawn["first_bin"] = np.clip(drawn["first_bin"], data.first_bin, last)
        scores = np.empty(len(drawn["freq"]))
        for row in np.argsort(drawn["freq"]):
            first_bin = int(drawn["first_bin"][row])
            signal = np.zeros((1, *case.shape), np.float32)
            signals.inject(case, candidates.rows(drawn, np.array([row])), signal)
            gain = data.gain[first_bin - data.first_bin :][: case.bins]
            found = loaded.peaks(data.window(first_bin, case.bins) + gain * signal[0], first_bin)
            scores[row] = found["statistic"][found["reason"] == ""].max(initial=-np.inf)
        return drawn | {"statistic": scores}

    def excerpt(self, place: tuple[int, float, float]) -> coherent.Excerpt:
        """A cell's data around a track that runs between two frequencies."""
        data = self.load(place[0]).data
        first, last = (round(edge * data.case.segment_duration) for edge in place[1:])
        first = max(first - data.case.bins, data.first_bin)
        return coherent.Excerpt(data.case, data.window(first, last + data.case.bins - first).copy(), first)
