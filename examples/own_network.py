"""A network in plain Keras for ten days of data with lines, as a starting point for your own.

raysearch train --model examples/own_network.py:build --config examples/own_network.yaml --case allsky-20-lines
"""

import keras
from keras import KerasTensor, layers, ops

import raysearch

POWER_LIMIT = 20.0  # more than a bin holds of a signal near the threshold; noise gives 1
SURE = 8.0  # log-odds beyond which they grow only slowly, or a few loud examples would swamp the gradients


def build(case: raysearch.Case, channels: int = 32, kernel: int = 11) -> keras.Model:
    """Each place along frequency has log-odds against noise, from which it loses what speaks for a line."""
    window = keras.Input((case.segments, None, case.shape[2]))  # any number of bins, for `crop`
    real, imaginary = window[..., ::2], window[..., 1::2]  # each [batch, segment, bin, detector]
    power = (ops.square(real) + ops.square(imaginary)) / 2
    tamed = ops.rsqrt(1 + power / POWER_LIMIT)
    tracks = along_tracks(filter_powers(real * tamed, imaginary * tamed, channels, kernel), channels)
    against_noise = ops.logsumexp(layers.Dense(8 * channels)(tracks) - 10, axis=-1, keepdims=True)
    evidence = layers.Concatenate()([tracks, line_evidence(power * tamed**2 - 1, channels)])
    like_a_line = layers.Dense(1)(layers.Conv2D(3 * channels, (1, 3), padding="same", activation="relu")(evidence))
    logit = ops.logsumexp(against_noise - ops.softplus(like_a_line - 5), axis=(1, 2))
    return keras.Model(window, SURE * ops.arcsinh(logit / SURE))


def filter_powers(real: KerasTensor, imaginary: KerasTensor, channels: int, kernel: int) -> KerasTensor:
    """[batch, segment, bin, channel]. A signal's phase is unknown, so each filter also sees it turned by 90 degrees."""
    filters = layers.Conv2D(channels, (1, kernel), padding="same", use_bias=False, kernel_initializer="lecun_normal")
    straight, turned = (filters(ops.concatenate(parts, -1)) for parts in ([real, imaginary], [-imaginary, real]))
    return (ops.square(straight) + ops.square(turned)) / 2 - 1


def along_tracks(power: KerasTensor, channels: int) -> KerasTensor:
    """[batch, 1, place, channel]: linear sums over more and more segments. A place is 8 bins wide."""
    for stage in range(3):
        rows = power.shape[1] if stage == 2 else 2
        power = layers.ZeroPadding2D(((0, power.shape[1] % rows), (3, 3)))(power)
        power = layers.Conv2D((stage + 1) * channels, (rows, 7), (rows, 2))(power)
    return power


def line_evidence(excess: KerasTensor, channels: int) -> KerasTensor:
    """[batch, 1, place, channel], from each detector's `excess` power, averaged over time: a line stays where it is."""
    daily = layers.Conv2D(channels // 4, (1, 5), padding="same", activation="relu")(excess)
    spectra = ops.mean(ops.concatenate([excess, daily], -1), 1, keepdims=True)
    near = layers.Conv2D(channels, (1, 5), padding="same", activation="relu")(spectra)
    places = layers.MaxPooling2D((1, 8), padding="same")(near)
    return layers.Conv2D(channels, (1, 3), padding="same", activation="relu")(places)
