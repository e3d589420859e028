"""The models by name."""

import importlib

from raysearch.errors import InputError
from raysearch.models.base import ModelSettings

MODELS = {
    "large-kernel": ("raysearch.models.large_kernel", "LargeKernelSettings"),
    "compact": ("raysearch.models.compact.settings", "CompactSettings"),
    "cascade": ("raysearch.models.cascade.settings", "CascadeSettings"),
}


def settings_class(name: str) -> type[ModelSettings]:
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}; choose from {', '.join(MODELS)}")
    module, attribute = MODELS[name]
    return getattr(importlib.import_module(module), attribute)
