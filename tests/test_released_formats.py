"""Run folders from every released format must keep loading and scoring as they did. Never regenerate them."""

import numpy as np
import pytest
from support import ROOT

import raysearch
from raysearch.formats.folder import Folder


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in ROOT.glob("tests/released/*/*/expected.json")),
    ids=lambda run: f"{run.parent.name}-{run.name}",
)
def test_a_released_run_scores_identically(run):
    expected, detector = Folder(run).read_json("expected.json"), raysearch.load(run)
    noise = np.random.default_rng(0).standard_normal((len(expected["scores"]), *detector.case.shape))
    windows = noise + raysearch.signal_windows(detector.case, expected["params"])
    np.testing.assert_allclose(
        detector.score(windows, expected["params"]["first_bin"]), expected["scores"], rtol=2e-3, atol=2e-3
    )
    assert detector.threshold == expected["threshold"]
