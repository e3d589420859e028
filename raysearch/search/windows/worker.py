"""The work of a search, shard by shard: the data, noise like them, close looks at loud peaks, and injections."""

import functools
import math
import time
from dataclasses import dataclass

import numpy as np

from raysearch import streams
from raysearch.cw import fitting, fstatistic, residuals, series, signals, source, tracks
from raysearch.cw.fstatistic import Baseband
from raysearch.cw.source import Params
from raysearch.data import case_noise, conversion
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.formats.shard_records import as_record
from raysearch.models.base import Detector
from raysearch.models.cascade.detector import REMAINS
from raysearch.search import frequency_errors, limits, vetoes
from raysearch.search.candidates import Candidates, Caution, Veto
from raysearch.search.findings import Spectrogram
from raysearch.search.windows import clustering
from raysearch.search.windows.job import WindowJob
from raysearch.search.windows.line_tests import LineTests


@dataclass(frozen=True)
class Windows:
    """A shard: half-overlapping windows of a cell's data, or of noise with their gaps and the model's lines."""

    cell: int
    indices: range
    simulated: bool


@dataclass(frozen=True)
class CloseLook:
    """A shard: the data round one significant peak."""

    peak: Candidates
    threshold: float  # the statistic above which another is significant too


class Loaded:
    """One cell's data, with the model and the tests that suit them."""

    def __init__(self, job: WindowJob, index: int) -> None:
        self.job, self.index, self.cell = job, index, job.cells[index]
        case, rng = self.cell.case, streams.generator(job.settings.seed, "search/beyond the files", index)
        self.data = conversion.whiten(job.sft_sets, case, self.cell.padded, rng, job.spectra)
        self.case = self.data.case
        if self.case.observation.data_time == 0:
            raise InputError(
                f"the SFTs from GPS {case.start:.0f} to {case.start + case.span:.0f} hold only zeros from "
                f"{case.freq[0]:g} to {case.freq[1]:g} Hz: leave them out"
            )
        self.tests = LineTests(self.case)
        self.since_epoch = case.start - job.epoch

    @functools.cached_property
    def model(self) -> Detector:
        return self.job.model(self.case)

    def peaks(self, band: np.ndarray, first_bin: int, subtract_above: float = math.inf) -> Candidates:
        """The model's candidates in `band` [segment, bin, channel], with nothing vetoed yet."""
        self.model.threshold = subtract_above
        table = self.model.candidates(band, first_bin)
        found = Candidates.of_model(table, self.case, self.job.epoch, cell=self.index)
        echo = conversion.echo_level(self.job.sft_sets, self.case, self.cell.bins, found.track_low, found.track_high)
        return frequency_errors.added_to(found.replace(echo=echo), self.case, self.job.epoch)

    def tested(self, found: Candidates, band: np.ndarray, first_bin: int) -> Candidates:
        """The candidates, with those vetoed that look like a line in `band`."""
        if not self.job.settings.veto:
            return found
        for low, high, name in self.data.lines:
            found = found.vetoed(vetoes.crossing(found, low, high), Veto.VERY_LOUD_LINE, name)
        found = self.tests.applied(found, band, first_bin)
        return found if found.has_tracks else self._without_weak_lines(found, band, first_bin)

    def around(self, found: Candidates, bins: int) -> tuple[np.ndarray, int]:
        """The data under the first candidate's track and for `bins` on either side, and their first bin."""
        low, high = (round(edge[0] * self.case.segment_duration) for edge in (found.track_low, found.track_high))
        first_bin = max(low - bins, self.data.first_bin)
        return self.data.window(first_bin, high + bins + 1 - first_bin), first_bin

    def close_look(self, peak: Candidates, threshold: float) -> Candidates:
        """`peak`, and then the significant peaks that it hid. Each is tested on the data less all the others.

        Each gets the parameters that maximise its exact 2F there, and the 2F that they have in the data as they are.
        """
        band, first_bin = self.around(peak, self.case.bins)
        remains = REMAINS * clustering.loudness(peak)[0]
        others = self.peaks(self._less(peak, band, first_bin), first_bin, max(threshold, remains))
        others = others[others.statistic > max(threshold, remains)]
        found = Candidates.joined([peak.cautioned(np.array([remains > threshold]), Caution.HIDES_OTHERS), others])
        found = found.replace(veto=np.full(len(found), Veto.NONE))
        rows = []
        for row in range(len(found)):
            alone = self._less(found[np.arange(len(found)) != row], band, first_bin)
            own = self.tested(found[[row]], alone, first_bin) if row else found[:1]  # the peak has passed these tests
            rows.append(self._refined(own, *(Baseband.of_window(self.case, each, first_bin) for each in (alone, band))))
        found = Candidates.joined(rows)
        if self.job.settings.veto:
            found = self.tests.fit_checked(found, self._less(found.loudest_first(), band, first_bin), first_bin)
        # A source farther away had a window of its own, and here it may be cut by the band's edge.
        return found[clustering.gaps(found, peak.track_low[0], peak.track_high[0]) < self.case.band / 2]

    def recovers(self, injection: Params, loudest: float) -> bool:
        """Whether one signal, added to the data, gives a candidate that counts, matches it and beats `loudest`."""
        for first_bin in self._windows_holding(injection):
            signal = np.zeros((1, *self.case.shape), np.float32)
            signals.inject(self.case, injection | {"first_bin": np.array([first_bin])}, signal)
            added = signal[0] * self.data.gain[first_bin - self.data.first_bin :][: self.case.bins]
            window = self.data.window(first_bin, self.case.bins) + added
            found = self.tested(self.peaks(window, first_bin), window, first_bin)
            found = vetoes.screened(found[found.statistic > loudest], self.job.band, self.job.lines)
            if any(self._matches(found, row, added, first_bin) for row in np.flatnonzero(found.passed).tolist()):
                return True
        return False

    def spectrogram(self, found: Candidates) -> Spectrogram:
        """Of the first candidate."""
        case, duration = self.case, self.case.segment_duration
        band, first_bin = self.around(found, round(0.25 * (found.track_high - found.track_low)[0] * duration) + 10)
        present = conversion.duty(case).sum((0, 2))[:, None]  # how many detectors have data in each segment
        power = (np.abs(series.as_complex(band)) ** 2).sum(-1) / np.where(present > 0, 2 * present, np.nan)
        track = None
        if found.has_tracks:
            times = np.linspace(0, case.span, 400)
            seen = tracks.detector_frequency(case.observation, found.params(self.since_epoch), times)[0].mean(0)
            track = np.array([times + self.since_epoch, seen])
        edges = (first_bin - 0.5 + np.arange(band.shape[1] + 1)) / duration
        return Spectrogram(self.since_epoch + np.linspace(0, case.span, case.segments + 1), edges, power, track)

    def _without_weak_lines(self, found: Candidates, band: np.ndarray, first_bin: int) -> Candidates:
        """A network fires on lines too weak to veto, so its statistic loses what sinusoids in one detector add."""
        statistic, bins = found.statistic.copy(), self.case.bins
        for row in np.flatnonzero(found.passed):
            start = round(found.freq[row] * self.case.segment_duration - bins / 2) - first_bin
            start = min(max(start, 0), band.shape[1] - bins)
            window = band[:, start : start + bins]
            if (cleaned := self.tests.without_sinusoids(window)) is not None:
                before, after = self.model.score(np.stack([window, cleaned]), first_bin + start)
                statistic[row] -= max(before - after, 0)
        return found.replace(statistic=statistic)

    def _refined(self, found: Candidates, alone: Baseband, data: Baseband) -> Candidates:
        """One candidate at the nearest maximum of 2F in `alone`, with the 2F that it has there in `data`."""
        guess = found.source(0, self.since_epoch)
        best = fitting.climb(alone, guess, residuals.prior_ranges(self.case, guess["freq"])).params
        amplitudes, antenna = fstatistic.demodulate(data, best).sums()
        params = {key: np.array([value]) for key, value in best.items()}
        low, high = tracks.extent(self.case.observation, params)
        params = source.moved(params, -self.since_epoch)
        return found.replace(
            freq=params.pop("freq"),
            estimates=params,
            track_low=low,
            track_high=high,
            two_f=fstatistic.two_f(amplitudes.sum(0), antenna.sum(0)),
            two_f_alone=dict(zip(self.case.detectors, fstatistic.two_f(amplitudes, antenna), strict=True)),
        )

    def _less(self, found: Candidates, band: np.ndarray, first_bin: int) -> np.ndarray:
        for row in range(len(found)):
            band = residuals.subtracted(self.case, band, first_bin, found.source(row, self.since_epoch))
        return band

    def _windows_holding(self, injection: Params) -> list[int]:
        """The first bins of the search's own windows that hold a whole track, the most central first; one at least."""
        low, high = np.ravel(tracks.extent(self.case.observation, injection)) * self.case.segment_duration
        starts = self.cell.bins.start + np.arange(self.cell.windows) * (self.case.bins // 2)
        room = np.minimum(low - starts, starts + self.case.bins - 1 - high)
        best, *second = np.argsort(-room, kind="stable")[:2]
        return [int(starts[best]), *(int(starts[index]) for index in second if room[index] > 0)]

    def _matches(self, found: Candidates, row: int, signal: np.ndarray, first_bin: int) -> bool:
        """A model without tracks names only a window, which holds the signal."""
        if not found.has_tracks:
            return True
        alone = Baseband.of_window(self.case, signal, first_bin)
        caught = fstatistic.demodulate(alone, found.source(row, self.since_epoch)).two_f()
        return caught > limits.MATCH * float(np.sum(signal.astype(float) ** 2))


class WindowSearcher:
    """A worker's state. It keeps the cell that it used last, so memory does not grow with the search."""

    def __init__(self, job: WindowJob) -> None:
        self.job = job
        self.load = functools.lru_cache(1)(functools.partial(Loaded, job))

    def search(self, shard: Windows) -> Table:
        """A record of the shard's `peaks`, of its cell's `data` and of the CPU `seconds` spent."""
        began = time.process_time()
        loaded = self.load(shard.cell)
        read, half = time.process_time(), loaded.case.bins // 2
        bins = (len(shard.indices) + 1) * half
        if shard.simulated:
            rng = streams.generator(self.job.settings.seed, "search/noise", shard.cell, shard.indices.start)
            first_bin = max(loaded.cell.bins.start, (loaded.cell.bins.start + loaded.cell.bins.stop - bins) // 2)
            band = case_noise.simulated(loaded.case, rng, 1, bins)[0]
        else:
            first_bin = loaded.cell.bins.start + shard.indices.start * half
            band = loaded.data.window(first_bin, bins)
        return as_record(
            peaks=loaded.tested(loaded.peaks(band, first_bin), band, first_bin).as_table(),
            data={"sqrt_sn": loaded.data.sqrt_sn, "data_time": loaded.case.observation.data_time},
            seconds={"reading_seconds": read - began, "search_seconds": time.process_time() - read},
        )

    def look_closely(self, shard: CloseLook) -> Table:
        return self.load(int(shard.peak.cell[0])).close_look(shard.peak, shard.threshold).as_table()

    def inject(self, batch: limits.Batch) -> Table:
        """A record of the `injections` and of their band's `populations`."""
        loaded = self.load(batch.band.cell)
        drawn = batch.draw(loaded.case, self.job.settings.seed)
        recovered = np.zeros(len(batch.indices), bool)
        for row in np.argsort(drawn["freq"]):  # so that the model builds no table twice
            recovered[row] = loaded.recovers({key: column[[row]] for key, column in drawn.items()}, batch.band.loudest)
        return as_record(
            injections={"rho": drawn["rho"], "recovered": recovered},
            populations=limits.populations(batch.band, loaded.case),
        )

    def spectrogram(self, found: Candidates) -> Spectrogram:
        return self.load(int(found.cell[0])).spectrogram(found)
