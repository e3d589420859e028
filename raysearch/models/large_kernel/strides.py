"""Strided convolutions computed as unstrided ones on more channels, for which GPUs have far faster kernels."""

import functools
import math
from typing import Any

from raysearch.models import networks


def fold(network: Any) -> Any:
    """On a GPU, fold the strides of the network's "same"-padded Conv2D layers. Its weights and file stay the same."""
    for layer in network.layers if networks.has_gpu() else ():
        if isinstance(layer, networks.import_keras().layers.Conv2D) and _is_folded(layer):
            layer.convolution_op = functools.partial(_convolve, strides=layer.strides)
    return network


def _is_folded(layer: Any) -> bool:
    return layer.padding == "same" and max(layer.strides) > 1


def _convolve(inputs: Any, kernel: Any, strides: tuple[int, int]) -> Any:
    """`inputs` is [batch, row, column, channel], and `kernel` [row, column, channel, filter]."""
    ops = networks.import_keras().ops
    around_inputs, after_kernel = [], []
    for size, taps, stride in zip(inputs.shape[1:3], kernel.shape[:2], strides, strict=True):
        last_start, spare = stride * (math.ceil(size / stride) - 1), -taps % stride
        before = max(last_start + taps - size, 0) // 2
        around_inputs.append((before, last_start + taps + spare - size - before))
        after_kernel.append((0, spare))

    def into_channels(values: Any) -> Any:
        _, rows, columns, channels = values.shape
        rows, columns = rows // strides[0], columns // strides[1]
        values = ops.swapaxes(ops.reshape(values, (-1, rows, strides[0], columns, strides[1] * channels)), 2, 3)
        return ops.reshape(values, (-1, rows, columns, math.prod(strides) * channels))

    inputs = into_channels(ops.pad(inputs, [(0, 0), *around_inputs, (0, 0)]))
    kernel = into_channels(ops.moveaxis(ops.pad(kernel, [*after_kernel, (0, 0), (0, 0)]), -1, 0))
    return ops.conv(inputs, ops.moveaxis(kernel, 0, -1))
