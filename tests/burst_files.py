"""Strain files for the burst scan: design noise, with bursts that LAL makes and projects."""

from dataclasses import replace
from pathlib import Path

import lal
import lalsimulation
import numpy as np
import scipy.fft
from strain_writer import write_strain

from raysearch.formats.strain import Strain

START = 1_200_000_000
OVERHEAD = (0.9, 0.7, 0.4)  # right ascension, declination and polarisation angle that both sites see well near START


def design_asd(samples, rate):
    """LIGO-T1800044 at the frequencies of so many samples; flat below 12 Hz."""
    psd = lal.CreateREAL8FrequencySeries("", 0, 0, 0.25, lal.SecondUnit, 2 * rate + 2)
    lalsimulation.SimNoisePSDaLIGODesignSensitivityT1800044(psd, 10)
    return np.interp(scipy.fft.rfftfreq(samples, 1 / rate).clip(12), np.arange(2 * rate + 2) / 4, psd.data.data**0.5)


def coloured(detector, white, rate=2048, start=START):
    """Strain with the design spectrum, from `white` samples of unit variance."""
    spectrum = scipy.fft.rfft(white) * design_asd(len(white), rate) * np.sqrt(rate / 2)
    return Strain(detector, start, rate, scipy.fft.irfft(spectrum, len(white)))


def noise(seconds, seed=0, rate=2048):
    """H1 and L1."""
    white = np.random.default_rng(seed).standard_normal((2, seconds * rate))
    return [coloured(name, each, rate) for name, each in zip(("H1", "L1"), white, strict=True)]


def sine_gaussian(frequency, quality, rate=2048, eccentricity=0.7):
    """Both polarisations, with an hrss of 1."""
    return lalsimulation.SimBurstSineGaussian(quality, frequency, 1, eccentricity, 0.3, 1 / rate)


def merger(mass1, mass2, rate=2048):
    return lalsimulation.SimInspiralChooseTDWaveform(
        mass1 * lal.MSUN_SI, mass2 * lal.MSUN_SI, *[0] * 6, 1e8 * lal.PC_SI, 0.6, *[0] * 4, 1 / rate, 25, 25, None,
        lalsimulation.IMRPhenomD,
    )  # fmt: skip


def add(strains, polarisations, gps, snr, sky=OVERHEAD):
    """Add a burst at this network SNR. Returns the factor that scaled it, and its hrss in the detectors together."""
    signals = []
    for each in polarisations:
        each.epoch += gps
    for strain in strains:
        seen = lalsimulation.SimDetectorStrainREAL8TimeSeries(
            *polarisations, *sky, lal.cached_detector_by_prefix[strain.detector]
        )
        signals.append((round(float(seen.epoch - strain.start) * strain.rate), seen.data.data))
    rate, size = strains[0].rate, 16 * strains[0].rate
    inside = scipy.fft.rfftfreq(size, 1 / rate) >= 20
    whitened = [scipy.fft.rfft(samples, size) / rate / design_asd(size, rate) * inside for _, samples in signals]
    scale = snr / np.sqrt(4 * rate / size * np.sum(np.abs(whitened) ** 2))
    for strain, (first, samples) in zip(strains, signals, strict=True):
        strain.samples[first : first + len(samples)] += scale * samples
    return scale, scale * np.sqrt(sum(np.sum(samples**2) for _, samples in signals) / rate)


def part(strain, first, stop):
    """These seconds of it."""
    return replace(strain, start=strain.start + first, samples=strain.samples[first * strain.rate : stop * strain.rate])


def write(folder, strains, failed=None):
    """Files in the subfolders H1 and L1, which are returned."""
    for strain in strains:
        Path(folder, strain.detector).mkdir(exist_ok=True, parents=True)
        write_strain(Path(folder, strain.detector, f"{strain.start:.0f}.hdf5"), strain, failed)
    return sorted({str(Path(folder, strain.detector)) for strain in strains})
