"""Each feature on a small and a large input, as a command and as a Ray job, beside Python with all imports done."""

import contextlib
import functools
import secrets
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed import inputs
from benchmarks.speed.timing import BIN, USERS_ENVIRONMENT, Row, in_process, seconds
from raysearch.cluster import session

SILENT: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _commands(large: bool) -> dict[str, list[Any]]:
    """A large input is ten times the small one, or more."""
    run, bursts, size = inputs.compact_run("allsky-20-short"), inputs.burst_run(), 10 if large else 1
    training = ["--case", "allsky-20-short", *inputs.FEW_STEPS, *inputs.FEW_SAMPLES]
    burst_steps = [f"{network}_training.steps_per_epoch={50 * size}" for network in ("gan", "cnn", "coherent")]
    return {
        "train": [*training, f"training.steps_per_epoch={600 if large else 20}"],
        "evaluate": [run, "--seed", 1, "--set", f"signals={256 * size**2}"],
        "skymap": [run, "--positions", 48 * size, "--injections", 50],
        "sweep": [*training, f"training.steps_per_epoch={20 * size}", "--trials", 2],
        "search": ["--sfts", inputs.sfts(2), "--band", f"50:{50 + size / 10}"],
        "burst train": [*inputs.SMALL_BURST_STUDY, *burst_steps],
        "burst generate": [bursts, "--count", 200 * size**2],
        "burst scan": ["--strain", *inputs.strain(2048 * size)],
    }


def interfaces() -> Iterator[Row]:
    commands = {(name, size): more for size in ("small", "large") for name, more in _commands(size == "large").items()}

    def each(launch: Any) -> list[float]:
        return [
            seconds(functools.partial(launch, *name.split(), *map(str, more), "--out", tempfile.mkdtemp(dir=".")))
            for (name, _), more in commands.items()
        ]

    python = each(in_process)
    command = each(functools.partial(_run, USERS_ENVIRONMENT, BIN / "raysearch"))
    with _ray_head() as environment:
        job = each(functools.partial(_run, environment, BIN / "ray", "job", "submit", "--", BIN / "raysearch"))
    for (name, size), bound, *times in zip(commands, python, command, job, strict=True):
        for interface, spent in zip(("the command", "a Ray job"), times, strict=True):
            yield Row(f"A {size} `{name}` as {interface}", spent, "Python", bound)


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
