"""The five waveform classes of McGinn et al. 2021 (Table 1), and class vectors that mix them."""

from typing import Literal

import numpy as np

RATE = 1024  # Hz
SAMPLES = 1024
TIMES = np.arange(SAMPLES) / RATE
FREQUENCIES = np.fft.rfftfreq(SAMPLES, 1 / RATE)

CLASSES = ("sine-gaussian", "ringdown", "white-noise-burst", "gaussian-pulse", "bbh")
FREQUENCY = (70.0, 250.0)  # Hz
DECAY = (0.004, 0.03)  # s
EPOCH = (0.4, 0.6)  # s
MASS = (30.0, 70.0)  # solar masses
MASS_INDEX = 1.6
BBH_TAPER = (24.0, 30.0)  # Hz; from here the lightest binary merges within the example

Mixing = Literal["vertex", "simplex", "uniform"]
MIXINGS: tuple[Mixing, ...] = ("vertex", "simplex", "uniform")


def sine_gaussian(frequency: np.ndarray, decay: np.ndarray, epoch: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """[n, 1024] from parameters [n] in Hz, s, s and radians."""
    return gaussian_pulse(decay, epoch) * _carrier(frequency, epoch, phase)


def ringdown(frequency: np.ndarray, decay: np.ndarray, epoch: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """[n, 1024] from parameters [n] in Hz, s, s and radians; zero before the epoch."""
    since = TIMES - epoch[:, None]
    return (since >= 0) * np.exp(-np.abs(since) / decay[:, None]) * _carrier(frequency, epoch, phase)


def gaussian_pulse(decay: np.ndarray, epoch: np.ndarray) -> np.ndarray:
    """[n, 1024] from parameters [n] in s."""
    exponent = ((TIMES - epoch[:, None]) / decay[:, None]) ** 2
    return np.exp(-np.minimum(exponent, 60))  # smaller tails would be slow subnormal floats


def white_noise_burst(noise: np.ndarray, decay: np.ndarray, epoch: np.ndarray) -> np.ndarray:
    """White `noise` [n, 1024], limited to the frequency range, under a Gaussian envelope."""
    return band_pass(noise) * gaussian_pulse(decay, epoch)


def band_pass(series: np.ndarray) -> np.ndarray:
    """The part of `series` [..., 1024] inside the prior's frequency range."""
    inside = (FREQUENCY[0] <= FREQUENCIES) & (FREQUENCY[1] >= FREQUENCIES)
    return np.fft.irfft(np.fft.rfft(series) * inside)


def bbh(mass1: np.ndarray, mass2: np.ndarray, epoch: np.ndarray, phase: np.ndarray) -> np.ndarray:
    """IMRPhenomD's plus polarisation [n, 1024], without spin, whose envelope peaks at the epoch.

    Masses [n] are in solar masses. The inclination only scales this polarisation, so it is left out.
    """
    import lal
    import lalsimulation

    length = 2 * SAMPLES  # twice the example, so that the inspiral does not wrap round
    frequencies = np.fft.rfftfreq(length, 1 / RATE)
    spectra = np.empty((len(mass1), len(frequencies)), complex)
    for spectrum, m1, m2 in zip(spectra, mass1 * lal.MSUN_SI, mass2 * lal.MSUN_SI, strict=True):
        series = lalsimulation.SimIMRPhenomDGenerateFD(
            0, 0, frequencies[1], m1, m2, 0, 0, BBH_TAPER[0], RATE / 2, 1e8 * lal.PC_SI, None,
            lalsimulation.NoNRT_V,
        )  # fmt: skip
        spectrum[:] = series.data.data
    spectra *= np.sin(np.pi / 2 * np.interp(frequencies, BBH_TAPER, (0, 1))) ** 2
    peak = np.abs(np.fft.ifft(spectra, length)).argmax(axis=1) / RATE
    turn = phase[:, None] - 2 * np.pi * frequencies * (epoch - peak)[:, None]
    return np.fft.irfft(spectra * np.exp(1j * turn))[:, :SAMPLES]


def draw_masses(rng: np.random.Generator, count: int) -> np.ndarray:
    """Masses [2, count] from the power law, the heavier first."""
    power = 1 - MASS_INDEX
    masses = rng.uniform(MASS[1] ** power, MASS[0] ** power, (2, count)) ** (1 / power)
    return np.sort(masses, axis=0)[::-1]


def draw(rng: np.random.Generator, labels: np.ndarray, *, centred: bool = False) -> np.ndarray:
    """Float32 [n, 1024] with peak 1, drawn from the priors of the class indices `labels` [n].

    `centred` puts every epoch at 0.5 s.
    """
    result = np.empty((len(labels), SAMPLES))
    for label, name in enumerate(CLASSES):
        rows = np.flatnonzero(labels == label)
        frequency, decay, epoch, phase = (
            rng.uniform(low, high, len(rows)) for low, high in (FREQUENCY, DECAY, EPOCH, (0, 2 * np.pi))
        )
        if centred:
            epoch[:] = 0.5
        match name:
            case "sine-gaussian":
                result[rows] = sine_gaussian(frequency, decay, epoch, phase)
            case "ringdown":
                result[rows] = ringdown(frequency, decay, epoch, phase)
            case "white-noise-burst":
                result[rows] = white_noise_burst(rng.standard_normal((len(rows), SAMPLES)), decay, epoch)
            case "gaussian-pulse":
                result[rows] = gaussian_pulse(decay, epoch)
            case "bbh":
                mass1, mass2 = draw_masses(rng, len(rows))
                result[rows] = bbh(mass1, mass2, epoch, phase)
    return scale_to_peak(result)


def scale_to_peak(waveforms: np.ndarray) -> np.ndarray:
    """Float32 waveforms [n, samples] whose largest magnitude is 1."""
    return (waveforms / np.abs(waveforms).max(axis=1, keepdims=True, initial=1e-35)).astype(np.float32)


def class_vectors(rng: np.random.Generator, count: int, mixing: Mixing) -> np.ndarray:
    """Float32 [count, 5]: one-hot (vertex), uniform with sum 1 (simplex), or uniform in the unit cube."""
    classes = len(CLASSES)
    if mixing == "vertex":
        return one_hot(rng.integers(classes, size=count))
    if mixing == "simplex":
        return rng.dirichlet(np.ones(classes), count).astype(np.float32)
    return rng.random((count, classes), np.float32)


def one_hot(labels: np.ndarray) -> np.ndarray:
    """Class vectors [n, 5] of the class indices `labels` [n]."""
    return np.eye(len(CLASSES), dtype=np.float32)[labels]


def _carrier(frequency: np.ndarray, epoch: np.ndarray, phase: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * frequency[:, None] * (TIMES - epoch[:, None]) + phase[:, None])
