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
        if not {"base", "name", "freq"} & set(given.get("case") or ()):
            name = {"allsky": "allsky-20", "directed": "g347-20"}[arguments.search]
            full = engine.has_gpu()
            defaults = {"case": name if full else f"{name}-short", "preset": "paper" if full else "laptop"}
            settings = resolve_run(defaults, given)
        else:
            settings = resolve_run(given)
        out = folder.output(arguments.out, f"{settings.case.name}-{settings.model.name}")
        what = f"{settings.model.name} on {settings.case.name} with the {settings.preset} preset"
        print(f"Training {what}; results go to {out.location}", flush=True)
        result = workflows.train(settings, out, engine)
    print(
        run_report.headline(result), f"Report: {out.location}/report.html", tracking.where_to_look(), sep="\n"
    )
