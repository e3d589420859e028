"""The first stage's banks: tracks over the whole observation, and the chirp filters that they share."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from raysearch.cw import coordinates, geometry
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.models import banks
from raysearch.models.cascade.design import Design
from raysearch.models.cascade.sampling import Cut
from raysearch.models.cascade.tables import TERMS_PER_PASS, Array, Chirps, Tracks

MAX_TERMS = 2**26  # of all tracks together
MAX_POWER_BYTES = 2**30
WEIGHT_SUM = 257  # so that a weighted sum of bytes fits 16 bits


class TrackBank:
    """Covers the prior at `freq`. A piece is a stretch of all detectors in a joint design, else of one."""

    def __init__(
        self,
        case: Case,
        freq: float,
        design: Design,
        draw: Callable[[int], np.ndarray],
        antenna_metric: np.ndarray,
    ) -> None:
        self.freq, self.joint = freq, design.joint
        self.cut = cut = Cut.of(case, design.stretch)
        self.frequencies = scipy.fft.next_fast_len(round(design.oversampling * cut.length), real=True)
        self.frequency_step = case.band / self.frequencies * case.span / 2  # in coordinate 0
        self.metric = self._metrics(case).mean(0)
        self.spacing = coordinates.without_frequency(self.metric) + antenna_metric
        self.points = banks.cover_prior(draw, self.spacing, design.track_step)
        if len(self.points) * cut.energy.size > MAX_TERMS:
            raise InputError("the tracks do not fit in memory: shorten the span or lower model.effort")

        times = np.arange(cut.count * cut.length) / case.band
        times = np.minimum(times, case.span)
        phase, tensor = (
            coordinates.basis(case.observation, times),
            geometry.sample(case.observation, times).tensor,
        )
        self._phase, tensor = (
            self._by_piece(x.reshape(len(x), cut.count, -1, 6).transpose(1, 0, 3, 2)) for x in (phase, tensor)
        )
        self._phase = (self._phase - self._phase.mean((1, 3), keepdims=True)).astype(np.float32, order="C")
        energy = self._by_piece(cut.energy / cut.energy.mean())[..., None, None]
        squared = self._by_piece(cut.taper)[:, :, None] ** 2 * 2 * energy
        response = ((tensor * squared) @ tensor.swapaxes(2, 3)).sum(1)  # [piece, 6, 6]
        self._tensor = (tensor * np.sqrt(energy) if self.joint else np.ones_like(tensor)).astype(np.float32, order="C")
        weights = _whole_weights(_antenna_power(self.points, response))

        # Gaps are left out of these metrics, since a piece with little data has no frequency to speak of.
        metrics = self._metrics(case.replace(weights=None))
        self._best_frequency = np.array([coordinates.best_frequency(metric) for metric in metrics])
        rows, rows_points, row_piece = np.zeros(weights.shape, np.int32), [], []
        for piece in np.flatnonzero(weights.any(0)):
            metric = coordinates.without_frequency(metrics[piece]) + self.joint * antenna_metric
            users = weights[:, piece] > 0
            filters, own = banks.group(self.points[users], metric, design.filter_step, rounds=2 * self.joint)
            rows[users, piece] = len(row_piece) + own
            rows_points.append(filters)
            row_piece += [piece] * len(filters)
        self._row_piece, self._row_points = np.array(row_piece, np.int32), np.concatenate(rows_points)
        if len(row_piece) * self.frequencies > MAX_POWER_BYTES:
            raise InputError("the chirp filters do not fit in memory: narrow window_band or lower model.effort")
        if self.joint:
            antenna = geometry.antenna_coefficients(*coordinates.sky(self._row_points))
            antenna /= np.sqrt(np.einsum("rpi,rij,rpj->r", antenna, response[row_piece], antenna))[:, None, None]
        else:
            antenna = np.full((len(row_piece), 1, 6), 1 / 6)
        self._row_antenna = antenna.astype(np.float32)

        self._rows, self._weights = _whole_passes(rows), _whole_passes(weights)

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def pieces(self, series: Array) -> Array:
        """The weighted series as [piece, detector, sample]."""
        return self._by_piece(self.cut.whiten(series))

    def at(self, freq: float) -> tuple[Chirps, Tracks]:
        """The tables for a window near `freq`, which may be a little below the bank's own."""
        scale = np.repeat([1, freq / self.freq], 3)
        points, filters = self.points * scale, self._row_points * scale
        filters[:, 0] -= (filters * self._best_frequency[self._row_piece]).sum(1)
        to_shifts = (self._best_frequency.T / self.frequency_step).astype(np.float32)
        shifts = np.rint(points.astype(np.float32) @ to_shifts).astype(np.int32)
        lowest = shifts.min(1)
        lengths = np.maximum(self.frequencies - (shifts.max(1) - lowest), 0)
        starts = self._rows * self.frequencies + _whole_passes(shifts - lowest[:, None])
        points[:, 0] -= lowest * self.frequency_step
        return (
            Chirps(self._phase, self._tensor, self._row_piece, filters.astype(np.float32), self._row_antenna),
            Tracks(starts, self._weights, lengths, points.astype(np.float32)),
        )

    def _by_piece(self, values: Array) -> Array:
        """[stretch, detector, ...] as [piece, detector of the piece, ...]."""
        return values if self.joint else values.reshape(-1, 1, *values.shape[2:])

    def _metrics(self, case: Case) -> np.ndarray:
        metrics = coordinates.metrics(case.observation, self.cut.edges(), joint=self.joint)
        return metrics if self.joint else metrics.swapaxes(0, 1).reshape(-1, 6, 6)


def _whole_passes(terms: np.ndarray) -> np.ndarray:
    return np.pad(terms, ((0, 0), (0, -terms.shape[1] % TERMS_PER_PASS)))


def _antenna_power(points: np.ndarray, response: np.ndarray) -> np.ndarray:
    """[point, piece]: the weighted sum of a² + b²."""
    antenna = geometry.antenna_coefficients(*coordinates.sky(points))
    return (antenna.swapaxes(1, 2) @ antenna).reshape(-1, 36) @ response.reshape(-1, 36).T


def _whole_weights(power: np.ndarray) -> np.ndarray:
    """Bytes in proportion to each row of `power`, scaled to sum to at most `WEIGHT_SUM`."""
    scaled = power * (0.98 * WEIGHT_SUM / power.sum(1, keepdims=True))
    while (over := (weights := np.floor(scaled + 0.4)).sum(1) > WEIGHT_SUM).any():
        scaled[over] *= 0.96
    return weights.astype(np.uint8)
