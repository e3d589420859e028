"""Adam, and Muon for convolutions."""

import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from raysearch.training.task import TrainingSettings

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024: five rounds bring singular values near 1
ADAM_STEP = 0.2  # the typical size of Adam's step, so that one learning rate suits both (Liu et al. 2025)


def create(settings: TrainingSettings, passes: int, variables: Sequence[Any]) -> Any:
    """The optimiser of `variables`, which takes a step after the gradients of so many `passes`."""
    optimizer = {"adam": keras.optimizers.Adam, "muon": Muon}[settings.optimizer](
        settings.learning_rate,
        settings.beta_1,
        settings.beta_2,
        weight_decay=settings.weight_decay or None,
        gradient_accumulation_steps=passes if passes > 1 else None,
    )
    optimizer.exclude_from_weight_decay([each for each in variables if not _is_matrix(each)])
    return optimizer


class Muon(keras.optimizers.Optimizer):
    """Each kernel steps along the orthogonal matrix nearest to its momentum; other weights follow Adam.

    Keras's own Muon leaves convolutions to Adam. Here a kernel is a matrix from all its inputs to its filters.
    """

    def __init__(self, learning_rate: float, beta_1: float, beta_2: float, **kwargs: Any) -> None:
        # Only a gradient's direction counts, so one odd batch cannot take over the momentum.
        super().__init__(learning_rate, global_clipnorm=1.0, **kwargs)
        self.beta_1, self.beta_2 = beta_1, beta_2

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            super().build(variables)
            self.momentums = [self.add_variable_from_reference(each, "momentum") for each in variables]
            self.velocities = [
                None if _is_matrix(each) else self.add_variable_from_reference(each, "velocity") for each in variables
            ]

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)  # as Keras documents for subclasses
        momentum, velocity = self.momentums[index], self.velocities[index]
        gradient = ops.convert_to_tensor(gradient, sparse=False)
        self.assign_add(momentum, (1 - self.beta_1) * (gradient - momentum))
        if velocity is None:
            step = _orthogonal(self.beta_1 * momentum + (1 - self.beta_1) * gradient)  # Nesterov's look-ahead
        else:
            self.assign_add(velocity, (1 - self.beta_2) * (ops.square(gradient) - velocity))
            steps = ops.cast(self.iterations + 1, "float32")
            mean, square = momentum / (1 - self.beta_1**steps), velocity / (1 - self.beta_2**steps)
            step = mean / (ops.sqrt(square) + keras.config.epsilon())
        self.assign_sub(variable, learning_rate * step)


def _is_matrix(variable: Any) -> bool:
    return len(variable.shape) > 1 and min(math.prod(variable.shape[:-1]), variable.shape[-1]) > 1


def _orthogonal(kernel: Any) -> Any:
    """`kernel` with singular values near 1, scaled so that its values have the size `ADAM_STEP`."""
    matrix, (a, b, c) = ops.reshape(kernel, (-1, kernel.shape[-1])), NEWTON_SCHULZ
    is_tall = matrix.shape[0] > matrix.shape[1]
    wide = ops.transpose(matrix) if is_tall else matrix
    wide = wide * ops.rsqrt(ops.sum(ops.square(wide)) + 1e-24)
    for _ in range(5):
        gram = ops.matmul(wide, ops.transpose(wide))
        wide = a * wide + ops.matmul(b * gram + c * ops.matmul(gram, gram), wide)
    return ops.reshape(ops.transpose(wide) if is_tall else wide, kernel.shape) * ADAM_STEP * math.sqrt(wide.shape[1])
