"""The first stage: the search of one tile of frequencies in one cell.

1. The blocks are demodulated to the cell's centre and joined into segments. |Fa|² + |Fb|², less its mean, is the
   logarithm of a weak signal's Bayes factor.
2. The tree adds these powers along every track, and the best peaks survive.
3. A signal keeps its polarisation from segment to segment, and noise does not. That drops most survivors.
4. A signal also keeps its phase. The products of neighbouring segments test that, and sharpen the parameters.

Steps 3 and 4 read one stored value a segment. They cost so little that the cut of step 2 can be low.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysearch.models.cascade import arrays
from raysearch.search.semicoherent import crowds, kernels, space
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.kernels import PRODUCT_ROWS
from raysearch.search.semicoherent.sifting import Sifter, with_frequency
from raysearch.search.semicoherent.spectra import BlockSpectra
from raysearch.search.semicoherent.tiles import CellTables, TileLayout

MAX_COARSENINGS = 10  # of the bytes' levels, by a factor 4 each, when a loud signal fills them


class Sifted(NamedTuple):
    """What a tile gave."""

    templates: int
    survivors: int
    climbers: np.ndarray  # [n, column], which go on to the ladder
    summed: np.ndarray | None = None  # [survivor, searched column]; a GPU keeps them


class CellSearch:
    """On one core. It holds the buffers, so a tile allocates nothing of its size."""

    threads = 0  # that may search beside the caller's

    def __init__(self, bank: CellBank, spectra: BlockSpectra, share: float = 1) -> None:
        """It searches the middle `share` of each tile."""
        self.bank, self.spectra, self.layout, design = bank, spectra, TileLayout(bank, share), bank.design
        self.sifter = Sifter(self.layout, kernels)
        self._cells: dict[int, CellTables] = {}  # the last one used

        lower = PRODUCT_ROWS * math.ceil(design.subdivisions / 2 / PRODUCT_ROWS)
        angle = self.layout.angles(lower)[:, : (design.blocks + 1) // 2]
        angle = angle.reshape(-1, PRODUCT_ROWS, angle.shape[1]).swapaxes(1, 2)
        self._transform = np.array([np.cos(angle), np.sin(angle)], np.float32, order="C")
        self._transform[0, :, -1] /= 1 + design.blocks % 2  # a block in the middle is its own mirror

        self.amplitudes = np.empty((len(bank.live), design.subdivisions * self.layout.bins), np.uint32)
        self._rows = np.zeros(bank.tree.size, np.int8)
        shape = len(bank.live), design.fine, design.tile + 2 * bank.tree.halo
        self._leaves = self._rows[bank.tree.first_leaf :][: math.prod(shape)].reshape(shape)

    def search_all(self, places: Sequence[tuple[int, float]]) -> list[Sifted]:
        return [self.search(*place) for place in places]

    def search(self, index: int, freq: float) -> Sifted:
        """The tile round `freq`, in the cell with this `index`."""
        bank, cell = self.bank, self.cell(index)
        centre, quota = bank.centres(np.array([index]), freq)[0], self.layout.quota(len(cell.tracks))

        def best(score: np.ndarray, offsets: np.ndarray, cut: int) -> np.ndarray:
            """In months of data a weak signal's own peak may rank below several of its side peaks, so all stay."""
            if bank.design.broad_peaks:
                return crowds.best(score, crowds.labels(bank, offsets), quota.later[cut])
            return arrays.best(score, quota.later[cut])

        offsets, antenna = self.summed(cell, centre, quota.survivors)
        climbers = self.sifter.climbers(self.amplitudes, offsets, antenna, best) if len(offsets) else offsets
        middle = centre[: bank.basis.searched]
        return Sifted(quota.templates, len(offsets), space.completed(bank.basis, middle + climbers), middle + offsets)

    def summed(self, cell: CellTables, centre: np.ndarray, keep: int) -> tuple[np.ndarray, np.ndarray]:
        """Steps 1 and 2: the offsets of about `keep` peaks, and the covariance of the stored amplitudes in noise."""
        bank, design, layout = self.bank, self.bank.design, self.layout
        first_bins, cycles, scale, cut = layout.aim(self.spectra, cell, centre, keep)
        for coarser in 4.0 ** np.arange(MAX_COARSENINGS):
            kernels.segment_spectra(
                self.spectra.values,
                first_bins,
                cycles,
                cell.patterns / np.float32(math.sqrt(coarser)),
                bank.live * design.blocks,
                layout.twiddles,
                self._transform,
                cell.offsets(scale / coarser),
                np.float32(scale),
                layout.order,
                self.amplitudes,
                self._leaves,
            )
            kernels.sum_groups(self._rows, bank.tree, cell.groups, layout.length)
            track, index, total = kernels.peaks(self._rows, bank.tree, cell.tracks, layout.length, cut, keep).T
            if total.max(initial=0) < layout.full and (len(total) or self._leaves.max() < 127):
                break
            cut = 1  # coarser levels can leave a loud signal below the first cut; this one rises by itself
        found = with_frequency(bank.tracks[track], (index - layout.length // 2) * design.bin)
        return found, cell.antenna.sum(0) / coarser

    def cell(self, index: int) -> CellTables:
        if index not in self._cells:
            self._cells = {index: CellTables.of(self.bank, self.spectra, index)}
        return self._cells[index]
