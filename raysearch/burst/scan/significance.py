"""False-alarm rates of ranked pairs, counted in the time slides."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from raysearch.burst.scan import sky
from raysearch.burst.scan.coincidence import trials
from raysearch.burst.scan.grid import YEAR

CLUSTER = 1.0  # s within which only the best pair counts, and which a confident event takes out of the background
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

    Both tables have a `statistic`. The triggers gain `louder_in_slides`, `far_hz` and `confident`. Confident events
    leave the background one by one, loudest first, as do hardware injections. Each still counts against itself, since
    it may be noise after all.
    """
    ceiling = _ceiling(slid)
    triggers, slid = cluster(_capped(pairs, ceiling)), cluster(_capped(slid, ceiling))
    statistics, weights = slid["statistic"].to_numpy(), slid["weight"].to_numpy()
    removed = (triggers["hardware_injection"] & ~triggers["marginal"]).to_numpy(copy=True)
    removals = sum((near(slid, gps) for gps in triggers["gps_H1"][removed]), np.zeros(len(slid), int))

    def time_without(events: int) -> float:
        return slid_time * max(1 - 2 * CLUSTER * events / live_time, 0.1) ** 2

    confident = np.zeros(len(triggers), bool)
    for row, (statistic, gps, marginal) in enumerate(triggers[["statistic", "gps_H1", "marginal"]].itertuples(False)):
        louder, time = weights[(removals == 0) & (statistics >= statistic)].sum(), time_without(removed.sum())
        unbeaten = louder == 0 and time >= CONFIDENT_SLIDES * live_time
        if marginal or not (unbeaten or (louder + 1) / time <= CONFIDENT_RATE):
            break
        removals += near(slid, gps) * ~removed[row]
        confident[row] = removed[row] = True

    kept = removals == 0
    background = SlideBackground(statistics[kept], np.cumsum(weights[kept]), time_without(removed.sum()), ceiling)
    louder = background.louder(triggers["statistic"].to_numpy())
    for row in np.flatnonzero(removed).tolist():
        own = near(slid, triggers["gps_H1"][row]) & (removals == 1)
        louder[row] += weights[own & (statistics >= triggers["statistic"][row])].sum()
    rate = (louder + 1) / np.where(removed, time_without(removed.sum() - 1), background.time)
    return triggers.assign(louder_in_slides=louder.round().astype(int), far_hz=rate, confident=confident), background


def _ceiling(slid: pd.DataFrame) -> float:
    """Marginal pairs are counted in few slides, so they may not rank where that many would hold under one pair."""
    weight = slid["weight"].max() if len(slid) else 1
    statistics = np.sort(slid["statistic"][~slid["marginal"]])[::-1]
    return statistics[math.ceil(weight)] if 1 < weight < len(statistics) - 1 else np.inf


def _capped(pairs: pd.DataFrame, ceiling: float) -> pd.DataFrame:
    return pairs.assign(statistic=pairs["statistic"].clip(upper=np.where(pairs["marginal"], ceiling, np.inf)))
