"""Settings come in layers of nested dictionaries: defaults, a file, then the command line."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, get_args

from raysearch.errors import InputError
from raysearch.formats import yaml_files
from raysearch.schema import Preset, Settings

Layer = dict[str, Any]


def resolve[S: Settings](cls: type[S], *layers: Mapping[str, Any]) -> S:
    """Validated settings, in which later layers win."""
    return cls.parse(merge(*layers))


def resolve_preset[S: Settings](
    cls: type[S], defaults: Callable[[Preset], Mapping[str, Any]], chosen: Mapping[str, Any]
) -> S:
    """Validated settings: what was `chosen`, over the `defaults` of its preset, which is "laptop" unless it says so."""
    preset = chosen.get("preset", "laptop")
    if preset not in get_args(Preset):
        raise InputError(f"preset must be {' or '.join(get_args(Preset))} (got {preset!r})")
    return resolve(cls, defaults(preset), chosen, {"preset": preset})


def merge(*layers: Mapping[str, Any]) -> Layer:
    merged: Layer = {}
    for layer in layers:
        for key, value in layer.items():
            below = merged.get(key)
            if isinstance(below, Mapping) and isinstance(value, Mapping):
                value = merge(below, value)
            merged[key] = value
    return merged


def from_file(path: str | os.PathLike[str] | None) -> Layer:
    if path is None:
        return {}
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(yaml_files.MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return nest(yaml_files.parse_mapping(content, str(path)))


def from_assignments(assignments: Iterable[str]) -> Layer:
    """The layer that texts such as "training.epochs=3" describe."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key=value, not {assignment!r}")
        values[yaml_files.tidy_key(key)] = yaml_files.parse(text, f"--set {key}")
    return nest(values)


def nest(dotted: Mapping[str, Any]) -> Layer:
    """{"a.b": 1} as {"a": {"b": 1}}. A bare `case` or `model` is short for its name, so that layers merge."""
    short_for = {"case": "case.base", "model": "model.name"}

    def branch(key: str, value: Any) -> Layer:
        path = short_for.get(key, key) if isinstance(value, str) or callable(value) else key
        return functools.reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), value)

    return merge(*(branch(key, value) for key, value in dotted.items()))


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: Layer = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
