"""The training loop on Ray Train workers, fed by generator actors."""

import contextlib
import functools
import logging
import signal
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import ray
import ray.train
from ray.train.v2._internal.callbacks import DatasetsCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.placement_group import PlacementGroup

from raysearch import imports
from raysearch.cluster import feeding, session
from raysearch.cluster.actors import ActorPool
from raysearch.cluster.capacity import TrainerLayout
from raysearch.errors import InputError, RunError
from raysearch.formats.folder import Folder
from raysearch.threads import limit_threads
from raysearch.training import loop
from raysearch.training.task import Task

PREFETCH = 4  # batches a generator
MAX_RESTARTS = 3
_NOTE_FILE = ".trainer.json"  # shows workers that the folder is shared, and the driver why they gave up
_PLACE_FILE = ".placement.json"  # the id of the workers' placement group


def fit(task: Task, folder: Folder, layout: TrainerLayout, store: Any, callbacks: Sequence[Any] = ()) -> None:
    """Run the loop to its end, restarting from the last checkpoint if a worker is lost."""
    store.blocks.remote(task)  # builds while the trainer starts
    release(folder)
    folder.write_json(_NOTE_FILE, {})
    name = f".ray-{uuid.uuid4().hex[:8]}"  # Ray's own notes; checkpoints are the loop's
    try:
        with under_rays_control():
            _trainer(layout.workers)(
                functools.partial(_on_worker, task, folder, layout, store),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.resources
                ),
                run_config=ray.train.RunConfig(
                    name=name,
                    storage_path=folder.path,
                    storage_filesystem=folder.filesystem,
                    failure_config=ray.train.FailureConfig(max_failures=MAX_RESTARTS),
                    worker_runtime_env=session.worker_environment(),
                    callbacks=list(callbacks),
                ),
            ).fit()
    except ray.train.TrainingFailedError as error:
        raise RunError(f"training failed {MAX_RESTARTS + 1} times: {str(error)[-1500:]}") from None
    finally:
        folder.delete_folder(name)
    if cause := folder.read_json(_NOTE_FILE).get("cause"):
        raise RunError(cause)


def is_placed(folder: Folder) -> bool:
    """Whether the trainers of `folder` have started and hold their cores."""
    return _placement(folder).get("state") == "CREATED"


def release(folder: Folder) -> None:
    """Free the cores of trainers whose trial was lost. Ray keeps them reserved, unless its dashboard runs."""
    if group := _placement(folder):
        ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group["placement_group_id"])))


@contextlib.contextmanager
def under_rays_control() -> Iterator[None]:
    """Keep Ray Train and Tune quiet, and let them handle Ctrl-C, which Train answers by exiting with success."""
    with session.handler_kept(signal.SIGINT), session.log_level(logging.CRITICAL, "ray.train", "ray.tune"):
        try:
            yield
        except SystemExit:
            raise KeyboardInterrupt from None


def _placement(folder: Folder) -> dict[str, Any]:
    return ray.util.placement_group_table().get(folder.read_json(_PLACE_FILE), {}) if folder.has(_PLACE_FILE) else {}


def _trainer(workers: int) -> Any:
    """One worker needs no TensorFlow cluster, whose set-up imports TensorFlow in the driver and the controller."""
    if workers == 1:
        return _without_datasets(DataParallelTrainer)
    from ray.train.tensorflow import TensorflowTrainer

    return functools.partial(_without_datasets(TensorflowTrainer), tensorflow_config=_tensorflow_config())


def _without_datasets(kind: Any) -> Any:
    """A trainer that starts no actor for Ray Data, which would cost 3 CPU-s each time that its workers start."""

    class Trainer(kind):
        def _create_default_callbacks(self) -> list[Any]:
            return [each for each in super()._create_default_callbacks() if not isinstance(each, DatasetsCallback)]

    return Trainer


def _tensorflow_config() -> Any:
    """Ray's own, but a process that unpickles it, such as Train's controller, first silences TensorFlow."""
    session.use_defaults()
    from ray.train.tensorflow import TensorflowConfig

    class QuietConfig(TensorflowConfig):
        def __reduce__(self) -> tuple[Any, ...]:
            return _tensorflow_config, ()

    return QuietConfig()


def _on_worker(task: Task, folder: Folder, layout: TrainerLayout, store: Any) -> None:
    if not folder.has(_NOTE_FILE):
        raise RunError(f"a worker cannot see {folder.location}: use storage that all nodes share")
    if folder.read_json(_NOTE_FILE):
        return
    if ray.train.get_context().get_world_rank() == 0:
        folder.write_json(_PLACE_FILE, ray.get_runtime_context().get_placement_group_id())
    limit_threads(layout.cpus)
    imports.leave_out_keras_extras()
    setup = functools.partial(feeding.make_source, task, store)
    generators = ActorPool(setup, layout.generators, cpus=layout.generator_cpus, ahead=PREFETCH, local=True)
    generators.warm_up(feeding.answer, ("train", 0, 1))  # they load their code while this process imports TensorFlow
    try:
        with session.log_level(logging.WARNING, "ray.train"):  # or each epoch's report reaches a notebook
            loop.train(task, folder, functools.partial(generators.map, feeding.answer), _join_group(layout))
    except (InputError, RunError, OSError) as error:  # a restart would only meet it again
        folder.write_json(_NOTE_FILE, {"cause": str(error)})
        if layout.workers > 1:
            raise  # frees the others from their collective operation
    finally:
        generators.close()


def _join_group(layout: TrainerLayout) -> loop.Worker:
    if layout.workers == 1:
        return loop.Worker(report=ray.train.report)
    from ray.train.collective import broadcast_from_rank_zero

    from raysearch.training import distributed

    rank, strategy = ray.train.get_context().get_world_rank(), distributed.strategy(gpu=bool(layout.gpus))
    return loop.Worker(rank, layout.workers, strategy, broadcast_from_rank_zero, ray.train.report)
