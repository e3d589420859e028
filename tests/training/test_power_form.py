"""The large-kernel network's power form, its layers and its optimiser."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import weights

import raysearch
from raysearch import streams
from raysearch.cw import series, tracks
from raysearch.cw.bank import Bank
from raysearch.cw.catalogue import PUBLISHED
from raysearch.formats.folder import Folder
from raysearch.models import spectra
from raysearch.models.large_kernel import places
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.training import loop
from raysearch.training.optimizers import Muon

BRIEF = {
    "case": "allsky-20-short",
    "bank_size": 1024,
    "training": {"epochs": 2, "steps_per_epoch": 60},
    "validation": {"signals": 256, "noise": 1024},
    "evaluation": {"signals": 512, "noise_band": 8},
}


def rng():
    return streams.generator(0, "test-power-form")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return raysearch.train(**BRIEF, out=tmp_path_factory.mktemp("power"), engine="local", tracking=False)


def test_joined_segments_are_the_windows_of_longer_ones():
    case = raysearch.get_case("allsky-20-short")
    params = raysearch.draw_signals(case, 4, depth=40)
    joined = np.asarray(spectra.JoinSegments(4)(raysearch.signal_windows(case, params)))
    daily = raysearch.signal_windows(
        case.replace(segment_duration=86400), params | {"first_bin": 4 * params["first_bin"]}
    )
    difference = joined[..., :2] + 1j * joined[..., 2:] - series.as_complex(daily)
    assert (abs(difference) ** 2).sum() < 0.03 * (daily**2).sum()


def test_filter_power_ignores_phase_and_has_no_mean_in_noise():
    values, layer = streams.normal(rng(), (8, 4, 512, 4)), spectra.FilterPower(3, 7)
    turned = np.concatenate([-values[..., 2:], values[..., :2]], -1)
    np.testing.assert_allclose(layer(values), layer(turned), atol=1e-4)
    assert abs(np.mean(layer(values))) < 0.05 * np.std(layer(values))


@given(st.integers(1, 20), st.integers(1, 30), st.integers(1, 4))
def test_wrapping_centres_a_convolution_of_any_size(size, width, stride):
    taken = np.asarray(spectra.wrapped(np.arange(size, dtype=np.float32).reshape(1, 1, -1, 1), width, stride)).ravel()
    assert (len(taken) - width) // stride + 1 == -(-size // stride)
    assert (np.diff(taken) % size == 1 % size).all()


@pytest.mark.parametrize("name", PUBLISHED)
def test_every_case_gets_crops_of_whole_places_that_hold_its_signals(name):
    settings = resolve_run({"case": name})
    layout, bins = settings.model.layout(settings.case), settings.model.example_bins(settings.case)
    assert settings.case.signal_width(40) + 6 <= bins <= settings.case.bins
    assert bins % layout.block_bins == 0
    assert bins * layout.joined >= places.LEAST_PLACES * layout.stride


def test_the_target_is_where_the_signal_lies_at_every_offset():
    settings = resolve_run({"case": "allsky-20", "case.depth": 0.1})
    model, case = settings.model, settings.case
    windows, targets = model.examples(case, Bank.build(case, 0, 256), rng(), 256)
    power = (np.asarray(spectra.stretch_spectra(windows, 4, 10)) ** 2).sum(-1)
    middle = power.argmax(2)[:, [0, -1]].mean(1) + 0.5
    offset = middle - 8 * targets[:, :8].argmax(1)
    assert np.quantile(offset, [0.05, 0.5, 0.95]) == pytest.approx([0, 4, 8], abs=1.3)
    np.testing.assert_allclose(targets[:, 8:].sum(1), 1, rtol=1e-5)
    assert (np.sort(targets[:, :8]) == [-1, -1, 0, 0, 0, 0, 0, 1]).all()


def test_eight_thousand_examples_teach_it_to_find_signals_and_their_frequency(run):
    assert run.summary["p_det"] > 0.55
    model, params = run.model, raysearch.draw_signals("allsky-20-short", 64, depth=5)
    windows = raysearch.signal_windows(model.case, params) + raysearch.noise_windows(model.case, 64)
    seen = tracks.detector_frequency(model.case.observation, params, np.array([86400.0])).mean((1, 2))
    assert np.quantile(abs(model.frequencies(windows, params["first_bin"]) - seen), 0.9) < 2.5 / 21600
    np.testing.assert_allclose(model.score(np.roll(windows, 6, 2), 0), model.score(windows, 0), atol=2e-3)
    sliding = [model.slide(window, 0)[0] for window in windows[:16]]
    assert np.median(abs(sliding / model.score(windows[:16], 0) - 1)) < 0.05


def test_muon_resumes_exactly(run, tmp_path):
    def die(row):
        raise KeyboardInterrupt

    task, folder = WindowTask(resolve_run(BRIEF)), Folder(tmp_path)
    source = task.source([recipe() for recipe in task.bank_blocks()])
    with pytest.raises(KeyboardInterrupt):
        loop.train(task, folder, lambda asked: (source(*one) for one in asked), loop.Worker(report=die))
    loop.train(task, folder, lambda asked: (source(*one) for one in asked), loop.Worker())
    np.testing.assert_array_equal(weights(tmp_path), weights(run.folder.path))


def test_muon_moves_a_kernel_as_keras_moves_its_matrix():
    gradients = 0.01 * streams.normal(rng(), (3, 2, 3, 4, 5))
    kernel, matrix = keras.Variable(np.zeros((2, 3, 4, 5), "float32")), keras.Variable(np.zeros((24, 5), "float32"))
    ours, theirs = Muon(0.1, 0.9, 0.99), keras.optimizers.Muon(0.1, momentum=0.9, weight_decay=None)
    for gradient in gradients:
        ours.apply([keras.ops.array(gradient)], [kernel])
        theirs.apply([keras.ops.array(gradient.reshape(24, 5))], [matrix])
    np.testing.assert_allclose(np.reshape(kernel, (24, 5)), matrix, atol=1e-4)
