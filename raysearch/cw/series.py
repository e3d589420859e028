"""Windows as heterodyned time series. Both directions are orthonormal."""

import numpy as np


def as_complex(windows: np.ndarray) -> np.ndarray:
    """float32 [..., segment, bin, channel] viewed as complex64 [..., segment, bin, detector]."""
    return np.ascontiguousarray(windows, np.float32).view(np.complex64)


def to_series(windows: np.ndarray) -> np.ndarray:
    """Complex64 [..., detector, segments * bins], heterodyned at the window's first bin.

    Sample j lies j * segment_duration / bins after the start, and bin k has k cycles a segment.
    """
    import scipy.fft

    series = scipy.fft.ifft(np.moveaxis(as_complex(windows), -1, -3), norm="ortho")
    return series.reshape(*series.shape[:-2], -1)


def from_series(series: np.ndarray, segments: int) -> np.ndarray:
    """The inverse of `to_series`: float32 [..., segment, bin, channel]."""
    import scipy.fft

    spectra = scipy.fft.fft(series.reshape(*series.shape[:-1], segments, -1), norm="ortho")
    return np.ascontiguousarray(np.moveaxis(spectra, -3, -1), np.complex64).view(np.float32)
