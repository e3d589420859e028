"""What keeps a very loud line or signal from hiding weaker signals across the band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy import ndimage

from raysearch.data import floor

LOUD = 1e4  # power of a sinusoid, on the scale of 2F, from which clicks are sought: 100 times a detection's
VERY_LOUD = 1e6  # from which a segment's leakage of it, 1 / (π bins)², is above the noise for tens of bins
CLIPPED = 1e3  # what is left of such a line: enough for the vetoes to see it, and leaking over only a few bins
FAINT = 1e-3  # of a loud sinusoid's power: more than its echoes have, less than a signal has in another detector
NEAR = 0.008  # Hz on either side of it that are spared from gating; that is a month's Doppler sweep at 150 Hz
CLICK = 20.0  # power of a sample; that of noise is 2, and passes this once in 20,000 samples
SOFTNESS = 6  # samples over which a gate closes, so that it makes no click of its own
ROLL_OFF = 0.1  # of the band, at the most, so that narrow files keep most of theirs


@dataclass(frozen=True)
class Spectrum:
    """The orthonormal Fourier transform of one detector's whole whitened series."""

    values: np.ndarray  # complex [frequency]
    freq: np.ndarray  # Hz, evenly spaced
    band: tuple[float, float]  # Hz in which it has content

    @property
    def power(self) -> np.ndarray:
        return floor.power(self.values)

    def between(self, low: float, high: float) -> slice:
        return slice(*np.searchsorted(self.freq, [low, high]))

    def distance_to_loud(self) -> np.ndarray | None:
        """Hz from each frequency to the nearest loud one, if there is any."""
        power = self.power
        loud = power > max(LOUD, FAINT * power.max())
        return ndimage.distance_transform_edt(~loud) * (self.freq[1] - self.freq[0]) if loud.any() else None


def without_clicks(spectrum: Spectrum, margin: float) -> Spectrum:
    """A loud sinusoid clicks at every gap, and wherever SFTs of a limited band join. This removes the clicks.

    They ring at the ends of the band, which therefore fades out over at most `margin` Hz.
    """
    if (distance := spectrum.distance_to_loud()) is None:
        return spectrum
    low, high = spectrum.band
    inside = np.minimum(spectrum.freq - low, high - spectrum.freq) / min(margin, ROLL_OFF * (high - low))
    away = -np.expm1(-((distance / NEAR) ** 4))
    rest = scipy.fft.ifft(spectrum.values * away * np.sin(np.pi / 2 * inside.clip(0, 1)) ** 2, norm="ortho")
    gate = ndimage.maximum_filter1d(np.abs(rest) ** 2 > CLICK, 2 * SOFTNESS + 1, mode="wrap").astype(float)
    rest *= 1 - ndimage.gaussian_filter1d(gate, SOFTNESS / 3, mode="wrap", truncate=3)
    return replace(spectrum, values=spectrum.values * (1 - away) + scipy.fft.fft(rest, norm="ortho"))


def lines(spectrum: Spectrum, others: Sequence[Spectrum]) -> list[tuple[float, float]]:
    """The (low, high) Hz around each sinusoid that is very loud in this detector, and in no other."""
    if not others or (distance := spectrum.distance_to_loud()) is None:
        return []
    found, power = [], spectrum.power
    for (region,) in ndimage.find_objects(ndimage.label(distance < 1.5 * NEAR)[0]):
        low, high = spectrum.freq[region][[0, -1]]
        elsewhere = max((np.abs(other.values[other.between(low, high)]) ** 2).max(initial=0) for other in others)
        if power[region].max() > max(VERY_LOUD, elsewhere / FAINT):
            found.append((float(low), float(high)))
    return found


def clipped(spectrum: Spectrum, zones: Sequence[tuple[float, float]]) -> Spectrum:
    """Turn down the lines in these zones, since each segment would spread them far along frequency."""
    values = spectrum.values.copy()
    for zone in zones:
        part = values[spectrum.between(*zone)]
        part *= np.sqrt(CLIPPED / np.maximum(np.abs(part) ** 2, CLIPPED))
    return replace(spectrum, values=values)
