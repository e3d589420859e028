"""A window's time series, cut into the stretches and blocks that the stages work on."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy.fft

from raysearch.cw import coordinates, geometry
from raysearch.cw.case import Case
from raysearch.models.cascade.tables import Array, Blocks


@dataclass(frozen=True)
class Cut:
    """Equal parts of the series; the last may reach past its end."""

    case: Case
    length: int  # samples a part

    @classmethod
    def of(cls, case: Case, duration: float, *, odd: bool = False) -> "Cut":
        """Parts of about `duration` seconds; of an odd length, they have a middle sample."""
        length = math.ceil(case.segments * case.bins / max(1, round(case.span / duration)))
        return cls(case, max(1, length - (odd and length % 2 == 0)))

    @property
    def count(self) -> int:
        return math.ceil(self.case.segments * self.case.bins / self.length)

    def times(self, places: np.ndarray) -> np.ndarray:
        """Seconds after the start, flat over [part, place], of `places` from -1 to 1 within each part."""
        centres = np.arange(self.count) * self.length + (self.length - 1) / 2
        return (centres[:, None] + places * self.length / 2).ravel() / self.case.band

    def edges(self, parts: int = 1) -> np.ndarray:
        """The bounds, in seconds after the start, of stretches of so many parts."""
        return np.append(np.arange(0, self.count, parts) * self.length / self.case.band, self.case.span)

    def split(self, series: Array) -> Array:
        """[detector, sample] to [part, detector, sample], padded with zeros."""
        xp = series.__array_namespace__()
        padded = xp.pad(series, ((0, 0), (0, self.count * self.length - series.shape[1])))
        return padded.reshape(len(series), self.count, self.length).swapaxes(0, 1)

    def whiten(self, series: Array) -> Array:
        """`split`, weighted so that in noise each part's sum has unit mean power."""
        return self.split(series) * self.taper

    @functools.cached_property
    def energy(self) -> np.ndarray:
        """[part, detector]: the sum of squared weights."""
        return (self._weights**2).sum(-1)

    @functools.cached_property
    def _weights(self) -> np.ndarray:
        times = np.arange(self.case.segments * self.case.bins) / self.case.band
        return self.split(self.case.observation.weight(times + 5e-4, 1e-3))

    @functools.cached_property
    def taper(self) -> np.ndarray:
        return (self._weights / np.sqrt(2 * np.maximum(self.energy, 1e-30))[..., None]).astype(np.float32)


class ShortTransform:
    """Oversampled spectra of short blocks, in which any signal is one value a block."""

    def __init__(self, case: Case, duration: float, oversampling: float) -> None:
        self.cut = cut = Cut.of(case, duration, odd=True)
        self.size = 2 ** math.ceil(math.log2(oversampling * cut.length))
        to_middle = np.arange(self.size) * (cut.length // 2) / self.size
        self._to_middle = np.exp(2j * np.pi * to_middle).astype(np.complex64)
        # Two Gauss points give the straight line that fits a block's phase best.
        nodes = np.array([-1, 1]) / math.sqrt(3)
        basis = coordinates.basis(case.observation, cut.times(nodes)).reshape(-1, cut.count, 2, 6)
        early, late = basis.transpose(2, 1, 0, 3)
        tensor = geometry.sample(case.observation, cut.times(np.zeros(1))).tensor.swapaxes(0, 1)
        tables = (
            (early + late) / 2,
            (late - early) / (nodes[1] * cut.length),
            tensor * np.sqrt(cut.energy / cut.energy.sum())[..., None],
        )
        self.blocks = Blocks(*(np.ascontiguousarray(table, np.float32) for table in tables))

    def spectra(self, series: Array) -> Array:
        """complex64 [block, detector, frequency], with phases that refer to each block's middle."""
        xp = series.__array_namespace__()
        fft = scipy.fft.fft if xp is np else xp.fft.fft
        spectra = fft(self.cut.whiten(series), self.size)
        spectra *= self._to_middle
        return spectra
