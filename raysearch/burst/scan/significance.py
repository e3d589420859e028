"""False-alarm rates of ranked pairs, counted in the time slides."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysearch.burst.scan import sky
from raysearch.burst.scan.coincidence import trials
from raysearch.cw.constants import YEAR

CLUSTER = 1.0  # s within which only the best pair counts, and which an excluded trigger takes out of the background
FALSE_SHARE = 0.1  # of the triggers that are taken for signals, which noise may be expected to give
CONFIDENT_RATE = 1 / YEAR  # Hz
CONFIDENT_SLIDES = 100  # in shorter data, an event is confident if it beats at least so many slides


@dataclass(frozen=True)
class SlideBackground:
    statistics: np.ndarray  # descending
    counts: np.ndarray  # how many pairs are at least as loud as each, with their weights
    time: float  # s
    ceiling: float  # the most that a marginal pair's statistic can be

    def louder(self, statistic: np.ndarray) -> np.ndarray:
        return np.append(0, self.counts)[np.searchsorted(-self.statistics, -statistic, "right")]

    def rate(self, statistic: np.ndarray) -> np.ndarray:
        """Hz. The pair itself counts as one, so that none is ever zero."""
        return (self.louder(statistic) + 1) / self.time

    def threshold(self, count: np.ndarray) -> np.ndarray:
        """The statistic above which fewer than `count` pairs are louder."""
        return np.append(self.statistics, -np.inf)[np.searchsorted(self.counts, count)]

    def demoted(self, statistic: np.ndarray, more: np.ndarray) -> np.ndarray:
        """The statistic that so many `more` pairs of the background outrank."""
        below = np.nextafter(self.threshold(self.louder(statistic) + more), -np.inf)
        return np.where(more > 0, below, statistic)

    def capped(self, pairs: pd.DataFrame) -> pd.DataFrame:
        return _capped(pairs, self.ceiling)


def chance(pairs: pd.DataFrame) -> np.ndarray:
    """The probability that, in one slide, Gaussian noise in the other detector matches each pair's lead as well."""
    snr, bandwidth, log_prior, log_ratio = (
        pairs[["other_snr", "lead_bandwidth", "log_prior", "log_ratio"]].to_numpy(float).T
    )
    return np.minimum(trials(bandwidth, snr) * np.exp(sky.log_ratio_prior(log_ratio) - log_prior - snr**2 / 2), 1)


def cluster(pairs: pd.DataFrame) -> pd.DataFrame:
    """The best of each chain of pairs that follow each other closely in one slide, loudest first."""
    pairs = pairs.sort_values(["slide", "gps_H1"], ignore_index=True)
    starts = (pairs["slide"].diff() != 0) | (pairs["gps_H1"].diff() > CLUSTER)
    best = pairs.loc[pairs.groupby(starts.cumsum())["statistic"].idxmax()]
    return best.sort_values("statistic", ascending=False, kind="stable", ignore_index=True)


def events_used(pairs: pd.DataFrame, events: np.ndarray) -> np.ndarray:
    """[2, n] Which of the GPS times `events` each pair's data in H1 and in L1 lie at; -1 for none."""
    order = np.argsort(events)
    known = pd.Index(events[order])
    found = [known.get_indexer(pairs[key], "nearest", tolerance=CLUSTER) for key in ("gps_H1", "gps_L1")]
    return np.append(order, -1)[np.array(found)]


def assess(
    pairs: pd.DataFrame, slid: pd.DataFrame, live_time: float, slid_time: float
) -> tuple[pd.DataFrame, SlideBackground]:
    """The triggers among the data's `pairs`, and the background that the slides' pairs `slid` make.

    Both tables have a `statistic`. The triggers gain `louder_in_slides`, `far_hz`, `confident` and `excluded`. Signals
    pair with noise and with each other in the slides, and would hide weaker ones. So every trigger that is likely to
    be one is excluded from the background, as are hardware injections. Each still counts against itself, since it may
    be noise after all.
    """
    ceiling = _ceiling(slid)
    triggers, slid = cluster(_capped(pairs, ceiling)), cluster(_capped(slid, ceiling))
    statistics, weights = slid["statistic"].to_numpy(), slid["weight"].to_numpy()
    own_statistic, strong = triggers["statistic"].to_numpy(), ~triggers["marginal"].to_numpy()
    whole = SlideBackground(statistics, np.cumsum(weights), slid_time, ceiling)
    injected = triggers["hardware_injection"].to_numpy()
    excluded = strong.copy()
    excluded[~injected] &= _likely_signals(whole.rate(own_statistic[~injected]) * live_time)
    used = events_used(slid, triggers["gps_H1"].to_numpy()[excluded])
    event = used.max(axis=0)

    def time_without(events: int) -> float:
        return slid_time * max(1 - 2 * CLUSTER * events / live_time, 0.1) ** 2

    kept = event < 0
    background = SlideBackground(statistics[kept], np.cumsum(weights[kept]), time_without(excluded.sum()), ceiling)
    louder = background.louder(own_statistic)
    own = ~kept & ((used == event) | (used < 0)).all(axis=0)  # pairs that use one excluded trigger and no other
    outranks = statistics[own] >= own_statistic[excluded][event[own]]
    louder[excluded] += np.bincount(event[own], weights[own] * outranks, minlength=excluded.sum())
    time = np.where(excluded, time_without(excluded.sum() - 1), background.time)
    rate, unbeaten = (louder + 1) / time, (louder == 0) & (time >= CONFIDENT_SLIDES * live_time)
    confident = excluded & (unbeaten | (rate <= CONFIDENT_RATE))
    columns = {"louder_in_slides": louder.round().astype(int), "far_hz": rate, "confident": confident}
    return triggers.assign(**columns, excluded=excluded), background


def _likely_signals(expected: np.ndarray) -> np.ndarray:
    """Which triggers to take for signals, from the false alarms `expected` [n] above each, loudest first.

    This is the rule of Benjamini and Hochberg (1995): the more signals the data hold, the further down it reaches.
    In pure noise it takes any trigger at all in only `FALSE_SHARE` of scans.
    """
    rank = np.arange(1, len(expected) + 1)
    return rank <= rank[expected <= FALSE_SHARE * rank].max(initial=0)


def _ceiling(slid: pd.DataFrame) -> float:
    """Marginal pairs are counted in few slides, so they may not rank where that many would hold under one pair."""
    weight = slid["weight"].max() if len(slid) else 1
    statistics = np.sort(slid["statistic"][~slid["marginal"]])[::-1]
    return statistics[math.ceil(weight)] if 1 < weight < len(statistics) - 1 else np.inf


def _capped(pairs: pd.DataFrame, ceiling: float) -> pd.DataFrame:
    return pairs.assign(statistic=pairs["statistic"].clip(upper=np.where(pairs["marginal"], ceiling, np.inf)))
