"""The statistic of a pair: log odds of a burst against noise or glitches, by a formula or by a learned correction."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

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
UNPOLARISED = 0.06  # the same for a burst of noise, of which the two sites see different polarisations

# The network's, chosen on the same data.
EVEN_ODDS = 20.0  # the statistic at which its loss is steepest, which lies near one false alarm a year
NOISE_WEIGHT = 50.0  # of a slide's pair in the loss, so that the loudest few matter most
# Its largest correction, from an hour of data or less and from 16 hours or more; between them it grows as the root of
# the time. Short data show few of the shapes that noise takes, and a bolder network would promote the others.
LARGEST_CORRECTION = (3.0, 12.0)
# It cannot bury a pair. Signals that only one detector sees are among its examples of noise, and where they are
# many it would learn to distrust their shape.
LARGEST_DEMOTION = 3.0
# But it may lower any pair to this level, about ten false alarms a year, which still stands out. Two glitches of one
# shape can have any hand-made statistic, and only the data tell which shapes are glitches.
CONSPICUOUS = 18.0
# The loudest pair of 100 years is unlike all that it has met. So where it lifts a pair above both this and the
# hand-made statistic, only half of that counts.
WELL_TESTED = 22.0
CHANCE_LIMIT = 15.0  # its output stays below this minus the log of `significance.chance`, whatever the shape
JITTER = 0.2  # of each feature's spread; else it would learn single glitches, which fill many slides, by heart
# Among the glitches below 60 Hz, half of the bursts are found only near an SNR of 12. Counting those injections so
# many times evens out the classes' sensitivities.
HARDEST_BELOW, HARDEST_SNR = 60.0, (9.0, 16.0)
HARDEST_WEIGHT = 4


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
    loudness = np.maximum(column["log_odds"], 0)
    template = np.max([column[family] for family in ("wavelet", "bbh", LIGHT_MERGER)], axis=0)
    # A band of noise explains a quarter more of a white-noise burst than any template does, and less of other bursts.
    noisy = np.clip(5 * (column["noise"] - template) / (15 + loudness), 0, 1)
    allowance = 1 + (MODEL_ERROR + UNPOLARISED * noisy) * loudness
    return column["null"] / allowance, column["residual"] / allowance


def features(pairs: pd.DataFrame) -> np.ndarray:
    """float32 [n, feature]; first the hand-made statistic, then -log(chance). None tells a slide or a time."""
    column = {key: pairs[key].to_numpy(float) for key in pairs}
    loudness = np.maximum(column["log_odds"], 0)
    shortfalls = [column[family] - column["log_odds"] for family in FAMILIES]
    matched = column["other_snr"] ** 2 / 2  # the log odds that the lead's waveform adds in the other detector
    values = [
        np.maximum(hand_made(pairs), -20),
        np.minimum(-np.log(significance.chance(pairs) + 1e-300), 30),
        *(np.arcsinh(column[key] / 5) for key in ("log_odds", "lead_log_odds", "other_log_odds")),
        *(np.log(np.maximum(column[key], 1)) for key in ("lead_snr", "other_snr")),
        *np.log1p(_leftovers(column)),
        *(np.log(column[key]) for key in ("frequency", "bandwidth", "duration")),
        *(np.log(column[f"lead_{key}"]) for key in ("frequency", "bandwidth", "duration")),
        *(shortfall / (15 + loudness) for shortfall in shortfalls),
        *(np.arcsinh(shortfall / (1 + loudness / 100)) for shortfall in shortfalls),  # small ones survive the jitter
        np.arcsinh((column["other_log_odds"] - matched + 10) / (3 + loudness / 50)),
        np.arcsinh((column["log_odds"] - column["lead_log_odds"] - matched) / (2 + loudness / 50)),
        column["lead_symmetry"],
        column["log_prior"],
        np.cos(column["phase"]),
        np.cos(2 * column["phase"]),  # 1 for linear polarisation
        np.abs(column["log_ratio"]).clip(max=4),
        column["detector"],
    ]
    return np.stack(values, axis=1, dtype=np.float32)


def emphasised(signals: pd.DataFrame) -> pd.DataFrame:
    """The pairs of training injections, which have their true `snr`, with the hardest repeated."""
    is_hardest = (signals["lead_frequency"] < HARDEST_BELOW) & signals["snr"].between(*HARDEST_SNR, inclusive="neither")
    return signals.loc[signals.index.repeat(np.where(is_hardest, HARDEST_WEIGHT, 1))]


class RankingTask(Task):
    """A small network that corrects the hand-made statistic, from `features` of injections and of time slides."""

    monitor = None
    training = TrainingSettings(
        epochs=1,
        steps_per_epoch=700,
        batch_size=512,
        optimizer="muon",
        learning_rate=0.02,
        weight_decay=0.2,
        decay_fraction=1,
        precision="float32",
    )

    def __init__(self, signals: np.ndarray, background: np.ndarray, live_time: float, seed: int) -> None:
        """The slides are those of `live_time` s of data."""
        self.signals, self.background, self.seed = signals, background, seed
        self.largest_correction = float(np.clip(LARGEST_CORRECTION[0] * np.sqrt(live_time / 3600), *LARGEST_CORRECTION))

    def source(self, bank: Any) -> Source:
        """The two targets are an example's weight as a signal, and as noise."""
        size, signals = self.training.batch_size, self.training.batch_size // 4
        # Only slides near the threshold move the loss, so they are drawn up to 30 times as often, and weigh less.
        often = 0.03 + expit((self.background[:, 0].astype(float) - EVEN_ODDS + 6) / 2)
        cumulative, weights = np.cumsum(often), NOISE_WEIGHT * often.mean() / often

        def block(index: int) -> Batch:
            rng = streams.generator(self.seed, "scan/ranking", index)
            noise = np.searchsorted(cumulative, rng.uniform(0, cumulative[-1], size - signals))
            targets = np.zeros((size, 2), np.float32)
            targets[:signals, 0], targets[signals:, 1] = 1, weights[noise]
            return np.concatenate([rng.choice(self.signals, signals), self.background[noise]]), targets

        return lambda split, start, count: streams.from_blocks(block, size, start, count)

    def build(self) -> Any:
        keras = networks.import_keras()
        both = np.concatenate([self.signals, self.background])
        inputs = keras.Input((both.shape[1],))
        x = keras.layers.Normalization(mean=both.mean(axis=0), variance=both.var(axis=0) + 1e-3)(inputs)
        x = keras.layers.GaussianNoise(JITTER)(x)
        for _ in range(2):
            x = keras.layers.Dense(64, "silu", kernel_regularizer=keras.regularizers.L2(3e-5))(x)
        correction = keras.ops.tanh(keras.layers.Dense(1, kernel_initializer="zeros")(x) / self.largest_correction)
        statistic = inputs[:, :1] + self.largest_correction * correction
        return keras.Model(inputs, statistic - keras.ops.softplus(statistic - CHANCE_LIMIT - inputs[:, 1:2]))

    def compile(self, model: Any, optimizer: Any) -> None:
        ops = networks.import_keras().ops

        def loss(weights: Any, statistic: Any) -> Any:
            margin = statistic[:, 0] - EVEN_ODDS
            return weights[:, 0] * ops.softplus(-margin) + weights[:, 1] * ops.softplus(margin)

        model.compile(optimizer, loss)


def learned(network: Any, pairs: pd.DataFrame) -> np.ndarray:
    """The statistic [n] of a network that a `RankingTask` has trained."""
    if pairs.empty:
        return np.empty(0)
    inputs = features(pairs)
    corrected = networks.predict(network, inputs, 2**14, sizes=1)[:, 0]
    hand = inputs[:, 0].astype(float)
    statistic = np.logaddexp(corrected, np.minimum(hand - LARGEST_DEMOTION, CONSPICUOUS))
    return statistic - np.maximum(statistic - np.maximum(hand, WELL_TESTED), 0) / 2
