from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from raysearch.cluster import waiting
from raysearch.cluster.capacity import Capacity, Nodes, TrainerLayout, from_launch_config
from raysearch.cluster.engine import RayEngine
from raysearch.errors import InputError
from raysearch.formats import yaml_files
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask

HEAD = Nodes(1, 0)
IDLE = Capacity((HEAD,), from_launch_config(yaml_files.parse((ROOT / "cluster.yaml").read_bytes(), "cluster.yaml")))
LAPTOP = Capacity((Nodes(1, 2),), (Nodes(1, 2),))


def test_gpus_that_the_autoscaler_can_start_count():
    assert IDLE.for_training(64, None, True) == TrainerLayout(
        workers=64, cpus=1, gpus=1, generators=4, generator_cpus=1
    )
    assert IDLE.evaluators(None, gpu=True) == 64
    with pytest.raises(InputError, match="65 GPUs, but the cluster has at most 1280 CPUs and 64 GPUs"):
        IDLE.for_training(65, None, True)


def test_cpu_work_asks_for_every_cpu_node_and_uses_gpu_nodes_only_if_they_run_or_there_are_no_others():
    assert IDLE.evaluators(None, gpu=False) == 512
    assert IDLE.evaluators(1280, gpu=False) == 1280
    assert Capacity((HEAD, *8 * [Nodes(1, 96, 8)]), IDLE.limits).evaluators(None, gpu=False) == 768
    assert Capacity((HEAD,), (HEAD, Nodes(2, 32, 4))).evaluators(None, gpu=False) == 64


@pytest.mark.parametrize(("model", "resources"), [("cascade", {"CPU": 32}), ("compact", {"CPU": 1, "GPU": 1})])
def test_only_a_model_that_needs_a_gpu_asks_for_one_to_train(model, resources, monkeypatch):
    monkeypatch.setattr(RayEngine, "capacity", IDLE)
    task = WindowTask(resolve_run({"case": "allsky-20-short", "model": model}))
    assert RayEngine()._layout(task).resources == resources


def test_without_known_limits_nothing_is_refused_and_the_device_can_be_named(monkeypatch):
    unseen = Capacity((HEAD,), None)
    assert from_launch_config({}) is None
    assert unseen.evaluators(None, gpu=False) is None
    assert unseen.for_training(16, None, True) == TrainerLayout(
        workers=16, cpus=1, gpus=1, generators=4, generator_cpus=1
    )
    monkeypatch.setenv("RAYSEARCH_DEVICE", "GPU")
    assert RayEngine().has_gpu()
    monkeypatch.setenv("RAYSEARCH_DEVICE", "a100")
    with pytest.raises(InputError, match="must be cpu or gpu"):
        RayEngine().has_gpu()


@pytest.mark.parametrize(("gpus", "minutes"), [(0, [0, 1, 2]), (8, [1, 2])])
def test_a_waiting_job_speaks_every_minute_and_at_once_if_no_node_could_hold_it(gpus, minutes, monkeypatch):
    said, clock = [], [1000.0]
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(waiting.log, "warning", lambda text, *values: said.append(text % values))
    monkeypatch.setattr(waiting.ray, "cluster_resources", lambda: {"CPU": 96, "GPU": gpus})
    monkeypatch.setattr(waiting.ray, "available_resources", lambda: {"CPU": 88})
    reminder = waiting.Reminder("to train", {"CPU": 1, "GPU": 1}, 4)
    for clock[0] in range(1000, 1150, 2):
        reminder.tick()
    expected = f"for 4 CPU + 4 GPU to train. The running nodes have 96 CPU + {gpus} GPU, and 88 CPU + 0 GPU free"
    assert [text.split(";")[0] for text in said] == [f"Waiting ({minute} min) {expected}" for minute in minutes]


def test_generators_share_a_laptops_cores():
    assert LAPTOP.for_training(None, None, False) == TrainerLayout(
        workers=1, cpus=2, gpus=0, generators=1, generator_cpus=0
    )
    with pytest.raises(InputError, match="3 CPUs and 0 GPUs, but the cluster has at most 2 CPUs"):
        LAPTOP.for_training(3, None, False)


@given(st.integers(1, 5), st.integers(1, 64), st.integers(1, 8), st.integers(1, 4))
def test_a_layout_that_is_accepted_can_be_placed(count, cpus, workers, trainings):
    nodes = (Nodes(count, cpus),)
    if workers > count * cpus:
        with pytest.raises(InputError):
            Capacity(nodes, nodes).for_training(workers, None, False, trainings)
        return
    layout = Capacity(nodes, nodes).for_training(workers, None, False, trainings)
    trainers = workers * min(trainings, count * cpus // workers)
    assert trainers <= count * (cpus // layout.cpus)
    assert trainers * (layout.cpus + layout.generators * layout.generator_cpus) <= count * cpus
