"""Jobs on a real Ray head, with a real MLflow server and S3-compatible storage, all on loopback."""

import shlex

import boto3
import pytest
from support import (
    BIN,
    CAPTURED,
    ROOT,
    SILENT,
    TINY,
    assignments,
    config,
    confined,
    documented,
    finish,
    free_port,
    history,
    is_listening,
    raysearch,
    run,
    started,
    wait_for,
)

from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import locks, tracking

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The URI of a folder on an S3 server."""
    port, environment = free_port(), confined(tmp_path)
    for key in filter(lambda key: key.startswith("AWS_"), environment):
        monkeypatch.setenv(key, environment[key])
    with started(BIN / "moto_server", "-H", "127.0.0.1", "-p", port, env=environment, **SILENT) as server:
        wait_for(lambda: is_listening(port), server)
        boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}").create_bucket(Bucket="results")
        yield f"s3://results/run?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1"


def test_the_documented_jobs_run_and_keep_their_results_outside_rays_copy(tmp_path, bucket):
    dashboard, environment = free_port(), confined(tmp_path)
    ports = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
    submitter = environment | {"RAY_ADDRESS": f"http://127.0.0.1:{dashboard}"}
    allsky, directed, skymap = (
        shlex.split(line, comments=True) for line in documented("docs/clusters.md", "text")[0].splitlines()
    )

    def submit(*command):
        with started(*command, env=submitter, cwd=ROOT, **CAPTURED) as sent:
            return finish(sent)

    start = ["ray", "start", "--head", "--block", "--num-cpus=2", *ports]
    with started(*start, env=environment | {"RAYSEARCH_STORAGE": str(tmp_path)}, cwd=ROOT, **SILENT) as head:
        wait_for(lambda: is_listening(dashboard), head)
        small = {key: TINY[key] for key in TINY if key != "case"}
        output = submit(*allsky[:-1], "--", allsky[-1], *assignments(small))
        (folder,) = tmp_path.glob("allsky-20-short-large-kernel-*")
        assert f"on allsky-20-short with the laptop preset; results go to {folder}\n" in output
        assert Folder(folder).read_json("evaluation.json")["depth"] == 17.4

        small = {"training": {"epochs": 1, "steps_per_epoch": 4}, "bank_size": 64, "evaluation": TINY["evaluation"]}
        assert "compact on g347-20-short" in submit(*directed, "--out", bucket, *assignments(small))
        submit(*skymap[:-1], bucket, "--positions", 12, "--injections", 4, "--set", "rho_squared=100")
    assert len(Folder(bucket).read_table("skymap.parquet")["alpha"]) == 12
    assert (tmp_path / "raysearch/runs/mlflow.db").exists()


def test_a_folder_on_s3_admits_one_command_and_outlives_a_dead_one(bucket, monkeypatch):
    monkeypatch.setattr(locks, "BEAT", 0.2)
    folder = Folder(bucket)
    with locks.hold(folder), pytest.raises(InputError, match="another command"), locks.hold(Folder(bucket)):
        pass
    assert not folder.has(locks.LOCK_FILE)
    folder.write_bytes(locks.LOCK_FILE, b"left by a killed driver")
    with locks.hold(folder):
        assert folder.read_bytes(locks.LOCK_FILE) != b"left by a killed driver"


def test_training_goes_on_when_the_mlflow_server_goes_away_and_no_metric_is_lost(tmp_path):
    import mlflow

    port, out = free_port(), tmp_path / "run"
    address = f"http://127.0.0.1:{port}"
    environment = confined(tmp_path) | {"MLFLOW_TRACKING_URI": address, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = ["train", *config(tmp_path), "--engine", "local", "--set", "training.epochs=1000", "--out", out]
    server = ["mlflow", "server", "--port", port, "--workers", 1, "--backend-store-uri", "sqlite:///server.db"]

    def epochs_sent():
        state = Folder(out).read_json(tracking.STATE_FILE) if Folder(out).has(tracking.STATE_FILE) else {"sent": {}}
        return state["sent"].get("history.parquet", 0)

    with raysearch(*command, "--set", "training.patience=1000", env=environment) as job:
        with started(*server, env=environment, cwd=tmp_path, **SILENT):
            sent = wait_for(epochs_sent, job)
        wait_for(lambda: len(history(out)) > sent + 2, job)
        (out / ".stop").touch()
        assert "MLflow was not updated" in finish(job)
    with started(*server, env=environment, cwd=tmp_path, **SILENT) as process:
        wait_for(lambda: is_listening(port), process)
        assert "MLflow was not updated" not in run(*command, "--set", "training.patience=1000", env=environment)
        logged = mlflow.MlflowClient(address).get_metric_history(
            Folder(out).read_json(".mlflow.json")["run_id"], "loss"
        )
    assert [point.value for point in logged] == [loss for loss, _ in history(out)]
