"""Settings, presets and training examples of the large-kernel network."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from raysearch.cw.bank import Bank, Block
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.constants import DAY
from raysearch.cw.source import Params
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.base import Detector, NetworkDetector, NetworkSettings, crop_bins
from raysearch.models.large_kernel import places, strides
from raysearch.schema import Preset
from raysearch.units import Seconds

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=8)]

LAPTOP_CROP = 40 * 16  # segments times bins of the crops that get the laptop preset's full number of steps
VALIDATION_BAND = 4.0  # Hz of noise, enough for a tail fit at the default false-alarm rate
SHORT_SPAN = 3 * DAY  # up to which there are so few tracks that a short training learns them


class LargeKernelSettings(NetworkSettings):
    """The defaults give the paper's network, with kernels sized for the case's own signals."""

    name: Literal["large-kernel"] = "large-kernel"
    form: Literal["paper", "power"] = Field("paper", description="power joins segments and squares its first layer")
    stretch_duration: Annotated[Seconds, Field(gt=0)] | None = Field(None, description="joined; derived by default")
    kinds: int = Field(384, ge=1, le=16384, description="of signal, that the power form learns to tell apart")
    kind_weight: float = Field(0.3, ge=0, le=100, description="of a wrong kind in the loss, against a miss")
    width: float = Field(1, gt=0, le=4, description="multiplies the channel counts")
    stem_width: float | None = Field(None, gt=0, le=4, description="the same for the stem's narrow layers")
    kernel_widths: Widths | None = Field(None, description="bins, in the first layer; derived by default")
    second_kernel_widths: Widths | None = None
    kernel_scale: float = Field(1, gt=0, le=16, description="multiplies derived kernel widths")
    kernel_freq: float | None = Field(None, ge=1, le=5000, description="size kernels for all-sky signals at this Hz")

    @classmethod
    def preset_for(cls, preset: Preset, case: Case, given: Mapping[str, Any]) -> dict[str, Any]:
        """The paper preset has the paper's form, and the laptop preset the power form, unless `form` is given."""
        if given.get("form", "paper" if preset == "paper" else "power") == "power":
            return cls._power_preset(preset, case)
        if preset == "laptop":
            return cls.preset(preset, case) | {"model": {"width": 1 / 8, "stem_width": 1 / 4}}
        # The paper uses one architecture for all its cases, sized for the widest signal of any.
        widest = get_case("allsky-1000")
        kernel_freq = widest.freq[0] if case.window_band == widest.window_band else None
        return cls.preset(preset, case) | {"model": {"kernel_freq": kernel_freq}}

    @classmethod
    def _power_preset(cls, preset: Preset, case: Case) -> dict[str, Any]:
        """The paper preset's network is four times as wide, and sees a hundred times the examples."""
        is_short, is_laptop = case.span <= SHORT_SPAN, preset == "laptop"
        width = (1 / 16 if is_short else 3 / 32) * (1 if is_laptop else 4)
        model = {"form": "power", "width": width, "crop": True, "weakest_of": 2}
        larger = max(1, case.segments * cls.model_validate(model).example_bins(case) / LAPTOP_CROP)
        batch = max(16, 64 // 2 ** int(math.log2(larger))) if is_laptop else 256
        examples = (64_000 if is_short else 204_800) * (1 / larger if is_laptop else 100)
        epochs = (4 if is_short else 8) if is_laptop else 100
        training = {
            "optimizer": "muon",
            "learning_rate": 0.01 if is_laptop else 0.003,
            "weight_decay": 0.2,
            "beta_2": 0.99,
            "warmup_steps": 30,
            "decay_fraction": 0.7,
            "epochs": epochs,
            "keep": "last",  # the falling rate gains more in the last epoch than validation can resolve
            "steps_per_epoch": max(20, round(examples / (epochs * batch))),
            "batch_size": batch,
        }
        validation = {"signals": 32 * batch, "noise": math.ceil(VALIDATION_BAND / case.band)}
        evaluation = {"noise_band": 120} if is_laptop else {}  # just enough to count false alarms
        return {"model": model, "training": training, "validation": validation, "evaluation": evaluation}

    def layout(self, case: Case) -> places.Layout:
        """Of the power form."""
        return places.Layout.of(self._sized_for(case), self.stretch_duration)

    def kinds_of(self, case: Case) -> places.Kinds:
        return places.Kinds.of(case, self.layout(case), self.kinds)

    def stem_widths(self, case: Case) -> tuple[int, ...]:
        """The widest kernel holds the widest signal within one segment, or one stretch."""
        if self.kernel_widths:
            return self.kernel_widths
        if self.form == "power":
            return self._scaled(self.layout(case).sweep + 6)
        return self._ladder(max(min(16, case.bins / 4), self._sized_for(case).signal_width(1) + 4))

    def second_widths(self, case: Case) -> tuple[int, ...]:
        """The widest kernel holds the widest signal within two of them, in strides of the first layer."""
        if self.second_kernel_widths:
            return self.second_kernel_widths
        if self.form == "power":
            return self._scaled(*(self.layout(case).unit * width for width in (3, 5, 7, 9)))
        return self._ladder(max(8, (self._sized_for(case).signal_width(2) + 12) / first_stride(case)))

    def _sized_for(self, case: Case) -> Case:
        if self.kernel_freq is None:
            return case
        return case.replace(freq=(self.kernel_freq,) * 2, sky=None, age=None, f1dot=(0, 0), f2dot=(0, 0))

    def _ladder(self, widest: float) -> tuple[int, ...]:
        return self._scaled(*(math.ceil(widest / 4) * rung for rung in range(1, 5)))

    def _scaled(self, *widths: float) -> tuple[int, ...]:
        return tuple(max(1, round(width * self.kernel_scale)) for width in widths)

    def check(self, case: Case) -> None:
        widest, is_paper = max(self.stem_widths(case)), self.form == "paper"
        bins = case.bins * (1 if is_paper else self.layout(case).joined)
        if widest > bins:
            raise InputError(f"kernel_widths reach {widest} bins, but the window has only {bins}")
        if max(self.second_widths(case)) > bins:
            raise InputError(f"second_kernel_widths must not exceed the window's {bins} bins")
        if is_paper and widest < first_stride(case):
            raise InputError(f"kernel_widths of at most {widest} would skip bins at stride {first_stride(case)}")
        if is_paper and (self.stretch_duration or self.crop):
            raise InputError("model.stretch_duration and model.crop need model.form=power")

    def example_bins(self, case: Case) -> int:
        if not self.crop:
            return case.bins
        layout = self.layout(case)
        return max(crop_bins(case, layout.block_bins), min(layout.least_bins, case.bins))

    def validation_case(self, case: Case) -> Case:
        """A signal's logit is the same in a crop as in a window, and costs far less."""
        return case.replace(window_band=self.example_bins(case) / case.segment_duration)

    def signal_rows(self, case: Case) -> slice:
        """With a logit for each place, those away from the signal are the noise. Lines need rows of their own."""
        return slice(None) if self.form == "power" and not case.noise else super().signal_rows(case)

    def draw_signals(self, case: Case, bank: Bank, rng: np.random.Generator, count: int) -> Block:
        """A wide track sits in the middle of its crop, but must be learned at every offset from the places."""
        strips, params = super().draw_signals(case, bank, rng, count)
        if self.crop:
            block = self.layout(case).block_bins
            params["first_bin"] += rng.integers(block, size=count) - block // 2
        return strips, params

    def targets(self, case: Case, params: Params, count: int) -> np.ndarray:
        if self.form == "paper":
            return super().targets(case, params, count)
        return self.kinds_of(case).targets(self.example_bins(case), params, self.signal_rows(case), count)

    def loss(self) -> Any:
        return super().loss() if self.form == "paper" else places.loss(self.kind_weight)

    def build(self, case: Case) -> Any:
        from raysearch.models.large_kernel import network

        if self.form == "power":
            return network.power_form(self, case)
        return strides.fold(network.paper_form(self, case, first_stride(case)))

    def load(self, folder: Folder) -> Any:
        return strides.fold(super().load(folder))

    def detector(self, case: Case, network: Any) -> Detector:
        if self.form == "paper":
            return NetworkDetector(case, network)
        from raysearch.models.large_kernel.detector import PlaceDetector

        return PlaceDetector(case, network, self.layout(case))


def first_stride(case: Case) -> int:
    """The paper's 4 bins, or fewer where that would leave under 16 places."""
    return min(4, max(1, case.bins // 16))
