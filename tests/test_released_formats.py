"""Run folders from every released format must keep loading and scoring as they did. Never regenerate them."""

import shutil

import numpy as np
import pytest
from support import ROOT

import raysearch
from raysearch.cli.main import main
from raysearch.formats.folder import Folder

FORMAT_1 = ROOT / "tests/released/format-1"
LOCAL = {"engine": "local", "tracking": False}


@pytest.mark.parametrize(
    "run",
    sorted(path.parent for path in ROOT.glob("tests/released/*/*/expected.json")),
    ids=lambda run: f"{run.parent.name}-{run.name}",
)
def test_a_released_run_scores_identically(run):
    expected, detector = Folder(run).read_json("expected.json"), raysearch.load(run)
    noise = np.random.default_rng(0).standard_normal((len(expected["scores"]), *detector.case.shape))
    windows = noise + raysearch.signal_windows(detector.case, expected["params"])
    scores = detector.score(windows, expected["params"]["first_bin"])
    # A cascade's banks depend on how the processor rounds, so the release's scores are also recorded without AVX-512.
    recorded = [expected["scores"], *(Folder(run).read_json(path.name) for path in run.glob("scores-*.json"))]
    assert any(np.allclose(scores, each, rtol=2e-3, atol=2e-3) for each in recorded), (scores, recorded)
    assert detector.threshold == expected["threshold"]


@pytest.mark.parametrize(
    ("name", "table", "rows", "said"),
    [
        ("sky-mapped", "skymap", 12, "p_det = 44.1%"),
        ("unfinished", "history", 2, "2 of 4 epochs"),
        ("sweep", "trials", 2, "Trial 0000 leads with 3.1"),
        ("search", "upper_limits", 1, "50.03012"),
        ("bursts", "gan/history", 2, "50 % at SNR 5.75"),
    ],
)
def test_a_released_folder_opens_whole(name, table, rows, said, capsys):
    result = raysearch.open_run(FORMAT_1 / name)
    assert {path.stem for path in (FORMAT_1 / name).glob("*.parquet")} <= set(result.tables)
    assert len(result.tables[table]) == rows
    assert bool(result.figures) == (name != "unfinished")
    assert main(["show", str(FORMAT_1 / name)]) == 0
    assert said in capsys.readouterr().out


def copied(name, tmp_path):
    return shutil.copytree(FORMAT_1 / name, tmp_path / name)


@pytest.mark.slow
def test_an_unfinished_training_resumes_to_the_result_that_its_release_reached(tmp_path):
    run, finished = copied("unfinished", tmp_path), raysearch.open_run(FORMAT_1 / "sky-mapped")
    before = raysearch.open_run(run).history
    resumed = raysearch.train(config=run / "settings.yaml", out=run, **LOCAL)
    assert list(resumed.history["seconds"][:2]) == list(before["seconds"])
    np.testing.assert_allclose(resumed.history["loss"], finished.history["loss"], rtol=0.05)
    assert resumed.summary["p_det"] == pytest.approx(finished.summary["p_det"], abs=0.1)


@pytest.mark.slow
def test_a_released_run_is_evaluated_as_before_and_keeps_its_sky_map(tmp_path):
    run = copied("sky-mapped", tmp_path)
    before, counts = raysearch.open_run(run).summary, (run / "skymap.parquet").read_bytes()
    raysearch.sky_map(run, positions=12, injections=4, rho_squared=100, **LOCAL)
    after = raysearch.evaluate(run, **LOCAL)
    assert (run / "skymap.parquet").read_bytes() == counts
    assert "sky-map" in after.figures
    assert after.summary["threshold"] == pytest.approx(before["threshold"], rel=1e-3)
    assert after.summary["p_det"] == pytest.approx(before["p_det"], abs=0.005)


@pytest.mark.slow
def test_a_released_sweep_is_repeated_without_training(tmp_path):
    folder = copied("sweep", tmp_path)
    before = raysearch.open_run(folder)
    settings, trials = before.settings, before.trials
    again = raysearch.sweep(out=folder, trials=2, space=settings["space"], **settings["run"], **LOCAL)
    assert again.trials.equals(trials)
    assert again.best.model.threshold == pytest.approx(raysearch.load(FORMAT_1 / "sweep/best").threshold, rel=1e-3)


def test_a_released_burst_study_generates_waveforms():
    waveforms = raysearch.generate_bursts(FORMAT_1 / "bursts", count=2)["waveform"]
    np.testing.assert_allclose(np.abs(waveforms).max(1), np.ones(10), rtol=1e-4)
