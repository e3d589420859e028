"""The Parquet files of a search."""

from typing import NamedTuple

import numpy as np

from raysearch.cw import source
from raysearch.formats.folder import Folder, Table
from raysearch.search.findings import Findings
from raysearch.search.significance import SIGNIFICANT
from raysearch.units import gps_text

LISTED = 0.99  # every candidate with a lower p-value is kept


class Published(NamedTuple):
    candidates: Table
    vetoed: Table


def write(out: Folder, findings: Findings) -> Published:
    seen, settings, columns = findings.sightings, findings.coverage.settings, _columns(findings)
    leaders = findings.leaders
    leaders = leaders[(np.arange(len(leaders)) < settings.keep) | (columns["p_value"][leaders] < LISTED)]
    number = np.full(len(seen), -1)
    number[leaders] = np.arange(len(leaders))
    numbered = {"candidate": number[findings.source]} | columns | {"caution": np.array(seen.cautions(), str)}
    ranked = _rows(numbered, leaders) | {"stretches": np.bincount(findings.source)[leaders]}
    set_aside = seen.is_line | (~seen.passed & (columns["p_value"] < SIGNIFICANT))
    vetoed = _rows(columns | {"reason": np.array(seen.reasons(), str)}, set_aside)

    metadata = _metadata(findings)
    of_limits = {"confidence": str(settings.confidence), "units": "Hz; strain; strain per root Hz"}
    out.write_table("vetoed.parquet", vetoed, metadata)
    out.write_table("sightings.parquet", _rows(numbered, numbered["candidate"] >= 0), metadata)
    out.write_table("upper_limits.parquet", findings.limits, of_limits)
    for data in (each for each in findings.coverage.sft_sets if each.left_out and not each.from_strain):
        starts = "".join(f"{start:.6f}".rstrip("0").rstrip(".") + "\n" for start in data.starts.tolist())
        out.write_bytes(f"timestamps-{data.detector}.txt", starts.encode())
    out.write_table("candidates.parquet", ranked, metadata)
    return Published(ranked, vetoed)


def _rows(table: Table, chosen: np.ndarray) -> Table:
    return {key: column[chosen] for key, column in table.items()}


def _columns(findings: Findings) -> Table:
    """Of every sighting. Any model has the parameters' columns; what it cannot estimate is NaN."""
    seen, coverage = findings.sightings, findings.coverage
    fixed = dict(zip(source.SKY, coverage.sky or (), strict=False))
    table = {key: np.full(len(seen), fixed.get(key, np.nan)) for key in (*source.SPIN, *source.SKY)}
    table |= {"freq": seen.freq, **seen.estimates, "statistic": seen.statistic}
    table |= findings.background.p_values(seen.statistic)
    if seen.two_f is not None:
        table |= _two_f(findings)
    starts, spans = np.array([(case.start, case.span) for case in coverage.stretches])[seen.stretch].T
    return table | {
        "freq_error": seen.freq_error,
        "track_low": seen.track_low,
        "track_high": seen.track_high,
        "stretch": seen.stretch,
        "stretch_start": starts,
        "stretch_end": starts + spans,
        "members": seen.members,
    }


def _two_f(findings: Findings) -> Table:
    """LAL's wherever it has given one, so that it is what a user's own check finds."""
    seen, names = findings.sightings, [each.detector for each in findings.coverage.sft_sets]
    assert seen.two_f is not None
    own = np.column_stack([seen.two_f, *(seen.two_f_alone[name] for name in names)])
    by_lal = np.full(own.shape, np.nan) if findings.by_lal is None else findings.by_lal
    stated = np.where(np.isnan(by_lal), own, by_lal).T
    columns = dict(zip(["two_f", *(f"two_f_{name}" for name in names)], stated, strict=True))
    return columns | {"two_f_search": own[:, 0], "by_lal": ~np.isnan(by_lal[:, 0])}


def _metadata(findings: Findings) -> dict[str, str]:
    coverage = findings.coverage
    frame = "parameters refer to the start of the data (reference_time, GPS), at the solar-system barycentre"
    if not findings.sightings.has_tracks:
        frame = "this model estimates no track: freq is in the detectors' frame, at about the middle of the span"
    return {
        "reference_time": gps_text(coverage.epoch),
        "frame": frame,
        "units": "Hz, Hz/s, Hz/s², radians (equatorial J2000), GPS s",
        "band": f"{coverage.band[0]}:{coverage.band[1]}",
        "p_value": "the chance that noise alone gives so loud a candidate anywhere in the band and stretches searched",
    }
