"""What the cluster can offer, and how a job is laid out on it. What it can never offer is refused."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysearch.cluster import session
from raysearch.errors import InputError
from raysearch.formats import yaml_files

GENERATORS_PER_GPU = 4  # nearly what an H100 needs of whole windows (docs/clusters.md)
_CORES_PER_GENERATOR = 8  # of a trainer on CPUs, which is far slower than its generators
_UNLIMITED = 10_000  # nodes of a kind without `max_workers`


@dataclass(frozen=True)
class Nodes:
    """`count` nodes of one kind."""

    count: int
    cpus: int
    gpus: int = 0
    memory: float = math.inf  # bytes


@dataclass(frozen=True)
class TrainerLayout:
    """`workers` trainers, each with `cpus` and `gpus`, and the generators that feed each."""

    workers: int
    cpus: int
    gpus: int
    generators: int = 0
    generator_cpus: int = 0  # 0 shares the trainers' cores, as on a laptop

    @property
    def resources(self) -> dict[str, float]:
        """Those of one trainer, as Ray names them."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}


@dataclass(frozen=True)
class Capacity:
    running: tuple[Nodes, ...]
    limits: tuple[Nodes, ...] | None
    """The nodes at the autoscaler's maximum. None if they cannot be seen, as under KubeRay or Slurm."""

    @classmethod
    def now(cls) -> Capacity:
        running = running_nodes()
        if session.is_private():
            return cls(running, running)
        launched = Path.home() / "ray_bootstrap_config.yaml"  # the cluster launcher leaves it on the head
        config = yaml_files.parse_mapping(launched.read_bytes(), str(launched)) if launched.exists() else {}
        return cls(running, from_launch_config(config))

    @property
    def known(self) -> tuple[Nodes, ...]:
        """The most nodes that we know to be possible."""
        return self.running if self.limits is None else self.limits

    @property
    def cpus(self) -> int:
        return places(self.known, 1, 0)

    @property
    def gpus(self) -> int:
        return sum(nodes.count * nodes.gpus for nodes in self.known)

    @property
    def node_memory(self) -> float:
        """That of the largest node that can work."""
        return max((nodes.memory for nodes in self.known if nodes.cpus), default=0)

    def most(self, cpus: int, gpus: int) -> int | None:
        """How many workers of this size a job may ask for; None if there is no known limit."""
        return None if self.limits is None else places(self._usable(gpus), cpus, gpus)

    def evaluators(self, workers: int | None, gpu: bool) -> int | None:
        """The most workers of a pool, which have one core and, if `gpu`, one GPU each."""
        self._check(TrainerLayout(workers or 1, 1, int(gpu)), "evaluators")
        return workers or self.most(1, int(gpu))

    def for_training(self, workers: int | None, generators: int | None, gpu: bool, trainings: int = 1) -> TrainerLayout:
        """The layout of each of so many trainings, of which as many as fit go on at once."""
        workers, nodes = workers or 1, self._usable(gpu)
        self._check(TrainerLayout(workers, 1, int(gpu)), "trainers")
        trainers = workers * max(1, min(trainings, places(nodes, 1, int(gpu)) // workers))
        if gpu:
            cpus, generators = 1, generators or GENERATORS_PER_GPU
            own_cores = self.limits is None or trainers * (cpus + generators) <= self.cpus
        else:
            share = places(nodes, 1, 0) // trainers
            generators = generators or max(1, min(share // _CORES_PER_GENERATOR, GENERATORS_PER_GPU))
            cpus = max(1, share - generators if share > 4 else share)  # a trainer on few cores cannot spare one
            cpus = min(cpus, _most_cores(self.running) or _most_cores(nodes) or 1)  # it starts on what is there
            while cpus > 1 and places(nodes, cpus, 0) < trainers:
                cpus -= 1
            own_cores = trainers * (cpus + generators) <= places(nodes, 1, 0)
        if self.limits is not None and trainers * generators > 2 * self.cpus:
            raise InputError(
                f"{trainers} trainers x {generators} generators = {trainers * generators} actors is more "
                f"than 2 for each of the cluster's {self.cpus} CPUs: lower --generators or --workers"
            )
        return TrainerLayout(workers, cpus, int(gpu), generators, int(own_cores))

    def _usable(self, gpu: int) -> tuple[Nodes, ...]:
        """CPU work may use GPU nodes that run, but it starts none where other nodes can be started."""
        cheap = tuple(nodes for nodes in self.limits or () if nodes.cpus and not nodes.gpus)
        if gpu or sum(nodes.count for nodes in cheap) <= 1:  # one is the head alone
            return self.known
        return max(cheap, self.running, key=lambda kinds: places(kinds, 1, 0))

    def _check(self, layout: TrainerLayout, role: str) -> None:
        count = layout.workers
        if self.limits is not None and places(self.limits, layout.cpus, layout.gpus) < count:
            raise InputError(
                f"{count} {role} x ({layout.cpus} CPU + {layout.gpus} GPU) = {count * layout.cpus} CPUs and "
                f"{count * layout.gpus} GPUs, but the cluster has at most {self.cpus} CPUs and {self.gpus} GPUs"
            )


def places(kinds: Iterable[Nodes], cpus: int, gpus: int) -> int:
    """How many workers, each with `cpus` and no GPU or one, fit on the nodes."""
    return sum(nodes.count * min(nodes.cpus // cpus, nodes.gpus if gpus else nodes.cpus) for nodes in kinds)


def running_nodes() -> tuple[Nodes, ...]:
    import ray

    return tuple(_nodes(1, node["Resources"]) for node in ray.nodes() if node["Alive"])


def from_launch_config(config: dict[str, Any]) -> tuple[Nodes, ...] | None:
    """The most nodes that a cluster.yaml allows; None if it does not give every kind's cores."""
    kinds = []
    for name, kind in config.get("available_node_types", {}).items():
        most = min(kind.get("max_workers", _UNLIMITED), config.get("max_workers", _UNLIMITED))
        resources = {key.upper() if key in ("cpu", "gpu") else key: n for key, n in kind.get("resources", {}).items()}
        if "CPU" not in resources:
            return None
        kinds.append(_nodes(most + (name == yaml_files.tidy_key(config["head_node_type"])), resources))
    return tuple(kind for kind in kinds if kind.count) or None


def _most_cores(kinds: Iterable[Nodes]) -> int:
    return max((nodes.cpus for nodes in kinds), default=0)


def _nodes(count: int, resources: dict[str, float]) -> Nodes:
    memory = resources.get("memory", math.inf) + resources.get("object_store_memory", 0)
    return Nodes(count, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), memory)
