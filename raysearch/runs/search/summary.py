"""The report of a search."""

from typing import Any

import numpy as np

from raysearch.cw import series, tracks
from raysearch.cw.case import DAY
from raysearch.formats.folder import Folder, Table
from raysearch.records import report
from raysearch.runs.search.tables import Tables
from raysearch.search import candidates, layout
from raysearch.search.candidates import rows
from raysearch.search.study import OUTSIDE, SIGNIFICANT, Findings, Study
from raysearch.search.worker import Searcher

TRACKS_SHOWN = 6
ROWS_SHOWN = 20
_FORMATS = {
    "freq": ".7f",
    "f1dot": ".3e",
    "alpha": ".4f",
    "delta": ".4f",
    "statistic": ".1f",
    "p_value": ".2g",
    "stretches": "d",
    "reason": "s",
}


def facts(study: Study, findings: Findings, found: Tables, limits: Table) -> dict[str, Any]:
    start, end = layout.time_range(study.job.channels)
    return {
        "band": study.band,
        "start": float(start),
        "end": float(end),
        "sfts": {each.detector: len(each.starts) for each in study.job.channels},
        "stretches": [[case.start, case.start + case.span] for case in study.stretches],
        "significant": int((found.candidates["p_value"] < SIGNIFICANT).sum()),
        "vetoed": len(found.vetoed["freq"]),
        "loudest": {key: column[0].item() for key, column in shown(found.candidates, 1, False).items() if len(column)},
        "median_upper_limit": float(np.nanmedian(limits["h0"])) if np.isfinite(limits["h0"]).any() else None,
        "noise_windows": findings.noise_windows,
        "noise_ratio": findings.noise_ratio,
        **findings.seconds,
    }


def headline(result: dict[str, Any]) -> str:
    text = f"{result['significant']} candidate(s) with a p-value below {SIGNIFICANT:g}; {result['vetoed']} vetoed."
    if result["median_upper_limit"]:
        text += f" The 90 % upper limit on h0 is {result['median_upper_limit']:.2g} (median of the bands)."
    return text


def shown(table: Table, count: int, as_text: bool = True) -> dict[str, Any]:
    """The first rows of the columns worth reading."""
    columns = {key: table[key][:count] for key in _FORMATS if key in table and (table[key] == table[key]).all()}
    return {
        key: [format(value, _FORMATS[key]) for value in column] if as_text else column
        for key, column in columns.items()
    }


def write_report(
    out: Folder, study: Study, findings: Findings, found: Tables, limits: Table, result: dict[str, Any]
) -> None:
    channels, stretches = study.job.channels, study.stretches
    sections = [
        report.Section(
            "Candidates",
            f"{headline(result)} A p-value is the chance that noise alone gives so loud a candidate anywhere in this "
            f"search. It comes from an exponential fit to the loudest of {findings.noise_windows:,} windows of "
            f"Gaussian noise with the data's gaps and weights, {findings.noise_ratio:.2g} times as much as was "
            f"searched. Parameters refer to GPS {study.job.epoch:.0f}, at the solar-system barycentre.",
            [_against_frequency(findings)],
            shown(found.candidates, ROWS_SHOWN),
        ),
        report.Section(
            "Tracks",
            "The power of each segment, averaged over detectors, around the loudest candidates. A signal near the "
            "threshold is too weak to see in single segments.",
            [_tracks(study, rows(found.leaders, np.arange(len(found.leaders["freq"])) < TRACKS_SHOWN))],
        ),
        report.Section(
            "Upper limits",
            "The h0 at which 90 % of signals, added to the band's most sensitive stretch, are louder than its loudest "
            "candidate, with 95 % intervals. The share `excluded` lies too near a line and has no limit.",
            [_limits(limits)],
            {key: column[:200].tolist() for key, column in limits.items()},
        ),
        report.Section("Vetoed", f"{result['vetoed']} set aside.", table=shown(found.vetoed, ROWS_SHOWN)),
        report.Section(
            "Data",
            table={
                "Detector": [each.detector for each in channels],
                "SFTs": [len(each.starts) for each in channels],
                "Length (s)": [each.duration for each in channels],
                "Tukey parameter": [each.taper for each in channels],
                "Band (Hz)": [f"{each.band[0]:.4f} to {each.band[1]:.4f}" for each in channels],
            },
        ),
        report.Section(
            "Stretches",
            table={
                "Start (GPS)": [f"{case.start:.0f}" for case in stretches],
                "Days": [case.span / DAY for case in stretches],
                "Days of data, all detectors": (findings.cells["data_time"].reshape(len(stretches), -1).mean(1) / DAY),
            },
        ),
        report.settings_section(out),
    ]
    report.write(out, f"Search from {study.band[0]:g} to {study.band[1]:g} Hz", sections)


def _against_frequency(findings: Findings) -> Any:
    figure, axes = report.figure(7.4, 3.6)
    seen = findings.sightings
    passed, lines = seen["reason"] == "", (seen["reason"] != "") & (seen["reason"] != OUTSIDE)
    axes.plot(seen["freq"][passed], seen["statistic"][passed], ".", label="candidate")
    axes.plot(seen["freq"][lines], seen["statistic"][lines], "x", color="tab:red", label="vetoed")
    levels = findings.noise.min() + np.linspace(0, 6, 2000) * np.ptp(findings.noise)
    level = levels[np.argmin(np.abs(findings.p_values(levels)["p_value"] - SIGNIFICANT))]
    axes.axhline(level, color="grey", linestyle="--", label=f"p-value {SIGNIFICANT:g}")
    if seen["statistic"].min() > 0 and seen["statistic"].max() > 4 * level:
        axes.set_yscale("log")
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlabel="Frequency (Hz)", ylabel="Statistic")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _tracks(study: Study, top: Table) -> Any:
    count, searcher = len(top["freq"]), Searcher(study.job)
    figure, panels = report.figure(8.4, 2.7 * max(1, -(-count // 3)), max(1, -(-count // 3)), 3, squeeze=False)
    for axes in panels.flat[count:]:
        axes.set_axis_off()
    for row in np.argsort(top["cell"], kind="stable"):
        axes, data = panels.flat[row], searcher.load(int(top["cell"][row])).data
        case, centre = data.case, (top["low"][row] + top["high"][row]) / 2
        reach = round(0.75 * (top["high"][row] - top["low"][row]) * case.segment_duration) + 10
        first = max(data.first_bin, round(centre * case.segment_duration) - reach)
        power = (np.abs(series.as_complex(data.window(first, 2 * reach))) ** 2).mean(-1) / 2
        days = (case.start - study.job.epoch + np.linspace(0, case.span, case.segments + 1)) / DAY
        millihertz = 1e3 * ((first - 0.5 + np.arange(power.shape[1] + 1)) / case.segment_duration - top["freq"][row])
        axes.pcolormesh(days, millihertz, power.T, cmap="Greys", vmin=0, vmax=max(5, np.quantile(power, 0.99)))
        if candidates.has_tracks(top):
            params = candidates.moved(rows(top, np.array([row])), case.start - study.job.epoch)
            times = np.linspace(0, case.span, 400)
            seen = tracks.detector_frequency(case.observation, params, times)[0].mean(0)
            axes.plot(days[0] + times / DAY, 1e3 * (seen - top["freq"][row]), color="tab:orange", linewidth=1)
        axes.grid(False)
        axes.set_title(f"{top['freq'][row]:.5f} Hz, p = {top['p_value'][row]:.2g}", fontsize=10)
    figure.supxlabel("Days after the start of the data", fontsize=10)
    figure.supylabel("mHz from the candidate's frequency", fontsize=10)
    return figure


def _limits(limits: Table) -> Any:
    figure, axes = report.figure(7.4, 3.0)
    edges = np.column_stack([limits["freq_low"], limits["freq_high"]]).ravel()
    axes.plot(edges, limits["h0"].repeat(2))
    axes.fill_between(edges, limits["h0_low"].repeat(2), limits["h0_high"].repeat(2), alpha=0.2, linewidth=0)
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlabel="Frequency (Hz)", ylabel="90 % upper limit on h0", xlim=edges[[0, -1]])
    axes.set_ylim(0, 1.15 * np.nanmax(limits["h0_high"], initial=0) or 1)
    return figure
