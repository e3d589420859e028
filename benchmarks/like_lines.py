"""`train --like` and `search --run` on ten days like O3a's, with 30 lines and five of LAL's signals in 1 Hz.

    python -m benchmarks.like_lines --data FOLDER --work FOLDER --model compact [--set KEY=VALUE ...]

FOLDER is as for benchmarks.search. The lines are written into the SFTs here, and not by the package's instrument.
"""

import argparse
import math
from pathlib import Path

import numpy as np

import raysearch
from benchmarks.search import DETECTORS, SFT, START, O3a
from raysearch import layers, streams
from raysearch.formats import sfts

BAND = (40.0, 41.0)
LINES = 30
POWERS = (25, 5000)  # of a line, on the scale of 2F; evenly spread in the logarithm
DEPTH = 20  # of the signals
PLACES = ((40.1333, 1.0, 0.3), (40.2667, 2.5, 0.9), (40.4263, 4.0, -0.4), (40.7, 5.5, -0.8), (40.8333, 0.2, 0.0))
SIGNALS = [
    {"freq": freq, "f1dot": -4e-11, "alpha": alpha, "delta": delta, "cosi": 0.5, "psi": 0.2, "phi0": 1.0}
    for freq, alpha, delta in PLACES
]
NEAR = 0.005  # Hz; more than the Doppler shift


def write(data: O3a, folder: Path) -> np.ndarray:
    """The lines' frequencies. Every third wanders, every fourth comes and goes, and every tenth is in H1 and L1."""
    rng, middle = streams.generator(0, "benchmark lines"), np.mean(BAND, keepdims=True)
    inverse_noise = {name: data.sqrt_sn(name, middle)[:, 0] ** -2 for name in DETECTORS}
    h0 = np.concatenate(list(inverse_noise.values())).mean() ** -0.5 / DEPTH
    data.write(folder, BAND[0] - 0.4, BAND[1] + 0.4, *(signal | {"h0": h0} for signal in SIGNALS))
    freqs = BAND[0] + (np.arange(LINES) + rng.uniform(0.2, 0.8, LINES)) / LINES
    hours = np.arange(0, 242.0)
    wander = 1e-5 * rng.normal(size=(LINES, len(hours))).cumsum(1) * (np.arange(LINES) % 3 == 0)[:, None]  # Hz
    powers = rng.permutation(np.geomspace(*POWERS, LINES))
    for index, name in enumerate(DETECTORS):
        file = sfts.read_headers(str(folder / f"{name}.sft"))
        values, times = file.load(file.bins), file.starts - START
        for line in (line for line in range(LINES) if line % 2 == index or line % 10 == 0):
            freq = freqs[line] + np.interp(times / 3600, hours, wander[line])
            cycles = freqs[line] * times + np.interp(times / 3600, hours, 3600 * wander[line].cumsum())
            is_on = (line % 4 != 1) | (np.sin(times / 40000 + line) > -0.2)
            amplitude = is_on * math.sqrt(powers[line] / (SFT * inverse_noise[name][is_on].sum()))
            offset = freq[:, None] * SFT - np.array(file.bins)
            values += (
                (amplitude * SFT / 2 * np.exp(2j * np.pi * cycles))[:, None]
                * np.sinc(offset)
                * np.exp(1j * np.pi * offset)
            )
        sfts.write_sfts(file, values)
    return freqs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", default="compact")
    parser.add_argument("--set", nargs="+", default=[], help="settings of the training")
    arguments = parser.parse_args()
    local = {"engine": "local", "tracking": False}
    lines, pattern = write(O3a(arguments.data), arguments.work / "sfts"), f"{arguments.work}/sfts/?1.sft"
    given = layers.flatten(layers.from_assignments(arguments.set))
    run = raysearch.train(
        like=pattern, band=BAND, model=arguments.model, out=arguments.work / arguments.model, **given, **local
    )
    print(run)
    for veto in (True, False):
        out = arguments.work / f"{arguments.model}-{'with' if veto else 'without'}-vetoes"
        found = raysearch.search_sfts(pattern, band=BAND, run=run, veto=veto, injections=0, out=out, **local).candidates
        reported = found[found["p_value"] < 0.01]
        is_line, is_signal = (
            abs(np.subtract.outer(freqs, reported["freq"].to_numpy())).min(0, initial=np.inf) < NEAR
            for freqs in (lines, [signal["freq"] for signal in SIGNALS])
        )
        print(f"{out.name}: {is_signal.sum()} signals, {(is_line & ~is_signal).sum()} lines, {len(reported)} in all")
        print(found[["freq", "statistic", "p_value"]].head(8))


if __name__ == "__main__":
    main()
