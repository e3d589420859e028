"""`raysearch cases`, `show` and `compare`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    options.add_command(commands, "cases", cases, job=False)
    options.add_command(commands, "show", show, job=False).add_argument("run", metavar="RUN")
    parser = options.add_command(commands, "compare", compare, job=False)
    parser.add_argument("runs", metavar="RUN", nargs="+")
    parser.add_argument("--out", help="folder for the report that overlays the curves of full evaluations")


def cases(arguments: argparse.Namespace) -> None:
    """List the named cases."""
    from raysearch.cw.case import DAY
    from raysearch.cw.catalogue import CASES, PUBLISHED

    options.print_table(
        {
            "Case": list(CASES),
            "Days": [case.span / DAY for case in CASES.values()],
            "Hz": ["{:g} to {:g}".format(*case.freq) for case in CASES.values()],
            "Window": [" x ".join(map(str, case.shape)) for case in CASES.values()],
            "Depth": [f"{case.depth:.1f}" for case in CASES.values()],
            "Paper p_det %": [f"{100 * PUBLISHED[name].p_det:.1f}" if name in PUBLISHED else "" for name in CASES],
        }
    )


def show(arguments: argparse.Namespace) -> None:
    """Print a run's settings, progress and results."""
    from raysearch import layers
    from raysearch.records import folder
    from raysearch.training.loop import HISTORY_FILE

    run = folder.locate(arguments.run)
    values = layers.flatten(folder.read_settings(run))
    if run.has(HISTORY_FILE):
        values |= {f"last_epoch.{key}": column[-1].item() for key, column in run.read_table(HISTORY_FILE).items()}
    if run.has(folder.EVALUATION_FILE):
        result = run.read_json(folder.EVALUATION_FILE)
        values |= {f"result.{key}": value for key, value in result.items() if not isinstance(value, dict | list)}
    shown = [f"{value:.10g}" if isinstance(value, float) else f"{value!s:.100}" for value in values.values()]
    options.print_table({"Key": list(values), "Value": shown})


def compare(arguments: argparse.Namespace) -> None:
    """Set runs beside the paper and Weave, and overlay their curves."""
    from raysearch.errors import InputError
    from raysearch.records import folder
    from raysearch.runs import run_report, trained

    runs = [folder.locate(place) for place in arguments.runs]
    distinct = len({run.name for run in runs}) == len(runs)
    results = {}
    for place, run in zip(arguments.runs, runs, strict=True):
        trained.settings_of(run)
        results[run.name if distinct else place] = trained.evaluation(run)
    options.print_table(run_report.comparison(results))
    if arguments.out or any("roc" in result for result in results.values()):
        out = folder.output(arguments.out, "comparison")
        if out.has(folder.ABOUT_FILE):
            raise InputError(f"{out.location} is a run folder with a report of its own: choose another --out")
        run_report.write_comparison(results, out)
        print(f"Report: {out.location}/report.html")
