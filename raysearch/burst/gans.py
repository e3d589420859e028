"""Conditional GANs, as models that map a batch of examples to its loss terms.

Both players step together on the sum of the terms. Each term reaches only its own player's weights, so
the ordinary training loop serves, on any back end.
"""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from raysearch.burst.settings import GanSettings
from raysearch.burst.waveforms import CLASSES, EPOCH, FREQUENCIES, RATE, SAMPLES, TIMES, scale_to_peak

Tensor = Any
BATCH = 500


class Gan(keras.Model):
    """A generator and a discriminator under the non-saturating loss.

    An example joins a waveform [1024], its class vector [5] and two sets of normal values [latent].
    `generator` maps [latent values, class vectors] to waveforms [n, 1024].
    """

    terms: tuple[str, ...] = ("discriminator", "generator")
    generator: keras.Model
    discriminator: keras.Model

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = GanSettings.parse(settings)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "settings": self.settings.model_dump()}

    def build(self, input_shape: Any) -> None:
        """Nothing to do: the players are built with the model."""

    def split(self, examples: Tensor) -> list[Tensor]:
        return ops.split(examples, np.cumsum([SAMPLES, len(CLASSES), self.settings.latent]).tolist(), axis=1)

    def adversarial_losses(self, real: Tensor, fake: Tensor, classes: Tensor, training: bool) -> list[Tensor]:
        """The discriminator's and the generator's loss, each [n, 1]."""
        judge = self.discriminator
        both = [ops.concatenate([real, ops.stop_gradient(fake)]), ops.concatenate([classes, classes])]
        on_real, on_fake = ops.split(judge(both, training=training), 2)
        fooled = _frozen(judge, [fake, classes], training)
        return [ops.softplus(-on_real) + ops.softplus(on_fake), ops.softplus(-fooled)]


@keras.saving.register_keras_serializable("raysearch")
class ConvolutionalGan(Gan):
    """Table 2 of McGinn et al. 2021, which has `width` 512."""

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(settings, **kwargs)
        width = self.settings.width
        latent, classes = keras.Input((self.settings.latent,)), keras.Input((len(CLASSES),))
        x = layers.Dense(64 * width, activation="relu")(layers.Concatenate()([latent, classes]))
        x = layers.Reshape((64, width))(x)
        for channels in (width // 2, width // 4, width // 8):
            x = layers.Conv1DTranspose(channels, 18, strides=2, padding="same")(x)
            if channels == width // 2:
                x = layers.BatchNormalization(synchronized=keras.backend.backend() == "tensorflow")(x)
            x = layers.ReLU()(x)
        x = layers.Conv1DTranspose(1, 18, strides=2, padding="same")(x)
        self.generator = keras.Model([latent, classes], layers.Flatten()(x))

        waveform = keras.Input((SAMPLES,))
        x = ops.stack([waveform, layers.Dense(SAMPLES)(classes)], axis=-1)
        for channels in (width // 8, width // 4, width // 2, width):
            x = layers.Conv1D(channels, 14, strides=2, padding="same")(x)
            x = layers.SpatialDropout1D(0.5)(layers.LeakyReLU(0.2)(x))
        self.discriminator = keras.Model([waveform, classes], layers.Dense(1)(layers.Flatten()(x)))

    def call(self, examples: Tensor, training: bool = False) -> Tensor:
        real, classes, latent, _ = self.split(examples)
        fake = self.generator([latent, classes], training=training)
        return ops.concatenate(self.adversarial_losses(real, fake, classes, training), axis=1)


@keras.saving.register_keras_serializable("raysearch")
class DenseGan(Gan):
    """A GAN in the code space of a variational autoencoder; cheap enough for a CPU.

    The autoencoder works on the principal components of centred waveforms. The generator moves latent
    values to codes that the discriminator cannot tell from those of real waveforms, and decodes them;
    feature matching keeps it from collapsing. All classes share one decoder, so that a mixed class vector
    gives a hybrid, not noise. The epoch is not learned: the first latent value sets it.
    """

    terms = (*Gan.terms, "matching", "autoencoder")

    def __init__(self, settings: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(settings, **kwargs)
        size, rank, width = self.settings.latent - 1, self.settings.components, self.settings.width
        self.encoder = _dense_network(rank, width, 2 * size, "silu")
        self.decoder = _dense_network(size, width, rank, "silu", conditional=False)
        self.prior = layers.Dense(2 * size, use_bias=False, kernel_initializer="zeros")  # by class
        self.mover = _dense_network(size, width, size, "silu")
        self.discriminator = _dense_network(size, width, 1, "leaky_relu")
        self.synthesis = Synthesis(rank)
        latent, classes = keras.Input((size + 1,)), keras.Input((len(CLASSES),))
        amplitudes = self.decoder(self._code(latent, classes))
        self.generator = keras.Model([latent, classes], self.synthesis(amplitudes, latent[:, :1]))

    def adapt(self, waveforms: np.ndarray) -> None:
        """Take the principal components from centred waveforms [n, 1024]."""
        unit = waveforms.astype(float) / np.linalg.norm(waveforms, axis=1, keepdims=True)
        _, vectors = np.linalg.eigh(unit.T @ unit)
        self.synthesis.basis.assign(vectors[:, ::-1][:, : self.settings.components].T)

    def call(self, examples: Tensor, training: bool = False) -> Tensor:
        waveform, classes, latent, jitter = self.split(examples)
        amplitudes = _unit_power(ops.matmul(waveform, ops.transpose(self.synthesis.basis)))
        mean, log_spread = ops.split(self.encoder([amplitudes, classes]), 2, axis=1)
        code = mean + ops.exp(log_spread) * jitter[:, 1:]
        mismatch = ops.mean(ops.square(self.decoder(code) - amplitudes), axis=1, keepdims=True)
        centre, log_scale = ops.split(self.prior(classes), 2, axis=1)
        mean, log_spread = (mean - centre) * ops.exp(-log_scale), log_spread - log_scale
        divergence = ops.sum((mean**2 + ops.exp(2 * log_spread) - 1) / 2 - log_spread, axis=1, keepdims=True)
        autoencoding = self.settings.reconstruction_weight * mismatch + divergence

        real, fake = ops.stop_gradient(code), self._code(latent, classes)
        judging, fooling = self.adversarial_losses(real, fake, classes, training)
        decoded = _frozen(self.decoder, fake, training)
        features = self._features(ops.concatenate([amplitudes, decoded]))  # two FFTs at once can hang XLA on a CPU
        of_real, of_fake = ops.split(features, 2)
        distance = _energy_distance(of_real, of_fake, classes)
        matching = self.settings.matching_weight * distance
        return ops.concatenate([judging, fooling, matching, autoencoding], axis=1)

    def _features(self, amplitudes: Tensor) -> Tensor:
        """Logarithms [n, 2] of the energy's mean frequency and its mean distance from the epoch."""
        waveform = ops.matmul(amplitudes, self.synthesis.basis)
        power = sum(ops.square(part) for part in ops.rfft(waveform))
        means = [
            ops.sum(energy * axis.astype(np.float32), axis=1) / ops.sum(energy, axis=1)
            for energy, axis in ((power, FREQUENCIES), (ops.square(waveform), np.abs(TIMES - 0.5)))
        ]
        return ops.log(ops.stack(means, axis=1))

    def _code(self, latent: Tensor, classes: Tensor) -> Tensor:
        centre, log_scale = ops.split(ops.stop_gradient(self.prior(classes)), 2, axis=1)
        moved = latent[:, 1:] + self.mover([latent[:, 1:], classes]) / 2
        return centre + ops.exp(log_scale) * moved


@keras.saving.register_keras_serializable("raysearch")
class Synthesis(layers.Layer):
    """Waveforms with peak 1 from component amplitudes, moved to the epoch that a normal value selects."""

    def __init__(self, components: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.basis = self.add_weight(shape=(components, SAMPLES), initializer="zeros", trainable=False)

    def call(self, amplitudes: Tensor, normal: Tensor) -> Tensor:
        centred = ops.matmul(amplitudes, self.basis)
        shift = ops.round(ops.erf(normal / 2**0.5) * (EPOCH[1] - 0.5) * RATE)
        source = ops.mod(ops.arange(SAMPLES, dtype="int32") - ops.cast(shift, "int32"), SAMPLES)
        peak = ops.max(ops.abs(centred), axis=1, keepdims=True)
        return ops.take_along_axis(centred, source, axis=1) / ops.maximum(peak, 1e-12)


def build_gan(settings: GanSettings) -> Gan:
    """An untrained GAN."""
    gan = (DenseGan if settings.architecture == "dense" else ConvolutionalGan)(settings.model_dump())
    gan.build(None)
    return gan


def compile_gan(gan: Gan, optimizer: Any) -> None:
    """Train on the sum of the loss terms, and record each."""
    gan.compile(
        optimizer,
        loss=lambda _, terms: ops.sum(terms, axis=1),
        metrics=[
            keras.metrics.MeanMetricWrapper(partial(_term, index), name=f"{name}_loss")
            for index, name in enumerate(gan.terms)
        ],
        jit_compile=isinstance(gan, DenseGan) or "auto",
    )


def synthesise(gan: Gan, latent: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Waveforms, float32 [n, 1024] with peak 1, from latent values [n, latent] and class vectors [n, 5]."""
    parts = (slice(start, start + BATCH) for start in range(0, len(latent), BATCH))
    waveforms = [gan.generator.predict_on_batch([latent[part], classes[part]]) for part in parts]
    return scale_to_peak(np.concatenate(waveforms))


def _frozen(network: keras.Model, inputs: Tensor, training: bool) -> Tensor:
    """The network's output, with gradients for its inputs but none for its weights."""
    outputs, _ = network.stateless_call(
        [ops.stop_gradient(ops.convert_to_tensor(each)) for each in network.trainable_variables],
        [ops.convert_to_tensor(each) for each in network.non_trainable_variables],
        inputs,
        training=training,
    )
    return outputs


def _dense_network(inputs: int, width: int, outputs: int, activation: str, conditional: bool = True) -> keras.Model:
    values, classes = keras.Input((inputs,)), keras.Input((len(CLASSES),))
    x = values
    for _ in range(3):
        x = layers.Dense(width, activation=activation)(layers.Concatenate()([x, classes]) if conditional else x)
    return keras.Model([values, classes] if conditional else values, layers.Dense(outputs)(x))


def _unit_power(amplitudes: Tensor) -> Tensor:
    return amplitudes * ops.rsqrt(ops.mean(amplitudes**2, axis=1, keepdims=True) + 1e-12)


def _energy_distance(real: Tensor, fake: Tensor, classes: Tensor) -> Tensor:
    """Each example's share [n, 1] of the energy distance between real and fake features of its class."""
    peers = ops.matmul(classes, ops.transpose(classes)) * (1 - ops.eye(ops.shape(classes)[0]))

    def apart(first: Tensor, second: Tensor) -> Tensor:
        return ops.sqrt(ops.sum(ops.square(first[:, None] - second), axis=2) + 1e-6)

    distance = 2 * apart(fake, real) - apart(fake, fake) - apart(real, real)
    return ops.sum(peers * distance, 1, keepdims=True) / ops.maximum(ops.sum(peers, 1, keepdims=True), 1)


def _term(index: int, _: Tensor, terms: Tensor) -> Tensor:
    return terms[:, index]
