"""Layers that work on complex spectra, for any network.

`keras.ops` has no complex type, so the channels of a spectrum are the detectors' real parts, then their imaginary ones.
Frequency wraps around at the edges, which keeps the noise the same everywhere. The layers take any number of bins.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Shape = tuple[Any, ...]


def stretch_spectra(windows: Tensor, segments_each: float, stretches: int, oversampling: int = 1) -> Tensor:
    """The spectra of stretches of `segments_each` segments, with the noise variance of the input.

    Takes [batch, segment, bin, detector x part], and returns [batch, stretch, frequency, part x detector].
    """
    _, segments, bins, channels = windows.shape
    samples, detectors = round(bins * segments_each), channels // 2
    data = ops.reshape(windows, (-1, segments, bins, detectors, 2))
    data = ops.transpose(data, (4, 0, 3, 1, 2)) / math.sqrt(bins * samples)
    imaginary, real = ops.fft((data[1], data[0]))  # swapping the parts inverts the transform

    def cut_and_pad(series: Tensor) -> Tensor:
        series = ops.reshape(series, (-1, detectors, segments * bins))
        series = ops.pad(series, ((0, 0), (0, 0), (0, stretches * samples - segments * bins)))
        series = ops.reshape(series, (-1, detectors, stretches, samples))
        return ops.pad(series, ((0, 0), (0, 0), (0, 0), (0, (oversampling - 1) * samples)))

    spectra = ops.concatenate(ops.fft((cut_and_pad(real), cut_and_pad(imaginary))), axis=1)
    return ops.transpose(spectra, (0, 2, 3, 1))


def correlator(real: Tensor, imaginary: Tensor) -> Tensor:
    """The conjugate of complex matrices [..., in, out], as real ones [..., part x in, part x out]."""
    upper = ops.concatenate([real, -imaginary], axis=-1)
    lower = ops.concatenate([imaginary, real], axis=-1)
    return ops.concatenate([upper, lower], axis=-2)


def wrapped(values: Tensor, width: int, stride: int = 1) -> Tensor:
    """`values` [batch, time, frequency, channel], continued round their edges for a centred, unpadded convolution."""
    size = values.shape[2]
    extra = max(width - stride + -size % stride, 0)
    before, after = extra // 2, extra - extra // 2
    if after > size:
        return ops.take(values, np.arange(-before, size + after) % size, axis=2)
    return ops.concatenate([values[:, :, size - before :], values, values[:, :, :after]], axis=2)


@keras.saving.register_keras_serializable("raysearch")
class JoinSegments(keras.Layer):
    """Windows to the spectra of stretches of `count` segments, with each bin's power held below `limit`.

    The limit is far above noise, whose power is 2. It keeps loud lines and signals within what training has seen.
    """

    def __init__(self, count: int, limit: float = 50.0, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})  # there is no Fourier transform in half precision
        self.count, self.limit = count, limit

    def call(self, windows: Tensor) -> Tensor:
        spectra = stretch_spectra(windows, self.count, math.ceil(windows.shape[1] / self.count))
        power = ops.square(spectra) + ops.square(ops.roll(spectra, spectra.shape[-1] // 2, axis=-1))
        return spectra * ops.rsqrt(ops.maximum(power / self.limit, 1.0))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], math.ceil(shape[1] / self.count), shape[2] and shape[2] * self.count, shape[3]


@keras.saving.register_keras_serializable("raysearch")
class FilterPower(keras.Layer):
    """The power of complex filters along frequency, less its mean in noise. It ignores a signal's unknown phase."""

    def __init__(self, filters: int, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.width = filters, width

    def build(self, shape: Shape) -> None:
        self.kernel = self.add_weight((self.width, shape[-1], self.filters), "lecun_normal")

    def call(self, spectra: Tensor) -> Tensor:
        kernel = correlator(*ops.split(self.kernel, 2, axis=1))[None]
        squares = ops.square(ops.conv(wrapped(spectra, self.width), kernel))
        real, imaginary = ops.split(squares, 2, axis=-1)
        return (real + imaginary) / 2 - ops.sum(ops.square(self.kernel), axis=(0, 1))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return *shape[:-1], self.filters


@keras.saving.register_keras_serializable("raysearch")
class Wrap(keras.Layer):
    """Pads for a convolution of `kernel` and `strides`: with zeros in time, and round the edges in frequency."""

    def __init__(self, kernel: tuple[int, int], strides: tuple[int, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel, self.strides = kernel, strides

    def call(self, values: Tensor) -> Tensor:
        values, extra = wrapped(values, self.kernel[1], self.strides[1]), self._extra_times(values.shape[1])
        return ops.pad(values, ((0, 0), (extra // 2, extra - extra // 2), (0, 0), (0, 0))) if extra else values

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], shape[1] + self._extra_times(shape[1]), None, shape[3]

    def _extra_times(self, times: int) -> int:
        return max(self.kernel[0] - self.strides[0] + -times % self.strides[0], 0)
