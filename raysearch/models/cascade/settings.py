"""The cascade's settings. This module is light: the stages are imported when they are first used."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from raysearch import layers
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.models import networks
from raysearch.models.base import ModelSettings
from raysearch.schema import Preset

if TYPE_CHECKING:
    from raysearch.models.cascade.detector import CascadeDetector
    from raysearch.models.cascade.matched_filter import MatchedFilter

SPANS = (DAY / 24, 31 * DAY)  # past a month, the phase is no longer linear in six coordinates


class CascadeSettings(ModelSettings):
    name: Literal["cascade"] = "cascade"
    needs_bank: ClassVar[bool] = False
    effort: float = Field(1.0, ge=0.02, le=16, description="cost, relative to the default; buys sensitivity")
    edition: Literal[1, 2] = Field(2, description="of the stages; a run keeps the one that its threshold holds for")
    backend: Literal["numba", "jax", "numpy"] = Field("numba", description="numba for CPUs, jax for GPUs")
    width: int = Field(16, ge=1, le=1024, description="of the ranking network's two hidden layers")
    calibration_windows: int = Field(60, ge=10, le=100_000, description="at each frequency of a wide band")
    cache_megabytes: float = Field(512, ge=0, description="for the banks of frequencies not in use")

    @property
    def wants_gpu(self) -> bool:
        return self.backend == "jax"

    @classmethod
    def preset(cls, preset: Preset, case: Case) -> dict[str, Any]:
        laptop = preset == "laptop"
        defaults = {
            "model": {} if laptop else {"effort": 4.0, "calibration_windows": 400},
            "training": {
                "epochs": 4 if laptop else 16,
                "steps_per_epoch": 150,
                "batch_size": 256,
                "learning_rate": 0.005,
                "validation_examples": 8192,
                "precision": "float32",
            },
            "bank_size": 0,
            "validation": {"signals": 0, "noise": 0},
            "evaluation": {"signals": 1000, "noise_band": max(8, 200 * case.band), "curve_signals": 200}
            if laptop
            else {"signals": 8192, "noise_band": 120, "curve_signals": 1024},
        }
        among_lines = {
            "model": {"width": 64},
            "bank_size": 8192 if laptop else 131072,
            "training": {"weight_decay": 0.3, "steps_per_epoch": 500 if laptop else 2000},
            "evaluation": {"noise_band": 110},  # lines have no exponential tail, so false alarms must be counted
        }
        return layers.merge(defaults, among_lines if case.noise else {})

    def check(self, case: Case) -> None:
        networks.check_backend(self.backend)
        if not SPANS[0] <= case.span <= SPANS[1]:
            raise InputError(f"the cascade takes from 1 hour to 31 days of data, not {case.span / DAY:.3g} days")
        if case.orbit:
            raise InputError("the cascade model takes no orbit: use `raysearch search --asini`, or train another model")
        if case.observation.data_time <= 0:
            raise InputError("the observation holds no data: all its weights are zero")

    def bank_recipes(self, case: Case, seed: int, size: int, split: str) -> Sequence[Callable[[], Any]]:
        """Among lines the bank holds the cascade's own peaks. In Gaussian noise their laws are known."""
        from raysearch.models.cascade import line_ranking

        return line_ranking.recipes(self, case, seed, max(size, 1), split) if case.noise else []

    def bank(self, blocks: Sequence[Any], size: int, split: str) -> Any:
        from raysearch.models.cascade import line_ranking

        return line_ranking.PeakBank(blocks) if blocks else None

    def examples(self, case: Case, bank: Any, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        from raysearch.models.cascade import calibration, ranking

        if case.noise:
            return bank.examples(rng, count)
        features, labels = ranking.examples(case, rng, count)
        return np.pad(features, ((0, 0), (0, calibration.TERMS))), labels

    def build(self, case: Case) -> Any:
        """The ranking network. For a wide band this also runs the cascade on noise, to calibrate it."""
        from raysearch.models.cascade import calibration, line_ranking, ranking

        offsets = np.zeros(calibration.TERMS)
        if calibration.is_needed(case):
            offsets = calibration.fit(self.matched_filter(case), self.calibration_windows)
        return line_ranking.build(case, self.width, offsets) if case.noise else ranking.build(self.width, offsets)

    def detector(self, case: Case, network: Any = None) -> CascadeDetector:
        """With no `network` the statistic is plain 2F, which needs no training and no Keras."""
        from raysearch.models.cascade.detector import CascadeDetector

        return CascadeDetector(self.matched_filter(case), network)

    def matched_filter(self, case: Case) -> MatchedFilter:
        from raysearch.models.cascade.matched_filter import MatchedFilter

        self.check(case)
        return MatchedFilter(case, self.effort, self.edition, self.backend, self.cache_megabytes * 2**20)
