"""The learned part: how much likelier a peak's sky position is for a signal than for noise.

2F treats all positions alike. But a signal that barely reaches the threshold tends to lie in the detectors'
weak directions, while noise peaks crowd where the sky is resolved best. The network sees signals and noise
peaks of equal 2F, so its logit is the log-likelihood ratio that 2F leaves out. With one sky position that is
zero. The polarisation is no input, because it gains nothing.
"""

import functools
from typing import Any

import numpy as np

from raysearch.cw import coordinates, geometry, prior, signals
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.models.cascade import calibration
from raysearch.models.cascade.codebooks import ANTENNA_MISMATCH

FEATURES = 4
LOUDNESS, DENSITY = 0, 3  # columns
TWO_F_RANGE = (30.0, 130.0)  # where the decision can hang on the sky position
DEPTH_RANGE = (0.85, 1.25)  # of training signals, relative to the case's
MAX_LOGIT = 5.0  # so that a loud signal is found wherever it lies


def features(case: Case, sky: Params, two_f: np.ndarray) -> np.ndarray:
    """float32 [n, FEATURES]: 2F, the detectors' sensitivity to two polarisations, and the density of templates."""
    columns = [loudness(two_f), 5 * _sensitivity(case, sky) - 1, _log_density(case, sky)]
    return np.column_stack(columns).astype(np.float32)


def loudness(two_f: np.ndarray | float) -> np.ndarray:
    """2F on a scale from about -1.5 to 1.5."""
    return 2 * np.log(np.clip(two_f, *TWO_F_RANGE) / 65)


def examples(case: Case, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels, in pairs of a signal and a noise peak. 2F is drawn from its law, not searched for."""
    pairs, draws = -(-count // 2), 8 * count
    sources = prior.draw_sources(case, rng, draws)
    sources["depth"] = case.test_depth(sources["freq"]) * rng.uniform(*DEPTH_RANGE, draws)
    two_f = rng.noncentral_chisquare(4, signals.rho_squared(case, sources))
    chosen = np.argsort(np.abs(two_f - np.clip(two_f, *TWO_F_RANGE)), kind="stable")[:pairs]
    density = np.exp(_log_density(case, sources))
    rows = np.column_stack([chosen, rng.choice(draws, pairs, p=density / density.sum())]).ravel()
    inputs = features(case, {key: sources[key][rows] for key in ("alpha", "delta")}, two_f[chosen].repeat(2))
    return inputs[:count], np.tile(np.array([1, 0], np.float32), pairs)[:count, None]


def build(width: int, offsets: np.ndarray) -> Any:
    """The network. Its input is the features, then terms that the frozen `offsets` (in 2F) multiply."""
    import keras

    inputs = keras.Input((FEATURES + len(offsets),))
    hidden = inputs[:, :FEATURES]
    for _ in range(2):
        hidden = keras.layers.Dense(width, activation="silu")(hidden)
    logit = MAX_LOGIT * keras.layers.Dense(1, activation="tanh", kernel_initializer="zeros")(hidden)
    return keras.Model(inputs, logit - calibration.layer(offsets)(inputs[:, FEATURES:]) / 2, name="cascade_ranking")


def _sensitivity(case: Case, sky: Params) -> np.ndarray:
    """[n, 2] eigenvalues of the mean antenna-pattern matrix."""
    antenna = geometry.antenna_coefficients(sky["alpha"], sky["delta"])
    response = signals.tensor_products(case.observation) / case.observation.data_time
    return np.linalg.eigvalsh(antenna @ response @ antenna.swapaxes(1, 2))


def _log_density(case: Case, sky: Params) -> np.ndarray:
    """How many independent templates a patch of sky holds: the logarithm, relative to the most."""
    if case.sky is not None:
        return np.zeros(len(sky["alpha"]))
    metric, east_north = _sky_metric(case), coordinates.tangents(sky["alpha"], sky["delta"])[:, 3:, 3:]
    most = np.linalg.eigvalsh(metric)[1:].prod()
    return np.log(np.linalg.det(east_north @ metric @ east_north.swapaxes(1, 2)) / most) / 2


@functools.lru_cache(maxsize=4)
def _sky_metric(case: Case) -> np.ndarray:
    """[3, 3] for the direction, when the frequency and the free spin-downs make up for all they can."""
    metric = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
    free = np.flatnonzero([True, *(low < high for low, high in case.spin_down_ranges(case.freq[1]))])
    cross = metric[free, 3:]
    left = metric[3:, 3:] - cross.T @ np.linalg.pinv(metric[np.ix_(free, free)]) @ cross
    return left * case.freq[1] ** 2 + ANTENNA_MISMATCH * np.eye(3)
