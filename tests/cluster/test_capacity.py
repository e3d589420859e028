import json
from importlib.resources import files

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML
from support import ROOT

from raysearch.cluster.capacity import Capacity, Layout, Nodes, from_launch_config
from raysearch.errors import InputError
from raysearch.formats import yaml_files

LAPTOP = Capacity((Nodes(1, 2),), (Nodes(1, 2),))


def test_cluster_yaml_meets_rays_schema_and_is_closed_to_the_internet():
    from ray.autoscaler._private.util import validate_config

    launch = YAML(typ="safe").load(ROOT / "cluster.yaml")
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    jsonschema.validate(launch, schema)
    validate_config(launch)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(launch | {"max_wrokers": 1}, schema)
    assert launch["provider"]["use_internal_ips"]
    for kind in launch["available_node_types"].values():
        assert [card["AssociatePublicIpAddress"] for card in kind["node_config"]["NetworkInterfaces"]] == [False]
    assert "0.0.0.0" not in (ROOT / "cluster.yaml").read_text()


def test_gpus_that_the_autoscaler_can_start_count():
    possible = from_launch_config(yaml_files.parse((ROOT / "cluster.yaml").read_bytes(), "cluster.yaml"))
    idle = Capacity((Nodes(1, 0),), possible)
    assert idle.for_training(64, None) == Layout(workers=64, cpus=1, gpus=1, generators=4, generator_cpus=1)
    with pytest.raises(InputError, match="65 GPUs, but the cluster has at most 1280 CPUs and 64 GPUs"):
        idle.for_training(65, None)


def test_a_model_that_needs_no_gpu_is_evaluated_on_every_core_of_a_gpu_cluster():
    nodes = (Nodes(2, 32, 4),)
    assert Capacity(nodes, nodes).for_evaluation(None, gpu=True) == Layout(workers=8, cpus=1, gpus=1)
    assert Capacity(nodes, nodes).for_evaluation(None, gpu=False) == Layout(workers=64, cpus=1, gpus=0)


def test_generators_share_a_laptops_cores():
    assert LAPTOP.for_training(None, None) == Layout(workers=1, cpus=2, gpus=0, generators=1, generator_cpus=0)
    with pytest.raises(InputError, match="3 CPUs and 0 GPUs, but the cluster has at most 2 CPUs"):
        LAPTOP.for_training(3, None)


@given(st.integers(1, 5), st.integers(1, 64), st.integers(1, 8), st.integers(1, 4))
def test_a_layout_that_is_accepted_can_be_placed(count, cpus, workers, runs):
    nodes = (Nodes(count, cpus),)
    if workers * runs > count * cpus:
        with pytest.raises(InputError):
            Capacity(nodes, nodes).for_training(workers, None, runs)
        return
    layout = Capacity(nodes, nodes).for_training(workers, None, runs)
    assert runs * workers <= count * (cpus // layout.cpus)
    assert runs * workers * (layout.cpus + layout.generators * layout.generator_cpus) <= count * cpus
