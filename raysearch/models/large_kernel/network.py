"""The layers of both forms: a stem of large kernels in two steps, stages of residual blocks, and a dense head."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import keras
from keras import layers

from raysearch.cw.case import Case
from raysearch.models.spectra import FilterPower, JoinSegments, Tensor, Wrap

if TYPE_CHECKING:
    from raysearch.models.large_kernel.settings import LargeKernelSettings

POWER_STAGES = (
    (512, 256),
    (768, 256),
    (1536, 512),
)  # channels outside and inside a block; further stages repeat the last


def paper_form(settings: LargeKernelSettings, case: Case, stride: int) -> keras.Model:
    """From the paper's table of layers. It gives one logit for a window."""
    wide, narrow = _channels(settings.width), _channels(settings.stem_width or settings.width)
    window = keras.Input(case.shape)
    x = _join([_conv(window, narrow(64), (1, k), (1, stride)) for k in settings.stem_widths(case)])
    steps = min(2, x.shape[1])
    x = _join([_conv(_conv(x, narrow(32)), wide(64), (steps, k), (steps, 4)) for k in settings.second_widths(case)])
    for stage, paper in enumerate((512, 1024, 2048)):
        if stage:
            halve = (min(2, x.shape[1]), min(2, x.shape[2]))
            x = _conv(x, wide(paper), halve, halve)
        for _ in range(2):
            kernel = [min(5, 2 * size - 1) for size in x.shape[1:3]]  # wider taps would see only padding
            x = layers.ReLU()(_bottleneck(x, wide(paper // 4), wide(paper), kernel, _conv))
    x = layers.Dense(64, "relu", kernel_initializer="he_normal")(layers.GlobalAveragePooling2D()(x))
    # Linear: the loss applies the sigmoid, which would saturate as a detection statistic.
    return keras.Model(window, layers.Dense(1, dtype="float32")(x), name="large_kernel")


def power_form(settings: LargeKernelSettings, case: Case) -> keras.Model:
    """For any number of bins. It gives logits [batch, place, kind].

    A signal's evidence is a sum of powers, so the trunk is linear, and only the blocks' branches have activations.
    """
    wide, narrow = _channels(settings.width), _channels(settings.stem_width or settings.width)
    layout, stem_widths = settings.layout(case), settings.stem_widths(case)
    window = keras.Input((case.segments, None, case.shape[2]))
    spectra = JoinSegments(layout.joined)(window)
    x = _join([FilterPower(narrow(384 / len(stem_widths)), k)(spectra) for k in stem_widths])
    steps, stride = min(2, x.shape[1]), 2 * layout.unit
    linear = functools.partial(_round_conv, activation=None)
    x = _join(
        [linear(linear(x, narrow(128)), wide(128), (steps, k), (steps, stride)) for k in settings.second_widths(case)]
    )
    for stage in range(layout.stages):
        channels, inner = POWER_STAGES[min(stage, len(POWER_STAGES) - 1)]
        if stage:
            steps = x.shape[1] if stage == layout.stages - 1 else min(2, x.shape[1])
            x = linear(x, wide(channels), (steps, 4), (steps, 2))
        x = _bottleneck(x, wide(inner), x.shape[-1], (min(3, 2 * x.shape[1] - 1), 3), _round_conv)
    small = keras.initializers.RandomNormal(stddev=0.02)
    kinds = layers.Dense(len(settings.kinds_of(case).centres), kernel_initializer=small, dtype="float32")
    return keras.Model(window, kinds(keras.ops.squeeze(x, 1)), name="large_kernel")


def _channels(scale: float) -> Callable[[float], int]:
    return lambda full: max(1, round(full * scale))


def _conv(x: Tensor, channels: int, kernel: Any = 1, stride: Any = 1, **options: Any) -> Tensor:
    options = {"activation": "relu", "kernel_initializer": "he_normal", "padding": "same"} | options
    return layers.Conv2D(channels, kernel, stride, **options)(x)


def _round_conv(x: Tensor, channels: int, kernel: Any = 1, stride: Any = (1, 1), **options: Any) -> Tensor:
    """Frequency wraps round, so that every place of a crop sees what it would in a window."""
    return _conv(x if kernel == 1 else Wrap(kernel, stride)(x), channels, kernel, stride, padding="valid", **options)


def _join(branches: list[Tensor]) -> Tensor:
    return layers.Concatenate()(branches) if len(branches) > 1 else branches[0]


def _bottleneck(x: Tensor, inner: int, outer: int, kernel: Any, conv: Callable[..., Tensor]) -> Tensor:
    branch = conv(conv(x, inner), inner, kernel, activation=None)
    branch = layers.ReLU()(layers.LayerNormalization()(branch))
    branch = conv(branch, outer, activation=None, kernel_initializer="zeros")  # starts as the identity
    shortcut = x if x.shape[-1] == outer else conv(x, outer, activation=None)
    return layers.Add()([shortcut, branch])
