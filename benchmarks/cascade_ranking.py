"""What the ranking network adds to plain 2F, free of the noise of a finite threshold estimate.

python -m benchmarks.cascade_ranking --work /tmp/cascade    # after benchmarks/cascade.py

The table's signals are judged by both statistics. Both thresholds come from one law, so that their
difference carries no sampling error: noise peaks fall off as exp(-2F / SCALE), and a network that adds
2 x to a peak's statistic therefore raises the threshold by SCALE log(mean exp(2 x / SCALE)).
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


def gained_and_lost(name: str, folder: Folder, threshold: float) -> tuple[int, int, int]:
    """How many signals only the network finds, how many only 2F, and how many there are."""
    features, labels = ranking.examples(get_case(name), streams.generator(0, "ranking benchmark"), 100_000)
    near = np.abs(features[:, ranking.LOUDNESS] - ranking.loudness(threshold)) < 0.1
    peaks = np.pad(features[near & (labels[:, 0] == 0)], ((0, 0), (0, calibration.TERMS)))
    added = 2 * networks.load(folder).predict_on_batch(peaks)
    plain_threshold = threshold - SCALE * np.log(np.mean(np.exp(added / SCALE)))
    found = join_tables([(folder / "signals").read_table(shard) for shard in (folder / "signals").names()])
    ranked, plain = found["statistic"] > threshold, found["plain"] > plain_threshold
    return int((ranked & ~plain).sum()), int((plain & ~ranked).sum()), len(ranked)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Folder, required=True)
    work, results = parser.parse_args().work, json.loads(RESULTS.read_text())
    counts = {
        name: gained_and_lost(name, work / f"{name}-effort-1", results[name]["threshold"])
        for name in PUBLISHED
        if name in results and not calibration.is_needed(get_case(name))
    }
    gained, lost, signals = np.sum(list(counts.values()), 0)
    points, error = 100 * (gained - lost) / signals, 196 * np.sqrt(gained + lost) / signals
    print(counts, f"gained {gained}, lost {lost} of {signals}: {points:+.2f} +- {error:.2f} points", sep="\n")
