"""`raysearch search`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    parser = options.add_command(commands, "search", search)
    several = options.SEVERAL
    parser.add_argument("--sfts", metavar="GLOB", help="SFT files, or GWOSC strain in HDF5", **several)
    parser.add_argument("--band", metavar="LOW:HIGH", help="Hz; by default all that the files cover")
    parser.add_argument("--run", metavar="RUN", help="a trained model; by default the cascade, built for the data")
    parser.add_argument("--lines", metavar="FILE", help="lists of known lines to veto", **several)
    parser.add_argument("--segments", metavar="[H1=]FILE", help="keep only SFTs inside these segments", **several)
    parser.add_argument("--timestamps", metavar="[H1=]FILE", help="keep only SFTs with these starts", **several)
    parser.add_argument("--spectra", metavar="[H1=]FILE", help="known shapes of the noise floor", **several)
    parser.add_argument("--model", help=f"with --run: {options.MODEL_AGAIN}")
    settings = {
        "effort": "the search's cost, which buys sensitivity",
        "stretch": "the longest span searched coherently",
    }
    options.add_job_options(parser, settings, unused=["--generators"])


def search(arguments: argparse.Namespace) -> None:
    """Search SFTs for continuous waves: ranked candidates, p-values and upper limits."""
    options.run_job("search_sfts", arguments)
