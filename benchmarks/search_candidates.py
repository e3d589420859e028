"""Candidates in hours to days of LAL's SFTs: how many, how soon, and how true. Also beside another checkout.

python -m benchmarks.search_candidates --data FOLDER --work DIR [--other CHECKOUT] CASE ...

Each case has 60 signals round the threshold in one pair of files, with O3a's gaps. The default search runs on those
files, and on the same noise alone for its time and its limit. FOLDER holds segments/o3a_{H1,L1}_times.dat.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.search import DETECTORS, SFT, START, make_fake_data
from benchmarks.search_limits import CHECKS, DIRECTED, SQRT_SN, lals_two_f, short_ephemeris
from raysearch import streams
from raysearch.cw import prior, signals
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.formats import lists
from raysearch.search.significance import SIGNIFICANT

HERE = Path(__file__).parents[1]
BAND, COUNT = (50.0, 51.2), 60
SPACING = (BAND[1] - BAND[0]) / COUNT
RHO_SQUARED = (35, 110)
CASES: dict[str, tuple[float, dict[str, Any]]] = {  # days, and settings
    "hours": (0.25, {}),
    "days": (2, {}),
    "12-days": (12, {}),
    "directed": (12, DIRECTED),
}


def write(name: str, data: Path, work: Path) -> np.ndarray:
    """The folders `noise` and `signals`. Returns the signals' frequencies."""
    (days, settings), starts = CASES[name], []
    for detector in DETECTORS:
        segments = lists.read_segments(str(data / "segments" / f"o3a_{detector}_times.dat"))
        starts.append(np.concatenate([np.arange(a, b - SFT + 1, SFT) for a, b in segments.clip(0, START + days * DAY)]))
        np.savetxt(work / detector, starts[-1], "%.0f 0")
    weights = [[(first - START, first - START + SFT, 1) for first in own.tolist()] for own in starts]
    shape = {"start": START, "span": days * DAY, "segment_duration": days * DAY, "weights": weights, "depth": 1}
    case, rng = Case.parse(shape | {"freq": BAND, "f1dot": (-1e-10, 0)} | settings), streams.generator(0, name)
    freq = BAND[0] + SPACING * (np.arange(COUNT) + rng.uniform(0.4, 0.6, COUNT))
    drawn = prior.draw_sources(case, rng, COUNT, freq=freq)
    drawn["h0"] = SQRT_SN * np.sqrt(rng.uniform(*RHO_SQUARED, COUNT) / signals.rho_squared(case, drawn))
    sources = [{key: float(column[row]) for key, column in drawn.items() if key != "depth"} for row in range(COUNT)]
    options = {"IFOs": ",".join(DETECTORS), "timestampsFiles": ",".join(str(work / each) for each in DETECTORS)}
    options |= {"ephemEarth": short_ephemeris("earth", work), "ephemSun": short_ephemeris("sun", work)}
    options |= {"sqrtSX": f"{SQRT_SN},{SQRT_SN}", "randSeed": 3, "fmin": BAND[0] - 0.25, "Band": np.ptp(BAND) + 0.5}
    for folder, own in (("noise", []), ("signals", sources)):
        shutil.rmtree(work / folder, ignore_errors=True)
        make_fake_data(work / folder, *own, **options)
    return freq


def search(checkout: Path, sfts: Path, settings: dict[str, Any]) -> tuple[Path, str]:
    """The command's results, and its CPU time."""
    out = sfts.with_name(f"{sfts.name}-{checkout.name}")
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "raysearch", "search", "--engine=local", f"--sfts={sfts}/*.sft"]
    command += [f"--out={out}", "--set", *(f"{key}={json.dumps(value)}" for key, value in settings.items())]
    command += ["--no-tracking"] * (checkout == HERE)  # 0.2.0 cannot do without MLflow
    before = sum(os.times()[2:4])
    variables = os.environ | {"PYTHONPATH": str(checkout.absolute())}
    subprocess.run(command, cwd=out.parent, env=variables, check=True, stdout=subprocess.DEVNULL)
    stages = [value for key, value in json.loads((out / "search.json").read_text()).items() if key.endswith("_seconds")]
    return out, f"{sum(os.times()[2:4]) - before:.1f} s ({sum(stages):.1f} in its stages)"


def compare(name: str, data: Path, work: Path, checkouts: list[Path]) -> None:
    freq, settings = write(name, data, work), CASES[name][1]
    for checkout in checkouts:
        out, seconds = search(checkout, work / "noise", settings | {"band": (BAND[0], BAND[0] + 1)})
        limit = pd.read_parquet(out / "upper_limits.parquet").iloc[0]
        print(f"{name}, {checkout}: 1 Hz of noise in {seconds}; depth {limit.depth:.1f} at 2F {limit.loudest:.1f}")
        out, seconds = search(checkout, work / "signals", settings | {"band": BAND, "injections": 0})
        found = pd.read_parquet(out / "candidates.parquet").query(f"p_value < {SIGNIFICANT}")
        nearest = np.abs(found.freq.to_numpy()[:, None] - freq).argmin(1)
        print(f"  {len(set(nearest))} signals found by {len(found)} candidates in {seconds}", flush=True)
        if "two_f_search" in found:
            print(f"  {np.sum(np.abs(found.freq - freq[nearest]) < found.freq_error)} within freq_error")
            columns = {key: found[key].to_numpy() for key in found}
            for key, noise in CHECKS.items():
                ratio = lals_two_f(f"{work}/signals/*.sft", columns, START, noise) / columns[key]
                print(f"  LAL's 2F over {key}: {ratio.min():.3f} to {ratio.max():.3f}, mean {ratio.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--other", type=Path, action="append", default=[], help="such as a checkout of version 0.2.0")
    parser.add_argument("cases", nargs="+", choices=CASES)
    arguments = parser.parse_args()
    for case_name in arguments.cases:
        (folder := arguments.work.absolute() / case_name).mkdir(parents=True, exist_ok=True)
        compare(case_name, arguments.data, folder, [HERE, *arguments.other])
