"""A rehearsal of cluster.yaml, with a real Ray, MLflow server and S3-compatible storage, all on loopback."""

import importlib.metadata
import itertools
import json
import re
import shlex
import site
import subprocess
import sysconfig
import tempfile
import urllib.request
import venv
from importlib.resources import files
from pathlib import Path

import boto3
import jsonschema
import pytest
from ruamel.yaml import YAML
from support import (
    BIN,
    CAPTURED,
    ROOT,
    SILENT,
    TINY,
    assert_on_loopback,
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
LAUNCH = YAML(typ="safe").load(ROOT / "cluster.yaml")
A_GPU = {"CPU": 1, "GPU": 1}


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


def only(commands, words):
    (command,) = [command for command in LAUNCH[commands] if words in command]
    return command


def start_options(commands):
    """The options of `ray start`, as Ray parses them. The command is not run."""
    from ray.scripts.scripts import start

    return start.make_context("start", shlex.split(only(commands, "ray start").partition("ray start")[2])).params


def copy_as_ray_does(source, target):
    from ray.autoscaler._private.command_runner import SSHCommandRunner

    filters = SSHCommandRunner._create_rsync_filter_args(None, LAUNCH)
    subprocess.run(["rsync", "-avz", *filters, f"{source}/", f"{target}/"], check=True, stdout=subprocess.DEVNULL)


def install(home):
    """Run the set-up command in an environment that has our dependencies, but not our package. Gives its programs."""
    venv.create(folder := home / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    words = shlex.split(only("setup_commands", "pip install").replace("$HOME", str(home)))
    for other in (word for word in words[2:] if word.isalnum()):
        assert importlib.metadata.version(other)
        words.remove(other)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([folder / "bin/python", "-m", *words, *offline], env={"HOME": str(home)}, check=True)
    return folder / "bin"


def head_environment(home, programs, bucket, tracking_port):
    """The container's variables, with our servers in place of AWS's."""
    options = LAUNCH["docker"]["run_options"] + LAUNCH["docker"]["head_run_options"]
    text = "\n".join(options).replace("CHANGE-ME", "results").replace(":5000", f":{tracking_port}")
    environment = confined(home) | dict(re.findall(r"--env=(\w+)=(.*)", text))
    environment["RAYSEARCH_STORAGE"] += bucket[bucket.index("?") :]
    environment["PYTHONPATH"] = str(ROOT / "tests/startup")
    return environment | {
        "PATH": f"{programs}:{environment['PATH']}",
        "RAY_AUTH_MODE": "token",
        "MLFLOW_S3_ENDPOINT_URL": "http://" + re.search(r"127.0.0.1:\d+", bucket)[0],
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_WORKERS": "1",
    }


def test_cluster_yaml_meets_rays_schema_and_is_closed_to_the_internet():
    from ray.autoscaler._private.util import validate_config

    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(LAUNCH, schema)
    validate_config(LAUNCH)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(LAUNCH | {"max_wrokers": 1}, schema)
    assert LAUNCH["provider"]["use_internal_ips"]
    for kind in LAUNCH["available_node_types"].values():
        assert [card["AssociatePublicIpAddress"] for card in kind["node_config"]["NetworkInterfaces"]] == [False]
    assert "0.0.0.0" not in (ROOT / "cluster.yaml").read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of Ray's command line
def test_cluster_yaml_can_be_launched_twice_and_leaves_nothing_billed():
    assert LAUNCH["head_start_ray_commands"][0] == LAUNCH["worker_start_ray_commands"][0] == "ray stop"
    assert "flock --nonblock" in only("head_start_ray_commands", "mlflow server")
    assert LAUNCH["provider"]["cache_stopped_nodes"] is False
    assert "endpoint for S3" in (ROOT / "cluster.yaml").read_text()
    head, worker = start_options("head_start_ray_commands"), start_options("worker_start_ray_commands")
    assert worker["address"] == f"$RAY_HEAD_IP:{head['port']}"


def test_nodes_get_the_package_and_none_of_the_users_runs(tmp_path):
    for name in ("raysearch/runs/engine.py", "runs/mine/model.keras", ".venv/bin/python", ".git/HEAD"):
        (tmp_path / "here" / name).parent.mkdir(parents=True)
        (tmp_path / "here" / name).touch()
    copy_as_ray_does(tmp_path / "here", tmp_path / "node")
    assert [path.name for path in (tmp_path / "node").rglob("*") if path.is_file()] == ["engine.py"]


def test_a_rehearsal_of_cluster_yaml_trains_to_a_report(tmp_path, bucket):
    """The test plays the launcher and the autoscaler. Its GPUs are only Ray's count of them."""
    import mlflow

    home, dashboard, tracking_port = tmp_path, free_port(), free_port()
    copy_as_ray_does(ROOT / LAUNCH["file_mounts"]["~/raysearch"], home / "raysearch")
    programs = install(home)
    environment = head_environment(home, programs, bucket, tracking_port)
    (home / "ray_bootstrap_config.yaml").write_text(json.dumps(LAUNCH))
    (home / "mlflow").mkdir()
    server = only("head_start_ray_commands", "mlflow server").replace("5000", str(tracking_port)).rpartition(" & ")[0]
    assert not re.search(r"\bray ", server)
    head = {
        "num_cpus": LAUNCH["available_node_types"][LAUNCH["head_node_type"]]["resources"]["CPU"],
        "include_dashboard": True,
        "dashboard_host": start_options("head_start_ray_commands")["dashboard_host"],
        "dashboard_port": dashboard,
        "dashboard_agent_listen_port": free_port(),
    }
    directory = home / re.search(r"cd ~/(\S+)", only("head_start_ray_commands", "ray start"))[1]
    nodes = [programs / "python", Path(__file__).with_name("nodes.py"), json.dumps(head)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    allsky, _, skymap = (
        shlex.split(line, comments=True) for line in documented("docs/clusters.md", "text")[0].splitlines()
    )

    def submit(*command):
        submitter = environment | {"RAY_ADDRESS": f"http://127.0.0.1:{dashboard}", "PYTHONUNBUFFERED": "1"}
        return started(*command, env=submitter, cwd=directory, **CAPTURED)

    def asked_for():
        """What the autoscaler is shown: the resources of each actor and trainer that has no place."""
        token = {"Authorization": f"Bearer {environment['RAY_AUTH_TOKEN']}"}
        rows = []
        for kind in ("actors", "placement_groups"):
            request = urllib.request.Request(f"http://127.0.0.1:{dashboard}/api/v0/{kind}?detail=1", headers=token)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
                rows += json.load(answer)["data"]["result"]["result"]
        waiting = [row for row in rows if row["state"].startswith("PENDING")]
        sizes = [each for row in waiting for each in row.get("bundles", [row])]
        return [size.get("unit_resources") or size.get("required_resources") for size in sizes]

    with (
        tempfile.TemporaryDirectory() as workers_disk,  # in the head's, it would replace a job's working folder
        started("bash", "-c", server, env=environment, cwd=home) as tracker,
        started(*nodes, env=environment, cwd=directory, **pipes) as cluster,
    ):
        assert cluster.stdout.readline()
        wait_for(lambda: is_listening(dashboard) and is_listening(tracking_port), tracker)
        small = {"model": TINY["model"], "bank_size": 16, "validation.signals": 0}
        small["training"] = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 4, "validation_examples": 4}
        small["evaluation"] = {"signals": 64, "noise_band": 1, "false_alarm": 0.1}
        with submit(*allsky[:-1], "--", allsky[-1], *assignments(small)) as job:
            before = "".join(itertools.takewhile(lambda line: "Waiting" not in line, job.stdout))
            assert "on allsky-20 with the paper preset" in before, before
            wait_for(lambda: A_GPU in asked_for(), job)
            print(json.dumps({"num_cpus": 2, "num_gpus": 1, "temp_dir": workers_disk}), file=cluster.stdin, flush=True)
            assert_on_loopback(cluster)
            output = finish(job)
        assert "MLflow was not updated" not in output
        storage = Folder(environment["RAYSEARCH_STORAGE"])
        (folder,) = [storage / name for name in storage.names() if name.startswith("allsky-20")]
        assert b"p_det" in folder.read_bytes("report.html")
        assert len(history(folder)) == 2

        sizes = ["--positions", 12, "--injections", 4, "--set", "rho_squared=100"]
        with submit(*skymap[:-1], folder, *sizes, "--out", "map") as job:
            finish(job)
        assert len(Folder(home / "raysearch/map").read_table("skymap.parquet")["alpha"]) == 12  # not in Ray's copy
        assert A_GPU not in asked_for()

        client = mlflow.MlflowClient(environment["MLFLOW_TRACKING_URI"])
        run_id = folder.read_json(tracking.STATE_FILE)["run_id"]
        assert len(client.get_metric_history(run_id, "loss")) == 2
        assert "report.html" in [file.path for file in client.list_artifacts(run_id)]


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
