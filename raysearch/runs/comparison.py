"""Several runs side by side."""

from collections.abc import Sequence
from typing import Any

from raysearch.formats.folder import Folder
from raysearch.records import claims
from raysearch.records.folder import RunFolder
from raysearch.runs import run_report, trained
from raysearch.schema import Settings


class ComparisonSettings(Settings):
    runs: tuple[str, ...]


def evaluations(runs: Sequence[Folder]) -> dict[str, dict[str, Any]]:
    """Each run's evaluation.json, under its folder's name if those differ, and else its whole location."""
    for run in runs:
        trained.trained_settings(run)
    distinct = len({run.name for run in runs}) == len(runs)
    return {run.name if distinct else run.location: trained.evaluation(run) for run in runs}


def write(runs: Sequence[Folder], out: Folder) -> None:
    """A report that overlays the runs' curves. It is drawn anew each time, so the runs may change."""
    settings, results = ComparisonSettings(runs=tuple(run.location for run in runs)), evaluations(runs)
    with claims.hold(RunFolder(out, tracked=False), claims.Claim("compare", settings, movable=["runs"])) as held:
        held.write_table("comparison.parquet", run_report.comparison(results))
        run_report.write_comparison(results, held)
