"""The F-statistic (Jaranowski, Królak & Schutz 1998, section III; for several detectors, Cutler & Schutz 2005).

A `Baseband` is demodulated once with a source's exact phase, and summed into short blocks. The 2F of that source,
and of any near it, then costs one term a block.
"""

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from raysearch.cw import geometry, series, source
from raysearch.cw.case import Case
from raysearch.cw.geometry import Geometry
from raysearch.cw.observation import Observation
from raysearch.cw.source import Source

RIDGE = 1e-6  # of an antenna matrix's trace; keeps it regular when the data hold one polarisation only
LONGEST_BLOCK = 600.0  # s; taking the antenna pattern as constant for so long loses 0.06 % of 2F at most
FEWEST_BLOCKS = 128  # so that a source one frequency bin away loses 0.02 % within the blocks
BLOCK_PHASE_ERROR = 0.003  # cycles by which an orbit may leave the parabola that stands for a block's phase


def two_f(amplitudes: np.ndarray, antenna: np.ndarray) -> np.ndarray:
    """2F [...] from Fa and Fb [..., 2] and their covariance in noise [..., 2, 2]."""
    return 2 * np.vecdot(amplitudes, np.matvec(inverse(antenna), amplitudes)).real


def inverse(antenna: np.ndarray) -> np.ndarray:
    """The regularised inverse of antenna matrices [..., 2, 2]."""
    values, vectors = np.linalg.eigh(antenna)
    floor = RIDGE * values.sum(-1, keepdims=True) + 1e-30
    return (vectors / np.maximum(values, floor)[..., None, :]) @ vectors.conj().swapaxes(-1, -2)


def block_duration(params: Mapping[str, Any], span: float, longest: float = LONGEST_BLOCK) -> float:
    """The seconds over which one source's data can be summed once they are demodulated."""
    duration = min(longest, span / FEWEST_BLOCKS)
    if source.has_orbit(params):
        # A parabola through three blocks' middles misses by 1/16 of the third derivative. Halving keeps grids few.
        swing = params["freq"] * params["asini"]
        while swing * (math.tau * duration / params["period"]) ** 3 / 16 > BLOCK_PHASE_ERROR:
            duration /= 2
    return duration


@dataclass(frozen=True)
class BlockGrid:
    """How a baseband is cut into blocks."""

    length: int  # samples a block
    weight: np.ndarray  # float32 [detector, block, sample], zero past the end
    energy: np.ndarray  # [detector, block]: the sum of the squared weights
    sampled: Geometry  # at the blocks' middles
    widened: Geometry  # likewise, with one more block at either end


@dataclass(frozen=True)
class Baseband:
    """Whitened data as a complex time series: `mask * noise + weight * signal`.

    Sample j lies `begin + j * interval` s after the start, mixed down by `heterodyne` Hz with zero phase at sample 0.
    The noise has unit variance in either part, and a signal's squares sum to its rho². Amplitudes are in units of
    sqrt(Sn).
    """

    observation: Observation
    values: np.ndarray  # complex64 [detector, sample]
    interval: float
    heterodyne: float
    weight: np.ndarray | None = None  # [detector, sample]; by default the observation's
    begin: float = 0.0
    _grids: dict[int, BlockGrid] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of_window(cls, case: Case, window: np.ndarray, first_bin: int) -> Self:
        """From float32 [segment, bin, channel] of any width."""
        duration = case.segment_duration
        return cls(case.observation, series.to_series(window), duration / window.shape[1], first_bin / duration)

    def with_signal(self, params: Mapping[str, Any]) -> Self:
        """The data plus one signal, whose `h0` is in units of sqrt(Sn)."""
        return self._plus(params, source.pattern_amplitudes(*(params[key] for key in source.AMPLITUDE)))

    def without(self, fitted: Demodulated) -> Self:
        """The data less the signal that fits them best."""
        return self._plus(fitted.params, -fitted.best_amplitudes())

    def grid(self, params: Mapping[str, Any], longest: float = LONGEST_BLOCK) -> BlockGrid:
        """Blocks that are short enough for a source."""
        length = max(1, int(block_duration(params, self.observation.span, longest) / self.interval + 1e-6))
        if length not in self._grids:
            self._grids[length] = self._new_grid(length)
        return self._grids[length]

    def carrier(self, grid: BlockGrid, cycles: np.ndarray) -> np.ndarray:
        """exp(2πi phase) after mixing down, complex64 [detector, block, sample], from `cycles` on `grid.widened`."""
        from raysearch.cw import kernels

        return kernels.carrier(cycles - self.heterodyne * (grid.widened.times - self.begin), grid.length)

    def _new_grid(self, length: int) -> BlockGrid:
        samples, weight = self.values.shape[1], self.weight
        if weight is None:
            weight = self.observation.weight(self.begin + np.arange(samples) * self.interval, self.interval)
        weight = _in_blocks(weight.astype(np.float32), length)
        middles = self.begin + (np.arange(-1, weight.shape[1] + 1) * length + (length - 1) / 2) * self.interval
        widened = geometry.sample(replace(self.observation, weights=None), middles)
        return BlockGrid(length, weight, np.vecdot(weight, weight).astype(float), widened.part(slice(1, -1)), widened)

    def _plus(self, params: Mapping[str, Any], amplitudes: np.ndarray) -> Self:
        grid = self.grid(params)
        response = (geometry.antenna_patterns(grid.widened, params["alpha"], params["delta"]) @ amplitudes)[..., None]
        response = (response * math.sqrt(self.interval)).astype(np.complex64)
        offsets = ((np.arange(grid.length) + 0.5) / grid.length - 0.5).astype(np.float32)
        signal = response[:, 1:-1] + offsets * (response[:, 2:] - response[:, :-2]) / 2
        signal *= grid.weight
        signal *= self.carrier(grid, source.phase(grid.widened, params)[0])
        return replace(self, values=self.values + signal.reshape(len(signal), -1)[:, : self.values.shape[1]])


@dataclass(frozen=True)
class Demodulated:
    """Data in which the source `params` has a constant phase: `values = noise + patterns @ amplitudes`.

    The noise has unit mean power in each block that has data.
    """

    params: Source
    values: np.ndarray  # complex [detector, block]
    gain: np.ndarray  # [detector, block]: what a strain of sqrt(Sn) adds to a value; zero in a gap
    sampled: Geometry  # at the blocks' middles
    cycles: np.ndarray  # [detector, block]: the phase that was taken out

    @functools.cached_property
    def patterns(self) -> np.ndarray:
        """[detector, block, 2]: the antenna patterns a and b, times the gain."""
        return geometry.antenna_patterns(self.sampled, *(self.params[key] for key in source.SKY)) * self.gain[..., None]

    def at(self, params: Source) -> Demodulated:
        """The same for a source nearby, whose frequency differs by far less than one cycle a block."""
        cycles = source.phase(self.sampled, params)[0]
        values = self.values * phasor(self.cycles - cycles)
        return Demodulated(params, values, self.gain, self.sampled, cycles)

    def only(self, chosen: np.ndarray) -> Demodulated:
        """The same with a gap wherever the bool `chosen` [detector, block] is false."""
        return replace(self, values=self.values * chosen, gain=self.gain * chosen)

    def first_blocks(self, edges: np.ndarray | None) -> np.ndarray:
        """[stretch + 1]: where the stretches between `edges` (s after the start) begin, and where the last ends."""
        return np.searchsorted(self.sampled.times, [-np.inf, np.inf] if edges is None else edges)

    def sums(self, edges: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Fa and Fb [detector, stretch, 2], and their covariance [detector, stretch, 2, 2]; by default one stretch."""
        firsts = self.first_blocks(edges)
        parts = [(self.patterns[:, a:b], self.values[:, a:b]) for a, b in itertools.pairwise(firsts)]
        amplitudes = np.stack([np.matvec(patterns.swapaxes(1, 2), values) for patterns, values in parts], 1)
        return amplitudes, np.stack([patterns.swapaxes(1, 2) @ patterns for patterns, _ in parts], 1)

    def two_f(self, edges: np.ndarray | None = None) -> float:
        """The coherent 2F of all detectors, or its sum over the stretches between `edges`."""
        amplitudes, antenna = self.sums(edges)
        return float(two_f(amplitudes.sum(0), antenna.sum(0)).sum())

    def best_amplitudes(self) -> np.ndarray:
        """Complex [2]: the likeliest `source.pattern_amplitudes`."""
        amplitudes, antenna = self.sums()
        return inverse(antenna.sum((0, 1))) @ amplitudes.sum((0, 1))

    def amplitude_parameters(self) -> Source:
        """The likeliest `h0` (in units of sqrt(Sn)), `cosi`, `psi` and `phi0`."""
        return {key: float(value) for key, value in source.amplitude_parameters(self.best_amplitudes()).items()}


def demodulate(
    data: Baseband, params: Mapping[str, Any], block: float = LONGEST_BLOCK, phase: source.Phase = source.phase
) -> Demodulated:
    """`data` demodulated for one source, in blocks of at most `block` s. A track outside their band is aliased."""
    own = {key: float(params[key]) for key in source.phase_parameters(params)}
    grid = data.grid(own, block)
    cycles = phase(grid.widened, own)[0]
    sums = np.vecdot(data.carrier(grid, cycles), grid.weight * _in_blocks(data.values, grid.length))
    values = sums / np.sqrt(2 * np.maximum(grid.energy, 1e-30))
    return Demodulated(own, values, np.sqrt(grid.energy * data.interval / 2), grid.sampled, cycles[:, 1:-1])


def phasor(cycles: np.ndarray) -> np.ndarray:
    """exp(2πi cycles) as complex64; single precision is several times faster, once the whole cycles are gone."""
    from raysearch.cw import kernels

    return kernels.phasor(np.asarray(cycles, float).ravel()).reshape(np.shape(cycles))


def _in_blocks(values: np.ndarray, length: int) -> np.ndarray:
    """[detector, sample] to [detector, block, sample], padded with zeros."""
    return np.pad(values, ((0, 0), (0, -values.shape[1] % length))).reshape(len(values), -1, length)
