"""The case of a training or a sweep for which none was named in full."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from raysearch import layers
from raysearch.errors import InputError

if TYPE_CHECKING:
    from raysearch.runs.engine import Engine

_CASES = {"allsky": "allsky-20", "directed": "g347-20"}


def with_data_case(given: Mapping[str, Any]) -> layers.Layer:
    """With `like`, and perhaps `band`, `lines` and `channel`, replaced by the case of those files."""
    rest = dict(given)
    patterns, band = rest.pop("like", None), rest.pop("band", None)
    more = {key: rest.pop(key) for key in ("lines", "channel") if key in rest}
    if patterns:
        from raysearch.runs.search.like import like

        return layers.merge(like(patterns, band, rest, **more), rest)
    if band:
        raise InputError("--band goes with --like; a case's own band is case.freq")
    if more:
        raise InputError(f"--{next(iter(more))} goes with --like; for simulated lines, use --set case.noise=instrument")
    return rest


def with_default_case(given: Mapping[str, Any], engine: Engine) -> layers.Layer:
    """If no case was given: the 20 Hz case of `search`, at the paper's size if there are GPUs, else the short one."""
    rest = dict(given)
    search, case = rest.pop("search", "allsky"), rest.get("case", {})
    if search not in _CASES:
        raise InputError(f"search must be {' or '.join(_CASES)} (got {search!r})")
    if not isinstance(case, Mapping) or {"base", "name", "freq"} & case.keys():
        return rest
    name, full = _CASES[search], engine.has_gpu()
    defaults = {"case": name if full else f"{name}-short", "preset": "paper" if full else "laptop"}
    return layers.merge(layers.nest(defaults), rest)
