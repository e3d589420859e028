"""`raysearch train`."""

import argparse
from typing import Any

from raysearch.cli import options
from raysearch.errors import InputError


def register(commands: Any) -> None:
    parser = options.add_command(commands, "train", train)
    options.add_model_options(parser)
    parser.add_argument(
        "--search",
        choices=["allsky", "directed"],
        default="allsky",
        help="without --case: this search's 20 Hz case, at full size if there are GPUs and else the short one",
    )
    parser.add_argument("--like", nargs="+", metavar="GLOB", help="train for these SFT files' dates, gaps and noise")
    parser.add_argument("--band", metavar="LOW:HIGH", help="with --like: Hz; by default all that the files cover")


def train(arguments: argparse.Namespace) -> None:
    """Train a continuous-wave detector and evaluate it."""
    from raysearch import layers
    from raysearch.records import folder, tracking
    from raysearch.runs import run_report, workflows
    from raysearch.runs.settings import resolve_run

    given = options.given(arguments, "case", "model", "preset")
    if arguments.like:
        from raysearch.runs.search.like import like

        given = layers.merge(like(arguments.like, arguments.band, given), given)
    elif arguments.band:
        raise InputError("--band goes with --like; a case's own band is case.freq")
    with options.engine(arguments) as engine:
        settings = resolve_run(options.with_default_case(given, engine, arguments.search))
        out = folder.output(arguments.out, f"{settings.case.name}-{settings.model.name}")
        what = f"{settings.model.name} on {settings.case.name} with the {settings.preset} preset"
        print(f"Training {what}; results go to {out.location}", flush=True)
        result = workflows.train(settings, out, engine)
    print(run_report.headline(result), f"Report: {out.location}/report.html", tracking.where_to_look(), sep="\n")
