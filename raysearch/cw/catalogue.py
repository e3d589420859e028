"""The named cases, and what Joshi & Prix 2024 (arXiv:2408.07070) report for them."""

import math
from dataclasses import dataclass
from typing import Any

from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.cw.remnants import REMNANTS
from raysearch.errors import InputError

WEAVE_P_DET = 0.9  # by definition of each case's depth
PAPER_FALSE_ALARM = 0.01  # per 50 mHz


def _rounded(sky: tuple[float, float]) -> tuple[float, ...]:
    """The named cases are defined to five decimals, which is ample for 10 days."""
    return tuple(round(angle, 5) for angle in sky)


_SEARCHES: dict[str, dict[str, Any]] = {
    "allsky": {"f1dot": (-1e-10, 0)},
    "g347": {"sky": _rounded(REMNANTS["g347"]), "age": 1600},
    "casa": {"sky": _rounded(REMNANTS["casa"]), "age": 330},
}


@dataclass(frozen=True)
class PaperFigures:
    depth: float  # where a coherent Weave search detects 90 %
    p_det: float
    d90: float


PUBLISHED = {
    "allsky-20": PaperFigures(39.0, 0.670, 29.3),
    "allsky-100": PaperFigures(37.3, 0.528, 23.9),
    "allsky-200": PaperFigures(36.6, 0.476, 22.4),
    "allsky-500": PaperFigures(35.6, 0.415, 20.1),
    "allsky-1000": PaperFigures(33.4, 0.388, 18.3),
    "allsky-broadband": PaperFigures(33.4, 0.360, 18.8),
    "g347-20": PaperFigures(42.9, 0.727, 33.7),
    "g347-100": PaperFigures(42.5, 0.682, 31.8),
    "g347-200": PaperFigures(42.1, 0.653, 30.7),
    "g347-500": PaperFigures(40.8, 0.620, 28.7),
    "g347-1000": PaperFigures(40.4, 0.554, 26.5),
    "casa-20": PaperFigures(42.9, 0.665, 31.6),
    "casa-100": PaperFigures(42.5, 0.601, 29.3),
    "casa-200": PaperFigures(42.0, 0.573, 28.2),
}


def depth_curve(search: str) -> tuple[tuple[float, float], ...]:
    """(frequency, Weave's depth) of the narrow-band cases of "allsky", "g347" or "casa", for 10 days."""
    parts = {name: name.split("-") for name in PUBLISHED}
    return tuple(
        (float(freq), PUBLISHED[name].depth)
        for name, (kind, freq) in parts.items()
        if kind == search and freq.isdigit()
    )


def _benchmark(name: str) -> Case:
    search, band = name.split("-")
    if band == "broadband":
        frequencies: dict[str, Any] = {"freq": (20, 1000), "test_depths": depth_curve(search)}
    else:
        frequencies = {"freq": (float(band), float(band) + 0.05)}
    return Case(name=name, window_band=824 / 21600, depth=PUBLISHED[name].depth, **frequencies, **_SEARCHES[search])


def _short(name: str) -> Case:
    full = _benchmark(name)
    depth = round(full.depth * math.sqrt(2 * DAY / full.span), 1)
    return full.replace(name=f"{name}-short", span=2 * DAY, window_band=64 / 21600, depth=depth)


def _with_lines(name: str) -> Case:
    """About one line in each detector for each window."""
    clean = _benchmark(name)
    return clean.replace(name=f"{name}-lines", noise={"lines_per_hz": round(1 / clean.band)})


_OURS = [_short("allsky-20"), _short("g347-20"), _with_lines("allsky-20")]
CASES = {case.name: case for case in [*map(_benchmark, PUBLISHED), *_OURS]}


def get_case(case: str | Case) -> Case:
    """The case of that name, in any letter case; a `Case` is returned as it is."""
    if isinstance(case, Case):
        return case
    name = str(case).strip().lower()
    if name not in CASES:
        raise InputError(f"unknown case {case!r}; choose from {', '.join(CASES)}")
    return CASES[name]


def named_problem(case: Case) -> str | None:
    """The named case that poses the same problem, whatever its segments and windows; else None."""
    cut = {"name", "segment_duration", "window_band"}
    problem = case.model_dump(exclude=cut)
    return next((name for name, known in CASES.items() if known.model_dump(exclude=cut) == problem), None)
