"""The banks and codebooks of every stage, built from a case's prior."""

import math
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw import coordinates, prior
from raysearch.cw.case import Case
from raysearch.models import banks
from raysearch.models.cascade import codebooks
from raysearch.models.cascade.codebooks import ANTENNA_MISMATCH
from raysearch.models.cascade.design import RETRIES, Design, Refinement
from raysearch.models.cascade.sampling import ShortTransform
from raysearch.models.cascade.tables import Codebook
from raysearch.models.cascade.tracks import TrackBank

ERROR_DRAWS = 24_000
JUMP = 2.4  # times a codeword; side peaks lie beyond the errors that a codebook is fitted to


class Stage(NamedTuple):
    design: Refinement
    transform: ShortTransform
    codebook: Codebook
    jumps: np.ndarray  # float32 [retried candidate, try, 6]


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
            jumps = JUMP * self._rng.choice(codebook.offsets, (stage.retried, RETRIES))
            self.refinements.append(Stage(stage, coarse, codebook, jumps))
            seen = self._scatter(errors, metric, following.scatter)
            errors = errors - codebook.offsets[banks.nearest(seen, codebook.offsets, metric)[0]]
        fine = ShortTransform(case, design.block / 2, 8)
        self.polish = Stage(design.polish, fine, self._codebook(errors, design.polish, fine)[0], jumps[:0])

    @property
    def nbytes(self) -> int:
        stages = [*self.refinements, self.polish]
        return self.bank.nbytes + sum(table.nbytes for stage in stages for table in stage.codebook)

    @property
    def largest_bytes(self) -> int:
        """Of an array that the plain form makes for one window."""
        first = self.refinements[0]
        filtered = 16 * first.design.candidates * math.prod(first.codebook.filters.shape[:2])
        return max(filtered, 4 * len(self.bank.points) * self.bank.frequencies, 16 * self.bank.power_bytes)

    def _draw(self, n: int) -> np.ndarray:
        """Points of the prior, with coordinate 0 at zero."""
        sources = prior.draw_sources(self.case, self._rng, n, freq=self.freq)
        points = coordinates.from_physical(self.case.observation, sources, 0.0)
        points[:, 0] = 0
        return points

    def _scatter(self, points: np.ndarray, metric: np.ndarray, radians: float) -> np.ndarray:
        """Where noise makes a stage with this metric see the points."""
        return codebooks.scattered(points, metric + self.antenna_metric, radians, self._rng)

    def _codebook(
        self, errors: np.ndarray, stage: Refinement, transform: ShortTransform
    ) -> tuple[Codebook, np.ndarray]:
        """A stage's codebook for `errors`, and the stage's metric."""
        cut, group = transform.cut, stage.blocks_per_term
        terms = math.ceil(cut.count / group / max(1, round(self.case.span / stage.coherence)))
        metrics = coordinates.metrics(self.case.observation, cut.edges(terms * group))
        phase = codebooks.term_phases(transform.blocks.phase, cut.energy, group, terms)
        return codebooks.fit(errors, metrics, phase, stage.codewords, stage.filters, self._rng), metrics.mean(0)
