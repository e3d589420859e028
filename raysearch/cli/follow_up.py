"""`raysearch follow-up`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    parser = options.add_command(commands, "follow-up", follow_up)
    several = options.SEVERAL
    parser.add_argument("results", metavar="RESULTS", help="the folder of a search")
    parser.add_argument("--candidate", metavar="N", type=int, help="its number in the search's table (0, the loudest)")
    parser.add_argument("--sfts", metavar="GLOB", help="other data, in which to predict and measure its 2F", **several)
    parser.add_argument("--segments", metavar="[H1=]FILE", help="keep only other data inside these", **several)
    parser.add_argument(
        "--channel", metavar="NAME", help="of the other data, if they are strain with several", **several
    )
    options.add_job_options(parser, {}, unused=["--generators"])


def follow_up(arguments: argparse.Namespace) -> None:
    """Measure a search's candidate: its parameters with intervals, and whether it behaves as a star."""
    options.run_job("follow_up", arguments)
