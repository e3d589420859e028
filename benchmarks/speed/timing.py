"""Clocks, and the rows of the table."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from raysearch.cli.main import main

BIN = Path(sys.executable).parent
HEADER = "| Work | Ours | Against | Theirs | Theirs / ours |\n|---|---|---|---|---|"
USERS_ENVIRONMENT = dict(os.environ)  # from before the benchmark limits its own threads


class Row(NamedTuple):
    work: str
    ours: float
    against: str
    theirs: float
    unit: str = "s"

    def __str__(self) -> str:
        scale, unit = (1e3, "ms") if self.unit == "s" and self.ours < 1 else (1, self.unit)
        ours, theirs = (f"{_rounded(scale * value)} {unit}" for value in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.against} | {theirs} | {_rounded(self.theirs / self.ours)} |"


def _rounded(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def seconds(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def in_turns(*works: Callable[[], Any], rounds: int, clock: Callable[[], float] = time.perf_counter) -> list[float]:
    """The median time of each. They take turns, so that all meet the same load; a first round warms up."""
    times = [[seconds(work, clock) for work in works] for _ in range(1 + rounds)]
    return np.median(times[1:], axis=0).tolist()


def cpu_seconds(*works: Callable[[], Any], rounds: int = 5) -> list[float]:
    return in_turns(*works, rounds=rounds, clock=time.process_time)


def in_process(*command: Any) -> None:
    """A raysearch command on the local engine, without its output."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        status = main([*map(str, command), "--engine", "local"])
    if status:
        raise RuntimeError(errors.getvalue())
