"""The training step of several TensorFlow workers.

Each worker has an ordinary model and optimiser, made outside the strategy, which only sums their gradients. Inside it,
Keras would turn XLA off, and its loss scaling would let a worker with an overflow skip the sum that the others wait in.
Here all see the same sum, so all take the same step or skip it.
"""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from raysearch.models import networks
from raysearch.training.task import Batch


def communication(gpu: bool) -> Any:
    """NCCL between GPUs. TensorFlow's default is a ring over gRPC, through the hosts' memory."""
    kinds = tf.distribute.experimental.CommunicationImplementation
    return tf.distribute.experimental.CommunicationOptions(implementation=kinds.NCCL if gpu else kinds.RING)


def strategy(gpu: bool) -> Any:
    """Join the workers that TF_CONFIG lists. Call it before TensorFlow first runs."""
    networks.import_keras()  # which silences TensorFlow's logger
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=communication(gpu))


class DistributedStep:
    """Called with this worker's `passes` micro-batches, it updates the model and gives the loss over all workers."""

    def __init__(self, model: Any, strategy: Any, passes: int, rank: int) -> None:
        self._model, self._share = model, 1 / (passes * strategy.num_replicas_in_sync)
        self._gradients = tf.function(self._loss_and_gradients, jit_compile=bool(model.jit_compile))
        self._sum = tf.function(lambda tensors: strategy.run(_sum_over_workers, (tensors,)))
        self._apply = tf.function(self._update, jit_compile=bool(model.jit_compile))
        # All start from rank 0's weights, even if a user's network draws some without Keras's seed.
        own = [weight.value * (1.0 if rank == 0 else 0.0) for weight in model.trainable_weights]
        for weight, first in zip(model.trainable_weights, self._sum(own), strict=True):
            weight.assign(first)

    def __call__(self, batches: Iterable[Batch]) -> dict[str, float]:
        sums: list[Any] = []
        for x, y in batches:
            terms = self._gradients(x, y)
            sums = list(map(tf.add, sums, terms, strict=True)) if sums else terms
        loss, *gradients = self._sum(sums)
        self._apply(gradients)
        return {"loss": float(loss)}

    def _loss_and_gradients(self, x: Any, y: Any) -> list[Any]:
        """This micro-batch's share of both. The gradients carry the loss scale of `mixed_float16`."""
        model = self._model
        with tf.GradientTape() as tape:
            loss = self._share * model.compute_loss(x=x, y=y, y_pred=model(x, training=True), training=True)
            scaled = model.optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, model.trainable_weights, unconnected_gradients="zero")
        return [loss, *map(tf.convert_to_tensor, gradients)]

    def _update(self, gradients: list[Any]) -> None:
        self._model.optimizer.apply(gradients, self._model.trainable_weights)


def _sum_over_workers(tensors: list[Any]) -> list[Any]:
    placed = list(map(tf.identity, tensors))  # a collective operation needs tensors that know their device
    return tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, placed)
