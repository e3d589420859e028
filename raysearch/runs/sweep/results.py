"""A sweep's table of trials, and its report."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.records.report import Section
from raysearch.runs import run_report
from raysearch.runs.sweep.trials import METRIC, TRAINED, Trial

Row = dict[str, Any]
_ENDS = ("", "_low", "_high")
_ALWAYS_LISTED = {
    "case.segment_duration": "segment_duration",
    "model.kernel_widths": "kernel_widths",
    "bank_size": "bank_size",
}


def column_name(axis: str) -> str:
    return "model" if axis == "model.name" else _ALWAYS_LISTED.get(axis) or axis.rpartition(".")[2]


def row(trial: Trial) -> Row:
    """A trial's settings, outcome and best epoch on the validation signals."""
    values: Row = {"trial": trial.folder.name, **trial.outcome, **dict.fromkeys(_ALWAYS_LISTED.values())}
    values |= {column_name(axis): value for axis, value in trial.point.items() if axis not in _ALWAYS_LISTED}
    if values["status"] == "rejected":
        values["cause"] += f" (at {trial.point})"
    else:
        run = trial.task.settings
        values["segment_duration"], values["bank_size"] = run.case.segment_duration, run.bank_size
        values["kernel_widths"] = list(run.model.stem_widths(run.case))
    best, history = trial.best if values["status"] in TRAINED else {}, trial.history
    values |= {f"p_det{end}": best.get(METRIC + end) for end in _ENDS}
    values |= {f"train_p_det{end}": best.get(f"train_p_det{end}") for end in _ENDS}
    return values | {"epochs": len(history.get("epoch", ())), "seconds": float(history.get("seconds", [0])[-1])}


def columns(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """The rows as columns. An axis that mixes text with other values becomes text."""
    table = {key: [each[key] for each in rows] for key in rows[0]}
    mixed = [key for key, values in table.items() if len({isinstance(v, str) for v in values if v is not None}) > 1]
    return table | {key: [str(value) for value in table[key]] for key in mixed}


def winner(rows: Sequence[Row]) -> Row | None:
    """Only a trial that trained to its end can win."""
    return max((each for each in rows if each["status"] == "finished"), key=lambda each: each["p_det"], default=None)


def verdict(winner: Row, rows: Sequence[Row]) -> str:
    """Says whether the winner's lead over the other finished trials is larger than its error."""
    others = [each for each in rows if each["status"] == "finished" and each is not winner]
    close = [
        each["trial"]
        for each in others
        if winner["p_det"] - each["p_det"]
        <= math.hypot(winner["p_det"] - winner["p_det_low"], each["p_det_high"] - each["p_det"])
    ]
    text = (
        f"Trial {winner['trial']} leads with {report.interval(winner, 'p_det', percent=True)} % on validation signals"
    )
    if close:
        return f"{text}, but it cannot be told apart from trial {', '.join(close)} at 95 % confidence."
    return f"{text}, clearly ahead of the other finished trials." if others else f"{text}; no other trial finished."


def table(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """For reading: best first, with intervals in percent."""
    ordered = sorted(rows, key=lambda each: -(each["p_det"] or 0))
    shown = {key: values for key, values in columns(ordered).items() if "p_det" not in key and key != "cause"}
    shown["seconds"] = [round(seconds) for seconds in shown["seconds"]]
    for heading, key in (("validation p_det %", "p_det"), ("training-bank p_det %", "train_p_det")):
        shown[heading] = [report.interval(each, key, percent=True) for each in ordered]
    return shown


def write_report(folder: Folder, axes: Sequence[str], rows: Sequence[Row], winner: Row, tested: Row) -> None:
    note = (
        "Each trial's best epoch on the same validation signals, with 95 % intervals, at "
        f"{100 * tested['false_alarm']:g} % "
        "false alarms per 50 mHz. Hollow points were stopped early. The intervals leave out chance in training itself."
    )
    sections = [
        Section(
            "Result", f"{verdict(winner, rows)} On the test signals, used only for it: {run_report.headline(tested)}"
        ),
        Section("Along each axis", note, [_along_axes([column_name(axis) for axis in axes], rows)]),
        Section("Trials", table=table(rows)),
    ]
    if faulty := [each for each in rows if each["cause"]]:
        sections.append(
            Section("Rejected and failed", table={key: columns(faulty)[key] for key in ("trial", "status", "cause")})
        )
    report.write(folder, f"Sweep on {tested['case']}", [*sections, report.settings_section(folder)])


def _along_axes(names: Sequence[str], rows: Sequence[Row]) -> Any:
    measured = [each for each in rows if each["p_det"] is not None]
    figure, grid = report.figure(
        7.4, 3.4 * math.ceil(len(names) / 3), math.ceil(len(names) / 3), min(3, len(names)), squeeze=False, sharey=True
    )
    for axes in grid.flat[len(names) :]:
        axes.remove()
    for name, axes in zip(names, grid.flat, strict=False):
        values = [each[name] for each in measured]
        numeric = all(isinstance(value, int | float) for value in values)
        labels = list(dict.fromkeys(map(report.cell, sorted(values, key=None if numeric else str))))
        for each, nudge in zip(measured, np.linspace(-0.2, 0.2, len(measured)), strict=True):
            value, low, high = (100 * each[f"p_det{end}"] for end in _ENDS)
            style = {"fmt": "o", "color": "C0", "markerfacecolor": "white" if each["status"] == "stopped" else "C0"}
            axes.errorbar(
                labels.index(report.cell(each[name])) + nudge, value, [[value - low], [high - value]], **style
            )
        axes.set_xticks(range(len(labels)), map(report.plain, labels), rotation=30)
        axes.set_xlabel(name)
    grid[0, 0].set_ylabel("Validation p_det (%)")
    return figure
