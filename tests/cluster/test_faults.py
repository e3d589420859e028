"""Trainings and sweeps lose actors, a node and their driver, and still equal a run that lost nothing."""

import contextlib
import re
import sys

import numpy as np
import psutil
import pytest
from support import TINY, assert_on_loopback, config, descendants, finish, history, wait_for, weights

from raysearch import layers
from raysearch.cli.main import main
from raysearch.formats.folder import Folder
from raysearch.records import tracking
from raysearch.runs.settings import resolve_run

pytestmark = pytest.mark.slow
ACTOR, TRAINER, TRIAL = "ray::PoolWorker", "ray::RayTrainWorker", "ray::ImplicitFunc"


def train_locally(*options):
    """On one thread, like a trainer on these nodes. Another number rounds differently, and training magnifies that."""
    assert main(["train", *map(str, options), "--engine", "local", "--no-tracking"]) == 0


def grow(cluster, job):
    """Once the job says that it waits, add a node, and when that is in use another, which it must use too."""
    assert any(line.startswith("Waiting") for line in job.stdout)
    cluster.add_node()
    first = cluster.find(TRAINER)
    first.suspend()  # or it might finish the work meanwhile
    cluster.add_node()
    wait_for(lambda: len({each.ppid() for each in descendants(cluster.process, TRAINER)}) == 2, job)
    with contextlib.suppress(psutil.NoSuchProcess):  # Ray replaces a trainer that is slow to start
        first.resume()


def survive(cluster, job, progress, *faults):
    """Strike after each advance of `progress()`, then kill the driver. No finished epoch may be trained again."""
    done = set(progress())
    for fault in (*faults, lambda: cluster.kill_driver(job)):
        wait_for(lambda done=done: set(progress()) - done, job)
        assert done <= set(progress())
        assert_on_loopback(cluster.process)
        fault()
        done = set(progress())
    return done


def assert_another_ray_is_refused(cluster, tmp_path):
    script = "import ray, sys; ray.__version__ = '2.61.99'; from raysearch.cli.main import main; sys.exit(main())"
    with cluster.job("-c", script, "train", "--out", tmp_path / "refused", program=sys.executable) as job:
        assert re.search("cannot join the Ray cluster.*Ray: 2.61.99", finish(job, 2), re.DOTALL)


def test_training(cluster, tmp_path):
    """The sweep's test has the lost node, and validation by p_det."""
    training = TINY["training"] | {"epochs": 8, "steps_per_epoch": 60, "validation_examples": 32}
    longer = TINY | {"training": training, "validation": {"signals": 0}}
    command, out = ["train", *config(tmp_path, longer), "--out"], tmp_path / "ray"
    faults = (lambda: cluster.find(ACTOR).kill(), lambda: cluster.find(TRAINER).kill())
    for _ in range(2):
        cluster.add_node()
    with cluster.job(*command, out, "--no-tracking") as job:
        done = survive(cluster, job, lambda: history(out), *faults)
    assert not (out / "model.keras").exists()
    with cluster.job(*command, out, "--no-tracking", "--workers", 1) as job:
        wait_for(lambda: (out / "model.keras").exists() and not descendants(cluster.process, TRAINER), job)
        cluster.find(ACTOR).kill()
        finish(job)
    assert done < set(history(out))
    assert_another_ray_is_refused(cluster, tmp_path)
    train_locally(*command[1:], tmp_path / "local")
    np.testing.assert_array_equal(weights(out), weights(tmp_path / "local"))
    results = [Folder(tmp_path / name).read_json("evaluation.json") for name in ("ray", "local")]
    assert results[0]["p_det"] == results[1]["p_det"]


def test_a_sweep_which_also_records_rejected_and_failed_trials(cluster, tmp_path):
    import mlflow

    longer = TINY | {"training": TINY["training"] | {"epochs": 12, "steps_per_epoch": 40}}
    space = {"segment_duration": ["7h", "12h"], "learning_rate": [0.003, 1e30]}
    out = tmp_path / "sweep"
    command = ["sweep", *config(tmp_path, longer | {"space": space}), "--trials", 2, "--out", out]

    def epochs():
        return [row for trial in out.glob("trials/0*") for row in history(trial)]

    def outcomes():
        return [Folder(path.parent).read_json(path.name)["status"] for path in out.glob("trials/*/outcome.json")]

    def kill_the_trial():
        wait_for(lambda: "failed" in outcomes() and len(descendants(cluster.process, TRIAL)) == 1)
        cluster.find(TRIAL).kill()

    with cluster.job(*command) as job:  # the lost node takes a trainer and its generator along
        grow(cluster, job)
        done = survive(cluster, job, epochs, kill_the_trial, lambda: cluster.replace_node_of(cluster.find(TRAINER)))
    with cluster.job(*command, "--workers", 1) as job:
        finish(job)
    assert done < set(epochs())

    trials = Folder(out).read_table("trials.parquet")
    causes = dict(zip(trials["status"], trials["cause"], strict=True))
    assert sorted(set(trials["status"])) == ["failed", "finished", "rejected"]
    assert "not finite" in causes["failed"]
    assert "must divide" in causes["rejected"]
    assert [path.parent.name for path in out.glob("**/injections.parquet")] == ["best"]
    best = resolve_run(layers.from_file(str(out / "best.yaml")))
    assert (best.case.segment_duration, best.training.learning_rate) == (43200, 0.003)
    train_locally("--config", out / "best.yaml", "--out", tmp_path / "local")
    np.testing.assert_array_equal(weights(out / "best"), weights(tmp_path / "local"))

    client = mlflow.MlflowClient(f"sqlite:///{tracking.embedded_store()}")
    parent = Folder(out).read_json(tracking.STATE_FILE)["run_id"]
    children = client.search_runs(client.get_run(parent).info.experiment_id, f"tags.mlflow.parentRunId = '{parent}'")
    assert sorted(child.info.status for child in children) == ["FAILED", "FINISHED"]
