"""Jobs on a real Ray head, with a real MLflow server and S3-compatible storage, all on loopback."""

import json
import os
import secrets
import subprocess

import pytest
from support import BIN, ROOT, TINY, config, finish, free_port, is_listening, run, started, wait_for

from raysearch.formats.folder import Folder
from raysearch.runs import tracking

pytestmark = pytest.mark.slow
SILENT = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
CAPTURED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}


@pytest.fixture
def confined(tmp_path):
    """An environment in which Ray and MLflow neither listen nor connect beyond loopback."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    return os.environ | {
        "HOME": str(tmp_path),
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
    }


def test_submitted_jobs_keep_their_results_outside_rays_copy(tmp_path, confined):
    dashboard, storage = free_port(), free_port()
    ports = [f"--port={free_port()}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={free_port()}"]
    submit = [BIN / "ray", "job", "submit", "--address", f"http://127.0.0.1:{dashboard}"]
    with (
        started(
            BIN / "ray", "start", "--head", "--block", "--num-cpus=2", *ports, env=confined, cwd=ROOT, **SILENT
        ) as head,
        started(BIN / "moto_server", "-H", "127.0.0.1", "-p", storage, env=confined, **SILENT),
    ):
        wait_for(lambda: is_listening(dashboard) and is_listening(storage), head)
        overrides = [f"{key}={json.dumps(TINY[key])}" for key in TINY if key != "case"]

        def job(script, *arguments):
            with started(
                *submit, "--working-dir", ".", "--", script, *arguments, env=confined, cwd=ROOT, **CAPTURED
            ) as sent:
                return finish(sent)

        output = job("jobs/train_allsky.py", "--set", *overrides)
        (folder,) = (tmp_path / "raysearch/runs").glob("allsky-20-short-large-kernel-*")
        assert f"on allsky-20-short with the laptop preset; results go to {folder}\n" in output
        assert Folder(folder).read_json("evaluation.json")["depth"] == 17.4

        bucket = f"s3://results/run?scheme=http&endpoint_override=127.0.0.1:{storage}&region=us-east-1"
        subprocess.run([BIN / "python", "-c", _MAKE_BUCKET, str(storage)], env=confined, check=True)
        assert "g347-20-short with the laptop preset" in job(
            "jobs/train_directed.py", "--out", bucket, "--set", *overrides
        )
        assert "result.p_det_high" in run("show", bucket, env=confined)


_MAKE_BUCKET = "import boto3, sys; boto3.client('s3', endpoint_url=f'http://127.0.0.1:{sys.argv[1]}').create_bucket(Bucket='results')"


def test_training_goes_on_without_the_mlflow_server_and_no_metric_is_lost(tmp_path, confined):
    import mlflow

    port = free_port()
    environment = confined | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}
    command = ["train", *config(tmp_path), "--engine", "local", "--out", tmp_path / "run"]
    assert "MLflow was not updated" in run(*command, env=environment)
    server = [
        BIN / "mlflow",
        "server",
        "--port",
        port,
        "--workers",
        1,
        "--backend-store-uri",
        f"sqlite:///{tmp_path}/server.db",
    ]
    with started(
        *server, env=confined | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, cwd=tmp_path, **SILENT
    ) as process:
        wait_for(lambda: is_listening(port), process)
        assert "MLflow was not updated" not in run(*command, env=environment)
        folder = Folder(tmp_path / "run")
        client, run_id = (
            mlflow.MlflowClient(environment["MLFLOW_TRACKING_URI"]),
            folder.read_json(tracking.STATE_FILE)["run_id"],
        )
        assert [point.value for point in client.get_metric_history(run_id, "loss")] == folder.read_table(
            "history.parquet"
        )["loss"].tolist()
