"""A whole sweep: the trials, then the winner's one evaluation on test signals."""

from typing import Any

from raysearch import layers
from raysearch.errors import RunError
from raysearch.formats import yaml_files
from raysearch.formats.folder import Folder
from raysearch.records import folder as run_folder
from raysearch.records import tracking
from raysearch.runs import workflows
from raysearch.runs.engine import Engine
from raysearch.runs.sweep import results
from raysearch.runs.sweep.search import Search
from raysearch.runs.sweep.settings import SweepSettings


def sweep(
    settings: SweepSettings, folder: Folder, engine: Engine
) -> tuple[list[results.Row], results.Row, dict[str, Any]]:
    """Run or resume a sweep. Returns the trials' rows, the winner's, and the winner's evaluation."""
    with run_folder.claim(folder, settings), tracking.mirror(folder):
        search = Search(settings, folder)
        if not folder.has("best.yaml"):
            engine.tune(search)
        rows = [results.row(trial) for trial in search.trials]
        folder.write_table("trials.parquet", results.columns(rows))
        finished = [row for row in rows if row["status"] == "finished"]
        if not finished:
            raise RunError(f"no trial finished; the last was {rows[-1]['status']}: {rows[-1]['cause']}")
        winner = max(finished, key=lambda row: row["p_det"])
        trial = search.trials[rows.index(winner)]
        best = layers.merge({"case": settings.budget["case"]}, settings.layer(trial.point))
        folder.write_bytes("best.yaml", yaml_files.dump(best))
        run_folder.record(folder / "best", trial.task.settings)
        workflows.copy_model(trial.folder, folder / "best")
        tested = workflows.measure(folder / "best", engine)
        folder.write_json(run_folder.EVALUATION_FILE, tested)
        results.write_report(folder, list(settings.space), rows, winner, tested)
    return rows, winner, tested
