"""Each model, trained on an instrument's lines, tells them from signals that are just as loud."""

import subprocess
import sys

import numpy as np
import pytest
from support import ROOT

import raysearch
from raysearch import streams
from raysearch.cw import line_noise

CASE = {"base": "allsky-20-short", "depth": 12, "noise": "instrument"}
COMMON = {"engine": "local", "tracking": False}
MODELS = {
    "large-kernel": {"bank_size": 1024, "training.steps_per_epoch": 200, "validation": {"signals": 64, "noise": 128}},
    "compact": {"bank_size": 1024, "training.steps_per_epoch": 120, "training.learning_rate": 0.01},
    "cascade": {"bank_size": 256, "training.steps_per_epoch": 150, "model.effort": 0.1},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_model_trained_on_lines_ranks_them_below_signals(name, tmp_path, little_noise):
    given = {"training.epochs": 1, "evaluation": little_noise} | MODELS[name] | COMMON
    model = raysearch.train(case=CASE, model=name, out=tmp_path, **given).model
    clean = model.case.replace(noise=None)
    params, noise = raysearch.draw_signals(clean, 60, depth=10), raysearch.noise_windows(clean, 60)
    signals, lines = raysearch.signal_windows(clean, params), np.zeros_like(noise)
    line_noise.add_lines(model.case, lines, streams.generator(0, "test-learning-lines"), crowding=60)
    has_lines = (lines**2).sum((1, 2, 3)) > 20
    lines *= np.sqrt((signals**2).sum((1, 2, 3)) / np.maximum((lines**2).sum((1, 2, 3)), 20))[:, None, None, None]

    of_signals, of_lines = (model.score(noise + added, params["first_bin"]) for added in (signals, lines))
    assert np.mean(of_signals[has_lines] > of_lines[has_lines]) > 0.85
    assert np.median(model.score(noise + 30 * signals, params["first_bin"])) > np.quantile(of_lines, 0.9)
    if name == "cascade":  # as an evaluator does, which has imported none of its layers
        subprocess.run([sys.executable, "-c", f"import raysearch; raysearch.load({str(tmp_path)!r})"], check=True)


@pytest.mark.slow
def test_the_example_network_trains_on_crops_and_scores_whole_windows_whatever_their_phase(tmp_path):
    example, few = ROOT / "examples/own_network", {"epochs": 1, "steps_per_epoch": 2, "validation_examples": 8}
    given = {"model": f"{example}.py:build", "config": f"{example}.yaml", "training": few, "bank_size": 64}
    given |= COMMON | {"evaluation": {"signals": 16, "curve_signals": 10, "noise_band": 2, "false_alarm": 0.1}}
    model = raysearch.train(case="allsky-20-lines", out=tmp_path, **given).model
    windows = raysearch.noise_windows(model.case, 4)
    turned = (1j * windows.view(np.complex64)).view(np.float32)
    scores = model.score(windows, 0)
    assert np.ptp(scores) > 1e-3
    np.testing.assert_allclose(model.score(turned, 0), scores, atol=1e-4)
