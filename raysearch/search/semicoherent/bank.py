"""The tracks that cover a cell, and the tables that serve every cell of a design."""

import math
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw.source import Source
from raysearch.models import banks
from raysearch.models.cascade import codebooks
from raysearch.search.semicoherent import kernels, tree
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.timeline import Moments, track_metric

DRAWS_PER_TRACK = 5  # a place that is left without a track has one next door
FIRST_DRAWS = 20_000
ERROR_DRAWS = 8000
OUTLINE_DRAWS = (96, 256)  # at a cell's corners; and on its edges and faces, which bulge in a large part of the sky
OUTLINE_SIDES = 48  # directions in which its extent is taken
OUTLINE_MARGIN = 0.35  # steps; just enough for the tracks nearest to a cell's edge
REMEMBERED_TRACKS = 2**18  # of all cells together; a small search returns to each cell many times
TREE_SCATTER = 0.3  # radians on each axis by which noise, and the tree's own rounding, move a peak
NEIGHBOUR_SCATTER = 0.25  # and the phase from one segment to the next
NEIGHBOUR_CODEWORDS = (96, 768)  # for many survivors, and then for the best of them
NEIGHBOUR_CODEWORDS_OF_ORBIT = (40, 200)  # its errors lie in two or three dimensions
FEWEST_NEIGHBOURS = 3
STRAY = 0.45  # the deviation of the logarithm of a factor on the errors: noise leaves them a long tail


class Neighbours(NamedTuple):
    """Codewords for the phase from each segment to the next. The frequency needs none: it is their sum's angle."""

    advances: np.ndarray  # float32 [segment, column]; times an offset, the cycles since the segment before
    offsets: np.ndarray  # [codeword, column]
    filters: np.ndarray  # float32 [(real, imaginary) x codeword, segment x (real, imaginary)]
    interval: float  # s, the mean between neighbours


class CellBank:
    """A pure function of the design. An offset is a source's searched coordinates less those of its cell's centre."""

    def __init__(self, design: CellDesign) -> None:
        self.design, self.basis = design, design.timeline.basis
        self._rng = streams.generator(0, "semicoherent bank")
        every = design.timeline.stretches(design.blocks)
        self.live = np.flatnonzero(every.share > 0)  # the segments that hold data
        self.segments = segments = Moments(*(column[self.live] for column in every))
        self.metric, self.best_frequency = track_metric(segments.slope, segments.metrics[:, 0, 0])

        sample, self.tracks, nearest = self._cover()
        inner = design.step / design.inner
        self.tree = tree.build(self.tracks, segments, design.fine_bin, design.fine, inner, design.tile)
        self._resolved = self._resolved_axes()
        self._on_axes = (self.tracks @ self._resolved).astype(np.float32)
        self._outline = _outline(len(design.grid.parts) + 2, self._rng)
        self._sides = self._rng.standard_normal((self._resolved.shape[1], OUTLINE_SIDES))
        self._tracks_of_cells: dict[int, np.ndarray] = {}

        # Noise cannot move a peak far along an axis that the data do not see, since the bank ends.
        self.prior_metric = np.diag(np.append(0, 1 / (sample[:, 1:].var(0) + 1e-60)))
        errors = (sample - self.tracks[nearest])[:ERROR_DRAWS]
        errors[:, 0] += self._rng.uniform(-0.5, 0.5, len(errors)) * design.bin - errors @ self.best_frequency
        seen_by = (segments.slope.T * segments.metrics[:, 0, 0]) @ segments.slope
        errors = codebooks.scattered(errors, seen_by + self.prior_metric, TREE_SCATTER, self._rng)
        self.neighbours: list[Neighbours] = []
        adjacent = np.diff(self.live, prepend=-2) == 1
        sizes = NEIGHBOUR_CODEWORDS_OF_ORBIT if self.basis.orbit else NEIGHBOUR_CODEWORDS
        for index, codewords in enumerate(sizes if adjacent.sum() >= FEWEST_NEIGHBOURS else ()):
            found, errors = self._neighbours(with_strays(errors, self._rng) if index else errors, adjacent, codewords)
            self.neighbours.append(found)
        self.errors = errors  # with which candidates reach the ladder

    def centres(self, cells: np.ndarray, freq: np.ndarray | float) -> np.ndarray:
        """The points [n, column] in the middle of `cells`, for sources at `freq`."""
        return self.basis.coordinates(self.design.space.sources(self.design.grid.places(cells, 0.5), freq))

    def seen_at(self, params: Source, cell: int) -> float:
        """The frequency, along its `cell`'s tiles, at which a source's sum peaks."""
        offset = (self.basis.coordinates(params) - self.centres(np.array([cell]), params["freq"]))[0]
        return params["freq"] + float(offset[: self.basis.searched] @ self.best_frequency)

    def tracks_in(self, cell: int) -> np.ndarray:
        """The tracks that a cell needs. Most need only a part, since the data see the sky foreshortened."""
        if not self._resolved.shape[1]:
            return np.arange(len(self.tracks))
        if (tracks := self._tracks_of_cells.get(cell)) is None:
            tracks = self._within_outline(cell)
            if len(self._tracks_of_cells) * len(self.tracks) < REMEMBERED_TRACKS:
                self._tracks_of_cells[cell] = tracks
        return tracks

    def groups_for(self, tracks: np.ndarray) -> np.ndarray:
        return kernels.groups_needed(self.tree, tracks, 1 + len(self.live) * self.design.fine)

    def _within_outline(self, cell: int) -> np.ndarray:
        count = len(self._outline)
        outline = self._offsets(np.full(count, cell), self._outline, np.resize([-0.5, 0.5], count)) @ self._resolved
        spread, axes = np.linalg.eigh(np.atleast_2d(np.cov(outline.T)))
        sides = np.column_stack([axes, axes / np.sqrt(spread + self.design.step**2) @ self._sides])
        sides /= np.linalg.norm(sides, axis=0)
        low, high = (outline @ sides).min(0), (outline @ sides).max(0)
        beyond = np.abs(self._on_axes @ sides.astype(np.float32) - np.float32((low + high) / 2))
        beyond = (beyond - np.float32((high - low) / 2)).max(1)
        return np.flatnonzero(beyond <= max(OUTLINE_MARGIN * self.design.step, beyond.min()))

    def _offsets(self, cells: np.ndarray, within: np.ndarray, along_tile: np.ndarray) -> np.ndarray:
        design = self.design
        freq = design.freq + along_tile * design.tile * design.bin
        sources = design.space.sources(design.grid.places(cells, within), freq)
        offsets = (self.basis.coordinates(sources) - self.centres(cells, design.freq))[:, : self.basis.searched]
        offsets[:, 0] -= offsets @ self.best_frequency
        return offsets

    def _cover(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Offsets of random sources, tracks on a lattice that covers them, and each source's track."""
        design, rng = self.design, self._rng
        sample, wanted = np.empty((0, self.basis.searched)), FIRST_DRAWS
        while True:
            count = wanted - len(sample)
            cells = design.grid.cells_at(design.space.random_places(rng, count))
            more = self._offsets(cells, design.space.random_places(rng, count), rng.uniform(-0.5, 0.5, count))
            sample = np.concatenate([sample, more])
            tracks, nearest = banks.group(sample, self.metric, design.step)
            if len(sample) >= DRAWS_PER_TRACK * len(tracks):
                return sample, tracks, nearest
            # Few draws hit few of the tracks twice, so they underestimate their number.
            wanted = round(1.3 * DRAWS_PER_TRACK * len(tracks) / max(1 - len(tracks) / len(sample), 0.2))

    def _resolved_axes(self) -> np.ndarray:
        """[column, axis]: from offsets to radians, along the axes on which tracks differ."""
        axes = banks.principal_axes(self.tracks, self.metric)
        return axes[:, np.ptp(self.tracks @ axes, axis=0) > self.design.step]

    def _neighbours(self, errors: np.ndarray, adjacent: np.ndarray, codewords: int) -> tuple[Neighbours, np.ndarray]:
        """The codewords for `errors`, and the errors that then remain. A segment is `adjacent` to the one before."""
        segments = self.segments
        advances = np.diff(segments.phase, axis=0, prepend=segments.phase[:1]) * adjacent[:, None]
        weight = segments.share * np.roll(segments.share, 1) * adjacent
        weight /= weight.sum()
        mean = weight @ advances
        metric = math.tau**2 * ((advances - mean).T * weight) @ (advances - mean)
        metric[0] = metric[:, 0] = 0
        offsets = banks.codebook(errors, metric, codewords, self._rng, rounds=3)
        offsets[:, 0] -= offsets @ mean / mean[0]

        seen_by = math.tau**2 * (advances.T * weight) @ advances
        seen = codebooks.scattered(errors, seen_by + self.prior_metric, NEIGHBOUR_SCATTER, self._rng)
        chosen = offsets[banks.nearest(seen, offsets, metric)[0]]
        chosen[:, 0] += seen @ mean / mean[0]

        angle = math.tau * offsets @ advances.T
        cos, sin = np.cos(angle) * adjacent, np.sin(angle) * adjacent
        filters = np.array([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], np.float32).reshape(
            2 * len(offsets), -1
        )
        return Neighbours(advances.astype(np.float32), offsets, filters, mean[0]), errors - chosen


def _outline(axes: int, rng: np.random.Generator) -> np.ndarray:
    """[n, axis] places within a cell, from 0 to 1, which together reach as far as any of its sources."""
    corners = rng.choice([0, 0.5, 1], (OUTLINE_DRAWS[0], axes), p=[0.45, 0.1, 0.45])
    between = streams.generator(0, "semicoherent outline").uniform(-0.5, 1.5, (OUTLINE_DRAWS[1], axes)).clip(0, 1)
    return np.concatenate([corners, between])


def with_strays(errors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return errors * rng.lognormal(0, STRAY, (len(errors), 1)).clip(1)
