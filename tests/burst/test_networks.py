"""The GANs' gradients, the papers' layer tables and the coherent network."""

import keras
import numpy as np
import pytest

from raysearch.burst import classifiers, gans, projection
from raysearch.burst import waveforms as wf
from raysearch.burst.settings import GanSettings


def output_shapes(network, kind):
    return [layer.output.shape[1:] for layer in network.layers if isinstance(layer, kind)]


def test_paper_networks_have_the_published_shapes():
    gan = gans.build_gan(GanSettings())
    assert output_shapes(gan.generator, keras.layers.Dense) == [(32768,)]
    assert output_shapes(gan.generator, keras.layers.Conv1DTranspose) == [(128, 256), (256, 128), (512, 64), (1024, 1)]
    assert output_shapes(gan.discriminator, keras.layers.Conv1D) == [(512, 64), (256, 128), (128, 256), (64, 512)]
    assert output_shapes(classifiers.paper_network(), keras.layers.Conv1D) == [(512, 8), (256, 8), (128, 8), (64, 8)]


@pytest.mark.parametrize(
    ("architecture", "term", "player"),
    [
        ("convolutional", "discriminator", "discriminator"),
        ("convolutional", "generator", "generator"),
        ("dense", "discriminator", "discriminator"),
        ("dense", "generator", "mover"),
        ("dense", "matching", "mover"),
    ],
)
def test_a_loss_term_trains_only_its_own_player(architecture, term, player):
    keras.utils.set_random_seed(0)
    rng, labels = np.random.default_rng(0), np.arange(10) % 5
    gan = gans.build_gan(GanSettings(architecture=architecture, latent=4, width=16, components=8))
    waveforms = wf.draw(rng, labels, centred=True)
    if architecture == "dense":
        gan.adapt(waveforms)
    gan.compile(keras.optimizers.SGD(0.1), lambda _, terms: terms[:, gan.terms.index(term)], run_eagerly=True)
    before = [weight.numpy() for weight in gan.trainable_weights]
    examples = np.hstack([waveforms, wf.one_hot(labels), rng.standard_normal((10, 8), np.float32)])
    gan.train_on_batch(examples, np.zeros((10, 1), np.float32))
    moved = {id(new) for new, old in zip(gan.trainable_weights, before, strict=True) if np.any(new.numpy() != old)}
    own = {id(weight) for weight in getattr(gan, player).trainable_weights}
    assert moved <= own
    assert len(moved) > len(own) / 2


@pytest.fixture(scope="module")
def bank():
    bank = classifiers.CoherentBank()
    bank.adapt(projection.whiten(wf.draw(np.random.default_rng(1), np.arange(500) % 5)), rounds=3)
    return bank


def test_coherent_bank_finds_bursts(bank):
    rng, epochs = np.random.default_rng(2), np.linspace(0.4, 0.6, 100)
    waveforms = wf.sine_gaussian(rng.uniform(70, 250, 100), np.full(100, 0.01), epochs, np.zeros(100))
    log_odds = np.array(bank(projection.examples(rng, waveforms, (8, 8))[0]))
    assert np.mean(log_odds[::2] > log_odds[1::2].max()) > 0.9


def test_coherent_bank_prefers_a_physical_delay(bank):
    pulse = wf.sine_gaussian(*(np.array([value]) for value in (150, 0.005, 0.5, 0.0)))[0]
    pulse *= 7 / np.linalg.norm(pulse)
    allowed, forbidden = np.array(bank(np.array([np.c_[pulse, -np.roll(pulse, lag)] for lag in (9, 30)], "f")))
    assert allowed > forbidden + 10
