"""A cluster of several nodes on this machine, and ways to harm it."""

import contextlib
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import BIN, CAPTURED, assert_all_end, confined, descendants, started, wait_for


class Cluster:
    def __init__(self, process, environment):
        self.process, address = process, process.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        self.environment = environment | {"RAY_ADDRESS": address, "RAY_AUTH_MODE": "token"}

    def add_node(self):
        print('{"num_cpus": 1}', file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()

    def job(self, *arguments, program=BIN / "raysearch"):
        return started(program, *arguments, env=self.environment, **CAPTURED)

    def find(self, title):
        """The newest process of a kind."""
        return max(wait_for(lambda: descendants(self.process, title)), key=psutil.Process.create_time)

    def kill_node_of(self, worker):
        raylet = worker.parent()
        for member in [raylet, *raylet.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()

    def replace_node_of(self, worker):
        self.kill_node_of(worker)
        self.add_node()

    def kill_driver(self, job):
        workers = descendants(self.process, ("ray::PoolWorker", "ray::RayTrainWorker"))
        job.kill()
        assert_all_end(workers)


@contextlib.contextmanager
def head(home):
    environment, script = confined(home), Path(__file__).with_name("nodes.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started(sys.executable, script, env=environment, **pipes) as process:
        yield Cluster(process, environment)


@pytest.fixture
def cluster(tmp_path):
    """With no worker node yet, and limits that a job cannot see."""
    with head(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def one_node(tmp_path_factory):
    """A cluster that a module's tests share. Each leaves it with one worker node."""
    with head(tmp_path_factory.mktemp("home")) as made:
        made.add_node()
        yield made
