"""Bursts to inject: the standard families that measure a search, and a broad population that trains its ranking.

A family draws the spectra [n, 2, 2049] of the plus and the cross polarisation of bursts centred on time 0, in steps
of 0.5 Hz and at any scale.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.fft

from raysearch.burst import waveforms as wf
from raysearch.burst.scan import grid
from raysearch.burst.scan.conditioning import GAIN_FREQUENCIES as FREQUENCIES

Family = Callable[[np.random.Generator, int], np.ndarray]
Range = float | tuple[float, float]
"""One value, or the limits of a distribution that is uniform in the logarithm."""


def merger_spectra(masses: np.ndarray, frequencies: np.ndarray, longest: float) -> np.ndarray:
    """IMRPhenomD [n, frequency] without spin for `masses` [2, n] in solar masses, over its last `longest` s."""
    import lal
    import lalsimulation

    spectra = np.zeros((masses.shape[1], len(frequencies)), complex)
    for spectrum, (first, second) in zip(spectra, masses.T.tolist(), strict=True):
        chirp_time = lal.MTSUN_SI * (first * second) ** 0.6 / (first + second) ** 0.2
        # The quadrupole formula's frequency at that time before the merger.
        lowest = max(12.0, (5 / (256 * longest)) ** (3 / 8) * chirp_time ** (-5 / 8) / np.pi)
        series = lalsimulation.SimIMRPhenomDGenerateFD(
            0, 0, float(frequencies[1]), first * lal.MSUN_SI, second * lal.MSUN_SI, 0, 0, lowest,
            float(frequencies[-1]), lal.PC_SI, None, lalsimulation.NoNRT_V,
        )  # fmt: skip
        opening = np.sin(np.pi / 2 * np.interp(frequencies, (lowest, 1.15 * lowest), (0, 1))) ** 2
        spectrum[:] = series.data.data[: len(frequencies)] * opening
    return spectra / np.abs(spectra).max(axis=1, keepdims=True)


def mergers(mass: Range, rng: np.random.Generator, count: int) -> np.ndarray:
    """Binary black holes whose heavier `mass` is up to 2.5 times the other."""
    masses = draw(mass, rng, count) / np.array([np.ones(count), draw((1, 2.5), rng, count)])
    return _elliptical(merger_spectra(masses, FREQUENCIES, longest=1.2), rng)


def sine_gaussians(frequency: Range, quality: Range, rng: np.random.Generator, count: int) -> np.ndarray:
    """exp(-t² / tau²) sin(2 pi f t + phase), elliptically polarised, where the `quality` is √2 pi f tau."""
    centre, q = draw(frequency, rng, count)[:, None], draw(quality, rng, count)[:, None]
    tau = np.minimum(q / (np.sqrt(2) * np.pi * centre), 0.35)  # the longest standard one, which fills its 2 s
    return _elliptical(_gaussian(np.pi * tau * (FREQUENCIES - centre)), rng)


def gaussians(tau: Range, rng: np.random.Generator, count: int) -> np.ndarray:
    """exp(-t² / tau²), linearly polarised."""
    return _linear(_gaussian(np.pi * draw(tau, rng, count)[:, None] * FREQUENCIES))


def noise_bursts(lowest: Range, bandwidth: Range, tau: Range, rng: np.random.Generator, count: int) -> np.ndarray:
    """White noise in a band under exp(-t² / tau²), independent in the two polarisations."""
    low, width, decay = (draw(each, rng, count)[:, None, None] for each in (lowest, bandwidth, tau))
    noise = rng.standard_normal((count, 2, 2 * len(FREQUENCIES)), np.float32).view(np.complex64)
    series = scipy.fft.irfft(noise * ((low <= FREQUENCIES) & (low + width >= FREQUENCIES)))
    return scipy.fft.rfft(series * _gaussian(scipy.fft.fftfreq(series.shape[2], FREQUENCIES[1]) / decay))


def analytic(name: str, rng: np.random.Generator, count: int) -> np.ndarray:
    """One of the study's classes, linearly polarised as there."""
    waveforms = wf.draw(rng, np.full(count, wf.CLASSES.index(name)), centred=True)
    spectra = scipy.fft.rfft(waveforms, 2 * wf.SAMPLES)
    spectra = np.pad(spectra, ((0, 0), (0, len(FREQUENCIES) - spectra.shape[1])))
    return _linear(spectra * grid.delayed(np.array(-0.5), FREQUENCIES))


def _elliptical(spectra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As from a rotating source at an isotropic inclination, with any phase."""
    cosine, phase = rng.uniform((-1, 0), (1, 2 * np.pi), (len(spectra), 2)).T
    weights = np.exp(1j * phase) * np.array([(1 + cosine**2) / 2, -1j * cosine])
    return spectra[:, None].astype(np.complex64) * weights.T[:, :, None].astype(np.complex64)


def _linear(spectra: np.ndarray) -> np.ndarray:
    return np.stack([spectra, np.zeros_like(spectra)], axis=1).astype(np.complex64)


def _gaussian(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(np.square(x, dtype=np.float32), 30))  # smaller tails would be slow subnormal floats


def draw(limits: Range, rng: np.random.Generator, count: int) -> np.ndarray:
    """Values [count] of a `Range`."""
    return np.exp(rng.uniform(np.log(np.min(limits)), np.log(np.max(limits)), count))


CLASSES: dict[str, Family] = {name: partial(analytic, name) for name in wf.CLASSES}
STANDARD: dict[str, Family] = {
    **{
        f"SG {frequency} Hz, Q {quality}": partial(sine_gaussians, frequency, quality)
        for frequency, quality in ((70, 3), (153, 9), (235, 9), (235, 100), (554, 9), (849, 3))
    },
    **{f"GA {tau} ms": partial(gaussians, tau / 1000) for tau in (0.1, 2.5)},
    **{f"WNB {low}-{low + 100} Hz, 0.1 s": partial(noise_bursts, low, 100, 0.1) for low in (100, 250, 750)},
}
MERGERS: dict[str, Family] = {
    "merger, 10-30 solar masses": partial(mergers, (10, 30)),
    "merger, 30-100 solar masses": partial(mergers, (30, 100)),
}
MEASURED = STANDARD | CLASSES | MERGERS

# Wide ranges, so that the ranking learns what glitches are not, rather than what a few signals are.
TRAINING: list[Family] = [
    *CLASSES.values(),
    *14 * [CLASSES["gaussian-pulse"]],  # the most like a glitch
    *2 * [partial(sine_gaussians, (30, 900), (2, 100))],
    partial(gaussians, (1e-4, 5e-3)),
    partial(noise_bursts, (30, 700), (30, 400), (0.005, 0.12)),
    partial(mergers, (6, 30)),
    partial(mergers, (30, 120)),
]
