"""Where work runs. The local engine is one process; `raysearch.cluster` has the same interface on Ray."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from raysearch import parallel
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.training import loop
from raysearch.training.task import Task

if TYPE_CHECKING:
    from raysearch.runs.sweep.trials import Sweep


class Engine(Protocol):
    def has_gpu(self) -> bool:
        """Whether a GPU is there, or can be started."""

    def train(self, task: Task, folder: Folder) -> None:
        """Train or resume, leaving model.keras and history.parquet in `folder`."""

    def tune(self, sweep: Sweep) -> None:
        """Run trials until the sweep has no more."""

    def pool(self, setup: Callable[[], Any], gpu: bool = True) -> contextlib.AbstractContextManager[parallel.Pool]:
        """Workers whose state is `setup()`, each with a GPU if `gpu` and there are any.

        On Ray, `setup` and the functions mapped travel by cloudpickle, and a shard may be worked on twice.
        """


class LocalEngine:
    def has_gpu(self) -> bool:
        return networks.has_gpu()

    def train(self, task: Task, folder: Folder) -> None:
        if folder.has(networks.MODEL_FILE):
            return
        check_memory(task.memory_bytes())
        source = task.source([recipe() for recipe in task.bank_blocks()])
        threads = networks.FEEDING_THREADS if self.has_gpu() else 0
        feed = functools.partial(parallel.in_threads, lambda request: source(*request), threads=threads)
        with watch_training(task, folder):
            loop.train(task, folder, feed, loop.Worker())

    def tune(self, sweep: Sweep) -> None:
        """One trial after another, each to its end: stopping early is Ray Tune's part."""
        while trial := sweep.next_trial(lambda task: check_memory(task.memory_bytes())):
            trial.attempt(self.train)
            sweep.close(trial)

    def pool(self, setup: Callable[[], Any], gpu: bool = True) -> contextlib.AbstractContextManager[parallel.Pool]:
        return contextlib.nullcontext(parallel.LocalPool(setup))


def check_memory(needed: int, available: float | None = None) -> None:
    import psutil

    available = available or psutil.virtual_memory().total
    if needed > available:
        raise InputError(
            f"the bank and the batches in flight need {needed / 1e9:,.1f} GB on a node, and the largest has "
            f"{available / 1e9:,.1f} GB: lower bank_size or training.micro_batch"
        )


def watch_training(task: Task, folder: Folder) -> contextlib.AbstractContextManager[None]:
    """Show the progress that the trainer, wherever it runs, notes in `folder`."""

    interval = loop.progress_interval(folder)

    def steps_done() -> int:
        return folder.read_json(loop.PROGRESS_FILE)["step"] if folder.has(loop.PROGRESS_FILE) else 0

    def follow(stop: threading.Event) -> None:
        while not folder.has(loop.PROGRESS_FILE):  # start-up does not count towards the rate
            if stop.wait(interval / 5):
                return
        with parallel.progress_bar(f"training {folder.name}", task.training.steps, steps_done(), "step") as bar:
            stopping = False
            while not stopping:
                stopping = stop.wait(interval)
                if folder.has(loop.HISTORY_FILE):
                    history = folder.read_table(loop.HISTORY_FILE)
                    shown = [key for key in ("loss", task.monitor, "wait_fraction") if key in history]
                    bar.set_postfix({key: f"{history[key][-1]:.3f}" for key in shown}, refresh=False)
                bar.update(steps_done() - bar.n)

    folder.delete(loop.PROGRESS_FILE)
    return parallel.in_background(follow)
