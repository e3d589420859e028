"""The three models and a search on a GPU, by the clock. Once the geometry is cached, it needs no Ray or LAL.

python -m benchmarks.gpu [PART ...]
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import raysearch
from benchmarks.months.data import START
from benchmarks.speed.timing import HEADER, Row, in_turns
from raysearch import parallel, threads
from raysearch.cw.constants import DAY
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import RunSettings, resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.search.semicoherent.cells import CellSearch
from raysearch.search.semicoherent.job import PlannedJob
from raysearch.search.semicoherent.planner import Planner, Region
from raysearch.search.semicoherent.space import Space
from raysearch.search.semicoherent.worker import KEPT, RegionWorker
from raysearch.search.settings import SearchSettings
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
    for name, count in (("allsky-20", 2048), ("allsky-1000", 256)):
        case, few = raysearch.get_case(name), count // 64
        windows, first_bin = raysearch.noise_windows(case, count), round(case.freq[0] * case.segment_duration)
        on_gpu, on_core = in_turns(
            functools.partial(CascadeSettings(backend="jax").detector(case).score, windows, first_bin),
            functools.partial(CascadeSettings().detector(case).score, windows[:few], first_bin),
            rounds=3,
        )
        yield Row(f"Cascade: a window of `{name}` with `backend: jax`", on_gpu / count, "one core", on_core / few)


def months() -> Iterator[Row]:
    """The whole sky at 100 Hz in half a year of noise. A core gets a few of the batches, spread over the same cells."""
    band, span = (100.0, 100.05), 183 * DAY
    case = raysearch.Case(start=START, span=span, segment_duration=span, freq=band, f1dot=(-1e-10, 0), depth=1)
    for budget in (600, 60_000):
        plan = Planner(Space(case), band, 1.0, None, None, None).plan(budget)
        region, tiles, works = plan.regions[0], [], []
        for backend, count in (("jax", 96), ("numba", 6)):
            settings = SearchSettings(sfts="none", backend=backend)
            worker = RegionWorker(PlannedJob(settings, [], band, [], START, None, {}, plan))
            batches = [region.batch((2 * n + 1) * region.batches // (2 * count)) for n in range(count)]
            noise = worker.noise(0, 0)
            tiles.append(sum(map(len, batches)))
            works.append(functools.partial(first_stage, worker.first_stage(region.design, noise), region, batches))
            works.append(functools.partial(worker.climbed, 0, noise, batches, 1.0, KEPT))
        seconds = np.reshape(in_turns(*works, rounds=2), (2, 2)) / np.array(tiles)[:, None]
        for work, (on_gpu, on_core) in zip(("its sums", "with the ladder"), seconds.T, strict=True):
            yield Row(f"A tile of a search with a budget of {budget:,} s: {work}", on_gpu, "one core", on_core)


def first_stage(search: CellSearch, region: Region, batches: list[range]) -> None:
    places = [list(map(region.place, tiles)) for tiles in batches]
    list(parallel.in_threads(search.search_all, places, search.threads))


def main() -> None:
    parts = {part.__name__: part for part in (large_kernel, compact, cascade, months)}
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
        with threads.one_for_blas():
            for row in parts[name]():
                print(row, flush=True)


if __name__ == "__main__":
    main()
