"""All that a worker does with one shard of strain, and the tables that it leaves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from raysearch import streams
from raysearch.burst.scan import coherence, coincidence, events, fitting, injections, series
from raysearch.burst.scan.bank import BurstBank
from raysearch.burst.scan.coincidence import LOUD_SNR, Leads
from raysearch.burst.scan.grid import CELLS_BEFORE, CELLS_PER_SECOND
from raysearch.burst.scan.plan import ScanPlan, ScanShard, describe_files
from raysearch.errors import InputError
from raysearch.formats.folder import Table, join_tables
from raysearch.formats.shard_records import as_record, parts_of

_SPECTRA = 4  # times at which the spectra for the bank are measured


@dataclass(frozen=True)
class Scanner:
    """A worker's state."""

    plan: ScanPlan
    bank: BurstBank
    seed: int


@dataclass(frozen=True)
class ShardTables:
    """Of one shard or several. Every table has the column `shard`."""

    times: pd.DataFrame  # a row a shard: `live`, `vetoed` and `background` seconds, and `slides`
    pairs: pd.DataFrame  # of the data, with their parameters and whether they are `vetoed`
    background: pd.DataFrame  # pairs of the slides, each standing for `weight` of them
    injected: pd.DataFrame  # `injection`, `family`, `snr`, `hrss`
    recovered: pd.DataFrame  # pairs at an `injection`
    loud: pd.DataFrame  # transients of one detector: `gps`, `detector`, `snr`, `gated`

    def to_table(self) -> Table:
        """As one table, which is how a shard is stored."""
        return as_record(
            **{name: {key: column.to_numpy() for key, column in table.items()} for name, table in vars(self).items()}
        )

    @classmethod
    def join(cls, tables: Iterable[Table]) -> Self:
        """From the shards' `to_table`."""
        shards = list(map(parts_of, tables))
        return cls(**{name: pd.DataFrame(join_tables([shard[name] for shard in shards])) for name in shards[0]})


def prepare(plan: ScanPlan, examples: Mapping[str, np.ndarray], seed: int) -> Scanner:
    """Fit the bank to `examples` of each class, and to the spectra at a few times spread through the data."""
    spans = np.concatenate([shard.spans for shard in plan.shards])
    middles = np.floor(spans.mean(axis=1))
    spread = np.argsort(np.arange(len(spans)) % max(1, len(spans) // _SPECTRA), kind="stable")
    # Only if those hold nothing but gaps is every minute tried.
    gains: list[np.ndarray] = []
    for time in (*middles[spread], *(time for start, end in spans for time in np.arange(start, end, 60))):
        if len(gains) >= 2 * min(_SPECTRA, len(spans)):
            break
        around, _ = series.load(plan.strains, np.array([[time, time + 1]]), plan.vetoes)
        if around.gains[0].any(axis=1).all():
            gains += list(around.smooth_gains[0])
    if not gains:
        raise InputError(f"{describe_files(plan.strains)} hold no 8 s of noise without a gap in both detectors")
    return Scanner(plan, fitting.fit_bank(examples, np.array(gains) / np.max(gains), seed), seed)


def scan_shard(scanner: Scanner, shard: ScanShard) -> Table:
    bank = scanner.bank
    data, gated = series.load(scanner.plan.strains, shard.spans, scanner.plan.vetoes)
    leads = coincidence.find_leads(bank, data, shard.lead_cut)
    slid = np.concatenate([[0], np.cumsum(coincidence.slide_times(data.live))])  # s, by the number of slides
    slides = min(shard.slides or max(1, int(np.searchsorted(slid, shard.background_time))), len(slid) - 1)
    marginal_slides = min(shard.marginal_slides, slides)
    pairs = coherence.measure(bank, data, leads, coincidence.find_pairs(data, leads, slides, marginal_slides))

    background = pairs[pairs["slide"] > 0]
    marginal_weight = slid[slides] / slid[marginal_slides] if slid[marginal_slides] else 1
    background = background.assign(weight=np.where(background["marginal"], marginal_weight, 1.0))
    pairs = pairs[pairs["slide"] == 0].reset_index(drop=True)
    detector, cell = pairs["detector"].to_numpy(int), pairs["cell"].to_numpy(int)
    pairs = pairs.assign(
        **events.parameters(events.reconstruct(bank, data, detector, cell)),
        log_odds_H1=np.where(detector == 0, pairs["lead_log_odds"], pairs["other_log_odds"]),
        log_odds_L1=np.where(detector == 0, pairs["other_log_odds"], pairs["lead_log_odds"]),
        vetoed=data.vetoed[cell],
        cell_gps=data.gps[cell],
    )
    times = {
        "live": data.live.sum() / CELLS_PER_SECOND,
        "vetoed": (data.searched & data.vetoed).sum() / CELLS_PER_SECOND,
        "background": slid[slides],
        "slides": slides,
    }
    loud = pd.concat([gated.assign(gated=True), _loud_leads(data, leads).assign(gated=False)])
    rng = streams.generator(scanner.seed, "scan/injections", shard.index)
    injected, recovered = injections.campaign(bank, data, shard, rng)
    if recovered.empty:  # it keeps its columns
        recovered = background[:0].drop(columns="weight").assign(injection=0)
    tables = pd.DataFrame([times]), pairs, background, injected, recovered, loud
    return ShardTables(*(table.assign(shard=np.int32(shard.index)) for table in tables)).to_table()


def _loud_leads(data: series.JointSeries, leads: Leads) -> pd.DataFrame:
    gps = data.gps[leads.cell] + leads.model["time"] - CELLS_BEFORE / CELLS_PER_SECOND
    return pd.DataFrame({"gps": gps, "detector": leads.detector, "snr": leads.snr.astype(float)})[leads.snr >= LOUD_SNR]


def reconstruct_again(scanner: Scanner, gps: float, detector: int) -> events.Reconstruction:
    """The trigger that `detector` leads in the cell that starts at `gps`, from the strain around it."""
    data, _ = series.load(scanner.plan.strains, np.floor(gps) + np.array([[0, 1]]), scanner.plan.vetoes)
    return events.reconstruct(scanner.bank, data, np.array([detector]), np.searchsorted(data.gps, [gps]))
