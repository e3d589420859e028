"""Settings, presets and training examples of the compact network."""

import math
from typing import Any, ClassVar, Literal

from pydantic import Field

from raysearch import streams
from raysearch.cw import noise, prior
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.base import Detector, ModelSettings
from raysearch.models.compact import design
from raysearch.schema import Preset

LAPTOP_CROP = 1000  # sweep x span of the cases that get the laptop preset's full number of steps
BLOCK_AMONG_LINES = 1.5e-3  # Hz; a line hides the signals of its whole block
MAX_STRETCHES = 512
MAX_HEAD_TEMPLATES = 2**19  # filters x head filters x stretches: about 100 weights each
MAX_ACTIVATIONS = 2**29  # of one window


class CompactSettings(ModelSettings):
    """Budgets. Stretch length, taps, slopes and the head's coherence follow from them and the case."""

    name: Literal["compact"] = "compact"
    outputs: ClassVar[int] = 2
    jit_compile: ClassVar[bool | str] = True

    filters: int = Field(24, ge=1, le=1024, description="patches of the prior; the cost grows with them")
    head_filters: int = Field(12, ge=1, le=64, description="for each filter")
    codewords: int = Field(64, ge=1, le=4096, description="phase patterns that the head tries")
    block_band: float = Field(4.4e-3, gt=0, le=1, description="Hz from which each filter keeps one track")
    slope_step: float = Field(1.25, ge=0.1, le=10, description="between tracks, in stretch bins over the span")
    kernel_scale: float = Field(1, gt=0, le=4, description="multiplies the derived numbers of taps")
    stretch_duration: float | None = Field(None, gt=0, le=4 * DAY, description="s; derived by default")
    codeword_mismatch: float = Field(0.4, gt=0, description="the most that the head's coherence may lose")

    @classmethod
    def preset(cls, preset: Preset, case: Case) -> dict[str, Any]:
        training = {"batch_size": 32, "learning_rate": 3e-3}
        if preset == "paper":
            return {
                "model": {"filters": 192, "head_filters": 16, "codewords": 128},
                "training": training | {"epochs": 10, "steps_per_epoch": 500, "micro_batch": 8},
            }
        short = case.span <= 3 * DAY
        # A step costs in proportion to the crop, which grows with the sweep of the signals.
        sweep = case.signal_width(case.segments) / case.segment_duration
        wider = max(1, round(sweep * case.span / LAPTOP_CROP))
        model: dict[str, Any] = {"filters": 12, "head_filters": 6, "codewords": 8} if short else {}
        return {
            "model": model | ({"block_band": BLOCK_AMONG_LINES} if case.noise else {}),
            "bank_size": 8192,
            "training": training
            | {
                "epochs": 4,
                "steps_per_epoch": max(20, 200 // wider),
                "validation_examples": 32 * max(4, 32 // wider),
            },
            "validation": {"signals": 0},  # scoring whole windows would cost more than the epoch
            "evaluation": {"signals": 8192 if short else 4096, "noise_band": 120},
        }

    def check(self, case: Case) -> None:
        if case.orbit:
            raise InputError("the compact network follows stars alone: for an orbit, use large-kernel or your own")
        stretches = math.ceil(case.segments / design.stretch_lengths(self, case)[-1])
        if stretches > MAX_STRETCHES:
            raise InputError(
                f"the span could need {stretches} stretches, and the compact network takes {MAX_STRETCHES}: "
                "raise model.stretch_duration or shorten the span"
            )
        heads = self.filters * self.head_filters
        blocks = case.bins / design.block_bins(self, case, 1)
        if heads * stretches > MAX_HEAD_TEMPLATES or 4 * heads * self.codewords * blocks > MAX_ACTIVATIONS:
            raise InputError(
                "the head would not fit in memory: lower model.filters, model.head_filters or "
                "model.codewords, or raise model.block_band"
            )

    def stem_widths(self, case: Case) -> tuple[int, ...]:
        layout = design.design(self, case).layout
        return (math.ceil(layout.taps / layout.stretch_segments),)

    def example_bins(self, case: Case) -> int:
        """The fewest whole blocks that hold every signal."""
        block = design.design(self, case).layout.block_bins
        return block * math.ceil((case.signal_width(case.segments) + 2 * prior.EDGE_BINS) / block)

    def build(self, case: Case) -> Any:
        from raysearch.models.compact.network import CompactNetwork

        plan = design.design(self, case)
        network = CompactNetwork(plan.layout)
        network.start_from(design.starting_weights(plan))
        network.centre_on(noise.noise(case, streams.generator(0, "train/compact-noise"), 4, self.example_bins(case)))
        return network

    def load(self, folder: Folder) -> Any:
        import raysearch.models.compact.network  # noqa: F401 (registers the network with Keras)

        return super().load(folder)

    def detector(self, case: Case, network: Any) -> Detector:
        from raysearch.models.compact.detector import CompactDetector

        return CompactDetector(case, network)
