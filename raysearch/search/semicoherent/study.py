"""A whole search, stage by stage."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from raysearch import parallel
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.formats.folder import Table
from raysearch.formats.shard_records import part_of, parts_of
from raysearch.search import limits, recovery, vetoes
from raysearch.search.candidates import Caution, Veto
from raysearch.search.findings import SPECTROGRAMS, Findings
from raysearch.search.semicoherent import ladder, peaks, planner, spectra
from raysearch.search.semicoherent.inspection import NARROW_TRACK, Known
from raysearch.search.semicoherent.job import PlannedJob
from raysearch.search.semicoherent.peaks import PeakTable
from raysearch.search.semicoherent.space import Space
from raysearch.search.semicoherent.worker import STAGES, Again, Batches, LoudPeaks, RegionInjections, RegionWorker
from raysearch.search.significance import TAIL_PEAKS, Background

SHARDS = (96, 4096)  # the fewest, so that workers finish together, and the most: each is a file
SHARD_OVER_READING = 20  # a shard's cost over that of reading its region, which every worker does anew
SHORTEST_SHARD = 0.5  # CPU s
NOTABLE = 0.3  # a peak with a lower p-value gets a close look
MOST_LOOKS = (400, 16)  # in a region and round: of the peaks that count so far, and of vetoed ones
AGAIN_SHARE = 0.5  # of what the plan leaves of a stated budget, for second searches; the rest is for its own error
ROUNDS = 4  # of subtracting sources and searching again
LOUD = 8.0  # times the rho² at which half are found: a louder source can hide others anywhere on the sky
REMAINS = (1e-3, 1e-5)  # the share of a source's 2F that its subtraction may leave under its track, and elsewhere
MOST_SIGHTINGS = 200_000  # rows of candidates and stretches, beyond those that are asked for or notable


@dataclass
class Searched:
    """What is known of one region."""

    peaks: PeakTable
    sqrt_sn: float
    data_time: float
    tensor_products: np.ndarray
    lines: Table = field(default_factory=dict)  # that were turned down, when it was last searched
    cuts: list[np.ndarray] = field(default_factory=list)
    inspected: list[PeakTable] = field(default_factory=list)
    known: tuple[Known, ...] = ()
    loudest: dict[int, float] = field(default_factory=dict)  # the statistic of each tile that has a peak
    out_of_budget: bool = False  # whether tiles that a loud source crosses were searched only once


class PlannedSearch:
    """Each stage keeps its shards in `store`, so running it again costs little."""

    def __init__(self, job: PlannedJob, pool: parallel.Pool, store: parallel.Shards) -> None:
        self.job, self.plan, self.pool, self.store = job, job.plan, pool, store
        self.regions: dict[int, Searched] = {}
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.counts = np.zeros(len(STAGES) - 1, np.int64)
        self.injected: list[np.ndarray] = []  # the stages passed by those near the limit
        self._spare = AGAIN_SHARE * self.plan.unspent if job.settings.budget else math.inf  # CPU s

    def run(self) -> Findings:
        background = self._scan()
        counts = self.counts.copy()
        self._subtract_sources(background)
        found = self._ranked(background.level(NOTABLE))
        upper_limits = self._upper_limits(found, background)
        shown = found[found.passed][:SPECTROGRAMS]
        places = sorted((self._region_of(tile), row) for row, tile in enumerate(shown.cell))
        pictures = self.pool.map(RegionWorker.spectrogram, [(region, shown.source(row)) for region, row in places])
        by_row = dict(zip((row for _, row in places), pictures, strict=True))
        most = max(self.job.settings.keep, MOST_SIGHTINGS // len(self.job.stretches))
        listed = (np.cumsum(found.passed) <= most) | ~found.passed | (found.statistic > background.level(NOTABLE))
        sightings, source = found[listed].sightings()
        data_time = np.mean([each.data_time for each in self.regions.values()])
        present = np.array([case.observation.data_time for case in self.job.stretches])
        return Findings(
            coverage=self.job,
            sightings=sightings,
            source=source,
            background=background,
            limits=upper_limits,
            spectrograms=[by_row[row] for row in sorted(by_row)],
            data_time=data_time * present / present.sum(),
            seconds=dict(self.seconds),
            stages=self._stages(counts, found, background),
        )

    def _shards(self, count: int, seconds: float) -> list[range]:
        """So many batches, which cost `seconds`, in runs."""
        wanted = np.clip(seconds / (SHARD_OVER_READING * self.plan.reading), *SHARDS)
        parts = max(1, min(count, int(wanted), int(seconds / SHORTEST_SHARD)))
        return [range(*ends) for ends in itertools.pairwise(count * part // parts for part in range(parts + 1))]

    def _scan(self) -> Background:
        """Search noise and then the data, in one run of shards so that no worker waits in between."""
        draws, batches = self.plan.noise_batches, int(self.plan.first_batches[-1])
        of_noise = self._shards(draws, max(planner.NOISE_SECONDS, min(draws / batches, 1) * self.plan.seconds))
        shards = [Batches(each, simulated=True) for each in of_noise]
        shards += [Batches(each, simulated=False) for each in self._shards(batches, self.plan.seconds)]
        records = parallel.stored_map(self.pool, RegionWorker.scan, shards, self.store / "batches")
        noise = [part_of(record, "noise") for record in itertools.islice(records, len(of_noise))]
        self._collect(records)
        return self._background(noise, draws, draws / batches)

    def _background(self, parts: Sequence[dict], count: int, ratio: float) -> Background:
        """From `count` batches of noise, which are `ratio` times those of the search."""
        self.seconds["noise_seconds"] = sum(float(part["seconds"]) for part in parts)
        statistic, in_band = (np.concatenate([part[key] for part in parts]) for key in ("statistic", "in_band"))
        ratio /= float(in_band[np.argsort(-statistic)[:TAIL_PEAKS]].mean())
        return Background(statistic, min(count * ladder.FINALISTS, len(statistic)), ratio, is_two_f=True)

    def _collect(self, records: Iterable[Table]) -> None:
        """Add the peaks of shards to their regions'."""
        for name, part in itertools.chain.from_iterable(parts_of(record).items() for record in records):
            design = self.plan.regions[int(name)].design
            found = PeakTable.from_columns(_inner(part, "peaks"), design)
            facts = float(part["sqrt_sn"]), float(part["data_time"]), part["tensor_products"].reshape(6, 6)
            region = self.regions.setdefault(int(name), Searched(found[:0], *facts))
            region.peaks = PeakTable.joined([region.peaks, found])
            region.loudest |= dict(zip(found.cell[::-1].tolist(), found.statistic[::-1].tolist(), strict=True))
            region.lines = _inner(part, "lines")
            region.cuts.append(part["cuts"])
            self.counts += part["counts"]
            for key in ("reading_seconds", "search_seconds"):
                self.seconds[key] += float(part[key])

    def _subtract_sources(self, background: Background) -> None:
        """Look closely at the loudest peaks, subtract the sources among them, and search again where these were."""
        notable, waiting = background.level(NOTABLE), list(self.regions)
        for turn in range(ROUNDS):
            looks = [look for index in waiting if len((look := self._close_look(index, notable, background)).peaks)]
            records = parallel.stored_map(self.pool, RegionWorker.look_closely, looks, self.store / "close-looks")
            new = {
                look.region: self._inspected(look.region, record) for look, record in zip(looks, records, strict=True)
            }
            waiting = [index for index, sources in new.items() if len(sources)]
            if not waiting or turn == ROUNDS - 1:
                return
            shards = [shard for index in waiting for shard in self._again(index, new[index])]
            self._collect(parallel.stored_map(self.pool, RegionWorker.search_again, shards, self.store / "again"))

    def _close_look(self, index: int, notable: float, background: Background) -> LoudPeaks:
        """It takes the region's notable peaks, except what is left of the sources subtracted."""
        region, design = self.regions[index], self.plan.regions[index].design
        found = peaks.merged(region.peaks, design, design.rungs[-1])
        found = found[~self._remains(found, region)]
        loud = found.statistic > notable
        # The loudest vetoed ones may be side peaks of a source. Of the others, those beyond the limit are lines' too.
        chosen = loud & np.where(
            found.passed, np.cumsum(found.passed) <= MOST_LOOKS[0], np.cumsum(~found.passed) <= MOST_LOOKS[1]
        )
        region.peaks = found[~loud]
        return LoudPeaks(index, found[chosen], region.known, notable, background.threshold)

    def _inspected(self, index: int, record: Table) -> PeakTable:
        """Note a close look's peaks, and return those that it subtracted."""
        region, facts = self.regions[index], part_of(record, "facts")
        found = PeakTable.from_columns(part_of(record, "peaks"), self.plan.regions[index].design)
        subtracted, views = facts["subtracted"].astype(bool), facts["views"]
        region.known += tuple(Known.of(found.source(row), views[row]) for row in np.flatnonzero(subtracted).tolist())
        region.inspected.append(found)
        self.seconds["close_look_seconds"] += float(facts["seconds"])
        return found[subtracted]

    def _again(self, index: int, sources: PeakTable) -> Iterator[Again]:
        """A source's own tile is searched again; for a loud one, every tile whose tracks can cross its own.

        If the budget does not pay for those, the tiles with the loudest peaks go first.
        """
        planned, region = self.plan.regions[index], self.regions[index]
        design, first = planned.design, int(self.plan.first_tiles[index])
        middles = np.array([planned.place(tile)[1] for tile in range(design.tiles)])
        along = np.zeros(design.tiles, bool)
        for row in np.flatnonzero(_reaches_all_the_sky(sources, planned)):
            reach = design.space.sweep(design.space.case.span, sources.freq[row]) + planned.tile_width / 2
            along |= np.abs(middles - sources.freq[row]) < max(reach, 2 * MAX_DOPPLER * sources.freq[row])
        everywhere = np.arange(len(planned.cells))[:, None] * design.tiles + np.flatnonzero(along)
        crossed = sorted(everywhere.ravel().tolist(), key=lambda tile: -region.loudest.get(first + tile, 0))
        each_seconds = planned.option.tile_seconds + planned.option.batch_seconds * planned.batches / planned.tiles
        affordable = int(np.clip(self._spare / each_seconds, 0, len(crossed)))
        region.out_of_budget |= affordable < len(crossed)
        tiles = np.union1d(crossed[:affordable], sources.cell - first).astype(int)
        self._spare -= len(tiles) * each_seconds
        region.peaks = region.peaks[~np.isin(region.peaks.cell - first, tiles)]
        batches = np.array_split(tiles, math.ceil(len(tiles) / planned.tiles * planned.batches))
        for part in self._shards(len(batches), len(tiles) * planned.option.tile_seconds):
            yield Again(index, tuple(each.tolist() for each in batches[part.start : part.stop]), region.known)

    def _remains(self, found: PeakTable, region: Searched) -> np.ndarray:
        """Which peaks are so much quieter than a subtracted source that they may be its remains."""
        remains = np.zeros(len(found), bool)
        for sources in (each[each.passed] for each in region.inspected):
            for statistic, low, high in zip(sources.statistic, sources.track_low, sources.track_high, strict=True):
                under = (found.track_low <= high + NARROW_TRACK) & (found.track_high >= low - NARROW_TRACK)
                remains |= found.statistic < statistic * np.where(under, *REMAINS)
        return remains

    def _ranked(self, least: float) -> PeakTable:
        """One row a source, loudest first, and vetoed peaks above `least`. Neighbouring regions may both find one."""
        groups = []
        for design, indices in itertools.groupby(self.regions, lambda index: self.plan.regions[index].design):
            own = [self._of_region(self.regions[index], self.plan.regions[index]) for index in indices]
            found = peaks.merged(PeakTable.joined(own), design, design.rungs[-1])
            regions = np.searchsorted(self.plan.first_tiles, found.cell, "right")
            groups.append(peaks.without_side_peaks(found, design, regions, least))
        found = peaks.merged(PeakTable.joined(groups), design, design.rungs[-1]) if len(groups) > 1 else groups[0]
        found = found.vetoed(~found.may_lie_in(self.job.band), Veto.OUTSIDE_BAND)
        found = found[found.passed | (found.statistic > least)]
        return peaks.one_row_a_line(PeakTable.joined([found, *map(self._lines_of, self.regions)]).loudest_first())

    def _lines_of(self, index: int) -> PeakTable:
        """A region's lines, as vetoed rows."""
        region, planned = self.regions[index], self.plan.regions[index]
        lines = PeakTable.of_lines(region.lines, region.peaks, planned.design, int(self.plan.first_tiles[index]))
        reach = planned.design.space.sweep(planned.design.space.case.span, planned.band[1])
        reach += MAX_DOPPLER * planned.band[1]
        near = (lines.track_low < planned.band[1] + reach) & (lines.track_high > planned.band[0] - reach)
        lines = lines[near & (lines.statistic > planned.option.threshold) & ~self._remains(lines, region)]
        named = vetoes.screened(lines, self.job.band, self.job.lines)
        return lines.replace(veto=named.veto, veto_detail=named.veto_detail)

    def _of_region(self, region: Searched, planned: planner.Region) -> PeakTable:
        looked = PeakTable.joined([region.peaks[:0], *region.inspected])
        # A source explains the side peaks near it, which nobody looked at if they were too quiet to matter.
        both = PeakTable.joined([looked, region.peaks]).loudest_first()
        both = both[~self._remains(both, region)]
        leader = peaks.first_of_each_peak(both.params(), planned.design, planned.design.blocks)
        inspected = np.isin(both.statistic, looked.statistic)
        members = np.bincount(np.where(inspected, np.arange(len(both)), leader), both.members, len(both)).astype(int)
        hides = both.passed & (both.statistic * REMAINS[0] > planned.option.threshold)
        unsearched = both.passed & inspected & _reaches_all_the_sky(both, planned) & region.out_of_budget
        both = both.cautioned(hides, Caution.HIDES_OTHERS).cautioned(unsearched, Caution.OUT_OF_BUDGET)
        return both.replace(members=members)[members > 0]

    def _region_of(self, tile: int) -> int:
        return int(np.searchsorted(self.plan.first_tiles, tile, "right")) - 1

    def _upper_limits(self, found: PeakTable, background: Background) -> Table:
        of_band = itertools.groupby(self.regions, lambda index: self.plan.regions[index].limit)
        self._band_regions = {number: list(indices) for number, indices in of_band}
        bands = [self._limit_band(number, found, background) for number in self._band_regions]
        given = self.job.settings.injections
        first = planner.INJECTIONS if given is None else given
        batch = max(8, math.ceil(first / math.ceil(8 / len(self.regions))))
        return limits.upper_limits(bands, self._inject, first, batch, self.job.settings)

    def _limit_band(self, number: int, found: PeakTable, background: Background) -> limits.Band:
        """A band with no candidate sets its limit against the usual peak of noise."""
        indices, (low, high) = self._band_regions[number], self.plan.edges[number : number + 2].tolist()
        option = self.plan.regions[indices[0]].option
        inside = found.statistic[found.passed & found.may_lie_in((low, high))]
        loudest = float(inside[0] if len(inside) else np.median(background.statistic))
        sqrt_sn = float(np.median([self.regions[index].sqrt_sn for index in indices]))
        power = loudest - 4 * (len(option.design.edges) - 1)
        power = max(power, 1 if option.limited_by_noise else option.half_way)
        case = option.design.space.case.replace(freq=(low, high))
        zones = self._vetoed_zones(found[found.is_line & (found.statistic > min(loudest, background.threshold))], case)
        return limits.Band(case, self.job.epoch, 0, number, sqrt_sn, loudest, power, zones)

    def _vetoed_zones(self, lines: PeakTable, case: Case) -> np.ndarray:
        """[zone, (low, high)] Hz that a source cannot cross. A wide track crosses most lines and is still found."""
        sweep = Space(case).sweep(case.span, case.freq[1])
        zones = np.empty((0, 2))
        if sweep < NARROW_TRACK:
            zones = np.column_stack([lines.track_low - NARROW_TRACK, lines.track_high + NARROW_TRACK])
        if self.job.lines is not None:
            listed = np.column_stack([self.job.lines["low"], self.job.lines["high"]])
            zones = np.concatenate([zones, listed[np.ptp(listed, axis=1) + NARROW_TRACK > sweep / 2]])
        reach = sweep + MAX_DOPPLER * case.freq[1]
        return zones[(zones[:, 0] <= case.freq[1] + reach) & (zones[:, 1] >= case.freq[0] - reach)]

    def _inject(self, batches: Sequence[limits.Batch]) -> Iterator[limits.Outcome]:
        """Every region of a batch's band takes the signals that lie in it."""
        pairs = sorted(
            (index, row) for row, batch in enumerate(batches) for index in self._band_regions[batch.band.cell]
        )
        shards = [
            RegionInjections(
                index, batches[row], self.regions[index].known, tuple(np.median(self.regions[index].cuts, 0))
            )
            for index, row in pairs
        ]
        runs = [
            tuple(shards[part.start : part.stop])
            for part in parallel.ranges(len(shards), math.ceil(len(shards) / SHARDS[1]))
        ]
        records = parallel.stored_map(self.pool, RegionWorker.inject, runs, self.store / "injections")
        parts = collections.defaultdict(list)
        for (_, row), part in zip(
            pairs, (part for record in records for part in parts_of(record).values()), strict=True
        ):
            parts[row].append(part)
            self.seconds["injection_seconds"] += float(part["seconds"])
        for row, batch in enumerate(batches):
            rho, passed = (np.concatenate([part[key] for part in parts[row]]) for key in ("rho", "passed"))
            self.injected.append(passed)
            yield limits.Outcome(rho, passed == len(STAGES), self._populations(batch.band))

    def _populations(self, band: limits.Band) -> dict[str, np.ndarray]:
        """Each source of the band has the noise of its own region."""
        indices, sources = self._band_regions[band.cell], band.population()
        own = np.searchsorted([self.plan.regions[index].band[0] for index in indices], sources["freq"], "right") - 1

        def rho(fixed: dict[str, float]) -> np.ndarray:
            found = np.zeros(len(own))
            for place in np.unique(own):
                region, chosen = self.regions[indices[place]], own == place
                some = {key: column[chosen] for key, column in sources.items()} | fixed
                found[chosen] = spectra.rho_at_unit_depth(region.tensor_products, some) * band.sqrt_sn / region.sqrt_sn
            return np.nan_to_num(found).clip(1e-9)

        return {name: recovery.quantiles(rho(fixed)) for name, fixed in limits.POLARISATIONS.items()}

    def _stages(self, counts: np.ndarray, found: PeakTable, background: Background) -> Table:
        """How many candidates left each stage, and the share of the injections that it lost."""
        passed = np.concatenate([np.empty(0), *self.injected])
        lost = [np.mean(passed == stage) if len(passed) else np.nan for stage in range(len(STAGES))]
        significant = np.count_nonzero(found.passed & (found.statistic > background.threshold))
        names = ["Templates", "Sums of power", "Polarisation and phase", "Ladder", "Vetoes and threshold"]
        return {
            "stage": np.array(names),
            "survivors": np.append(counts, significant),
            "injections_lost": np.array(lost),
        }


def _reaches_all_the_sky(sources: PeakTable, region: planner.Region) -> np.ndarray:
    """Which `sources` have side peaks that can hide another source anywhere."""
    power = sources.statistic - 4 * len(region.design.live_stretches)
    return (power > LOUD * region.option.half_way) | region.design.broad_peaks


def _inner(part: dict[str, np.ndarray], name: str) -> Table:
    return {key.removeprefix(f"{name}/"): column for key, column in part.items() if key.startswith(f"{name}/")}
