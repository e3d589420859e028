"""Actors that hold a state and apply pure functions to it: both generators and evaluators."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray

from raysearch.errors import InputError, RunError


def limit_threads(threads: int) -> None:
    """Keep this process to its share of the cores. Call it before TensorFlow first runs."""
    import threadpoolctl

    for key in (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ):
        os.environ[key] = str(threads)
    threadpoolctl.threadpool_limits(threads)


# The calls are pure, so Ray may repeat them on a restarted actor.
@ray.remote(max_restarts=-1, max_task_retries=5, scheduling_strategy="DEFAULT")
class Worker:
    def __init__(self, setup: Callable[[], Any]) -> None:
        limit_threads(1)
        self._state = functools.cache(setup)

    def apply(self, function: Callable[[Any, Any], Any], shard: Any) -> Any:
        return function(self._state(), shard)


class ActorPool:
    """`parallel.Pool` on Ray actors. Several maps may be under way at once."""

    def __init__(self, setup: Callable[[], Any], size: int, *, cpus: int, gpus: int = 0, ahead: int) -> None:
        """Each map works at most `ahead` shards an actor ahead of its consumer."""
        self._setup, self._size = setup, size
        self._kind = Worker.options(num_cpus=cpus, num_gpus=gpus)  # type: ignore[attr-defined]
        self._actors: list[Any] = []
        self._ahead = ahead * size

    def warm_up(self, function: Callable[[Any, Any], Any], shard: Any) -> None:
        """Have every actor work on `shard` now, without waiting for it."""
        for actor in self._started():
            actor.apply.remote(function, shard)

    def _started(self) -> list[Any]:
        self._actors = self._actors or [self._kind.remote(self._setup) for _ in range(self._size)]
        return self._actors

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def map(self, function: Callable[[Any, Any], Any], shards: Iterable[Any]) -> Iterator[Any]:
        waiting = iter(shards)
        ordered: collections.deque[Any] = collections.deque()
        running: dict[Any, Any] = {}
        free = collections.deque(2 * self._started())  # two calls each, so that none waits for the next

        def submit() -> None:
            for shard in itertools.islice(waiting, min(len(free), self._ahead - len(ordered))):
                actor = free.popleft()
                ordered.append(result := actor.apply.remote(function, shard))
                running[result] = actor

        submit()
        while ordered:
            while ordered[0] in running:
                (finished,), _ = ray.wait(list(running), fetch_local=False)
                free.append(running.pop(finished))
                submit()
            result = ordered.popleft()
            submit()
            yield _get(result)


def _get(result: Any) -> Any:
    try:
        return ray.get(result)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | RunError | OSError):
            raise error.cause from None
        raise
    except ray.exceptions.RayActorError as error:
        raise RunError(f"a worker died again and again: {error}") from None
