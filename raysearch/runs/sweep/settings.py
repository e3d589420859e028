"""The settings of a sweep: a run's settings, and the axes along which trials depart from them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from raysearch import layers
from raysearch.errors import InputError
from raysearch.models import functions, registry
from raysearch.runs.settings import RunSettings, resolve_run
from raysearch.schema import Settings

Point = dict[str, Any]
"""A value for each axis, by the setting's dotted name."""

_SWEEP_KEYS = ("space", "trials", "early_stopping")


class Range(Settings):
    """Whole numbers if both ends are."""

    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("a range needs low below high, and above 0 if it is logarithmic")
        return self


class SweepSettings(Settings):
    trials: int = Field(ge=1, le=10_000)
    early_stopping: bool = Field(True, description="ASHA stops the worse half at each rung")
    space: dict[str, Annotated[list[Any], Field(min_length=1)] | Range] = Field(min_length=1)
    run: dict[str, Any] = Field(description="what the user set for every trial")
    budget: dict[str, Any] = Field(description="defaults for trials only, which best.yaml leaves out")
    functions: tuple[Any, ...] = Field((), exclude=True, description="users' own, which must travel with the trials")

    def layer(self, point: Point) -> dict[str, Any]:
        """The settings that `raysearch train --config` needs for `point`."""
        name = point.get("model.name")
        own = {"model.name": "custom", "model.function": name} if functions.is_function(name) else {}
        layer = layers.merge(self.run, layers.nest(point | own))
        if name and not own:
            layer["model"] = {key: value for key, value in layer["model"].items() if key != "function"}
        return layer

    def trial(self, point: Point) -> RunSettings:
        """Trials are compared by p_det, so a model whose preset judges epochs otherwise gets validation signals."""
        settings = resolve_run(self.budget, self.layer(point))
        if not settings.validation.signals:
            settings = resolve_run(self.budget, {"validation": _least_validation(settings)}, self.layer(point))
        if not settings.validation.signals:
            raise InputError("a sweep compares trials by p_det, so validation.signals must be above 0")
        return settings


def resolve_sweep(given: Mapping[str, Any]) -> SweepSettings:
    """Settings from a layer that holds a run's settings and perhaps `space`, `trials` and `early_stopping`."""
    own = {key: given[key] for key in _SWEEP_KEYS if key in given}
    run = layers.nest({key: value for key, value in given.items() if key not in _SWEEP_KEYS})
    if isinstance(run.get("model"), Mapping):
        run["model"] = registry.declared(run["model"])
    base = resolve_run(run)
    if not isinstance(own.get("space", {}), Mapping):
        raise InputError("space must map settings to lists of values")
    space = _axes(own["space"], base) if "space" in own else _default_space(base, layers.flatten(run))
    if isinstance(space.get("model.name"), list):
        space["model.name"] = [_model_label(name) for name in space["model.name"]]
    labels = [base.model.label, *space.get("model.name", ())]
    own["functions"] = tuple(filter(None, map(functions.named, labels)))
    defaults = {"trials": 6 if base.preset == "laptop" else 24, "budget": _budget(base)}
    return layers.resolve(SweepSettings, defaults, own | {"space": space, "run": run})


def _default_space(base: RunSettings, pinned: Mapping[str, Any]) -> dict[str, Any]:
    space: dict[str, Any] = {}
    durations = [3600 * hours for hours in (3, 6, 12, 24)]
    if getattr(base.model, "form", None) == "power":  # it joins segments itself, so their length changes nothing
        space["model.stretch_duration"] = [2 * duration for duration in durations]
    elif dividing := [duration for duration in durations if base.case.span % duration == 0]:
        space["case.segment_duration"] = dividing
    if "kernel_scale" in type(base.model).model_fields and "model.kernel_widths" not in pinned:
        space["model.kernel_scale"] = [0.5, 1, 2]
    if base.bank_size:
        space["bank_size"] = [512, 4096, 32768]
    return {key: values for key, values in space.items() if key not in pinned}


def _budget(base: RunSettings) -> dict[str, Any]:
    # Fixing the band keeps windows, and so false alarms, comparable when the segment duration changes.
    budget: dict[str, Any] = {"case": {"window_band": base.case.band}}
    if base.preset == "laptop":
        budget["training"] = {"steps_per_epoch": max(1, base.training.steps_per_epoch // 5)}
    if not base.validation.signals:
        budget["validation"] = _least_validation(base)
    return budget


def _least_validation(run: RunSettings) -> dict[str, int]:
    """Enough noise for about one window in it to exceed the default threshold."""
    return {"signals": 256, "noise": max(128, round(4 / run.case.band))}


def _model_label(name: Any) -> str:
    return functions.declare(name).label if functions.is_function(name) else str(name).lower()


def _axes(space: Mapping[str, Any], base: RunSettings, prefix: str = "") -> dict[str, Any]:
    """The axes by their full dotted names. The section may be left out of a name, as in `segment_duration`."""
    known = {*layers.flatten(base.model_dump()), *(f"model.{key}" for key in base.model.keys)}
    axes: dict[str, Any] = {}
    for key, values in space.items():
        if isinstance(values, Mapping) and not {"low", "high"} & values.keys():
            axes |= _axes(values, base, f"{prefix}{key}.")
            continue
        names = [section + prefix + key.lower() for section in ("", "case.", "model.", "training.")]
        name = "model.name" if key == "model" else next((name for name in names if name in known), None)
        if name is None and names[0].startswith("model."):  # perhaps of another model on an axis, or a **keyword
            name = names[0]
        if name is None:
            raise InputError(f"unknown setting {prefix}{key} in space")
        axes[name] = values
    return axes
