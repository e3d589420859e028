"""Upper limits from signals added to the data themselves.

A band's limit is the h0 at which a share `confidence` of the sources sought would give a candidate that matches them,
passes the vetoes and is louder than the band's loudest. This module draws the signals and states the limits; whoever
calls it searches for them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw import prior, signals, source, tracks
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.formats.folder import Table
from raysearch.search import astrophysics, recovery
from raysearch.search.candidates import Candidates
from raysearch.search.settings import SearchSettings

PRECISION = 0.15  # injections are added until both ends of each interval are so near to the limit
MOST_ROUNDS = 6  # each after the first doubles the injections
RHO_RANGE = (0.65, 3.0)  # of injections, over the rho at which half are recovered; a population at its limit fills it
MATCH = 0.25  # of an injection's power, which a recovery must catch. Its best fit catches over half, and noise little
SOURCES = 4096  # that stand for a population, which puts its tenth percentile within 1 %
LEAST_CLEAR = 0.02  # the share of a band's sources that must avoid its lines for a limit to be stated
POLARISATIONS: dict[str, dict[str, float]] = {"h0": {}, "h0_circular": {"cosi": 1.0}, "h0_linear": {"cosi": 0.0}}


@dataclass(frozen=True)
class Band:
    """What one limit refers to."""

    case: Case  # the stretch that takes the injections; its `freq` is the band at `epoch`
    epoch: float  # GPS
    stretch: int
    cell: int
    sqrt_sn: float  # strain per root Hz, in which depths are counted
    loudest: float  # the statistic to beat
    two_f: float  # about the 2F that does so
    vetoed: np.ndarray  # [zone, (low, high)] Hz in which a line would veto or hide a track

    def sources(self, rng: np.random.Generator) -> Params:
        """Of `SOURCES` draws at depth 1, those that avoid the vetoed zones; parameters refer to the stretch's start."""
        drawn = source.moved(prior.draw_sources(self.case, rng, SOURCES, depth=1.0), self.case.start - self.epoch)
        if not len(self.vetoed):
            return drawn
        low, high = tracks.extent(self.case.observation, drawn)
        clear = ~((low[:, None] <= self.vetoed[:, 1]) & (high[:, None] >= self.vetoed[:, 0])).any(1)
        return {key: column[clear] for key, column in drawn.items()}

    def population(self) -> Params:
        return self.sources(streams.generator(0, "search/population", self.cell))


@dataclass(frozen=True)
class Batch:
    """Injections into one band."""

    band: Band
    indices: range  # among all of the band's
    half_way: float  # the rho at which half are expected to be recovered

    def signals(self, seed: int) -> Params:
        """The sources, each with the `rho` that it is to have."""
        rng = streams.generator(seed, "search/injections", self.band.cell, self.indices.start)
        sources, count = self.band.sources(rng), len(self.indices)
        low, high = RHO_RANGE
        rho = self.half_way * low * (high / low) ** ((np.arange(count) + rng.uniform(size=count)) / count)
        return {key: np.resize(column, count) for key, column in sources.items()} | {"rho": rho}

    def draw(self, weighted: Case, seed: int) -> Params:
        """The `signals` with their `depth` in the band's stretch, of which `weighted` has the gaps and weights."""
        drawn = self.signals(seed)
        return drawn | {"depth": np.sqrt(signals.rho_squared(weighted, drawn)) / drawn["rho"]}


class Outcome(NamedTuple):
    """Of a batch."""

    rho: np.ndarray
    recovered: np.ndarray  # bool
    populations: dict[str, np.ndarray]  # from the function of that name


def is_recovery(matches: Candidates, band: tuple[float, float], loudest: float) -> bool:
    """A search keeps only the loudest of the peaks that match a signal, so that one must count."""
    best = matches[matches.passed].loudest_first()[:1]
    return bool(np.any(best.may_lie_in(band) & (best.statistic > loudest)))


def populations(band: Band, weighted: Case) -> dict[str, np.ndarray]:
    """For each of `POLARISATIONS`, quantiles of the rho that the band's sources have at depth 1."""
    sources, found = band.population(), {}
    for name, fixed in POLARISATIONS.items():
        own = sources | {key: np.full_like(sources[key], value) for key, value in fixed.items()}
        found[name] = recovery.quantiles(np.sqrt(signals.rho_squared(weighted, own)))
    return found


Injector = Callable[[Sequence[Batch]], Iterable[Outcome]]
"""Searches for the signals of each batch, in order."""


def upper_limits(bands: Sequence[Band], inject: Injector, first: int, batch: int, settings: SearchSettings) -> Table:
    """A row for each band, from `first` injections and as many more as its interval needs, in batches of `batch`."""
    estimates = [_Estimate(band, settings.confidence) for band in bands]
    for _ in range(MOST_ROUNDS if first else 0):
        batches = [(each, part) for each in estimates if each.needs_more for part in each.next_batches(first, batch)]
        if not batches:
            break
        for (each, _), outcome in zip(batches, inject([part for _, part in batches]), strict=True):
            each.outcomes.append(outcome)
        for each in estimates:
            if each.needs_more:
                each.update()
    rows = [each.row() for each in estimates]
    table = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    return table | _of_stars(table, bands, settings)


class _Estimate:
    """One band's limits, as injections come in."""

    def __init__(self, band: Band, confidence: float) -> None:
        self.band, self.confidence = band, confidence
        self.clear = len(band.population()["freq"]) / SOURCES
        self.outcomes: list[Outcome] = []
        self.half_way = math.sqrt(band.two_f)
        self.scales = dict.fromkeys(POLARISATIONS, recovery.Interval(np.nan, np.nan, np.nan))  # h0 over sqrt(Sn)

    @property
    def injections(self) -> int:
        return sum(len(each.rho) for each in self.outcomes)

    @property
    def needs_more(self) -> bool:
        return self.clear >= LEAST_CLEAR and max(each.relative_error for each in self.scales.values()) > PRECISION

    def next_batches(self, first: int, size: int) -> list[Batch]:
        indices = range(self.injections, max(first, 2 * self.injections))
        return [Batch(self.band, indices[at : at + size], self.half_way) for at in range(0, len(indices), size)]

    def update(self) -> None:
        rho, recovered, sources = zip(*self.outcomes, strict=True)
        curve = recovery.Curve.fitted(np.concatenate(rho), np.concatenate(recovered))
        self.half_way = curve.half_way
        self.scales = {name: curve.scale_for(own, self.confidence) for name, own in sources[0].items()}

    def row(self) -> dict[str, Any]:
        band = self.band
        columns: dict[str, Any] = {"freq_low": band.case.freq[0], "freq_high": band.case.freq[1]}
        for name, scale in self.scales.items():
            ends = np.multiply(scale, band.sqrt_sn) if np.isfinite(scale.value) else np.full(3, np.nan)
            columns |= dict(zip((name, f"{name}_low", f"{name}_high"), ends, strict=True))
        return columns | {
            "depth": band.sqrt_sn / columns["h0"],
            "sqrt_sn": band.sqrt_sn,
            "loudest": band.loudest,
            "stretch": band.stretch,
            "injections": self.injections,
            "excluded": 1 - self.clear,
            "note": self._note(),
        }

    def _note(self) -> str:
        """Why there is no limit, or only a rough one."""
        if self.clear < LEAST_CLEAR:
            return "no limit: lines veto the whole band"
        if not self.injections:
            return "no limit: injections is 0"
        if not np.isfinite(self.scales["h0"].value):
            return f"no limit: fewer than {100 * self.confidence:g} % of signals are recovered, however loud"
        if self.needs_more:
            return f"an interval is wider than {100 * PRECISION:g} %: raise injections"
        return ""


def _of_stars(table: Table, bands: Sequence[Band], settings: SearchSettings) -> Table:
    """At a given distance: the ellipticity that the limit allows, and the h0 that a star's energy allows."""
    if settings.distance is None:
        return {}
    freq = table["freq_low"]  # where the limit allows the largest ellipticity
    columns = {"ellipticity": astrophysics.ellipticity(table["h0"], freq, settings.distance)}
    if settings.age:
        return columns | {"h0_age": np.full(len(freq), astrophysics.age_limit(settings.age, settings.distance))}
    fastest = np.array([min(0, band.case.spin_down_ranges(band.case.freq[0])[0][0]) for band in bands])
    if not fastest.any():  # as for an accreting star, whose spin-down limits nothing
        return columns
    return columns | {"h0_spin_down": astrophysics.spin_down_limit(freq, fastest, settings.distance)}
