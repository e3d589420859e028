"""The command with the Ray that it starts itself."""

import contextlib
import shutil
import signal

import numpy as np
import psutil
import pytest
from support import TINY, config, descendants, finish, raysearch, run, sockets_beyond_loopback, wait_for, weights

from raysearch.formats.folder import Folder
from raysearch.runs import tracking
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask

pytestmark = pytest.mark.slow


def assert_all_end(processes):
    psutil.wait_procs(processes, timeout=60)
    assert not [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


def kill_driver(job):
    """The workers must follow. Ray's own agents can take minutes to notice, so they are ended here."""
    family, workers = descendants(job), descendants(job, "ray::Worker") + descendants(job, "ray::RayTrainWorker")
    job.kill()
    assert_all_end(workers)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()


def assert_on_loopback(process):
    seen, beyond = sockets_beyond_loopback(process)
    assert len(seen) > 10
    assert not beyond


def test_training_survives_lost_actors_and_sigterm_and_equals_the_local_engine(tmp_path):
    longer = TINY | {"training": TINY["training"] | {"epochs": 8, "steps_per_epoch": 100}}
    folder, command = Folder(tmp_path / "run"), ["train", *config(tmp_path, longer), "--out", tmp_path / "run"]

    def epochs():
        return len(folder.read_table("history.parquet")["epoch"]) if folder.has("history.parquet") else 0

    with raysearch(*command) as job:
        wait_for(epochs, job)
        assert_on_loopback(job)
        descendants(job, "ray::Worker")[0].kill()
        wait_for(lambda: epochs() >= 2, job)
        descendants(job, "ray::RayTrainWorker")[0].kill()
        wait_for(lambda: epochs() >= 4, job)
        family = descendants(job)
        job.send_signal(signal.SIGTERM)
        assert "interrupted" in finish(job, 130)
    assert_all_end(family)
    assert not folder.has("model.keras")
    output = run(*command)
    assert output.startswith(
        "Training large-kernel on allsky-20-short-modified with the laptop preset; results go to /"
    )
    assert "WARNING" not in output
    LocalEngine().train(WindowTask(resolve_run(longer)), Folder(tmp_path / "local"))
    np.testing.assert_allclose(weights(folder), weights(tmp_path / "local"), atol=1e-6)


def test_two_workers_with_accumulation_give_the_weights_of_one(tmp_path):
    few = TINY | {"training": {"epochs": 1, "steps_per_epoch": 6, "batch_size": 32}}
    run("train", *config(tmp_path, few), "--workers", 2, "--set", "training.micro_batch=8", "--out", tmp_path / "two")
    LocalEngine().train(WindowTask(resolve_run(few)), Folder(tmp_path / "one"))
    LocalEngine().train(WindowTask(resolve_run(few, {"training.batch_size": 16})), Folder(tmp_path / "half"))
    one = weights(tmp_path / "one")
    assert np.quantile(abs(weights(tmp_path / "two") - one), 0.999) < 1e-5
    assert np.quantile(abs(weights(tmp_path / "half") - one), 0.9) > 1e-4


def test_a_request_that_cannot_be_scheduled_fails_with_the_sums(tmp_path):
    assert "4096 CPUs and 0 GPUs" in run("train", *config(tmp_path), "--workers", 4096, "--generators", 1, status=2)


def test_the_full_size_network_takes_steps_on_the_benchmark(tmp_path):
    from raysearch.cluster.engine import RayEngine

    few = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "micro_batch": 2, "validation_examples": 2}
    settings = resolve_run(
        {"case": "allsky-20", "preset": "paper", "bank_size": 64, "training": few, "validation.signals": 0}
    )
    with RayEngine() as engine:
        engine.train(WindowTask(settings), Folder(tmp_path))
    network = settings.model.load(Folder(tmp_path))
    assert network.count_params() == 33_756_417
    assert network.layers[-1].bias.numpy()[0] != 0  # it starts at zero
    assert np.isfinite(Folder(tmp_path).read_table("history.parquet")["val_loss"]).all()


def test_a_killed_sky_map_resumes_to_the_same_table_with_any_workers(tiny_run, tmp_path):
    source, size = shutil.copytree(tiny_run, tmp_path / "run"), ["--positions", 1600, "--injections", 50]
    shards = Folder(tmp_path / "ray/shards/sky")
    with raysearch("skymap", source, *size, "--out", tmp_path / "ray", "--workers", 2) as job:
        wait_for(shards.names, job)
        descendants(job, "ray::Worker")[0].kill()
        wait_for(lambda: len(shards.names()) >= 5, job)
        kill_driver(job)
    stamps = {path: path.stat().st_mtime_ns for path in (tmp_path / "ray/shards/sky").glob("0*")}
    assert len(stamps) < 16
    run("skymap", source, *size, "--out", tmp_path / "ray", "--workers", 1)
    run("skymap", source, *size, "--out", tmp_path / "local", "--engine", "local")
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    np.testing.assert_equal(*(Folder(tmp_path / name).read_table("skymap.parquet") for name in ("ray", "local")))


def test_a_killed_sweep_resumes_and_records_rejected_and_failed_trials(tmp_path):
    import mlflow

    space = {"segment_duration": ["6h", "7h", "12h"], "learning_rate": [0.003, 1e30]}
    command = ["sweep", *config(tmp_path, TINY | {"space": space}), "--trials", 4, "--out", out := tmp_path / "sweep"]

    def finished():
        return [path for path in out.glob("trials/*/outcome.json") if "finished" in path.read_text()]

    with raysearch(*command) as job:
        first = wait_for(finished, job)[0].with_name("checkpoint.npz")
        assert_on_loopback(job)
        kill_driver(job)
    stamp = first.stat().st_mtime_ns
    run(*command)
    assert first.stat().st_mtime_ns == stamp

    trials = Folder(out).read_table("trials.parquet")
    status, cause = trials["status"], trials["cause"]
    assert sum(status == "failed") == sum(np.isin(status, ["finished", "stopped"])) == 2
    assert all("not finite" in text for text in cause[status == "failed"])
    assert ["must divide" in text for text in cause[status == "rejected"]] in ([True], [True, True])
    winner = np.nanargmax(np.where(status == "finished", trials["p_det"], np.nan))
    assert [path.parent.name for path in out.glob("**/injections.parquet")] == ["best"]
    run("train", "--config", out / "best.yaml", "--engine", "local", "--out", tmp_path / "again")
    shown = run("show", tmp_path / "again").split()
    assert float(shown[shown.index("case.segment_duration") + 1]) == trials["segment_duration"][winner]

    client, parent = (
        mlflow.MlflowClient(f"sqlite:///{tracking.embedded_store()}"),
        Folder(out).read_json(tracking.STATE_FILE)["run_id"],
    )
    children = client.search_runs(client.get_run(parent).info.experiment_id, f"tags.mlflow.parentRunId = '{parent}'")
    assert sorted(child.info.status for child in children) == ["FAILED", "FAILED", "FINISHED", "FINISHED"]
