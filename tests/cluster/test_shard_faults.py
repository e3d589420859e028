"""Jobs of shards lose a worker, a node and their driver. Each fault costs one shard, and the results are identical."""

import json
import shutil
import sys
from pathlib import Path

import burst_files
import numpy as np
import psutil
import pytest
from sft_files import Files
from support import CAPTURED, assert_on_loopback, finish, started, wait_for

from raysearch.cli.main import main
from raysearch.formats.folder import Folder

pytestmark = pytest.mark.slow


class HeldJob:
    """A command whose workers stop when the shards begun number one of `holds`."""

    def __init__(self, out, command, holds=()):
        self.out, self.holds, self._notes = out, holds, out.with_suffix(".notes")
        self._notes.touch()
        script = Path(__file__).with_name("held_job.py")
        self._arguments = [script, self._notes, json.dumps(holds), *command, "--out", out, "--no-tracking"]

    def shards_begun(self):
        return len(self._notes.read_text().split())

    def on(self, cluster, *options):
        return cluster.job(*self._arguments, *options, program=sys.executable)

    def locally(self):
        with started(sys.executable, *self._arguments, "--engine", "local", **CAPTURED) as process:
            finish(process)
        return self

    def held_workers(self, driver):
        """Each worker, once it has stopped."""
        for hold in self.holds:
            wait_for(lambda hold=hold: self.shards_begun() >= hold, driver)
            yield psutil.Process(int(self._notes.read_text().split()[hold - 1]))


def assert_same_tables(found, expected):
    names = sorted(path.name for path in expected.glob("*.parquet"))
    assert names
    for name in names:
        np.testing.assert_equal(Folder(found).read_table(name), Folder(expected).read_table(name), name)


def assert_survives(cluster, tmp_path, command, undisturbed):
    """The three faults are spread over the job's stages, and strike once a shard has been stored."""
    shards = undisturbed.shards_begun()
    assert shards >= 2
    job = HeldJob(tmp_path / "ray", command, [1 + fault + fault * (shards - 2) // 4 for fault in (1, 2, 3)])
    with job.on(cluster) as driver:
        held = job.held_workers(driver)
        next(held).kill()
        cluster.replace_node_of(next(held))
        next(held)
        assert_on_loopback(cluster.process)
        cluster.kill_driver(driver)
    with job.on(cluster) as driver:
        finish(driver)
    assert job.shards_begun() == shards + 3
    assert_same_tables(job.out, undisturbed.out)


def test_a_sky_map_waits_for_nodes_takes_them_up_and_goes_on_without_one(cluster, tiny_run, tmp_path):
    trained = shutil.copytree(tiny_run, tmp_path / "run")
    command = ["skymap", trained, "--positions", 32, "--injections", 100, "--set", "rho_squared=600"]
    job = HeldJob(tmp_path / "ray", command, [2, 4, 6])
    with job.on(cluster) as driver:
        assert any(line.startswith("Waiting") for line in driver.stdout)
        held = job.held_workers(driver)
        cluster.add_node()
        first = next(held)
        cluster.add_node()
        second = next(held)
        assert first.ppid() != second.ppid()
        cluster.kill_node_of(second)  # for good
        first.kill()
        next(held)
        cluster.kill_driver(driver)
    with job.on(cluster, "--workers", 3) as driver:  # more than there are is not refused
        assert "No GPU is running" in finish(driver)
    assert job.shards_begun() == len(list(job.out.glob("shards/**/*.parquet"))) + 3
    assert main([*map(str, command), "--out", str(tmp_path / "local"), "--engine", "local", "--no-tracking"]) == 0
    assert_same_tables(job.out, tmp_path / "local")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """The command of a semi-coherent search, and its job, done without Ray."""
    files = Files(tmp_path_factory.mktemp("weeks")).make(Files.signal(h0=5e-25), duration=14 * 86400, Band=0.25)
    command = ["search", "--sfts", files.pattern, "--band", "50.029:50.031"]
    command += ["--set", "effort=0.1", "noise_windows=200", "injections=16"]
    return command, HeldJob(files.folder / "local", command).locally()


def test_a_search_of_weeks(one_node, searched, tmp_path):
    assert_survives(one_node, tmp_path, *searched)
    assert Folder(tmp_path / "ray").read_table("candidates.parquet")["p_value"][0] < 0.01


def test_a_follow_up(one_node, searched, tmp_path):
    command = ["follow-up", searched[1].out]
    assert_survives(one_node, tmp_path, command, HeldJob(tmp_path / "local", command).locally())


def test_a_burst_scan(one_node, tmp_path):
    strains, gps = burst_files.noise(64), burst_files.START + 40
    burst_files.add(strains, burst_files.sine_gaussian(150, 9), gps, snr=25)
    command = ["burst", "scan", "--strain", *burst_files.write(tmp_path, strains), "--set", "injections=2", "events=0"]
    assert_survives(one_node, tmp_path, command, HeldJob(tmp_path / "local", command).locally())
    assert Folder(tmp_path / "ray").read_table("triggers.parquet")["gps"][0] == pytest.approx(gps, abs=0.1)
