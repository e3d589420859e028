"""Simulated strain, for trying a scan on data whose content is known."""

import numpy as np
import scipy.fft

from raysearch.burst import projection
from raysearch.burst.waveforms import FREQUENCIES, RATE, SAMPLES
from raysearch.formats.strain import Strain

FLOOR = 3.4e-24  # 1/√Hz; the design curve's minimum


def coloured(detector: str, start: float, rate: int, whitened: np.ndarray) -> Strain:
    """Strain at `rate` with the design spectrum, flat beyond its band, from `whitened` [n] at 1024 Hz."""
    weights = projection.whitening_filter()
    inside = weights > 0
    asd = np.interp(scipy.fft.rfftfreq(len(whitened), 1 / RATE), FREQUENCIES[inside], FLOOR / weights[inside])
    samples = scipy.fft.irfft(scipy.fft.rfft(whitened) * asd * np.sqrt(RATE / 2), len(whitened) * (rate // RATE))
    return Strain(detector, start, rate, samples * (rate // RATE))


def inject(whitened: np.ndarray, signals: np.ndarray, centres: np.ndarray) -> None:
    """Add `signals` [n, 1024, 2] to `whitened` [2, samples], with their middles at `centres` [n] in s."""
    for signal, centre in zip(signals, centres, strict=True):
        first = round(centre * RATE) - SAMPLES // 2
        whitened[:, first : first + SAMPLES] += signal.T
