"""What the ranking network adds to plain 2F, free of the noise of a finite threshold estimate.

python -m benchmarks.cascade_ranking --work DIR    # after benchmarks.cascade

The table's signals are judged by both statistics. Both thresholds come from one law, so that their
difference carries no sampling error: noise peaks fall off as exp(-2F / SCALE), and a network that adds
2 x to a peak's statistic therefore raises the threshold by SCALE log(mean exp(2 x / SCALE)). A signal
counts by a ramp about the threshold instead of a step, which averages over nearby thresholds.
"""

import argparse
import json

import numpy as np

from benchmarks.cascade import RESULTS
from raysearch import streams
from raysearch.cw.catalogue import PUBLISHED, get_case
from raysearch.formats.folder import Folder, join_tables
from raysearch.models import networks
from raysearch.models.cascade import calibration, ranking

SCALE = 2.15
RAMP = 10  # its width in 2F


def gains(name: str, folder: Folder, threshold: float) -> np.ndarray:
    """[signal] what the network adds to its chance of detection."""
    features, labels = ranking.examples(get_case(name), streams.generator(0, "ranking benchmark"), 100_000)
    near = np.abs(features[:, ranking.LOUDNESS] - ranking.loudness(threshold)) < 0.1
    peaks = np.pad(features[near & (labels[:, 0] == 0)], ((0, 0), (0, calibration.TERMS)))
    added = 2 * networks.load(folder).predict_on_batch(peaks)
    plain_threshold = threshold - SCALE * np.log(np.mean(np.exp(added / SCALE)))
    found = join_tables([(folder / "signals").read_table(shard) for shard in (folder / "signals").names()])
    margins = np.array([found["statistic"] - threshold, found["plain"] - plain_threshold])
    return np.subtract(*np.clip(margins / RAMP + 0.5, 0, 1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Folder, required=True)
    work, results = parser.parse_args().work, json.loads(RESULTS.read_text())
    names = [name for name in PUBLISHED if not get_case(name).sky and not calibration.is_needed(get_case(name))]
    by_case = {name: gains(name, work / f"{name}-effort-1", results[name]["threshold"]) for name in names}
    for name, each in (by_case | {"all": np.concatenate(list(by_case.values()))}).items():
        print(f"{name}: {100 * each.mean():+.2f} +- {196 * each.std() / np.sqrt(len(each)):.2f} points (95 %)")
