"""The engine that runs on Ray."""

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from raysearch import imports, parallel
from raysearch.cluster import session
from raysearch.cluster.capacity import Capacity, Layout
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.runs.engine import check_memory, watch_training
from raysearch.training.task import Task

if TYPE_CHECKING:
    from raysearch.runs.sweep.search import Search

log = logging.getLogger(__name__)

_SHARDS_AHEAD = 16  # an evaluator; results are small, and a slow shard should not idle the rest


class RayEngine(contextlib.ExitStack):
    """Joins the cluster at RAY_ADDRESS or starts a private one, when first needed, until the block ends."""

    def __init__(self, workers: int | None = None, generators: int | None = None) -> None:
        super().__init__()
        self.workers, self.generators = workers, generators

    @functools.cached_property
    def capacity(self) -> Capacity:
        self.enter_context(session.connect())
        return Capacity.of_cluster()

    def has_gpu(self) -> bool:
        return self.capacity.gpus > 0

    def train(self, task: Task, folder: Folder) -> None:
        if folder.has(MODEL_FILE):
            return
        layout = training_layout(self.capacity, self.workers, self.generators, 1, task)
        imports.large("ray.train")
        from raysearch.cluster import training

        device = "a GPU" if layout.gpus else f"{layout.cpus} CPU"
        log.info(
            "Ray: %d trainer(s) with %s, each fed by %d generator actor(s)",
            layout.workers,
            device,
            layout.generators,
        )
        with watch_training(task, folder), training.bank_store(len(task.bank_blocks())) as bank:
            training.fit(task, folder, layout, bank)

    def tune(self, search: "Search") -> None:
        from raysearch.cluster import tuning

        slots = self.capacity.gpus or self.capacity.cpus
        runs = max(1, min(search.settings.trials, slots // (self.workers or 1)))
        tuning.tune(
            search, runs, functools.partial(training_layout, self.capacity, self.workers, self.generators, runs)
        )

    @contextlib.contextmanager
    def pool(self, setup: Callable[[], Any], gpu: bool = True) -> Iterator[parallel.Pool]:
        layout = self.capacity.for_evaluation(self.workers, gpu)
        from raysearch.cluster.actors import ActorPool

        pool = ActorPool(setup, layout.workers, cpus=layout.cpus, gpus=layout.gpus, ahead=_SHARDS_AHEAD)
        with contextlib.closing(pool):
            yield pool


def training_layout(capacity: Capacity, workers: int | None, generators: int | None, runs: int, task: Task) -> Layout:
    """The layout of one of `runs` simultaneous trainings, unless the task cannot run on it."""
    layout = capacity.for_training(workers, generators, runs)
    task.training.passes(layout.workers)
    check_memory(task.memory_bytes(), capacity.node_memory)
    if layout.workers > 1 and os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
        raise InputError("several trainers need KERAS_BACKEND=tensorflow")
    return layout
