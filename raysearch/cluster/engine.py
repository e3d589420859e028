"""The engine that runs on Ray."""

import contextlib
import functools
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from raysearch import imports, parallel
from raysearch.cluster import session
from raysearch.cluster.capacity import Capacity, TrainerLayout
from raysearch.cluster.on_demand import PoolOnDemand
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.runs.engine import check_memory, watch_training
from raysearch.training.task import Task

if TYPE_CHECKING:
    from raysearch.runs.sweep.trials import Sweep

log = logging.getLogger(__name__)

DEVICE_VARIABLE = "RAYSEARCH_DEVICE"
GPU_PATIENCE_SECONDS = 600  # a cloud's GPU node needs several minutes to boot and pull its image
_SHARDS_AHEAD = 16  # an evaluator; results are small, and a slow shard should not idle the rest


class RayEngine(contextlib.ExitStack):
    """Runs on the Ray that is open, the cluster at RAY_ADDRESS or a private one, from first need to the block's end."""

    def __init__(self, workers: int | None = None, generators: int | None = None) -> None:
        super().__init__()
        self.workers, self.generators = workers, generators
        self._connected = False

    @property
    def capacity(self) -> Capacity:
        """The cluster as it is now."""
        if not self._connected:
            self.enter_context(session.connect())
            self._connected = True
            self.callback(setattr, self, "_connected", False)
        return Capacity.now()

    def has_gpu(self) -> bool:
        return self._has_gpu

    def train(self, task: Task, folder: Folder) -> None:
        if folder.has(MODEL_FILE):
            return
        layout = self._layout(task)
        imports.large("ray.train")
        from raysearch.cluster import feeding, training, waiting

        if self.capacity.limits is None:  # a larger node may yet come
            needs = {"CPU": 1, "memory": task.memory_bytes()}
            if 0 < self.capacity.node_memory < needs["memory"]:
                waiting.wait_for_node(lambda: self.capacity.node_memory >= needs["memory"], needs, "on one node")
        device = "a GPU" if layout.gpus else f"{layout.cpus} CPU"
        log.info(
            "Ray: %d trainer(s) with %s, each fed by %d generator actor(s)", layout.workers, device, layout.generators
        )
        reminder = waiting.Reminder("to train", layout.resources, layout.workers)
        with (
            watch_training(task, folder),
            waiting.reminding(reminder, functools.partial(training.is_placed, folder)),
            feeding.block_store() as store,
        ):
            training.fit(task, folder, layout, store)

    def tune(self, sweep: Sweep) -> None:
        _ = self.capacity  # Tune reads our defaults when it is imported
        from raysearch.cluster import tuning

        tuning.tune(sweep, functools.partial(self._layout, trainings=sweep.settings.trials))

    @contextlib.contextmanager
    def pool(self, setup: Callable[[], Any], gpu: bool = True) -> Iterator[parallel.Pool]:
        with contextlib.ExitStack() as pools:

            def start() -> parallel.Pool:
                return pools.enter_context(self._actors(setup, gpu))

            yield PoolOnDemand(setup, start) if self._may_work_here() else start()

    def _actors(self, setup: Callable[[], Any], gpu: bool) -> contextlib.AbstractContextManager[parallel.Pool]:
        gpu = gpu and self.has_gpu()
        size = self.capacity.evaluators(self.workers, gpu)
        from raysearch.cluster.actors import ActorPool

        return contextlib.closing(ActorPool(setup, size, cpus=1, gpus=int(gpu), ahead=_SHARDS_AHEAD))

    def _may_work_here(self) -> bool:
        """Whether Ray would be started only to use this machine's cores, with nothing asked of its workers."""
        has_card = shutil.which("nvidia-smi")  # Ray shares out the cards, and this process must not hold one
        return session.would_start() and not (self.workers or os.environ.get(DEVICE_VARIABLE) or has_card)

    @functools.cached_property
    def _has_gpu(self) -> bool:
        """Decided once, so that a job's default case, training and evaluation agree."""
        if device := os.environ.get(DEVICE_VARIABLE, "").strip().lower():
            if device not in ("cpu", "gpu"):
                raise InputError(f"{DEVICE_VARIABLE} must be cpu or gpu, not {device!r}")
            return device == "gpu"
        if self.capacity.limits is not None:
            return self.capacity.gpus > 0
        self._await_first_worker({"CPU": 1, "GPU": 1}, f"({DEVICE_VARIABLE}=cpu asks for CPUs)", GPU_PATIENCE_SECONDS)
        self._await_first_worker({"CPU": 1}, "since no GPU came")
        if not (gpus := self.capacity.gpus):
            log.warning(
                "No GPU is running and the cluster's limits cannot be seen, so this job uses CPUs. "
                "Set %s=gpu to wait for GPUs, or =cpu to hide this note",
                DEVICE_VARIABLE,
            )
        return gpus > 0

    def _await_first_worker(self, resources: dict[str, float], purpose: str, seconds: float = math.inf) -> None:
        """On a cluster without known limits, only a running node shows what there is to plan for."""
        from raysearch.cluster import waiting

        waiting.wait_for_node(lambda: self.capacity.cpus, resources, purpose, seconds)

    def _layout(self, task: Task, trainings: int = 1) -> TrainerLayout:
        """The layout of one of so many trainings, unless the task can never run on it."""
        task.training.passes(self.workers or 1)
        if (self.workers or 1) > 1 and os.environ.get("KERAS_BACKEND", "tensorflow") != "tensorflow":
            raise InputError("several trainers need KERAS_BACKEND=tensorflow")
        gpu = task.wants_gpu and self.has_gpu()
        if self.capacity.limits is not None:
            check_memory(task.memory_bytes(), self.capacity.node_memory)
        elif not gpu:
            self._await_first_worker({"CPU": 1}, "to train")
        return self.capacity.for_training(self.workers, self.generators, gpu, trainings)
