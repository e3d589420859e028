"""H1 and L1 strain with O3's spectra and real O3 glitches, for the benchmarks of the burst scan.

The glitches are a network's reconstructions of real ones that Gravity Spy classified: three of each of five kinds at
each site. Those of O3a, in the public data, are for tuning. Those of O3b are for the test alone, and come from the same
source (Dooney et al., MIT licence): `pip download --no-deps deepextractor==0.1.4`, with the wheel's path in
RAYSEARCH_TEST_GLITCHES.
"""

import os
import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import lal
import numpy as np
import scipy.fft
import scipy.signal

from raysearch import streams
from raysearch.burst import waveforms as wf
from raysearch.burst.projection import DETECTORS, draw_sky, whitening_filter
from raysearch.burst.scan.populations import Family
from raysearch.formats.strain import Strain
from tests.strain_writer import write_strain

START = 1_260_000_000
RATE = 4096
FILE_SECONDS = 4096
GLITCHES_AN_HOUR = 30
FLOOR = 3.4e-24  # 1/√Hz; the design curve's minimum
SUBSETS = ("tuning", "test")


@dataclass(frozen=True)
class Addition:
    """Whitened samples at 4096 Hz, whose middle is added at `time` s from the start."""

    detector: int
    time: float
    samples: np.ndarray


def public_data() -> Path:
    return Path(os.environ["RAYSEARCH_TEST_DATA"])


@cache
def amplitude_spectrum(detector: int, samples: int) -> np.ndarray:
    """O3a's, at the frequencies of so many `samples`; flat below 10 Hz."""
    (path,) = (public_data() / "asd").glob(f"O3-{DETECTORS[detector]}-*")
    return np.interp(scipy.fft.rfftfreq(samples, 1 / RATE), *np.loadtxt(path).T)


class _ArraysOnly(pickle.Unpickler):
    """So that a stranger's file runs no code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype", "scalar"):
            raise pickle.UnpicklingError(f"{module}.{name} is not an array")
        return super().find_class(module, name)


@cache
def real_glitches(detector: int, subset: str) -> tuple[np.ndarray, np.ndarray]:
    """Whitened shapes [n, 2 s], and their SNRs. For tuning the sites share all, so that more match by chance."""
    if subset == "tuning":
        with h5py.File(public_data() / "glitches" / "o3a.hdf5") as file:
            shapes, snr = (np.concatenate([file[name][key] for name in DETECTORS]) for key in ("glitch", "snr"))
        return shapes, snr
    stored = zipfile.Path(os.environ["RAYSEARCH_TEST_GLITCHES"], "deepextractor/assets/glitch_dict_example.pkl")
    with stored.open("rb") as file:
        kinds = _ArraysOnly(file).load()["O3b"][DETECTORS[detector]].values()
    return np.concatenate([kind["g_reconstructed"] for kind in kinds]), np.concatenate([kind["snr"] for kind in kinds])


def draw_glitch(rng: np.random.Generator, detector: int, subset: str) -> np.ndarray:
    """4 s with the peak in the middle: a real glitch at 0.5 to 2 times its SNR, 0.7 to 1.4 times its duration, and
    any phase."""
    shapes, snr = real_glitches(detector, subset)
    index = rng.integers(len(shapes))
    shape = shapes[index] * scipy.signal.windows.tukey(shapes.shape[1], 0.1)
    shape = scipy.signal.resample(shape, 64 * round(len(shape) / 64 * 2 ** rng.uniform(-0.5, 0.5)))
    analytic = scipy.signal.hilbert(shape, 4 * RATE)
    analytic = np.roll(analytic, 2 * RATE - np.abs(analytic).argmax())
    glitch = (analytic * np.exp(2j * np.pi * rng.random())).real
    return glitch * snr[index] * 2 ** rng.uniform(-1, 1) / np.linalg.norm(glitch)


def random_glitches(rng: np.random.Generator, seconds: int, subset: str) -> list[Addition]:
    return [
        Addition(detector, time, draw_glitch(rng, detector, subset))
        for detector in range(2)
        for time in rng.uniform(3, seconds - 3, rng.poisson(GLITCHES_AN_HOUR * seconds / 3600))
    ]


def draw_burst(
    rng: np.random.Generator, family: Family, snr: float, time: float
) -> tuple[list[Addition], np.ndarray, float]:
    """A burst from an isotropic direction, projected by LAL, at this network SNR above 20 Hz and this `time` in H1.

    Also returns its right ascension, declination and polarisation angle, and the network's response to it.
    """
    (sky,), gps = draw_sky(rng, 1), lal.LIGOTimeGPS(START + time)
    frequencies = scipy.fft.rfftfreq(4 * RATE, 1 / RATE)
    series = np.roll(scipy.fft.irfft(family(rng, 1)[0], 2 * RATE), 3 * RATE // 2, axis=1)  # its peak at 1.5 s of 2
    polarisations = scipy.fft.rfft(np.pad(series, ((0, 0), (RATE // 2, 3 * RATE // 2)))) * (frequencies >= 20)
    sites = [lal.cached_detector_by_prefix[name] for name in DETECTORS]
    spectra = []
    for site in sites:
        responses = lal.ComputeDetAMResponse(site.response, *sky, lal.GreenwichMeanSiderealTime(gps))
        delay = lal.ArrivalTimeDiff(site.location, sites[0].location, *sky[:2], gps)
        spectra.append(responses @ polarisations * np.exp(-2j * np.pi * frequencies * delay))
    response = np.linalg.norm(spectra) / np.linalg.norm(polarisations)
    whitened = scipy.fft.irfft([each / amplitude_spectrum(detector, 4 * RATE) for detector, each in enumerate(spectra)])
    whitened *= snr / np.linalg.norm(whitened)
    return [Addition(detector, time, samples) for detector, samples in enumerate(whitened)], sky, float(response)


def simulate(folder: Path, seconds: int, subset: str, seed: int, more: Sequence[Addition] = ()) -> list[str]:
    """Write the folders H1 and L1, as float32 in GWOSC's layout without compression, and return them."""
    additions = [*random_glitches(streams.generator(seed, f"glitches/{subset}"), seconds, subset), *more]
    for detector, name in enumerate(DETECTORS):
        (folder / name).mkdir(parents=True)
        # 16 s of the filter resolve the measured spectrum, and one filter across the files keeps them continuous.
        taps = scipy.fft.fftshift(scipy.fft.irfft(amplitude_spectrum(detector, 16 * RATE) * np.sqrt(RATE / 2) * 1e21))
        taps = (taps * scipy.signal.get_window("hann", len(taps))).astype(np.float32)
        for first in range(0, seconds, FILE_SECONDS):
            low, high = first - 8, min(first + FILE_SECONDS, seconds) + 8

            def noise(second: int, name: str = name) -> tuple[np.ndarray]:
                return (streams.normal(streams.generator(seed, f"noise/{subset}/{name}", second), (8 * RATE,)),)

            (white,) = streams.from_blocks(noise, 8 * RATE, (low + 8) * RATE, (high - low) * RATE)
            for each in additions:
                offset = round((each.time - low) * RATE) - len(each.samples) // 2
                if each.detector == detector and 0 <= offset <= len(white) - len(each.samples):
                    white[offset : offset + len(each.samples)] += each.samples
            samples = scipy.signal.oaconvolve(white, taps, "valid")[1:] * np.float32(1e-21)
            path = folder / name / f"{name[0]}-{name}_SIMULATED-{START + first}-{len(samples) // RATE}.hdf5"
            write_strain(path, Strain(name, START + first, RATE, samples))
    return [str(folder / name) for name in DETECTORS]


def design_noise(folder: Path, seconds: int) -> list[str]:
    """Two files of Gaussian noise with the design spectrum, for timings that must not need the public data."""
    asd = FLOOR / np.maximum(whitening_filter(), 0.01)
    asd = np.interp(scipy.fft.rfftfreq(seconds * RATE, 1 / RATE), wf.FREQUENCIES[:-1], asd[:-1]) * np.sqrt(RATE / 2)
    for name in DETECTORS:
        white = streams.generator(0, f"design-noise/{name}").standard_normal(seconds * RATE)
        write_strain(folder / f"{name}.hdf5", Strain(name, START, RATE, scipy.fft.irfft(scipy.fft.rfft(white) * asd)))
    return [str(folder / f"{name}.hdf5") for name in DETECTORS]
