"""The training loop of every network, on any engine and back end."""

import collections
import contextlib
import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch import parallel, streams
from raysearch.errors import RunError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.training import checkpoint
from raysearch.training.background import LatestWriter
from raysearch.training.task import Batch, Feed, Request, Task

HISTORY_FILE = "history.parquet"
PROGRESS_FILE = ".progress.json"
STOP_FILE = ".stop"  # asks the loop to end after the epoch in hand

Step = Callable[[Iterable[Batch]], dict[str, float]]
"""Takes one step of the optimiser on this worker's micro-batches, and gives the mean loss and metrics."""


@dataclass(frozen=True)
class Worker:
    """This process's place among the trainers."""

    rank: int = 0
    count: int = 1
    strategy: Any = None  # TensorFlow's, if there are several workers
    broadcast: Callable[[Any], Any] = lambda value: value  # gives every worker rank 0's value
    report: Callable[[dict[str, float]], None] = lambda row: None  # called by all after each epoch


def train(task: Task, folder: Folder, feed: Feed, worker: Worker) -> None:
    """Train, or resume, until the last epoch or a plateau; leave the best network in `folder`."""
    settings, leads = task.training, worker.rank == 0
    passes = settings.passes(worker.count)
    accumulated = 1 if worker.strategy else passes  # by the optimiser; DistributedStep does its own
    model = _build(task, accumulated)
    record = checkpoint.restore(folder, model, accumulated * settings.steps_per_epoch, task.made_from)
    step = _step_function(model, worker, passes)
    epochs_done = len(record.history)
    batches = _received(task, feed(_requests(task, worker, epochs_done * settings.steps_per_epoch)))
    with LatestWriter() as checkpoints, _noting_progress(folder, leads) as note_step:

        def after_step(steps_done: int) -> None:
            note_step(steps_done)
            checkpoints.check()

        while not worker.broadcast(leads and (_finished(task, record) or folder.has(STOP_FILE))):
            row = _train_epoch(task, model, step, batches, passes, epochs_done, after_step)
            epochs_done += 1
            if leads:
                _close_epoch(task, model, feed, record, row)
                state = checkpoint.snapshot(model, record, task.made_from)
                checkpoints.submit(functools.partial(_store_epoch, folder, state, _history(record)))
                del state
            worker.report(row)
    if leads:
        folder.write_table(HISTORY_FILE, _history(record))  # an earlier attempt may have ended before it
        model.set_weights(record.best_weights)
        model.compiled, model.optimizer = False, None  # the saved network needs no optimiser
        folder.write_bytes(networks.MODEL_FILE, networks.to_bytes(model))


def progress_interval(folder: Folder) -> float:
    """Seconds between notes of the step reached. An object store charges for each request."""
    return 1 if folder.is_local else 10


@contextlib.contextmanager
def _noting_progress(folder: Folder, writes: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call after each step. If `writes`, a thread notes the latest in `folder`."""
    latest: collections.deque[int] = collections.deque(maxlen=1)

    def note(stop: threading.Event) -> None:
        stopping, pause = False, 0.05  # the first step is noted soon
        while not stopping:
            stopping = stop.wait(pause)
            if latest:
                pause = progress_interval(folder)
                with contextlib.suppress(OSError):  # only a progress bar reads it
                    folder.write_json(PROGRESS_FILE, {"step": latest.pop()})

    with parallel.in_background(note) if writes else contextlib.nullcontext():
        yield latest.append


def _store_epoch(folder: Folder, state: dict[str, Any], history: dict[str, list[Any]]) -> None:
    """The checkpoint first, so that the history never shows an epoch that a restart would repeat."""
    checkpoint.save(folder, state)
    folder.write_table(HISTORY_FILE, history)


def _build(task: Task, passes: int) -> Any:
    keras, settings = networks.import_keras(), task.training
    from raysearch.training import optimizers

    automatic = "mixed_bfloat16" if networks.has_gpu() else "float32"
    callers_policy = keras.config.dtype_policy()
    keras.utils.set_random_seed(int(streams.generator(task.seed, "weights").integers(2**31)))
    try:
        keras.config.set_dtype_policy(automatic if settings.precision == "auto" else settings.precision)
        model = task.build()
        keras.config.set_dtype_policy("float32")  # for the loss and the metrics
        optimizer = optimizers.create(settings, passes, model.trainable_variables)
        task.compile(model, optimizer)
    finally:
        keras.config.set_dtype_policy(callers_policy)
    model.optimizer.build(model.trainable_variables)
    return model


def _step_function(model: Any, worker: Worker, passes: int) -> Step:
    if worker.strategy:
        from raysearch.training.distributed import DistributedStep

        return DistributedStep(model, worker.strategy, passes, worker.rank)

    def step(batches: Iterable[Batch]) -> dict[str, float]:
        rows = [model.train_on_batch(*batch, return_dict=True) for batch in batches]
        return {key: sum(float(row[key]) for row in rows) / passes for key in rows[0]}

    return step


def _received(task: Task, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Inputs and targets. The next ones travel to a GPU while it works."""
    receive = task.receiver()
    if not networks.has_gpu():
        return map(receive, batches)
    return parallel.in_threads(lambda batch: tuple(map(networks.to_device, receive(batch))), batches, threads=2)


def _requests(task: Task, worker: Worker, first_step: int) -> Iterator[Request]:
    """This worker's micro-batches. A step has the same examples for any number of workers."""
    batch = task.training.batch_size
    share = batch // worker.count
    size = share // task.training.passes(worker.count)
    for step in range(first_step, task.training.steps):
        for offset in range(0, share, size):
            yield "train", step * batch + worker.rank * share + offset, size


def _train_epoch(
    task: Task,
    model: Any,
    step: Step,
    batches: Iterator[Batch],
    passes: int,
    epochs_done: int,
    after_step: Callable[[int], None],
) -> dict[str, float]:
    settings = task.training
    sums: dict[str, float] = collections.defaultdict(float)
    started, waited, rate = time.perf_counter(), 0.0, math.nan
    batch: Batch = ()

    def micro_batches() -> Iterator[Batch]:
        nonlocal waited, batch
        for _ in range(passes):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            yield batch

    for index in range(epochs_done * settings.steps_per_epoch, (epochs_done + 1) * settings.steps_per_epoch):
        if rate != settings.rate(index):
            model.optimizer.learning_rate = rate = settings.rate(index)
        for key, value in step(micro_batches()).items():
            sums[key] += value
        if not math.isfinite(sums["loss"]):
            cause = "the learning rate may be too high" if np.isfinite(batch[0]).all() else "so are its inputs"
            raise RunError(f"the loss is not finite at step {index + 1} (rate {rate:.3g}): {cause}")
        after_step(index + 1)
    seconds = time.perf_counter() - started
    return {
        "epoch": epochs_done + 1,
        **{key: total / settings.steps_per_epoch for key, total in sums.items()},
        "examples_per_second": settings.steps_per_epoch * settings.batch_size / seconds,
        "wait_fraction": waited / seconds,
        "seconds": seconds,
    }


def _close_epoch(task: Task, model: Any, feed: Feed, record: checkpoint.Record, row: dict[str, float]) -> None:
    """Validate, complete the epoch's row, and keep the weights if they are the best so far."""
    started = time.perf_counter()
    size = task.training.micro_batch or task.training.batch_size

    def fetch(split: str, count: int) -> Iterator[Batch]:
        return feed((split, start, min(size, count - start)) for start in range(0, count, size))

    if count := task.training.validation_examples:
        losses = (len(x) * model.test_on_batch(x, y, return_dict=True)["loss"] for x, y in fetch("validation", count))
        row["val_loss"] = float(sum(losses)) / count
    row |= {key: float(value) for key, value in task.measure(model, fetch).items()}
    row["seconds"] += time.perf_counter() - started + (record.history[-1]["seconds"] if record.history else 0)
    record.history.append(row)
    if not record.best_epoch or _merit(task, row) >= _merit(task, record.history[record.best_epoch - 1]):
        record.best_epoch, record.best_weights = len(record.history), model.get_weights()


def _merit(task: Task, row: dict[str, float]) -> float:
    if task.monitor is None or task.training.keep == "last":
        return row["epoch"]
    return row[task.monitor] if task.maximise else -row[task.monitor]


def _finished(task: Task, record: checkpoint.Record) -> bool:
    if not record.history:
        return False
    last_gain = 1 + int(np.argmax([_merit(task, row) for row in record.history]))
    epochs = len(record.history)
    return epochs >= task.training.epochs or epochs - last_gain >= task.training.patience


def _history(record: checkpoint.Record) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {key: [row.get(key) for row in record.history] for key in record.history[0]}
    return columns | {"best": [epoch == record.best_epoch for epoch in columns["epoch"]]}
