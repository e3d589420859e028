"""Speed, sensitivity and false-alarm rates of `raysearch burst scan` on days of strain with real glitches.

    python -m benchmarks.burst_days SCRATCH [speed] [sensitivity] [rates] [--glitches tuning]

It writes 50 hours of strain (6 GB) to SCRATCH; `burst_data` says which files that takes. `speed` scans the first 25
hours with 100 years of slides, and `sensitivity` all of it with the default slides and more injections. `rates` applies
the first scan's networks and stated rates to the second's time slides of the last 25 hours.
"""

import argparse
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import raysearch
from benchmarks import burst_data
from raysearch.burst import waveforms as wf
from raysearch.burst.scan import outcome, significance
from raysearch.burst.scan.plan import MOST_FOLDS
from raysearch.burst.scan.shard import ShardTables
from raysearch.cw.constants import YEAR
from raysearch.formats.folder import Folder
from raysearch.models import networks

FILES_A_DAY = 22
DAYS = 2
SEEDS = {"tuning": 35, "test": 82}


def scan(files: list[Path], out: Path, *options: str) -> None:
    """Run the command in a process of its own on one core, and print what it cost, start-up and MLflow included."""
    command = [Path(sys.executable).with_name("raysearch"), "burst", "scan", "--engine", "local", "--out", out]
    pin = functools.partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    process = subprocess.Popen([*command, "--strain", *files, *options], cwd=out.parent, preexec_fn=pin)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    cpu, seconds = usage.ru_utime + usage.ru_stime, len(files) / 2 * burst_data.FILE_SECONDS
    print(f"{seconds:,.0f} s in {cpu:.0f} CPU-s: {seconds / cpu:.0f} times real time, {usage.ru_maxrss / 1e6:.2f} GB")


def sensitivity(out: Path) -> None:
    table = raysearch.open_run(out).tables["efficiency"]
    table["years"] = (1 / (table["far_hz"] * YEAR)).round()
    sizes = ["snr50", "snr50_low", "snr50_high", "hand_made_snr50", "snr90", "hrss50", "hrss90"]
    table[["hrss50", "hrss90"]] *= 1e22
    print(table.set_index(["years", "family"])[sizes].round(2).to_string())
    worst = table[table["family"].isin(wf.CLASSES) & (table["years"] == 1)]["snr50"].max(skipna=False)
    print(f"Worst of the five classes at one false alarm a year: {worst:.2f}")


def counts(out: Path) -> None:
    triggers = raysearch.open_run(out).triggers
    for expected in (1, 3, 10, 30, 100):
        found = np.sum(triggers["far_hz"] * float(triggers.attrs["live_time_s"]) <= expected)
        print(f"Triggers where the slides predict {expected}: {found}")


def stored_shards(out: Path) -> ShardTables:
    shards = Folder(out / "shards")
    return ShardTables.join(map(shards.read_table, shards.names()))


def rates(stating: Path, independent: Path) -> None:
    trained = [networks.load(Folder(stating / f"ranking-{fold}")) for fold in range(MOST_FOLDS)]
    found = stored_shards(independent)
    starts = found.background.groupby("shard")["gps_H1"].min()
    later = starts.index[starts >= burst_data.START + FILES_A_DAY * burst_data.FILE_SECONDS]
    slid = found.background[~found.background["marginal"] & found.background["shard"].isin(later)]
    statistics = significance.cluster(slid.assign(statistic=outcome.cross_validated(trained, slid)))["statistic"]
    stated = pd.read_parquet(stating / "background.parquet")
    years = found.times["background"][found.times["shard"].isin(later)].sum() / YEAR
    for rate in (0.01, 0.1, 1, 10):
        threshold = stated["statistic"][np.searchsorted(stated["far_hz"], rate / YEAR, "right") - 1]
        count = np.sum(statistics > threshold)
        print(f"Stated {rate} a year: {count} in {years:.0f} years of independent slides, {count / years:.3g} a year")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="*", default=["speed", "sensitivity", "rates"])
    parser.add_argument("--glitches", choices=burst_data.SUBSETS, default="test")
    arguments = parser.parse_args()
    scratch, subset = arguments.scratch, arguments.glitches
    if not (scratch / "H1").exists():
        burst_data.simulate(scratch, DAYS * FILES_A_DAY * burst_data.FILE_SECONDS, subset, SEEDS[subset])
    files = sorted(scratch.glob("?1/*.hdf5"), key=lambda path: path.name.split("-")[2])
    if "speed" in arguments.parts:
        scan(files[: 2 * FILES_A_DAY], scratch / "speed", "--set", "background_years=100")
    if "sensitivity" in arguments.parts:
        scan(files, scratch / "sensitivity", "--set", "injections=8000")
        sensitivity(scratch / "sensitivity")
        counts(scratch / "sensitivity")
    if "rates" in arguments.parts:
        rates(scratch / "speed", scratch / "sensitivity")


if __name__ == "__main__":
    main()
