"""The entry point: parsing, logging and errors. Commands import what they need when they run."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from raysearch.cli import burst, evaluate, search, sweep, tables, train
from raysearch.errors import InputError, RunError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("raysearch", description="Train, tune and evaluate gravitational-wave detectors.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (train, evaluate, sweep, search, burst, tables):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    log = logging.getLogger("raysearch")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stdout)], False
    log.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        arguments.command(arguments)
    except (InputError, RunError, OSError) as error:
        print(f"raysearch: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("\nraysearch: interrupted. Repeat the command with the same --out to resume.", file=sys.stderr)
        return 130
    return 0
