"""A whole sweep: the trials, then the winner's one evaluation on test signals."""

from typing import Any

from raysearch import layers
from raysearch.errors import RunError
from raysearch.formats.folder import Folder
from raysearch.models import functions
from raysearch.records import claims, report
from raysearch.records.folder import EVALUATION_FILE
from raysearch.runs import run_report, workflows
from raysearch.runs.engine import Engine
from raysearch.runs.sweep import results
from raysearch.runs.sweep.settings import SweepSettings
from raysearch.runs.sweep.trials import Sweep

TRIALS_FILE = "trials.parquet"


def sweep(settings: SweepSettings, folder: Folder, engine: Engine) -> dict[str, Any]:
    """Run or resume a sweep. Returns the winner's evaluation."""
    with claims.hold(folder, claims.Claim("sweep", settings)) as folder:
        state = Sweep(settings, folder)
        if not state.is_over:
            engine.tune(state)
        rows = [results.row(trial) for trial in state.trials]
        folder.write_table(TRIALS_FILE, results.columns(rows))
        if (winner := results.winner(rows)) is None:
            raise RunError(f"no trial finished; the last was {rows[-1]['status']}: {rows[-1]['cause']}")
        trial = state.trials[rows.index(winner)]
        folder.write_yaml("best.yaml", layers.merge({"case": settings.budget["case"]}, settings.layer(trial.point)))
        best = claims.begin(folder / "best", workflows.copy_claim(trial.folder, folder / "best", trial.task.settings))
        workflows.copy_model(trial.folder, best)
        tested = workflows.measure(best, engine)
        folder.write_json(EVALUATION_FILE, tested)
        results.write_report(folder, list(settings.space), rows, winner, tested)
    return tested


def describe(folder: Folder) -> str:
    rows, tested = folder.read_arrow(TRIALS_FILE).to_pylist(), folder.read_json(EVALUATION_FILE)
    lines = [report.text_table(results.table(rows))]
    if winner := results.winner(rows):
        again = f" --model {tested['model']}" if functions.is_function(tested["model"]) else ""
        lines += [results.verdict(winner, rows), run_report.headline(tested)]
        lines.append(f"Train the winner: raysearch train --config {folder.location}/best.yaml{again}")
    return "\n".join(lines)
