"""The models by name: our own, and those that installed packages add."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

from raysearch.errors import InputError
from raysearch.models import functions
from raysearch.models.base import ModelSettings

ENTRY_POINTS = "raysearch.models"
BUILT_IN = {
    "large-kernel": "raysearch.models.large_kernel.settings:LargeKernelSettings",
    "compact": "raysearch.models.compact.settings:CompactSettings",
    "cascade": "raysearch.models.cascade.settings:CascadeSettings",
    "custom": "raysearch.models.custom:CustomSettings",
}


def settings_class(name: str) -> type[ModelSettings]:
    if name in BUILT_IN:
        return importlib.metadata.EntryPoint(name, BUILT_IN[name], ENTRY_POINTS).load()
    installed = importlib.metadata.entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join([*(each for each in BUILT_IN if each != "custom"), *sorted(installed.names)])
        raise InputError(f"unknown model {name!r}; choose from {known}, or give your own as MODULE:FUNCTION")
    found = installed[name].load()
    if not (isinstance(found, type) and issubclass(found, ModelSettings)):
        raise InputError(f"the installed model {name} ({installed[name].value}) is not a subclass of ModelSettings")
    return found


def declared(section: Mapping[str, Any]) -> dict[str, Any]:
    """A `model` section as the user gave it, in the form that is stored: a function becomes a label."""
    name = section.get("name")
    if functions.is_function(name):
        return {**section, "name": "custom", "function": functions.declare(name).label}  # type: ignore[arg-type]
    return {**section, "name": name.lower()} if isinstance(name, str) and name.lower() in BUILT_IN else dict(section)
