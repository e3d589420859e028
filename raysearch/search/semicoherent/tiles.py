"""What the search of a tile is given, wherever it then runs."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from raysearch.cw import geometry
from raysearch.search.semicoherent import tree
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.spectra import BlockSpectra

AMPLITUDE_LEVELS = 12.0  # of a byte, for the deviation of noise in either part of Fa or Fb
SUM_LEVELS = 13.0  # and in a track's sum, which leaves room for ten deviations
WEAKEST_TWO_F = 150.0  # that must fit into a byte; with few segments it is many deviations
PHASED = (0.25, 0.025)  # the shares of the survivors that reach step 4, and its second look
FEWEST_SURVIVORS = 16


class CellTables(NamedTuple):
    """What the tiles of a cell share."""

    tracks: np.ndarray
    groups: np.ndarray
    patterns: np.ndarray  # float32 [block, detector, 2], scaled so that noise has `AMPLITUDE_LEVELS`
    antenna: np.ndarray  # [segment, 2, 2]: the covariance of Fa and Fb in noise

    @classmethod
    def of(cls, bank: CellBank, spectra: BlockSpectra, index: int) -> CellTables:
        design, timeline, tracks = bank.design, spectra.timeline, bank.tracks_in(index)
        middle = design.space.sources(design.grid.places(np.array([index]), 0.5), design.freq)
        coefficients = geometry.antenna_coefficients(middle["alpha"][0], middle["delta"][0]).astype(np.float32)
        patterns = (spectra.blocks.tensor.reshape(-1, 6) @ coefficients.T).reshape(timeline.count, -1, 2)
        patterns *= AMPLITUDE_LEVELS * math.sqrt(4 * len(bank.live) / max(float((patterns**2).sum()), 1e-20))
        by_segment = np.pad(patterns, ((0, -timeline.count % design.blocks), (0, 0), (0, 0)))
        by_segment = by_segment.reshape(-1, design.blocks * patterns.shape[1], 2)[bank.live].astype(float)
        return cls(tracks, bank.groups_for(tracks), patterns, by_segment.swapaxes(1, 2) @ by_segment)

    @property
    def deviation(self) -> float:
        """Of the summed power in noise."""
        return math.sqrt((self.antenna**2).sum())

    def offsets(self, scale: float) -> np.ndarray:
        """[segment]: what takes the mean off `scale` times the power. The quarter makes up for rounding down."""
        return (0.25 - scale * np.trace(self.antenna, axis1=1, axis2=2)).astype(np.float32)


class Quota(NamedTuple):
    """How many of a tile's templates go on."""

    templates: int
    survivors: int  # of the sums
    later: tuple[int, ...]  # into each look of step 4, and then to the ladder


class Aim(NamedTuple):
    """How the blocks are turned into the bytes of one tile."""

    first_bins: np.ndarray  # [block, detector]
    cycles: np.ndarray  # float32 [block, detector]
    scale: float  # of a segment's power
    cut: int  # below which no sum survives


class TileLayout:
    """Frequencies count in fine bins from a tile's middle. Each is a step within a bin of the blocks' spectra."""

    def __init__(self, bank: CellBank, share: float = 1) -> None:
        """For the middle `share` of each tile."""
        self.bank, design = bank, bank.design
        self.length = 2 * math.ceil(share * design.tile / 2)
        steps, width = design.subdivisions, self.length + 2 * bank.tree.halo
        reach = design.fine * width // 2
        coarse, step = np.divmod(np.arange(-reach, reach) + steps // 2, steps)
        self._lowest, self.bins = int(coarse[0]), 8 * math.ceil((coarse[-1] - coarse[0] + 1) / 8)  # whole vectors
        self.places = (step * self.bins + coarse - coarse[0]).astype(np.uint32)
        self.order = np.ascontiguousarray(self.places.reshape(width, design.fine).T)

        self._from_middle = math.tau * (np.arange(design.blocks) - (design.blocks - 1) / 2) / design.oversampling
        self._between = (steps % 2 - 1) / (2 * steps)  # of a bin: an even number of steps has none in the middle
        angle = np.outer(self._from_middle, self._lowest + np.arange(self.bins) + self._between)
        self.twiddles = np.stack([np.cos(angle), -np.sin(angle)], 1).astype(np.float32)
        self.full = 0.6 * 63 * tree.TOP if bank.tree.depth else 127  # from this sum on, bytes may have overflowed

    def angles(self, count: int) -> np.ndarray:
        """[step, block] radians by which each of the first `count` steps turns a segment's blocks."""
        steps = self.bank.design.subdivisions
        return np.outer((np.arange(count) - (steps - 1) / 2) / steps, self._from_middle)

    def quota(self, tracks: int) -> Quota:
        design, templates = self.bank.design, tracks * self.length
        least = design.least_finalists * self.length / design.tile
        survivors = round(max(FEWEST_SURVIVORS, design.survivors * templates, 2 * least))
        climbers = math.ceil(max(design.climbers * survivors, least))
        phased = [max(2 * climbers, round(share * survivors)) for share in PHASED[: len(self.bank.neighbours)]]
        return Quota(templates, survivors, (*phased, climbers))

    def aim(self, spectra: BlockSpectra, cell: CellTables, centre: np.ndarray, keep: int) -> Aim:
        """At the tile round the point `centre`, of which about `keep` peaks are wanted."""
        cycles, bins = spectra.timeline.phase @ centre, spectra.timeline.slope @ centre / spectra.bin
        levels = min(SUM_LEVELS, 127 * math.sqrt(8 * len(self.bank.live)) / WEAKEST_TWO_F)
        return Aim(
            first_bins=np.rint(bins + self._between).astype(np.int64) + self._lowest,
            cycles=(cycles - np.rint(cycles)).astype(np.float32),
            scale=levels * 2**self.bank.tree.depth / max(cell.deviation, 1),
            # The power's tail is heavier than a Gaussian's, so this cut starts below the final one.
            cut=max(1, round(levels * -ndtri(min(0.3, 3 * keep / (len(cell.tracks) * self.length))))),
        )
