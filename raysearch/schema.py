"""The base of all settings: typed, frozen, hashable, and strict about unknown keys."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import pydantic

from raysearch.errors import InputError

Preset = Literal["paper", "laptop"]


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`, naming every key at fault in one `InputError`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise InputError("; ".join(_describe(fault, prefix) for fault in error.errors())) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse({**dict(self), **changes})


def _describe(fault: Mapping[str, Any], prefix: str) -> str:
    key = (prefix + ".".join(map(str, fault["loc"]))).rstrip(".")
    if fault["type"] == "extra_forbidden":
        return f"unknown setting {key}"
    if fault["type"] == "missing":
        return f"setting {key} is required"
    if fault["type"] == "value_error":
        return f"{key}: {fault['ctx']['error']}".removeprefix(": ")
    return f"{key}: {fault['msg']} (got {fault['input']!r:.80})"
