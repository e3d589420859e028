"""The entry point: parsing and errors. Commands import what they need when they run."""

import argparse
import signal
import sys
from collections.abc import Sequence

from raysearch import imports
from raysearch.cli import burst, evaluate, follow_up, search, tables, train
from raysearch.errors import InputError, RunError, interruptible
from raysearch.version import __version__


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("raysearch", description="Train, tune and evaluate gravitational-wave detectors.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, evaluate, search, follow_up, burst, tables):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(search.with_pairs_joined(sys.argv[1:] if argv is None else argv))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    imports.collect_rarely()
    try:
        with interruptible():
            arguments.command(arguments)
    except (InputError, RunError, OSError) as error:
        print(f"raysearch: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nraysearch: interrupted. Repeat the command with the same --out to resume.", file=sys.stderr)
        return 130
    return 0
