"""The detector of a network that gives each block of frequency a logit. Every result is a maximum over blocks."""

import abc
import math
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

from raysearch.cw import prior
from raysearch.cw.case import Case
from raysearch.errors import RunError
from raysearch.formats.folder import Table
from raysearch.models import networks
from raysearch.models.base import Detector

MARGINS_A_PIECE = 8  # a band is scored in pieces at least so many margins wide


class BlockDetector(Detector):
    def __init__(self, case: Case, network: Any, block_bins: int) -> None:
        super().__init__(case)
        self.network, self._block = network, block_bins
        # In blocks: how far a track reaches from its frequency at mid-span.
        self._margin = math.ceil((case.signal_width(case.segments) / 2 + prior.EDGE_BINS) / self._block)
        self._compiled: dict[int, Any] = {}
        self.on_gpu = networks.has_gpu()
        self.batch = self._batch_size(case.bins)

    def frequencies(self, windows: np.ndarray, first_bin: np.ndarray | int) -> np.ndarray:
        """[n] detector-frame frequency (Hz) at mid-span of the loudest track of each window."""
        logit, position = self._blocks(windows)
        loudest = np.take_along_axis(position, logit.argmax(1)[:, None], 1)[:, 0]
        return (first_bin + loudest.astype(float)) / self.case.segment_duration

    def slide(self, band: np.ndarray, first_bin: int) -> np.ndarray:
        """Each block is scored once, however many windows hold it."""
        band = self.checked_band(band)
        logit, position = self._band_blocks(band)
        order = np.argsort(position)
        starts = self.window_starts(band.shape[1])
        ranges = np.searchsorted(position[order], np.column_stack([starts, starts + self.case.bins]))
        return np.array([logit[order[low:high]].max(initial=logit.min()) for low, high in ranges])

    def candidates(self, band: np.ndarray, first_bin: int) -> Table:
        """The loudest track of each neighbourhood. `freq` is in the detectors' frame, at mid-span."""
        logit, position = self._band_blocks(self.checked_band(band))
        peaks = logit == maximum_filter1d(logit, 2 * self._margin + 1)
        return {"statistic": logit[peaks], "freq": (first_bin + position[peaks]) / self.case.segment_duration}

    def _score(self, windows: np.ndarray, first_bin: np.ndarray) -> np.ndarray:
        return self._blocks(windows)[0].max(1)

    def _band_blocks(self, band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[block] logits and positions of a band, from pieces that overlap only by their margins."""
        width, margin = band.shape[1], self._margin
        piece = max(math.ceil(self.case.bins / self._block), MARGINS_A_PIECE * margin)
        step, edge = (piece - 2 * margin) * self._block, margin * self._block
        starts = np.arange(0, width, step)
        padded = np.pad(band, ((0, 0), (edge, starts[-1] + step + edge - width), (0, 0)))
        pieces = np.lib.stride_tricks.sliding_window_view(padded, step + 2 * edge, axis=1)[:, ::step]
        logit, position = self._blocks(pieces.transpose(1, 0, 3, 2))[..., margin:-margin]
        if not np.isfinite(logit).all():
            raise RunError("the model gave a non-finite statistic: is the band whitened to unit variance?")
        position = np.clip(position + (starts - edge)[:, None], 0, width - 1)
        blocks = math.ceil(width / self._block)
        return logit.ravel()[:blocks], position.ravel()[:blocks]

    def _blocks(self, inputs: Any) -> np.ndarray:
        """[2, n, block] logits and positions of `inputs` [n, segments, any bins, channels]."""
        # Padding to whole blocks, and on a CPU to whole batches, leaves one shape to compile.
        bins = self._block * math.ceil(inputs.shape[2] / self._block)
        model = self._compiled.get(bins) or self._compiled.setdefault(bins, self._block_model(bins))
        outputs = networks.predict(
            model, networks.pad(inputs, 2, bins), self._batch_size(bins), 8 if self.on_gpu else 1
        )
        return np.moveaxis(outputs, -1, 0)

    @abc.abstractmethod
    def _block_model(self, bins: int) -> Any:
        """A compiled model with the network's weights, from `bins` bins to [batch, block, (logit, position)]."""

    @abc.abstractmethod
    def _batch_size(self, bins: int) -> int:
        """How many inputs of `bins` bins to score at once."""
