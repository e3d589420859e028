"""The cascade's sensitivity, cost and parameter errors on all 14 cases. About 90 CPU-minutes; resumable.

python -m benchmarks.cascade --work DIR [ROW ...]    # measure; each row goes into the results file
python -m benchmarks.cascade_tables                  # rewrite the tables in the docs
"""

import argparse
import dataclasses
import functools
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from raysearch import streams
from raysearch.cw import coordinates, geometry, noise, prior, signals
from raysearch.cw.catalogue import PAPER_FALSE_ALARM, PUBLISHED, get_case
from raysearch.formats.folder import Folder, Table, join_tables
from raysearch.models.base import Detector
from raysearch.models.cascade.detector import CascadeDetector
from raysearch.models.cascade.matched_filter import plan_frequency
from raysearch.parallel import LocalPool, Shards, stored_map
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.studies import efficiency, thresholds
from raysearch.threads import limit_threads
from tests.ideal_search import two_f_at_the_source
from tests.lal_reference import lal_windows

RESULTS = Path(__file__).parent / "results" / "cascade.json"
SEED = 2027
SIGNALS_A_SHARD = 50
WINDOWS_A_SHARD = 51  # half-overlapping, on 0.99 Hz of continuous noise
PARAMETERS = ("freq", "f1dot", "f2dot", "alpha", "delta")
# All lie between the frequencies at which the broadband statistic is calibrated.
BROADBAND_NOISE = (25, 38, 60, 92, 141, 218, 337, 520, 730, 900)


@dataclasses.dataclass(frozen=True)
class Row:
    case: str
    noise_shards: int
    signals: int = 1000
    effort: float = 1.0
    lal: bool = False  # whether LAL makes the signals


ROWS = {name: Row(name, 20) for name in PUBLISHED if not name.startswith("allsky")}
ROWS |= {
    "g347-20": Row("g347-20", 120),  # enough noise to count false alarms, as a check on the tail fit
    "allsky-20": Row("allsky-20", 40),
    "allsky-100": Row("allsky-100", 20),
    "allsky-200": Row("allsky-200", 14),
    "allsky-500": Row("allsky-500", 12),
    "allsky-1000": Row("allsky-1000", 12),
    "allsky-broadband": Row("allsky-broadband", 4 * len(BROADBAND_NOISE)),
    "allsky-20 lal": Row("allsky-20", 40, lal=True),
    "g347-1000 lal": Row("g347-1000", 20, lal=True),
    "allsky-20 effort 0.05": Row("allsky-20", 10, effort=0.05),
    "allsky-20 effort 3": Row("allsky-20", 6, 500, effort=3),
}


def train(row: Row, folder: Folder) -> Detector:
    """What `raysearch train --model cascade --preset laptop` does before it evaluates."""
    settings = resolve_run({"case": row.case, "model": {"name": "cascade", "effort": row.effort}})
    if not folder.has("training.json"):
        started = time.process_time()
        LocalEngine().train(WindowTask(settings), folder)
        folder.write_json("training.json", {"training_cpu_s": time.process_time() - started})
    return settings.model.detector(settings.case, settings.model.load(folder))


def search(detector: CascadeDetector, windows: np.ndarray, first_bins: np.ndarray) -> Table:
    """The loudest signal of each window, and the CPU time that it took once its banks were built."""
    case, rows = detector.case, []
    plans = [plan_frequency(case, (first + case.bins / 2) / case.segment_duration) for first in first_bins]
    for plan, own in pd.Series(plans).groupby(plans).indices.items():
        detector.matched.stages(plan)
        started = time.process_time()
        tables = detector.finalists(windows[own], first_bins[own])
        seconds = (time.process_time() - started) / len(own)
        for found in tables:
            best = {key: column[found["statistic"].argmax()] for key, column in found.items()}
            rows.append(best | {"plain": found["two_f"].max(), "seconds": seconds})
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def noise_shard(detector: CascadeDetector, index: int) -> Table:
    case = detector.case
    starts = np.arange(WINDOWS_A_SHARD) * (case.bins // 2)
    band = noise.noise(case, streams.generator(SEED, f"test noise {case.name}", index), 1, starts[-1] + case.bins)[0]
    if case.test_depths:
        first_bins = round(BROADBAND_NOISE[index % len(BROADBAND_NOISE)] * case.segment_duration) + starts
    else:  # noise is the same at any frequency, so every window is searched as if it lay in the case's band
        first_bins = np.full(len(starts), round(case.freq[0] * case.segment_duration))
    return search(detector, np.stack([band[:, start : start + case.bins] for start in starts]), first_bins)


def signal_shard(row: Row, detector: CascadeDetector, index: int) -> Table:
    """Shards divide the case's band evenly, in rising order."""
    case = detector.case
    rng = streams.generator(SEED, f"test signals {case.name}{' lal' * row.lal}", index)
    places = (index + np.sort(rng.random(SIGNALS_A_SHARD))) * SIGNALS_A_SHARD / row.signals
    freq = np.interp(places, (0, 1), case.freq)
    params = prior.draw(case, rng, SIGNALS_A_SHARD, freq=freq, depth=case.test_depth(freq))
    windows = (lal_windows if row.lal else signals.signal_windows)(case, params)
    windows += noise.noise(case, rng, SIGNALS_A_SHARD)
    found = search(detector, windows, params["first_bin"])
    found["ideal"] = two_f_at_the_source(detector, windows, params)
    return found | {f"true_{key}": params[key] for key in PARAMETERS}


def threshold(scores: np.ndarray, row: Row) -> thresholds.Threshold:
    band = get_case(row.case).band * WINDOWS_A_SHARD / 2
    return thresholds.from_sliding(scores.reshape(-1, WINDOWS_A_SHARD), band, PAPER_FALSE_ALARM)


def errors(row: Row, found: Table) -> dict[str, list[float]]:
    """The median and the 90th percentile of each parameter's absolute error, and of the phase mismatch."""
    case, true = get_case(row.case), {key: found[f"true_{key}"] for key in PARAMETERS}
    absolute = {key: np.abs(found[key] - true[key]) for key in ("freq", "f1dot", "f2dot")}
    first, second = (geometry.unit_vector(each["alpha"], each["delta"]) for each in (found, true))
    absolute["sky"] = np.linalg.norm(first - second, axis=1)
    offset = np.subtract(*(coordinates.from_physical(case.observation, each, true["freq"]) for each in (found, true)))
    metric = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
    absolute["mismatch"] = np.einsum("ni,ij,nj->n", offset, metric, offset)
    return {key: np.quantile(values, [0.5, 0.9]).tolist() for key, values in absolute.items()}


def noise_checks(row: Row, scores: np.ndarray, level: thresholds.Threshold) -> dict[str, Any]:
    if get_case(row.case).test_depths:
        # Only the tail is calibrated: above 250 Hz the loudest 2F of noise scatters more, about a lower mean.
        loud = (scores > np.quantile(scores, 0.98)).reshape(-1, len(BROADBAND_NOISE), WINDOWS_A_SHARD)
        return {"freq": BROADBAND_NOISE, "in_top_fiftieth": loud.sum(axis=(0, 2)).tolist()}
    if level.method == "counting":
        by_shard = scores.reshape(-1, WINDOWS_A_SHARD)
        return {"fits_to_20_shards": [threshold(part, row).value for part in np.split(by_shard, len(by_shard) // 20)]}
    return level.check


def measure(name: str, work: Folder) -> dict[str, Any]:
    row = ROWS[name]
    folder = work / f"{row.case}-effort-{row.effort:g}"
    pool = LocalPool(lambda: train(row, folder))
    quiet = join_tables(list(stored_map(pool, noise_shard, range(row.noise_shards), Shards(folder / "noise", ""))))
    place, shards = folder / ("lal-signals" if row.lal else "signals"), range(row.signals // SIGNALS_A_SHARD)
    found = join_tables(list(stored_map(pool, functools.partial(signal_shard, row), shards, Shards(place, ""))))
    level = threshold(quiet["statistic"], row)
    detected = found["statistic"] > level.value
    return {
        **dataclasses.asdict(row),
        **efficiency.p_det(found["statistic"], level).fields("p_det"),
        "lost": np.mean(~detected & (found["ideal"] + found["statistic"] - found["two_f"] > level.value)),
        "threshold": level.value,
        "threshold_error": float(level.draws.std()),
        "method": level.method,
        "noise_windows": len(quiet["statistic"]),
        "noise_checks": noise_checks(row, quiet["statistic"], level),
        "cpu_ms": 1e3 * float(found["seconds"][SIGNALS_A_SHARD:].mean()),  # the first call loads the kernels
        **folder.read_json("training.json"),
        "errors": errors(row, {key: column[detected] for key, column in found.items()}),
    }


def record(name: str, work: Folder) -> None:
    result = json.loads(json.dumps(measure(name, work)), parse_float=lambda x: float(f"{float(x):.4g}"))
    results = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {name: result}
    lines = [f"{json.dumps(key)}: {json.dumps(results[key])}" for key in ROWS if key in results]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(name, result, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Folder, required=True, help="keeps the models and the finished shards")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"by default all of: {', '.join(ROWS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    limit_threads(1)
    for name in arguments.rows or ROWS:
        record(name, arguments.work)


if __name__ == "__main__":
    main()
