"""Efficiency of every method on every test set: the work per shard, and its reduction."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from raysearch.burst import projection, quality, sets
from raysearch.burst.excess_power import excess_power
from raysearch.burst.settings import BLOCK, BurstSettings
from raysearch.burst.tasks import assess_gan
from raysearch.formats.folder import Folder, Table
from raysearch.models import networks
from raysearch.studies import efficiency, thresholds

EXCESS_POWER = "excess-power"
NETWORKS = (sets.COHERENT, *sets.CNNS.values())
METHODS = (*NETWORKS, EXCESS_POWER)
SNR_EDGES = np.linspace(*projection.SNR, 31)
BLOCKS_PER_SHARD = 10
BATCH = 250


@dataclass(frozen=True)
class EvaluationShard:
    name: sets.SetName
    blocks: range


class DetectionScorer:
    """A worker's state: the run's trained detection networks."""

    def __init__(self, run: str, seed: int) -> None:
        self.run, self.seed = run, seed
        self.networks = {name: sets.load_network(Folder(run), name) for name in NETWORKS}


def shards(settings: BurstSettings) -> list[EvaluationShard]:
    blocks = range(settings.examples.test // BLOCK)
    return [
        EvaluationShard(name, blocks[i : i + BLOCKS_PER_SHARD])
        for name in sets.SETS
        for i in blocks[::BLOCKS_PER_SHARD]
    ]


def score_shard(scorer: DetectionScorer, shard: EvaluationShard) -> Table:
    """A row an example: its set's index, its SNR (0 for noise) and every method's statistic."""
    blocks = [sets.example_block(scorer.run, scorer.seed, shard.name, "test", i) for i in shard.blocks]
    examples, snr = map(np.concatenate, zip(*blocks, strict=True))
    scores = {name: networks.predict(net, examples, BATCH)[:, 0] for name, net in scorer.networks.items()}
    scores[EXCESS_POWER] = excess_power(examples).astype(np.float32)
    return {"set": np.full(len(snr), sets.SETS.index(shard.name), np.int8), "snr": snr, **scores}


def measure_gan(scorer: DetectionScorer, per_class: int) -> dict[str, Any]:
    """The chosen GAN's quality on the test split, with the fitted parameters of its and the prior's draws."""
    gan = sets.shared_gan(scorer.run)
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
    """Each method's threshold and, on each test set, its efficiency curve, `snr50` and `snr90`.

    Noise is the same in all sets, so a method has one threshold, from all of it.
    """
    centres = (SNR_EDGES[:-1] + SNR_EDGES[1:]) / 2
    snr, result = scores["snr"], {}
    for method in METHODS:
        threshold = thresholds.from_independent(scores[method][snr == 0], false_alarm)
        by_set = {}
        for index, name in enumerate(sets.SETS):
            rows = scores["set"] == index
            bins = [scores[method][rows & (low < snr) & (snr <= high)] for low, high in pairwise(SNR_EDGES)]
            points = efficiency.curve(bins, threshold)
            fields: dict[str, Any] = points[-1].fields("p_det_loudest")
            for key, level in (("snr50", 0.5), ("snr90", 0.9)):
                crossing = efficiency.crossing(centres, points, level)
                fields |= crossing.fields(key) if crossing else dict.fromkeys([key, f"{key}_low", f"{key}_high"])
            by_set[name] = fields | {"curve": {"snr": centres.tolist(), **efficiency.columns(points)}}
        result[method] = {"threshold": threshold.value, "sets": by_set}
    return result


def headline(methods: dict[str, Any]) -> dict[str, Any]:
    """`snr50` and `snr90` of the coherent network, each on its worst test set; None if never reached."""
    by_set = methods[sets.COHERENT]["sets"]
    result = {"threshold": methods[sets.COHERENT]["threshold"]}
    for key in ("snr50", "snr90"):
        _, worst = max((fields[key] or np.inf, name) for name, fields in by_set.items())
        result |= {field: by_set[worst][field] for field in (key, f"{key}_low", f"{key}_high")}
        result[f"{key}_set"] = worst
    return result
