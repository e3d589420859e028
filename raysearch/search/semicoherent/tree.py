"""The tree of sums that adds the segments' powers along every track of a cell.

Segments add into groups, and groups into larger ones. Tracks that look alike within a group share its row, so a track
costs a few additions however many segments there are. After demodulation to its centre every cell looks the same, so
one tree serves all cells and frequencies.

Rows are signed bytes in one flat buffer. A row has a value for each frequency bin; an offset within a bin is another
row. A segment has `fine` such rows, which together are its oversampled spectrum.
"""

import math
from typing import NamedTuple

import numpy as np

from raysearch.models import banks
from raysearch.search.semicoherent.timeline import Moments, track_metric

TOP = 6  # rows that a track adds; with fewer, the rows below them outnumber the tracks and leave the cache
BRANCHES = 4  # rows that a group adds; halving their sum keeps the noise at the same level
LANES = 64  # bytes added at a time


class Tree(NamedTuple):
    """Row 0 holds zeros, the segments' rows follow, and then the groups', each before those that it adds."""

    top_rows: np.ndarray  # int32 [track, TOP]
    top_starts: np.ndarray  # uint32 [track, TOP]: where in the buffer the tile's first bin lies for each of them
    group_rows: np.ndarray  # int32 [group row, BRANCHES]
    group_starts: np.ndarray  # uint32 [group row, 1 + BRANCHES]: where it is stored, and where its terms begin
    group_extra: np.ndarray  # int32 [group row]: bins that it needs beyond a tile's
    halo: int  # bins that a segment's rows need on either side of a tile
    first_leaf: int  # where in the buffer the segments' rows begin
    size: int  # of the buffer
    depth: int  # halvings between a segment and the top


def depth_for(segments: int) -> int:
    return max(0, math.ceil(math.log(segments / TOP, BRANCHES) - 1e-9))


def build(tracks: np.ndarray, segments: Moments, fine_bin: float, fine: int, step: float, tile: int) -> Tree:
    """The tree for `tracks` [n, column], offsets from a cell's centre, through `segments` that all hold data.

    A bin is `fine` times `fine_bin` Hz, a tile has at most `tile` bins, and a group's rows lie `step` radians apart.
    """
    builder = _Builder(segments, fine_bin, fine, step)
    everything, depth = np.arange(len(segments.share)), depth_for(len(segments.share))
    edge = np.ones(len(tracks), int)  # a peak is compared with its neighbours
    top_rows, top_shifts = builder.terms(tracks, -edge, edge, everything, TOP, depth)
    rows, shifts, low, high = builder.groups()

    halo = builder.halo
    leaves, first_leaf = len(everything) * fine, tile + 2 * halo + LANES
    lengths = LANES * -(-(tile + high - low) // LANES)
    first_group = LANES * -(-(first_leaf + leaves * (tile + 2 * halo)) // LANES)
    stored = first_group + lengths.cumsum() - lengths
    origins = np.concatenate([[halo], first_leaf + np.arange(leaves) * (tile + 2 * halo) + halo, stored - low])
    starts = np.column_stack([stored, origins[rows] + low[:, None] + shifts])
    return Tree(
        top_rows=top_rows.astype(np.int32),
        top_starts=(origins[top_rows] + top_shifts).astype(np.uint32),
        group_rows=rows.astype(np.int32),
        group_starts=np.where(np.insert(rows, 0, 1, 1) == 0, 0, starts).astype(np.uint32),
        group_extra=(high - low).astype(np.int32),
        halo=halo,
        first_leaf=first_leaf,
        size=int(first_group + lengths.sum() + 2 * LANES),
        depth=depth,
    )


class _Builder:
    """Numbers the rows from the top down. A row is needed from bin `low` to a tile's end plus `high`."""

    def __init__(self, segments: Moments, fine_bin: float, fine: int, step: float) -> None:
        self.slope, self.stiffness, self.share = segments.slope, segments.metrics[:, 0, 0], segments.share
        self.fine_bin, self.fine, self.step = fine_bin, fine, step
        self.next_row, self.halo = 1 + len(self.share) * fine, 1
        self._groups: dict[int, tuple[np.ndarray, ...]] = {}

    def groups(self) -> list[np.ndarray]:
        """For each group row: the rows that it adds, their shifts in bins, and its `low` and `high`."""
        none = (*[np.empty((0, BRANCHES), int)] * 2, *[np.empty(0, int)] * 2)
        tables = [none, *(self._groups[first] for first in sorted(self._groups))]
        return [np.concatenate(column) for column in zip(*tables, strict=True)]

    def terms(
        self, points: np.ndarray, low: np.ndarray, high: np.ndarray, segments: np.ndarray, branches: int, depth: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows [point, branch] whose sum follows each point through `segments`, and their shifts in bins."""
        rows, shifts = np.zeros((2, len(points), branches), int)
        for branch, part in enumerate(np.array_split(segments, min(branches, len(segments)))):
            metric, best = track_metric(self.slope[part], self.stiffness[part])
            shift, within = np.divmod(np.rint(points @ best / self.fine_bin).astype(int), self.fine)
            shifts[:, branch] = shift
            if depth == 0:
                rows[:, branch] = 1 + part[0] * self.fine + within
                self.halo = max(self.halo, int(-(low + shift).min()), int((high + shift).max()))
                continue
            alike, kind = banks.group(points, metric / self.share[part].sum(), self.step)
            used, row = np.unique(kind * self.fine + within, return_inverse=True)
            own = alike[used // self.fine]
            own[:, 0] += used % self.fine * self.fine_bin - own @ best
            own_low, own_high = np.full(len(own), 2**30), np.full(len(own), -(2**30))
            np.minimum.at(own_low, row, low + shift)
            np.maximum.at(own_high, row, high + shift)
            first, self.next_row = self.next_row, self.next_row + len(own)
            self._groups[first] = (*self.terms(own, own_low, own_high, part, BRANCHES, depth - 1), own_low, own_high)
            rows[:, branch] = first + row
        return rows, shifts
