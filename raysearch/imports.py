"""Importing large packages quickly."""

import gc
import importlib
import sys
from typing import Any


def large(name: str) -> Any:
    """The module `name`, hidden from the garbage collector, whose scans cost Keras 3 s at import and at exit."""
    first = name not in sys.modules and gc.isenabled()
    if first:
        gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if first:
            gc.freeze()
            gc.enable()


def collect_rarely() -> None:
    """For processes whose imports are not ours to wrap, such as Ray Train's actors."""
    gc.set_threshold(100_000)
