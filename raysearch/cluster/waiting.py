"""Asking the autoscaler for nodes, and telling the user what a job waits for."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import ray

from raysearch import parallel

log = logging.getLogger(__name__)

MOST_ASKED = 256  # workers that a job awaits at once; it asks for more as they come
REMINDER_SECONDS = 60
POLL_SECONDS = 2

Resources = Mapping[str, float]
"""What one worker needs, as Ray names it: "CPU", "GPU" and "memory" (bytes)."""


class Reminder:
    """Says every minute what a job waits for, and at once if the running nodes could not hold it."""

    def __init__(self, purpose: str, resources: Resources, count: int = 1) -> None:
        self._purpose = purpose
        self._needed = {name: count * amount for name, amount in resources.items() if amount}
        self.reset()

    def reset(self) -> None:
        """The job is not waiting now."""
        self._since, self._said = time.monotonic(), 0.0

    def tick(self) -> None:
        """The job is waiting."""
        now = time.monotonic()
        due = now - (self._said or self._since) >= REMINDER_SECONDS
        if self._said and not due:
            return
        total = ray.cluster_resources()
        if due or any(total.get(name, 0) < amount for name, amount in self._needed.items()):
            self._said, free = now, ray.available_resources()
            log.warning(
                "Waiting (%d min) for %s %s. The running nodes have %s, and %s free; `ray status` tells more",
                (now - self._since) // 60,
                _describe(self._needed),
                self._purpose,
                _describe({name: total.get(name, 0) for name in self._needed}),
                _describe({name: free.get(name, 0) for name in self._needed}),
            )


def reminding(reminder: Reminder, is_working: Callable[[], bool]) -> contextlib.AbstractContextManager[None]:
    """During the block, tick whenever the job is not working."""

    def watch(stop: Any) -> None:
        while not stop.wait(POLL_SECONDS):
            with contextlib.suppress(OSError):  # storage that is away for a moment
                if is_working():
                    reminder.reset()
                else:
                    reminder.tick()

    return parallel.in_background(watch)


@ray.remote(max_calls=0, max_retries=0)
def _placeholder() -> None:
    """Does nothing. While it is queued, the autoscaler tries to make room for it."""


class Demand:
    """Asks for nodes with queued tasks, which end with the driver.

    `request_resources` would outlive a killed driver, keeping billed nodes up, and Ray Train overwrites it.
    """

    def __init__(self) -> None:
        self._queued: list[Any] = []

    def ask(self, resources: Resources, count: int) -> None:
        """Have `count` workers' resources on order. Repeat it, since a placeholder that finds room ends."""
        count = max(0, min(count, MOST_ASKED))
        if self._queued:
            self._queued = ray.wait(self._queued, num_returns=len(self._queued), timeout=0)[1]
        while len(self._queued) > count:
            ray.cancel(self._queued.pop())
        if len(self._queued) < count:
            size = {"num_cpus": resources["CPU"], "num_gpus": resources.get("GPU"), "memory": resources.get("memory")}
            self._queued += [_placeholder.options(**size).remote() for _ in range(count - len(self._queued))]

    def close(self) -> None:
        self.ask({}, 0)


def wait_for_node(has_come: Callable[[], Any], resources: Resources, purpose: str, seconds: float = math.inf) -> None:
    """Ask for a node with `resources` until `has_come()`, or for so many seconds."""
    reminder, deadline = Reminder(purpose, resources), time.monotonic() + seconds
    with contextlib.closing(Demand()) as demand:
        while not has_come() and time.monotonic() < deadline:
            demand.ask(resources, 1)
            reminder.tick()
            time.sleep(POLL_SECONDS)


def _describe(resources: Resources) -> str:
    return " + ".join(
        f"{amount / 1e9:,.1f} GB of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in resources.items()
    )
