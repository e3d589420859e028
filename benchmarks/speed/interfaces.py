"""Each feature on a small and a large input, as a command and as a Ray job, beside Python with all imports done."""

import contextlib
import functools
import importlib
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.speed.jobs import JOBS, Command
from benchmarks.speed.timing import BIN, USERS_ENVIRONMENT, Row, in_process, seconds
from raysearch.cluster import session

SILENT: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def interfaces(names: Sequence[str], sizes: Sequence[str]) -> Iterator[Row]:
    for package in ("healpy", "matplotlib.figure", "mlflow", "numba", "scipy.stats"):
        importlib.import_module(package)
    with _ray_head() as environment:
        others = {
            "the command": functools.partial(_run, USERS_ENVIRONMENT, BIN / "raysearch"),
            "a Ray job": functools.partial(_run, environment, BIN / "ray", "job", "submit", "--", BIN / "raysearch"),
        }
        for name in names:
            for size in filter(JOBS[name].__contains__, sizes):
                command, label = JOBS[name][size](), f"A {size} `{name}`"
                python = _timed(in_process, command)
                for interface, launch in others.items():
                    yield Row(f"{label} as {interface}", _timed(launch, command), "Python", python)


def _timed(launch: Callable[..., None], command: Command) -> float:
    return seconds(functools.partial(launch, *map(str, command), "--out", tempfile.mkdtemp(dir=".")))


def _run(environment: dict[str, str], *command: Any) -> None:
    subprocess.run(command, env=environment, check=True, **SILENT)


@contextlib.contextmanager
def _ray_head() -> Iterator[dict[str, str]]:
    """A head on loopback only, and the environment from which to submit to it."""
    home = Path(tempfile.mkdtemp(dir=".")).absolute()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # see cluster/session.py
    environment = USERS_ENVIRONMENT | session.DEFAULTS | session.LOOPBACK
    environment |= {"HOME": str(home), "RAY_AUTH_TOKEN": secrets.token_hex(16)}
    ports = {name: _free_port() for name in ("port", "dashboard-port", "dashboard-agent-listen-port")}
    start = [BIN / "ray", "start", "--head", "--block", *(f"--{name}={port}" for name, port in ports.items())]
    with subprocess.Popen(start, env=environment, **SILENT) as head:
        try:
            environment |= {"RAY_ADDRESS": f"http://127.0.0.1:{ports['dashboard-port']}"}
            first_job = [BIN / "ray", "job", "submit", "--", "true"]
            while subprocess.run(first_job, env=environment, **SILENT).returncode and head.poll() is None:
                time.sleep(1)
            yield environment
        finally:
            head.terminate()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
