"""What a line would put into each detector, measured on whitened data. Powers are on the scale of 2F."""

import functools

import numpy as np
import scipy.fft

from raysearch.cw import series
from raysearch.cw.case import Case
from raysearch.data import conversion

FLOOR_ERROR = 0.015  # of the estimated noise power


class LinePowers:
    """For data with the gaps and weights of `case`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._segments = conversion.duty(case).sum((1, 2))  # [detector] with data
        rows = case.observation.weights or [[(0, case.span, 1)]] * len(case.detectors)
        self.seconds = np.array([sum((end - start) * weight**2 for start, end, weight in own) for own in rows])
        self.weight = functools.lru_cache(64)(self._sampled_weight)

    def sinusoids(self, data: np.ndarray) -> np.ndarray:
        """[detector, frequency], at a quarter of the resolution of the series [detector, sample]."""
        samples = data.shape[1]
        spectrum = scipy.fft.fft(data * self.weight(samples), scipy.fft.next_fast_len(4 * samples))
        return np.abs(spectrum) ** 2 / np.maximum(self.seconds * samples / self.case.span, 1e-30)[:, None]

    def excess(self, band: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[detector] each: the power of `band` above that of noise, and its standard deviation in noise."""
        mean = 2 * self._segments * band.shape[1]
        excess = (np.abs(series.as_complex(band)) ** 2).sum((0, 1)) - mean
        return excess, np.sqrt(2 * mean + (FLOOR_ERROR * mean) ** 2)

    def excess_by_bin(self, band: np.ndarray) -> np.ndarray:
        """[bin, detector] in standard deviations."""
        mean = np.maximum(2 * self._segments, 1e-30)
        return ((np.abs(series.as_complex(band)) ** 2).sum(0) - mean) / np.sqrt(2 * mean)

    def _sampled_weight(self, samples: int) -> np.ndarray:
        interval = self.case.span / samples
        return self.case.observation.weight(np.arange(samples) * interval, interval).astype(np.float32)
