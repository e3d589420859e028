"""From the data's times, the ranges and a budget to a plan: a design for each frequency, and the work cut into parts.

A band has one upper limit. It is cut into regions, each as much data as a worker holds: a part of the band and, if
their Doppler shifts need it, a slab of the cells. A region's tiles are searched
in batches, whose survivors climb the ladder together.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.search.semicoherent import band as bands
from raysearch.search.semicoherent import costs, ladder, slabs
from raysearch.search.semicoherent.design import CellDesign, timeline_for
from raysearch.search.semicoherent.options import Option, Options, base_block, block_for
from raysearch.search.semicoherent.slabs import Slab
from raysearch.search.semicoherent.space import Grid, Space

GROUP_RATIO = 1.1  # of the frequencies that share a design; its cells are then at most a fifth too many
MOST_BYTES = 1.05e9  # of a region's data; with the libraries, the tables and a close look, a worker stays under 2 GB
BLOCK_BYTES = 400  # for each block and detector: the phases, the antenna patterns and the metrics
OVERSAMPLING = (6, 4)  # of the blocks' spectra, and where memory is short; they lose 1.5 and 3.4 % of the power
MOST_SWEEP = 0.75  # of a region's data that Doppler shifts and spin-down may take
CELL_WANDER = 0.1  # of that, for the tracks of one cell: at the end of the data they lie four times as far apart
BATCH_OVER_LADDER = 12  # a batch's cost over the least that its ladder costs
NOISE_SHARE = (0.04, 0.25)  # simulated: where signals end far above the noise, and where its threshold sets the depth
NOISE_FINALISTS = (96, 3000)  # the fewest for a tail fit, and the most that are of use
NOISE_SECONDS = 4.0  # that are worth spending on them in any search
INJECTIONS = 96
INJECTION_SECONDS = 0.04  # a dearer tile is searched only round an injection
PLANNED = 0.85  # of a budget, since a search may cost more than its forecast
LEAST_GAIN = 0.015  # d ln(depth) / d ln(cost), below which the budget is left unspent
MOST_REGIONS = 1_000_000
BASE_MEMORY = 4.5e8  # bytes: Python, the libraries and the tables


@dataclass(frozen=True)
class Region:
    option: Option
    band: tuple[float, float]  # Hz, of the sources
    limit: int  # the number of the band whose upper limit it shares
    cells: Slab
    follows: bool  # whether its data move with the sources, from block to block

    @property
    def design(self) -> CellDesign:
        return self.option.design

    @property
    def tiles(self) -> int:
        """Of all its cells. They count through the frequency fastest."""
        return len(self.cells) * self.design.tiles

    @property
    def batches(self) -> int:
        return min(self.tiles, max(1, round(self.tiles / _batch_tiles(self.option))))

    def batch(self, index: int) -> range:
        return range(index * self.tiles // self.batches, (index + 1) * self.tiles // self.batches)

    def place(self, tile: int) -> tuple[int, float]:
        """A tile's cell, and its middle in Hz."""
        cell, along = divmod(tile, self.design.tiles)
        return int(self.cells[cell]), sum(self.band) / 2 + (along - (self.design.tiles - 1) / 2) * self.tile_width

    def tile_at(self, cell: int, freq: float) -> int:
        along = int((freq - sum(self.band) / 2) / self.tile_width + self.design.tiles / 2)
        return int(self.cells.places_of(cell)) * self.design.tiles + min(max(along, 0), self.design.tiles - 1)

    @property
    def tile_width(self) -> float:
        return self.design.tile * self.design.bin

    @property
    def windows(self) -> bands.Chunks:
        """The data that its tiles read."""
        design, reach = self.design, self.design.tiles * self.tile_width / 2
        windows = bands.windows_following if self.follows else bands.windows_for
        return windows(design.timeline, self.cells.sources(design.space, sum(self.band) / 2), reach)

    @property
    def injected_share(self) -> float:
        """Of a tile, which is searched for an injection."""
        return _injected_share(self.option)


class Group(NamedTuple):
    """Neighbouring bands that share a design."""

    bands: range
    parts: int  # of each band
    spare: float  # Hz that a region may hold beyond its part, if all cells together need more; else 0
    data_bytes: float  # of a region
    reading: float  # CPU s for a region
    slabs: int  # about so many regions for each part
    options: list[Option]


@dataclass(frozen=True)
class WorkPlan:
    """A pure function of the settings and of the data's times."""

    edges: np.ndarray  # Hz, of the bands
    regions: Sequence[Region]
    noise_batches: int
    seconds: float  # of CPU time, expected
    unspent: float  # of the budget
    memory: float  # bytes a worker
    reading: float  # CPU s, the most for a region and its tables

    @functools.cached_property
    def first_batches(self) -> np.ndarray:
        """[region + 1]: batches are numbered through all regions."""
        return np.cumsum([0, *(region.batches for region in self.regions)])

    @functools.cached_property
    def first_tiles(self) -> np.ndarray:
        return np.cumsum([0, *(region.tiles for region in self.regions)])

    @property
    def depth(self) -> float:
        """The median over the regions."""
        return float(np.median([region.option.depth for region in self.regions]))

    def located(self, batch: int) -> tuple[int, range]:
        """A batch's region and tiles."""
        region = int(np.searchsorted(self.first_batches, batch, "right")) - 1
        return region, self.regions[region].batch(batch - int(self.first_batches[region]))


class Planner:
    """Weighs the designs once, and then plans for any budget."""

    def __init__(
        self,
        space: Space,
        band: tuple[float, float],
        band_width: float,
        stretch: float | None,
        injections: int | None,
        noise_finalists: int | None,
    ) -> None:
        self.space, self._noise_finalists = space, noise_finalists
        self._injections = INJECTIONS if injections is None else injections
        self.edges = np.linspace(*band, max(1, round((band[1] - band[0]) / band_width)) + 1).round(9)
        span, block = space.case.span, base_block(space.case.span)
        stretches = math.ceil(span / (stretch or span) - 1e-3)
        self.stretch = block * max(
            2, min(math.ceil(span / block / stretches - 1e-6), math.floor((stretch or span) / block + 0.01))
        )
        _check_period(space, band[1])
        number = np.floor(np.log(self.edges[1:] / self.edges[1]) / math.log(GROUP_RATIO))
        firsts = [*np.unique(number, return_index=True)[1].tolist(), len(number)]
        self._groups = [self._group(range(*ends)) for ends in itertools.pairwise(firsts)]
        if (regions := sum(len(each.bands) * each.parts * each.slabs for each in self._groups)) > MOST_REGIONS:
            raise InputError(f"the search has {regions:,} regions, past the limit of {MOST_REGIONS:,}: narrow the band")
        self._seconds = [np.array([self._cost(group, each) for each in group.options]) for group in self._groups]
        self._gains = [
            np.log([each.depth for each in group.options]) * len(group.bands) / len(number) for group in self._groups
        ]
        self._fixed = costs.START + NOISE_SECONDS + costs.CHECKING_A_DAY * space.case.observation.data_time / DAY

    @property
    def least_seconds(self) -> float:
        return self._total([int(seconds.argmin()) for seconds in self._seconds]) / PLANNED

    def plan(self, budget: float, least_gain: float = LEAST_GAIN) -> WorkPlan:
        """The plan with the highest mean logarithm of depth. Each frequency gains as much from its last second."""
        budget *= PLANNED
        chosen, sated = [int(seconds.argmin()) for seconds in self._seconds], False
        for price in np.geomspace(10, 1e-4, 240) / min(budget, 1e4 * self.least_seconds):
            better = [
                int((gain - price * cost).argmax()) for gain, cost in zip(self._gains, self._seconds, strict=True)
            ]
            if (sated := price * self._total(better) < least_gain) or self._total(better) > budget:
                break
            chosen = better
        for index, seconds in enumerate(() if sated else self._seconds):  # the rest goes where it still fits
            fits = seconds <= seconds[chosen[index]] + max(budget - self._total(chosen), 0)
            chosen[index] = int(np.where(fits, self._gains[index], -np.inf).argmax())
        pairs = [(group, group.options[index]) for group, index in zip(self._groups, chosen, strict=True)]
        regions = [region for pair in pairs for region in self._regions(*pair)]
        memory = max(group.data_bytes + option.table_bytes for group, option in pairs)
        reading = max(group.reading + option.table_seconds for group, option in pairs)
        total, noise = self._total(chosen), self._noise_batches(regions)
        unspent = max(budget / PLANNED - total, 0)
        return WorkPlan(self.edges, regions, noise, total, unspent, BASE_MEMORY + memory, reading)

    def _total(self, chosen: list[int]) -> float:
        return self._fixed + sum(float(seconds[index]) for seconds, index in zip(self._seconds, chosen, strict=True))

    def _cost(self, group: Group, option: Option) -> float:
        """A region is read for the search, and again for its injections."""
        regions, tiles = len(group.bands) * group.parts, option.design.tiles * option.design.grid.count
        search = regions * (
            option.region_seconds + max(group.slabs, tiles / _batch_tiles(option)) * option.batch_seconds
        )
        least_noise = NOISE_FINALISTS[0] / ladder.FINALISTS * min(search, BATCH_OVER_LADDER * option.batch_seconds)
        noise = max(_noise_share(option) * search, least_noise / len(self._groups)) - NOISE_SECONDS / len(self._groups)
        injection = option.tile_seconds * max(_injected_share(option), 0.2) + 1.6 * option.batch_seconds
        reads = regions * group.slabs
        reading = (1 + (self._injections > 0 and (reads > 1 or len(self._groups) > 1))) * reads * group.reading
        return search + max(noise, 0) + len(group.bands) * self._injections * injection + reading + option.table_seconds

    def _noise_batches(self, regions: Sequence[Region]) -> int:
        batches = sum(region.batches for region in regions)
        seconds = sum(
            each.tiles * each.option.tile_seconds + each.batches * each.option.batch_seconds for each in regions
        )
        affordable = np.clip(NOISE_SECONDS / (seconds / batches) * ladder.FINALISTS, *NOISE_FINALISTS)
        least = math.ceil((self._noise_finalists or affordable) / ladder.FINALISTS)
        return max(least, math.ceil(batches * max(_noise_share(region.option) for region in regions)))

    def _regions(self, group: Group, option: Option) -> Iterator[Region]:
        boxes = _slabs(option.design, group.spare)
        for limit in group.bands:
            edges = np.linspace(self.edges[limit], self.edges[limit + 1], group.parts + 1).tolist()
            for part, cells in itertools.product(itertools.pairwise(edges), boxes):
                yield Region(option, part, limit, cells, bool(group.spare))

    def _group(self, members: range) -> Group:
        case, freq, width = self.space.case, float(self.edges[members.stop]), float(self.edges[1] - self.edges[0])
        timeline = timeline_for(self.space, block_for(self.space, freq))
        samples_per_hertz, of_blocks = case.span * len(case.detectors), BLOCK_BYTES * timeline.duty.size
        whole = Slab.whole(Grid((1,) * len(self.space.axes), 0 if case.sky else 8))
        lows, highs = bands.extremes(timeline, whole.sources(self.space, freq))
        sweep = float((highs - lows).max())
        rooms = {each: (MOST_BYTES - of_blocks) / _bytes(each) / samples_per_hertz for each in OVERSAMPLING}  # Hz
        room = rooms[oversampling := OVERSAMPLING[sweep > rooms[OVERSAMPLING[0]] / 2]]
        spare = MOST_SWEEP * room if sweep > MOST_SWEEP * room else 0.0
        if spare and (1 - 4 * CELL_WANDER) * spare * timeline.block < 2 * bands.FOLLOWING_MARGIN:
            raise _too_fast(self.space, freq)
        parts = math.ceil(width / (room - (spare or sweep)))
        options = Options(self.space, freq, width / parts, self.edges[-1] - self.edges[0], self.stretch, oversampling)
        best, held = options.best(CELL_WANDER * spare or math.inf), width / parts + (spare or sweep)
        read = held + (self.space.sweep(bands.CHUNK, freq) if spare else 0)
        data_bytes = of_blocks + held * samples_per_hertz * _bytes(oversampling)
        reading = costs.reading(samples_per_hertz / DAY, read)
        return Group(members, parts, spare, data_bytes, reading, len(_slabs(best[0].design, spare)), best)


def _slabs(design: CellDesign, spare: float) -> list[Slab]:
    """Whose sources each stay within `spare` Hz; all cells together if that is 0."""
    if not spare:
        return [Slab.whole(design.grid)]
    spread = functools.partial(bands.spread, design.timeline)
    if not (found := slabs.fitting(design.space, design.grid, design.freq, spread, spare)):
        raise _too_fast(design.space, design.freq)
    return found


def _too_fast(space: Space, freq: float) -> InputError:
    return InputError(
        f"at {freq:g} Hz the frequency of these sources changes too fast for a worker to hold even one of them over "
        f"{space.case.span / DAY:.0f} days: search less data at a time, with --segments"
    )


def _bytes(oversampling: int) -> int:
    """For each sample: the series as read, less its sources and less its lines, two weights, and the spectra."""
    return 3 * 8 + 2 * 4 + 8 * oversampling


def _batch_tiles(option: Option) -> float:
    return max(1, BATCH_OVER_LADDER * option.batch_seconds / option.tile_seconds)


def _injected_share(option: Option) -> float:
    return min(1, max(INJECTION_SECONDS / option.tile_seconds, 256 / option.design.tile))


def _noise_share(option: Option) -> float:
    return NOISE_SHARE[1] if option.limited_by_noise else NOISE_SHARE[0]


def _check_period(space: Space, freq: float) -> None:
    """The basis takes an orbit's period to first order."""
    if orbit := space.case.orbit:
        (_, asini), (shortest, longest) = orbit["asini"], orbit["period"]
        widest = 2 * shortest**2 / (math.pi * space.case.span) * math.sqrt(0.1 / max(freq * asini, 1e-9))
        if longest - shortest > widest:
            raise InputError(
                f"period spans {longest - shortest:.3g} s, but at {freq:g} Hz and over "
                f"{space.case.span / DAY:.3g} days one search covers {widest:.3g} s at most: search it in parts"
            )
