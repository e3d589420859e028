"""LAL's own 2F of the significant candidates: `ComputeFstat` with its defaults, on the SFTs that were searched.

It reads a few per cent below the search's, and more for a loud source, which raises its running median of the noise.
But it is what users find when they check a candidate with LALSuite or PyFstat.
"""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from raysearch import parallel
from raysearch.cw import geometry, source
from raysearch.data.dataset import SftSet
from raysearch.formats import lal_errors, sfts
from raysearch.search.candidates import Candidates
from raysearch.search.findings import Findings

BESIDE = 60  # bins that LAL reads on either side of a band: half of its running median, 8 Dirichlet terms, and rounding
MOST_VALUES = 4e6  # of the SFTs that candidates share; LAL needs about 40 bytes for each


class Group(NamedTuple):
    """A shard: sightings in one stretch, near each other in frequency."""

    found: Candidates
    sft_sets: Sequence[SftSet]  # of that stretch
    epoch: float  # GPS, to which parameters refer


def by_lal(findings: Findings, pool: parallel.Pool) -> Findings:
    """With `by_lal`. Strain has no SFTs that a user could check, and a wandering spin no single set of parameters."""
    seen, coverage = findings.sightings, findings.coverage
    wanders = coverage.stretches[0].orbit and len(coverage.stretches) > 1
    if not seen.has_tracks or wanders or any(each.from_strain for each in coverage.sft_sets):
        return findings
    significant = seen.passed & (seen.statistic > findings.background.threshold)
    for each in coverage.sft_sets:  # one candidate too near the end of the files would make LAL refuse its neighbours
        room = np.minimum(seen.track_low - each.band[0], each.band[1] - seen.track_high)
        significant &= room * each.duration > BESIDE
    places, groups = [], []
    for stretch in np.unique(seen.stretch[significant]).tolist():
        start, span = coverage.stretches[stretch].start, coverage.stretches[stretch].span
        sft_sets = [each.only((start <= each.starts) & (each.starts < start + span)) for each in coverage.sft_sets]
        for rows in _neighbours(seen, np.flatnonzero(significant & (seen.stretch == stretch)), sft_sets):
            places.append(rows)
            groups.append(Group(seen[rows], sft_sets, coverage.epoch))
    two_f = np.full((len(seen), 1 + len(coverage.sft_sets)), np.nan)
    for rows, values in zip(places, pool.map(_two_f, groups), strict=True):
        two_f[rows] = values
    return dataclasses.replace(findings, by_lal=two_f)


def _neighbours(seen: Candidates, rows: np.ndarray, sft_sets: Sequence[SftSet]) -> Iterator[np.ndarray]:
    """The `rows` in groups whose SFTs fit into memory."""
    widest = MOST_VALUES / max(1, sum(len(each.starts) * each.duration for each in sft_sets))
    rows = rows[np.argsort(seen.track_low[rows])]
    while len(rows):
        count = np.searchsorted(seen.track_low[rows], seen.track_low[rows[0]] + widest, "right")
        yield rows[:count]
        rows = rows[count:]


def _two_f(_: Any, group: Group) -> np.ndarray:
    """[candidate, 1 + detector]. NaN if LAL refuses SFTs that are too long for the source, or of two lengths."""
    import lal
    import lalpulsar

    two_f = np.full((len(group.found), 1 + len(group.sft_sets)), np.nan)
    with lal_errors.muted(), contextlib.suppress(RuntimeError):
        data, present = _fstat_input(group)
        point, results = lalpulsar.PulsarDopplerParams(), lalpulsar.FstatResults()
        for row, values in enumerate(two_f):
            params = group.found.source(row)
            point.refTime, point.Alpha, point.Delta = lal.LIGOTimeGPS(group.epoch), params["alpha"], params["delta"]
            point.fkdot[:3] = [params[key] for key in source.SPIN]
            if source.has_orbit(params):
                point.asini, point.period, point.tp = (
                    params["asini"],
                    params["period"],
                    lal.LIGOTimeGPS(params["t_asc"]),
                )
            lalpulsar.ComputeFstat(results, data, point, 1, lalpulsar.FSTATQ_2F | lalpulsar.FSTATQ_2F_PER_DET)
            alone = {name: results.twoFPerDet(place)[0] for place, name in enumerate(present)}
            values[:] = results.twoF[0], *(alone.get(each.detector, 0) for each in group.sft_sets)
    return two_f


def _fstat_input(group: Group) -> tuple[Any, list[str]]:
    """LAL's input, and its detectors. It gets a copy of the band, so the layout of the files does not matter."""
    import lalpulsar

    low, high, present = group.found.track_low.min(), group.found.track_high.max(), []
    with tempfile.TemporaryDirectory() as folder:
        for data in group.sft_sets:
            bins = data.bins_within(low - (BESIDE + 1) / data.duration, high + (BESIDE + 1) / data.duration)
            values = data.load(bins)
            if (kept := values.any(1)).any():
                path = f"{folder}/{data.detector}.sft"
                header = sfts.SftFile(path, data.detector, data.duration, data.taper, bins, data.starts[kept], 0)
                sfts.write_sfts(header, values[kept])
                present.append(data.detector)
        catalogue = lalpulsar.SFTdataFind(f"{folder}/*.sft", None)
        return lalpulsar.CreateFstatInput(catalogue, low, high, 0, geometry.ephemeris(), None), sorted(present)
