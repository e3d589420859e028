"""Train, tune and evaluate gravitational-wave detectors on Ray."""

import importlib
from typing import Any

# Resolved on first use, so that importing the package costs nothing.
_PUBLIC = {
    "Case": "raysearch.cw.case",
    "InputError": "raysearch.errors",
    "generate_bursts": "raysearch.runs.burst.generation",
    "get_case": "raysearch.cw.catalogue",
    "load": "raysearch.runs.trained",
    "noise_windows": "raysearch.cw.noise",
    "signal_windows": "raysearch.cw.signals",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'raysearch' has no attribute {name!r}")
    return getattr(importlib.import_module(_PUBLIC[name]), name)
