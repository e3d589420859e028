"""The inner loops of simulated lines."""

import numba
import numpy as np

from raysearch.cw.kernels import turn

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc"}, nogil=True, error_model="numpy")


@_kernel
def series(
    rate: np.ndarray, wander: np.ndarray, gate: np.ndarray, weight: np.ndarray, amplitude: np.ndarray
) -> np.ndarray:
    """complex64 [line, sample] whose squares sum to those of `amplitude` [line].

    A line turns by `rate` [line] cycles a sample, plus `wander` cycles. It follows `weight`, and is off where `gate`
    is below -1. These three are [line, sample].
    """
    out = np.empty(wander.shape, np.complex64)
    for i in range(len(out)):
        envelope = weight[i] * (gate[i] >= -1)
        scale = np.complex64(amplitude[i] / np.sqrt((envelope**2).sum() + 1e-30))
        for k in range(len(envelope)):
            cycles = rate[i] * k + wander[i, k]
            cos, sin = turn(np.float32(cycles - np.rint(cycles)))
            out[i, k] = scale * np.complex64(complex(envelope[k] * cos, envelope[k] * sin))
    return out


@_kernel
def add(strips: np.ndarray, window: np.ndarray, detector: np.ndarray, starts: np.ndarray, windows: np.ndarray) -> None:
    """Add `strips` [line, segment, bin] that begin at `starts` to complex `windows` [n, segment, bin, detector]."""
    for i, segment in np.ndindex(strips.shape[:2]):
        for k in range(max(0, -starts[i]), min(strips.shape[2], windows.shape[2] - starts[i])):
            windows[window[i], segment, starts[i] + k, detector[i]] += strips[i, segment, k]
