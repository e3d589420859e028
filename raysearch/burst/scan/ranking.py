"""The statistic of a pair: log odds of a burst against noise or glitches, by a formula or by a learned correction."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from raysearch import streams
from raysearch.burst.scan import significance
from raysearch.burst.scan.fitting import FAMILIES, LIGHT_MERGER
from raysearch.models import networks
from raysearch.training.task import Batch, Source, Task, TrainingSettings

Columns = dict[str, np.ndarray]

# The hand-made statistic's numbers gave the lowest SNR at 50 %, averaged over families and rates, on a day of O3-like
# noise with ten real glitches (`benchmarks.burst_data`, "tuning").
ONE_GLITCH = 7.0  # log odds against a glitch in one detector, before the other's evidence and the shape count
TWO_GLITCHES = 26.0  # against chance glitches in both, which no loudness rules out
MODEL_ERROR = 0.005  # the share of a burst's log odds that calibration and the bank's coarseness may leave over

# The network's, chosen on the same data.
EVEN_ODDS = 20.0  # the statistic at which its loss is steepest, which lies near one false alarm a year
NOISE_WEIGHT = 50.0  # of a slide's pair in the loss, so that the loudest few matter most
LARGEST_CORRECTION = 12.0  # it cannot rescue a pair that is plainly inconsistent, or bury one that is plainly real
CHANCE_LIMIT = 13.0  # the statistic stays below this minus the log of `significance.chance`, whatever the shape
JITTER = 0.1  # of each feature's spread; else it would learn single glitches, which fill many slides, by heart


def hand_made(pairs: pd.DataFrame) -> np.ndarray:
    """Log odds [n] of a burst against the likeliest of: Gaussian noise, a glitch in one detector, glitches in both."""
    column = {key: pairs[key].to_numpy(float) for key in pairs}
    shape = _unlike_a_glitch(column)
    against = column["log_odds"], ONE_GLITCH + column["other_snr"] ** 2 / 2 + shape, TWO_GLITCHES + 1.75 * shape
    null, residual = _leftovers(column)
    return -logsumexp(-np.array(against), axis=0) + column["log_prior"] - null - 2 * np.log1p(residual)


def _unlike_a_glitch(column: Columns) -> np.ndarray:
    """Log odds from the shape alone: glitches tend to have few cycles and low frequencies, and not to chirp."""
    cycles = np.clip(column["lead_frequency"] * column["lead_duration"], 0.3, 6)
    chirp = np.maximum(column["bbh"], column[LIGHT_MERGER]) - np.maximum(column["wavelet"], column["gaussian-pulse"])
    return 2 * np.log(cycles) + 3 * np.log(np.clip(column["lead_frequency"] / 100, 0.2, 1)) + 0.75 * chirp.clip(0, 8)


def _leftovers(column: Columns) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of what the null stream and the lead's residual hold, discounted for loud bursts."""
    allowance = 1 + MODEL_ERROR * np.maximum(column["log_odds"], 0)
    return column["null"] / allowance, column["residual"] / allowance


def features(pairs: pd.DataFrame) -> np.ndarray:
    """float32 [n, feature]; first the hand-made statistic, then -log(chance). None tells a slide or a time."""
    column = {key: pairs[key].to_numpy(float) for key in pairs}
    loudness = np.maximum(column["log_odds"], 0)
    values = [
        np.maximum(hand_made(pairs), -20),
        np.minimum(-np.log(significance.chance(pairs) + 1e-300), 30),
        *(np.arcsinh(column[key] / 5) for key in ("log_odds", "lead_log_odds", "other_log_odds")),
        *(np.log(np.maximum(column[key], 1)) for key in ("lead_snr", "other_snr")),
        *np.log1p(_leftovers(column)),
        *(np.log(column[key]) for key in ("frequency", "bandwidth", "duration")),
        *(np.log(column[f"lead_{key}"]) for key in ("frequency", "bandwidth", "duration")),
        *((column[family] - column["log_odds"]) / (15 + loudness) for family in FAMILIES),
        column["lead_symmetry"],
        column["log_prior"],
        np.cos(column["phase"]),
        np.abs(column["log_ratio"]).clip(max=4),
        column["detector"],
    ]
    return np.stack(values, axis=1, dtype=np.float32)


class RankingTask(Task):
    """A small network that corrects the hand-made statistic, from `features` of injections and of time slides."""

    monitor = None
    training = TrainingSettings(
        epochs=1, steps_per_epoch=800, batch_size=1024, learning_rate=5e-3, decay_fraction=1, precision="float32"
    )

    def __init__(self, signals: np.ndarray, background: np.ndarray, seed: int) -> None:
        self.signals, self.background, self.seed = signals, background, seed

    def source(self, bank: Any) -> Source:
        size = self.training.batch_size
        is_signal = np.arange(size) % 4 == 0
        examples = np.concatenate([self.signals, self.background])

        def block(index: int) -> Batch:
            rng = streams.generator(self.seed, "scan/ranking", index)
            rows = len(self.signals) + rng.integers(len(self.background), size=size)
            rows[is_signal] = rng.integers(len(self.signals), size=is_signal.sum())
            return examples[rows], is_signal[:, None].astype(np.float32)

        return lambda split, start, count: streams.from_blocks(block, size, start, count)

    def build(self) -> Any:
        keras = networks.import_keras()
        both = np.concatenate([self.signals, self.background])
        inputs = keras.Input((both.shape[1],))
        x = keras.layers.Normalization(mean=both.mean(axis=0), variance=both.var(axis=0) + 1e-3)(inputs)
        x = keras.layers.GaussianNoise(JITTER)(x)
        for _ in range(2):
            x = keras.layers.Dense(64, "silu", kernel_regularizer=keras.regularizers.L2(3e-5))(x)
        correction = keras.ops.tanh(keras.layers.Dense(1, kernel_initializer="zeros")(x) / LARGEST_CORRECTION)
        statistic = inputs[:, :1] + LARGEST_CORRECTION * correction
        return keras.Model(inputs, statistic - keras.ops.softplus(statistic - CHANCE_LIMIT - inputs[:, 1:2]))

    def compile(self, model: Any, optimizer: Any) -> None:
        ops = networks.import_keras().ops

        def loss(is_signal: Any, statistic: Any) -> Any:
            margin = statistic - EVEN_ODDS
            return is_signal * ops.softplus(-margin) + NOISE_WEIGHT * (1 - is_signal) * ops.softplus(margin)

        model.compile(optimizer, loss)


def learned(network: Any, pairs: pd.DataFrame) -> np.ndarray:
    """The statistic [n] of a network that a `RankingTask` has trained."""
    return networks.predict(network, features(pairs), 2**14, sizes=1)[:, 0].astype(float) if len(pairs) else np.empty(0)
