"""A window's time series, cut into the stretches and blocks that the stages work on."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import pyfftw

from raysearch.cw import coordinates, geometry
from raysearch.cw.case import Case
from raysearch.models.cascade.tables import SPECTRA_BYTES, Array, Blocks


@dataclass(frozen=True)
class Cut:
    """Equal parts of the series; the last may reach past its end."""

    case: Case
    length: int  # samples a part

    @classmethod
    def of(cls, case: Case, duration: float, *, odd: bool = False) -> Cut:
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
        """[..., detector, sample] to [..., part, detector, sample], padded with zeros."""
        xp, (*leading, samples) = series.__array_namespace__(), series.shape
        padded = xp.pad(series, [(0, 0)] * len(leading) + [(0, self.count * self.length - samples)])
        return padded.reshape(*leading, self.count, self.length).swapaxes(-3, -2)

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
        exact = self.blocks.tensor.astype(float).swapaxes(0, 1)
        self.response = exact.swapaxes(1, 2) @ exact  # [detector, 6, 6]; between antenna coefficients, a covariance

    def spectra(self, series: Array) -> Array:
        """complex64 [..., block, detector, frequency], with phases that refer to each block's middle."""
        xp, parts, middle = series.__array_namespace__(), self.cut.whiten(series), self.cut.length // 2
        if xp is np:
            return _padded_spectra(parts.reshape(-1, self.cut.length), self.size).reshape(*parts.shape[:-1], -1)
        padding = xp.zeros((*parts.shape[:-1], self.size - self.cut.length), np.complex64)
        return xp.fft.fft(xp.concatenate([parts[..., middle:], padding, parts[..., :middle]], -1))


def _padded_spectra(parts: np.ndarray, size: int) -> np.ndarray:
    """[n, size] from `parts` [n, length]. A few at a time stay in the cache, and their padding is written once."""
    count, length = parts.shape
    middle, together = length // 2, max(1, SPECTRA_BYTES // (8 * size))
    rings = pyfftw.zeros_aligned((together, size), np.complex64)
    spectra = pyfftw.empty_aligned((math.ceil(count / together), together, size), np.complex64)
    transform = pyfftw.FFTW(rings, spectra[0], flags=["FFTW_ESTIMATE"])
    for first, out in zip(range(0, count, together), spectra, strict=True):
        own = parts[first : first + together]
        rings[: len(own), : length - middle], rings[: len(own), size - middle :] = own[:, middle:], own[:, :middle]
        transform.update_arrays(rings, out)
        transform.execute()
    return spectra.reshape(-1, size)[:count]
