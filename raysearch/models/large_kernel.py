"""The large-kernel network of Joshi & Prix 2024, built from the paper's table of layers."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import strides
from raysearch.models.base import Detector, ModelSettings, NetworkDetector
from raysearch.schema import Preset

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=8)]


class LargeKernelSettings(ModelSettings):
    """The defaults give the paper's channels, with kernels sized for the case's own signals."""

    name: Literal["large-kernel"] = "large-kernel"
    width: float = Field(1, gt=0, le=4, description="multiplies the paper's channel counts")
    stem_width: float | None = Field(None, gt=0, le=4, description="the same for the stem's narrow layers")
    kernel_widths: Widths | None = Field(None, description="bins, in the first layer; derived by default")
    second_kernel_widths: Widths | None = None
    kernel_scale: float = Field(1, gt=0, le=16, description="multiplies derived kernel widths")
    kernel_freq: float | None = Field(None, ge=1, le=5000, description="size kernels for all-sky signals at this Hz")

    @classmethod
    def preset(cls, preset: Preset, case: Case) -> dict[str, Any]:
        if preset == "laptop":
            return super().preset(preset, case) | {"model": {"width": 1 / 8, "stem_width": 1 / 4}}
        # The paper uses one architecture for all its cases, sized for the widest signal of any.
        widest = get_case("allsky-1000")
        kernel_freq = widest.freq[0] if case.window_band == widest.window_band else None
        return super().preset(preset, case) | {"model": {"kernel_freq": kernel_freq}}

    def stem_widths(self, case: Case) -> tuple[int, ...]:
        """The widest kernel holds the widest signal within one segment."""
        return self.kernel_widths or self._ladder(
            max(min(16, case.bins / 4), self._sized_for(case).signal_width(1) + 4)
        )

    def second_widths(self, case: Case) -> tuple[int, ...]:
        """The widest kernel holds the widest signal within two segments, in strides of the first layer."""
        widest = (self._sized_for(case).signal_width(2) + 12) / first_stride(case)
        return self.second_kernel_widths or self._ladder(max(8, widest))

    def _sized_for(self, case: Case) -> Case:
        if self.kernel_freq is None:
            return case
        return case.replace(freq=(self.kernel_freq,) * 2, sky=None, age=None, f1dot=(0, 0), f2dot=(0, 0))

    def _ladder(self, widest: float) -> tuple[int, ...]:
        step = math.ceil(widest / 4) * self.kernel_scale
        return tuple(max(1, round(step * rung)) for rung in range(1, 5))

    def check(self, case: Case) -> None:
        widest = max(self.stem_widths(case))
        if widest > case.bins:
            raise InputError(f"kernel_widths reach {widest} bins, but the window has only {case.bins}")
        if widest < first_stride(case):
            raise InputError(f"kernel_widths of at most {widest} would skip bins at stride {first_stride(case)}")
        if max(self.second_widths(case)) > case.bins:
            raise InputError(f"second_kernel_widths must not exceed the window's {case.bins} bins")

    def build(self, case: Case) -> Any:
        import keras
        from keras import layers

        def channels(paper: int, scale: float | None = None) -> int:
            return max(1, round(paper * (scale or self.width)))

        window = keras.Input(case.shape)
        narrow, stride = self.stem_width, (1, first_stride(case))
        x = _join([_conv(window, channels(64, narrow), (1, k), stride) for k in self.stem_widths(case)])
        steps = min(2, x.shape[1])
        x = _join(
            [
                _conv(_conv(x, channels(32, narrow)), channels(64), (steps, k), (steps, 4))
                for k in self.second_widths(case)
            ]
        )
        for stage, paper in enumerate((512, 1024, 2048)):
            if stage:
                halve = (min(2, x.shape[1]), min(2, x.shape[2]))
                x = _conv(x, channels(paper), halve, halve)
            for _ in range(2):
                x = _bottleneck(x, channels(paper // 4), channels(paper))
        x = layers.Dense(64, "relu", kernel_initializer="he_normal")(layers.GlobalAveragePooling2D()(x))
        # Linear: the loss applies the sigmoid, which would saturate as a detection statistic.
        return strides.fold(keras.Model(window, layers.Dense(1, dtype="float32")(x), name="large_kernel"))

    def load(self, folder: Folder) -> Any:
        return strides.fold(super().load(folder))

    def detector(self, case: Case, network: Any) -> Detector:
        return NetworkDetector(case, network)


def first_stride(case: Case) -> int:
    """The paper's 4 bins, or fewer where that would leave under 16 places."""
    return min(4, max(1, case.bins // 16))


def _conv(x: Any, channels: int, kernel: Any = 1, stride: Any = 1, **options: Any) -> Any:
    from keras import layers

    options = {"activation": "relu", "kernel_initializer": "he_normal"} | options
    return layers.Conv2D(channels, kernel, stride, padding="same", **options)(x)


def _join(branches: list[Any]) -> Any:
    from keras import layers

    return layers.Concatenate()(branches) if len(branches) > 1 else branches[0]


def _bottleneck(x: Any, inner: int, outer: int) -> Any:
    from keras import layers

    kernel = [min(5, 2 * size - 1) for size in x.shape[1:3]]  # wider taps would see only padding
    branch = _conv(_conv(x, inner), inner, kernel, activation=None)
    branch = layers.ReLU()(layers.LayerNormalization()(branch))
    branch = _conv(branch, outer, activation=None, kernel_initializer="zeros")  # starts as the identity
    shortcut = x if x.shape[-1] == outer else _conv(x, outer, activation=None)
    return layers.ReLU()(layers.Add()([shortcut, branch]))
