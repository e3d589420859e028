"""Importing large packages quickly."""

import atexit
import gc
import importlib
import sys
from typing import Any

_KERAS_EXTRAS = ("IPython", "matplotlib", "scipy.signal", "sklearn")  # for its plots, sound files and wrappers
_left_out: list[str] = []


def large(name: str) -> Any:
    """The module `name`, hidden from the garbage collector, whose scans cost Keras 3 s at import and at exit."""
    if name in sys.modules or not gc.isenabled():
        return importlib.import_module(name)
    missing = [each for each in _left_out if each not in sys.modules]
    sys.modules.update(dict.fromkeys(missing))  # type: ignore[arg-type]  # importing these now fails
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
        for each in missing:
            del sys.modules[each]


def leave_out_keras_extras() -> None:
    """For workers. Keras will take some packages for not installed, which spares a third of its import."""
    _left_out[:] = _KERAS_EXTRAS


def collect_rarely() -> None:
    """For processes of our own. The collector's scans of the modules cost over a second, at import and at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
