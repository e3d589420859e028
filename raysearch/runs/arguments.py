"""A job's keywords, sorted into where it runs and its settings."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from raysearch import layers
from raysearch.formats.folder import Folder
from raysearch.schema import Settings


class Where(Settings):
    """Keywords that every job takes. Results depend on them only through rounding, so they may change on resuming."""

    out: str | None = Field(None, description="output folder or storage URI; by default a new one under ./runs")
    engine: Literal["ray", "local"] = Field("ray", description="Ray, which may be running already, or one process")
    workers: PositiveInt | None = Field(None, description="trainers or evaluators; by default what suits the cluster")
    generators: PositiveInt | None = Field(None, description="actors that make batches, for each trainer")
    tracking: bool = Field(True, description="whether the folder is mirrored to MLflow")


def split(
    config: str | os.PathLike[str] | None, settings: Mapping[str, Any], **named: Any
) -> tuple[Where, layers.Layer]:
    """Later ones win: the file `config`, the `named` keywords that are not None, and `settings`."""
    typed = {key: _as_in_a_file(value) for key, value in named.items() if value is not None}
    if isinstance(case := typed.get("case"), str) and case.lower().endswith((".yaml", ".yml")):
        content = layers.from_file(case)
        typed["case"] = content.get("case", content)
    given = layers.merge(layers.from_file(config), layers.nest(typed), layers.nest(_as_in_a_file(settings)))
    return Where.parse({key: given.pop(key) for key in Where.model_fields if key in given}), given


def _as_in_a_file(value: Any) -> Any:
    """Paths, results, cases and NumPy's numbers as the plain values that a settings file would hold."""
    if isinstance(value, Settings):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {key: _as_in_a_file(each) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_as_in_a_file, value))
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if isinstance(value, Folder) else value
