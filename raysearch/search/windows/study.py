"""A whole search with a trained model, stage by stage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysearch import parallel
from raysearch.formats.folder import Table
from raysearch.formats.shard_records import part_of
from raysearch.search import limits, vetoes
from raysearch.search.candidates import Candidates
from raysearch.search.findings import SPECTROGRAMS, Findings, Spectrogram
from raysearch.search.significance import TAIL_PEAKS, Background
from raysearch.search.windows import clustering
from raysearch.search.windows.job import WindowJob
from raysearch.search.windows.worker import CloseLook, Windows, WindowSearcher

LEAST_NOISE = 0.5  # simulated, as a share of the data searched
LEAST_SHARDS = 8  # of each kind, so that a narrow band is shared among workers too
SHARD_WINDOWS = 16  # the fewest that are worth a shard
SHARD_VALUES = 2**22  # of data; a shard of more would take minutes
TYPICAL_TWO_F = 60.0  # stands in for the loudest candidate's, if a model gives none


class Budget(NamedTuple):
    """How many windows are affordable. A window's cost follows its segments times bins."""

    values: float
    least: int
    most: int


NOISE_BUDGET = Budget(4e6, 300, 2000)
INJECTION_BUDGET = Budget(1e6, 96, 256)


class Scan(NamedTuple):
    """What the windows of the data and of noise gave."""

    peaks: Candidates  # of the data
    background: Background
    sqrt_sn: np.ndarray  # [cell]
    data_time: np.ndarray  # [cell]
    seconds: dict[str, float]


@dataclass(frozen=True)
class WindowStudy:
    """Each stage keeps its shards in `store`, so running it again costs little."""

    job: WindowJob
    pool: parallel.Pool  # of `WindowSearcher`s
    store: parallel.Shards

    def run(self) -> Findings:
        scan = self.scan()
        clustered = clustering.cluster(scan.peaks, self.job.stretches[0].span)
        sightings = self._with_hidden_sources(self._screened(clustered), scan.background.threshold)
        upper_limits = self._upper_limits(sightings, scan)
        return Findings(
            coverage=self.job,
            sightings=sightings,
            source=np.arange(len(sightings)),
            background=scan.background,
            limits=upper_limits,
            spectrograms=self._spectrograms(sightings[sightings.passed][:SPECTROGRAMS]),
            data_time=scan.data_time.mean(keepdims=True),
            seconds=scan.seconds,
        )

    def scan(self) -> Scan:
        """Search every window of the data, and windows of noise spread over the cells by their widths."""
        shards = self._window_shards()
        records = parallel.stored_map(self.pool, WindowSearcher.search, shards, self.store / "windows")
        real: list[Candidates] = []
        simulated: list[Candidates] = []
        data, seconds = {}, {"reading_seconds": 0.0, "search_seconds": 0.0}
        for shard, record in zip(shards, records, strict=True):
            (simulated if shard.simulated else real).append(Candidates.from_table(part_of(record, "peaks")))
            data[shard.cell] = part_of(record, "data")
            seconds = {key: seconds[key] + float(spent) for key, spent in part_of(record, "seconds").items()}
        background = self._background(Candidates.joined(simulated), [each for each in shards if each.simulated])
        sqrt_sn, data_time = (np.array([each[key] for each in data.values()]) for key in ("sqrt_sn", "data_time"))
        return Scan(Candidates.joined(real), background, sqrt_sn, data_time, seconds)

    def _window_shards(self) -> list[Windows]:
        cells, wanted = self.job.cells, self.job.settings.noise_windows or self._affordable(NOISE_BUDGET)
        steps = np.array([2 * (cell.case.freq[1] - cell.case.freq[0]) / cell.case.band for cell in cells])
        simulated = np.ceil(steps * max(LEAST_NOISE, wanted / steps.sum())).astype(int)
        shards = []
        for index, cell in enumerate(cells):
            most = max(SHARD_WINDOWS, 2 * SHARD_VALUES // math.prod(cell.case.shape))
            for is_noise, count in ((False, cell.windows), (True, int(simulated[index]))):
                to_share = min(math.ceil(LEAST_SHARDS / len(cells)), math.ceil(count / SHARD_WINDOWS))
                size = math.ceil(count / max(math.ceil(count / most), to_share))
                shards += [Windows(index, part, is_noise) for part in parallel.ranges(count, size)]
        return shards

    def _affordable(self, budget: Budget) -> int:
        values = max(cell.case.segments * cell.case.bins for cell in self.job.cells)
        return int(np.clip(budget.values / values, budget.least, budget.most))

    def _background(self, peaks: Candidates, shards: Sequence[Windows]) -> Background:
        """Noise is compared with the search by the Hz in which candidates count: the band, widened by their errors."""
        peaks, (low, high), cells = peaks[peaks.passed].loudest_first(), self.job.band, self.job.cells
        scanned = sum(len(cell.bins) / cell.case.segment_duration for cell in cells)
        searched = np.minimum(high - low + 2 * peaks.freq_error[:TAIL_PEAKS], scanned).mean()
        simulated = sum((len(shard.indices) + 0.5) * cells[shard.cell].case.band / 2 for shard in shards)
        return Background(peaks.statistic, sum(len(shard.indices) for shard in shards), float(simulated / searched))

    def _screened(self, found: Candidates) -> Candidates:
        return vetoes.screened(found, self.job.band, self.job.lines).loudest_first()

    def _with_hidden_sources(self, found: Candidates, threshold: float) -> Candidates:
        """Subtract each significant peak that is no line: test its fit, and add the sources that it hid."""
        rows = np.flatnonzero((found.statistic > threshold) & ~found.is_line)
        if not found.has_tracks or not len(rows):
            return found
        rows = rows[np.argsort(found.cell[rows], kind="stable")]
        shards = [CloseLook(found[[row]], threshold) for row in rows.tolist()]
        tables = parallel.stored_map(self.pool, WindowSearcher.look_closely, shards, self.store / "close-looks")
        looks = [Candidates.from_table(table) for table in tables]
        found = found.with_rows(rows, Candidates.joined([look[:1] for look in looks]))
        known, added = np.flatnonzero(found.statistic > threshold), found[:0]
        for row, look in zip(rows, looks, strict=True):
            others = Candidates.joined([found[known[known != row]], added])
            new = clustering.not_explained_by(others, look[1:], self.job.stretches[0].span)
            added = Candidates.joined([added, new])
        return self._screened(Candidates.joined([found, added]))

    def _spectrograms(self, found: Candidates) -> list[Spectrogram]:
        """They are made cell by cell, so that none is read twice."""
        order = np.argsort(found.cell, kind="stable").tolist()
        made = dict(zip(order, self.pool.map(WindowSearcher.spectrogram, [found[[row]] for row in order]), strict=True))
        return [made[row] for row in sorted(made)]

    def _upper_limits(self, sightings: Candidates, scan: Scan) -> Table:
        bands = [self._limit_band(index, sightings, scan) for index in range(len(self.job.cells))]
        given = self.job.settings.injections
        first = self._affordable(INJECTION_BUDGET) if given is None else given
        batch = max(SHARD_WINDOWS, math.ceil(first / math.ceil(LEAST_SHARDS / len(bands))))
        return limits.upper_limits(bands, self._inject, first, batch, self.job.settings)

    def _inject(self, batches: Sequence[limits.Batch]) -> Iterator[limits.Outcome]:
        for record in parallel.stored_map(self.pool, WindowSearcher.inject, batches, self.store / "injections"):
            yield limits.Outcome(**part_of(record, "injections"), populations=part_of(record, "populations"))

    def _limit_band(self, index: int, sightings: Candidates, scan: Scan) -> limits.Band:
        cell, noise = self.job.cells[index], scan.background.statistic
        inside = sightings[sightings.passed & sightings.may_lie_in(cell.case.freq)]
        if len(inside):
            loudest = float(inside.statistic[0])
        else:
            # Any matching candidate would have shown. Without tracks nothing is matched, so it must beat usual noise.
            loudest = float(noise.min() if inside.has_tracks else np.median(noise))
        two_f = TYPICAL_TWO_F if inside.two_f is None else float(inside.two_f.max(initial=max(np.median(noise), 1)))
        zones = self._vetoed_zones(
            index, sightings, two_f, min(max(loudest, np.median(noise)), scan.background.threshold)
        )
        sqrt_sn = float(scan.sqrt_sn[index])
        return limits.Band(cell.case, self.job.epoch, 0, index, sqrt_sn, loudest, two_f, zones)

    def _vetoed_zones(self, index: int, sightings: Candidates, two_f: float, least: float) -> np.ndarray:
        """[zone, (low, high)] Hz in which listed lines, and those louder than `least`, hide a signal of `two_f`."""
        cell = self.job.cells[index]
        lines = sightings[sightings.is_line & (sightings.statistic > least)]
        absorbed = clustering.side_lobe_reach(cell.case.span, clustering.loudness(lines) / two_f)
        reach = np.maximum(np.minimum(absorbed, clustering.LINE_REACH), cell.case.band / 2)  # or its window is taken
        zones = np.column_stack([lines.track_low - reach, lines.track_high + reach])
        if self.job.lines is not None:
            zones = np.concatenate([zones, np.column_stack([self.job.lines["low"], self.job.lines["high"]])])
        low, high = np.array([cell.bins.start, cell.bins.stop]) / cell.case.segment_duration
        return zones[(zones[:, 0] <= high) & (zones[:, 1] >= low)]
