"""`raysearch evaluate` and `raysearch skymap`."""

import argparse
from typing import Any

from raysearch.cli import options
from raysearch.errors import InputError


def register(commands: Any) -> None:
    parser = options.add_command(commands, "evaluate", evaluate)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--full", action="store_true", help="add D90, D50, the ROC and the curves")
    parser.add_argument("--case", help="evaluate on another case with the same window shape")
    parser.add_argument("--false-alarm", type=float, help="probability per 50 mHz (0.01)")

    parser = options.add_command(commands, "skymap", skymap)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--positions", type=int, help="points on the sky (32768)")
    parser.add_argument("--injections", type=int, help="signals at each (200)")


def evaluate(arguments: argparse.Namespace) -> None:
    """Measure a trained detector's threshold and sensitivity."""
    from raysearch import layers
    from raysearch.records import folder, report
    from raysearch.runs import run_report, workflows

    given = options.given(arguments, "case", "false_alarm")
    section = given.pop("evaluation", {})
    if not isinstance(section, dict):
        raise InputError(f"evaluation must be a section of settings (got {section!r})")
    run, out = folder.locate(arguments.run), folder.locate(arguments.out or arguments.run)
    with options.engine(arguments) as engine:
        result = workflows.evaluate(
            run, engine, full=arguments.full, out=out, changes=layers.merge(layers.nest(section), given)
        )
    print(run_report.headline(result))
    if result.get("d90"):
        print(f"D90 = {report.interval(result, 'd90')}")
    print(f"Report: {out.location}/report.html")


def skymap(arguments: argparse.Namespace) -> None:
    """Map a trained detector's p_det over the sky."""
    from raysearch.records import folder
    from raysearch.runs.skymap import map_sky

    run, out = folder.locate(arguments.run), folder.locate(arguments.out or arguments.run)
    with options.engine(arguments) as engine:
        summary = map_sky(run, engine, options.given(arguments, "positions", "injections"), out)
    print(f"Mean p_det {summary['p_det']:.1%} at rho² = {summary['rho_squared']:.1f}. Map: {out.location}/skymap.png")
