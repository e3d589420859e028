"""What Ray costs: work through it by the clock, beside the same work done bare."""

import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import raysearch
from benchmarks.search import for_windows
from benchmarks.speed import inputs
from benchmarks.speed.generation import draw
from benchmarks.speed.timing import BIN, USERS_ENVIRONMENT, Row, cpu_seconds, in_turns, seconds
from raysearch.cluster import session
from raysearch.cluster.actors import ActorPool
from raysearch.cluster.capacity import TrainerLayout
from raysearch.cluster.engine import RayEngine
from raysearch.cluster.feeding import block_store
from raysearch.cluster.training import fit
from raysearch.formats.folder import Folder
from raysearch.parallel import Shards
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.search.windows.study import WindowStudy
from raysearch.search.windows.worker import Loaded, WindowSearcher
from raysearch.studies.sensitivity import SensitivityStudy
from raysearch.studies.skymap import SkyStudy
from raysearch.training.loop import HISTORY_FILE, PROGRESS_FILE
from tests.lal_reference import lal_windows

TRANSPORTS = ("float32", "float16", "signals")


def fresh() -> Folder:
    return Folder(tempfile.mkdtemp(dir="."))


def no_shards() -> Shards:
    return Shards(fresh(), "")


def batches() -> Iterator[Row]:
    """From one generator to tensors in the trainer's process."""
    import keras

    case = raysearch.get_case("allsky-20")

    def plainly() -> None:
        windows = np.random.default_rng().standard_normal((256, *case.shape), np.float32)
        windows[::2] += lal_windows(case, draw(case, 128))

    (peer,) = cpu_seconds(plainly, rounds=1)
    with RayEngine(1) as engine:
        for transport in TRANSPORTS:
            run = {"case": case, "preset": "paper", "bank_size": 1024, "transport": transport}
            task = WindowTask(resolve_run(run))
            with engine.pool(lambda task=task: task.source([task.bank_blocks()[0]()])) as pool:
                times = []
                for batch in pool.map(lambda source, step: source("train", 256 * step, 256), range(24)):
                    keras.tree.map_structure(keras.ops.convert_to_tensor, batch)
                    times.append(time.perf_counter())
            label = f"A batch of 256 windows, sent as `{transport}` ({sum(part.nbytes for part in batch) / 1e6:.0f} MB)"
            yield Row(label, np.diff(times[8:]).mean(), "LAL and NumPy", peer)


def training() -> Iterator[Row]:
    """The trainer and its generator have a core each. Each transport's bound is timed just before it."""
    run = {"case": "allsky-20-short", "training": {"epochs": 2, "steps_per_epoch": 120}, "validation.signals": 0}
    run |= {"training.validation_examples": 128, "bank_size": 1024, "model.form": "paper"}

    def last_epoch(train: Any, transport: str) -> dict[str, float]:
        train(WindowTask(resolve_run(run, {"transport": transport})), folder := fresh())
        return {key: column[-1] for key, column in folder.read_table(HISTORY_FILE).items()}

    with session.connect(), block_store() as store:
        for transport in ("float32", "signals"):
            local = last_epoch(LocalEngine().train, "float32")
            in_memory = (1 - local["wait_fraction"]) / local["examples_per_second"]
            ray = last_epoch(functools.partial(fit, layout=TrainerLayout(1, 1, 0, 1, 1), store=store), transport)
            label = f"An example through Ray Train, sent as `{transport}`; the trainer waits {ray['wait_fraction']:.1%}"
            yield Row(label, 1 / ray["examples_per_second"], "the same steps on data in memory", in_memory)


def studies() -> Iterator[Row]:
    """The compact network on allsky-20, with the workers already started."""
    run = Path(inputs.compact_run("allsky-20")).absolute()
    detector = raysearch.load(run)
    case, sky = detector.case, SkyStudy(detector.case, detector.threshold, 0)

    def bare() -> None:
        for _ in range(4):
            detector.score(raysearch.signal_windows(case, draw(case, 32)) + raysearch.noise_windows(case, 32), 0)

    load = functools.partial(raysearch.load, run)
    with (
        RayEngine(1) as engine,
        engine.pool(load) as one,
        contextlib.closing(ActorPool(load, 2, cpus=0, ahead=16)) as two,
    ):
        bound, evaluated, *mapped = in_turns(
            bare,
            lambda: SensitivityStudy(case, 0, 0.01, 3, one, no_shards()).signals(256),
            *(lambda pool=pool: sky.measure(65, 2, 200, pool, no_shards()) for pool in (one, two)),
            rounds=3,
        )
    yield Row(
        "An injection of an evaluation, on one Ray worker", evaluated / 256, "bare generation and scoring", bound / 128
    )
    yield Row("An injection of a sky map, on one Ray worker", mapped[0] / 400, "the same", bound / 128)
    yield Row("An injection of a sky map, on two", mapped[1] / 400, "one", mapped[0] / 400)


def search() -> Iterator[Row]:
    """With the banks built. Checking, reading and converting the files count, and so does the simulated noise."""
    pattern = str(Path(inputs.sfts(10)).absolute())
    started = time.perf_counter()
    job = for_windows(pattern, 50, 51)
    checking = time.perf_counter() - started

    loaded, found = Loaded(job, 0), []
    windows = raysearch.noise_windows(loaded.case, 150)
    with RayEngine(1) as engine, engine.pool(lambda: WindowSearcher(job)) as pool:
        spent, bare = in_turns(
            lambda: found.append(WindowStudy(job, pool, no_shards()).scan()),
            lambda: loaded.model.score(windows, loaded.cell.bins.start),
            rounds=3,
        )
    spent += checking + found[0].seconds["reading_seconds"]
    count = found[0].background.windows + sum(cell.windows for cell in job.cells)
    yield Row("A window of a search over 1 Hz and 10 days of SFTs", spent / count, "the cascade's `score`", bare / 150)


def first_step() -> Iterator[Row]:
    start_ray = "import tensorflow; from raysearch.cluster import session\nwith session.connect(): print(flush=True)"
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    plain = USERS_ENVIRONMENT | {"RAY_prestart_worker_first_driver": "1"}  # Ray's own default

    def bound() -> float:
        with subprocess.Popen([sys.executable, "-c", start_ray], env=plain, **streams) as process:
            return seconds(process.stdout.readline)

    def ours() -> float:
        out, started = fresh(), time.perf_counter()
        with subprocess.Popen([BIN / "raysearch", "train", "--out", str(out)], env=USERS_ENVIRONMENT, **streams) as job:
            while not out.has(PROGRESS_FILE) and job.poll() is None:
                time.sleep(0.05)
            job.terminate()
            return time.perf_counter() - started

    yield Row("`raysearch train` up to its first step", ours(), "importing TensorFlow, and `ray.init`", bound())
