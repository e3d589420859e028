"""The settings of a continuous-wave run."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, SerializeAsAny, field_validator, model_validator

from raysearch import layers
from raysearch.cw import catalogue
from raysearch.cw.case import Case
from raysearch.data.zones import Zones
from raysearch.errors import InputError
from raysearch.models import registry
from raysearch.models.base import ModelSettings
from raysearch.schema import Preset, Settings
from raysearch.studies import noise_scores, thresholds
from raysearch.training.task import TrainingSettings

DEFAULT_MODEL = "large-kernel"


class ValidationSettings(Settings):
    """Windows scored after every epoch. With no signals, epochs are judged by `val_loss`."""

    signals: int = Field(ge=0, le=1_000_000)
    noise: int = Field(ge=0, le=10_000_000)


class EvaluationSettings(Settings):
    signals: int = Field(ge=10, le=10_000_000, description="test signals for p_det")
    curve_signals: int = Field(ge=10, le=1_000_000, description="for each point of a curve")
    noise_band: float = Field(gt=0, le=1_000_000, description="Hz of noise for the threshold")
    false_alarm: float = Field(0.01, gt=0, lt=1, description="probability per 50 mHz")
    seed: NonNegativeInt | None = Field(None, description="by default the run's")
    case: Case | None = Field(None, description="by default the case trained on")


class RunSettings(Settings):
    case: Case
    model: SerializeAsAny[ModelSettings]
    preset: Preset
    seed: NonNegativeInt = 0
    bank_size: int = Field(32768, ge=0, le=4_194_304)
    transport: Literal["float32", "float16", "signals"] = Field(
        "float32", description="what generators send: whole windows, or signals to which the trainer adds noise"
    )
    training: TrainingSettings
    validation: ValidationSettings
    evaluation: EvaluationSettings

    @field_validator("model", mode="before")
    @classmethod
    def _named_model(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return registry.settings_class(values.get("name", DEFAULT_MODEL)).model_validate(values)

    @model_validator(mode="after")
    def _epochs_can_be_judged(self) -> Self:
        if not self.validation.signals and not self.training.validation_examples:
            raise ValueError("validation.signals or training.validation_examples must be above 0")
        return self

    @property
    def test_case(self) -> Case:
        return self.evaluation.case or self.case

    @property
    def validation_case(self) -> Case:
        return self.model.validation_case(self.case)

    @property
    def validation_noise(self) -> int:
        """How many windows of `validation_case` hold the noise of `validation.noise` whole ones."""
        return math.ceil(self.validation.noise * self.case.bins / self.validation_case.bins)

    @property
    def test_seed(self) -> int:
        return self.seed if self.evaluation.seed is None else self.evaluation.seed

    def check(self) -> None:
        """Refuse what cannot work, before anything is started or written."""
        self.case.check_window()
        self.model.check(self.case)
        for case in (self.case, self.test_case):
            Zones(case).check()
        if self.bank_size == 0 and self.model.needs_bank:
            raise InputError(f"bank_size must be above 0 for the {self.model.name} model")
        if self.transport == "signals" and not (self.case.has_plain_noise and self.model.has_plain_examples()):
            raise InputError("transport: signals needs a model without examples of its own, and gapless Gaussian noise")
        if self.test_case.shape != self.case.shape:
            raise InputError(
                f"the model takes windows of shape {self.case.shape}, "
                f"but those of {self.test_case.name} have shape {self.test_case.shape}"
            )
        if self.validation.signals:
            rate = thresholds.false_alarm_in(self.case.band, self.evaluation.false_alarm)
            thresholds.check_independent(self.validation.noise, rate, "validation.noise")
        noise_scores.NoiseBands(self.test_case, self.evaluation.noise_band).check(self.evaluation.false_alarm)


def resolve_run(*given: Mapping[str, Any]) -> RunSettings:
    """Checked settings from layers such as {"case": "allsky-20", "model": "compact"} over the preset's."""
    chosen = layers.merge({"model": {"name": DEFAULT_MODEL}}, *map(layers.nest, given))
    if "case" not in chosen:
        raise InputError("no case was given: use --case, and see `raysearch cases`")
    if not isinstance(chosen["model"], Mapping):
        raise InputError(f"model must be a name, a function or a section of settings (got {chosen['model']!r:.80})")
    case = chosen["case"] = resolve_case(chosen["case"])
    case.check_window()
    chosen["model"] = registry.declared(chosen["model"])
    model = registry.settings_class(str(chosen["model"]["name"]))

    def defaults(preset: Preset) -> dict[str, Any]:
        # Sending only signals is the fastest on a GPU, and the slowest on a CPU.
        sparse = preset == "paper" and model.has_plain_examples() and case.has_plain_noise
        transport = {"transport": "signals"} if sparse else {}
        own = model.preset_for(preset, case, chosen["model"])
        return layers.merge({"training": {}}, transport, _sample_sizes(preset, case), own)

    settings = RunSettings.parse(chosen) if _is_whole(chosen) else layers.resolve_preset(RunSettings, defaults, chosen)
    settings.check()
    return settings


def _is_whole(given: Mapping[str, Any]) -> bool:
    """Whether this is a run's own settings.yaml, which takes nothing from a preset that may have changed since."""
    wanted = {*RunSettings.model_fields, *(f"evaluation.{key}" for key in ("seed", "false_alarm"))}
    return wanted <= {*given, *layers.flatten(given)}


def resolve_case(values: Any) -> Case:
    """A case from its settings, laid over the named case that `base`, or else `name`, refers to."""
    if isinstance(values, Case | str):
        return catalogue.get_case(values)
    if not isinstance(values, Mapping):
        raise InputError(f"case must be a name or a section of settings (got {values!r})")
    changes = dict(values)
    named = changes.get("name") if str(changes.get("name")) in catalogue.CASES else None
    base = changes.pop("base", named)
    start = catalogue.get_case(base) if base else None
    if start and named and named != start.name:
        raise InputError(f"the case is given both as {start.name} and as {named}")
    case = Case.parse(layers.merge(start.model_dump() if start else {}, changes), "case.")
    if case.name in catalogue.CASES and catalogue.named_problem(case) != case.name:
        return case.replace(name=f"{case.name}-modified")  # its figures must not pass for the benchmark's
    return case


def _sample_sizes(preset: str, case: Case) -> dict[str, Any]:
    """Sizes that follow the window's band and span, so that they are the same for any segment duration."""
    # Windows of noise in which four exceed the default threshold.
    few_alarms = 1024 * round(4 / thresholds.false_alarm_in(case.band, 0.01) / 1024 + 0.5)
    if preset == "paper":
        return {
            "validation": {"signals": 4096, "noise": 4 * few_alarms},
            "evaluation": {"signals": 32768, "curve_signals": 32768, "noise_band": 5000},
        }
    small = case.band * case.span * len(case.detectors) <= 8192
    return {
        "validation": {"signals": 4096 if small else 512, "noise": 2 * few_alarms if small else few_alarms},
        "evaluation": {
            "signals": 16384 if small else 4096,
            "curve_signals": 4096 if small else 512,
            "noise_band": 400 if small else 150,
        },
    }
