"""One detector's strain, whitened with its own spectrum and resampled."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.signal
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_dilation

from raysearch.burst.scan.grid import BAND, CELLS_PER_SECOND, RATE
from raysearch.formats import segments
from raysearch.formats.strain import Strain

SHORTEST = 7  # s between gaps; less gives too rough a spectrum. A file of 8 s holds 7 whole GPS seconds
GAIN_FREQUENCIES = np.arange(RATE + 1) / 2  # Hz
_TAPER = 0.5  # s at each end of a run of data, so that the filter meets no step
_ROLL_OFF = (4, 40.0)  # over which the filter closes: bins of the spectrum below the band, and Hz above it
_USABLE_SHARE = 0.46  # of the sample rate; anti-alias filters act above it
_FFT_SECONDS = 32


@dataclass(frozen=True)
class WhitenedStrain:
    samples: np.ndarray  # float32 at 2048 Hz; noise has unit variance over the full band. Zero where not usable
    usable: np.ndarray  # [cells]
    gain: np.ndarray  # whitened amplitude for unit strain at `GAIN_FREQUENCIES`; zero if nothing is usable


def whiten(strain: Strain, vetoed: np.ndarray) -> WhitenedStrain:
    """Whiten whole seconds of `strain`, which starts within half a sample of a GPS second.

    Each run of data between gaps gets its own spectrum, which leaves out the seconds that are `vetoed` [seconds].
    """
    seconds = strain.samples.reshape(-1, strain.rate)
    samples, usable = np.zeros(len(seconds) * RATE, np.float32), np.zeros(len(seconds) * CELLS_PER_SECOND, bool)
    gain, late = np.zeros(len(GAIN_FREQUENCIES)), strain.start - round(strain.start)
    runs = segments.true_runs(np.isfinite(seconds.sum(axis=1))).tolist()
    for first, stop in sorted(runs, key=lambda run: run[1] - run[0]):  # the longest run's gain is kept
        scale = seconds[first:stop, ::61].std()  # squares of strain would underflow in float32
        if stop - first < SHORTEST or not scale > 0:
            continue
        run = np.empty((stop - first) * strain.rate, np.float32)
        np.multiply(seconds[first:stop].ravel(), 1 / scale, out=run, casting="same_kind")
        resolution = _spectrum_seconds(stop - first)
        taps = _whitening_taps(noise_spectrum(run, strain.rate, resolution, vetoed[first:stop]), strain.rate)
        spoiled = _TAPER + resolution / 2
        kept = slice(round(spoiled * RATE), -round(spoiled * RATE))
        samples[first * RATE : stop * RATE][kept] = _filter(run, strain.rate, taps, late)[kept]
        edge = round((spoiled + 0.5) * CELLS_PER_SECOND)  # a trigger needs data on both sides
        usable[first * CELLS_PER_SECOND + edge : stop * CELLS_PER_SECOND - edge] = True
        gain = _response(taps, 4)[::2] / scale
    return WhitenedStrain(samples, usable, gain)


def noise_spectrum(run: np.ndarray, rate: int, resolution: int, vetoed: np.ndarray) -> np.ndarray:
    """The one-sided power spectral density up to 1024 Hz, in steps of 1 / `resolution` Hz.

    It is Welch's mean over the segments without a transient, which is as robust as the median and less noisy.
    """
    length = resolution * rate
    window = np.square(scipy.signal.get_window("hann", length)).astype(np.float32)  # seismic noise leaks through Hann's
    pieces = sliding_window_view(run, length)[:: length // 2]
    clean = sliding_window_view(np.repeat(vetoed, 2), 2 * resolution)[::resolution].sum(axis=1) == 0
    if SHORTEST * 2 <= clean.sum() < len(clean):
        pieces = pieces[clean]
    bins = resolution * min(rate, RATE) // 2
    power = np.square(np.abs(scipy.fft.rfft(pieces * window)[:, :bins]))
    rough = np.median(power[:: max(1, len(power) // 15)], axis=0) + np.float32(1e-30)
    # Noise in 64 bins, of which about 33 are independent, doubles its power once in 100,000 tries.
    bands = (power / rough)[:, : bins - bins % 64].reshape(len(power), -1, 64).sum(axis=2)
    searched = bands[:, : int(_highest_frequency(rate) * resolution / 64)]
    excess = np.max(searched / (np.median(searched, axis=0) + 1e-30), axis=1)
    quiet = excess <= max(2.0, np.median(excess))
    density = power[quiet].mean(axis=0, dtype=float) * 2 / (rate * np.square(window).sum())
    return np.pad(density, (0, resolution * RATE // 2 + 1 - bins))


def _spectrum_seconds(duration: int) -> int:
    """Longer segments resolve lines better, but their mean needs two dozen of them."""
    return 4 if duration >= 96 else 2 if duration >= 24 else 1


def _highest_frequency(rate: int) -> float:
    return min(BAND[1], _USABLE_SHARE * rate - _ROLL_OFF[1] / 2)


def _whitening_taps(density: np.ndarray, rate: int) -> np.ndarray:
    """A symmetric filter at 2048 Hz, as long as the spectrum's segments, with its centre in the middle."""
    frequencies = np.linspace(0, RATE / 2, len(density))
    highest = _highest_frequency(rate)
    corners = BAND[0] - _ROLL_OFF[0] * frequencies[1], BAND[0], highest, highest + _ROLL_OFF[1]
    opening = np.sin(np.pi / 2 * np.interp(frequencies, corners, (0, 1, 1, 0))) ** 2
    # No detector is ten times quieter anywhere than at 50 to 300 Hz: such a band has been filtered out of the file.
    removed = density <= 0.01 * np.median(density[(frequencies > 50) & (frequencies < 300)])
    gain = np.where(binary_dilation(removed, iterations=4), 0, opening * np.sqrt(2 / (RATE * density + 1e-300)))
    taps = scipy.fft.fftshift(scipy.fft.irfft(gain))
    return taps * scipy.signal.get_window("hann", len(taps))


def _response(taps: np.ndarray, seconds: int) -> np.ndarray:
    """The filter's gain in steps of 1 / `seconds` Hz."""
    padded = np.pad(taps, (seconds * RATE - len(taps)) // 2)
    return scipy.fft.rfft(scipy.fft.ifftshift(padded)).real


def _filter(run: np.ndarray, rate: int, taps: np.ndarray, late: float) -> np.ndarray:
    """`run`, whose samples are `late` s after their nominal times, filtered and resampled by overlap-save."""
    duration, reach = len(run) // rate, -(-len(taps) // (2 * RATE))
    step = _FFT_SECONDS - 2 * reach
    padded = np.pad(run, (reach * rate, (reach + -duration % step) * rate))
    ramp = np.sin(np.linspace(0, np.pi / 2, round(_TAPER * rate))) ** 2
    inner = padded[reach * rate :][: len(run)]
    inner[: len(ramp)] *= ramp
    inner[-len(ramp) :] *= ramp[::-1]
    bins = _FFT_SECONDS * min(rate, RATE) // 2
    response = _response(taps, _FFT_SECONDS)[:bins] * RATE / rate
    if late:
        response = response * np.exp(-2j * np.pi * late * np.arange(bins) / _FFT_SECONDS)
    blocks = scipy.fft.rfft(sliding_window_view(padded, _FFT_SECONDS * rate)[:: step * rate])[:, :bins]
    filtered = scipy.fft.irfft(blocks * response.astype(np.complex64), _FFT_SECONDS * RATE)
    return filtered[:, reach * RATE : -reach * RATE].ravel()[: duration * RATE]
