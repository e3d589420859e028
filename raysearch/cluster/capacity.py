"""What the cluster can offer, and how a job is laid out on it. What cannot be scheduled is refused."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysearch.cluster.session import cluster_address
from raysearch.errors import InputError
from raysearch.formats import yaml_files

GENERATORS_PER_GPU = 4
_UNLIMITED = 10_000


@dataclass(frozen=True)
class Nodes:
    """`count` nodes of one kind."""

    count: int
    cpus: int
    gpus: int = 0
    memory: float = math.inf  # bytes


@dataclass(frozen=True)
class Layout:
    """`workers` trainers or evaluators, each with `cpus` and `gpus`, and the generators that feed each."""

    workers: int
    cpus: int
    gpus: int
    generators: int = 0
    generator_cpus: int = 0  # 0 shares the workers' cores, as on a laptop


@dataclass(frozen=True)
class Capacity:
    running: tuple[Nodes, ...]
    possible: tuple[Nodes, ...]  # at the autoscaler's maximum

    @classmethod
    def of_cluster(cls) -> "Capacity":
        import ray

        running = tuple(_nodes(1, node["Resources"]) for node in ray.nodes() if node["Alive"])
        return cls(running, _autoscaler_limits() or running)

    @property
    def cpus(self) -> int:
        return sum(nodes.count * nodes.cpus for nodes in self.possible)

    @property
    def gpus(self) -> int:
        return sum(nodes.count * nodes.gpus for nodes in self.possible)

    @property
    def node_memory(self) -> float:
        return max(nodes.memory for nodes in self.possible)

    def for_evaluation(self, workers: int | None, gpu: bool) -> Layout:
        """By default a worker for each GPU that runs or, if none is wanted or there can be none, for each core."""
        gpus = min(int(gpu), self.gpus)
        default = sum(nodes.count * (nodes.gpus if gpus else nodes.cpus) for nodes in self.running)
        return self._checked(Layout(workers or max(1, default), 1, gpus), "evaluators")

    def for_training(self, workers: int | None, generators: int | None, runs: int = 1) -> Layout:
        """The layout of each of `runs` trainings that go on at once."""
        workers = workers or 1
        if self.gpus:
            cpus, generators = 1, generators or GENERATORS_PER_GPU
        else:
            share = self.cpus // (runs * workers)
            generators = generators or max(1, min(share // 8, 4))
            cpus = max(1, min(max(nodes.cpus for nodes in self.possible), share - (generators if share > 4 else 0)))
            while cpus > 1 and self._places(cpus, 0) < runs * workers:
                cpus -= 1
        own_cores = runs * workers * (cpus + generators) <= self.cpus
        layout = self._checked(Layout(workers, cpus, min(1, self.gpus), generators, int(own_cores)), "trainers", runs)
        if runs * workers * generators > 2 * self.cpus:
            raise InputError(
                f"{runs * workers} trainers x {generators} generators = {runs * workers * generators} actors is more "
                f"than 2 for each of the cluster's {self.cpus} CPUs: lower --generators or --workers"
            )
        return layout

    def _places(self, cpus: int, gpus: int) -> int:
        return sum(n.count * min(n.cpus // cpus, n.gpus if gpus else _UNLIMITED) for n in self.possible)

    def _checked(self, layout: Layout, role: str, runs: int = 1) -> Layout:
        count = runs * layout.workers
        if self._places(layout.cpus, layout.gpus) < count:
            raise InputError(
                f"{count} {role} x ({layout.cpus} CPU + {layout.gpus} GPU) = {count * layout.cpus} CPUs and "
                f"{count * layout.gpus} GPUs, but the cluster has at most {self.cpus} CPUs and {self.gpus} GPUs"
            )
        return layout


def from_launch_config(config: dict[str, Any]) -> tuple[Nodes, ...]:
    """The most nodes that a cluster.yaml allows."""
    kinds = []
    for name, kind in config.get("available_node_types", {}).items():
        most = min(kind.get("max_workers", _UNLIMITED), config.get("max_workers", _UNLIMITED))
        resources = {key.upper() if key in ("cpu", "gpu") else key: n for key, n in kind.get("resources", {}).items()}
        kinds.append(_nodes(most + (name == yaml_files.tidy_key(config["head_node_type"])), resources))
    return tuple(kind for kind in kinds if kind.count)


def _autoscaler_limits() -> tuple[Nodes, ...]:
    from ray._private.state import state

    if (reported := state.get_cluster_config()) and reported.node_group_configs:
        groups = [group for group in reported.node_group_configs if group.max_count]
        return tuple(_nodes(g.max_count if g.max_count > 0 else _UNLIMITED, dict(g.resources)) for g in groups)
    launched = Path.home() / "ray_bootstrap_config.yaml"  # the cluster launcher leaves it on the head
    if cluster_address() and launched.exists():
        return from_launch_config(yaml_files.parse_mapping(launched.read_bytes(), str(launched)))
    return ()


def _nodes(count: int, resources: dict[str, float]) -> Nodes:
    memory = resources.get("memory", math.inf) + resources.get("object_store_memory", 0)
    return Nodes(count, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)
