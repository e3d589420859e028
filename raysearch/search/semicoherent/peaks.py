"""Finalists as rows of the candidates' table, and the merging of those that are one peak."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from raysearch.cw import fstatistic, geometry, source, tracks
from raysearch.formats.folder import Table
from raysearch.models import banks
from raysearch.models.cascade.codebooks import ANTENNA_MISMATCH
from raysearch.search import frequency_errors, vetoes
from raysearch.search.candidates import Candidates, Caution, Veto
from raysearch.search.semicoherent import spectra
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.ladder import Finalists

SIDE_PEAK = 0.1  # of its 2F, the least that a louder source must explain; noise may then make up the rest
SAME_PEAK = 2.5  # radians of phase between two points of one peak


@dataclass(frozen=True)
class PeakTable(Candidates):
    """`statistic` is 2F summed over the stretches, `stretch` the loudest of them, and `cell` the number of a tile."""

    by_stretch: Any = field(default=None)  # [n, stretch, 1 + detector]: 2F of all detectors, and of each

    @classmethod
    def of(cls, found: Finalists, design: CellDesign, tiles: np.ndarray, sqrt_sn: float) -> Self:
        """From finalists whose amplitudes are in units of `sqrt_sn`."""
        case, params, count = design.space.case, found.params, len(tiles)
        by_stretch = np.dstack([found.two_f, found.two_f_each.swapaxes(1, 2)])
        loudest = np.arange(count), by_stretch[..., 0].argmax(1)
        fitted = np.matvec(fstatistic.inverse(found.antenna.sum(1)[loudest]), found.amplitudes.sum(1)[loudest])
        estimates = {key: params[key] for key in source.phase_parameters(params) if key != "freq"}
        low, high = tracks.extent(case.observation, params)
        rows = cls(
            statistic=by_stretch[..., 0].sum(1),
            freq=params["freq"],
            freq_error=np.zeros(count),
            track_low=low,
            track_high=high,
            stretch=loudest[1],
            cell=tiles,
            members=np.ones(count, int),
            echo=np.zeros(count),
            veto=np.full(count, Veto.NONE),
            veto_detail=np.full(count, "", object),
            caution=np.full(count, Caution.NONE),
            two_f=by_stretch[loudest][:, 0],
            two_f_alone=dict(zip(case.detectors, by_stretch[loudest][:, 1:].T, strict=True)),
            estimates=estimates | source.amplitude_parameters(fitted * sqrt_sn),
            by_stretch=by_stretch,
        )
        errors = frequency_errors.added_to(rows, case, case.start)
        return rows.replace(freq_error=np.maximum(errors.freq_error, 0.5 / design.stretch), caution=errors.caution)

    @classmethod
    def of_lines(cls, lines: Table, like: Self, design: CellDesign, tile: int) -> Self:
        """Rows for the lines of `band.lines_in`. They have a frequency at the detector, and a power for `statistic`."""
        count, detectors = len(lines["low"]), np.array(design.space.case.detectors, object)
        blank = {key: np.zeros((count, *column.shape[1:]), column.dtype) for key, column in like.as_table().items()}
        unknown = {key: column + np.nan for key, column in blank.items() if column.dtype.kind == "f"}
        return cls.from_table(blank | unknown).replace(
            statistic=lines["power"],
            freq=(lines["low"] + lines["high"]) / 2,
            track_low=lines["low"],
            track_high=lines["high"],
            cell=np.full(count, tile),
            members=np.ones(count, int),
            veto=np.full(count, Veto.TURNED_DOWN),
            veto_detail=detectors[lines["detector"].astype(int)],
        )

    @classmethod
    def from_columns(cls, columns: dict[str, Any], design: CellDesign) -> Self:
        """The inverse of `as_columns`."""
        shape = -1, len(design.edges) - 1, 1 + len(design.space.case.detectors)
        return cls.from_table(columns | {"by_stretch": columns["by_stretch"].reshape(shape)})

    def as_columns(self) -> dict[str, np.ndarray]:
        """Flat arrays, which a shard can store."""
        return {key: column.ravel() for key, column in self.as_table().items()}

    def sightings(self) -> tuple[Candidates, np.ndarray]:
        """A row for each stretch of each source that counts, its loudest first; and for each row, that first one's."""
        order = np.argsort(-self.by_stretch[..., 0], 1, kind="stable")
        row, rank = np.nonzero(self.passed[:, None] | (np.arange(order.shape[1]) == 0))
        stretch = order[row, rank]
        two_f = self.by_stretch[row, stretch]
        columns = {key: value for key, value in vars(self[row]).items() if key != "by_stretch"}
        alone = dict(zip(self.two_f_alone, two_f[:, 1:].T, strict=True))
        rows = Candidates(**columns).replace(stretch=stretch, two_f=two_f[:, 0], two_f_alone=alone)
        return rows, np.arange(len(row)) - rank


def disagreeing(found: Finalists) -> np.ndarray:
    """Bool [n]. If one signal fits all detectors, their 2F exceed the joint one by a chi-squared variable."""
    present = np.trace(found.antenna, axis1=3, axis2=4) > 0
    freedom, joint = 4 * (present.sum(1) - 1).clip(0).sum(1), found.two_f.sum(1)
    allowed = np.where(freedom > 0, special.chdtri(freedom.clip(1), vetoes.DISAGREEMENT_CHANCE), np.inf)
    return found.two_f_each.sum((1, 2)) - joint > allowed + vetoes.MISMATCH * joint


def loudest_detector(found: Finalists, design: CellDesign) -> np.ndarray:
    return np.array(design.space.case.detectors, object)[found.two_f_each.sum(2).argmax(1)]


def first_of_each_peak(params: source.Params, design: CellDesign, blocks: int) -> np.ndarray:
    """For each of some sources, loudest first: the loudest that stretches of so many `blocks` cannot tell from it."""
    timeline, basis = design.timeline, design.timeline.basis
    points = basis.coordinates(params)[:, : basis.searched]
    leader = np.arange(len(points))
    if not len(points):
        return leader
    metric = timeline.stretches(blocks).metrics.sum(0)
    direction = geometry.unit_vector(params["alpha"], params["delta"]) * ANTENNA_MISMATCH
    places = np.column_stack([(points - points[0]) @ banks.whitening(metric), direction])
    tree = KDTree(places)
    for row, place in enumerate(places):
        if leader[row] == row:
            near = np.array(tree.query_ball_point(place, SAME_PEAK))
            leader[near[(near > row) & (leader[near] == near)]] = row
    return leader


def merged(found: PeakTable, design: CellDesign, blocks: int) -> PeakTable:
    """One row for each peak, loudest first, with the number of its `members`."""
    found = found.loudest_first()
    leader = first_of_each_peak(found.params(), design, blocks)
    members = np.bincount(leader, found.members, len(leader)).astype(int)
    return found.replace(members=members)[leader == np.arange(len(leader))]


def one_row_a_line(found: PeakTable) -> PeakTable:
    """A line makes peaks all over the sky. Of vetoed ones whose tracks overlap, the loudest stands for the others."""
    members, lines = found.members.copy(), np.flatnonzero(found.is_line)
    for place, row in enumerate(lines):
        if members[row]:
            rest = lines[place + 1 :]
            same = rest[
                (found.track_low[rest] <= found.track_high[row]) & (found.track_high[rest] >= found.track_low[row])
            ]
            same = same[(found.veto[same] != Veto.TURNED_DOWN) | (found.veto_detail[same] == found.veto_detail[row])]
            same = same[(found.veto[same] != Veto.TURNED_DOWN) | (found.veto[row] == Veto.TURNED_DOWN)]
            members[row] += members[same].sum()
            members[same] = 0
    return found.replace(members=members)[members > 0]


def caught(
    design: CellDesign, gain: np.ndarray, params: source.Params, point: np.ndarray, response: np.ndarray
) -> np.ndarray:
    """The share [n] of the power of a signal with this `point` and `response` that the sources `params` catch.

    `gain` and `response` are [block, detector], as in `BlockSpectra`.
    """
    timeline = design.timeline
    errors = (point - timeline.basis.coordinates(params)).T
    seen = (
        response[..., None]
        * fstatistic.phasor(timeline.phase @ errors)
        * np.sinc(timeline.slope @ errors * design.block)
    )
    coefficients = geometry.antenna_coefficients(params["alpha"], params["delta"])
    patterns = np.einsum("kdi,npi->kdnp", timeline.tensor * gain[..., None], coefficients, optimize=True)
    firsts = np.rint(design.edges[:-1] / design.block).astype(int)
    amplitudes = np.add.reduceat((patterns * seen[..., None]).sum(1), firsts)
    antenna = np.add.reduceat(np.einsum("kdnp,kdnq->knpq", patterns, patterns), firsts)
    return fstatistic.two_f(amplitudes, antenna).sum(0) / max(2 * np.linalg.norm(response) ** 2, 1e-30)


def without_side_peaks(found: PeakTable, design: CellDesign, regions: np.ndarray, least: float) -> PeakTable:
    """Less the peaks above `least` that a louder source in another of the `regions` [n] explains; loudest first.

    A region subtracts only its own sources. So what such a source leaves in another is predicted from its fit.
    """
    timeline, members = design.timeline, found.members.copy()
    gain, loud = np.sqrt(timeline.duty), found.passed & (found.statistic > least)
    for row in np.flatnonzero(loud).tolist():
        crossed = loud & vetoes.crossing(found, found.track_low[row], found.track_high[row]) & (regions != regions[row])
        others = row + np.flatnonzero(crossed[row:] & (members[row:] > 0))
        if not members[row] or not len(others):
            continue
        signal = found.source(row) | {"h0": 1.0}
        point, response = timeline.basis.coordinates(signal)[0], spectra.response(timeline, gain, signal)
        for other in others.tolist():
            left = found.statistic[row] * caught(design, gain, found[[other]].params(), point, response)[0]
            own = found.statistic[other]
            if left > SIDE_PEAK * own and math.sqrt(own) - math.sqrt(left) < math.sqrt(least):
                members[row], members[other] = members[row] + members[other], 0
    return found.replace(members=members)[members > 0]
