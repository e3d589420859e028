"""From settings to a checked plan of a search. Everything that can be refused is refused here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.data import conversion, screening
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.models import networks
from raysearch.search import layout, preparation
from raysearch.search.findings import Coverage, Forecast
from raysearch.search.semicoherent import planner
from raysearch.search.semicoherent.planner import Planner, WorkPlan
from raysearch.search.semicoherent.space import Space
from raysearch.search.settings import SearchSettings
from raysearch.units import duration_text

BUDGET_PER_HERTZ = 1200.0  # CPU s
LEAST_BUDGET = 60.0
# Less data get a default budget that grows with the frequency, as the cost of nearly all their depth does.
SHORT = 12 * DAY
SHORT_FREQ = 250.0  # Hz, from which it does so
NOISE_SAMPLES = (3, 12)  # frequencies and times at which the noise is read for a forecast
NOISE_SAMPLE = (6 * 3600.0, 64)  # the seconds and the samples of each


@dataclass(frozen=True)
class PlannedJob(Coverage):
    """All that a worker needs. It holds no data, only where they are."""

    plan: WorkPlan


class Planned(NamedTuple):
    job: PlannedJob
    forecasts: list[Forecast]  # the job's, and then those of any other budgets asked for


def planned(settings: SearchSettings, sft_sets: Sequence[SftSet], other_budgets: Sequence[float] = ()) -> Planned:
    """The search of all the data. `other_budgets` are multiples of its own."""
    networks.check_backend(settings.backend)
    start, end = layout.time_range(sft_sets)
    case = layout.case_between(sft_sets, start, end, settings.prior)
    band = layout.covered_band(sft_sets, [case], settings.band)
    lines, spectra = preparation.read_lists(settings, band)
    sft_sets = screening.for_reading(sft_sets, *layout.seen_between(case, band, start))
    lines = preparation.with_zeroed_bins(lines, sft_sets)
    case = layout.case_between(sft_sets, start, layout.time_range(sft_sets)[1], settings.prior).replace(freq=band)
    case = case.replace(weights=[_times_with_data(each, case.start, case.span) for each in sft_sets])

    weighed = Planner(
        Space(case), band, settings.band_width, settings.stretch, settings.injections, settings.noise_windows
    )
    budget = settings.effort * (settings.budget or _default_budget(band, case.span))
    if settings.budget and budget < weighed.least_seconds:
        raise InputError(
            f"a budget of {duration_text(budget)} is too small for any search of {band[1] - band[0]:.4g} Hz: "
            f"the least is {math.ceil(weighed.least_seconds / settings.effort)} s"
        )
    budgets = [max(factor * budget, weighed.least_seconds) for factor in (1, *other_budgets)]
    plans = [weighed.plan(each, planner.LEAST_GAIN / settings.effort) for each in budgets]
    sqrt_sn = _typical_noise(sft_sets, band, spectra)
    stretches = [
        _part(case, first, min(first + weighed.stretch, case.span)) for first in plans[0].regions[0].design.edges[:-1]
    ]
    job = PlannedJob(settings, sft_sets, band, stretches, float(start), lines, spectra, plans[0])
    return Planned(job, [_forecast(plan, each, sqrt_sn) for plan, each in zip(plans, budgets, strict=True)])


def _default_budget(band: tuple[float, float], span: float) -> float:
    growth = max(1, band[1] / SHORT_FREQ) ** 2 if span <= SHORT else 1
    return growth * max(LEAST_BUDGET, BUDGET_PER_HERTZ * (band[1] - band[0]))


def _times_with_data(sfts: SftSet, start: float, span: float) -> list[tuple[float, float, float]]:
    """As a case's weights: runs of SFTs without a gap."""
    starts, ends = (sfts.starts - start).clip(0, span), (sfts.starts + sfts.duration - start).clip(0, span)
    first = np.append(True, starts[1:] > ends[:-1] + 1e-3)
    return [(a, b, 1.0) for a, b in zip(starts[first].tolist(), ends[np.roll(first, -1)].tolist(), strict=True)]


def _part(case: Case, first: float, last: float) -> Case:
    """The case of one stretch."""
    weights = [
        [(max(a, first) - first, min(b, last) - first, 1.0) for a, b, _ in own if a < last and b > first]
        or [(0, last - first, 0)]
        for own in case.weights or ()
    ]
    return case.replace(start=case.start + first, span=last - first, segment_duration=last - first, weights=weights)


def _typical_noise(sft_sets: Sequence[SftSet], band: tuple[float, float], spectra: Mapping[str, np.ndarray]) -> float:
    """Strain per root Hz: the median, over a few frequencies, of the harmonic mean in power of some of the data."""
    (frequencies, times), (duration, samples), levels = NOISE_SAMPLES, NOISE_SAMPLE, []
    rng = streams.generator(0, "search/forecast")
    for freq in np.unique(np.linspace(*band, 2 * frequencies + 1)[1::2].round(1).clip(*band)).tolist():
        inverse = []
        for sfts in sft_sets:
            for start in np.unique(sfts.starts[np.arange(times) * len(sfts.starts) // times] // duration) * duration:
                found = conversion.whitened_series(
                    sfts, start, samples, duration / samples, freq, rng, spectra.get(sfts.detector)
                )
                inverse.append(1 / found.sn[np.isfinite(found.sn)] if found else np.empty(0))
        levels.append(np.concatenate(inverse).mean() ** -0.5)
    return float(np.median(levels))


def _forecast(plan: WorkPlan, budget: float, sqrt_sn: float) -> Forecast:
    designs = [region.design for region in plan.regions]
    return Forecast(
        budget=budget,
        depth=plan.depth,
        h0=sqrt_sn / plan.depth,
        seconds=plan.seconds,
        memory=plan.memory,
        segments=(min(each.segment for each in designs), max(each.segment for each in designs)),
        cells=(min(each.grid.count for each in designs), max(each.grid.count for each in designs)),
    )
