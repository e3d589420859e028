"""The commands that are timed whole. A `size` is a multiple of the small input."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.search import START
from benchmarks.speed import inputs

Command = list[Any]
MONTHS = 90  # days
SHORT_TRAINING = ["--case", "allsky-20-short", *inputs.FEW_STEPS, *inputs.FEW_SAMPLES]
SCO_X1 = ["--sky", 4.2757, -0.273, "--asini", "1.44:3.25", "--period", "68023.87:68023.97"]


def train_on_lines(size: int) -> Command:
    sizes = [f"training.steps_per_epoch={10 * size}", "evaluation.signals=64", "validation.signals=64"]
    return ["train", "--case", "allsky-20-lines", *inputs.FEW_STEPS, *inputs.FEW_SAMPLES, *sizes]


def evaluate() -> Command:
    return ["evaluate", inputs.compact_run("allsky-20-short"), "--seed", 1, "--set", "signals=256"]


def skymap() -> Command:
    return ["skymap", inputs.compact_run("allsky-20-short"), "--positions", 48, "--injections", 50]


def sweep() -> Command:
    return ["sweep", *SHORT_TRAINING, "--trials", 2]


def search() -> Command:
    return ["search", "--sfts", inputs.sfts(2), "--band", "50:50.1"]


def months(size: int) -> Command:
    """Ten times the band gets twice the budget, since 20 s of any budget go to p-values and limits."""
    band, budget = f"50.025:{50.025 + size / 100:.3f}", f"{30 if size == 1 else 60} s"
    return ["search", "--sfts", inputs.sfts(MONTHS), "--band", band, "--budget", budget]


def remnant(size: int) -> Command:
    return [*months(size), "--sky", "casa", "--age", 330]


def binary(size: int) -> Command:
    return [*months(size), *SCO_X1, "--t-asc", f"{START - 200}:{START + 200}"]


def pulsar(size: int) -> Command:
    return ["search", "--sfts", inputs.sfts(36 * size), "--par", inputs.par_file()]


def follow_up(size: int) -> Command:
    return ["follow-up", inputs.pulsar_search(36 * size)]


def burst_train() -> Command:
    steps = [f"{network}_training.steps_per_epoch=15" for network in ("gan", "cnn", "coherent")]
    return ["burst", "train", *inputs.SMALL_BURST_STUDY, *steps]


def burst_generate() -> Command:
    return ["burst", "generate", inputs.burst_run(), "--count", 200]


def burst_scan(size: int) -> Command:
    return ["burst", "scan", "--strain", *inputs.strain(1024 * size)]


# Larger inputs to the first jobs would time only loops that have rows of their own.
_OF_ONE_SIZE = (evaluate, skymap, sweep, search, burst_train, burst_generate)
_LARGE_SIZES = dict.fromkeys((train_on_lines, months, remnant, binary, pulsar, follow_up), 10) | {burst_scan: 3}
JOBS: dict[str, dict[str, Callable[[], Command]]] = {job.__name__: {"small": job} for job in _OF_ONE_SIZE} | {
    job.__name__: {"small": partial(job, 1), "large": partial(job, size)} for job, size in _LARGE_SIZES.items()
}
