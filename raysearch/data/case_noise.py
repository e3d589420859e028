"""The noise of any case: Gaussian, with an instrument's lines, or from a user's files.

Windows are float32 [n, segment, bin, channel]. A `split` is a stream's name, such as "validation/signals". What is
neither training nor validation draws on the test part of the files.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from raysearch import streams
from raysearch.cw import line_noise, noise, signals
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.source import Params
from raysearch.data.zones import Zones

if TYPE_CHECKING:
    from raysearch.data.real_noise import RealNoise

LINES_AN_EXAMPLE = 0.5  # in each detector. A narrow crop would seldom hold one, and teach little about them
MOST_REAL = 0.5  # of random windows; even wide files have too few lines to learn from
ENOUGH_REAL = 2.0  # Hz for each unit of that share, so that no data come up often enough to be learned by heart


def noise_windows(case: str | Case, n: int, seed: int = 0) -> np.ndarray:
    """`n` windows of the case's noise, float32 [n, segments, bins, channels].

    The same seed gives the same windows, and fewer are a prefix of more. No training or evaluation
    draws from this stream. Real noise comes from the training part of the case's files.
    """
    case = get_case(case)
    windows = noise.allocate(case, n)
    per_block = max(1, 2**17 // math.prod(case.shape))
    for index, start in enumerate(range(0, n, per_block)):
        rng, part = streams.generator(seed, "noise_windows", index), windows[start : start + per_block]
        if len(part) == per_block and not case.noise:
            noise.fill(case, rng, part)  # spares a copy
        else:
            part[:] = random(case, "train", rng, per_block)[: len(part)]
    return windows


def simulated(
    case: Case, rng: np.random.Generator, n: int, bins: int | None = None, is_crowded: ArrayLike = False
) -> np.ndarray:
    """Gaussian noise, and the instrument's lines, far more of them where it `is_crowded` [n]."""
    windows = noise.noise(case, rng, n, bins)
    if case.noise and case.noise.lines_per_hz:
        usual = case.noise.lines_per_hz * windows.shape[2] / case.segment_duration
        line_noise.add_lines(case, windows, rng, np.where(is_crowded, max(1, LINES_AN_EXAMPLE / usual), 1))
    return windows


def random(case: Case, split: str, rng: np.random.Generator, n: int) -> np.ndarray:
    """Windows to add signals to."""
    return for_examples(case, split, rng, np.zeros(n, bool), case.bins)


def for_examples(case: Case, split: str, rng: np.random.Generator, is_alone: np.ndarray, bins: int) -> np.ndarray:
    """Some are real, if the case has files. Where noise `is_alone`, without a signal, it often holds a line."""
    if not (case.noise and case.noise.files):
        return simulated(case, rng, len(is_alone), bins, is_alone)
    is_real = rng.uniform(size=len(is_alone)) < real_share(case, split)
    windows = np.empty((len(is_alone), case.segments, bins, case.shape[2]), np.float32)
    windows[~is_real] = simulated(case, rng, int(np.sum(~is_real)), bins, is_alone[~is_real])
    files, is_on_line = _files(case), is_alone & (rng.uniform(size=len(is_alone)) < LINES_AN_EXAMPLE)
    for row in np.flatnonzero(is_real):
        windows[row] = files.scrambled(part_for(split), rng, bins, is_on_line[row])
    return windows


def unrepeated(case: Case, split: str, rng: np.random.Generator, first: int, n: int, widths: int = 1) -> np.ndarray:
    """Noise for a threshold: rows `first` to `first + n` of a sequence of bands, each `widths` windows wide.

    The sequence starts with the real windows, each once, so that a signal among them counts as one false alarm only.
    """
    bands, zones = simulated(case, rng, n, widths * case.bins), Zones(case)
    real = len(zones.of(part_for(split))) * zones.windows_each
    for index in range(first * widths, min((first + n) * widths, real)):
        row, column = divmod(index - first * widths, widths)
        bands[row, :, column * case.bins :][:, : case.bins] = _files(case).window(part_for(split), index, case.bins)
    return bands


def with_signals(case: Case, split: str, params: Params, rng: np.random.Generator) -> np.ndarray:
    """Each signal in a window of fresh noise."""
    windows = random(case, split, rng, len(params["freq"]))
    signals.inject(case, params, windows)
    return windows


def describe(case: Case) -> str:
    """What the noise is made of, for the terminal and the report."""
    if not case.noise:
        return "The noise is Gaussian."
    simulation = f"a simulated instrument with {case.noise.lines_per_hz:g} lines a Hz in each detector"
    if not case.noise.files:
        return f"The noise is that of {simulation}."
    train, validation, test = (f"{Zones(case).band_of(part):.3g} Hz" for part in ("train", "validation", "test"))
    return (
        f"The files give {train} of noise for training, {validation} for validation and {test} for the test. They are "
        f"too few alone, so {1 - real_share(case, 'train'):.0%} of the training examples have simulated lines, from "
        f"{simulation}. The noise that a threshold needs beyond those {test} is simulated too."
    )


def part_for(split: str) -> str:
    part = split.partition("/")[0]
    return part if part in ("train", "validation") else "test"


def real_share(case: Case, split: str) -> float:
    """How many of the random windows come from the case's files."""
    return min(MOST_REAL, Zones(case).band_of(part_for(split)) / ENOUGH_REAL)


def _files(case: Case) -> RealNoise:
    from raysearch.data import real_noise

    return real_noise.of(case)
