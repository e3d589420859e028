"""The cascade itself: track sums, then ever longer coherence on ever fewer candidates."""

import threading

import numpy as np

from raysearch.cw import geometry
from raysearch.cw.series import as_complex, joined
from raysearch.formats.folder import Table
from raysearch.models import networks
from raysearch.models.cascade import arrays, estimates
from raysearch.models.cascade.backends import Backend
from raysearch.models.cascade.plan import Plan, Stage
from raysearch.models.cascade.tables import Array, Chirps, Tracks

LEVELS = 8.0  # of a byte, for the mean power of noise


class Stages:
    """A plan on a back end. Arrays of a batch have a row for each window."""

    def __init__(self, plan: Plan, ops: Backend) -> None:
        self.plan, self.ops, self.batch = plan, ops, ops.batch(plan.largest_bytes)
        self._sift, self._spectra = ops.for_each(self.sift), ops.compiled(plan.polish.transform.spectra)
        self._polish, self._measure = ops.for_each(self._polished), ops.for_each(self._amplitudes)
        self._series = ops.compiled(lambda spectra: joined(spectra, ops.ifft))
        self._sifting = threading.Lock()  # each batch under way would hold gigabytes of a GPU's memory

    def finalists(self, windows: np.ndarray, heterodyne: np.ndarray, tables: tuple[Chirps, Tracks]) -> list[Table]:
        """For a batch of `windows`."""
        count, size = len(windows), self.batch if self.ops.threads else len(windows)  # a GPU compiles one size only
        series = self._series(self.ops.place(networks.pad(as_complex(windows), 0, size)))
        with self._sifting:
            points = np.asarray(self._sift(series, tables=tables))
        return self.estimated(series, points, np.resize(heterodyne, size))[:count]

    def sift(self, series: Array, tables: tuple[Chirps, Tracks]) -> Array:
        """The best points [n, 6] in one window's series [detector, sample]."""
        xp, stages = series.__array_namespace__(), self.plan.refinements
        points, score = self.first_cut(series, tables, stages[0].design.candidates)
        spectra = stages[0].transform.spectra(series)
        for stage, following in zip(stages, [*stages[1:], self.plan.polish], strict=True):
            points, score = self.refine(spectra, points, stage)
            chosen = arrays.best(score, following.design.candidates)
            points, score = points[chosen], score[chosen]
            if len(following.jumps):
                again = points[arrays.best(score, len(following.jumps)), None] + following.jumps
                points = xp.concatenate([points, again.reshape(-1, 6)])
        return points

    def first_cut(self, series: Array, tables: tuple[Chirps, Tracks], keep: int) -> tuple[Array, Array]:
        """The `keep` best points of the track sums, and their significance."""
        xp, bank = series.__array_namespace__(), self.plan.bank
        pieces = bank.pieces(series)
        # A loud signal would saturate the bytes and so lose its place: then the levels get coarser.
        excess = bank.cut.length * ((xp.abs(pieces) ** 2).sum() / int((bank.cut.energy > 0).sum()) - 1)
        scale = xp.minimum(LEVELS, 128 / xp.maximum(excess, 1))
        track, index, score = self.ops.sum_tracks(pieces, *tables, scale, bank.frequencies, keep)
        along = np.eye(6, dtype=np.float32)[0] * np.float32(bank.frequency_step)
        return tables[1].points[track] + index[:, None].astype(xp.float32) * along, score

    def refine(self, spectra: Array, points: Array, stage: Stage) -> tuple[Array, Array]:
        """Each point moved by its best codeword, and its score there."""
        xp, blocks, codebook = points.__array_namespace__(), stage.transform.blocks, stage.codebook
        tried = self.ops.try_codewords(spectra, blocks, points, antenna(points), codebook, stage.design.blocks_per_term)
        score = arrays.polarised if stage.design.polarised else arrays.significance
        return points + xp.asarray(codebook.offsets)[tried.choice], score(tried)

    def estimated(self, series: Array, points: np.ndarray, heterodyne: np.ndarray) -> list[Table]:
        """Polish `points` [window, n, 6] within the prior, and measure them."""
        shape, plan = points.shape, self.plan
        spectra, heterodyne = self._spectra(series), heterodyne.repeat(shape[1])
        points, _ = estimates.into_prior(points.reshape(-1, 6), plan, heterodyne)
        points = np.asarray(self._polish(spectra, points.reshape(shape)))
        points, params = estimates.into_prior(points.reshape(-1, 6), plan, heterodyne)
        amplitudes = np.asarray(self._measure(spectra, points.reshape(shape)))
        table = estimates.table(plan, params, amplitudes.reshape(len(points), -1, 2))
        return [{key: column.reshape(shape[:2])[row] for key, column in table.items()} for row in range(shape[0])]

    def _polished(self, spectra: Array, points: Array) -> Array:
        return self.refine(spectra, points, self.plan.polish)[0]

    def _amplitudes(self, spectra: Array, points: Array) -> Array:
        return self.ops.amplitudes(spectra, self.plan.polish.transform.blocks, points, antenna(points), len(spectra))


def antenna(points: Array) -> Array:
    """The antenna coefficients [n, 2, 6] for the directions of `points`."""
    xp, (x, y, z) = points.__array_namespace__(), points[:, 3:].T
    return geometry.antenna_coefficients(xp.arctan2(y, x), xp.arctan2(z, xp.hypot(x, y)), xp)
