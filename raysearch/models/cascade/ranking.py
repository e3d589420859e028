"""The learned part: how much likelier a peak's polarisation and sky position are for a signal than for noise.

2F treats them all alike. But a signal that barely reaches the threshold tends to be seen edge-on and in
the detectors' weak directions, while noise peaks have any polarisation and crowd where the sky is resolved
best. The network sees signals and noise peaks of equal 2F, so its logit is the log-likelihood ratio that
2F leaves out.
"""

import functools
from typing import Any

import numpy as np

from raysearch.cw import coordinates, geometry, prior
from raysearch.cw.case import Case
from raysearch.cw.tracks import Params
from raysearch.models.cascade.plan import ANTENNA_MISMATCH
from raysearch.models.cascade.sampling import ShortTransform

FEATURES = 7
LOUDNESS = 3  # the column that holds 2F
TWO_F_RANGE = (30.0, 130.0)  # where the decision can hang on the polarisation
DEPTH_RANGE = (0.85, 1.25)  # of training signals, relative to the case's
MAX_LOGIT = 5.0  # so that a loud signal is found whatever its polarisation


def features(case: Case, sky: Params, whitened: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """float32 [n, FEATURES]; the last two arguments, both [n, 2], are what `estimates.whitened` returns."""
    power = np.abs(whitened) ** 2
    total = power.sum(1) + 1e-30
    cross = 2 * whitened[:, 0] * whitened[:, 1].conj() / total
    stokes = [(power[:, 1] - power[:, 0]) / total, np.abs(cross.real), np.abs(cross.imag)]
    return np.column_stack([*stokes, loudness(2 * total), 5 * sensitivity - 1, _log_density(case, sky)]).astype(
        np.float32
    )


def loudness(two_f: np.ndarray | float) -> np.ndarray:
    """2F on a scale from about -1.5 to 1.5."""
    return 2 * np.log(np.clip(two_f, *TWO_F_RANGE) / 65)


def examples(case: Case, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Features and labels, in pairs of a signal and a noise peak. Fa and Fb are drawn, not searched for."""
    pairs, draws = -(-count // 2), 8 * count
    sources = prior.draw_sources(case, rng, draws)
    antenna = geometry.antenna_coefficients(sources["alpha"], sources["delta"])
    sensitivity = np.maximum(np.linalg.eigvalsh(antenna @ _response(case) @ antenna.swapaxes(1, 2)), 0)
    plus, cross = (1 + sources["cosi"] ** 2) / 2, sources["cosi"]
    angle = rng.uniform(0, np.pi, draws)  # twice psi, counted from the antenna matrix's axes
    cos, sin = np.cos(angle), np.sin(angle)
    amplitude = np.column_stack([plus * cos + 1j * cross * sin, plus * sin - 1j * cross * cos])
    depth = case.test_depth(sources["freq"]) * rng.uniform(*DEPTH_RANGE, draws)
    signal = amplitude * np.sqrt(sensitivity * case.observation.data_time / 2) / depth[:, None]
    noise, direction = rng.normal(0, np.sqrt(0.5), (2, draws, 4)).view(complex)
    signal += noise
    norm = np.linalg.norm(signal, axis=1, keepdims=True)
    peak = direction * norm / np.linalg.norm(direction, axis=1, keepdims=True)
    two_f = 2 * norm[:, 0] ** 2
    chosen = np.argsort(np.abs(two_f - np.clip(two_f, *TWO_F_RANGE)), kind="stable")[:pairs]
    density = np.exp(_log_density(case, sources))
    rows = np.column_stack([chosen, rng.choice(draws, pairs, p=density / density.sum())]).ravel()
    both = np.stack([signal[chosen], peak[chosen]], 1).reshape(-1, 2)
    inputs = features(case, {key: sources[key][rows] for key in ("alpha", "delta")}, both, sensitivity[rows])
    return inputs[:count], np.tile(np.array([1, 0], np.float32), pairs)[:count, None]


def build(width: int, offsets: np.ndarray) -> Any:
    """The network. Its input is the features, then terms that the frozen `offsets` (in 2F) multiply."""
    import keras

    inputs = keras.Input((FEATURES + len(offsets),))
    hidden = inputs[:, :FEATURES]
    for _ in range(2):
        hidden = keras.layers.Dense(width, activation="silu")(hidden)
    logit = MAX_LOGIT * keras.layers.Dense(1, activation="tanh", kernel_initializer="zeros")(hidden)
    calibration = keras.layers.Dense(1, use_bias=False, trainable=False, name="calibration")
    network = keras.Model(inputs, logit - calibration(inputs[:, FEATURES:]) / 2, name="cascade_ranking")
    calibration.set_weights([offsets[:, None]])
    return network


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


@functools.lru_cache(maxsize=4)
def _response(case: Case) -> np.ndarray:
    """The weighted mean of the detector tensor's outer product: [6, 6]."""
    tensor = ShortTransform(case, 1800, 1).blocks.tensor.reshape(-1, 6).astype(float)
    return tensor.T @ tensor
