"""The training step of several TensorFlow workers.

Under a multi-worker strategy Keras's `train_on_batch` fails, and so does its gradient accumulation.
"""

from typing import Any

import numpy as np
import tensorflow as tf


class DistributedStep:
    """Call it with each micro-batch. After `passes` of them the workers average gradients and update."""

    def __init__(self, model: Any, strategy: Any, passes: int) -> None:
        self._model, self._passes, self._workers = model, passes, strategy.num_replicas_in_sync
        self._sums: list[Any] = []
        self._done = 0
        local = tf.function(
            self._local_gradients, jit_compile=bool(model.jit_compile)
        )  # XLA stays clear of collectives
        self._gradients = tf.function(lambda x, y: strategy.run(local, (x, y)))
        self._update = tf.function(lambda sums: strategy.run(self._apply, (sums,)))

    def __call__(self, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        """This worker's own loss."""
        loss, gradients = self._gradients(x, y)
        self._sums = list(map(tf.add, self._sums, gradients)) if self._done else gradients
        self._done = (self._done + 1) % self._passes
        if not self._done:
            self._update(self._sums)
        return {"loss": loss * self._workers}

    def _local_gradients(self, x: Any, y: Any) -> tuple[Any, list[Any]]:
        model = self._model
        with tf.GradientTape() as tape:
            # Keras divides the loss by the number of workers, whose gradients the optimiser sums.
            loss = model.compute_loss(x=x, y=y, y_pred=model(x, training=True), training=True)
            scaled = model.optimizer.scale_loss(loss) / self._passes
        gradients = tape.gradient(scaled, model.trainable_weights, unconnected_gradients="zero")
        return loss, list(map(tf.convert_to_tensor, gradients))

    def _apply(self, sums: list[Any]) -> None:
        placed = list(map(tf.identity, sums))  # averaging needs tensors that know their device
        self._model.optimizer.apply(placed, self._model.trainable_weights)
