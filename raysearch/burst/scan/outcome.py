"""From the shards' tables to a scan's results: triggers, what was set aside, and the search's sensitivity."""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from raysearch import streams
from raysearch.burst.projection import DETECTORS
from raysearch.burst.scan import populations, ranking, significance
from raysearch.burst.scan.injections import TRAINING
from raysearch.burst.scan.plan import ScanPlan
from raysearch.burst.scan.series import overlap
from raysearch.burst.scan.shard import ShardTables
from raysearch.burst.scan.significance import CLUSTER, SlideBackground

Statistic = Callable[[pd.DataFrame], np.ndarray]
TRIGGER_COLUMNS = [
    *("gps", "statistic", "far_hz", "louder_in_slides", "confident", "hardware_injection"),
    *("snr", "snr_H1", "snr_L1", "hrss", "frequency_hz", "bandwidth_hz", "duration_s", "delay_s"),
    *("log_odds", "log_odds_H1", "log_odds_L1", "null_log_odds"),
]
_FEWEST_EXAMPLES = 20  # of either kind, from which a network is trained


class SetAside(enum.StrEnum):
    GATED = "gated"
    VETOED = "vetoed time"
    ONE_DETECTOR = "one detector"


@dataclass(frozen=True)
class ScanOutcome:
    triggers: pd.DataFrame  # loudest first
    vetoed: pd.DataFrame  # loud transients that are not among them
    injected: pd.DataFrame  # `family`, `snr`, `hrss`, `statistic`, `far_hz`
    background: SlideBackground
    live_time: float  # s


def conclude(plan: ScanPlan, found: ShardTables, statistic: Statistic) -> ScanOutcome:
    pairs, slid, recovered = (
        table.assign(statistic=statistic(table)) for table in (found.pairs, found.background, found.recovered)
    )
    pairs = pairs.assign(
        hardware_injection=overlap(plan.hardware_injections, pairs["gps"].to_numpy() - CLUSTER / 2, CLUSTER),
        delay_s=pairs["delay"],
        null_log_odds=pairs["null"],
    )
    live_time, slid_time = found.times[["live", "background"]].sum()
    triggers, background = significance.assess(pairs[~pairs["vetoed"]], slid, live_time, slid_time)
    vetoed = significance.cluster(pairs[pairs["vetoed"] & ~pairs["marginal"]])

    # A real burst's own slides count against it. An injection has none, so as many are drawn as chance would give.
    own = streams.generator(0, "scan/own-slides").poisson(significance.chance(recovered) * slid_time / live_time)
    demoted = background.demoted(background.capped(recovered)["statistic"].to_numpy(), own)
    best = recovered.assign(statistic=demoted).groupby(["shard", "injection"])["statistic"].max()
    injected = found.injected[found.injected["family"] != TRAINING].join(best, ["shard", "injection"])
    injected = injected.assign(
        family=np.array(list(populations.MEASURED))[injected["family"]],
        statistic=injected["statistic"].fillna(-np.inf),
        far_hz=np.where(injected["statistic"].isna(), np.inf, background.rate(injected["statistic"].to_numpy())),
    )
    injected = injected[["family", "snr", "hrss", "statistic", "far_hz"]]
    return ScanOutcome(triggers, _set_aside(plan, found.loud, triggers, vetoed), injected, background, live_time)


def ranking_tasks(found: ShardTables, folds: int, seed: int) -> Iterator[ranking.RankingTask]:
    """For each fold that has enough to learn from, the training of its network on the other folds' shards.

    Any trigger of the data, however weak, may be a signal, so the slides that use one are no examples of noise. That
    costs about a quarter of the weaker glitches, chosen by chance.
    """
    noise = found.background[~found.background["marginal"]]
    triggers = np.unique(found.pairs["gps_H1"])
    noise = noise[(significance.events_used(noise, triggers) < 0).all(axis=0)]
    signals = found.recovered.merge(found.injected[["shard", "injection", "family", "snr"]])
    signals = signals[(signals["family"] == TRAINING) & ~signals["marginal"]]
    for fold in range(folds):
        own_signals, own_noise, times = (
            table[table["shard"] % folds != fold] for table in (signals, noise, found.times)
        )
        if min(len(own_signals), len(own_noise)) >= _FEWEST_EXAMPLES:
            examples = ranking.features(ranking.emphasised(own_signals)), ranking.features(own_noise)
            yield ranking.RankingTask(*examples, times["live"].sum(), seed)


def cross_validated(networks: Sequence[Any], pairs: pd.DataFrame) -> np.ndarray:
    """The learned statistic, each pair's from the network of its shard's fold."""
    statistic = np.empty(len(pairs))
    for fold, network in enumerate(networks):
        own = (pairs["shard"] % len(networks) == fold).to_numpy()
        statistic[own] = ranking.learned(network, pairs[own])
    return statistic


def _set_aside(plan: ScanPlan, loud: pd.DataFrame, triggers: pd.DataFrame, vetoed: pd.DataFrame) -> pd.DataFrame:
    """Pairs in vetoed time, and loud transients of one detector that are in no pair. Loudest first."""
    paired = np.sort([*triggers["gps"][~triggers["marginal"]], *vetoed["gps"]])
    alone = loud[~overlap(np.stack([paired - CLUSTER, paired + CLUSTER], axis=1), loud["gps"].to_numpy(), 0)]
    in_veto = overlap(plan.vetoes, alone["gps"].to_numpy(), 0)
    reason = np.select([alone["gated"], in_veto], [SetAside.GATED, SetAside.VETOED], SetAside.ONE_DETECTOR)
    alone = alone.assign(detectors=np.take(DETECTORS, alone["detector"]), reason=reason, statistic=np.nan)
    both = vetoed.assign(detectors=" ".join(DETECTORS), reason=SetAside.VETOED.value)
    table = pd.concat([each[["gps", "detectors", "snr", "statistic", "reason"]] for each in (both, alone)])
    injected = overlap(plan.hardware_injections, table["gps"].to_numpy() - CLUSTER / 2, CLUSTER)
    table = table.assign(hardware_injection=injected).astype({"detectors": "str", "reason": "str"})
    return table.sort_values("snr", ascending=False, ignore_index=True)
