import json
import resource
import shutil

import healpy
import numpy as np
import pytest
from support import ROOT, config

import raysearch
from raysearch.cli.main import main
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import locks, tracking
from raysearch.studies.injections import Injections

LOCAL = ["--engine", "local", "--no-tracking"]


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "moved")


def test_a_moved_run_detects_fresh_signals_at_its_stated_p_det(run):
    detector, result = raysearch.load(run), Folder(run).read_json("evaluation.json")
    windows, params = Injections(detector.case, 512, 99, "fresh").block(0)
    found = detector.score(windows, params["first_bin"]) > detector.threshold
    stored = Folder(run).read_table("injections.parquet")["statistic"] > detector.threshold
    assert result["p_det"] == pytest.approx(stored.mean())
    binomial = 2 * 1.96 * np.sqrt(stored.var() / len(stored))
    assert binomial < result["p_det_high"] - result["p_det_low"] < 3 * binomial  # the threshold's error adds to it
    assert found.mean() == pytest.approx(result["p_det"], abs=0.08)
    assert found.mean() > 0.3
    assert np.mean(detector.score(raysearch.noise_windows(detector.case, 2000), 432000) > detector.threshold) < 0.005


def test_mlflow_holds_settings_versions_curves_and_the_model(tiny_run):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{tracking.embedded_store()}")
    run_id = Folder(tiny_run).read_json(tracking.STATE_FILE)["run_id"]
    logged = client.get_run(run_id)
    assert (logged.info.status, logged.data.params["training.epochs"]) == ("FINISHED", "4")
    assert logged.data.tags["version.numpy"] == np.__version__
    assert {"p_det", "val_p_det", "examples_per_second", "wait_fraction"} <= logged.data.metrics.keys()
    losses = [point.value for point in client.get_metric_history(run_id, "loss")]
    assert losses == Folder(tiny_run).read_table("history.parquet")["loss"].tolist()
    assert {"model.keras", "report.html"} <= {artifact.path for artifact in client.list_artifacts(run_id)}


@pytest.mark.renders
def test_a_full_evaluation_keeps_p_det_and_adds_the_curves(run, tmp_path, capsys):
    before = Folder(run).read_json("evaluation.json")
    assert main(["evaluate", str(run), "--full", *LOCAL]) == 0
    after = Folder(run).read_json("evaluation.json")
    assert after | before == after
    assert after["d90_low"] <= after["d90"] <= after["d90_high"] < after["d50"]
    assert after["roc"]["p_det"] == sorted(after["roc"]["p_det"])
    assert after["frequency_curve"]["p_det"][0] > after["frequency_curve"]["p_det"][-1]
    assert (run / "report.html").read_text().count("data:image/png") == 4
    assert (
        main(["compare", str(run), str(run.parent / ".." / run.parent.name / "moved"), "--out", str(tmp_path / "both")])
        == 0
    )
    assert f"{after['d90']:.1f} (" in capsys.readouterr().out
    assert (tmp_path / "both" / "report.html").read_text().count("data:image/png") == 3


def test_another_case_is_evaluated_if_its_shape_fits(run, tmp_path, capsys):
    assert main(["evaluate", str(run), "--case", "g347-20-short", "--out", str(tmp_path / "other"), *LOCAL]) == 0
    assert Folder(tmp_path / "other").read_json("evaluation.json")["depth"] == 19.2
    assert main(["evaluate", str(run), "--case", "allsky-20", *LOCAL]) == 2
    assert "(8, 64, 4), but those of allsky-20 have shape (40, 824, 4)" in capsys.readouterr().err


def test_other_settings_are_refused_by_name_and_change_nothing(run, tmp_path, capsys):
    before = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    assert main(["train", *config(tmp_path), "--set", "training.epochs=9", "--out", str(run), *LOCAL]) == 2
    assert "training.epochs was 4, is now 9" in capsys.readouterr().err
    assert main(["evaluate", str(run), "--false-alarm", "0.1", *LOCAL]) == 2
    assert before == {path: path.read_bytes() for path in before}


def test_a_second_command_on_one_folder_is_refused(run, capsys):
    with locks.hold(Folder(run)):
        assert main(["evaluate", str(run), *LOCAL]) == 2
    assert "another command" in capsys.readouterr().err


@pytest.mark.renders
def test_the_sky_map_writes_rows_a_healpix_map_and_a_picture(run):
    assert main(["skymap", str(run), "--positions", "100", "--injections", "20", *LOCAL]) == 0
    table = Folder(run).read_table("skymap.parquet")
    assert (list(table), len(table["alpha"])) == (["alpha", "delta", "injections", "detected"], 100)
    assert table["detected"].mean() / 20 == pytest.approx(0.5, abs=0.12)
    assert healpy.read_map(run / "skymap.fits").mean() == pytest.approx(table["detected"].mean() / 20, abs=0.02)
    assert "Sky map" in (run / "report.html").read_text()
    assert main(["skymap", str(run), "--positions", "101", "--injections", "20", *LOCAL]) == 2


@pytest.mark.renders
def test_users_text_stays_text(run, tmp_path):
    name = "<script>alert(1)</script> $\\broken{$ {{ 7 * 7 }}"
    case = {"case": {"base": "allsky-20-short", "depth": 6, "name": name}}
    out = tmp_path / "named"
    assert main(["evaluate", str(run), *config(tmp_path, case), "--out", str(out), *LOCAL]) == 0
    assert main(["skymap", str(out), "--positions", "12", "--injections", "4", "--set", "rho_squared=500", *LOCAL]) == 0
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $\\broken{$ {{ 7 * 7 }}" in page


def test_a_newer_format_is_refused(run):
    (run / "run.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match="format version 3"):
        raysearch.load(run)


def test_a_model_that_holds_code_is_not_loaded(tmp_path):
    import keras

    run = shutil.copytree(ROOT / "tests/released/format-1/large-kernel", tmp_path / "strangers")
    keras.Sequential([keras.Input((8, 64, 4)), keras.layers.Lambda(lambda x: x)]).save(run / "model.keras")
    with pytest.raises(InputError, match="cannot load"):
        raysearch.load(run)


def test_a_write_that_runs_out_of_space_leaves_the_old_file(tmp_path):
    folder, limits = Folder(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    folder.write_bytes("checkpoint", b"good")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            folder.write_bytes("checkpoint", bytes(2**25))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("checkpoint", b"good")]
