"""What keeps a very loud line or signal from hiding weaker signals across the band."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy import ndimage

LOUD = 1e4  # power of a sinusoid, on the scale of 2F
CLIPPED = 1e3  # what is left of a line's
FAINT = 1e-3  # of a loud sinusoid's power: more than its echoes have, less than a signal has in another detector
NEAR = 0.008  # Hz on either side of it
CLICK = 16.0  # power of a sample; that of noise is 2
ROLL_OFF = 0.15  # of the band, at either end


@dataclass(frozen=True)
class Spectrum:
    """The orthonormal Fourier transform of one detector's whole whitened series."""

    values: np.ndarray  # complex [frequency]
    freq: np.ndarray  # Hz, evenly spaced
    band: tuple[float, float]  # Hz in which it has content

    @property
    def power(self) -> np.ndarray:
        return np.abs(self.values) ** 2

    def distance_to_loud(self) -> np.ndarray | None:
        """Hz from each frequency to the nearest loud one, if there is any."""
        power = self.power
        loud = power > max(LOUD, FAINT * power.max())
        return ndimage.distance_transform_edt(~loud) * (self.freq[1] - self.freq[0]) if loud.any() else None


def without_clicks(spectrum: Spectrum) -> Spectrum:
    """A loud sinusoid clicks at every gap, and wherever SFTs of a limited band join. This removes the clicks only."""
    if (distance := spectrum.distance_to_loud()) is None:
        return spectrum
    place = (spectrum.freq - spectrum.band[0]) / (spectrum.band[1] - spectrum.band[0])
    away = -np.expm1(-((distance / NEAR) ** 4))
    away *= np.sin(np.pi / 2 * np.clip(np.minimum(place, 1 - place) / ROLL_OFF, 0, 1)) ** 2
    rest = scipy.fft.ifft(spectrum.values * away, norm="ortho")
    clicks = rest * ndimage.binary_dilation(np.abs(rest) ** 2 > CLICK)
    return replace(spectrum, values=spectrum.values - scipy.fft.fft(clicks, norm="ortho"))


def with_lines_clipped(spectrum: Spectrum, others: Sequence[Spectrum]) -> Spectrum:
    """Turn down what is loud in this detector alone, since each segment would spread it far along frequency."""
    if not others or (distance := spectrum.distance_to_loud()) is None:
        return spectrum
    values, power = spectrum.values.copy(), spectrum.power
    for (region,) in ndimage.find_objects(ndimage.label(distance < NEAR)[0]):
        edges = spectrum.freq[region][[0, -1]]
        elsewhere = [np.abs(other.values[slice(*np.searchsorted(other.freq, edges))]) ** 2 for other in others]
        if max(each.max(initial=0) for each in elsewhere) < FAINT * power[region].max():
            values[region] *= np.sqrt(CLIPPED / np.maximum(power[region], CLIPPED))
    return replace(spectrum, values=values)
