"""`raysearch search`."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from raysearch.cli import options

# Options whose two parts may be written as one word or as two, and what joins them.
_PAIRS = {"--sky": ","} | dict.fromkeys(("--f1dot", "--f2dot", "--asini", "--period", "--t-asc"), ":")


def register(commands: Any) -> None:
    parser = options.add_command(commands, "search", search)
    several = options.SEVERAL

    data = parser.add_argument_group("the data")
    data.add_argument("--sfts", metavar="GLOB", help="SFT files or strain: patterns, files or folders", **several)
    data.add_argument("--channel", metavar="NAME", help="of strain files that hold several", **several)
    data.add_argument("--lines", metavar="FILE", help="lists of known lines to veto", **several)
    data.add_argument("--segments", metavar="[H1=]FILE", help="keep only SFTs inside these segments", **several)
    data.add_argument("--timestamps", metavar="[H1=]FILE", help="keep only SFTs with these starts", **several)
    data.add_argument("--spectra", metavar="[H1=]FILE", help="known shapes of the noise floor", **several)

    sought = parser.add_argument_group("the sources sought")
    sought.add_argument("--band", metavar="LOW:HIGH", help="Hz; by default all that the files cover")
    sky = "radians, hh:mm:ss dd:mm:ss, with a unit (229deg), or casa, g347, vela-jr; by default the whole sky"
    sought.add_argument("--sky", metavar="RA DEC", help=sky)
    sought.add_argument("--f1dot", metavar="LOW:HIGH", help="Hz/s; by default -1e-10:0")
    sought.add_argument("--f2dot", metavar="LOW:HIGH", help="Hz/s²; by default 0:0")
    sought.add_argument("--age", metavar="YEARS", help="sets the ranges of f1dot and f2dot")
    sought.add_argument("--asini", metavar="LOW:HIGH", help="light-seconds, of a circular orbit; needs --sky")
    sought.add_argument("--period", metavar="LOW:HIGH", help="of the orbit, in s or with a unit")
    sought.add_argument("--t-asc", metavar="LOW:HIGH", help="GPS time of an ascending node; by default any")
    sought.add_argument("--par", metavar="FILE", help="a known pulsar: one template, or with --band a narrow search")
    sought.add_argument("--width", metavar="HZ", help="of a narrow search round twice the pulsar's spin")

    cost = parser.add_argument_group("the cost")
    cost.add_argument("--budget", metavar="TIME", help="the most CPU time, such as '2 h'; by default 20 min a Hz")
    cost.add_argument("--dry-run", action="store_true", help="print the plan, also for other budgets, and stop")

    limits = parser.add_argument_group("upper limits")
    limits.add_argument("--confidence", metavar="SHARE", help="of signals that a limit recovers; by default 0.9")
    limits.add_argument("--distance", metavar="KPC", help="adds ellipticities, and the spin-down or age limit")

    model = parser.add_argument_group("the model")
    model.add_argument("--run", metavar="RUN", help="a trained model; by default the search needs none")
    model.add_argument("--model", help=f"with --run: {options.MODEL_AGAIN}")
    settings = {
        "effort": "a factor on the budget",
        "stretch": "the longest span searched coherently; by default all the data",
        "band_width": "Hz that share an upper limit",
        "injections": "the least for each upper limit; 0 skips the limits",
    }
    options.add_job_options(parser, settings, unused=["--generators"])


def search(arguments: argparse.Namespace) -> None:
    """Search SFTs for continuous waves: ranked candidates, p-values and upper limits."""
    options.run_job("search_sfts", arguments)


def with_pairs_joined(words: Sequence[str]) -> list[str]:
    """`--f1dot -1e-9 0` as `--f1dot=-1e-9:0`, since argparse takes a word such as -1e-9 for an option."""
    joined: list[str] = []
    for word in words:
        option, has_value, _ = "".join(joined[-1:]).partition("=")
        if option in _PAIRS and not re.match(r"-[-A-Za-z]", word):
            joined[-1] += (_PAIRS[option] if has_value else "=") + word
        else:
            joined.append(word)
    return joined
