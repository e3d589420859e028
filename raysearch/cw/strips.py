"""Signals kept as the few bins of each segment that hold their power."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Strips:
    values: np.ndarray  # complex64 [n, detector, segment, width]
    offsets: np.ndarray  # int64 [n, detector, segment]: the bin of each strip's first value, from 0 Hz

    def add_to(self, windows: np.ndarray, first_bin: np.ndarray | int, scale: np.ndarray | float = 1) -> None:
        """Add signal i, times `scale`, to `windows[i]` in place, leaving out what falls outside.

        `windows` is float32 [n, segments, any number of bins, channels].
        """
        n, detectors, segments, _ = self.values.shape
        if windows.dtype != np.float32 or windows.shape != (n, segments, windows.shape[2], 2 * detectors):
            raise ValueError(f"strips of shape {self.values.shape} do not fit windows of shape {windows.shape}")
        from raysearch.cw import kernels

        kernels.add(self.values, self.starts(first_bin), np.full(n, scale, np.float32), windows.view(np.complex64))

    def starts(self, first_bin: np.ndarray | int) -> np.ndarray:
        """[n, detector, segment] the offsets within windows that begin at `first_bin`."""
        return self.offsets - np.asarray(first_bin, np.int64).reshape(-1, 1, 1)

    def trimmed(self, width: int) -> Strips:
        """The central `width` bins of every strip."""
        cut = max(self.values.shape[-1] - width, 0) // 2
        return Strips(self.values[..., cut : cut + width].copy(), self.offsets + cut)
