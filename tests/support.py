"""Settings and process handling that several test files share."""

import contextlib
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

from raysearch import layers
from raysearch.cli.main import main
from raysearch.cluster import session
from raysearch.formats.folder import Folder
from raysearch.models import networks

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
CAPTURED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}

TINY = {
    "case": {"base": "allsky-20-short", "depth": 6},
    "model": {
        "form": "paper",
        "width": 1 / 32,
        "stem_width": 1 / 8,
        "kernel_widths": [4, 8],
        "second_kernel_widths": [4],
    },
    "bank_size": 256,
    "training": {"epochs": 4, "steps_per_epoch": 40, "batch_size": 32, "learning_rate": 0.003},
    "validation": {"signals": 256, "noise": 1024},
    "evaluation": {"signals": 512, "curve_signals": 128, "noise_band": 8},
}
QUICK = {
    "case": {"base": "allsky-20-short", "depth": 6},
    "bank_size": 16,
    "training": {"epochs": 2, "steps_per_epoch": 2, "batch_size": 8},
    "validation": {"signals": 16, "noise": 1024},
    "evaluation": {"signals": 64, "curve_signals": 16, "noise_band": 3},
    "engine": "local",
    "tracking": False,
}
"""Keywords of `raysearch.train` for tests of anything but learning."""
TINY_BURST = {
    "waveforms": 1000,
    "gan.width": 32,
    "gan_training.epochs": 2,
    "gan_training.steps_per_epoch": 150,
    "gan_training.learning_rate": 0.005,
    "quality.validation": 10,
    "quality.test": 10,
    **{f"examples.{split}": 1000 for split in ("train", "validation", "test")},
    "cnn_training.epochs": 1,
    "cnn_training.steps_per_epoch": 2,
    "coherent_waveforms": 1000,
    "coherent_training.epochs": 1,
    "coherent_training.steps_per_epoch": 2,
    "coherent_training.validation_examples": 0,
    "false_alarm": 0.02,
}


def assignments(settings):
    """Options that set `settings` one by one."""
    return ["--set", *(f"{key}={json.dumps(value)}" for key, value in layers.flatten(settings).items())]


def train_bursts(folder, *more):
    return main(
        ["burst", "train", "--engine", "local", "--no-tracking", "--out", str(folder), *assignments(TINY_BURST), *more]
    )


def documented(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def confined(home):
    """An environment in which Ray and MLflow neither listen nor connect beyond loopback."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    own = {"RAY_worker_niceness": "0"}  # or the other tests starve its workers
    own |= {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),  # Matplotlib's list of fonts takes seconds to make
        "RAYSEARCH_CACHE": str(Path.home() / ".cache/raysearch"),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    return os.environ | session.DEFAULTS | session.LOOPBACK | own | keys | {"AWS_EC2_METADATA_DISABLED": "true"}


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
    return started(BIN / "raysearch", *arguments, **CAPTURED, **options)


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
        time.sleep(0.1)
    return value


def assert_all_end(processes):
    psutil.wait_procs(processes, timeout=60)
    assert not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def assert_on_loopback(process):
    """No socket of a process or its descendants listens or connects beyond loopback."""
    seen = []
    for member in [psutil.Process(process.pid), *descendants(process)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            seen += [end for link in member.net_connections() for end in (link.laddr, link.raddr) if end]
    assert len(seen) > 10
    assert not [end for end in seen if not end.ip.removeprefix("::ffff:").startswith(("127.", "::1"))]


def history(folder):
    """The rows of the finished epochs."""
    table = Folder(folder).read_table("history.parquet") if Folder(folder).has("history.parquet") else {}
    return list(zip(*(table.get(key, ()) for key in ("loss", "seconds")), strict=True))


def weights(folder):
    return np.concatenate([weight.ravel() for weight in networks.load(Folder(folder)).get_weights()])


def linear_network(case, units=4):
    """The quickest network to train."""
    import keras

    layers = [keras.layers.Flatten(), keras.layers.Dense(units), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input(case.shape), *layers])
