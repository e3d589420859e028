"""What the planner forecasts for 20 to 250 Hz of O3: `python -m benchmarks.months.plans --data FOLDER`."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.months.data import Data
from raysearch.search.semicoherent.planner import Planner
from raysearch.search.semicoherent.space import Space

CORES = 16 * 32  # the CPU workers of cluster.yaml


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    year = Data(parser.parse_args().data, Path(), "all-sky", "O3").case().replace(f1dot=(-2.7e-9, 2e-10))
    planner = Planner(Space(year), (20, 250), 1.0, None, None, None)
    for hours in (1, 10, 100):
        plan = planner.plan(hours * 3600 * CORES)
        freq, depth = np.array([(region.band[0], region.option.depth) for region in plan.regions]).T
        at = np.interp([30, 100, 240], freq, depth).round(1)
        print(f"O3, {hours} h: {plan.seconds / 3600:,.0f} core-hours, {plan.memory / 1e9:.1f} GB, D90 {at}", flush=True)


if __name__ == "__main__":
    main()
