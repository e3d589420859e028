"""How one range of frequencies is searched. The planner chooses these numbers; all tables follow from them."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from raysearch.cw.constants import DAY
from raysearch.search.semicoherent.space import Grid, Space
from raysearch.search.semicoherent.timeline import Timeline

RADIANS_PER_BIN = math.pi / math.sqrt(3)  # of root-mean-square phase, for an error of one cycle a segment
COHERENCE_GROWTH = 2.5  # a rung; the errors grow by up to its square, which a few hundred codewords still cover
BROAD_PEAKS = 30 * DAY
SOURCE_SPACING = 2e-3  # Hz for each finalist, at the most
FIRST_RUNG = 3  # segments; the products of neighbours have already fixed the phase over so many
FIRST_RUNG_OF_ORBIT = 8  # an error in an orbit repeats instead of growing, so few codewords still cover it


@dataclass(frozen=True)
class CellDesign:
    """A step is in radians of root-mean-square phase: a lattice loses its square over 12 on each axis."""

    space: Space
    freq: float  # Hz, the highest that it serves
    block: float  # s
    oversampling: int  # of a block's spectrum
    blocks: int  # a segment
    grid: Grid
    step: float  # between tracks
    inner: int  # steps of the tree's groups to one of those
    fine: int  # values of a segment's spectrum to one frequency bin of the templates
    subdivisions: int  # of a bin of a block's spectrum
    tile: int  # frequency bins searched at a time; even
    tiles: int  # of each cell in a region
    survivors: float  # the share of templates that leave the tree
    climbers: float  # the share of those that reach the ladder
    stretch: float  # s for which the last rung is coherent; whole blocks

    @property
    def timeline(self) -> Timeline:
        return timeline_for(self.space, self.block)

    @property
    def segment(self) -> float:
        return self.blocks * self.block

    @property
    def fine_bin(self) -> float:
        """Hz between the values of a segment's spectrum."""
        return 1 / (self.block * self.oversampling * self.subdivisions)

    @property
    def bin(self) -> float:
        """Hz between templates."""
        return self.fine * self.fine_bin

    @property
    def broad_peaks(self) -> bool:
        """Whether the data are so short that a source has peaks nearly as loud as its own all over the sky."""
        return self.space.case.span < BROAD_PEAKS

    @property
    def least_finalists(self) -> float:
        """Of a tile. Where the cells are few, they must still leave room for many sources."""
        return self.tile * self.bin / (SOURCE_SPACING * self.grid.count)

    @property
    def rungs(self) -> list[int]:
        """The blocks that each rung of the ladder joins coherently."""
        return rungs_between(self.space, self.blocks, round(self.stretch / self.block))

    @property
    def wanders(self) -> bool:
        """Whether the frequency may move between stretches."""
        return bool(self.space.case.orbit) and len(self.live_stretches) > 1

    @property
    def live_stretches(self) -> np.ndarray:
        """The numbers of the stretches that hold data."""
        return np.flatnonzero(self.timeline.stretches(self.rungs[-1]).share)

    def shared_drift(self, freq: float) -> np.ndarray | None:
        """[block, detector] Hz/s: what the orbit does to all sources near `freq` alike. None for stars alone."""
        if not (orbit := (basis := self.timeline.basis).orbit):
            return None
        minus_sine = self.timeline.phase[..., basis.spins]
        return -freq * self.space.shared_orbit[0] * (math.tau / orbit[0]) ** 2 * minus_sine

    @property
    def edges(self) -> np.ndarray:
        """Their starts, and the end of the data, in s after its start."""
        return np.append(self.live_stretches * self.stretch, self.space.case.span)


def rungs_between(space: Space, segment: int, stretch: int) -> list[int]:
    """Lengths in equal ratios from a few segments to a stretch, and that once more to polish."""
    first = min((FIRST_RUNG_OF_ORBIT if space.case.orbit else FIRST_RUNG) * segment, stretch)
    steps = math.ceil(math.log(stretch / first, COHERENCE_GROWTH) - 0.2)
    return [*np.rint(np.geomspace(stretch, first, steps + 1)[::-1]).astype(int).tolist(), stretch]


@functools.lru_cache(2)
def timeline_for(space: Space, block: float) -> Timeline:
    return Timeline(space.basis, block)
