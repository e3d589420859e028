"""The observation in short blocks, in each of which a source has one frequency, and the metrics that follow."""

import functools
import math
from typing import NamedTuple

import numpy as np

from raysearch.cw import geometry
from raysearch.cw.basis import Basis


class Moments(NamedTuple):
    """Runs of equally many blocks. Means are over the data that there are, and cover the searched columns."""

    share: np.ndarray  # [stretch] of all the data
    phase: np.ndarray  # [stretch, column]: the mean of the basis functions
    lead: np.ndarray  # [stretch] s by which the mean time of the data follows the stretch's middle
    metrics: np.ndarray  # [stretch, column, column]; an offset d loses d @ metrics.sum(0) @ d of the summed power

    @property
    def slope(self) -> np.ndarray:
        """[stretch, column]; times an offset, the Hz by which it moves the stretch's peak."""
        slope = self.metrics[:, 0] / np.maximum(self.metrics[:, :1, 0], 1e-300)
        slope[:, 0] = 1
        return slope

    @property
    def filter_metric(self) -> np.ndarray:
        """What an offset loses even if each stretch is free to choose its frequency."""
        slope = self.slope
        return self.metrics.sum(0) - (slope.T * self.metrics[:, 0, 0]) @ slope


def track_metric(slope: np.ndarray, stiffness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For a sum of powers of segments with these `Moments.slope` and `metrics[:, 0, 0]`, at the best frequency:

    the metric of offsets, scaled by the segments' share of the data, and the vector that gives that frequency.
    """
    best = stiffness @ slope / stiffness.sum()
    best[0] = 1
    return ((slope - best).T * stiffness) @ (slope - best), best


class Timeline:
    """Arrays are [block, detector, ...]. The observation's weights say only when there are data."""

    def __init__(self, basis: Basis, block: float) -> None:
        self.basis, self.block, observation = basis, block, basis.observation
        self.count = round(observation.span / block)
        self.middles = (np.arange(self.count) + 0.5) * block
        # Two Gauss points give the straight line that fits a block's phase best.
        early, late = (basis.functions(self.middles + side * block / math.sqrt(12)).swapaxes(0, 1) for side in (-1, 1))
        self.phase = np.ascontiguousarray((early + late) / 2)  # times a point: cycles at the middle
        self.slope = np.ascontiguousarray((late - early) * (math.sqrt(3) / block))  # and Hz
        sampled = geometry.sample(observation, self.middles, block)
        self.tensor = np.ascontiguousarray(sampled.tensor.swapaxes(0, 1), np.float32)
        self.duty = np.where(sampled.weight.T > 1e-6, sampled.weight.T, 0)
        self.stretches = functools.cache(self._stretches)

    def _stretches(self, blocks: int) -> Moments:
        searched, detectors = self.basis.searched, self.duty.shape[1]

        def cut(values: np.ndarray, mode: str = "edge") -> np.ndarray:
            padded = np.pad(values, ((0, -self.count % blocks), (0, 0), (0, 0)), mode)  # type: ignore[call-overload]
            return padded.reshape(-1, blocks * detectors, values.shape[-1])

        weight = cut(self.duty[..., None] / self.duty.sum(), "constant")
        phase, slope = cut(self.phase[..., :searched]), cut(self.slope[..., :searched])
        within = (weight + 1e-30) / (weight + 1e-30).sum(1, keepdims=True)
        mean = (within * phase).sum(1)
        phase = phase - mean[:, None]
        spread = (weight * phase).swapaxes(1, 2) @ phase + (weight * slope).swapaxes(1, 2) @ slope * self.block**2 / 12
        lead = within[..., 0] @ ((np.arange(blocks) - (blocks - 1) / 2) * self.block).repeat(detectors)
        return Moments(weight.sum((1, 2)), mean, lead, math.tau**2 * spread)
