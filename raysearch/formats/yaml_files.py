"""Settings files: YAML 1.2, in which 1e-10 is a number. Loading runs no code."""

import io
import itertools
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, YAMLError

from raysearch.errors import InputError

MAX_BYTES = 2_000_000
MAX_VALUES = 1_000_000  # aliases can make a small file stand for very many


def parse(content: bytes | str, origin: str) -> Any:
    """The value of a YAML text, with keys in lower case and underscores for hyphens."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{origin} is larger than the {MAX_BYTES:,} bytes that a settings file may have")
    try:
        return _tidy(YAML(typ="safe", pure=True).load(content), origin, itertools.count())
    except (YAMLError, RecursionError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}") from None


def parse_mapping(content: bytes, origin: str) -> dict[str, Any]:
    values = parse(content, origin)
    if not isinstance(values, dict):
        raise InputError(f"{origin} must hold `key: value` lines")
    return values


def dump(values: Any) -> bytes:
    writer, text = YAML(typ="safe", pure=True), io.BytesIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.default_flow_style = False
    writer.representer.add_representer(
        list, lambda dumper, items: dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
    )
    writer.dump(values, text)
    return text.getvalue()


def tidy_key(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def _tidy(value: Any, origin: str, counter: Iterator[int]) -> Any:
    if next(counter) > MAX_VALUES:
        raise InputError(f"{origin} holds more than {MAX_VALUES:,} values")
    if isinstance(value, list):
        return [_tidy(item, origin, counter) for item in value]
    if not isinstance(value, dict):
        return value
    tidied = {tidy_key(key): _tidy(item, origin, counter) for key, item in value.items()}
    if len(tidied) < len(value):
        raise InputError(f"{origin} spells one key in two ways, among: {', '.join(map(str, value))}")
    return tidied
