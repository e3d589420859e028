"""The second stage: ever fewer candidates climb to ever longer coherence, and end as sources with a 2F.

The rungs are the cascade's refinements, with its kernel. They read the blocks, so candidates of many cells share them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw import fitting, fstatistic, geometry, source
from raysearch.cw.constants import SIDEBANDS
from raysearch.cw.source import Params
from raysearch.models import banks
from raysearch.models.cascade import arrays, codebooks
from raysearch.models.cascade import refinement_kernels as kernels
from raysearch.models.cascade.tables import Codebook
from raysearch.search.semicoherent import crowds, space, wandering
from raysearch.search.semicoherent.bank import CellBank, with_strays
from raysearch.search.semicoherent.spectra import BlockSpectra, padded

CODEWORDS = (256, 768)  # the fewest and the most
CODEWORDS_TIMES_STRETCHES = 16_000  # about as costly as reading the blocks
PASSED = 0.2  # the share that goes on from a rung
FINALISTS = 16  # and the fewest: one vector of the kernel
CHEAP_FINALISTS = (256, 1e5)  # short data allow up to so many, and so many times their blocks
SCATTER = 0.15  # radians on each axis by which noise moves a weak signal's peak
TERM_MISMATCH = 0.02  # that codewords may lose by turning several blocks as one
SECOND_CLIMB = (70.0, 0.7)  # it takes this rho² in months, which noise seldom has, and this share of the threshold's
MOST_SECOND_CLIMBS = 3  # in a batch
STARTS, FARTHEST_START = 112, 6.0  # of each; in units of the errors with which candidates enter the ladder
SIDEBAND_CYCLES, SIDEREAL_DAY = (0, -1, 1, -2, 2, -3, 3, -4, 4), 86164.1
PROJECTION_ROUNDS = 6


class Rung(NamedTuple):
    codebook: Codebook
    blocks_per_term: int


class Finalists(NamedTuple):
    """Sources of the space, with the Fa and Fb of each detector and stretch, for strains in units of sqrt(Sn)."""

    params: Params
    amplitudes: np.ndarray  # complex [n, detector, stretch, 2]
    antenna: np.ndarray  # [n, detector, stretch, 2, 2]: their covariance in noise

    @classmethod
    def joined(cls, parts: Sequence[Finalists]) -> Finalists:
        params, amplitudes, antenna = zip(*parts, strict=True)
        columns = {key: np.concatenate([each[key] for each in params]) for key in params[0]}
        return cls(columns, np.concatenate(amplitudes), np.concatenate(antenna))

    def rows(self, chosen: np.ndarray) -> Finalists:
        params = {key: column[chosen] for key, column in self.params.items()}
        return Finalists(params, self.amplitudes[chosen], self.antenna[chosen])

    @property
    def two_f(self) -> np.ndarray:
        """[n, stretch], of all detectors."""
        return fstatistic.two_f(self.amplitudes.sum(1), self.antenna.sum(1))

    @property
    def two_f_each(self) -> np.ndarray:
        """[n, detector, stretch]."""
        return fstatistic.two_f(self.amplitudes, self.antenna)


class Climb(NamedTuple):
    points: np.ndarray  # [n, column] at the top
    rows: np.ndarray  # [n] of the points from which they started
    cuts: np.ndarray  # [rung - 1]: the significance that it took to go on


def finalists_for(live_blocks: float) -> int:
    return FINALISTS * int(min(max(CHEAP_FINALISTS[1] / live_blocks, FINALISTS), CHEAP_FINALISTS[0]) // FINALISTS)


def codewords_for(stretches: float) -> int:
    return round(min(max(CODEWORDS_TIMES_STRETCHES / stretches, CODEWORDS[0]), CODEWORDS[1]))


class Ladder:
    """A pure function of the bank's design."""

    def __init__(self, bank: CellBank) -> None:
        self.design, self.basis = bank.design, bank.basis
        rng, timeline, errors = streams.generator(0, "semicoherent ladder"), bank.design.timeline, bank.errors
        # Starts round a peak: ever farther, and at the sidebands that the turning antenna pattern makes.
        self._starts = errors[:STARTS] * np.linspace(0, FARTHEST_START, STARTS)[:, None]
        self._starts[: 2 * len(SIDEBAND_CYCLES), 0] += (
            np.resize(SIDEBAND_CYCLES, 2 * len(SIDEBAND_CYCLES)) / SIDEREAL_DAY
        )
        self.rungs: list[Rung] = []
        for blocks in self.design.rungs:
            errors = with_strays(errors, rng)
            per_term = self._blocks_per_term(errors, blocks, exact=blocks == self.design.rungs[-1] < timeline.count)
            terms = math.ceil(blocks / per_term)
            metrics = timeline.stretches(terms * per_term).metrics
            phase = codebooks.term_phases(timeline.phase[..., : self.basis.searched], timeline.duty, per_term, terms)
            codewords = codewords_for(len(metrics))
            codebook = codebooks.fit(errors, metrics * len(metrics), phase, codewords, codewords, rng)
            self.rungs.append(Rung(codebook, per_term))
            self.metric = metrics.sum(0)
            seen = codebooks.scattered(errors, self.metric + bank.prior_metric, SCATTER, rng)
            errors = errors - codebook.offsets[banks.nearest(seen, codebook.offsets, self.metric)[0]]

    def climb(
        self,
        spectra: BlockSpectra,
        points: np.ndarray,
        labels: np.ndarray,
        least: float = 0,
        cuts: Sequence[float] | None = None,
    ) -> Climb:
        """Each rung takes its best `points` [n, column], and at `least` so many.

        It takes few of each of the crowds that `labels` name. Given `cuts`, it drops those below.
        """
        least = max(least, finalists_for(int(np.count_nonzero(self.design.timeline.duty))))
        places = [round(max(least, len(points) * PASSED**rung)) for rung in range(1, len(self.rungs))]
        rows, asked = np.arange(len(points)), np.full(len(places), -np.inf)
        for index, rung in enumerate(self.rungs):
            if not len(points):
                break
            points, score = self._refined(spectra, points, rung)
            if index < len(places):
                chosen = crowds.best(score, labels[rows], places[index])
                if len(chosen) == places[index] < len(points):
                    asked[index] = score[chosen].min()
                chosen = chosen if cuts is None else chosen[score[chosen] >= cuts[index]]
                points, rows = points[chosen], rows[chosen]
        return Climb(points, rows, asked)

    def summits(self, spectra: BlockSpectra, points: np.ndarray, threshold: float) -> tuple[Finalists, np.ndarray]:
        """The finalists of the `points` at the top, and more round the loudest; and for each, the row of its point."""
        parts, rows = zip(*self.each_summit(spectra, points, threshold), strict=True)
        return Finalists.joined(parts), np.concatenate(rows)

    def each_summit(
        self, spectra: BlockSpectra, points: np.ndarray, threshold: float
    ) -> Iterator[tuple[Finalists, np.ndarray]]:
        """One weak signal in ten ends on a side peak. So those near the `threshold` climb again, from many starts.

        In hours of data it is one in five, on a wrong part of the sky, where the detectors then disagree.
        """
        first = self.finalists(spectra, points)
        yield first, np.arange(len(points))
        power = first.two_f.sum(1) - 4 * first.amplitudes.shape[2]
        least = SECOND_CLIMB[1] * (threshold - 4 * first.amplitudes.shape[2])
        least = least if self.design.broad_peaks else max(least, SECOND_CLIMB[0])
        for _ in range(0 if self.design.broad_peaks and self.basis.sky else MOST_SECOND_CLIMBS):
            if power[row := int(power.argmax())] < least:
                break
            starts = space.completed(self.basis, points[row, : self.basis.searched] + self._starts)
            top = self.climb(spectra, starts, np.arange(len(starts))).points
            found = self.finalists(spectra, top)
            best = np.argsort(-found.two_f.sum(1), kind="stable")[:FINALISTS]
            yield found.rows(best), np.full(len(best), row)  # all would take the places of weaker sources
            power[np.abs(points[:, 0] - points[row, 0]) < 2 * SIDEBANDS] = 0

    def finalists(self, spectra: BlockSpectra, points: np.ndarray) -> Finalists:
        """The nearest sources of the space to `points`, measured."""
        params = self.nearest_sources(points)
        antenna = geometry.antenna_coefficients(params["alpha"], params["delta"])
        exact, timeline, blocks = self.basis.coordinates(params), self.design.timeline, self.design.rungs[-1]
        live, piece = self.design.live_stretches, blocks
        covariance = (
            antenna[:, None, None] @ spectra.tensor_products(blocks)[:, live] @ antenna.swapaxes(1, 2)[:, None, None]
        )
        if self.design.wanders:
            piece = max(size for size in range(1, max(1, blocks // wandering.PIECES) + 1) if blocks % size == 0)
        parts = kernels.amplitudes(spectra.values, spectra.blocks, padded(exact), antenna, piece)
        # The basis leaves out a constant phase, and the blocks' weights a constant factor.
        middle = geometry.sample(self.basis.observation, timeline.middles[[timeline.count // 2]])
        left_out = source.phase(middle, params)[:, 0, 0] - exact @ timeline.phase[timeline.count // 2, 0]
        parts = parts * (np.linalg.norm(spectra.gain) * fstatistic.phasor(-left_out))[:, None, None, None]
        if not self.design.wanders:
            return Finalists(params, parts[:, :, live], covariance)
        times = (np.arange(parts.shape[2]) + 0.5) * piece * timeline.block
        offsets, amplitudes = wandering.best_paths(
            parts, times, covariance.sum(1), self.design.edges, self.design.stretch
        )
        return Finalists(params | {"freq": params["freq"] + np.median(offsets, 1)}, amplitudes, covariance)

    def nearest_sources(self, points: np.ndarray) -> Params:
        """Codewords move a point freely, but real sources lie on the sky's sphere and within the ranges.

        This is Gauss-Newton in the last rung's metric. A parameter that leaves its range stays at that edge.
        """
        basis, sought, searched = self.basis, self.design.space, self.basis.searched
        metric = self.metric.copy()
        if not basis.sky:
            metric[basis.spins :, basis.spins :] += np.eye(3) * codebooks.ANTENNA_MISMATCH / self.design.freq**2
        whitening, params = banks.whitening(metric), basis.parameters(points)
        names = ["freq", *sought.axes, *(() if basis.sky else source.SKY)]
        small = {key: 1e-4 * (high - low) for key, (low, high) in sought.ranges(self.design.freq).items()}
        small |= {"freq": 1e-5, "alpha": 1e-7, "delta": 1e-7}
        free = np.ones((len(points), len(names)), bool)
        for turn in range(PROJECTION_ROUNDS + 1):
            for key, (low, high) in sought.ranges(params["freq"]).items():
                # The sky settles first, since it may bring a spin-down back into its range.
                if key not in names or turn >= PROJECTION_ROUNDS // 2:
                    inside = np.clip(params[key], low, high)
                    free[:, [name == key for name in names]] &= (inside == params[key])[:, None]
                    params[key] = inside
            if turn == PROJECTION_ROUNDS:
                break
            here = basis.coordinates(params)[:, :searched]
            moved = [basis.coordinates(params | {key: params[key] + small[key]})[:, :searched] for key in names]
            slopes = (np.stack(moved, 1) - here[:, None]) @ whitening * free[..., None]
            step = fitting.gauss_newton_step(slopes, (points[:, :searched] - here) @ whitening)
            params |= {key: params[key] + small[key] * change for key, change in zip(names, step.T, strict=True)}
        # In hours of data the sky may not have settled, and its last step has then moved the Doppler shift.
        along = self.metric[0] / self.metric[0, 0]
        params["freq"] = params["freq"] + (points[:, :searched] - basis.coordinates(params)[:, :searched]) @ along
        sky = geometry.sky_angles(geometry.unit_vector(params["alpha"], params["delta"]))
        return params if basis.sky else params | dict(zip(source.SKY, sky, strict=True))

    def _refined(self, spectra: BlockSpectra, points: np.ndarray, rung: Rung) -> tuple[np.ndarray, np.ndarray]:
        antenna = geometry.antenna_coefficients(*space.direction_of(self.basis, points))
        tried = kernels.try_codewords(spectra.values, spectra.blocks, padded(points), antenna, *rung)
        moved = points[:, : self.basis.searched] + rung.codebook.offsets[tried.choice]
        return space.completed(self.basis, moved), arrays.significance(tried)

    def _blocks_per_term(self, errors: np.ndarray, blocks: int, *, exact: bool) -> int:
        """As many as the errors allow; if the stretches must be `exact`, a divisor of their `blocks`."""
        spread, most = errors.T @ errors / len(errors), 1
        while (
            8 * most <= blocks
            and (self.design.timeline.stretches(2 * most).metrics.sum(0) * spread).sum() < TERM_MISMATCH
        ):
            most *= 2
        return max(size for size in range(1, most + 1) if not exact or blocks % size == 0)
