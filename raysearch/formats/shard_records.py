"""A shard's result as one table, which is what a store keeps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raysearch.formats.folder import Table


def as_record(**parts: Mapping[str, Any]) -> Table:
    """Named groups of numbers and flat arrays as a table of one row, in which an array is a list."""
    record = {f"{part}/{key}": np.empty(1, object) for part, values in parts.items() for key in values}
    for name, column in record.items():
        part, _, key = name.partition("/")
        column[0] = parts[part][key]
    return record


def parts_of(record: Table) -> dict[str, dict[str, Any]]:
    """The inverse of `as_record`."""
    parts: dict[str, dict[str, Any]] = {}
    for name, column in record.items():
        part, _, key = name.partition("/")
        parts.setdefault(part, {})[key] = column[0]
    return parts


def part_of(record: Table, part: str) -> dict[str, Any]:
    return parts_of(record)[part]
