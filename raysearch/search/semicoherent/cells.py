"""The first stage: the search of one tile of frequencies in one cell.

1. The blocks are demodulated to the cell's centre and joined into segments. |Fa|² + |Fb|², less its mean, is the
   logarithm of a weak signal's Bayes factor.
2. The tree adds these powers along every track, and the best peaks survive.
3. A signal keeps its polarisation from segment to segment, and noise does not. That drops most survivors.
4. A signal also keeps its phase. The products of neighbouring segments test that, and sharpen the parameters.

Steps 3 and 4 read one stored value a segment. They cost so little that the cut of step 2 can be low.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from raysearch.cw import geometry
from raysearch.models.cascade import arrays
from raysearch.search.semicoherent import crowds, kernels, space, tree
from raysearch.search.semicoherent.bank import CellBank, Neighbours
from raysearch.search.semicoherent.kernels import PRODUCT_ROWS
from raysearch.search.semicoherent.spectra import BlockSpectra

AMPLITUDE_LEVELS = 12.0  # of a byte, for the deviation of noise in either part of Fa or Fb
SUM_LEVELS = 13.0  # and in a track's sum, which leaves room for ten deviations
WEAKEST_TWO_F = 150.0  # that must fit into a byte; with few segments it is many deviations
PHASED = (0.25, 0.025)  # the shares of the survivors that reach step 4, and its second look
NEIGHBOUR_WEIGHT = 1.6  # each product stands for two terms of the coherent power, and keeps about 0.8 of its phase
FEWEST_SURVIVORS = 16
MAX_COARSENINGS = 10  # of the bytes' levels, by a factor 4 each, when a loud signal fills them


class CellTables(NamedTuple):
    """What the tiles of a cell share."""

    tracks: np.ndarray
    groups: np.ndarray
    patterns: np.ndarray  # float32 [block, detector, 2], scaled so that noise has `AMPLITUDE_LEVELS`
    antenna: np.ndarray  # [segment, 2, 2]: the covariance of Fa and Fb in noise

    @property
    def deviation(self) -> float:
        """Of the summed power in noise."""
        return math.sqrt((self.antenna**2).sum())


class Sifted(NamedTuple):
    """What a tile gave."""

    templates: int
    survivors: np.ndarray  # [n, searched column] of the sums
    climbers: np.ndarray  # [n, column], which go on to the ladder


class CellSearch:
    """Holds the buffers, so a tile allocates nothing of its size."""

    def __init__(self, bank: CellBank, spectra: BlockSpectra, share: float = 1) -> None:
        """It searches the middle `share` of each tile."""
        self.bank, self.spectra, design = bank, spectra, bank.design
        self._cells: dict[int, CellTables] = {}  # the last one used
        self.length = 2 * math.ceil(share * design.tile / 2)
        steps, width, segments = design.subdivisions, self.length + 2 * bank.tree.halo, len(bank.live)

        # Frequencies count in fine bins from the tile's middle. Each is a step within a bin of the blocks' spectra.
        reach = design.fine * width // 2
        coarse, step = np.divmod(np.arange(-reach, reach) + steps // 2, steps)
        self._lowest, bins = int(coarse[0]), 8 * math.ceil((coarse[-1] - coarse[0] + 1) / 8)  # whole vectors
        self._places = (step * bins + coarse - coarse[0]).astype(np.uint32)
        self._order = np.ascontiguousarray(self._places.reshape(width, design.fine).T)

        from_middle = math.tau * (np.arange(design.blocks) - (design.blocks - 1) / 2) / design.oversampling
        self._between = (steps % 2 - 1) / (2 * steps)  # of a bin: an even number of steps has none in the middle
        angle = np.outer(from_middle, self._lowest + np.arange(bins) + self._between)
        self._twiddles = np.stack([np.cos(angle), -np.sin(angle)], 1).astype(np.float32)
        lower = np.arange(PRODUCT_ROWS * math.ceil(steps / 2 / PRODUCT_ROWS)).reshape(-1, 1, PRODUCT_ROWS)
        angle = (lower - (steps - 1) / 2) / steps * from_middle[: (design.blocks + 1) // 2, None]
        self._transform = np.array([np.cos(angle), np.sin(angle)], np.float32)
        self._transform[0, :, -1] /= 1 + design.blocks % 2  # a block in the middle is its own mirror

        self._slopes = (bank.segments.slope / design.fine_bin).astype(np.float32)
        self._leads = (bank.segments.lead * design.fine_bin).astype(np.float32)
        self._amplitudes = np.empty((segments, steps * bins), np.uint32)
        self._rows = np.zeros(bank.tree.size, np.int8)
        shape = segments, design.fine, design.tile + 2 * bank.tree.halo
        self._leaves = self._rows[bank.tree.first_leaf :][: math.prod(shape)].reshape(shape)

    def search(self, index: int, freq: float) -> Sifted:
        """The tile round `freq`, in the cell with this `index`."""
        bank, design, cell = self.bank, self.bank.design, self.cell(index)
        centre = bank.centres(np.array([index]), freq)[0]
        templates = len(cell.tracks) * self.length
        least = design.least_finalists * self.length / design.tile
        survivors = round(max(FEWEST_SURVIVORS, design.survivors * templates, 2 * least))
        climbers = math.ceil(max(design.climbers * survivors, least))

        offsets, antenna = self.summed(cell, centre, survivors)
        summed = centre[: bank.basis.searched] + offsets
        if len(offsets):
            score, polarisation = self.polarised(offsets, antenna)
            for again, (neighbours, share) in enumerate(zip(bank.neighbours, PHASED, strict=False)):
                chosen = self._best(score, offsets, max(2 * climbers, round(share * survivors)))
                offsets, power, polarisation = offsets[chosen], score[chosen], polarisation[:, chosen]
                if again:
                    power, polarisation = self.polarised(offsets, antenna)
                offsets, products = self.phased(offsets, polarisation, neighbours)
                score = power + NEIGHBOUR_WEIGHT * products
            offsets = offsets[self._best(score, offsets, climbers)]
        return Sifted(templates, summed, space.completed(bank.basis, centre[: bank.basis.searched] + offsets))

    def summed(self, cell: CellTables, centre: np.ndarray, keep: int) -> tuple[np.ndarray, np.ndarray]:
        """Steps 1 and 2: the offsets of about `keep` peaks, and the covariance of the stored amplitudes in noise."""
        bank, design, timeline = self.bank, self.bank.design, self.spectra.timeline
        cycles = timeline.phase @ centre
        cycles = (cycles - np.rint(cycles)).astype(np.float32)
        first_bins = np.rint(timeline.slope @ centre / self.spectra.bin + self._between).astype(np.int64) + self._lowest

        segments, depth = len(bank.live), bank.tree.depth
        levels = min(SUM_LEVELS, 127 * math.sqrt(8 * segments) / WEAKEST_TWO_F)
        scale = levels * 2**depth / max(cell.deviation, 1)
        full = 0.6 * 63 * tree.TOP if depth else 127
        # The power's tail is heavier than a Gaussian's, so this cut starts below the final one.
        cut = max(1, round(levels * -ndtri(min(0.3, 3 * keep / (len(cell.tracks) * self.length)))))
        for coarser in 4.0 ** np.arange(MAX_COARSENINGS):
            # The quarter makes up for the groups' rounding down.
            offsets = np.float32(0.25 - scale / coarser * np.trace(cell.antenna, axis1=1, axis2=2))
            kernels.segment_spectra(
                self.spectra.values,
                first_bins,
                cycles,
                cell.patterns / np.float32(math.sqrt(coarser)),
                bank.live * design.blocks,
                self._twiddles,
                self._transform,
                offsets,
                np.float32(scale),
                self._order,
                self._amplitudes,
                self._leaves,
            )
            kernels.sum_groups(self._rows, bank.tree, cell.groups, self.length)
            track, index, total = kernels.peaks(self._rows, bank.tree, cell.tracks, self.length, cut, keep).T
            if total.max(initial=0) < full and (len(total) or self._leaves.max() < 127):
                break
            cut = 1  # coarser levels can leave a loud signal below the first cut; this one rises by itself
        found = bank.tracks[track]
        found[:, 0] += (index - self.length // 2) * design.bin
        return found, cell.antenna.sum(0) / coarser

    def polarised(self, offsets: np.ndarray, antenna: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step 3: the summed excess power [n] in each offset's best polarisation, and that polarisation [3, n]."""
        sums = kernels.polarisation_sums(self._amplitudes, self._places, self._slopes, _by_column(offsets))
        aa, bb, real, imaginary = sums - np.array([[antenna[0, 0], antenna[1, 1], antenna[0, 1], 0]], np.float32).T
        # The largest eigenvalue of a Hermitian 2 x 2 matrix, and the conjugate of its eigenvector.
        half_gap = np.sqrt(((aa - bb) / 2) ** 2 + real**2 + imaginary**2)
        vector = np.stack([(aa - bb) / 2 + half_gap, real, imaginary])
        return (aa + bb) / 2 + half_gap, vector / (np.linalg.norm(vector, axis=0) + np.float32(1e-9))

    def phased(
        self, offsets: np.ndarray, polarisation: np.ndarray, neighbours: Neighbours
    ) -> tuple[np.ndarray, np.ndarray]:
        """Step 4: each offset moved by its best codeword, and the size there of its summed products."""
        products = kernels.neighbour_products(
            self._amplitudes,
            self._places,
            self._slopes,
            neighbours.advances,
            self._leads,
            _by_column(offsets),
            np.ascontiguousarray(polarisation),
        )
        real, imaginary = np.split(neighbours.filters @ products.reshape(-1, len(offsets)), 2)
        best = (real**2 + imaginary**2).argmax(0), np.arange(len(offsets))
        moved = offsets + neighbours.offsets[best[0]]
        moved[:, 0] += np.arctan2(imaginary[best], real[best]) / (math.tau * neighbours.interval)
        return moved, np.hypot(real[best], imaginary[best])

    def _best(self, score: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
        """In months of data a weak signal's own peak may rank below several of its side peaks, so all of them stay."""
        if self.bank.design.broad_peaks:
            return crowds.best(score, crowds.labels(self.bank, offsets), count)
        return arrays.best(score, count)

    def cell(self, index: int) -> CellTables:
        if index not in self._cells:
            self._cells = {index: self._new_cell(index)}
        return self._cells[index]

    def _new_cell(self, index: int) -> CellTables:
        bank, design, timeline = self.bank, self.bank.design, self.spectra.timeline
        tracks = bank.tracks_in(index)
        middle = design.space.sources(design.grid.places(np.array([index]), 0.5), design.freq)
        coefficients = geometry.antenna_coefficients(middle["alpha"][0], middle["delta"][0]).astype(np.float32)
        patterns = (self.spectra.blocks.tensor.reshape(-1, 6) @ coefficients.T).reshape(timeline.count, -1, 2)
        patterns *= AMPLITUDE_LEVELS * math.sqrt(4 * len(bank.live) / max(float((patterns**2).sum()), 1e-20))
        by_segment = np.pad(patterns, ((0, -timeline.count % design.blocks), (0, 0), (0, 0)))
        by_segment = by_segment.reshape(-1, design.blocks * patterns.shape[1], 2)[bank.live].astype(float)
        return CellTables(tracks, bank.groups_for(tracks), patterns, by_segment.swapaxes(1, 2) @ by_segment)


def _by_column(offsets: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(offsets.T, np.float32)
