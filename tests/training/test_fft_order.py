"""XLA hangs if each of its CPU threads is in an FFT, as on two cores when two FFTs need not wait for each other."""

import functools
import itertools

import pytest

from raysearch.burst.gans import build_gan
from raysearch.burst.settings import GanSettings
from raysearch.burst.waveforms import CLASSES, SAMPLES
from raysearch.runs.settings import resolve_run


def compact_among_lines():
    small = {"name": "compact", "filters": 4, "head_filters": 2, "codewords": 4}
    run = resolve_run({"case": {"base": "allsky-20-short", "noise": "instrument"}, "model": small})
    return run.model.build(run.case), run.case.shape


def dense_gan():
    gan = build_gan(GanSettings(architecture="dense", width=8))
    return gan, (SAMPLES + len(CLASSES) + 2 * gan.settings.latent,)


@functools.cache
def ffts_before(op):
    inputs = [each.op for each in op.inputs]
    return frozenset(each for each in inputs if "FFT" in each.type).union(*map(ffts_before, inputs))


@pytest.mark.parametrize("build", [compact_among_lines, dense_gan])
def test_each_fft_of_a_compiled_network_waits_for_the_others(build):
    import tensorflow as tf

    network, shape = build()

    @tf.function(autograph=False)
    def gradients(inputs):
        with tf.GradientTape() as tape:
            outputs = network(inputs)
        return tape.gradient(outputs, network.trainable_variables)

    operations = gradients.get_concrete_function(tf.zeros((2, *shape))).graph.get_operations()
    before = {op: ffts_before(op) for op in operations}  # in their order, so that the recursion stays shallow
    ffts = [op for op in operations if "FFT" in op.type]
    assert len(ffts) > 1
    assert all(earlier in before[later] for earlier, later in itertools.pairwise(ffts))
