"""The models, in CPU time on one thread."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

import raysearch
from benchmarks.speed import inputs
from benchmarks.speed.timing import Row, cpu_seconds
from raysearch.models import networks
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask

_PLAIN_KERAS = """
import sys, time, keras, numpy as np
from raysearch.runs.settings import resolve_run
run = resolve_run({"case": sys.argv[1], "preset": sys.argv[2], "model.form": "paper"})
network, batch, steps = run.model.build(run.case), int(sys.argv[3]), int(sys.argv[4])
network.compile("adam", run.model.loss())
x = np.random.default_rng(0).standard_normal((batch * steps, *run.case.shape), np.float32)
for work in (lambda: network.fit(x, np.arange(len(x)) % 2, batch, verbose=0), lambda: network.predict(x, verbose=0)):
    work(); started = time.process_time(); work(); print((time.process_time() - started) / len(x))
"""


def large_kernel() -> Iterator[Row]:
    """The paper's form. Plain Keras runs in a process of its own, with TensorFlow's own defaults."""
    environment = {key: value for key, value in os.environ.items() if key not in networks.TENSORFLOW_DEFAULTS}
    for name, preset, size, steps in (("allsky-20-short", "laptop", 128, 40), ("allsky-20", "paper", 4, 2)):
        command = [sys.executable, "-c", _PLAIN_KERAS, name, preset, str(size), str(steps)]
        fit, predict = map(float, subprocess.check_output(command, env=environment, stderr=subprocess.DEVNULL).split())
        run = resolve_run({"case": name, "preset": preset, "model.form": "paper"})
        network = run.model.build(run.case)
        WindowTask(run).compile(network, "adam")
        x, y = raysearch.noise_windows(name, size * steps), np.arange(size)[:, None] % 2
        (step,) = cpu_seconds(functools.partial(network.train_on_batch, x[:size], y), rounds=steps)
        yield Row(f"Large-kernel, {preset} size: training on a window of `{name}`", step / size, "Keras's `fit`", fit)
        (score,) = cpu_seconds(functools.partial(run.model.detector(run.case, network).score, x, 0), rounds=3)
        yield Row(f"Large-kernel, {preset} size: scoring one", score / len(x), "Keras's `predict`", predict)


def compact() -> Iterator[Row]:
    detector = raysearch.load(inputs.compact_run("allsky-20"))
    case, paper = detector.case, resolve_run({"case": "allsky-20", "preset": "paper"}).model
    large, windows = paper.detector(case, paper.build(case)), raysearch.noise_windows(case, 26)
    band = np.concatenate(windows, axis=1)
    score, slide, peer = cpu_seconds(
        lambda: detector.score(windows, 0), lambda: detector.slide(band, 0), lambda: large.score(windows[:8], 0)
    )
    against, slid = "the paper's large-kernel network", len(detector.window_starts(band.shape[1]))
    yield Row("Compact: scoring a window of `allsky-20`", score / len(windows), against, peer / 8)
    yield Row("Compact: a window while sliding over 1 Hz", slide / slid, against, peer / 8)


def editions() -> Iterator[Row]:
    """The cascade's stages beside those of its first edition, with the banks built."""
    for freq, count in ((20, 16), (100, 8), (200, 4), (500, 4), (1000, 4)):
        case = raysearch.get_case(f"allsky-{freq}")
        windows, first_bin = raysearch.noise_windows(case, count), round(freq * case.segment_duration)
        detectors = [CascadeSettings(edition=edition).detector(case) for edition in (2, 1)]
        ours, first = cpu_seconds(*(functools.partial(each.score, windows, first_bin) for each in detectors), rounds=2)
        yield Row(f"Cascade: a window of `{case.name}`", ours / count, "edition 1", first / count)
