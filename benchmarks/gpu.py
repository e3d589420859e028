"""The three models on a GPU, by the clock, with the local engine. It needs no Ray or LAL once the geometry is cached.

python -m benchmarks.gpu [PART ...]
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import raysearch
from benchmarks.speed.timing import HEADER, Row, in_turns
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import RunSettings, resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.training import loop

CASE = raysearch.get_case("allsky-20")
WINDOWS = 4096


def short_run(model: str, preset: str, steps: int, **more: Any) -> RunSettings:
    sizes = {"training.epochs": 2, "training.steps_per_epoch": steps, "training.validation_examples": 32}
    return resolve_run(
        {"case": CASE, "model": model, "preset": preset, "bank_size": 1024, "validation.signals": 0}, sizes, more
    )


def trained(run: RunSettings, train: Callable[[WindowTask, Folder], None]) -> tuple[float, float, Any]:
    """The last epoch's seconds a window and share of waiting, and the network."""
    with tempfile.TemporaryDirectory() as scratch:
        train(WindowTask(run), folder := Folder(scratch))
        history = folder.read_table(loop.HISTORY_FILE)
        return 1 / history["examples_per_second"][-1], history["wait_fraction"][-1], run.model.load(folder)


def from_memory(task: WindowTask, folder: Folder) -> None:
    source = task.source([recipe() for recipe in task.bank_blocks()])
    held = functools.cache(lambda count: source("train", 0, count))
    loop.train(task, folder, lambda requests: (held(count) for *_, count in requests), loop.Worker())


def large_kernel() -> Iterator[Row]:
    """Plain Keras takes the same arrays in float32, with the faster of two choices of its options."""
    run, windows = short_run("large-kernel", "paper", 60, transport="float32"), raysearch.noise_windows(CASE, WINDOWS)
    plain = networks.import_keras().models.clone_model(run.model.build(CASE))  # the layers, without our folding
    labels, batch = np.arange(WINDOWS) % 2, run.training.batch_size
    plain.compile("adam", run.model.loss())
    fits = (functools.partial(plain.fit, windows, labels, batch, verbose=0, shuffle=mix) for mix in (True, False))
    fit = min(in_turns(*fits, rounds=3)) / WINDOWS
    step, _, network = trained(run, from_memory)
    yield Row("Large-kernel: training on a window held in memory", step, "Keras's `fit`", fit)

    predictions = (functools.partial(plain.predict, windows, size, verbose=0) for size in (32, batch))
    score, *predict = in_turns(
        functools.partial(run.model.detector(CASE, network).score, windows, 0), *predictions, rounds=3
    )
    yield Row("Large-kernel: scoring one", score / WINDOWS, "Keras's `predict`", min(predict) / WINDOWS)
    for transport in ("float32", "float16", "signals"):
        spent, waiting, _ = trained(short_run("large-kernel", "paper", 60, transport=transport), LocalEngine().train)
        label = f"Large-kernel: training on a fresh one, sent as `{transport}`; the trainer waits {waiting:.1%}"
        yield Row(label, spent, "one held in memory", step)


def compact() -> Iterator[Row]:
    """At the laptop preset's size. It trains on crops."""
    runs = [short_run("compact", "laptop", 300, transport=transport) for transport in ("float32", "signals")]
    (dense, _, network), (sparse, _, _) = (trained(run, LocalEngine().train) for run in runs)
    yield Row("Compact: training on a fresh crop, sent as `signals`", sparse, "as `float32`", dense)
    detector, windows = runs[0].model.detector(CASE, network), raysearch.noise_windows(CASE, WINDOWS)
    score, transfer = in_turns(
        lambda: detector.score(windows, 0), lambda: float(networks.to_device(windows)[-1, 0, 0, 0]), rounds=3
    )
    yield Row("Compact: scoring a window", score / WINDOWS, "copying it to the GPU in one call", transfer / WINDOWS)


def cascade() -> Iterator[Row]:
    """Without the ranking network, and with the banks built."""
    for case in map(raysearch.get_case, ("allsky-20", "allsky-1000")):
        windows, first_bin = raysearch.noise_windows(case, 8), round(case.freq[0] * case.segment_duration)
        detectors = (CascadeSettings(backend=backend).detector(case) for backend in ("jax", "numba"))
        on_gpu, on_core = in_turns(*(functools.partial(each.score, windows, first_bin) for each in detectors), rounds=3)
        yield Row(f"Cascade: a window of `{case.name}` with `backend: jax`", on_gpu / 8, "`numba`", on_core / 8)


def main() -> None:
    parts = {part.__name__: part for part in (large_kernel, compact, cascade)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    if not networks.has_gpu():
        print("Keras sees no GPU, so there are no GPU figures.")
        return
    print(HEADER)
    for name in chosen:
        for row in parts[name]():
            print(row, flush=True)


if __name__ == "__main__":
    main()
