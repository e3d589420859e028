"""The work of a search, shard by shard: its batches, noise like the data, close looks, and injections."""

import itertools
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from raysearch import parallel, streams
from raysearch.cw.source import Source
from raysearch.formats.folder import Table
from raysearch.formats.shard_records import as_record
from raysearch.search import limits
from raysearch.search.candidates import Veto
from raysearch.search.findings import Spectrogram
from raysearch.search.semicoherent import band as bands
from raysearch.search.semicoherent import crowds, inspection, peaks, pictures, spectra
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.cells import CellSearch
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.inspection import Inspector, Known, Residual
from raysearch.search.semicoherent.job import PlannedJob
from raysearch.search.semicoherent.ladder import Finalists, Ladder
from raysearch.search.semicoherent.peaks import PeakTable
from raysearch.search.semicoherent.planner import Region
from raysearch.search.semicoherent.spectra import BlockSpectra

STAGES = ("templates", "sums", "neighbours", "ladder", "loudest")  # what a signal must get through
KEPT = 300  # peaks of a shard that count, and as many vetoed ones
LEAST_KEPT = 16  # of each region in it
NEAR = 2.0  # the mismatch in a segment, up to which a survivor stands for an injection
LUCK = 10.0  # more than noise ever adds to a rho, so an injection that far below a loud source needs no search
NOTABLE = 0.85  # of the expected threshold; a louder peak outside its region's band is kept, to be subtracted


class Batches(NamedTuple):
    """A shard: batches of the plan, or its draws of noise."""

    numbers: range
    simulated: bool


class Again(NamedTuple):
    """A shard: batches of a region's tiles, searched once more without the `known` sources."""

    region: int
    batches: tuple[Sequence[int], ...]
    known: tuple[Known, ...]


class LoudPeaks(NamedTuple):
    """A shard: the loudest peaks of a region, from which the `known` sources are already subtracted."""

    region: int
    peaks: PeakTable
    known: tuple[Known, ...]
    notable: float  # the statistic below which a peak is explained by the louder ones
    significant: float  # and above which it is subtracted


class RegionInjections(NamedTuple):
    """A shard: those signals of a batch that lie in one region."""

    region: int
    batch: limits.Batch
    known: tuple[Known, ...]
    cuts: tuple[float, ...]  # that the ladder applied there


class RegionWorker:
    """A worker's state. It keeps one design's tables and one region's data, so memory does not grow with the search."""

    def __init__(self, job: PlannedJob) -> None:
        self.job, self.regions = job, job.plan.regions
        self._design: CellDesign | None = None
        self._residual: tuple[int, Residual] | None = None
        self._spectra: tuple[Any, BlockSpectra] | None = None
        self._on_device: CellSearch | None = None
        self._reading = 0.0

    def scan(self, shard: Batches) -> Table:
        return self.simulate(shard.numbers) if shard.simulated else self.search(shard.numbers)

    def search(self, batches: range) -> Table:
        """A record with a part for each region that these batches of the plan reach."""
        located = itertools.groupby(map(self.job.plan.located, batches), lambda each: each[0])
        work = {region: [tiles for _, tiles in own] for region, own in located}
        keep = max(LEAST_KEPT, max(KEPT, self.job.settings.keep) // len(work))
        return as_record(**{str(region): self._searched(region, tiles, (), keep) for region, tiles in work.items()})

    def search_again(self, shard: Again) -> Table:
        return as_record(**{str(shard.region): self._searched(*shard, KEPT)})

    def simulate(self, draws: range) -> Table:
        """The `statistic` of the peaks in noise, and the chance `in_band` that each would count.

        The `draws` of the plan's noise batches spread evenly over its own. Tiles reach past a narrow band.
        """
        plan, found, chances, began = self.job.plan, [], [], time.process_time()
        total = int(plan.first_batches[-1])
        numbers = [
            draw if plan.noise_batches > total else (2 * draw + 1) * total // (2 * plan.noise_batches) for draw in draws
        ]
        places = [(number // total, *plan.located(number % total)) for number in numbers]
        for (repeat, index), own in itertools.groupby(places, lambda each: each[:2]):
            region, simulated = self.regions[index], self.noise(index, repeat)
            rows = self.climbed(index, simulated, [tiles for *_, tiles in own], 1.0, KEPT)[0]
            rows, covered = rows[rows.passed], region.design.tiles * region.tile_width
            found.append(rows.statistic)
            chances.append(np.minimum((region.band[1] - region.band[0] + 2 * rows.freq_error) / covered, 1))
        peaks_found = {"statistic": np.concatenate(found), "in_band": np.concatenate(chances)}
        return as_record(noise=peaks_found | {"seconds": time.process_time() - began})

    def look_closely(self, shard: LoudPeaks) -> Table:
        """A record of the `peaks` that remain, and of which of them are `subtracted`."""
        began, data = time.process_time(), self._less(shard.region, shard.known)
        inspector = Inspector(data, self.job.lines, self.job.settings.veto)
        self._drop_spectra()
        rows, subtracted, views = [shard.peaks[:0]], [], []
        for row in range(len(shard.peaks)):
            peak = shard.peaks[[row]]
            if not (look := inspector.look(peak.source(0), shard.notable)):
                continue
            found = inspection.as_peak(look, peak, data)
            rows.append(found.replace(freq_error=found.freq_error + inspector.ambiguity(look, shard.peaks[row + 1 :])))
            subtracted.append(bool(rows[-1].passed[0] and rows[-1].statistic[0] > shard.significant))
            views.append(look.view)
            if subtracted[-1]:
                data.subtract(Known.of(rows[-1].source(0), look.view))
        facts = {"subtracted": np.array(subtracted, bool), "views": np.array(views, int)}
        return as_record(
            peaks=PeakTable.joined(rows).as_columns(), facts=facts | {"seconds": time.process_time() - began}
        )

    def inject(self, shards: Sequence[RegionInjections]) -> Table:
        return as_record(**{str(row): self._injected(shard) for row, shard in enumerate(shards)})

    def spectrogram(self, shard: tuple[int, Source]) -> Spectrogram:
        return pictures.spectrogram(self._read(shard[0]).original.baseband, shard[1])

    def _injected(self, shard: RegionInjections) -> dict[str, Any]:
        """Each injection's `rho`, and how many of the `STAGES` it `passed`."""
        began, region = time.process_time(), self.regions[shard.region]
        drawn = shard.batch.signals(self.job.settings.seed)
        cells = region.design.grid.cells_at(region.design.space.places_of(drawn))
        inside = (region.band[0] <= drawn["freq"]) & (drawn["freq"] < region.band[1])
        rows = np.flatnonzero(inside & (region.cells.places_of(cells) >= 0))
        passed = np.zeros(len(rows), int)
        if len(rows):
            data = self.spectra_of(shard.region, shard.known)
            search = CellSearch(self.tables(region.design)[0], data, region.injected_share)
            for place, row in enumerate(rows):
                signal = {key: float(column[row]) for key, column in drawn.items()}
                passed[place] = self._stages_passed(shard, search, signal, int(cells[row]))
        return {"rho": drawn["rho"][rows], "passed": passed, "seconds": time.process_time() - began}

    def _searched(self, index: int, batches: Sequence[Sequence[int]], known: tuple[Known, ...], keep: int) -> dict:
        began, self._reading = time.process_time(), 0.0
        data = self.spectra_of(index, known)
        original = self._read(index).original
        lines = bands.lines_in(self._read(index).clean, data.timeline.block)
        found, cuts, counts = self.climbed(index, data, batches, original.sqrt_sn, keep)
        region = self.regions[index]
        found = found[found.may_lie_in(region.band) | (found.statistic > NOTABLE * region.option.threshold)]
        return {f"peaks/{key}": column for key, column in found.as_columns().items()} | {
            **{f"lines/{key}": column for key, column in lines.items()},
            "cuts": cuts,
            "counts": counts,
            "sqrt_sn": original.sqrt_sn,
            "data_time": 2 * np.sum(data.gain**2),
            "tensor_products": data.tensor_products(len(data.gain)).sum((0, 1)).ravel(),
            "reading_seconds": self._reading,
            "search_seconds": time.process_time() - began - self._reading,
        }

    def climbed(
        self, index: int, data: BlockSpectra, batches: Sequence[Sequence[int]], sqrt_sn: float, keep: int
    ) -> tuple[PeakTable, np.ndarray, np.ndarray]:
        """The best peaks of `batches`, the ladder's median cuts, and how many candidates left each stage."""
        region, design = self.regions[index], self.regions[index].design
        bank, rungs = self.tables(design)
        search = self.first_stage(design, data)

        def ascent(tiles: Sequence[int]) -> tuple[Finalists, np.ndarray, np.ndarray, list[int]]:
            sifted = search.search_all(list(map(region.place, tiles)))
            points = np.concatenate([each.climbers for each in sifted])
            of_tile = np.repeat(tiles, [len(each.climbers) for each in sifted])
            climb = rungs.climb(data, points, crowds.labels(bank, points, of_tile), len(tiles) * design.least_finalists)
            summits, from_row = rungs.summits(data, climb.points, region.option.threshold)
            summed = sum(each.templates for each in sifted), sum(each.survivors for each in sifted)
            return summits, of_tile[climb.rows[from_row]], climb.cuts, [*summed, len(points), len(climb.rows)]

        best: list[Finalists] = []
        origins, counts, cuts = np.empty(0, int), np.zeros(len(STAGES) - 1, np.int64), []
        for summits, tiles, own_cuts, own_counts in parallel.in_threads(ascent, batches, search.threads):
            counts += own_counts
            cuts.append(own_cuts)
            found, origins = Finalists.joined([*best, summits]), np.append(origins, tiles)
            chosen = self._best_rows(found, keep)
            best, origins = [found.rows(chosen)], origins[chosen]
        rows = self._as_peaks(best[0], region, origins + self.job.plan.first_tiles[index], sqrt_sn)
        return peaks.merged(rows, design, design.blocks), np.median(np.maximum(cuts, -1e9), 0), counts

    def first_stage(self, design: CellDesign, data: BlockSpectra) -> CellSearch:
        """The limits on crowds, which broad peaks need, are kept only on a core."""
        bank = self.tables(design)[0]
        if self.job.settings.backend == "numba" or design.broad_peaks:
            return CellSearch(bank, data)
        from raysearch.search.semicoherent.on_device import DeviceSearch

        if not self._on_device or self._on_device.bank is not bank or self._on_device.spectra is not data:
            self._on_device = None  # before the next data go to the device
            self._on_device = DeviceSearch(bank, data)
        return self._on_device

    def _best_rows(self, found: Finalists, keep: int) -> np.ndarray:
        """Lines have places of their own, so that they push out no signal."""
        order = np.argsort(-found.two_f.sum(1), kind="stable")
        vetoed = peaks.disagreeing(found)[order] & self.job.settings.veto
        return np.append(order[~vetoed][:keep], order[vetoed][: keep // 4])

    def _as_peaks(self, found: Finalists, region: Region, tiles: np.ndarray, sqrt_sn: float) -> PeakTable:
        rows = PeakTable.of(found, region.design, tiles, sqrt_sn)
        if self.job.lines is not None:
            names = inspection.listed_lines_under(region.design, found.params, self.job.lines)
            rows = rows.vetoed(names != "", Veto.KNOWN_LINE, names)
        if self.job.settings.veto:
            rows = rows.vetoed(
                peaks.disagreeing(found), Veto.DISAGREEMENT, peaks.loudest_detector(found, region.design)
            )
        return rows

    def _stages_passed(self, shard: RegionInjections, search: CellSearch, signal: Source, cell: int) -> int:
        """One signal is added to the data, and its own tile is searched with the cuts that the search applied."""
        region, data, bank = self.regions[shard.region], search.spectra, search.bank
        design, searched, rungs = region.design, bank.basis.searched, self.tables(region.design)[1]
        if signal["rho"] + LUCK < math.sqrt(max(shard.batch.band.loudest - 8 * len(design.live_stretches), 0)):
            return STAGES.index("loudest")
        point = bank.basis.coordinates(signal)[0]
        response = data.response(signal | {"h0": 1.0})
        response *= signal["rho"] / math.sqrt(2) / max(float(np.linalg.norm(response)), 1e-30) * math.sqrt(spectra.KEPT)
        response *= self._read(shard.region).clean.gain_at(np.arange(len(response)), design.timeline.slope @ point)
        freq, to_beat = bank.seen_at(signal, cell), (self.job.band, shard.batch.band.loudest)
        if region.injected_share == 1:
            freq = region.place(region.tile_at(cell, freq))[1]
        with data.with_signal(point, response):
            sifted = search.search(cell, freq)
            labels = crowds.labels(bank, sifted.climbers)
            top = rungs.climb(data, sifted.climbers, labels, design.least_finalists, shard.cuts).points
            top = top[np.abs((top - point)[:, :searched] @ bank.best_frequency) < crowds.CROWD_BINS * design.bin]
            matches: list[PeakTable] = []
            for found, _ in rungs.each_summit(data, top, region.option.threshold) if len(top) else ():
                rows = self._as_peaks(found, region, np.zeros(len(found.two_f), int), 1.0)
                matches.append(rows[peaks.caught(design, data.gain, found.params, point, response) > limits.MATCH])
                # A further climb can move only a broad peak out of the band.
                if not design.broad_peaks and limits.is_recovery(PeakTable.joined(matches), *to_beat):
                    break
        if any(map(len, matches)):
            is_recovered = limits.is_recovery(PeakTable.joined(matches), *to_beat)
            return len(STAGES) if is_recovered else STAGES.index("loudest")
        assert sifted.summed is not None
        errors = [points[:, :searched] - point[:searched] for points in (sifted.climbers, sifted.summed)]
        near = [np.any(np.vecdot(each @ bank.segments.metrics.sum(0), each) < NEAR) for each in errors]
        return STAGES.index("ladder" if near[0] else "neighbours" if near[1] else "sums")

    def tables(self, design: CellDesign) -> tuple[CellBank, Ladder]:
        if design is not self._design:
            self._design, self._built = None, None
            bank = CellBank(design)
            self._design, self._built = design, (bank, Ladder(bank))
        assert self._built
        return self._built

    def _read(self, index: int) -> Residual:
        """A region's data, less whichever sources were last asked for."""
        if not self._residual or self._residual[0] != index:
            self._residual = None
            self._drop_spectra()
            began, region, job = time.process_time(), self.regions[index], self.job
            rng = streams.generator(job.settings.seed, "search/beyond the files", index)
            sweep = region.design.space.sweep(min(bands.CHUNK, region.design.space.case.span), region.band[1])
            original = bands.read(job.sft_sets, region.design.timeline, region.windows, job.spectra, sweep, rng)
            self._residual = index, Residual(original, region.option)
            self._reading += time.process_time() - began
        return self._residual[1]

    def _less(self, index: int, known: tuple[Known, ...]) -> Residual:
        """Sources are always subtracted one by one in their order, so every worker gets the same data."""
        data = self._read(index)
        if data.known != known[: len(data.known)]:
            data = Residual(data.original, data.option)
            self._residual = index, data
        for each in known[len(data.known) :]:
            self._drop_spectra()
            data.subtract(each)
        return data

    def _drop_spectra(self) -> None:
        """Before the next are made, so that a worker never holds two regions' worth."""
        self._spectra = self._on_device = None

    def noise(self, index: int, repeat: int) -> BlockSpectra:
        """Like a region's data."""
        if not self._spectra or self._spectra[0] != (index, "noise", repeat):
            self._drop_spectra()
            region = self.regions[index]
            rng = streams.generator(self.job.settings.seed, "search/noise", index, repeat)
            noise = bands.simulated(region.design.timeline, region.windows.length, rng)
            simulated = BlockSpectra.of(noise, region.design.timeline, region.design.oversampling)
            self._spectra = (index, "noise", repeat), simulated
        return self._spectra[1]

    def spectra_of(self, index: int, known: tuple[Known, ...]) -> BlockSpectra:
        data, design = self._less(index, known), self.regions[index].design
        if not self._spectra or self._spectra[0] != (index, known):
            self._drop_spectra()
            drift = design.shared_drift(sum(self.regions[index].band) / 2)
            made = BlockSpectra.of(data.clean.baseband, design.timeline, design.oversampling, drift)
            self._spectra = (index, known), made
        return self._spectra[1]
