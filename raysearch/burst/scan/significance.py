"""False-alarm rates of ranked pairs, counted in the time slides."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysearch.burst.scan import sky
from raysearch.burst.scan.coincidence import trials
from raysearch.cw.constants import YEAR

CLUSTER = 1.0  # s within which only the best pair counts, and which an excluded trigger takes out of the background
LIKELY = 0.1  # false alarms expected in the whole scan, below which a trigger is more likely a signal than noise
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


def near(pairs: pd.DataFrame, gps: float) -> np.ndarray:
    """Which pairs use either detector's data around this time."""
    return np.minimum(*(np.abs(pairs[key].to_numpy() - gps) for key in ("gps_H1", "gps_L1"))) <= CLUSTER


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
    excluded = strong & (triggers["hardware_injection"].to_numpy() | (whole.rate(own_statistic) * live_time <= LIKELY))
    exclusions = sum((near(slid, gps) for gps in triggers["gps_H1"][excluded]), np.zeros(len(slid), int))

    def time_without(events: int) -> float:
        return slid_time * max(1 - 2 * CLUSTER * events / live_time, 0.1) ** 2

    kept = exclusions == 0
    background = SlideBackground(statistics[kept], np.cumsum(weights[kept]), time_without(excluded.sum()), ceiling)
    louder = background.louder(own_statistic)
    for row in np.flatnonzero(excluded):
        own = near(slid, triggers["gps_H1"][row]) & (exclusions == 1)
        louder[row] += weights[own & (statistics >= own_statistic[row])].sum()
    time = np.where(excluded, time_without(excluded.sum() - 1), background.time)
    rate, unbeaten = (louder + 1) / time, (louder == 0) & (time >= CONFIDENT_SLIDES * live_time)
    confident = excluded & (unbeaten | (rate <= CONFIDENT_RATE))
    columns = {"louder_in_slides": louder.round().astype(int), "far_hz": rate, "confident": confident}
    return triggers.assign(**columns, excluded=excluded), background


def _ceiling(slid: pd.DataFrame) -> float:
    """Marginal pairs are counted in few slides, so they may not rank where that many would hold under one pair."""
    weight = slid["weight"].max() if len(slid) else 1
    statistics = np.sort(slid["statistic"][~slid["marginal"]])[::-1]
    return statistics[math.ceil(weight)] if 1 < weight < len(statistics) - 1 else np.inf


def _capped(pairs: pd.DataFrame, ceiling: float) -> pd.DataFrame:
    return pairs.assign(statistic=pairs["statistic"].clip(upper=np.where(pairs["marginal"], ceiling, np.inf)))
