"""The entry point: parsing, logging and errors. Commands import what they need when they run."""

import argparse
import importlib
import importlib.util
import logging
import signal
import sys
from collections.abc import Sequence

from raysearch.errors import InputError, RunError

_COMMAND_MODULES = ("train", "evaluate", "sweep", "search", "burst", "tables")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("raysearch", description="Train, tune and evaluate gravitational-wave detectors.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _COMMAND_MODULES:
        if importlib.util.find_spec(f"raysearch.cli.{name}"):
            importlib.import_module(f"raysearch.cli.{name}").register(commands)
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
