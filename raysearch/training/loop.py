"""The training loop of every network, on any engine and back end."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch import parallel, streams
from raysearch.errors import RunError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.training import checkpoint
from raysearch.training.task import Batch, Feed, Request, Task

HISTORY_FILE = "history.parquet"
PROGRESS_FILE = ".progress.json"
STOP_FILE = ".stop"  # asks the loop to end after the epoch in hand

Step = Callable[..., dict[str, Any]]
"""Trains on the arrays of a micro-batch, and gives its loss and metrics."""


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
    settings = task.training
    passes = settings.passes(worker.count)
    accumulated = 1 if worker.strategy else passes  # by the optimiser; DistributedStep does its own
    with worker.strategy.scope() if worker.strategy else contextlib.nullcontext():
        model = _build(task, accumulated)
        record = checkpoint.restore(folder, model, accumulated * settings.steps_per_epoch)
    step = _step_function(model, worker.strategy, passes)
    # Validation runs on rank 0 alone, so it needs a copy outside the workers' collective operations.
    judged = _build(task, 1) if worker.strategy and worker.rank == 0 else model
    batches = _received(task, feed(_requests(task, worker, len(record.history) * settings.steps_per_epoch)))
    while not worker.broadcast(_finished(task, record) or folder.has(STOP_FILE)):
        row = _train_epoch(task, folder, worker, model, step, batches, len(record.history))
        if worker.rank == 0:
            if judged is not model:
                judged.set_weights(model.get_weights())
            _close_epoch(task, judged, feed, record, row)
            checkpoint.save(folder, model, record)
            _write_history(folder, record)
        worker.report(row)
    if worker.rank == 0:
        _write_history(folder, record)
        judged.set_weights(record.best_weights)
        judged.compiled = False  # the saved network needs no optimiser
        judged.optimizer = None
        folder.write_bytes(networks.MODEL_FILE, networks.to_bytes(judged))


def _build(task: Task, passes: int) -> Any:
    keras, settings = networks.import_keras(), task.training
    automatic = "mixed_bfloat16" if networks.has_gpu() else "float32"
    keras.config.set_dtype_policy(automatic if settings.precision == "auto" else settings.precision)
    keras.utils.set_random_seed(int(streams.generator(task.seed, "weights").integers(2**31)))
    try:
        model = task.build()
    finally:
        keras.config.set_dtype_policy("float32")
    accumulation = passes if passes > 1 else None
    optimizer = _adam(keras)(
        settings.learning_rate, settings.beta_1, settings.beta_2, gradient_accumulation_steps=accumulation
    )
    task.compile(model, optimizer)
    model.optimizer.build(model.trainable_variables)
    return model


def _adam(keras: Any) -> Any:
    if keras.backend.backend() != "tensorflow":
        return keras.optimizers.Adam
    from raysearch.training.fused_adam import FusedAdam

    return FusedAdam


def _step_function(model: Any, strategy: Any, passes: int) -> Step:
    if strategy is None:
        return functools.partial(model.train_on_batch, return_dict=True)
    from raysearch.training.distributed import DistributedStep

    return DistributedStep(model, strategy, passes)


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
    folder: Folder,
    worker: Worker,
    model: Any,
    step: Step,
    batches: Iterator[Batch],
    epochs_done: int,
) -> dict[str, float]:
    settings = task.training
    passes = settings.passes(worker.count)
    sums: dict[str, float] = {}
    started, shown, waited, rate = time.perf_counter(), -math.inf, 0.0, math.nan
    for index in range(epochs_done * settings.steps_per_epoch, (epochs_done + 1) * settings.steps_per_epoch):
        if rate != settings.rate(index):
            model.optimizer.learning_rate = rate = settings.rate(index)
        for _ in range(passes):
            asked = time.perf_counter()
            batch = next(batches)
            waited += time.perf_counter() - asked
            for key, value in step(*batch).items():
                sums[key] = sums.get(key, 0) + float(value)
        if not math.isfinite(sums["loss"]):
            cause = "the learning rate may be too high" if np.isfinite(batch[0]).all() else "so are its inputs"
            raise RunError(f"the loss is not finite at step {index + 1} (rate {rate:.3g}): {cause}")
        last = (index + 1) % settings.steps_per_epoch == 0
        if worker.rank == 0 and (last or time.perf_counter() - shown > 1):
            folder.write_json(PROGRESS_FILE, {"step": index + 1})
            shown = time.perf_counter()
    seconds = time.perf_counter() - started
    return {
        "epoch": epochs_done + 1,
        **{key: total / (passes * settings.steps_per_epoch) for key, total in sums.items()},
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
    if task.monitor is None:
        return row["epoch"]
    return row[task.monitor] if task.maximise else -row[task.monitor]


def _finished(task: Task, record: checkpoint.Record) -> bool:
    if not record.history:
        return False
    last_gain = 1 + int(np.argmax([_merit(task, row) for row in record.history]))
    epochs = len(record.history)
    return epochs >= task.training.epochs or epochs - last_gain >= task.training.patience


def _write_history(folder: Folder, record: checkpoint.Record) -> None:
    columns: dict[str, list[Any]] = {key: [row.get(key) for row in record.history] for key in record.history[0]}
    columns["best"] = [epoch == record.best_epoch for epoch in columns["epoch"]]
    folder.write_table(HISTORY_FILE, columns)
