"""The prior cut into patches, and the signal that each patch's centre gives in every stretch.

A point has 11 coordinates: the 6 of `cw.coordinates`, the error of a track in frequency (bins) and in
slope (bins a stretch), and the direction to the source, which stands for the antenna patterns. The best
straight track is taken out of the first 6, since the network tries every frequency and a fan of slopes.
"""

import math

import numpy as np

from raysearch.cw import coordinates, geometry, prior
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.models.compact.layout import SCAN_OVERSAMPLING, tap_offsets

PHASE, ERRORS, DIRECTION = slice(0, 8), slice(6, 8), slice(8, 11)
ANTENNA_MISMATCH = 1.0  # lost to the antenna patterns, per square radian on the sky
MAX_SAMPLES = 512  # of one stretch


def draw_points(case: Case, rng: np.random.Generator, n: int) -> np.ndarray:
    """[n, 11] points of the prior, with no track error."""
    params = prior.draw_sources(case, rng, n)
    phase = coordinates.from_physical(case.observation, params, params["freq"])
    return np.column_stack([phase, np.zeros((n, 2)), geometry.unit_vector(params["alpha"], params["delta"])])


class StretchModel:
    """A case cut into stretches of `segments` segments. Arrays are [detector, stretch, sample, ...]."""

    def __init__(self, case: Case, segments: float) -> None:
        duration = segments * case.segment_duration
        self.segments, self.count = segments, math.ceil(case.segments / segments)
        sweep = case.signal_width(math.ceil(segments)) * segments + 4 * duration / DAY
        samples = min(math.ceil(2 * sweep) + 24, MAX_SAMPLES)
        self._within = (np.arange(samples) + 0.5) / samples
        times = (duration * (np.arange(self.count)[:, None] + self._within)).ravel()
        shape, inside = (len(case.detectors), self.count, samples, -1), np.minimum(times, case.span)
        sampled = geometry.sample(case.observation, inside, duration / samples)
        weight = (sampled.weight * (times < case.span)).reshape(shape)
        self._response = sampled.tensor.reshape(shape) * weight
        self._share = weight**2 / np.sum(weight**2)

        # Phases in cycles of a track of unit frequency, and of one that steps up a bin each stretch.
        middle = (np.arange(self.count) + 0.5 - case.span / duration / 2)[:, None]
        offset = self._within - 0.5
        track = np.stack([middle + offset, middle**2 / 2 + middle * offset], -1)
        track = np.broadcast_to(track, (*shape[:-1], 2))
        physical = coordinates.basis(case.observation, inside).reshape(shape)
        self._best_track = np.linalg.lstsq(self._varying(track), self._varying(physical), rcond=1e-6)[0]
        self._step = track[..., 1]
        self._basis = np.concatenate([physical - track @ self._best_track, track], -1)

    def slope(self, points: np.ndarray) -> np.ndarray:
        """[n] slope of each point's best straight track, in bins a stretch."""
        return points[:, :6] @ self._best_track[1]

    def metric(self) -> np.ndarray:
        """[11, 11] metric of the power summed over stretches."""
        varying = math.tau * self._varying(self._basis)
        metric = ANTENNA_MISMATCH * np.eye(11)
        metric[PHASE, PHASE] = varying.T @ varying
        return metric

    def phases(self, points: np.ndarray) -> np.ndarray:
        """[n, stretch] mean phase in radians."""
        return math.tau * points[:, PHASE] @ self._mean(self._basis)[0, :, 0].T

    def phase_metric(self, group: int) -> np.ndarray:
        """[11, 11] metric of the mean phases, when runs of `group` stretches are added coherently."""
        rows, share = self.phases(np.eye(11)).T, self._share.sum((0, 2, 3))
        metric = np.zeros((11, 11))
        for start in range(0, self.count, group):
            part = slice(start, start + group)
            if total := share[part].sum():
                metric += total * np.cov(rows[part], rowvar=False, aweights=share[part], bias=True)
        return metric

    def drift(self, centre: np.ndarray) -> np.ndarray:
        """[stretch] frequency of the point `centre` [11], in whole samples of the scanned spectrum."""
        cycles = self._cycles(centre[None], centre)[0].mean(0)
        return np.rint(SCAN_OVERSAMPLING * np.polyfit(self._within, cycles.T, 1)[0])

    def templates(self, points: np.ndarray, centre: np.ndarray, taps: int) -> np.ndarray:
        """Complex [n, stretch, detector x tap, polarisation]: signals read along the track of `centre`.

        With enough taps, the squares of each signal sum to 1.
        """
        cycles = self._cycles(points, centre) - np.outer(self.drift(centre) / SCAN_OVERSAMPLING, self._within)
        angle = (math.tau * (cycles - np.rint(cycles))).astype(np.float32)
        patterns = geometry.antenna_coefficients(*coordinates.sky(points[:, -6:]))
        patterns = np.tensordot(patterns, self._response, (2, 3)).astype(np.float32)
        patterns /= np.sqrt(np.square(patterns).sum((1, 2, 3, 4), keepdims=True) * len(self._within))
        series = patterns * (np.cos(angle) + 1j * np.sin(angle))[:, None]
        fourier = np.exp(-1j * math.tau * np.outer(self._within, tap_offsets(taps))).astype(np.complex64)
        spectra = np.tensordot(series, fourier, 1).transpose(0, 3, 2, 4, 1)
        return spectra.reshape(len(points), self.count, -1, 2)

    def taps(self, centres: np.ndarray, share: float) -> int:
        """The fewest taps that hold `share` of the power of signals at `centres`."""
        most = len(self._within) - 1 | 1
        power = np.mean([abs(self.templates(centre[None], centre, most)) ** 2 for centre in centres], 0)
        power = power.sum((0, 1, 3)).reshape(-1, most).sum(0)
        held = np.bincount(abs(tap_offsets(most)), power).cumsum()
        return 2 * int(np.searchsorted(held, share * held[-1])) + 1

    def _cycles(self, points: np.ndarray, centre: np.ndarray) -> np.ndarray:
        """[n, detector, stretch, sample] phase of `points` when their tracks have the slope of `centre`."""
        return np.tensordot(points[:, PHASE], self._basis, (1, 3)) + self.slope(centre[None]) * self._step

    def _mean(self, phases: np.ndarray) -> np.ndarray:
        total = self._share.sum((0, 2), keepdims=True)
        return (self._share * phases).sum((0, 2), keepdims=True) / np.where(total > 0, total, 1)

    def _varying(self, phases: np.ndarray) -> np.ndarray:
        """[any, function] what is left of `phases` without each stretch's mean, weighted."""
        return ((phases - self._mean(phases)) * np.sqrt(self._share)).reshape(-1, phases.shape[-1])
