"""Digests by which stored work is matched to what it was made from."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pydantic


def of_bytes(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def of(value: Any) -> str:
    """The same in every process for equal settings, arrays, dataclasses and functions with their arguments."""
    return of_bytes(json.dumps(value, sort_keys=True, default=_as_plain_values).encode())


def _as_plain_values(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.dtype.hasobject else [value.dtype.str, value.shape, of_bytes(value.tobytes())]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range | slice | complex | bytes | enum.Enum):
        return repr(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__, value.__name__]
    if inspect.isclass(value) or (inspect.isfunction(value) and not value.__closure__):
        return value.__qualname__
    if dataclasses.is_dataclass(value):
        compared = [field.name for field in dataclasses.fields(value) if field.compare]
        return [type(value).__name__, {name: getattr(value, name) for name in compared}]
    raise TypeError(f"{value!r:.80} has no fingerprint: use a dataclass or functools.partial")
