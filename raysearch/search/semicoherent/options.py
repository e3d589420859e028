"""The designs worth considering at one frequency, each with its depth and cost. No table is built for this.

A cell is small, so it is a box along the slopes of the coordinates. Its extents in a metric then count the templates.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw import source
from raysearch.cw.constants import DAY, MAX_ACCELERATION
from raysearch.models.cascade.codebooks import ANTENNA_MISMATCH
from raysearch.search.semicoherent import costs, forecast, tree, wandering
from raysearch.search.semicoherent.design import BROAD_PEAKS, RADIANS_PER_BIN, CellDesign, rungs_between, timeline_for
from raysearch.search.semicoherent.space import Grid, Space, ring_height
from raysearch.search.semicoherent.timeline import Moments, track_metric

LONGEST_BLOCK = 2700.0  # s; the antenna pattern turns by so little that 0.8 % of the power is lost
FEWEST_BLOCKS = 24
BLOCK_DRIFT = 0.5  # bins of a block that the fastest source may drift within it, which loses 1.4 % of its power
ORBIT_DRIFT = 0.5  # of its largest, since an orbit's drift swings; the fastest source then loses 2.8 % on average
CUBIC_CYCLES = 25  # makes an orbit's cubic term within a block count as a drift that loses as much
LONGEST_SEGMENT = 512  # blocks; their sum costs in proportion to their number
FILTER_MISMATCHES = (0.004, 0.008, 0.016, 0.032, 0.064, 0.128)  # on each axis of a cell
MOST_TRACKS = (8000, 80_000)  # of a cell
MOST_HALO = 400  # bins by which a cell's tracks may wander
STEPS = (0.45, 0.55, 0.7, 0.85, 1.0, 1.2)
SAMPLINGS = ((2.4, 1), (3.3, 1), (3.3, 2), (4.6, 2), (6.0, 3))  # a segment's oversampling, and its values to a bin
INNER = (2, 3)  # steps of the tree's groups to one of the tracks
LATTICES = np.array([(step, inner, *sampling) for step, inner, sampling in itertools.product(STEPS, INNER, SAMPLINGS)])
SURVIVORS = np.geomspace(1e-5, 3e-2, 9)
CLIMBERS = (0.003, 0.03)  # with months of data, and with days: there a signal at the threshold gains less from step 4
CLIMBERS_OF_ORBIT = 0.04  # a binary's cells hold few tracks, so the ladder is cheap beside their spectra
TILES = (1024, 2**15)  # bins of the shortest and the longest
TILE_OVER_HALO = 16
CACHED_VALUES = 1.5e6  # of the segments' spectra
MOST_TABLE_BYTES = 3e8
SHIFT_MARGIN = 1.2  # on the shift of a source's mean frequency within a cell, since only a few cells are sampled
TILE_DOPPLER = 0.2  # cycles a segment by which the Doppler shift may differ between a tile's middle and its ends
SAMPLED_CELLS = 12
TRACKS_OF_ALL = 1.8  # the tracks of all cells together, over those of one


class Option(NamedTuple):
    design: CellDesign
    depth: float
    half_way: float  # the rho² at which half of the sources are found
    threshold: float  # expected, of the statistic
    tile_seconds: float  # for one tile of one cell, with its climbers
    batch_seconds: float  # for a ladder that few enter
    table_seconds: float
    table_bytes: float

    @property
    def limited_by_noise(self) -> bool:
        """Whether the threshold sets the depth, and not the first stage."""
        return self.half_way < 1.2 * (self.threshold - 4 * len(self.design.live_stretches))

    @property
    def region_seconds(self) -> float:
        return self.tile_seconds * self.design.tiles * self.design.grid.count


class _Segments(NamedTuple):
    """What follows from the length of a segment."""

    extent: costs.Extent
    filter_metric: np.ndarray
    level_metrics: np.ndarray  # of the tracks, and of a group in the middle of each level below them
    best_frequency: np.ndarray  # times an offset: the Hz by which it moves a track's mean frequency
    wander: np.ndarray  # [segment, column]: and a segment's frequency from that mean
    stiffness: float  # the mismatch for each Hz² of an offset in frequency
    sums: forecast.Sums
    depths: Callable[[tuple[np.ndarray, np.ndarray]], np.ndarray]  # of the logarithms of the cut and the mismatch


def base_block(span: float) -> float:
    """The longest block for data of this span. Every other divides it."""
    return span / max(FEWEST_BLOCKS, math.ceil(span / LONGEST_BLOCK))


def block_for(space: Space, freq: float, width: float = 0) -> float:
    """The longest in which the sources of a region `width` Hz wide keep their frequency, less what they share."""
    ranges, longest = space.ranges(freq), base_block(space.case.span)
    f1dot, f2dot = (max(map(abs, ranges[key])) for key in source.SPIN[1:])
    acceleration = MAX_ACCELERATION
    if space.case.orbit:
        asini, (shared, own) = ranges["asini"][1], space.shared_orbit
        # The shared part is taken out only as a parabola, and at the region's middle frequency.
        left = own + shared * (width / freq / 2 + (1 + CUBIC_CYCLES * freq * asini) ** (-1 / 3))
        acceleration += min(left, asini) * (math.tau / ranges["period"][0]) ** 2 * ORBIT_DRIFT
    drift = freq * acceleration + f1dot + f2dot * space.case.span
    return longest / math.ceil(longest * math.sqrt(drift / BLOCK_DRIFT))


class Options:
    """For regions of `width` Hz at up to `freq`, in a search of `searched` Hz whose coherence ends at `stretch` s."""

    def __init__(
        self, space: Space, freq: float, width: float, searched: float, stretch: float, oversampling: int
    ) -> None:
        self.space, self.freq, self.width, self.stretch, self.oversampling = space, freq, width, stretch, oversampling
        self.timeline = timeline = timeline_for(space, block_for(space, freq, width))
        self._slopes, self._antenna = self._sampled_slopes()
        self._stretch_blocks = round(stretch / timeline.block)
        stretches = int(np.count_nonzero(timeline.stretches(self._stretch_blocks).share))
        self._climbers = _climbers(space, timeline.block)
        self._population = forecast.Population(space, timeline)
        self._forecast = forecast.DepthModel(self._population, self._threshold(searched, stretches), stretches)

    def best(self, most_wander: float = math.inf) -> list[Option]:
        """From the cheapest to the deepest of those whose cells' tracks wander by `most_wander` Hz at most."""
        most = min(LONGEST_SEGMENT, self._stretch_blocks)
        per_e_fold = 9 if self.space.case.orbit else 3.5  # a binary's cost grows as the fourth power of the length
        lengths = np.unique(np.rint(np.geomspace(2, most, 2 + round(per_e_fold * math.log(most / 2)))).astype(int))
        found: list[Option] = []
        for blocks in lengths.tolist():
            segments = self._segments(blocks)
            grids = {
                self._grid(segments, most_wander, *limits)
                for limits in itertools.product(FILTER_MISMATCHES, MOST_TRACKS)
            }
            for grid in sorted(grids, key=lambda grid: (grid.parts, grid.rings)):
                found = self._with_grid(found, segments, grid)
        return found

    def _segments(self, blocks: int) -> _Segments:
        every, timeline = self.timeline.stretches(blocks), self.timeline
        live = Moments(*(column[every.share > 0] for column in every))
        slope, stiffness, count = live.slope, live.metrics[:, 0, 0], len(live.share)
        sizes = [count, *(math.ceil(count / tree.TOP / tree.BRANCHES**level) for level in range(tree.depth_for(count)))]
        parts = [slice((count - size) // 2, (count + size) // 2) for size in sizes]
        best, sums = track_metric(slope, stiffness)[1], self._population.sums(blocks)
        return _Segments(
            extent=costs.Extent(timeline.count, int(np.count_nonzero(timeline.duty)), count, blocks),
            filter_metric=live.filter_metric,
            level_metrics=np.array(
                [track_metric(slope[part], stiffness[part])[0] / live.share[part].sum() for part in parts]
            ),
            best_frequency=best,
            wander=slope[:: 1 + count // 64] - best,
            stiffness=stiffness.sum(),
            sums=sums,
            depths=self._forecast.depths(sums),
        )

    def _with_grid(self, front: list[Option], segments: _Segments, grid: Grid) -> list[Option]:
        """The `front`, improved by every choice of lattices and cuts for this grid. Arrays run over the lattices."""
        extent, sides, block = segments.extent, self._sides(grid), self.timeline.block
        blocks, (step, inner, sampling, fine) = extent.blocks_per_segment, LATTICES.T
        subdivisions = np.rint(sampling * blocks / self.oversampling).clip(1)
        spacing = fine / (block * self.oversampling * subdivisions)  # Hz between templates
        halo = self._wander(segments, sides).sum() / spacing
        beyond = SHIFT_MARGIN * np.abs(sides @ segments.best_frequency).sum(1).max() / 2
        needed = (self.width + 2 * beyond) / spacing + 2
        tiles = np.ceil(needed / self._longest_tile(halo, spacing * blocks * block, extent.segments * fine))
        length = 2 * np.ceil(needed / tiles / 2)

        variances = [self._variances(sides, metric) for metric in segments.level_metrics]
        tracks, rows = _templates(variances[0], step), np.zeros(len(step))
        level_rows = tree.TOP * tracks
        for level, own in enumerate(variances[1:]):
            groups = min(tree.TOP * tree.BRANCHES**level, extent.segments)
            level_rows = np.minimum(level_rows, groups * fine * _templates(own, step / inner))
            rows, level_rows = rows + level_rows, level_rows * tree.BRANCHES

        rungs, fine_bins = rungs_between(self.space, blocks, self._stretch_blocks), fine * (length + 2 * halo)
        per_survivor = costs.survivor(extent) + self._climbers * costs.climber(extent, rungs)
        seconds = costs.tile(extent, fine_bins / subdivisions, fine_bins, tracks, rows, length + halo / 2)
        seconds = seconds + costs.cell(extent, TRACKS_OF_ALL * tracks) / tiles
        seconds = seconds + SURVIVORS[:, None] * tracks * length * per_survivor  # [share, lattice]
        table_seconds = costs.tables(extent, TRACKS_OF_ALL * tracks, rungs)
        table_bytes = TRACKS_OF_ALL * rows * (length + halo) + 5 * extent.segments * fine_bins

        mismatch = self._mismatch(segments, grid, variances, (spacing**2 * segments.stiffness / 12))
        cuts = forecast.cuts(segments.sums, SURVIVORS, grid.sky_step * self.freq)
        if self.space.case.span > BROAD_PEAKS and not self.space.case.sky:
            cuts *= np.interp(blocks * block / 3600, *forecast.SEGMENT_CUTS)
        depths = segments.depths((np.log(cuts)[:, None], np.log(mismatch)))
        shortfall = forecast.BINARY_DEPTH if self.space.case.orbit else 1
        depths *= shortfall
        depths[:, table_bytes > MOST_TABLE_BYTES] = 0

        def option(share: int, n: int) -> Option:
            design = CellDesign(
                space=self.space,
                freq=self.freq,
                block=block,
                oversampling=self.oversampling,
                blocks=blocks,
                grid=grid,
                step=float(step[n]),
                inner=int(inner[n]),
                fine=int(fine[n]),
                subdivisions=int(subdivisions[n]),
                tile=int(length[n]),
                tiles=int(tiles[n]),
                survivors=float(SURVIVORS[share]),
                climbers=self._climbers,
                stretch=self.stretch,
            )
            half_way = self._forecast.half_way(segments.sums, cuts[share] / shortfall**2, mismatch[n])
            cost = seconds[share, n], costs.batch(extent, rungs), table_seconds[n], table_bytes[n]
            return Option(design, depths[share, n], half_way, self._forecast.threshold, *map(float, cost))

        total = np.append(
            [each.region_seconds + each.table_seconds for each in front], seconds * tiles * grid.count + table_seconds
        )
        order = np.argsort(total, kind="stable")
        deepest = np.maximum.accumulate(np.append([each.depth for each in front], depths)[order])
        kept = order[np.diff(deepest, prepend=0) > 0].tolist()
        return [front[row] if row < len(front) else option(*divmod(row - len(front), len(step))) for row in kept]

    def _mismatch(
        self, segments: _Segments, grid: Grid, variances: list[np.ndarray], rounding: np.ndarray
    ) -> np.ndarray:
        """[lattice]: the mean loss of the filter, of the lattices at each level, and of `rounding` frequencies."""
        step, inner, _, fine = LATTICES.T
        loss = (
            self._filter_mismatches(segments, self._sides(grid), grid).sum()
            + rounding
            + _lattice_loss(variances[0], step)
        )
        loss += sum(_lattice_loss(each, step / inner) for each in variances[1:])
        # Each level's shifts are rounded to a fine bin, which loses no more than their variance.
        shifts = np.abs(np.diff([each.sum(1).mean() for each in variances], append=0))
        loss += np.minimum(shifts[:, None], rounding / fine**2).sum(0)
        return loss + 2 * (RADIANS_PER_BIN / self.oversampling) ** 2 / 12

    def _grid(self, segments: _Segments, most_wander: float, mismatch: float, most_tracks: int) -> Grid:
        """The coarsest whose cells lose `mismatch` on each axis, and have neither too many tracks nor too wide ones."""
        axes = len(self.space.axes)
        whole = Grid((1,) * axes, 0 if self.space.case.sky else 2)
        losses = self._filter_mismatches(segments, self._sides(whole), whole)
        parts = np.ceil(np.sqrt(losses[:axes] / mismatch)).clip(1).astype(int).tolist()
        if whole.rings:
            parts.append(Grid.rings_for(whole.sky_step * math.sqrt(mismatch / losses[axes:].mean())))
        metric, spacing = segments.level_metrics[0], 0.5 / (segments.extent.blocks_per_segment * self.timeline.block)
        while True:
            grid = Grid(tuple(parts[:axes]), parts[-1] if whole.rings else 0)
            sides = self._sides(grid)
            wander = self._wander(segments, sides)
            if _templates(self._variances(sides, metric), np.array([0.7]))[0] <= most_tracks and wander.sum() <= min(
                MOST_HALO * spacing, most_wander
            ):
                return grid
            widest = min(int(wander.argmax()), len(parts) - 1)
            parts[widest] = math.ceil(1.2 * parts[widest])

    def _longest_tile(self, halo: np.ndarray, cycles_per_bin: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Long enough for the halo to cost little, and short enough for the segments' spectra to stay in the cache."""
        wanted = np.maximum(np.maximum(TILE_OVER_HALO * halo, CACHED_VALUES / rows), TILES[0])
        doppler = self.space.sweep(self.space.case.span, self.freq, spin_down=False) / self.freq / 2
        return np.minimum(np.minimum(wanted, 2 * TILE_DOPPLER / doppler / cycles_per_bin), TILES[1])

    def _sampled_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """At a few places, the coordinates' slopes [place, axis, column], and the antenna patterns' mismatch [axis].

        The sky's axes come last: east and north, for a cell one radian wide.
        """
        space, basis, small = self.space, self.timeline.basis, 1e-6
        places = space.random_places(streams.generator(0, "semicoherent options"), SAMPLED_CELLS)
        places[:, -1] = (np.arange(SAMPLED_CELLS) + 0.5) / SAMPLED_CELLS
        here = space.sources(places, self.freq)
        steps = [space.sources(places + small * row, self.freq) for row in np.eye(places.shape[1])[:-2]]
        antenna = [0.0] * len(steps)
        if not space.case.sky:
            height = ring_height(here["delta"])
            steps.append(here | {"alpha": here["alpha"] + small / np.cos(here["delta"])})
            steps.append(here | {"delta": here["delta"] + small * height})
            antenna += [ANTENNA_MISMATCH, ANTENNA_MISMATCH * np.mean(height**2)]
        slopes = np.zeros((len(places), len(steps), basis.searched))
        for axis, step in enumerate(steps):
            slopes[:, axis] = (basis.coordinates(step) - basis.coordinates(here))[:, : basis.searched] / small
        return slopes, np.array(antenna)

    def _widths(self, grid: Grid) -> np.ndarray:
        return np.array([*(1 / parts for parts in grid.parts), *[grid.sky_step] * (2 if grid.rings else 0)])

    def _sides(self, grid: Grid) -> np.ndarray:
        """[place, axis, column]: the offsets from one side of a cell to the other."""
        return self._slopes * self._widths(grid)[:, None]

    def _filter_mismatches(self, segments: _Segments, sides: np.ndarray, grid: Grid) -> np.ndarray:
        """[axis]: the mean share of power that a cell's one filter loses."""
        of_phase = np.vecdot(sides @ segments.filter_metric, sides).mean(0).clip(0)
        return (of_phase + self._antenna * self._widths(grid) ** 2) / 12

    @staticmethod
    def _wander(segments: _Segments, sides: np.ndarray) -> np.ndarray:
        """[axis]: Hz by which a track at a cell's side leaves its mean frequency."""
        return np.abs(sides @ segments.wander.T).max((0, 2), initial=0) / 2

    @staticmethod
    def _variances(sides: np.ndarray, metric: np.ndarray) -> np.ndarray:
        """[place, axis]: of a cell's offsets along its principal axes, in radians²."""
        return np.linalg.eigvalsh(sides @ metric @ sides.swapaxes(1, 2)).clip(0) / 12

    def _threshold(self, searched: float, stretches: int) -> float:
        metric = self.timeline.stretches(self._stretch_blocks).metrics.sum(0)
        free = metric - np.outer(metric[0], metric[0]) / metric[0, 0]
        grid = Grid((1,) * len(self.space.axes), 0 if self.space.case.sky else 2)
        extents = np.sqrt(12 * self._variances(self._sides(grid), free)) / forecast.COHERENT_STEP
        trials = np.mean(np.prod(1 + extents, 1)) * (1 + searched * math.sqrt(metric[0, 0]) / forecast.COHERENT_STEP)
        if self.space.case.orbit:
            trials *= wandering.PATHS_PER_STRETCH ** min(stretches - 1, 500)
        return forecast.threshold(grid.count * trials, stretches)


def _climbers(space: Space, block: float) -> float:
    """The share of the survivors that reach the ladder."""
    if space.case.orbit:
        return CLIMBERS_OF_ORBIT
    share = np.exp(np.interp(math.log(space.case.span / DAY), np.log([10, 100]), np.log(CLIMBERS[::-1])))
    return float(share) * math.sqrt(block / base_block(space.case.span))  # short blocks cost more


def _templates(variances: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """[step]: the mean number of lattice points that cover a cell. An axis much shorter than a step needs one."""
    extents = np.sqrt(12 * variances) / steps[:, None, None]
    return np.prod(np.sqrt(1 + extents**2 + 1.6 * extents * np.minimum(extents, 1)), 2).mean(1)


def _lattice_loss(variances: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.minimum(variances, steps[:, None, None] ** 2 / 12).sum(2).mean(1)
