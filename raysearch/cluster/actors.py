"""Actors that hold a state and apply pure functions to it: both generators and evaluators."""

import bisect
import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch import imports
from raysearch.cluster import session, waiting
from raysearch.errors import InputError, RunError
from raysearch.threads import limit_threads

RETRIES = 5  # of a shard whose worker dies; after so many, the shard is the likely cause
_LOST = (RayActorError, ObjectLostError, OutOfMemoryError)


@ray.remote(scheduling_strategy="DEFAULT")  # outside the placement group of the trainer that starts it
class PoolWorker:
    def __init__(self, setup: list[Any]) -> None:
        """`setup` holds a reference, so that the function is loaded, and can fail, only with the first shard."""
        limit_threads(1)
        imports.leave_out_keras_extras()
        self._state = functools.cache(lambda: ray.get(setup[0])())

    def ready(self) -> None:
        """Returns once the actor has a place and runs."""

    def apply(self, function: Callable[[Any, Any], Any], shard: Any) -> Any:
        return function(self._state(), shard)


@dataclass
class _Call:
    index: int
    shard: Any
    actor: Any = None
    losses: int = 0


@dataclass
class _Map:
    """The state of one `map`."""

    function: Callable[[Any, Any], Any]
    queued: collections.deque[_Call] = field(default_factory=collections.deque)  # in order
    running: dict[Any, _Call] = field(default_factory=dict)  # by the reference to their result
    results: dict[int, Any] = field(default_factory=dict)  # by index
    errors: dict[int, BaseException] = field(default_factory=dict)  # raised in their turn


class ActorPool:
    """`parallel.Pool` on Ray actors. Several maps may be under way at once.

    It asks for an actor for each shard that has none. Those without a place are what the autoscaler starts nodes for,
    and shards go only to actors that run, so work starts on what is there and spreads to nodes as they join. For the
    same reason the pool, not Ray, replaces a lost actor: its shards need not wait for a new node.
    """

    def __init__(
        self, setup: Callable[[], Any], size: int | None, *, cpus: int, gpus: int = 0, ahead: int, local: bool = False
    ) -> None:
        """At most `size` actors, or any number. Each map works at most `ahead` shards an actor ahead of its consumer.

        With `local`, one actor shares the caller's cores, so that the pool never waits for a place.
        """
        self._setup, self._size, self._ahead, self._local = ray.put(setup), size, ahead, local
        self._resources = {"CPU": cpus, "GPU": gpus}
        self._ready: list[Any] = []
        self._starting: dict[Any, Any] = {}  # actors, by the result of their `ready`
        self._beside: Any = None  # the actor that `local` asks for
        self._false_starts = self._most_starting = 0

    def warm_up(self, function: Callable[[Any, Any], Any], shard: Any) -> None:
        """Start every actor and have it work on `shard` now, without waiting for it."""
        self._resize(self._size or 1)
        for actor in self._starting.values():
            actor.apply.remote(function, shard)

    def close(self) -> None:
        for actor in [*self._starting.values(), *self._ready]:
            ray.kill(actor)

    def map(self, function: Callable[[Any, Any], Any], shards: Iterable[Any]) -> Iterator[Any]:
        unread = itertools.starmap(_Call, enumerate(shards))
        work, reminder = _Map(function), waiting.Reminder("to start a worker", self._resources)
        wanted = 0
        while True:
            self._collect(work)
            work.queued += itertools.islice(unread, max(0, 2 * self._room() - len(work.queued)))
            self._dispatch(work, before=wanted + self._ahead * len(self._ready))
            self._resize(len(work.queued))
            if wanted in work.errors:
                raise work.errors[wanted] from None
            if wanted in work.results:
                yield work.results.pop(wanted)
                wanted += 1
            elif work.running:
                ray.wait([*work.running, *self._starting])
            elif not work.queued:
                return
            else:
                reminder.reset()
                while not ray.wait(list(self._starting), timeout=waiting.POLL_SECONDS)[0]:
                    reminder.tick()

    def _room(self) -> int:
        """The most actors that there may be now."""
        most = len(self._ready) + waiting.MOST_ASKED
        return min(most, self._size or most)

    def _resize(self, shards: int) -> None:
        """Ask for an actor for each of so many queued shards. Withdraw requests that no shard needs."""
        missing = min(shards, self._room() - len(self._ready))
        while len(self._starting) < missing:
            actor = self._start()
            self._starting[actor.ready.remote()] = actor
        while len(self._starting) > missing and not self._local:  # generators are needed again in a moment
            ray.kill(self._starting.popitem()[1])
        self._most_starting = max(self._most_starting, len(self._starting))

    def _start(self) -> Any:
        options: dict[str, Any] = {"num_cpus": self._resources["CPU"], "num_gpus": self._resources["GPU"]}
        beside = self._local and self._beside is None
        if beside or not self._resources["CPU"]:
            here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
            options |= {"num_cpus": 0, "scheduling_strategy": here}
        kind = PoolWorker.options(runtime_env=session.worker_environment(), **options)  # type: ignore[attr-defined]
        actor = kind.remote([self._setup])
        if beside:
            self._beside = actor
        return actor

    def _dispatch(self, work: _Map, before: int) -> None:
        """Give a shard to each idle actor. While there are plenty, give a second, so that none waits for the next."""
        load = collections.Counter(id(call.actor) for call in work.running.values())
        for calls, kept_back in ((0, 0), (1, len(self._ready) + len(self._starting) - 1)):
            for actor in self._ready:
                if load[id(actor)] == calls and len(work.queued) > kept_back and work.queued[0].index < before:
                    call = work.queued.popleft()
                    call.actor, load[id(actor)] = actor, calls + 1
                    work.running[actor.apply.remote(work.function, call.shard)] = call

    def _collect(self, work: _Map) -> None:
        """Take in the actors that have started and the calls that have ended. A lost call is queued again."""
        awaited = [*self._starting, *work.running]
        for ended in ray.wait(awaited, num_returns=len(awaited), timeout=0)[0] if awaited else ():
            if ended in self._starting:
                self._welcome(self._starting.pop(ended), ended)
                continue
            call = work.running.pop(ended)
            try:
                work.results[call.index] = ray.get(ended)
            except RayTaskError as error:
                explained = isinstance(error.cause, InputError | RunError | OSError)
                work.errors[call.index] = error.cause if explained else error
            except _LOST as error:
                self._drop(call.actor)
                call.losses += 1
                if call.losses > RETRIES:
                    raise RunError(f"a worker died again and again: {error}") from None
                bisect.insort(work.queued, call, key=lambda each: each.index)

    def _welcome(self, actor: Any, started: Any) -> None:
        try:
            ray.get(started)
        except (*_LOST, ray.exceptions.RuntimeEnvSetupError) as error:
            self._drop(actor)
            self._false_starts += 1
            if self._false_starts > RETRIES * self._most_starting:
                raise RunError(f"workers cannot start: {error}") from None
        else:
            self._false_starts = 0
            self._ready.append(actor)

    def _drop(self, actor: Any) -> None:
        ray.kill(actor)
        self._ready = [other for other in self._ready if other is not actor]
        if actor is self._beside:
            self._beside = None
