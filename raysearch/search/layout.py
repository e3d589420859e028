"""The span of users' data, and the frequencies that a search of a band needs of them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.case import Case
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError

SEGMENT = 21600.0  # s, or as near as divides the span
SHORTEST_SPAN = 3600.0  # s; less data are padded with a gap


def time_range(sft_sets: Sequence[SftSet]) -> tuple[float, float]:
    """The GPS start and end of the data."""
    return min(each.starts[0] for each in sft_sets), max(each.starts[-1] + each.duration for each in sft_sets)


def case_between(sft_sets: Sequence[SftSet], start: float, end: float, prior: Mapping[str, Any]) -> Case:
    """A case without weights from GPS `start` to `end`, or a few seconds more to fill its last segment."""
    span = max(end - start, SHORTEST_SPAN)
    segments = max(1, round(span / SEGMENT))
    duration = math.ceil(span / segments - 1e-6)
    values = {
        "name": "data",
        "start": float(start),
        "span": segments * duration,
        "segment_duration": duration,
        "detectors": [each.detector for each in sft_sets],
        "freq": (20, 20),  # the caller sets the band
        "depth": 1,  # and so has each injection
    }
    return Case.parse(values | dict(prior))


def seen_between(case: Case, band: tuple[float, float], epoch: float) -> tuple[float, float]:
    """The frequencies at which detectors see, during `case`, signals that were in `band` at GPS `epoch`."""
    times = np.linspace(0, case.span, math.ceil(case.span / 3600) + 1)
    velocity, age = geometry.sample(case.observation, times).velocity, times + case.start - epoch
    edges = []
    for side, freq in enumerate(band):
        f1dot, f2dot = (limits[side] for limits in case.spin_down_ranges(freq))
        if case.sky is None:
            doppler = (2 * side - 1) * np.linalg.norm(velocity, axis=-1)
        else:
            doppler = velocity @ geometry.unit_vector(*np.array(case.sky))
        if case.orbit:
            fastest = {"asini": case.orbit["asini"][1], "period": case.orbit["period"][0]}
            doppler = doppler + (2 * side - 1) * source.orbital_speed(fastest)
        edges.append(source.spin_frequency((freq, f1dot, f2dot), age) * (1 + doppler))
    return float(edges[0].min()), float(edges[1].max())


def needed(cases: Sequence[Case], band: tuple[float, float], epoch: float) -> tuple[float, float]:
    lows, highs = zip(*(seen_between(case, band, epoch) for case in cases), strict=True)
    return min(lows), max(highs)


def covered_band(
    sft_sets: Sequence[SftSet], cases: Sequence[Case], band: tuple[float, float] | None
) -> tuple[float, float]:
    """`band` if the files cover it, Doppler wings and spin-down included; for None, the widest that they do."""
    epoch = time_range(sft_sets)[0]
    low, high = max(each.band[0] for each in sft_sets), min(each.band[1] for each in sft_sets)
    reach = needed(cases, (low, high), epoch)
    widest = max(1, math.ceil((2 * low - reach[0]) * 1e3 + 0.1) / 1e3), math.floor((2 * high - reach[1]) * 1e3) / 1e3
    have = ", ".join(f"{each.band[0]:.4f} to {each.band[1]:.4f} Hz ({each.detector})" for each in sft_sets)
    advice = f"The widest band that they allow is {widest[0]:.3f}:{widest[1]:.3f}"
    if widest[0] >= widest[1]:
        advice = "They are too narrow for any band"
    if band is None:
        if widest[0] >= widest[1]:
            raise InputError(f"the files cover {have}. {advice}, given Doppler wings and spin-down")
        return widest
    wanted = needed(cases, band, epoch)
    if wanted[0] < low or wanted[1] > high:
        raise InputError(
            f"the band {band[0]:g}:{band[1]:g} needs {wanted[0]:.4f} to {wanted[1]:.4f} Hz with its Doppler wings "
            f"and spin-down, but the files cover {have}. {advice}"
        )
    return band
