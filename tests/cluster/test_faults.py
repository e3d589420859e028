"""Jobs on a cluster whose limits cannot be seen wait for nodes and take them up as they join.

They then lose actors, a node and their driver, and still equal a run that lost nothing.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    CAPTURED,
    TINY,
    assert_all_end,
    assert_on_loopback,
    config,
    confined,
    descendants,
    finish,
    history,
    raysearch,
    run,
    started,
    wait_for,
    weights,
)

from raysearch import layers
from raysearch.cli.main import main
from raysearch.formats.folder import Folder
from raysearch.records import tracking
from raysearch.runs.settings import resolve_run

pytestmark = pytest.mark.slow
ACTOR, TRAINER, TRIAL = "ray::PoolWorker", "ray::RayTrainWorker", "ray::ImplicitFunc"


class Cluster:
    def __init__(self, process, environment):
        self.process, self.environment = process, environment
        self.environment["RAY_ADDRESS"] = self.process.stdout.readline().strip()
        assert self.environment["RAY_ADDRESS"].startswith("127.0.0.1:")

    def add_node(self):
        print('{"num_cpus": 1}', file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()

    def grow(self, job, title, progress):
        """Once the job says that it waits, add a node, and when that is in use another, which it must use too."""
        assert any(line.startswith("Waiting") for line in job.stdout)
        self.add_node()
        if title == ACTOR:  # a job may begin with a single call, which needs no second worker
            wait_for(progress, job)
        first = self.find(title)
        first.suspend()  # or it might finish the work meanwhile
        self.add_node()
        wait_for(lambda: len({each.ppid() for each in descendants(self.process, title)}) == 2, job)
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray replaces a trainer that is slow to start
            first.resume()

    def job(self, *command):
        return raysearch(*command, env=self.environment | {"RAY_AUTH_MODE": "token"})

    def find(self, title):
        """The newest process of a kind."""
        return max(wait_for(lambda: descendants(self.process, title)), key=psutil.Process.create_time)

    def kill(self, title):
        self.find(title).kill()

    def kill_node_of(self, title):
        raylet = self.find(title).parent()
        for member in [raylet, *raylet.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()

    def replace_node_of(self, title):
        self.kill_node_of(title)
        self.add_node()

    def kill_driver(self, job):
        workers = descendants(self.process, ACTOR) + descendants(self.process, TRAINER)
        job.kill()
        assert_all_end(workers)


@pytest.fixture
def cluster(tmp_path):
    environment, script = confined(tmp_path), Path(__file__).with_name("nodes.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started(sys.executable, script, env=environment, **pipes) as process:
        yield Cluster(process, environment)


def locally(*command):
    assert main([*map(str, command), "--engine", "local"]) == 0


def train_on_one_thread(*options):
    """Like a trainer on these nodes. Another number of threads rounds differently, and training magnifies that."""
    threads = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    run("train", *options, "--engine", "local", env=os.environ | threads)


def assert_same_tables(first, second, *names):
    for name in names:
        np.testing.assert_equal(Folder(first).read_table(name), Folder(second).read_table(name))


def survive(cluster, command, progress, *faults, growing=None):
    """Strike after each advance of `progress()`, then kill the driver. No finished part may be done again."""
    for _ in range(0 if growing else 2):
        cluster.add_node()
    with cluster.job(*command) as job:
        if growing:
            cluster.grow(job, growing, progress)
        done = set(progress())
        for fault in (*faults, lambda: cluster.kill_driver(job)):
            wait_for(lambda done=done: set(progress()) - done, job)
            assert done <= set(progress())
            assert_on_loopback(cluster.process)
            fault()
            done = set(progress())
    return done


def shards(folder):
    return [(path, path.stat().st_mtime_ns) for path in folder.glob("shards/*/[!.]*")]


def evaluator_faults(cluster):
    return lambda: cluster.kill(ACTOR), lambda: cluster.kill_node_of(ACTOR)  # for good


def training_faults(cluster):
    return lambda: cluster.kill(ACTOR), lambda: cluster.kill(TRAINER), lambda: cluster.replace_node_of(TRAINER)


def assert_another_ray_is_refused(cluster, tmp_path):
    script = "import ray, sys; ray.__version__ = '2.60.99'; from raysearch.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "train", "--out", tmp_path / "refused"]
    with started(*command, env=cluster.environment | {"RAY_AUTH_MODE": "token"}, **CAPTURED) as job:
        assert re.search("cannot join the Ray cluster.*Ray: 2.60.99", finish(job, 2), re.DOTALL)


def test_training(cluster, tmp_path):
    longer = TINY | {"training": TINY["training"] | {"epochs": 8, "steps_per_epoch": 60}}
    command, out = ["train", *config(tmp_path, longer), "--out"], tmp_path / "ray"
    done = survive(cluster, [*command, out], lambda: history(out), *training_faults(cluster))
    assert not (out / "model.keras").exists()
    with cluster.job(*command, out) as job:
        wait_for(lambda: (out / "model.keras").exists() and not descendants(cluster.process, TRAINER), job)
        cluster.kill(ACTOR)
        finish(job)
    assert done < set(history(out))
    assert_another_ray_is_refused(cluster, tmp_path)
    train_on_one_thread(*command[1:], tmp_path / "local")
    np.testing.assert_array_equal(weights(out), weights(tmp_path / "local"))
    results = [Folder(tmp_path / name).read_json("evaluation.json") for name in ("ray", "local")]
    assert results[0]["p_det"] == results[1]["p_det"]


def test_a_sky_map(cluster, tiny_run, tmp_path):
    trained, out = shutil.copytree(tiny_run, tmp_path / "run"), tmp_path / "ray"
    command = ["skymap", trained, "--positions", 1600, "--injections", 100, "--set", "rho_squared=600", "--out"]
    done = survive(cluster, [*command, out], lambda: shards(out), *evaluator_faults(cluster), growing=ACTOR)
    with cluster.job(*command, out, "--workers", 3) as job:  # more than there are is not refused
        assert "No GPU is running" in finish(job)
    assert done < set(shards(out))
    locally(*command, tmp_path / "local")
    assert_same_tables(out, tmp_path / "local", "skymap.parquet")


def test_a_search(cluster, files, tmp_path):
    files.make(files.signal(h0=2e-24))
    out, sizes = tmp_path / "ray", ["--set", "noise_windows=800", "injections=64"]
    command = ["search", "--sfts", files.pattern, "--band", "50:50.1", *sizes, "--out"]
    done = survive(cluster, [*command, out], lambda: shards(out), *evaluator_faults(cluster))
    with cluster.job(*command, out) as job:
        finish(job)
    assert done < set(shards(out))
    locally(*command, tmp_path / "local")
    found, expected = (Folder(tmp_path / name).read_table("candidates.parquet") for name in ("ray", "local"))
    assert found["p_value"][0] < 0.01
    for key in ("freq", "statistic", "p_value"):
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-4)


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
        cluster.kill(TRIAL)

    done = survive(cluster, command, epochs, kill_the_trial, *training_faults(cluster), growing=TRAINER)
    with cluster.job(*command) as job:
        wait_for(lambda: (out / "best/model.keras").exists(), job)
        cluster.kill(ACTOR)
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
    train_on_one_thread("--config", out / "best.yaml", "--out", tmp_path / "local")
    np.testing.assert_array_equal(weights(out / "best"), weights(tmp_path / "local"))

    client = mlflow.MlflowClient(f"sqlite:///{tracking.embedded_store()}")
    parent = Folder(out).read_json(tracking.STATE_FILE)["run_id"]
    children = client.search_runs(client.get_run(parent).info.experiment_id, f"tags.mlflow.parentRunId = '{parent}'")
    assert sorted(child.info.status for child in children) == ["FAILED", "FINISHED"]
