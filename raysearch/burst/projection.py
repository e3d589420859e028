"""From a waveform to whitened H1 and L1 data of a given network SNR."""

from functools import cache

import numpy as np
import scipy.fft

from raysearch import streams
from raysearch.burst.waveforms import FREQUENCIES, RATE, SAMPLES

DETECTORS = ("H1", "L1")
LOW_FREQUENCY = 20.0  # Hz
SNR = (1.0, 16.0)
GPS = 1126259462  # any time serves, since the sky is isotropic


@cache
def whitening_filter() -> np.ndarray:
    """1 / amplitude spectrum [513] of the design curve LIGO-T1800044, with peak 1 and 0 below 20 Hz."""
    import lal
    import lalsimulation

    # LAL zeroes a series' last bin, so ask for one more.
    psd = lal.CreateREAL8FrequencySeries("", 0, 0, FREQUENCIES[1], lal.SecondUnit, len(FREQUENCIES) + 1)
    lalsimulation.SimNoisePSDaLIGODesignSensitivityT1800044(psd, LOW_FREQUENCY / 2)
    inside = (FREQUENCIES >= LOW_FREQUENCY) & (FREQUENCIES < RATE / 2)
    weights = np.zeros(len(FREQUENCIES))
    weights[inside] = psd.data.data[:-1][inside] ** -0.5
    return (weights / weights.max()).astype(np.float32)


def whiten(waveforms: np.ndarray) -> np.ndarray:
    """Waveforms [..., 1024] divided by the design spectrum, up to a constant."""
    return scipy.fft.irfft(scipy.fft.rfft(waveforms) * whitening_filter())


def draw_sky(rng: np.random.Generator, count: int) -> np.ndarray:
    """Right ascension, declination and polarisation angle [count, 3] in radians; isotropic."""
    sky = rng.uniform((0, -1, 0), (2 * np.pi, 1, 2 * np.pi), (count, 3))
    sky[:, 1] = np.arcsin(sky[:, 1])
    return sky


def antenna_patterns(sky: np.ndarray, sidereal: float | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Plus and cross responses, and delays from the geocentre in s, each [n, 2], for `sky` [n, 3].

    They are LAL's `ComputeDetAMResponse` and `TimeDelayFromEarthCenter`, for many directions at once. `sidereal` is
    Greenwich's mean sidereal time in radians, by default that of `GPS`.
    """
    import lal

    longitude = sky[:, 0] - (lal.GreenwichMeanSiderealTime(GPS) if sidereal is None else sidereal)
    sine, cosine = np.sin(sky[:, 1]), np.cos(sky[:, 1])
    source = np.stack([cosine * np.cos(longitude), cosine * np.sin(longitude), sine], axis=1)
    west = np.stack([np.sin(longitude), -np.cos(longitude), np.zeros(len(sky))], axis=1)
    north = np.stack([-sine * np.cos(longitude), -sine * np.sin(longitude), cosine], axis=1)
    axes = (west + 1j * north) * np.exp(-1j * sky[:, 2:])  # the wave frame's x + i y
    sites = [lal.cached_detector_by_prefix[name] for name in DETECTORS]
    response = np.stack([np.sum(axes @ site.response * axes, axis=1) for site in sites], axis=1)
    return response.real, response.imag, -source @ np.transpose([site.location for site in sites]) / lal.C_SI


def project(waveforms: np.ndarray, sky: np.ndarray, snr: np.ndarray) -> np.ndarray:
    """Whitened signals, float32 [n, 1024, 2], from plus polarisations [n, 1024].

    In white noise of unit variance their optimal network SNR, the root of the sum of squares, is `snr` [n].
    """
    plus, _, delay = antenna_patterns(sky)
    turn = (-2 * np.pi * delay[:, :, None]).astype(np.float32) * FREQUENCIES.astype(np.float32)
    spectra = scipy.fft.rfft(waveforms.astype(np.float32)) * whitening_filter()
    signals = scipy.fft.irfft(spectra[:, None] * (np.cos(turn) + 1j * np.sin(turn)))
    network_snr = np.sqrt(np.sum(plus**2 * np.einsum("ndt,ndt->nd", signals, signals), axis=1))
    signals *= (plus * (snr / network_snr)[:, None]).astype(np.float32)[:, :, None]
    return signals.transpose(0, 2, 1)


def examples(
    rng: np.random.Generator, waveforms: np.ndarray, snr_range: tuple[float, float] = SNR
) -> tuple[np.ndarray, np.ndarray]:
    """Whitened data, float32 [2n, 1024, 2], and their network SNR [2n], from waveforms [n, 1024].

    Even rows hold a signal from a random direction in noise; odd rows hold noise alone and have SNR 0.
    """
    count = len(waveforms)
    snr = np.zeros(2 * count, np.float32)
    snr[::2] = rng.uniform(*snr_range, count)
    data = streams.normal(rng, (2 * count, SAMPLES, len(DETECTORS)))
    data[::2] += project(waveforms, draw_sky(rng, count), snr[::2])
    return data, snr
