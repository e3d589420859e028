"""Windows as heterodyned time series. Both directions are orthonormal."""

from collections.abc import Callable
from typing import Any

import numpy as np


def as_complex(windows: np.ndarray) -> np.ndarray:
    """float32 [..., segment, bin, channel] viewed as complex64 [..., segment, bin, detector]."""
    return np.ascontiguousarray(windows, np.float32).view(np.complex64)


def to_series(windows: np.ndarray) -> np.ndarray:
    """Complex64 [..., detector, segments * bins], heterodyned at the window's first bin.

    Sample j lies j * segment_duration / bins after the start, and bin k has k cycles a segment.
    """
    import scipy.fft

    return joined(as_complex(windows), scipy.fft.ifft)


def joined(spectra: Any, ifft: Callable[..., Any]) -> Any:
    """`to_series` for complex `spectra` [..., segment, bin, detector] of any array library, with its `ifft`."""
    series = ifft(spectra.__array_namespace__().moveaxis(spectra, -1, -3), norm="ortho")
    return series.reshape(*series.shape[:-2], -1)


def from_series(series: np.ndarray, segments: int) -> np.ndarray:
    """The inverse of `to_series`: float32 [..., segment, bin, channel]."""
    import scipy.fft

    spectra = scipy.fft.fft(series.reshape(*series.shape[:-1], segments, -1), norm="ortho")
    return np.ascontiguousarray(np.moveaxis(spectra, -3, -1), np.complex64).view(np.float32)
