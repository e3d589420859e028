"""Boxes of cells. Where all of a grid's sources spread over more band than a worker holds, each box is read alone."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from raysearch import streams
from raysearch.cw.source import Params
from raysearch.search.semicoherent.space import Grid, Space

CORNERS, INSIDE = 384, 128  # sources that stand for a slab; some then come within 2 % of its largest Doppler shift
SAMPLED = 12  # slabs that stand for all


@dataclass(frozen=True)
class Slab:
    """A sequence of the numbers of cells, in rising order."""

    grid: Grid
    ranges: tuple[range, ...]  # of the parts of each axis; of the sky's patches, by right ascension; and of its rings

    @classmethod
    def whole(cls, grid: Grid) -> Self:
        return cls(grid, tuple(map(range, _sizes(grid))))

    def __len__(self) -> int:
        return math.prod(self._shape)

    def __getitem__(self, place: Any) -> Any:
        """The cell, or cells, at a `place` of the sequence."""
        *along, patch = np.unravel_index(place, self._shape)
        along = [own.start + index for own, index in zip(self.ranges, along, strict=False)]
        return np.ravel_multi_index((*along, _patches(self)[patch]), _sizes(self.grid)[:-1])

    def places_of(self, cells: Any) -> np.ndarray:
        """The inverse of indexing; -1 for cells that lie outside."""
        *along, patch = np.unravel_index(cells, _sizes(self.grid)[:-1])
        along = [index - own.start for own, index in zip(self.ranges, along, strict=False)]
        nearest = np.ravel_multi_index((*along, np.searchsorted(_patches(self), patch)), self._shape, "clip")
        return np.where(self[nearest] == cells, nearest, -1)

    def sources(self, space: Space, freq: float) -> Params:
        """From all over its sky. Most lie at a corner of the other ranges."""
        rng, axes = streams.generator(0, "semicoherent extremes"), len(space.axes)
        places, (low, high) = self.grid.places(self._sample, space.random_places(rng, CORNERS + INSIDE)), self.extent
        shares = np.vstack([space.random_places(rng, CORNERS).round(), space.random_places(rng, INSIDE)])
        places[:, :axes] = (low + (high - low) * shares)[:, :axes]
        return space.sources(places, freq)

    @property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        """The places [axis + 2] of its lowest and its highest corner."""
        return self.grid.places(self._sample, 0).min(0), self.grid.places(self._sample, 1).max(0)

    @property
    def _sample(self) -> np.ndarray:
        """Its first cell, its last, and random ones."""
        places = streams.generator(0, "semicoherent slab").integers(len(self), size=CORNERS + INSIDE - 2)
        return self[np.append([0, len(self) - 1], places)]

    @functools.cached_property
    def _shape(self) -> tuple[int, ...]:
        return *map(len, self.ranges[:-2]), len(_patches(self))


def fitting(space: Space, grid: Grid, freq: float, spread: Callable[[Params], float], most: float) -> list[Slab]:
    """Few slabs that fill the `grid`, and whose sources each `spread` over `most` Hz. None if a cell is too wide."""
    sizes = np.array(_sizes(grid))
    counts = np.ones(len(sizes), int)
    while True:
        slabs = _cut(grid, counts)
        sample = [slabs[row] for row in np.unique(np.linspace(0, len(slabs) - 1, SAMPLED).astype(int))]
        if all(spread(each.sources(space, freq)) <= most for each in sample):
            return slabs
        if (counts == sizes).all():
            return []
        own = [[spread(space.sources(line, freq)) for line in _lines_through(each)] for each in sample]
        widest = np.argmax(np.where(counts < sizes, np.mean(own, 0), -1))
        counts[widest] = min(math.ceil(1.4 * counts[widest]), sizes[widest])


def _cut(grid: Grid, counts: np.ndarray) -> list[Slab]:
    edges = [(np.arange(count + 1) * size // count).tolist() for count, size in zip(counts, _sizes(grid), strict=True)]
    boxes = itertools.product(*(itertools.starmap(range, itertools.pairwise(each)) for each in edges))
    return [slab for slab in (Slab(grid, ranges) for ranges in boxes) if len(slab)]


def _lines_through(slab: Slab) -> np.ndarray:
    """[axis + 2, n, axis + 2]: places along each axis, through the slab's middle."""
    low, high = slab.extent
    return (low + high) / 2 + np.linspace(-0.5, 0.5, 9)[:, None] * np.diag(high - low)[:, None]


def _sizes(grid: Grid) -> tuple[int, ...]:
    return *grid.parts, len(grid.patch_rings), max(grid.rings, 1)


@functools.lru_cache(4)
def _patches(slab: Slab) -> np.ndarray:
    around, rings = slab.ranges[-2:]
    own = slab.grid.patch_rings[around.start : around.stop]
    return around.start + np.flatnonzero((rings.start <= own) & (own < rings.stop))
