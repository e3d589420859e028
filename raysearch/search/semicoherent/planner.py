"""From the data's times, the ranges and a budget to a plan: a design for each frequency, and the work cut into parts.

A band has one upper limit. It is cut into regions, each as much data as a worker holds. A region's tiles are searched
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
from raysearch.search.semicoherent import costs, ladder
from raysearch.search.semicoherent.design import CellDesign, timeline_for
from raysearch.search.semicoherent.options import Option, Options, base_block, block_for
from raysearch.search.semicoherent.space import Grid, Space

GROUP_RATIO = 1.1  # of the frequencies that share a design; its cells are then at most a fifth too many
MOST_SAMPLES = 1.25e7  # of a region, all detectors; with their spectra they take 1 GB
OVERSAMPLING = (6, 4)  # of the blocks' spectra, and where memory is short; they lose 1.5 and 3.4 % of the power
MOST_SWEEP = 0.75  # of a region's data that Doppler shifts and spin-down may take
MOST_SLABS = 128  # a run of cells reaches from pole to pole, so more of them narrow its Doppler shifts no further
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
    cells: range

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
        return self.cells[cell], sum(self.band) / 2 + (along - (self.design.tiles - 1) / 2) * self.tile_width

    def tile_at(self, cell: int, freq: float) -> int:
        along = int((freq - sum(self.band) / 2) / self.tile_width + self.design.tiles / 2)
        return (cell - self.cells.start) * self.design.tiles + min(max(along, 0), self.design.tiles - 1)

    @property
    def tile_width(self) -> float:
        return self.design.tile * self.design.bin

    @property
    def windows(self) -> bands.Chunks:
        """The data that its tiles read."""
        design, reach = self.design, self.design.tiles * self.tile_width / 2
        sources = design.space.extreme_sources(design.grid, self.cells, sum(self.band) / 2)
        return bands.windows_for(design.timeline, sources, reach)

    @property
    def injected_share(self) -> float:
        """Of a tile, which is searched for an injection."""
        return _injected_share(self.option)


class Group(NamedTuple):
    """Neighbouring bands that share a design."""

    bands: range
    parts: int  # of each band
    spare: float  # Hz that a region may hold beyond its part, if all cells together need more; else 0
    samples: float  # of a region
    reading: float  # CPU s for a part
    options: list[Option]


@dataclass(frozen=True)
class WorkPlan:
    """A pure function of the settings and of the data's times."""

    edges: np.ndarray  # Hz, of the bands
    regions: Sequence[Region]
    noise_batches: int
    seconds: float  # of CPU time, expected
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
        if (regions := sum(len(each.bands) * each.parts for each in self._groups)) > MOST_REGIONS:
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
        memory = max(group.samples * _bytes(option.design.oversampling) + option.table_bytes for group, option in pairs)
        reading = max(group.reading + option.table_seconds for group, option in pairs)
        return WorkPlan(
            self.edges, regions, self._noise_batches(regions), self._total(chosen), BASE_MEMORY + memory, reading
        )

    def _total(self, chosen: list[int]) -> float:
        return self._fixed + sum(float(seconds[index]) for seconds, index in zip(self._seconds, chosen, strict=True))

    def _cost(self, group: Group, option: Option) -> float:
        """A region is read for the search, and again for its injections."""
        regions, tiles = len(group.bands) * group.parts, option.design.tiles * option.design.grid.count
        search = regions * (option.region_seconds + max(1, tiles / _batch_tiles(option)) * option.batch_seconds)
        least_noise = NOISE_FINALISTS[0] / ladder.FINALISTS * min(search, BATCH_OVER_LADDER * option.batch_seconds)
        noise = max(_noise_share(option) * search, least_noise / len(self._groups)) - NOISE_SECONDS / len(self._groups)
        injection = option.tile_seconds * max(_injected_share(option), 0.2) + 1.6 * option.batch_seconds
        reading = (1 + (self._injections > 0 and (regions > 1 or len(self._groups) > 1))) * regions * group.reading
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
        slabs = self._slabs(group, option.design)
        for limit in group.bands:
            edges = np.linspace(self.edges[limit], self.edges[limit + 1], group.parts + 1).tolist()
            for part, cells in itertools.product(itertools.pairwise(edges), slabs):
                yield Region(option, part, limit, cells)

    def _slabs(self, group: Group, design: CellDesign) -> list[range]:
        """The fewest runs of cells whose sources each stay within the band that a worker can hold."""
        cells, count = design.grid.count, 1
        while True:
            slabs = [range(*ends) for ends in itertools.pairwise((np.arange(count + 1) * cells // count).tolist())]
            if not group.spare or all(
                _sweep(self.space, design.freq, design.grid, each) <= group.spare for each in slabs[:: 1 + count // 8]
            ):
                return slabs
            if count >= min(cells, MOST_SLABS):
                raise InputError(
                    f"at {design.freq:g} Hz the sources sought spread over more than the {group.spare:.2g} Hz "
                    f"that a worker can hold of {self.space.case.span / DAY:.0f} days: search lower frequencies, "
                    "or less data at a time"
                )
            count = min(2 * count, cells)

    def _group(self, members: range) -> Group:
        case, freq, width = self.space.case, float(self.edges[members.stop]), float(self.edges[1] - self.edges[0])
        samples_per_hertz = case.span * len(case.detectors)
        whole = Grid((1,) * len(self.space.axes), 0 if case.sky else 8)
        sweep = _sweep(self.space, freq, whole, range(whole.count))
        room, oversampling, spare = MOST_SAMPLES / samples_per_hertz, OVERSAMPLING[0], 0.0
        if sweep > room / 2:
            room, oversampling = room * _bytes(OVERSAMPLING[0]) / _bytes(OVERSAMPLING[1]), OVERSAMPLING[1]
        if sweep > MOST_SWEEP * room:
            spare = MOST_SWEEP * room
        parts = math.ceil(width / (room - (spare or sweep)))
        held = width / parts + (spare or sweep)
        reading = costs.reading(samples_per_hertz / DAY, held) * (2 * sweep / spare if spare else 1)
        options = Options(self.space, freq, width / parts, self.edges[-1] - self.edges[0], self.stretch, oversampling)
        return Group(
            members, parts, spare, held * samples_per_hertz, reading, options.best(CELL_WANDER * spare or math.inf)
        )


def _bytes(oversampling: int) -> int:
    """For each sample: the series as read, less its sources and less its lines, two weights, and the spectra."""
    return 3 * 8 + 2 * 4 + 8 * oversampling


def _sweep(space: Space, freq: float, grid: Grid, cells: range) -> float:
    """The Hz that a region of these `cells` needs beyond its band."""
    lows, highs = bands.extremes(timeline_for(space, block_for(space, freq)), space.extreme_sources(grid, cells, freq))
    return float((highs - lows).max())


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
