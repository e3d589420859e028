"""The learned part where there are lines. Its examples are peaks that the cascade itself found."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from raysearch import streams
from raysearch.cw import prior, signals
from raysearch.cw.case import Case
from raysearch.data import case_noise
from raysearch.formats.folder import Table
from raysearch.models.base import loudness
from raysearch.models.cascade import calibration
from raysearch.models.cascade.among_lines import AmongLines, evidence_size

if TYPE_CHECKING:
    from raysearch.models.cascade.settings import CascadeSettings

BLOCK_SIZE = 256
EVEN_ODDS = 44.0  # the 2F at which a signal and Gaussian noise start as equally likely; training moves it
DEPTH_RANGE = (0.9, 1.5)  # of training signals, relative to the case's; the weak ones are those that lines resemble
BLOCK_BAND = 0.05  # Hz in which a block's windows lie, so that they share the cascade's tables

Block = tuple[np.ndarray, np.ndarray]
"""The network's inputs, and whether each is a signal."""


def inputs(among: AmongLines, peaks: Table, window: np.ndarray, first_bin: int) -> np.ndarray:
    """float32 [peak, 2F + evidence + calibration terms]."""
    terms = calibration.terms_at(among.matched, np.full(len(peaks["two_f"]), first_bin))
    return np.column_stack([peaks["two_f"], among.evidence(peaks, window, first_bin), terms]).astype(np.float32)


def statistic(logits: np.ndarray) -> np.ndarray:
    """On the scale of 2F, which it follows until the odds against a line are the lesser."""
    return EVEN_ODDS + 2 * logits


def build(case: Case, width: int, offsets: np.ndarray) -> Any:
    """The network. The frozen `offsets` (in 2F) multiply the last of its inputs."""
    import keras

    from raysearch.models.line_odds import LineOdds

    size = evidence_size(len(case.detectors))
    given = keras.Input((1 + size + len(offsets),))
    two_f = given[:, :1] - calibration.layer(offsets)(given[:, 1 + size :])
    # A learned constant: ten times a bias, which has further to move than any other weight.
    shift = 10 * keras.layers.Dense(1)(0 * two_f)
    logit = LineOdds(width)(((two_f - EVEN_ODDS) / 2 + shift)[:, 0], given[:, 1 : 1 + size])
    return keras.Model(given, logit[:, None], name="cascade_line_ranking")


@dataclass(frozen=True)
class PeakRecipe:
    """Makes one block of examples when called: the loudest peaks of narrow windows, a third with a signal."""

    settings: CascadeSettings
    case: Case
    seed: int
    split: str
    index: int

    def __call__(self) -> Block:
        among, rng = _narrow(self.settings, self.case), streams.generator(self.seed, f"{self.split}/peaks", self.index)
        case, count = among.case, BLOCK_SIZE // 3
        lowest = rng.uniform(case.freq[0], max(case.freq[0], case.freq[1] - BLOCK_BAND))
        freq = np.sort(rng.uniform(lowest, min(lowest + BLOCK_BAND, case.freq[1]), BLOCK_SIZE))
        depth = case.test_depth(freq) * rng.uniform(*DEPTH_RANGE, BLOCK_SIZE) / loudness(case, rng, BLOCK_SIZE)
        params = prior.draw(case, rng, BLOCK_SIZE, freq=freq, depth=depth)
        is_signal = rng.permutation(BLOCK_SIZE) < count
        windows = case_noise.for_examples(case, self.split, rng, ~is_signal, case.bins)
        with_signals = windows[is_signal]
        signals.inject(case, {key: column[is_signal] for key, column in params.items()}, with_signals)
        windows[is_signal] = with_signals

        rows = []
        for row, (window, first_bin) in enumerate(zip(windows, params["first_bin"].tolist(), strict=True)):
            finalists = among.matched.finalists(window, first_bin)
            peak = {key: column[[finalists["two_f"].argmax()]] for key, column in finalists.items()}
            rows.append(inputs(among, peak, window, first_bin)[0])
            # A line or noise may be louder than the signal. Near it, it cannot be told which the peak is made of.
            (low,), (high,) = among.bins_of(peak, 0)
            is_signal[row] &= low <= params["track_high"][row] + 1 and high >= params["track_low"][row] - 1
        return np.array(rows), is_signal


class PeakBank:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._inputs, self._is_signal = map(np.concatenate, zip(*blocks, strict=True))

    def examples(self, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = rng.integers(len(self._inputs), size=count)
        return self._inputs[chosen], self._is_signal[chosen, None].astype(np.float32)


def recipes(settings: CascadeSettings, case: Case, seed: int, size: int, split: str) -> list[PeakRecipe]:
    return [PeakRecipe(settings, case, seed, split, index) for index in range(math.ceil(size / BLOCK_SIZE))]


@functools.lru_cache(maxsize=1)
def _narrow(settings: CascadeSettings, case: Case) -> AmongLines:
    """On the narrowest windows that hold every signal, in which a search costs least."""
    narrowest = case.replace(window_band=None)
    return AmongLines(settings.matched_filter(narrowest if narrowest.bins < case.bins else case))
