"""The Parquet files of a search."""

from typing import NamedTuple

import numpy as np

from raysearch.formats.folder import Folder, Table
from raysearch.search import candidates
from raysearch.search.candidates import rows
from raysearch.search.study import OUTSIDE, SIGNIFICANT, Findings, Study

LISTED = 0.99  # every candidate with a lower p-value is kept
_PARAMETERS = ("freq", "f1dot", "f2dot", "alpha", "delta")
_LEADING = ("candidate", *_PARAMETERS, "statistic", "p_value", "p_value_low", "p_value_high")
_RENAMED = {"low": "track_low", "high": "track_high"}


class Tables(NamedTuple):
    candidates: Table
    vetoed: Table
    leaders: Table  # the candidates' rows of `Findings.sightings`


def write(out: Folder, study: Study, findings: Findings, limits: Table, keep: int) -> Tables:
    seen = findings.sightings | findings.p_values(findings.sightings["statistic"])
    source, passed = seen["source"], seen["reason"] == ""
    leaders = np.flatnonzero(passed & (source == np.arange(len(source))))
    leaders = leaders[(np.arange(len(leaders)) < keep) | (seen["p_value"][leaders] < LISTED)]
    number = np.full(len(source), -1)
    number[leaders] = np.arange(len(leaders))
    published = _published(seen | {"candidate": number[source]}, study)
    reason = published.pop("reason")

    ranked = rows(published, leaders) | {"stretches": np.bincount(source)[leaders]}
    set_aside = ~passed & ((reason != OUTSIDE) | (seen["p_value"] < SIGNIFICANT))
    vetoed = rows(published, set_aside) | {"reason": reason[set_aside].astype(str)}
    del vetoed["candidate"]
    metadata = _metadata(study, tracked=candidates.has_tracks(seen))
    out.write_table("vetoed.parquet", vetoed, metadata)
    out.write_table("sightings.parquet", rows(published, number[source] >= 0), metadata)
    out.write_table("upper_limits.parquet", limits, {"confidence": "0.9", "units": "Hz; strain; strain per root Hz"})
    out.write_table("candidates.parquet", ranked, metadata)
    return Tables(ranked, vetoed, rows(seen, leaders))


def _published(seen: Table, study: Study) -> Table:
    """The same columns for any model; what it cannot estimate is NaN."""
    stretches, count = study.stretches, len(seen["freq"])
    fixed = dict(zip(("alpha", "delta"), stretches[0].sky or (), strict=False))
    table = {key: seen.get(key, np.full(count, fixed.get(key, np.nan))) for key in _LEADING}
    table |= {_RENAMED.get(key, key): column for key, column in seen.items() if key not in ("cell", "source")}
    starts, spans = np.array([(case.start, case.span) for case in stretches])[seen["stretch"]].T
    return table | {"stretch_start": starts, "stretch_end": starts + spans}


def _metadata(study: Study, *, tracked: bool) -> dict[str, str]:
    frame = "parameters refer to the start of the data (reference_time, GPS), at the solar-system barycentre"
    if not tracked:
        frame = "this model estimates no track: freq is in the detectors' frame, at about the middle of the span"
    return {
        "reference_time": f"{study.job.epoch:.9f}".rstrip("0").rstrip("."),
        "frame": frame,
        "units": "Hz, Hz/s, Hz/s², radians (equatorial J2000), GPS s",
        "band": f"{study.band[0]}:{study.band[1]}",
        "p_value": "the chance that noise alone gives so loud a candidate anywhere in the band and stretches searched",
    }
