"""Train, tune and evaluate gravitational-wave detectors on Ray."""

import importlib
from typing import TYPE_CHECKING, Any

from raysearch.version import __version__ as __version__

if TYPE_CHECKING:  # for editors and type checkers; a test keeps it the same as `_PUBLIC`
    from raysearch.api import compare as compare
    from raysearch.api import evaluate as evaluate
    from raysearch.api import follow_up as follow_up
    from raysearch.api import save_bursts as save_bursts
    from raysearch.api import scan_strain as scan_strain
    from raysearch.api import search_sfts as search_sfts
    from raysearch.api import sky_map as sky_map
    from raysearch.api import sweep as sweep
    from raysearch.api import train as train
    from raysearch.api import train_bursts as train_bursts
    from raysearch.cw.case import Case as Case
    from raysearch.cw.catalogue import get_case as get_case
    from raysearch.cw.prior import draw_signals as draw_signals
    from raysearch.cw.signals import rho_squared as rho_squared
    from raysearch.cw.signals import signal_windows as signal_windows
    from raysearch.data.case_noise import noise_windows as noise_windows
    from raysearch.errors import InputError as InputError
    from raysearch.errors import RunError as RunError
    from raysearch.models.base import Detector as Detector
    from raysearch.models.base import ModelSettings as ModelSettings
    from raysearch.results import open_run as open_run
    from raysearch.runs.burst.generation import generate_bursts as generate_bursts
    from raysearch.runs.trained import load as load

# Resolved on first use, so that importing the package costs nothing.
_PUBLIC = {
    "train": "api",
    "evaluate": "api",
    "sky_map": "api",
    "sweep": "api",
    "compare": "api",
    "search_sfts": "api",
    "follow_up": "api",
    "train_bursts": "api",
    "save_bursts": "api",
    "scan_strain": "api",
    "open_run": "results",
    "load": "runs.trained",
    "generate_bursts": "runs.burst.generation",
    "get_case": "cw.catalogue",
    "draw_signals": "cw.prior",
    "rho_squared": "cw.signals",
    "signal_windows": "cw.signals",
    "noise_windows": "data.case_noise",
    "Case": "cw.case",
    "Detector": "models.base",
    "ModelSettings": "models.base",
    "InputError": "errors",
    "RunError": "errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'raysearch' has no attribute {name!r}")
    return getattr(importlib.import_module(f"raysearch.{_PUBLIC[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_PUBLIC]
