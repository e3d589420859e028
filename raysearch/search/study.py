"""A whole search: its shards, and the tables made from their results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from raysearch import parallel
from raysearch.cw.case import Case
from raysearch.formats.folder import Table, join_tables
from raysearch.search import candidates, coherent, limits, vetoes
from raysearch.search.candidates import rows
from raysearch.search.worker import Injections, Job, Searcher, Windows
from raysearch.studies import thresholds

LEAST_NOISE = 0.5  # simulated, as a share of the data searched
LEAST_SHARDS = 8  # of each kind, so that a narrow band is shared among workers too
SHARD_VALUES = 2**22
# How many windows are affordable: a budget of segments times bins, which a window's cost follows, and limits.
NOISE_BUDGET = (4e6, 300, 2000)
INJECTION_BUDGET = (1.5e6, 96, 384)
SIGNIFICANT = 0.01  # a p-value
SHARPENED = 20  # at most so many significant candidates get exact parameters
OUTSIDE = "outside the band"
_FACTS = ("cell", "sqrt_sn", "data_time", "reading_seconds", "search_seconds")


@dataclass(frozen=True)
class Findings:
    """Tables of peaks are sorted from loud to quiet, with parameters at the start of the data."""

    sightings: Table  # a row for each source in each stretch, vetoed or not; `source` is its loudest row
    cells: Table  # a row a cell: `sqrt_sn` and `data_time`
    noise: np.ndarray  # the statistic of the candidates in simulated noise
    noise_windows: int
    noise_ratio: float  # how many such searches that noise makes up
    seconds: dict[str, float]  # of CPU time

    def p_values(self, statistic: np.ndarray) -> Table:
        return candidates.p_values(statistic, self.noise, self.noise_windows, self.noise_ratio)


@dataclass(frozen=True)
class Study:
    """Each method keeps its shards in `store`, so calling it again costs little."""

    job: Job
    pool: parallel.Pool  # of `Searcher`s
    store: parallel.Shards

    @property
    def band(self) -> tuple[float, float]:
        return self.job.cells[0].case.freq[0], self.job.cells[-1].case.freq[1]

    @property
    def stretches(self) -> list[Case]:
        return list({cell.stretch: cell.case for cell in self.job.cells}.values())

    def search(self, noise_windows: int | None = None) -> Findings:
        """Search the data, and about `noise_windows` windows of noise spread over the cells by their widths."""
        shards = self._window_shards(noise_windows or self._affordable(*NOISE_BUDGET))
        tables = list(parallel.stored_map(self.pool, Searcher.search, shards, self.store / "windows"))
        facts = {key: np.array([table[key][0] for table in tables]) for key in _FACTS}
        tables = [{key: column[1:] for key, column in table.items()} for table in tables]
        once = np.unique(facts["cell"], return_index=True)[1]
        real = join_tables([table for table, shard in zip(tables, shards, strict=True) if not shard.simulated])
        simulated = [(table, shard) for table, shard in zip(tables, shards, strict=True) if shard.simulated]
        noise_band = sum((len(s.indices) + 0.5) * self.job.cells[s.cell].case.band / 2 for _, s in simulated)
        findings = Findings(
            sightings=self._sightings(real),
            cells={key: facts[key][once] for key in ("sqrt_sn", "data_time")},
            noise=np.concatenate([table["statistic"][table["reason"] == ""] for table, _ in simulated]),
            noise_windows=sum(len(shard.indices) for _, shard in simulated),
            noise_ratio=noise_band / self._searched_band(tracked=candidates.has_tracks(real)),
            seconds={key: float(facts[key].sum()) for key in ("reading_seconds", "search_seconds")},
        )
        return replace(findings, sightings=self._sharpened(findings))

    def upper_limits(self, findings: Findings, injections: int | None = None) -> Table:
        """For each band, the h0 at which 90 % of signals would be louder than its loudest candidate.

        Signals go into the band's most sensitive stretch. A limit is NaN where lines leave none.
        """
        bands = 1 + self.job.cells[-1].band
        count = self._affordable(*INJECTION_BUDGET) if injections is None else injections
        reach = (findings.cells["data_time"] / findings.cells["sqrt_sn"] ** 2).reshape(-1, bands)
        chosen = reach.argmax(0) * bands + np.arange(bands)
        loudest = [self._loudest(findings, self.job.cells[cell].case.freq) for cell in chosen]
        avoided = [self._lines_near(findings.sightings, cell) for cell in chosen]
        parts = parallel.ranges(count, max(len(limits.LADDER), math.ceil(count / math.ceil(LEAST_SHARDS / bands))))
        shards = [
            Injections(int(cell), part, two_f, lines)
            for cell, (_, two_f), lines in zip(chosen, loudest, avoided, strict=True)
            for part in parts
        ]
        tables = parallel.stored_map(self.pool, Searcher.inject, shards, self.store / "injections")
        results = []
        for cell, (statistic, _), lines in zip(chosen, loudest, avoided, strict=True):
            own = [next(tables) for _ in parts]
            results.append(self._limit(cell, own, statistic, lines, findings.cells["sqrt_sn"][cell]))
        list(tables)  # lets the progress bar finish
        return {key: np.array([row[key] for row in results]) for key in results[0]}

    def _limit(self, cell: int, tables: list[Table], loudest: float, lines: np.ndarray, sqrt_sn: float) -> dict:
        low, high = self.job.cells[cell].case.freq
        injected = join_tables(tables) if tables else {"rung": np.empty(0)}
        depth = limits.depth_reached(injected, thresholds.Threshold(loudest, np.full(thresholds.DRAWS, loudest), ""))
        depths = np.array([depth.value, depth.high, depth.low] if depth else [np.nan] * 3)
        freq = np.linspace(low, high, 1000)[:, None]
        return {
            "freq_low": low,
            "freq_high": high,
            **dict(zip(("h0", "h0_low", "h0_high"), sqrt_sn / depths, strict=True)),
            "depth": depths[0],
            "sqrt_sn": sqrt_sn,
            "loudest": loudest,
            "stretch": self.job.cells[cell].stretch,
            "injections": len(injected["rung"]),
            "excluded": ((lines[:, 0] <= freq) & (freq <= lines[:, 1])).any(1).mean(),
        }

    def _affordable(self, budget: float, least: int, most: int) -> int:
        values = max(cell.case.segments * cell.case.bins for cell in self.job.cells)
        return int(np.clip(budget / values, least, most))

    def _window_shards(self, noise_windows: int) -> list[Windows]:
        cells = self.job.cells
        steps = np.array([2 * (cell.case.freq[1] - cell.case.freq[0]) / cell.case.band for cell in cells])
        simulated = np.ceil(steps * max(LEAST_NOISE, noise_windows / steps.sum())).astype(int)
        parts, shards = math.ceil(LEAST_SHARDS / len(cells)), []
        for index, cell in enumerate(cells):
            most = max(16, 2 * SHARD_VALUES // math.prod(cell.case.shape))
            for is_noise, count in ((False, cell.windows), (True, int(simulated[index]))):
                size = math.ceil(count / max(math.ceil(count / most), min(parts, math.ceil(count / 16))))
                shards += [Windows(index, part, is_noise) for part in parallel.ranges(count, size)]
        return shards

    def _searched_band(self, *, tracked: bool) -> float:
        """The Hz in which candidates count, summed over stretches."""
        (low, high), total = self.band, 0.0
        for stretch, case in enumerate(self.stretches):
            scanned = sum(len(cell.bins) for cell in self.job.cells if cell.stretch == stretch) / case.segment_duration
            total += min(high - low + 2 * candidates.band_slack(case, high, tracked=tracked), scanned)
        return total

    def _sightings(self, peaks: Table) -> Table:
        """Cluster each stretch's peaks, give reasons to those that cannot count, and match the stretches."""
        stretches, (low, high), tables = self.stretches, self.band, []
        peaks["stretch"] = np.array([cell.stretch for cell in self.job.cells])[peaks["cell"]]
        peaks = {key: column for key, column in peaks.items() if key not in _FACTS[1:]}
        for stretch, case in enumerate(stretches):
            found = candidates.cluster(rows(peaks, peaks["stretch"] == stretch), case.span)
            found = candidates.moved(found, self.job.epoch - case.start)
            if self.job.lines is not None:
                listed = vetoes.known_lines(found, self.job.lines)
                found["reason"] = np.where(listed == "", found["reason"], listed)
            slack = candidates.band_slack(case, high, tracked=candidates.has_tracks(found))
            outside = (found["freq"] < low - slack) | (found["freq"] > high + slack)
            tables.append(found | {"reason": np.where(outside & (found["reason"] == ""), OUTSIDE, found["reason"])})
        found = join_tables(tables)
        found = rows(found, np.argsort(-found["statistic"], kind="stable"))
        found["source"], passed = np.arange(len(found["freq"])), np.flatnonzero(found["reason"] == "")
        found["source"][passed] = passed[candidates.match(rows(found, passed), stretches, self.job.epoch)]
        return found

    def _sharpened(self, findings: Findings) -> Table:
        """The sightings, in which each significant source has the parameters that fit all its stretches best."""
        seen = {key: column.copy() for key, column in findings.sightings.items()}
        significant = findings.p_values(seen["statistic"])["p_value"] < SIGNIFICANT
        leaders = np.flatnonzero(significant & (seen["reason"] == "") & (seen["source"] == np.arange(len(significant))))
        if "two_f" not in seen or not len(leaders):
            return seen
        members = np.flatnonzero(significant & np.isin(seen["source"], leaders[:SHARPENED]))
        members = members[np.argsort(seen["cell"][members], kind="stable")]
        places = [(int(seen["cell"][row]), seen["low"][row], seen["high"][row]) for row in members]
        excerpts = dict(zip(members, self.pool.map(Searcher.excerpt, places), strict=True))
        for leader in leaders[:SHARPENED]:
            sighted = np.sort(members[seen["source"][members] == leader])
            own = [excerpts[row] for row in sighted]
            guess = coherent.common_guess([each.case for each in own], rows(seen, sighted), self.job.epoch)
            for key, value in coherent.sharpened(own, guess, self.job.epoch).items():
                seen[key][leader] = value
        return seen

    def _loudest(self, findings: Findings, band: Sequence[float]) -> tuple[float, float]:
        """The statistic and 2F of a band's loudest candidate; if it has none, those of a usual peak."""
        found = findings.sightings
        freq = np.clip(found["freq"], *self.band)
        inside = np.flatnonzero((found["reason"] == "") & (band[0] <= freq) & (freq <= band[1]))
        two_f = found.get("two_f", np.full(len(freq), limits.TYPICAL_TWO_F))
        if not len(inside):
            return float(np.median(findings.noise)), float(two_f.min())
        return float(found["statistic"][inside[0]]), float(two_f[inside[0]])

    def _lines_near(self, found: Table, index: int) -> np.ndarray:
        """[n, (low, high)] Hz in which a line would hide or veto a signal of this cell."""
        cell = self.job.cells[index]
        lines = rows(found, (found["stretch"] == cell.stretch) & (found["reason"] != "") & (found["reason"] != OUTSIDE))
        zones = np.column_stack([lines["low"] - cell.case.band / 2, lines["high"] + cell.case.band / 2])
        if self.job.lines is not None:
            zones = np.concatenate([zones, np.column_stack([self.job.lines["low"], self.job.lines["high"]])])
        low, high = cell.bins.start / cell.case.segment_duration, cell.bins.stop / cell.case.segment_duration
        return zones[(zones[:, 0] <= high) & (zones[:, 1] >= low)]
