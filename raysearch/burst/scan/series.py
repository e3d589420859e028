"""A shard's whitened strain: its spans of time, joined end to end in a ring round which time slides turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_dilation, convolve1d, median_filter

from raysearch.burst.scan import conditioning, grid
from raysearch.burst.scan.grid import CELL, CELLS_PER_SECOND, RATE
from raysearch.data.strain import StoredStrain
from raysearch.formats import segments

CHUNK = 256  # most seconds that share a spectrum: real noise drifts, and this many leave 1 % of the energy unmatched
_CONTEXT = 4  # s read on either side of a chunk, which covers the whitening filter's edge
GATE_LEVEL = 300.0  # whitened amplitude, an SNR of at least 300, from which the bank's filters ring for seconds
GATE_REACH = 2.5  # s; the whitening filter spreads a transient over 2


@dataclass(frozen=True)
class JointSeries:
    samples: np.ndarray  # float32 [2, n]: H1 and L1 at 2048 Hz
    gps: np.ndarray  # [cells] at each cell's start
    searched: np.ndarray  # [cells] whether both detectors have data here that belong to this shard
    vetoed: np.ndarray  # [cells] by a flag or the user, in either detector
    chunk: np.ndarray  # [cells] the row of `gains`
    gains: np.ndarray  # [chunks, 2, 2049] whitened amplitude for unit strain, in steps of 0.5 Hz

    @cached_property
    def live(self) -> np.ndarray:
        """[cells] The time that counts, in the data and in the slides alike."""
        return self.searched & ~self.vetoed

    @cached_property
    def _snippet_gains(self) -> np.ndarray:
        """[chunks, 2, 1025] `gains` at a snippet's frequencies, and nowhere zero."""
        averaged = np.sqrt(convolve1d(np.square(self.gains), [0.25, 0.5, 0.25], axis=2))[:, :, ::2]
        return averaged.clip(1e-4 * averaged.max(initial=1e-30))

    @cached_property
    def smooth_gains(self) -> np.ndarray:
        """[chunks, 2, 1025] The gains with the notches of spectral lines filled, as the bank's models have them."""
        return np.maximum(self._snippet_gains, median_filter(self._snippet_gains, 9, axes=2))

    @cached_property
    def gain_ratios(self) -> np.ndarray:
        """float32 [chunks, 2, 1025] For each detector, the other's whitened amplitude over its own, for one strain."""
        return (self._snippet_gains[:, ::-1] / self._snippet_gains).astype(np.float32)

    @cached_property
    def model_ratios(self) -> np.ndarray:
        """`gain_ratios` for a fitted model, which says nothing where its own detector is deaf."""
        ratios = self._snippet_gains[:, ::-1] / self.smooth_gains
        return np.minimum(ratios, 2 * np.median(ratios[:, :, 40:300], axis=2, keepdims=True)).astype(np.float32)

    @cached_property
    def blocks(self) -> np.ndarray:
        """[2, blocks, 8193] Spectra of overlapping blocks; block i is good from second 7 i to 7 (i + 1)."""
        margin, step = round(grid.BLOCK_MARGIN * RATE), grid.BLOCK_STEP * RATE
        padded = np.pad(self.samples, ((0, 0), (margin, margin + -self.samples.shape[1] % step)))
        return grid.spectra(sliding_window_view(padded, grid.BLOCK * RATE, axis=1)[:, ::step])

    def snippets(self, detector: np.ndarray | int, cell: np.ndarray, shift: np.ndarray | int = 0) -> np.ndarray:
        """Spectra [n, 1025] of the second around each `cell` [n], moved by `shift` samples round the ring."""
        first = ((cell - grid.CELLS_BEFORE) * CELL + shift) % self.samples.shape[1]
        windows = sliding_window_view(self.samples, RATE, axis=1)
        return grid.spectra(windows[detector, first.clip(max=windows.shape[1] - 1)])  # the ring's ends are not live


def load(strains: Sequence[StoredStrain], spans: np.ndarray, vetoes: np.ndarray) -> tuple[JointSeries, pd.DataFrame]:
    """The whitened GPS `spans` [n, 2] of whole seconds, and the transients that were gated.

    Each span gains a second at both ends that is not searched. `vetoes` are GPS segments.
    """
    chunks = [chunk for start, end in spans.astype(int).tolist() for chunk in _chunks(start - 1, end + 1)]
    gps = np.concatenate([np.arange(start, end, 1 / CELLS_PER_SECOND) for start, end in chunks])
    chunk = np.repeat(np.arange(len(chunks)), [(end - start) * CELLS_PER_SECOND for start, end in chunks])
    samples = np.empty((2, len(gps) * CELL), np.float32)
    gains = np.empty((len(chunks), 2, len(conditioning.GAIN_FREQUENCIES)))
    searched = np.concatenate([np.pad(np.ones(int(end - start), bool), 1) for start, end in spans])
    searched = searched.repeat(CELLS_PER_SECOND)
    gated = []
    for detector, strain in enumerate(strains):
        for index, (start, end) in enumerate(chunks):
            first, stop = np.searchsorted(chunk, [index, index + 1])
            whitened, peaks = _whiten_chunk(strain, start, end, vetoes)
            samples[detector, first * CELL : stop * CELL], gains[index, detector] = whitened.samples, whitened.gain
            searched[first:stop] &= whitened.usable
            gated += [(time, detector, snr) for time, snr in peaks if overlap(spans, np.array(time), 0)]
    table = pd.DataFrame(np.reshape(gated, (-1, 3)), columns=["gps", "detector", "snr"]).astype({"detector": int})
    vetoed = overlap(vetoes, gps, 1 / CELLS_PER_SECOND)
    return JointSeries(samples, gps, searched, vetoed, chunk, gains), table


def overlap(times: np.ndarray, starts: np.ndarray, length: float) -> np.ndarray:
    """Whether each span of `length` s from `starts` touches the sorted, disjoint GPS segments `times`."""
    return np.append(times[:, 0], np.inf)[np.searchsorted(times[:, 1], starts, "right")] < starts + max(length, 1e-6)


def _chunks(start: int, end: int) -> list[tuple[int, int]]:
    return list(pairwise(np.linspace(start, end, math.ceil((end - start) / CHUNK) + 1).round().astype(int).tolist()))


def _whiten_chunk(
    strain: StoredStrain, start: int, end: int, vetoes: np.ndarray
) -> tuple[conditioning.WhitenedStrain, list[tuple[float, float]]]:
    """The chunk, and the GPS time and SNR of what was gated in it. A short one borrows data for its spectrum."""
    context = max(_CONTEXT, (CHUNK // 2 - (end - start)) // 2)
    first, stop = start - context, end + context
    whitened = conditioning.whiten(strain.read(first, stop), overlap(vetoes, np.arange(first, stop), 1))
    cells = whitened.samples.reshape(-1, CELL)
    loud = np.abs(cells).max(axis=1) > GATE_LEVEL
    gates = binary_dilation(loud, iterations=round(GATE_REACH * CELLS_PER_SECOND))
    peaks = []
    for low, high in segments.true_runs(gates).tolist():
        part = cells[low:high].ravel().astype(float)
        peaks.append((first + (low * CELL + np.abs(part).argmax()) / RATE, float(np.linalg.norm(part))))
    cells[gates] = 0
    own = slice(context * CELLS_PER_SECOND, -context * CELLS_PER_SECOND)
    chunk = conditioning.WhitenedStrain(cells[own].ravel(), (whitened.usable & ~gates)[own], whitened.gain)
    return chunk, [peak for peak in peaks if start <= peak[0] < end]
