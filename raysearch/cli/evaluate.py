"""`raysearch evaluate` and `raysearch skymap`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    parser = options.add_command(commands, "evaluate", evaluate)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--full", action="store_true", help="add D90, D50, the ROC and the curves")
    parser.add_argument("--case", help="evaluate on another case with the same window shape")
    parser.add_argument("--false-alarm", type=float, help="probability per 50 mHz (0.01)")
    parser.add_argument("--model", help=options.MODEL_AGAIN)
    settings = {
        "signals": "test signals for p_det",
        "curve_signals": "for each point of a curve",
        "noise_band": "Hz of noise for the threshold",
    }
    options.add_job_options(parser, settings, unused=["--generators"])

    parser = options.add_command(commands, "skymap", skymap)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--positions", type=int, help="points on the sky (32768)")
    parser.add_argument("--injections", type=int, help="signals at each (200)")
    parser.add_argument("--model", help=options.MODEL_AGAIN)
    settings = {"rho_squared": "the signals' power; by default where p_det is 50 %"}
    options.add_job_options(parser, settings, unused=["--generators"])


def evaluate(arguments: argparse.Namespace) -> None:
    """Measure a trained model's threshold and sensitivity."""
    options.run_job("evaluate", arguments)


def skymap(arguments: argparse.Namespace) -> None:
    """Map a trained model's p_det over the sky."""
    options.run_job("sky_map", arguments)
