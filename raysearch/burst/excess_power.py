"""The classical baseline: the most significant excess of power in H1 and L1 together."""

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from raysearch.burst.waveforms import SAMPLES

BANDWIDTH = 256  # Hz from zero; it holds every class
DURATIONS = (8, 16, 32, 64)  # samples at twice the bandwidth: 16 to 125 ms
CENTRES = (0.37, 0.63)  # s


def excess_power(data: np.ndarray) -> np.ndarray:
    """The loudest tile [n] of whitened data [n, 1024, 2], as a Gaussian significance."""
    rate = 2 * BANDWIDTH
    series = scipy.fft.irfft(scipy.fft.rfft(data, axis=1)[:, : BANDWIDTH + 1], axis=1)
    power = np.square(series).mean(axis=2) * (rate / SAMPLES)  # 1 on average in noise
    centres = slice(*(round(rate * time) for time in CENTRES))
    significance = []
    for duration in DURATIONS:
        loudest = uniform_filter1d(power, duration, axis=1)[:, centres].max(axis=1)
        variance = 1 / (9 * duration)  # Wilson and Hilferty's, for 2 * duration degrees of freedom
        significance.append((np.cbrt(loudest) - 1 + variance) / np.sqrt(variance))
    return np.max(significance, axis=0)
