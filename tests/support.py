"""Settings and process handling that several test files share."""

import contextlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from raysearch.formats.folder import Folder
from raysearch.models import networks

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent

TINY = {
    "case": {"base": "allsky-20-short", "depth": 6},
    "model": {"width": 1 / 32, "stem_width": 1 / 8, "kernel_widths": [4, 8], "second_kernel_widths": [4]},
    "bank_size": 256,
    "training": {"epochs": 4, "steps_per_epoch": 40, "batch_size": 32, "learning_rate": 0.003},
    "validation": {"signals": 256, "noise": 1024},
    "evaluation": {"signals": 512, "curve_signals": 128, "noise_band": 8},
}


def config(directory, settings=TINY):
    """Options that load `settings` from a file."""
    (path := directory / "config.yaml").write_text(json.dumps(settings))
    return ["--config", str(path)]


@contextlib.contextmanager
def started(*command, **options):
    """A process that is gone after the block, with all that it started."""
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        kill_with_descendants(process)


def kill_with_descendants(process):
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *descendants(process)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


def raysearch(*arguments, **options):
    """The command as a process, whose output `finish` returns."""
    return started(
        BIN / "raysearch", *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process, status=0):
    output = process.communicate(timeout=900)[0]
    assert process.returncode == status, output
    return output


def run(*arguments, status=0, **options):
    with raysearch(*arguments, **options) as process:
        return finish(process, status)


def descendants(process, title=""):
    """Living descendants whose command line starts with `title`."""
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [child] if " ".join(child.cmdline()).startswith(title) else []
    return found


def wait_for(condition, process=None, seconds=400):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        assert process is None or process.poll() is None, process.communicate()[0]
        time.sleep(0.05)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def sockets_beyond_loopback(process):
    """(All sockets seen, those that listen or connect beyond loopback) of a process and its descendants."""
    seen = []
    for member in [psutil.Process(process.pid), *descendants(process)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            seen += [end for link in member.net_connections() for end in (link.laddr, link.raddr) if end]
    return seen, [end for end in seen if not end.ip.removeprefix("::ffff:").startswith(("127.", "::1"))]


def weights(folder):
    return np.concatenate([weight.ravel() for weight in networks.load(Folder(folder)).get_weights()])
