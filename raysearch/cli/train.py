"""`raysearch train`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    parser = options.add_command(commands, "train", train)
    options.add_model_options(parser)
    parser.add_argument(
        "--search",
        choices=["allsky", "directed"],
        default="allsky",
        help="without --case: this search's 20 Hz case, at full size if there are GPUs and else the short one",
    )


def train(arguments: argparse.Namespace) -> None:
    """Train a continuous-wave detector and evaluate it."""
    from raysearch.runs import folder, run_report, tracking, workflows
    from raysearch.runs.settings import resolve_run

    given = options.given(arguments, "case", "model", "preset")
    with options.engine(arguments) as engine:
        settings = resolve_run(options.with_default_case(given, engine, arguments.search))
        out = folder.output(arguments.out, f"{settings.case.name}-{settings.model.name}")
        what = f"{settings.model.name} on {settings.case.name} with the {settings.preset} preset"
        print(f"Training {what}; results go to {out.location}", flush=True)
        result = workflows.train(settings, out, engine)
    print(run_report.headline(result), f"Report: {out.location}/report.html", tracking.where_to_look(), sep="\n")
