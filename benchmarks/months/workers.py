"""A whole search with two Ray workers and with one: `python -m benchmarks.months.workers --data FOLDER --work DIR`.

The times are by the clock, from the command's start to its end, so two cores must be idle.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import raysearch
from benchmarks.months.data import BAND, Data

RHO = 22  # of the middle source; all are found


def timed(sfts: Path, out: Path, workers: int, budget: float) -> float:
    shutil.rmtree(out, ignore_errors=True)
    options = {"sfts": sfts, "band": "{}:{}".format(*BAND), "budget": budget, "workers": workers, "out": out}
    command = ["-m", "raysearch", "search", "--no-tracking", *(f"--{key}={value}" for key, value in options.items())]
    began = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True)
    return time.perf_counter() - began


def main(data: Path, work: Path, signals: int, budget: float) -> None:
    made, sfts = Data(data, work, "all-sky", count=signals), work / f"sfts-{signals}"
    if not sfts.exists():
        made.write(sfts, RHO / np.median(made.rho(1)))
    raysearch.search_sfts(sfts, band=BAND, dry_run=True)  # so that neither run pays for filling the geometry's cache
    two, one = (timed(sfts, work / f"workers-{count}", count, budget) for count in (2, 1))
    first, second = (pd.read_parquet(work / f"workers-{count}" / "candidates.parquet") for count in (2, 1))
    print(f"One worker {one:.1f} s, two {two:.1f} s: {one / two:.2f} times. Equal tables: {first.equals(second)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--signals", type=int, default=3)
    parser.add_argument("--budget", type=float, default=240, help="s; this is the default search's")
    main(**vars(parser.parse_args()))
