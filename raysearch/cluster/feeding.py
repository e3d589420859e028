"""What a trainer's generators run. It is apart from `training`, since importing Ray Train would cost each a second."""

import collections
import contextlib
import os
from collections.abc import Iterator
from typing import Any

import ray

from raysearch.cluster import session
from raysearch.threads import limit_threads
from raysearch.training.task import Batch, Request, Source, Task

_KEPT_BYTES = 4e9  # of earlier tasks' blocks, which a sweep's later trials may share


@ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=5)
class BlockStore:
    """Builds each of a task's shared blocks once, into the object store, where a node's generators share one copy."""

    def __init__(self) -> None:
        limit_threads(1)
        os.nice(10)  # a trainer that is still starting goes first; one that waits for the blocks leaves its core free
        self._kept: collections.OrderedDict[Any, tuple[Any, float]] = collections.OrderedDict()  # reference, bytes

    def blocks(self, task: Task) -> list[Any]:
        recipes = task.bank_blocks()
        for recipe in recipes:
            if recipe not in self._kept:
                self._kept[recipe] = ray.put(recipe()), task.memory_bytes() / len(recipes)
            self._kept.move_to_end(recipe)
        while len(self._kept) > len(recipes) and sum(size for _, size in self._kept.values()) > _KEPT_BYTES:
            self._kept.popitem(last=False)
        return [self._kept[recipe][0] for recipe in recipes]


@contextlib.contextmanager
def block_store() -> Iterator[Any]:
    store = BlockStore.options(runtime_env=session.worker_environment()).remote()  # type: ignore[attr-defined]
    try:
        yield store
    finally:
        ray.kill(store)


def make_source(task: Task, store: Any) -> Source:
    return task.source(ray.get(ray.get(store.blocks.remote(task))))


def answer(source: Source, request: Request) -> Batch:
    return source(*request)
