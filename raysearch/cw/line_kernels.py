"""The inner loops of simulated lines."""

import numba
import numpy as np

from raysearch.cw.kernels import turn

_kernel = numba.njit(cache=True, fastmath={"contract", "reassoc"}, nogil=True, error_model="numpy")


@_kernel
def fill(
    out: np.ndarray,
    rate: np.ndarray,
    amplitude: np.ndarray,
    detector: np.ndarray,
    wander: np.ndarray,
    gate: np.ndarray,
    modes: np.ndarray,
    integrals: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Make `out`, complex64 [line, sample], series whose squares sum to those of `amplitude` [line].

    A line turns by `rate` [line] cycles a sample, plus `wander @ integrals` cycles. It follows its `detector`'s
    `weight` [detector, sample], and is off where `gate @ modes` is below -1.
    """
    cycles, envelope = np.empty(out.shape[1], np.float32), np.empty(out.shape[1], np.float32)
    for i in range(len(out)):
        _combine(wander[i], integrals, cycles)
        _combine(gate[i], modes, envelope)
        own, energy, step = weight[detector[i]], np.float32(1e-30), rate[i]
        for k in range(len(envelope)):
            envelope[k] = own[k] * np.float32(envelope[k] >= -1)
            energy += envelope[k] * envelope[k]
        scale, row = np.complex64(amplitude[i] / np.sqrt(energy)), out[i]
        for k in range(len(envelope)):
            steady = step * np.int32(k)
            cos, sin = turn(cycles[k] + np.float32(steady - np.rint(steady)))
            real, imaginary = envelope[k] * scale.real, envelope[k] * scale.imag
            row[k] = complex(real * cos - imaginary * sin, real * sin + imaginary * cos)


@_kernel
def _combine(vector: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """out = vector @ rows, which for most lines is zero."""
    if vector.any():
        np.dot(vector, rows, out)
    else:
        out[:] = 0


@_kernel
def add(strips: np.ndarray, window: np.ndarray, detector: np.ndarray, starts: np.ndarray, windows: np.ndarray) -> None:
    """Add `strips` [line, segment, bin] that begin at `starts` to complex `windows` [n, segment, bin, detector]."""
    for i, start in enumerate(starts):
        own, low, high = windows[window[i]], max(0, -start), min(strips.shape[2], windows.shape[2] - start)
        for segment in range(strips.shape[1]):
            source, target = strips[i, segment, low:], own[segment, start + low :, detector[i]]
            for k in range(high - low):
                target[k] += source[k]
