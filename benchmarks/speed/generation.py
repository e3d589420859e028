"""Each feature's speed beside a peer or a bound, in one run: `make bench`, or name the parts to time.

Work inside this process is timed in CPU seconds on one thread. Work through Ray is timed by the clock.
"""

import argparse
import functools
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import raysearch
from raysearch import streams
from raysearch.cli.options import print_table
from raysearch.cluster.actors import limit_threads
from raysearch.cluster.engine import RayEngine
from raysearch.cw import prior
from raysearch.cw.reference import lal_windows
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.studies.skymap import SkyStudy

Row = tuple[str, float, str, float]
"""The work and its seconds, then the peer and its seconds."""


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The median CPU time of `work`, after one call that fills caches and compiles."""
    work()
    times = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return float(np.median(times))


def draw(case: raysearch.Case, n: int) -> dict[str, np.ndarray]:
    return prior.draw(case, streams.generator(0, "benchmark"), n)


def signals() -> Iterator[Row]:
    for name in ("allsky-20", "allsky-1000", "casa-200"):
        case = raysearch.get_case(name)
        lal = seconds(functools.partial(lal_windows, case, draw(case, 8))) / 8
        for n in (1, 32, 1024):
            ours = seconds(functools.partial(raysearch.signal_windows, name, draw(case, n))) / n
            yield f"a signal of {name}, {n} a call", ours, "LAL, narrowest band", lal


def noise() -> Iterator[Row]:
    rng, shape = np.random.default_rng(), raysearch.get_case("allsky-20").shape
    for n in (1, 1024):
        ours = seconds(functools.partial(raysearch.noise_windows, "allsky-20", n)) / n
        peer = seconds(functools.partial(rng.standard_normal, (n, *shape), np.float32)) / n
        yield f"a window of noise, {n} a call", ours, "NumPy standard_normal", peer


def batch() -> Iterator[Row]:
    task = WindowTask(resolve_run({"case": "allsky-20", "preset": "paper", "bank_size": 1024}))
    source, case = task.source([recipe() for recipe in task.bank_blocks()]), task.settings.case

    def plainly() -> None:
        windows = np.random.default_rng().standard_normal((256, *case.shape), np.float32)
        windows[::2] += lal_windows(case, draw(case, 128))

    yield (
        "a batch of 256, in a generator",
        seconds(lambda: source("train", 0, 256)),
        "LAL and NumPy",
        seconds(plainly, 1),
    )


_PLAIN_KERAS = """
import sys, time, keras, numpy as np
from raysearch.runs.settings import resolve_run
run = resolve_run({"case": sys.argv[1], "preset": sys.argv[2]})
network, batch, steps = run.model.build(run.case), int(sys.argv[3]), int(sys.argv[4])
network.compile("adam", run.model.loss())
x = np.random.default_rng(0).standard_normal((batch * steps, *run.case.shape), np.float32)
for work in (lambda: network.fit(x, np.arange(len(x)) % 2, batch, verbose=0), lambda: network.predict(x, verbose=0)):
    work(); started = time.process_time(); work(); print((time.process_time() - started) / len(x))
"""


def large_kernel() -> Iterator[Row]:
    """Plain Keras runs in a process of its own, with TensorFlow's own defaults."""
    for name, preset, size, steps in (("allsky-20-short", "laptop", 128, 40), ("allsky-20", "paper", 2, 2)):
        environment = {key: value for key, value in os.environ.items() if key != "TF_ENABLE_ONEDNN_OPTS"}
        command = [sys.executable, "-c", _PLAIN_KERAS, name, preset, str(size), str(steps)]
        fit, predict = map(float, subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL).split())
        run = resolve_run({"case": name, "preset": preset})
        network = run.model.build(run.case)
        WindowTask(run).compile(network, "adam")
        x, y = raysearch.noise_windows(name, size * steps), np.arange(size)[:, None] % 2
        step = seconds(functools.partial(network.train_on_batch, x[:size], y), steps) / size
        yield f"training on a window of {name}", step, "Keras fit", fit
        score = seconds(functools.partial(run.model.detector(run.case, network).score, x, 0)) / len(x)
        yield f"scoring a window of {name}", score, "Keras predict", predict


def through_ray() -> Iterator[Row]:
    """Training and a sky map on the short case, with start-up left out."""
    run = resolve_run({"case": "allsky-20-short", "training": {"epochs": 2, "steps_per_epoch": 250}})
    with tempfile.TemporaryDirectory() as scratch, RayEngine() as engine:
        folders, histories = [Folder(Path(scratch, name)) for name in ("ray", "local")], []
        for where, folder in zip((engine, LocalEngine()), folders, strict=True):
            where.train(WindowTask(run), folder)
            histories.append({key: column[-1] for key, column in folder.read_table("history.parquet").items()})
        ray, local = histories
        in_memory = (1 - local["wait_fraction"]) / local["examples_per_second"]
        label = f"training through Ray (waits {ray['wait_fraction']:.1%})"
        yield label, 1 / ray["examples_per_second"], "the same steps without their data", in_memory

        study, spent = SkyStudy(run.case, 0, 0), []
        for engine.workers in (1, 2):
            with engine.pool(lambda: run.model.detector(run.case, run.model.load(folders[0]))) as pool:
                study.measure(180, 16, 200, pool, folders[0] / f"warm-{engine.workers}")
                started = time.perf_counter()
                study.measure(180, 1024, 200, pool, folders[0] / f"map-{engine.workers}")
                spent.append((time.perf_counter() - started) / (1024 * 200))
        yield "a sky-map injection, two workers", spent[1], "one worker", spent[0]
        detector, size = run.model.detector(run.case, run.model.load(folders[0])), 2048

        def bare() -> None:
            windows = raysearch.signal_windows(run.case, draw(run.case, size)) + raysearch.noise_windows(run.case, size)
            detector.score(windows, 0)

        yield "a sky-map injection, one worker", spent[0], "bare generation and scoring", seconds(bare) / size


PARTS = {part.__name__: part for part in (signals, noise, batch, large_kernel, through_ray)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or PARTS
    limit_threads(1)
    networks.import_keras()
    rows = [
        (work, 1e3 * ours, peer, 1e3 * theirs, f"{theirs / ours:.{max(0, 2 - int(math.log10(1 + theirs / ours)))}f}x")
        for name in names
        for work, ours, peer, theirs in PARTS[name]()
    ]
    print_table(dict(zip(("Work", "ms", "Against", "Its ms", "Speed"), zip(*rows, strict=True), strict=True)))


if __name__ == "__main__":
    main()
