"""Real strain made to look like the training data: 1024 Hz, whitened, of unit variance."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import scipy.signal

from raysearch.burst.projection import LOW_FREQUENCY
from raysearch.burst.waveforms import RATE
from raysearch.formats.strain import Strain, true_runs

SEGMENT = RATE  # samples in a segment of Welch's method
REACH = RATE  # samples either side of the whitening filter's centre
EDGE = 3 * RATE // 2  # samples that the filters spoil at each end of a stretch
SHORTEST = 8 * RATE  # samples; a shorter stretch gives too rough a spectrum
CHUNK = 128 * RATE  # most samples that share a spectrum, since real noise drifts
HIGH_FREQUENCY = 470.0  # Hz; below the violin modes and the resampler's aliases


def condition(strain: Strain, start: float, length: int) -> Iterator[np.ndarray]:
    """`length` samples of whitened strain at 1024 Hz from GPS time `start`, in chunks; 1024 must divide the rate.

    It is NaN in gaps, at the filters' edges and in stretches too short to whiten. Data that the file holds
    outside this time still serve the filters and the spectrum.
    """
    edges = np.linspace(0, length, math.ceil(length / CHUNK) + 1).astype(int).tolist()
    origin, factor = round((start - strain.start) * strain.rate), strain.rate // RATE
    for low, high in pairwise(edges):
        _condition_chunk(strain, origin + low * factor, chunk := np.full(high - low, np.nan, np.float32))
        yield chunk


def _condition_chunk(strain: Strain, origin: int, out: np.ndarray) -> None:
    """Fill `out`, which starts at the strain's sample `origin`, wherever there are data."""
    factor, margin = strain.rate // RATE, SHORTEST + (CHUNK - len(out)) // 2
    margin_before = min(margin * factor, origin)
    samples = strain.samples[origin - margin_before : origin + (len(out) + margin) * factor]
    for first, stop in true_runs(_usable(samples)):
        first += (margin_before - first) % factor
        if stop - first < SHORTEST * factor:
            continue
        series = _whiten(_resample(samples[first:stop], factor))
        offset = (first - margin_before) // factor
        low, high = max(offset + EDGE, 0), min(offset + len(series) - EDGE, len(out))
        if low < high:
            out[low:high] = series[low - offset : high - offset]


def _usable(samples: np.ndarray) -> np.ndarray:
    """Where there are data: some archives fill gaps with zeros, not NaN."""
    usable = np.isfinite(samples)
    zero = samples == 0
    usable[1:-1] &= ~(zero[1:-1] & (zero[:-2] | zero[2:]))
    return usable


def _resample(samples: np.ndarray, factor: int) -> np.ndarray:
    """The series at 1024 Hz, without the seismic noise that would leak into the spectrum."""
    series = scipy.signal.resample_poly(samples, 1, factor, window=("kaiser", 8), padtype="edge")
    high_pass = scipy.signal.butter(8, 0.75 * LOW_FREQUENCY, "highpass", fs=RATE, output="sos")
    return scipy.signal.sosfiltfilt(high_pass, series)


def _whiten(series: np.ndarray) -> np.ndarray:
    # The median keeps signals and glitches out of the spectrum.
    frequencies, psd = scipy.signal.welch(series, RATE, nperseg=SEGMENT, average="median", detrend=False)
    inside = (frequencies >= LOW_FREQUENCY) & (frequencies <= HIGH_FREQUENCY)
    if not np.all(psd[inside] > 0):
        return np.full(len(series), np.nan)
    gain = np.zeros(len(psd))
    gain[inside] = np.sqrt(2 / (RATE * psd[inside]))
    taps = scipy.signal.firwin2(2 * REACH + 1, frequencies, gain, window="hann", fs=RATE)
    return scipy.signal.oaconvolve(series, taps, "same")
