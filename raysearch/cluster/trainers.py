"""Ray Train's trainers, made to start sooner: each of its helper actors takes seconds to import Ray.

This reaches into Ray's internals, which is why pyproject.toml holds Ray to one minor version.
"""

from typing import Any

from ray.data._internal.cluster_autoscaler.default_autoscaling_coordinator import get_or_create_autoscaling_coordinator
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from raysearch.cluster.session import cluster_address


def trainer_class(workers: int) -> Any:
    """One worker needs no TensorFlow cluster, whose set-up imports TensorFlow in the driver and the controller."""
    base = DataParallelTrainer
    if workers > 1:
        from ray.train.tensorflow import TensorflowTrainer

        base = TensorflowTrainer
    # Our data come from generators, and the cleaner works only through a dashboard, which a private Ray lacks.
    idle = (DatasetsCallback,) if cluster_address() else (DatasetsCallback, PlacementGroupCleanerCallback)

    class Trainer(base):  # type: ignore[misc, valid-type]
        def _create_default_callbacks(self) -> list[Any]:
            get_or_create_autoscaling_coordinator()  # now it starts beside the controller, not after it
            return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, idle)]

    return Trainer
