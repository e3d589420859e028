"""What a follow-up writes: tables, follow-up.json, files for LAL, and the sentences and page made of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from raysearch.cw import pulsars, source
from raysearch.cw.constants import DAY
from raysearch.formats import par_files
from raysearch.formats.folder import Folder, Table, join_tables
from raysearch.records import report
from raysearch.runs import follow_up_figures as figures
from raysearch.search.follow_up.analysis import FollowUp
from raysearch.search.follow_up.estimation import LEVEL
from raysearch.search.significance import SIGNIFICANT
from raysearch.units import gps_text

SUMMARY_FILE, PAR_FILE, INJECTION_FILE = "follow-up.json", "candidate.par", "candidate.injection"


def write(out: Folder, result: FollowUp, row: Mapping[str, Any], search_epoch: float, independent: bool) -> None:
    """`row` is the candidate as the search lists it, with parameters at GPS `search_epoch`."""
    estimate, epoch = result.estimate, result.observation.start
    metadata = {"reference_time": gps_text(epoch), "units": "SI, radians, GPS s"}
    parameters, growth = _parameters(result), _growth(result)
    out.write_table("parameters.parquet", parameters, metadata | {"level": str(LEVEL)})
    out.write_table("samples.parquet", estimate.posterior.samples, metadata)
    out.write_table("two_f.parquet", growth, {"level": str(LEVEL), "units": "GPS s"})
    out.write_table("without_doppler.parquet", result.without_doppler)
    _write_for_lal(out, result, f"candidate-{row['candidate']}")

    window, confirmation = estimate.window, result.confirmation
    found_with = row.get("two_f_search", row["two_f"])  # the latter may be LAL's, which reads a few per cent lower
    facts = {
        "candidate": row["candidate"],
        "start": epoch,
        "end": epoch + result.observation.span,
        "search": {"start": search_epoch, "freq": row["freq"], "two_f": found_with, "p_value": row["p_value"]},
        "stretches": row.get("stretches", 1),
        "two_f": estimate.steady.two_f(),
        "best_fit": estimate.best_fit,
        "converged": estimate.posterior.converged,
        "has_aliases": result.has_aliases,
        "limited_by_range": [key for key, ends in estimate.ranges.items() if np.isfinite(ends).all()],
        "transient": window
        and {"start": epoch + window.start, "duration": window.end - window.start, "two_f": estimate.fitted.two_f()},
        "without_doppler": _line_test(result.without_doppler),
        "other_data": confirmation and dataclasses.asdict(confirmation) | {"independent": independent},
        "seconds": result.seconds,
    }
    sections = [
        report.Section("Result", " ".join(statements(facts)), table=shown(parameters)),
        report.Section("Posterior", _POSTERIOR, [figures.corner(estimate)]),
        report.Section("2F against time", _GROWTH, [figures.growth(growth, epoch, window)], _totals(growth)),
        report.Section("Without the Doppler shift", _STILL, table=_still_table(result.without_doppler)),
        report.settings_section(out),
    ]
    report.write(out, f"Follow-up of candidate {row['candidate']}", sections, pdf=True)
    out.write_json(SUMMARY_FILE, facts)


def describe(folder: Folder) -> str:
    """The parameters and the checks, for the terminal."""
    table = report.text_table(shown(folder.read_table("parameters.parquet")))
    files = f"For LAL: {folder.location}/{PAR_FILE} and {INJECTION_FILE}"
    return "\n".join([table, *statements(folder.read_json(SUMMARY_FILE)), files])


def shown(parameters: Table) -> dict[str, list[str]]:
    """As text, with as many digits as the intervals need."""
    columns: dict[str, list[str]] = {"parameter": parameters["parameter"].tolist()}
    widths = parameters["high"] - parameters["low"]
    sizes = np.maximum(np.abs(parameters["low"]), np.abs(parameters["high"]))
    digits = [int(np.log10(size / width)) + 3 if width else 12 for size, width in zip(sizes, widths, strict=True)]
    for key, title in (("median", "median"), ("low", f"{50 - 50 * LEVEL:.0f} %"), ("high", f"{50 + 50 * LEVEL:.0f} %")):
        rows = zip(parameters[key], digits, widths, strict=True)
        columns[title] = [f"{value:.{count}g}" if width or key == "median" else "fixed" for value, count, width in rows]
    return columns | {"unit": parameters["unit"].tolist()}


def statements(facts: Mapping[str, Any]) -> list[str]:
    search, still = facts["search"], facts["without_doppler"]
    lines = [
        f"2F = {facts['two_f']:.1f} over {(facts['end'] - facts['start']) / DAY:.3g} day(s); the search found "
        f"{search['two_f']:.1f}. Parameters refer to GPS {facts['start']:.15g}."
    ]
    if (stretches := facts.get("stretches", 1)) > 1:
        lines.append(f"This is only the loudest of the search's {stretches} stretches, so h0 tends to come out high.")
    if search["p_value"] > SIGNIFICANT:
        lines.append(
            f"Noise could give this candidate (p = {search['p_value']:.2g}); the intervals take it to be real."
        )
    if facts["limited_by_range"]:
        lines.append(f"The search's range, and not only the data, limits {', '.join(facts['limited_by_range'])}.")
    if facts["has_aliases"]:
        lines.append("Other peaks nearby fit about as well, and the intervals hold only this one.")
    if not facts["converged"]:
        lines.append("The chains did not converge, so the intervals are rough.")
    if transient := facts["transient"]:
        lines.append(
            f"A transient fits better, with 2F = {transient['two_f']:.1f}: it starts at GPS {transient['start']:.0f} "
            f"and lasts {transient['duration'] / DAY:.3g} day(s). The parameters are the transient's."
        )
    else:
        lines.append("No transient fits better than a steady source.")
    line = f": there is a line at {still['freq']:.6f} Hz in {still['detector']}" * still["is_line"]
    star = f"where a star would give about {still['expected']:.0f}"
    lines.append(f"Without the Doppler shift 2F = {still['two_f']:.1f}, {star}{line}.")
    return lines + (_other_data(facts["other_data"]) if facts["other_data"] else [])


def _other_data(other: Mapping[str, Any]) -> list[str]:
    found = (
        f"In the other data 2F = {other['two_f']:.1f}; a steady source would give {other['predicted']:.1f} "
        f"({other['predicted_low']:.1f} to {other['predicted_high']:.1f}), and noise up to {other['noise']:.0f}."
    )
    if other["two_f"] > other["noise"]:
        verdict = "The signal is in both."
    elif other["predicted_low"] > other["noise"]:
        verdict = "It is not a steady source."
    else:
        verdict = "These data are not sensitive enough to decide."
    same = "They are from the times that were searched, so they are no independent test unless their noise is another."
    return [f"{found} {verdict}", *([] if other["independent"] else [same])]


def _parameters(result: FollowUp) -> Table:
    """A fixed parameter's interval has no width."""
    best = result.estimate.best_fit
    median, low, high = np.array([result.estimate.interval(key) for key in best]).T
    return {
        "parameter": np.array(list(best)),
        "best": np.array(list(best.values())),
        "median": median,
        "low": low,
        "high": high,
        "unit": np.array([figures.UNITS[key] for key in best]),
    }


def _growth(result: FollowUp) -> Table:
    parts = {"searched": result.growth, "other": result.other_growth}
    return join_tables([{"data": np.full(len(part["time"]), name)} | part for name, part in parts.items() if part])


def _totals(growth: Table) -> dict[str, list[Any]]:
    last = np.flatnonzero(np.append(growth["detector"][1:] != growth["detector"][:-1], True))
    titles = {
        "data": "Data",
        "detector": "Detector",
        "two_f": "2F",
        "expected": "Steady source",
        "low": "from",
        "high": "to",
    }
    return {title: growth[key][last].tolist() for key, title in titles.items()}


def _line_test(still: Table) -> dict[str, Any]:
    """The row for all detectors, unless one of them has a line."""
    row = (still["two_f"] * still["is_line"]).argmax() if still["is_line"].any() else -1
    return {key: column[row].item() for key, column in still.items()}


def _still_table(still: Table) -> dict[str, list[Any]]:
    freq = [f"{value:.7f}" for value in still["freq"]]
    return {
        "Detector": still["detector"].tolist(),
        "Hz": freq,
        "2F": still["two_f"].tolist(),
        "A star": still["expected"].tolist(),
    }


def _write_for_lal(out: Folder, result: FollowUp, name: str) -> None:
    """The best fit, whose parameters belong together as the medians need not."""
    estimate, epoch = result.estimate, result.observation.start
    errors = {key: float(estimate.posterior.samples[key].std()) for key in source.SPIN if key in estimate.ranges}
    par, injection = (
        pulsars.par_lines(name, estimate.best_fit, epoch, errors),
        pulsars.injection_values(estimate.best_fit, epoch),
    )
    if window := estimate.window:
        start, duration = round(epoch + window.start), round(window.end - window.start)
        par |= {
            "TRANSIENTWINDOWTYPE": "RECT",
            "TRANSIENTSTARTTIME": par_files.mjd(start),
            "TRANSIENTTAU": duration / DAY,
        }
        injection |= {"transientWindowType": "rect", "transientStartTime": start, "transientTau": duration}
    out.write_bytes(PAR_FILE, par_files.par_text(par).encode())
    out.write_bytes(INJECTION_FILE, par_files.injection_text(injection).encode())


_POSTERIOR = (
    "Priors are flat, and isotropic on the sky. Dashed lines mark the 90 % intervals, contours hold 50 and 90 % of the "
    "samples, and a parameter that is known to many digits is shown from its median."
)
_GROWTH = (
    "The coherent 2F from the start of the data up to each time. A steady source of the fitted amplitude follows the "
    "dashed line, and stays within the band at 90 % of the times; a disturbance makes a step, or shows in one detector."
)
_STILL = (
    "The highest 2F of a constant frequency, near that at which the candidate gathers most power. A line gives far "
    "more than a star. In a few days of data a star's Doppler shift is nearly constant, and the two look alike."
)
