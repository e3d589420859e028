"""What search.json holds, and the sentences that the terminal and the report make of it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.formats.folder import Table
from raysearch.runs.search.tables import Published
from raysearch.search import layout
from raysearch.search.findings import Findings, Forecast
from raysearch.search.significance import SIGNIFICANT
from raysearch.units import duration_text

_FORMATS = {
    "freq": ".7f",
    "f1dot": ".3e",
    "f2dot": ".3e",
    "alpha": ".4f",
    "delta": ".4f",
    "asini": ".5f",
    "period": ".4f",
    "t_asc": ".1f",
    "statistic": ".1f",
    "p_value": ".2g",
    "stretches": "d",
    "reason": "s",
    "caution": "s",
}
_NOTES_PRINTED = 5


def facts(findings: Findings, published: Published) -> dict[str, Any]:
    coverage, limits, settings = findings.coverage, findings.limits, findings.coverage.settings
    stated = limits["h0"][np.isfinite(limits["h0"])]
    notes = zip(*(limits[key].tolist() for key in ("freq_low", "freq_high", "note")), strict=True)
    return {
        "band": coverage.band,
        "ranges": {"freq": coverage.band, **coverage.ranges, "sky": coverage.sky or "all"},
        "limits_hold": "only for steady sources inside `ranges` whose tracks avoid the vetoed frequencies",
        "directory": str(Path.cwd()),  # from which relative paths lead to the data
        "start": coverage.epoch,
        "end": float(layout.time_range(coverage.sft_sets)[1]),
        "sfts": {each.detector: len(each.starts) for each in coverage.sft_sets},
        "left_out": [each.as_json() | {"text": each.describe()} for each in coverage.left_out],
        "stretches": [[case.start, case.start + case.span] for case in coverage.stretches],
        "significant": int((published.candidates["p_value"] < SIGNIFICANT).sum()),
        "vetoed": len(published.vetoed["freq"]),
        "vetoed_share": float(limits["excluded"].mean()),
        "loudest": {key: column[0].item() for key, column in _readable(published.candidates, 1).items() if len(column)},
        "confidence": settings.confidence,
        "median_upper_limit": float(np.median(stated)) if len(stated) else None,
        "limit_notes": [{"band": [low, high], "note": note} for low, high, note in notes if note],
        "noise_windows": findings.background.windows,
        "noise_ratio": findings.background.ratio,
        **findings.seconds,
    }


def statements(facts: Mapping[str, Any]) -> list[str]:
    """The result, and all that qualifies it. The search.json of version 0.2.0 has only the former."""
    lines = [f"{facts['significant']} candidate(s) with a p-value below {SIGNIFICANT:g}; {facts['vetoed']} vetoed."]
    if limit := facts["median_upper_limit"]:
        percent = 100 * facts.get("confidence", 0.9)
        lines[0] += f" The {percent:g} % upper limit on h0 is {limit:.3g} (median of the bands)."
    if "ranges" not in facts:
        return lines
    lines.append(f"Searched: {ranges(facts['ranges'])}.")
    lines.append(
        "A limit holds only inside these ranges, for steady sources, and not in the "
        f"{100 * facts['vetoed_share']:.3g} % of the band that lines veto."
    )
    return [*lines, *_limit_notes(facts["limit_notes"]), *(f"{each['text']}." for each in facts["left_out"])]


def plan_text(forecast: Forecast) -> str:
    row = {key: column[0] for key, column in plan_table([forecast]).items()}
    return (
        f"Plan: segments of {row['segment']} in {row['cells']} cells. Expect a depth D90 of {row['D90']} "
        f"(h0 = {row['h0']}) for {row['CPU time']} of CPU time, and {row['memory']} a worker"
    )


def plan_table(forecasts: Sequence[Forecast]) -> dict[str, list[str]]:
    def between(ends: Iterable[str]) -> str:
        return " to ".join(dict.fromkeys(ends))

    return {
        "budget": [duration_text(each.budget) for each in forecasts],
        "D90": [f"{each.depth:.1f}" for each in forecasts],
        "h0": [f"{each.h0:.3g}" for each in forecasts],
        "CPU time": [duration_text(each.seconds) for each in forecasts],
        "memory": [f"{each.memory / 1e9:.1f} GB" for each in forecasts],
        "segment": [between(map(duration_text, each.segments)) for each in forecasts],
        "cells": [between(f"{count:,}" for count in each.cells) for each in forecasts],
    }


def ranges(searched: Mapping[str, Any]) -> str:
    def between(key: str, digits: int) -> str:
        return " to ".join(dict.fromkeys(f"{end + 0.0:.{digits}g}" for end in searched[key]))

    sky = "the whole sky" if searched["sky"] == "all" else "alpha {:.6g}, delta {:.6g} rad".format(*searched["sky"])
    if "asini" in searched:
        sky += f"; asini {between('asini', 6)} s; period {between('period', 12)} s; t_asc GPS {between('t_asc', 13)}"
    return f"{between('freq', 10)} Hz; f1dot {between('f1dot', 4)} Hz/s; f2dot {between('f2dot', 4)} Hz/s²; {sky}"


def shown(table: Table, count: int) -> dict[str, list[str]]:
    """The first rows of the columns worth reading, as text."""
    return {key: [format(value, _FORMATS[key]) for value in column] for key, column in _readable(table, count).items()}


def _readable(table: Table, count: int) -> Table:
    """A column of NaN or of empty texts is left out, and so is an f2dot that is always zero."""
    columns = {key: table[key][:count] for key in _FORMATS if key in table and (key != "f2dot" or table[key].any())}
    blank = {key for key, column in columns.items() if len(column) and all(v != v or v == "" for v in column.tolist())}
    return {key: column for key, column in columns.items() if key not in blank}


def _limit_notes(notes: list[dict[str, Any]]) -> list[str]:
    """A line for each kind of note, with its bands."""
    bands: dict[str, list[str]] = {}
    for each in notes:
        bands.setdefault(each["note"], []).append("{:.10g} to {:.10g} Hz".format(*each["band"]))
    lines = []
    for note, own in bands.items():
        more = f" and {len(own) - _NOTES_PRINTED:,} more bands" * (len(own) > _NOTES_PRINTED)
        lines.append(f"{', '.join(own[:_NOTES_PRINTED])}{more}: {note}.")
    return lines
