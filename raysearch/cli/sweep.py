"""`raysearch sweep`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    parser = options.add_command(commands, "sweep", sweep)
    options.add_model_options(parser)
    parser.add_argument("--trials", type=int, help="how many to train (laptop: 6, paper: 24)")


def sweep(arguments: argparse.Namespace) -> None:
    """Find the segment duration, kernel widths, bank size or other settings to train with."""
    from raysearch.records import folder, tracking
    from raysearch.runs import run_report
    from raysearch.runs.sweep import results, workflow
    from raysearch.runs.sweep.settings import resolve_sweep

    given = options.given(arguments, "case", "model", "preset", "trials")
    with options.engine(arguments) as engine:
        settings = resolve_sweep(options.with_default_case(given, engine))
        base = settings.trial({})
        out = folder.output(arguments.out, f"sweep-{base.case.name}")
        what = f"{settings.trials} trials of {base.model.name} on {base.case.name} with the {base.preset} preset"
        print(f"Sweeping {what}; results go to {out.location}", flush=True)
        rows, winner, tested = workflow.sweep(settings, out, engine)
    options.print_table(results.table(rows))
    print(results.verdict(winner, rows), run_report.headline(tested), f"Report: {out.location}/report.html", sep="\n")
    print(f"Train the winner: raysearch train --config {out.location}/best.yaml", tracking.where_to_look(), sep="\n")
