"""The training loop on Ray Train workers, fed by generator actors."""

import contextlib
import functools
import os
import signal
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import ray.train
from ray.util.placement_group import PlacementGroup

from raysearch.cluster.actors import ActorPool, limit_threads
from raysearch.cluster.capacity import Layout
from raysearch.cluster.trainers import trainer_class
from raysearch.errors import InputError, RunError
from raysearch.formats.folder import Folder
from raysearch.training import loop
from raysearch.training.task import Batch, Request, Source, Task

PREFETCH = 4  # batches a generator
MAX_RESTARTS = 3
_NOTE_FILE = ".trainer.json"  # shows workers that the folder is shared, and the driver why they gave up
_PLACE_FILE = ".placement.json"  # the id of the workers' placement group


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=5)
class BankStore:
    """Builds each block of a bank once, into the object store, where a node's generators share one copy."""

    def __init__(self, most_blocks: int) -> None:
        limit_threads(1)
        os.nice(10)  # a trainer that is still starting goes first; one that waits for the bank leaves its core free
        self._block = functools.lru_cache(most_blocks)(lambda recipe: ray.put(recipe()))

    def blocks(self, task: Task) -> list[Any]:
        return [self._block(recipe) for recipe in task.bank_blocks()]


@contextlib.contextmanager
def bank_store(most_blocks: int) -> Iterator[Any]:
    store = BankStore.remote(most_blocks)  # type: ignore[attr-defined]
    try:
        yield store
    finally:
        ray.kill(store)


def fit(task: Task, folder: Folder, layout: Layout, bank: Any, callbacks: Sequence[Any] = ()) -> None:
    """Run the loop to its end, restarting from the last checkpoint if a worker is lost."""
    bank.blocks.remote(task)  # builds while the trainer starts
    if folder.has(_PLACE_FILE):  # Ray keeps a lost trial's cores reserved, unless its dashboard runs
        lost = PlacementGroup(ray.PlacementGroupID.from_hex(folder.read_json(_PLACE_FILE)))
        if lost.id.hex() in ray.util.placement_group_table():
            ray.util.remove_placement_group(lost)
    folder.write_json(_NOTE_FILE, {})
    resources = {"CPU": layout.cpus} | ({"GPU": layout.gpus} if layout.gpus else {})
    trainer = trainer_class(layout.workers)(
        functools.partial(_on_worker, task, folder, layout, bank),
        scaling_config=ray.train.ScalingConfig(
            num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=resources
        ),
        run_config=ray.train.RunConfig(
            name=f".ray-{uuid.uuid4().hex[:8]}",  # Ray's own notes; checkpoints are the loop's
            storage_path=folder.path,
            storage_filesystem=folder.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
            callbacks=list(callbacks),
        ),
    )
    try:
        with _ctrl_c_interrupts():
            trainer.fit()
    except ray.train.TrainingFailedError as error:
        raise RunError(f"training failed {MAX_RESTARTS + 1} times: {str(error)[-1500:]}") from None
    finally:
        folder.delete_folder(trainer.run_config.name)
    if cause := folder.read_json(_NOTE_FILE).get("cause"):
        raise RunError(cause)


@contextlib.contextmanager
def _ctrl_c_interrupts() -> Iterator[None]:
    """Ray Train answers Ctrl-C by ending its workers and exiting with success, and leaves its handler behind."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if signal.getsignal(signal.SIGINT) is not handler:
            signal.signal(signal.SIGINT, handler)


def _on_worker(task: Task, folder: Folder, layout: Layout, bank: Any) -> None:
    if not folder.has(_NOTE_FILE):
        raise RunError(f"a worker cannot see {folder.location}: use storage that all nodes share")
    if folder.read_json(_NOTE_FILE):
        return
    folder.write_json(_PLACE_FILE, ray.get_runtime_context().get_placement_group_id())
    limit_threads(layout.cpus)
    setup = functools.partial(_source, task, bank)
    generators = ActorPool(setup, layout.generators, cpus=layout.generator_cpus, ahead=PREFETCH)
    generators.warm_up(_answer, ("train", 0, 1))  # they load their code while this process imports TensorFlow
    try:
        loop.train(task, folder, functools.partial(generators.map, _answer), _join_group(layout))
    except (InputError, RunError, OSError) as error:  # a restart would only meet it again
        folder.write_json(_NOTE_FILE, {"cause": str(error)})
        if layout.workers > 1:
            raise  # frees the others from their collective operation
    finally:
        generators.close()


def _join_group(layout: Layout) -> loop.Worker:
    if layout.workers == 1:
        return loop.Worker(report=ray.train.report)
    import tensorflow as tf
    from ray.train.collective import broadcast_from_rank_zero

    rank, strategy = ray.train.get_context().get_world_rank(), tf.distribute.MultiWorkerMirroredStrategy()
    return loop.Worker(rank, layout.workers, strategy, broadcast_from_rank_zero, ray.train.report)


def _source(task: Task, bank: Any) -> Source:
    return task.source(ray.get(ray.get(bank.blocks.remote(task))))


def _answer(source: Source, request: Request) -> Batch:
    return source(*request)
