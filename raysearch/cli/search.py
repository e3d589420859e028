"""`raysearch search`."""

import argparse
from typing import Any

from raysearch.cli import options

_ROWS_PRINTED = 5


def register(commands: Any) -> None:
    parser = options.add_command(commands, "search", search)
    several: dict[str, Any] = {"action": "extend", "nargs": "+"}
    parser.add_argument("--sfts", metavar="GLOB", help="SFT files, or GWOSC strain in HDF5", **several)
    parser.add_argument("--band", metavar="LOW:HIGH", help="Hz; by default all that the files cover")
    parser.add_argument("--run", metavar="RUN", help="a trained model; by default the cascade, built for the data")
    parser.add_argument("--lines", metavar="FILE", help="lists of known lines to veto", **several)
    parser.add_argument("--segments", metavar="[H1=]FILE", help="keep only SFTs inside these segments", **several)
    parser.add_argument("--timestamps", metavar="[H1=]FILE", help="keep only SFTs with these starts", **several)
    parser.add_argument("--spectra", metavar="[H1=]FILE", help="known shapes of the noise floor", **several)


def search(arguments: argparse.Namespace) -> None:
    """Search SFTs for continuous waves: ranked candidates, p-values and upper limits."""
    from raysearch import layers
    from raysearch.records import folder
    from raysearch.runs.search import summary, workflow
    from raysearch.search.settings import SearchSettings

    given = options.given(arguments, "sfts", "band", "run", "lines", "segments", "timestamps", "spectra")
    settings, out = layers.resolve(SearchSettings, given), folder.output(arguments.out, "search")
    with options.engine(arguments) as engine:
        result = workflow.search(settings, out, engine)
    options.print_table(summary.shown(out.read_table("candidates.parquet"), _ROWS_PRINTED))
    print(summary.headline(result), f"Report: {out.location}/report.html", sep="\n")
