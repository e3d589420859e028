"""A learned line-robust statistic, for any network that has evidence about its peaks."""

from typing import Any

import keras
from keras import ops

from raysearch.models.spectra import Shape, Tensor

UNTRAINED_ODDS = 3.0  # their logarithm: low enough to matter for a signal, so that gradients reach the weights


@keras.saving.register_keras_serializable("raysearch")
class LineOdds(keras.Layer):
    """The log-odds of a signal against Gaussian noise or a line (the form of Keitel et al. 2014).

    It takes the log-odds against Gaussian noise [...], and learns those against a line from `evidence` [..., feature].
    The result is close to the lesser of the two, so no line is loud enough to pass for a signal.
    """

    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.width = width
        self.hidden = [keras.layers.Dense(width, "silu", dtype="float32") for _ in range(2)]
        self.last = keras.layers.Dense(1, bias_initializer=keras.initializers.Constant(UNTRAINED_ODDS), dtype="float32")

    def build(self, logit_shape: Shape, evidence_shape: Shape) -> None:
        for layer, inputs in zip([*self.hidden, self.last], (evidence_shape[-1], self.width, self.width), strict=True):
            layer.build((None, inputs))

    def call(self, logit: Tensor, evidence: Tensor) -> Tensor:
        for layer in self.hidden:
            evidence = layer(evidence)
        against_line = self.last(evidence)[..., 0]
        return ops.minimum(logit, against_line) - ops.softplus(-ops.abs(logit - against_line))
