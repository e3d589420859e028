"""Keras's Adam on TensorFlow's own kernel: one operation a weight instead of thirty, which halves tracing."""

from typing import Any

import keras
import tensorflow as tf


class FusedAdam(keras.optimizers.Adam):
    """Its state is that of `keras.optimizers.Adam`, so either resumes the other's checkpoint."""

    def _backend_update_step(self, grads: list[Any], trainable_variables: list[Any], learning_rate: Any) -> None:
        if tf.distribute.has_strategy():  # Keras's own step also averages the workers' gradients
            super()._backend_update_step(grads, trainable_variables, learning_rate)
            return
        step = tf.cast(self.iterations + 1, tf.float32)
        rate, beta_1, beta_2, epsilon = (
            tf.cast(value, tf.float32) for value in (learning_rate, self.beta_1, self.beta_2, self.epsilon)
        )
        shared = {"lr": rate, "beta1": beta_1, "beta2": beta_2, "epsilon": epsilon}
        shared |= {"beta1_power": beta_1**step, "beta2_power": beta_2**step}
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            index = self._get_variable_index(variable)
            state = {"var": variable, "m": self._momentums[index], "v": self._velocities[index]}
            handles = {name: each.value.handle for name, each in state.items()}
            tf.raw_ops.ResourceApplyAdam(**handles, **shared, grad=tf.convert_to_tensor(gradient))
