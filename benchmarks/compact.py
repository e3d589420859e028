"""The compact network's frequency error and design choices. RUN is a finished `allsky-20` run.

python -m benchmarks.compact RUN frequency
python -m benchmarks.compact RUN choices      # validation p_det with one choice changed at a time
"""

import argparse
from typing import Any

import numpy as np
from tabulate import tabulate

import raysearch
from raysearch import streams
from raysearch.cw import noise, prior, signals, tracks
from raysearch.cw.catalogue import PAPER_FALSE_ALARM
from raysearch.models import networks
from raysearch.models.compact.settings import CompactSettings
from raysearch.studies import efficiency, injections, thresholds

SIGNALS, NOISE_CROPS, BATCH = 1600, 3200, 16
CHOICES: dict[str, dict[str, Any]] = {
    "8 filters": {"filters": 8},
    "1 head filter": {"head_filters": 1},
    "no phases in the head": {"codewords": 1},
    "12 h stretches": {"stretch_duration": 43200},
    "2 d stretches": {"stretch_duration": 172800},
    "half the taps": {"kernel_scale": 0.5},
}


def frequency(detector: Any) -> list[dict[str, Any]]:
    case, errors = detector.case, []
    source = injections.Injections(case, 512, 0, "test/frequency")
    for block in range(source.count // injections.block_size(case)):
        windows, params = source.block(block)
        found = detector.score(windows, params["first_bin"]) > detector.threshold
        true = tracks.detector_frequency(case.observation, params, np.array([case.span / 2])).mean((1, 2))
        errors.extend(abs(detector.frequencies(windows, params["first_bin"]) - true)[found] * case.segment_duration)
    quantiles = {f"{share:.0%} within (bins)": np.quantile(errors, share) for share in (0.5, 0.9)}
    return [{"detections": len(errors), "share within 2 bins": np.mean(np.less(errors, 2)), **quantiles}]


def validation_row(name: str, case: Any, settings: CompactSettings, network: Any) -> dict[str, Any]:
    """p_det on crops, which are the blocks that a window is made of. Rows of equal crop width share their data."""
    bins, rng = settings.example_bins(case), streams.generator(0, "validation/choices")
    params = prior.draw(case, rng, SIGNALS)
    crops = noise.noise(case, rng, SIGNALS + NOISE_CROPS * CompactSettings().example_bins(case) // bins, bins)
    signals.inject(case, params | {"first_bin": prior.place(params, bins, rng)}, crops[:SIGNALS])
    network.compile(optimizer=None, jit_compile=True)
    logits = networks.predict(network, crops, BATCH)
    rate = thresholds.false_alarm_in(bins / case.segment_duration, PAPER_FALSE_ALARM)
    row = {"network": name}
    for column, scores in zip(("p_det %", "track layer alone %"), logits.T, strict=True):
        found = efficiency.p_det(scores[:SIGNALS], thresholds.from_independent(scores[SIGNALS:], rate))
        row[column] = f"{100 * found.value:.1f} ({100 * found.low:.1f} to {100 * found.high:.1f})"
    return row


def choices(detector: Any) -> list[dict[str, Any]]:
    case, rows = detector.case, []
    for name, changes in ({"untrained": {}} | CHOICES).items():
        settings = CompactSettings(**changes)
        rows.append(validation_row(name, case, settings, settings.build(case)))
    return [validation_row("trained", case, CompactSettings(), detector.network), *rows]


if __name__ == "__main__":
    parts = {part.__name__: part for part in (frequency, choices)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    loaded = raysearch.load(arguments.run)
    for part in arguments.parts:
        print(tabulate(parts[part](loaded), "keys", "github"), end="\n\n", flush=True)
