"""The first stage's banks: tracks over the whole observation, and the chirp filters that they share."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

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
        self.frequencies = design.fft_size(round(design.oversampling * cut.length))
        self.frequency_step = case.band / self.frequencies * case.span / 2  # in coordinate 0
        self.metric = self._metrics(case).mean(0)
        self.spacing = coordinates.without_frequency(self.metric) + antenna_metric
        points = banks.cover_prior(draw, self.spacing, design.track_step)
        # In this order neighbours follow each other, so the rows that they share stay in the cache.
        self.points = points[KDTree(points @ banks.principal_axes(points, self.spacing)).indices]
        if len(self.points) * cut.energy.size > MAX_TERMS:
            raise InputError("the tracks do not fit in memory: shorten the span or lower model.effort")

        response = self._sample_geometry(case)
        weights = _whole_weights(_antenna_power(self.points, response))
        rows = self._choose_filters(case, weights > 0, design.filter_step, antenna_metric)
        if self.power_bytes > MAX_POWER_BYTES:
            raise InputError("the chirp filters do not fit in memory: narrow window_band or lower model.effort")
        self._row_antenna = self._unit_antenna(response[self._row_piece]).astype(np.float32)
        self._rows, self._weights = _whole_passes(rows), _whole_passes(weights)

    @property
    def power_bytes(self) -> int:
        return len(self._row_piece) * self.frequencies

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
        starts[lengths == 0] = 0  # these tracks are wider than the window
        points[:, 0] -= lowest * self.frequency_step
        return (
            Chirps(self._phase, self._tensor, self._row_piece, filters.astype(np.float32), self._row_antenna),
            Tracks(starts, self._weights, lengths, points.astype(np.float32)),
        )

    def _sample_geometry(self, case: Case) -> np.ndarray:
        """Tabulate phase and tensor at every sample. Returns each piece's weighted tensor products [piece, 6, 6]."""
        cut = self.cut
        times = np.minimum(np.arange(cut.count * cut.length) / case.band, case.span)
        phase, tensor = (
            self._by_piece(table.reshape(len(table), cut.count, -1, 6).transpose(1, 0, 3, 2))
            for table in (coordinates.basis(case.observation, times), geometry.sample(case.observation, times).tensor)
        )
        self._phase = (phase - phase.mean((1, 3), keepdims=True)).astype(np.float32, order="C")
        energy = self._by_piece(cut.energy / cut.energy.mean())[..., None, None]
        self._tensor = (tensor * np.sqrt(energy) if self.joint else np.ones_like(tensor)).astype(np.float32, order="C")
        squared = self._by_piece(cut.taper)[:, :, None] ** 2 * 2 * energy
        return ((tensor * squared) @ tensor.swapaxes(2, 3)).sum(1)

    def _choose_filters(self, case: Case, used: np.ndarray, step: float, antenna_metric: np.ndarray) -> np.ndarray:
        """Let the tracks that look alike in a piece share a filter. Returns the row of each [track, piece]."""
        # Gaps are left out of these metrics, since a piece with little data has no frequency to speak of.
        metrics = self._metrics(case.replace(weights=None, noise=None))
        self._best_frequency = np.array([coordinates.best_frequency(metric) for metric in metrics])
        rows, points = np.zeros(used.shape, np.int32), []
        pieces: list[int] = []
        for piece in np.flatnonzero(used.any(0)):
            metric = coordinates.without_frequency(metrics[piece]) + self.joint * antenna_metric
            filters, own = banks.group(self.points[used[:, piece]], metric, step, rounds=2 * self.joint)
            rows[used[:, piece], piece] = len(pieces) + own
            points.append(filters)
            pieces += [int(piece)] * len(filters)
        self._row_piece, self._row_points = np.array(pieces, np.int32), np.concatenate(points)
        return rows

    def _unit_antenna(self, response: np.ndarray) -> np.ndarray:
        """Each filter's antenna coefficients; a filter of one detector has a constant pattern of 1."""
        if not self.joint:
            return np.full((len(response), 1, 6), 1 / 6)
        antenna = geometry.antenna_coefficients(*coordinates.sky(self._row_points))
        return antenna / np.sqrt(np.einsum("rpi,rij,rpj->r", antenna, response, antenna))[:, None, None]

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
