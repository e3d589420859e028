"""Efficiency of every detector on every test set: the work per shard, and its reduction."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from raysearch.burst import projection, quality
from raysearch.burst.excess_power import excess_power
from raysearch.formats.folder import Folder, Table
from raysearch.models import networks
from raysearch.runs.burst import data
from raysearch.runs.burst.settings import BLOCK, BurstSettings
from raysearch.runs.burst.tasks import assess_gan
from raysearch.studies import efficiency, thresholds

EXCESS_POWER = "excess-power"
NETWORKS = (data.COHERENT, *data.CNNS.values())
DETECTORS = (*NETWORKS, EXCESS_POWER)
SNR_EDGES = np.linspace(*projection.SNR, 31)
BLOCKS_PER_SHARD = 10
BATCH = 250


@dataclass(frozen=True)
class Shard:
    name: data.SetName
    blocks: range


class Scorer:
    """A worker's state: the run's trained detectors."""

    def __init__(self, run: str, seed: int) -> None:
        self.run, self.seed = run, seed
        self.networks = {name: data.load_network(Folder(run), name) for name in NETWORKS}


def shards(settings: BurstSettings) -> list[Shard]:
    blocks = range(settings.examples.test // BLOCK)
    return [Shard(name, blocks[i : i + BLOCKS_PER_SHARD]) for name in data.SETS for i in blocks[::BLOCKS_PER_SHARD]]


def score_shard(scorer: Scorer, shard: Shard) -> Table:
    """A row an example: its set's index, its SNR (0 for noise) and every detector's statistic."""
    blocks = [data.example_block(scorer.run, scorer.seed, shard.name, "test", i) for i in shard.blocks]
    examples, snr = map(np.concatenate, zip(*blocks, strict=True))
    scores = {name: networks.predict(net, examples, BATCH)[:, 0] for name, net in scorer.networks.items()}
    scores[EXCESS_POWER] = excess_power(examples).astype(np.float32)
    return {"set": np.full(len(snr), data.SETS.index(shard.name), np.int8), "snr": snr, **scores}


def measure_gan(scorer: Scorer, per_class: int) -> dict[str, Any]:
    """The chosen GAN's quality on the test split, with the fitted parameters of its and the prior's draws."""
    gan = data.shared_gan(scorer.run)
    measured, prior = assess_gan(gan, scorer.seed, "test", per_class)

    def describe(each: quality.ClassQuality) -> dict[str, float]:
        tenth, median = np.percentile(each.fit.overlap, [10, 50]).tolist()
        return {
            "overlap": median,
            "overlap_10th_percentile": tenth,
            "whitened_overlap": each.whitened_overlap,
            "agreement": each.agreement,
        }

    classes = {
        name: describe(each) | {"ks_distance": each.distances(prior[name]), "prior": describe(prior[name])}
        for name, each in measured.items()
    }
    fits = {name: {"gan": each.fit.parameters, "prior": prior[name].fit.parameters} for name, each in measured.items()}
    return {"summary": quality.summarise(measured, prior) | {"classes": classes}, "fits": fits}


def reduce(scores: Table, false_alarm: float) -> dict[str, Any]:
    """Each detector's threshold and, on each test set, its efficiency curve, `snr50` and `snr90`.

    Noise is the same in all sets, so a detector has one threshold, from all of it.
    """
    centres = (SNR_EDGES[:-1] + SNR_EDGES[1:]) / 2
    snr, result = scores["snr"], {}
    for detector in DETECTORS:
        threshold = thresholds.from_independent(scores[detector][snr == 0], false_alarm)
        sets = {}
        for index, name in enumerate(data.SETS):
            rows = scores["set"] == index
            bins = [scores[detector][rows & (low < snr) & (snr <= high)] for low, high in pairwise(SNR_EDGES)]
            points = efficiency.curve(bins, threshold)
            fields: dict[str, Any] = points[-1].fields("p_det_loudest")
            for key, level in (("snr50", 0.5), ("snr90", 0.9)):
                crossing = efficiency.crossing(centres, points, level)
                fields |= crossing.fields(key) if crossing else dict.fromkeys([key, f"{key}_low", f"{key}_high"])
            sets[name] = fields | {"curve": {"snr": centres.tolist(), **efficiency.columns(points)}}
        result[detector] = {"threshold": threshold.value, "sets": sets}
    return result


def headline(detectors: dict[str, Any]) -> dict[str, Any]:
    """`snr50` and `snr90` of the coherent detector, each on its worst test set; None if never reached."""
    sets = detectors[data.COHERENT]["sets"]
    result = {"threshold": detectors[data.COHERENT]["threshold"]}
    for key in ("snr50", "snr90"):
        _, worst = max((fields[key] or np.inf, name) for name, fields in sets.items())
        result |= {field: sets[worst][field] for field in (key, f"{key}_low", f"{key}_high")}
        result[f"{key}_set"] = worst
    return result
