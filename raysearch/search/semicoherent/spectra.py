"""A band of data as the spectra of short blocks: what both the cells and the ladder read."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import scipy.fft

from raysearch.cw import fstatistic, geometry, source
from raysearch.cw.fstatistic import Baseband
from raysearch.cw.source import Source
from raysearch.models.cascade.tables import COLUMNS_PER_PASS, Blocks
from raysearch.search.semicoherent.timeline import Timeline

KEPT = 0.98  # of a signal's power reaches the spectra; the SFTs' ends and changes within a block take the rest
_VALUES_AT_ONCE = 2**18
_LOBES = 2  # of a signal's transform, on either side, that an injection fills


@dataclass(frozen=True)
class BlockSpectra:
    """Noise has unit mean power, and phases refer to each block's middle.

    A spectrum is a ring: frequency f lies at `f / bin` modulo its size. So each block can hold its own band.
    """

    timeline: Timeline
    values: np.ndarray  # complex64 [block, detector, bin]
    gain: np.ndarray  # [block, detector]: what a strain of sqrt(Sn) adds to a value; zero in a gap
    oversampling: int
    _products: dict[int, np.ndarray] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, data: Baseband, timeline: Timeline, oversampling: int, drift: np.ndarray | None = None) -> Self:
        """From data that are not heterodyned, with an even number of samples a block.

        A `drift` [block, detector] in Hz/s is taken out of each block, which keeps its mean phase and frequency.
        """
        assert data.weight is not None
        series, weight = (
            each.reshape(len(each), timeline.count, -1).swapaxes(0, 1) for each in (data.values, data.weight)
        )
        length, energy = series.shape[2], np.vecdot(weight, weight).astype(float)
        values = np.zeros((*energy.shape, length * oversampling), np.complex64)
        to_unit = (2 * np.maximum(energy, 1e-30)[..., None]) ** -0.5
        step = max(1, _VALUES_AT_ONCE // values[0].size)
        parabola = (((np.arange(length) - length // 2) * data.interval) ** 2 - timeline.block**2 / 12) / 2
        for part in (slice(first, first + step) for first in range(0, len(values), step)):
            weighted = series[part] * (weight[part] * to_unit[part].astype(np.float32))
            if drift is not None:
                weighted *= fstatistic.phasor(-drift[part, :, None] * parabola)
            values[part, :, : length // 2], values[part, :, -(length // 2) :] = np.split(weighted, 2, -1)[::-1]
            values[part] = scipy.fft.fft(values[part], overwrite_x=True)
        return cls(timeline, values, np.sqrt(energy * data.interval / 2), oversampling)

    @property
    def bin(self) -> float:
        return 1 / (self.timeline.block * self.oversampling)

    @functools.cached_property
    def blocks(self) -> Blocks:
        """The geometry as the ladder takes it."""
        timeline, share = self.timeline, self.gain / max(np.linalg.norm(self.gain), 1e-30)
        slope = timeline.slope / (self.bin * self.values.shape[2])
        return Blocks(padded(timeline.phase), padded(slope), timeline.tensor * share[..., None].astype(np.float32))

    def tensor_products(self, blocks: int) -> np.ndarray:
        """[detector, stretch, 6, 6] for stretches of `blocks`; between antenna coefficients, Fa and Fb's covariance."""
        if blocks not in self._products:
            weighted = np.pad(
                self.timeline.tensor * self.gain[..., None], ((0, -len(self.gain) % blocks), (0, 0), (0, 0))
            )
            weighted = weighted.swapaxes(0, 1).reshape(weighted.shape[1], -1, blocks, 6)
            self._products[blocks] = weighted.swapaxes(2, 3) @ weighted
        return self._products[blocks]

    def response(self, params: Source) -> np.ndarray:
        """complex [block, detector]: a signal's value where its frequency lies. Its squares sum to rho² / 2."""
        return response(self.timeline, self.gain, params)

    @contextlib.contextmanager
    def with_signal(self, point: np.ndarray, response: np.ndarray) -> Iterator[None]:
        """During the block, the spectra also hold a signal with this `point` [column] and `response`."""
        block, detector = np.nonzero(response)
        place = (self.timeline.slope @ point)[block, detector] / self.bin
        reach = min(_LOBES * self.oversampling, self.values.shape[2] // 2 - 1)
        nearby, nearest = np.arange(-reach, reach + 1), np.rint(place)
        angle = np.float32(math.pi / self.oversampling) * (
            (nearest - place).astype(np.float32)[:, None] + nearby.astype(np.float32)
        )
        signal = (response * fstatistic.phasor(self.timeline.phase @ point))[block, detector].astype(np.complex64)
        size, flat = self.values.shape[2], self.values.reshape(-1)
        where = ((block * response.shape[1] + detector) * size)[:, None] + (
            nearest.astype(int)[:, None] + nearby
        ) % size
        before = flat[where]
        flat[where] = before + signal[:, None] * np.sinc(angle / np.float32(math.pi))
        try:
            yield
        finally:
            flat[where] = before


def response(timeline: Timeline, gain: np.ndarray, params: Source) -> np.ndarray:
    """As `BlockSpectra.response`, for any `gain` [block, detector]."""
    antenna = geometry.antenna_coefficients(np.array(params["alpha"]), np.array(params["delta"]))
    amplitudes = source.pattern_amplitudes(*(params[key] for key in source.AMPLITUDE))
    return gain * (timeline.tensor @ antenna.T.astype(np.float32) @ amplitudes)


def rho_at_unit_depth(tensor_products: np.ndarray, sources: Mapping[str, Any]) -> np.ndarray:
    """The signal-to-noise ratio [n] of sources whose h0 is sqrt(Sn)."""
    amplitudes = source.pattern_amplitudes(1, sources["cosi"], sources["psi"], 0)
    on_tensor = np.einsum("np,npi->ni", amplitudes, geometry.antenna_coefficients(sources["alpha"], sources["delta"]))
    return np.sqrt(2 * np.vecdot(on_tensor, on_tensor @ tensor_products).real)


def padded(points: np.ndarray) -> np.ndarray:
    """[..., column] with as many columns as the ladder's kernel needs."""
    return np.concatenate([points, np.zeros((*points.shape[:-1], -points.shape[-1] % COLUMNS_PER_PASS))], -1)
