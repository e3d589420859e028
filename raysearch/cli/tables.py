"""`raysearch cases`, `show` and `compare`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    options.add_command(commands, "cases", cases)
    options.add_command(commands, "show", show).add_argument("run", metavar="FOLDER")
    parser = options.add_command(commands, "compare", compare)
    parser.add_argument("runs", metavar="RUN", nargs="+")
    parser.add_argument("--out", help="folder for the report, which overlays the curves of full evaluations")


def cases(arguments: argparse.Namespace) -> None:
    """List the named cases."""
    from raysearch.cw.catalogue import CASES, PUBLISHED
    from raysearch.cw.constants import DAY
    from raysearch.records.report import text_table

    columns: dict[str, list[Any]] = {
        "Case": list(CASES),
        "Days": [case.span / DAY for case in CASES.values()],
        "Hz": ["{:g} to {:g}".format(*case.freq) for case in CASES.values()],
        "Window": [" x ".join(map(str, case.shape)) for case in CASES.values()],
        "Depth": [f"{case.depth:.1f}" for case in CASES.values()],
        "Paper p_det %": [f"{100 * PUBLISHED[name].p_det:.1f}" if name in PUBLISHED else "" for name in CASES],
    }
    print(text_table(columns))


def show(arguments: argparse.Namespace) -> None:
    """Print any job's settings and results, or how far it has come."""
    from raysearch.results import open_run

    result = open_run(arguments.run)
    print(result.details(), result, sep="\n\n")


def compare(arguments: argparse.Namespace) -> None:
    """Set runs beside the paper and Weave, and overlay their curves."""
    options.run_job("compare", arguments)
