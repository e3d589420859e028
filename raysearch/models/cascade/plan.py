"""The banks and codebooks of every stage, built from a case's prior."""

import math
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw import coordinates, prior
from raysearch.cw.case import Case
from raysearch.models import banks
from raysearch.models.cascade.design import Design, Refinement
from raysearch.models.cascade.sampling import ShortTransform
from raysearch.models.cascade.tables import Codebook
from raysearch.models.cascade.tracks import TrackBank

ANTENNA_MISMATCH = 1.0  # the share of power lost to wrong antenna patterns, per radian² of sky
ERROR_DRAWS = 24_000


class Stage(NamedTuple):
    design: Refinement
    transform: ShortTransform
    codebook: Codebook


class Plan:
    """All that is needed to search at `freq` and a little below. It is a pure function of its arguments."""

    def __init__(self, case: Case, freq: float, design: Design) -> None:
        self.case, self.freq, self.design = case, freq, design
        self._rng = streams.generator(0, "cascade banks")
        self.antenna_metric = np.diag([0, 0, 0, 1, 1, 1]) * ANTENNA_MISMATCH / freq**2
        self.coherent_metric = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
        self.bank = bank = TrackBank(case, freq, design, self._draw, self.antenna_metric)

        # Each codebook is fitted to the errors that the stage before it leaves.
        truth = self._draw(ERROR_DRAWS)
        seen = self._scatter(truth, bank.metric, design.refinements[0].scatter)
        chosen = bank.points[banks.nearest(seen, bank.points, bank.spacing)[0]]
        chosen[:, 0] += (seen - chosen) @ coordinates.best_frequency(bank.metric)
        chosen[:, 0] += bank.frequency_step * self._rng.uniform(-0.5, 0.5, len(chosen))
        errors = truth - chosen
        coarse = ShortTransform(case, design.block, 4)
        self.refinements = []
        for stage, following in zip(design.refinements, [*design.refinements[1:], design.polish], strict=True):
            codebook, metric = self._codebook(errors, stage, coarse)
            self.refinements.append(Stage(stage, coarse, codebook))
            seen = self._scatter(errors, metric, following.scatter)
            errors = errors - codebook.offsets[banks.nearest(seen, codebook.offsets, metric)[0]]
        fine = ShortTransform(case, design.block / 2, 8)
        self.polish = Stage(design.polish, fine, self._codebook(errors, design.polish, fine)[0])

    @property
    def nbytes(self) -> int:
        stages = [*self.refinements, self.polish]
        return self.bank.nbytes + sum(table.nbytes for stage in stages for table in stage.codebook)

    def _draw(self, n: int) -> np.ndarray:
        """Points of the prior, with coordinate 0 at zero."""
        sources = prior.draw_sources(self.case, self._rng, n, freq=self.freq)
        points = coordinates.from_physical(self.case.observation, sources, 0.0)
        points[:, 0] = 0
        return points

    def _scatter(self, points: np.ndarray, metric: np.ndarray, radians: float) -> np.ndarray:
        """Where noise makes a stage with this metric see the points."""
        to_points = np.linalg.pinv(banks.whitening(metric + self.antenna_metric), rcond=1e-9)
        return points + self._rng.normal(0, radians, points.shape) @ to_points

    def _codebook(
        self, errors: np.ndarray, stage: Refinement, transform: ShortTransform
    ) -> tuple[Codebook, np.ndarray]:
        """A stage's codebook for `errors`, and the stage's metric."""
        cut, group = transform.cut, stage.blocks_per_term
        terms = math.ceil(cut.count / group / max(1, round(self.case.span / stage.coherence)))
        metrics = coordinates.metrics(self.case.observation, cut.edges(terms * group))
        metric, stretches = metrics.mean(0), len(metrics)
        offsets = banks.codebook(errors, metric, stage.codewords, self._rng, rounds=5)
        if stretches == 1:
            chosen, choices = [offsets], [np.arange(len(offsets))]
        else:
            chosen = [banks.codebook(offsets, own, stage.filters, self._rng) for own in metrics]
            choices = [banks.nearest(offsets, *pair)[0] for pair in zip(chosen, metrics, strict=True)]

        padding = ((0, stretches * terms * group - cut.count), (0, 0), (0, 0))
        weight = np.pad(cut.energy[..., None], padding).reshape(stretches, terms, group, -1, 1) + 1e-9
        phase = np.pad(transform.blocks.phase, padding, "edge").reshape(*weight.shape[:-1], 6)
        phase = ((weight * phase).sum(2) / weight.sum(2)).reshape(stretches, -1, 6)
        filters = np.zeros((stretches, 2, max(map(len, chosen)), phase.shape[1], 2), np.float32)
        for stretch, points in enumerate(chosen):
            angle = math.tau * points @ phase[stretch].T
            cos, sin = np.cos(angle), np.sin(angle)
            filters[stretch, :, : len(points)] = np.stack([cos, sin], -1), np.stack([-sin, cos], -1)
        filters = filters.reshape(stretches, -1, 2 * phase.shape[1])
        return Codebook(offsets.astype(np.float32), filters, np.column_stack(choices).astype(np.int32)), metric
