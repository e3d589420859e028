"""Bursts that lie in the strain files: against glitches that coincide, as mergers, and on the sky.

    RAYSEARCH_TEST_DATA=FOLDER python -m benchmarks.burst_events coincident|sky [--glitches tuning]

`coincident` scans 4 hours with 60 pairs of real glitches within 5 ms, 100 sine-Gaussians of network SNR 10, and 40
mergers of SNR 12 to 30. `sky` counts how often the 90 % region holds the source.
"""

import argparse
import tempfile
from pathlib import Path

import healpy
import numpy as np
import pandas as pd
import scipy.stats

import raysearch
from benchmarks import burst_data
from benchmarks.burst_data import START, Addition
from raysearch import streams
from raysearch.burst.scan import coincidence, events, fitting, populations, series, shard, sky
from raysearch.burst.scan.plan import make_plan
from raysearch.burst.scan.settings import ScanSettings
from raysearch.cw.constants import YEAR

SEEDS = {"tuning": 10, "test": 11}


def share(passed: np.ndarray) -> str:
    low, high = scipy.stats.binomtest(int(np.sum(passed)), len(passed)).proportion_ci()
    return f"{np.sum(passed)} of {len(passed)}, {100 * np.mean(passed):.0f} % ({100 * low:.0f} to {100 * high:.0f})"


def loudest_at(
    triggers: pd.DataFrame, times: np.ndarray, key: str = "statistic", missing: float = -np.inf
) -> np.ndarray:
    """`key` of the loudest trigger within 0.5 s of each time; the triggers are sorted."""
    near = np.abs(triggers["gps"].to_numpy() - START - times[:, None]) < 0.5
    return np.where(near.any(axis=1), triggers[key].to_numpy()[near.argmax(axis=1)], missing)


def coincident(scratch: Path, subset: str) -> None:
    rng, seconds = streams.generator(SEEDS[subset], "coincident"), 4 * 3600
    slots = rng.permutation(np.arange(35, seconds - 35, 70) + rng.uniform(-20, 20, 205))
    pairs, bursts, light, heavy = np.split(slots[:200], [60, 160, 180])
    more = [
        Addition(detector, time + detector * rng.uniform(-0.005, 0.005), burst_data.draw_glitch(rng, detector, subset))
        for time in pairs
        for detector in range(2)
    ]
    for time in bursts:
        more += burst_data.draw_burst(rng, populations.CLASSES["sine-gaussian"], 10, time)[0]
    for family, times in zip(populations.MERGERS.values(), (light, heavy), strict=True):
        more += [each for time in times for each in burst_data.draw_burst(rng, family, rng.uniform(12, 30), time)[0]]
    files = burst_data.simulate(scratch, seconds, subset, SEEDS[subset], more)
    for ranking in ("learned", "hand-made"):
        settings = {"engine": "local", "tracking": False, "injections": 0, "events": 0, "ranking": ranking}
        triggers = raysearch.scan_strain(files, out=scratch / ranking, **settings).triggers
        second = np.sort(loudest_at(triggers, pairs))[-2]
        print(f"With the {ranking} ranking, the second loudest pair of glitches has {second:.1f}")
        for name, times in (("Sine-Gaussians", bursts), ("Light mergers", light), ("Heavy mergers", heavy)):
            yearly = loudest_at(triggers, times, "far_hz", np.inf) <= 1 / YEAR
            print(f"  {name} above it: {share(loudest_at(triggers, times) > second)}; at one a year: {share(yearly)}")


def coverage(scratch: Path, subset: str, count: int = 360) -> None:
    rng = streams.generator(SEEDS[subset], "sky")
    names = np.resize(list(populations.MEASURED), count)
    times, snr = 10 + 5 * np.arange(count) + rng.random(count), 10 * 3 ** rng.random(count)
    drawn = [
        burst_data.draw_burst(rng, populations.MEASURED[n], *each) for n, *each in zip(names, snr, times, strict=True)
    ]
    files = burst_data.simulate(scratch, 5 * count + 20, subset, SEEDS[subset], [a for each, *_ in drawn for a in each])
    plan = make_plan(ScanSettings(strain=files, ranking="hand-made"))
    bank = shard.prepare(plan, fitting.analytic_examples(0), 0).bank
    data, _ = series.load(plan.strains, plan.shards[0].spans, plan.vetoes)
    leads = coincidence.find_leads(bank, data, plan.shards[0].lead_cut)
    pairs = coincidence.find_pairs(data, leads, 0, 0)
    lead = pairs.lead[~pairs.marginal]
    found = events.reconstruct(bank, data, leads.detector[lead], leads.cell[lead])
    measured, rows = pd.DataFrame(events.parameters(found)), []
    for name, time, true_snr, (_, (right_ascension, declination, _), response) in zip(
        names, times, snr, drawn, strict=True
    ):
        for row in measured[np.abs(measured["gps"] - START - time) < 0.4].nlargest(1, "snr").index:
            probability = events.sky_map(found, row)
            level = sky.credible_level(probability)[healpy.ang2pix(sky.NSIDE, np.pi / 2 - declination, right_ascension)]
            rows.append(
                (name, true_snr, measured["snr"][row] / true_snr, response**3, level, sky.area(probability, 0.9))
            )
    table = pd.DataFrame(rows, columns=["family", "snr", "snr_ratio", "volume", "level", "area"])
    table["held"] = table["level"] <= 0.9
    print(f"The 90 % region holds {share(table['held'])}; the 50 % region {share(table['level'] <= 0.5)}")
    print(f"Weighted as sources uniform in volume: {100 * np.average(table['held'], weights=table['volume']):.0f} %")
    for groups in (table["family"].str.split().str[0], pd.cut(table["snr"], [10, 14, 20, 30])):
        print(table.groupby(groups).agg({"held": ["mean", "size"], "area": "median", "snr_ratio": "median"}).round(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coincident", "sky"])
    parser.add_argument("--glitches", choices=list(SEEDS), default="test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (coincident if arguments.part == "coincident" else coverage)(Path(scratch), arguments.glitches)


if __name__ == "__main__":
    main()
