"""Bursts that lie in the strain files: against glitches that coincide, as mergers, and on the sky.

    python -m benchmarks.burst_events coincident|sky [--glitches tuning]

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
from benchmarks.burst_days import stored_shards
from raysearch import streams
from raysearch.burst.scan import coincidence, events, fitting, outcome, populations, ranking, series, shard, sky
from raysearch.burst.scan.plan import make_plan
from raysearch.burst.scan.settings import ScanSettings
from raysearch.cw.constants import YEAR

SEEDS = {"tuning": 10, "test": 82}


def share(passed: np.ndarray) -> str:
    low, high = scipy.stats.binomtest(int(np.sum(passed)), len(passed)).proportion_ci()
    return f"{np.sum(passed)} of {len(passed)}, {100 * np.mean(passed):.0f} % ({100 * low:.0f} to {100 * high:.0f})"


def loudest_at(
    triggers: pd.DataFrame, times: np.ndarray, key: str = "statistic", missing: float = -np.inf
) -> np.ndarray:
    """`key` of the loudest trigger within 0.5 s of each time; the triggers are sorted."""
    near = np.abs(triggers["gps"].to_numpy() - START - times[:, None]) < 0.5
    return np.where(near.any(axis=1), triggers[key].to_numpy()[near.argmax(axis=1)], missing)


def crowded_strain(scratch: Path, subset: str) -> tuple[list[str], list[np.ndarray]]:
    """The files, and the times of their pairs of glitches, sine-Gaussians, light mergers and heavy mergers."""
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
    return burst_data.simulate(scratch, seconds, subset, SEEDS[subset], more), [pairs, bursts, light, heavy]


def coincident(scratch: Path, subset: str) -> None:
    files, (pairs, bursts, light, heavy) = crowded_strain(scratch, subset)
    result = raysearch.scan_strain(files, out=scratch / "scan", engine="local", tracking=False, injections=0, events=0)
    hand_made = outcome.conclude(
        make_plan(ScanSettings(strain=files)), stored_shards(scratch / "scan"), ranking.hand_made
    )
    for label, triggers in (("learned", result.triggers), ("hand-made", hand_made.triggers)):
        second = np.sort(loudest_at(triggers, pairs))[-2]
        print(f"With the {label} ranking, the second loudest pair of glitches has {second:.1f}")
        for name, times in (("Sine-Gaussians", bursts), ("Light mergers", light), ("Heavy mergers", heavy)):
            yearly = loudest_at(triggers, times, "far_hz", np.inf) <= 1 / YEAR
            print(f"  {name} above it: {share(loudest_at(triggers, times) > second)}; at one a year: {share(yearly)}")


def recovered_bursts(scratch: Path, subset: str, count: int) -> tuple[events.Reconstruction, pd.DataFrame]:
    """The triggers of strain with `count` bursts of all families, and the truth of each one that is found."""
    rng, spacing = streams.generator(SEEDS[subset], "sky"), 5
    truth, additions = [], []
    for index, family in enumerate(np.resize(list(populations.MEASURED), count)):
        time, snr = 10 + spacing * index + rng.random(), 10 * 3 ** rng.random()
        added, (right_ascension, declination, _), response = burst_data.draw_burst(
            rng, populations.MEASURED[family], snr, time
        )
        additions += added
        pixel = healpy.ang2pix(sky.NSIDE, np.pi / 2 - declination, right_ascension)
        truth.append({"family": family, "gps": START + time, "snr": snr, "pixel": pixel, "volume": response**3})
    files = burst_data.simulate(scratch, spacing * count + 20, subset, SEEDS[subset], additions)
    plan = make_plan(ScanSettings(strain=files, ranking="hand-made"))
    (whole,), bank = plan.shards, shard.prepare(plan, fitting.analytic_examples(0), 0).bank
    data, _ = series.load(plan.strains, whole.spans, plan.vetoes)
    leads = coincidence.find_leads(bank, data, whole.lead_cut)
    pairs = coincidence.find_pairs(data, leads, 0, 0)
    lead = pairs.lead[~pairs.marginal]
    found = events.reconstruct(bank, data, leads.detector[lead], leads.cell[lead])
    measured = pd.DataFrame(events.parameters(found))
    rows = [
        burst | {"row": row, "snr_ratio": measured["snr"][row] / burst["snr"]}
        for burst in truth
        for row in measured[np.abs(measured["gps"] - burst["gps"]) < 0.4].nlargest(1, "snr").index
    ]
    return found, pd.DataFrame(rows)


def coverage(scratch: Path, subset: str) -> None:
    found, table = recovered_bursts(scratch, subset, 810)
    for index, row, pixel in table[["row", "pixel"]].itertuples():
        probability = events.sky_map(found, row)
        table.loc[index, ["level", "area"]] = sky.credible_level(probability)[pixel], sky.area(probability, 0.9)
    table["held"] = table["level"] <= 0.9
    print(f"The 90 % region holds {share(table['held'])}; the 50 % region {share(table['level'] <= 0.5)}")
    print(f"Weighted as sources uniform in volume: {100 * np.average(table['held'], weights=table['volume']):.0f} %")
    for groups in (table["family"].str.split().str[0], pd.cut(table["snr"], [10, 14, 20, 30])):
        print(table.groupby(groups).agg({"held": ["mean", "size"], "area": "median", "snr_ratio": "median"}).round(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coincident", "sky"])
    parser.add_argument("--glitches", choices=burst_data.SUBSETS, default="test")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (coincident if arguments.part == "coincident" else coverage)(Path(scratch), arguments.glitches)


if __name__ == "__main__":
    main()
