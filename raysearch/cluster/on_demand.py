"""A pool that spares a small job the start of Ray and its workers, which would take longer than the job."""

import collections
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from raysearch import parallel

WORTH_SECONDS = 25.0  # of work ahead; Ray and a worker's imports take 7 to 12 s, and two cores save half of the work
SURE_SECONDS = 5.0  # a first shard that takes longer is believed; a shorter one may be mostly compiling
PATIENCE_SECONDS = 60.0  # by the clock, for a job of many short stages, or one that waits for its storage


class PoolOnDemand:
    """`parallel.Pool` in this process, until enough work is in sight. From then on it is the pool that `start` gives.

    A shard's result does not depend on where it is made, so neither does the job's.
    """

    def __init__(self, setup: Callable[[], Any], start: Callable[[], parallel.Pool]) -> None:
        self._state, self._start = functools.cache(setup), start
        self._workers: parallel.Pool | None = None
        self._deadline = time.monotonic() + PATIENCE_SECONDS

    def map(self, function: Callable[[Any, Any], Any], shards: Iterable[Any]) -> Iterator[Any]:
        left, done, quickest = collections.deque(shards), 0, math.inf
        while left and self._workers is None:
            if done and self._is_worth_starting(len(left), done, quickest):
                self._state.cache_clear()
                self._workers = self._start()
                break
            self._state()
            began = time.process_time()
            result = function(self._state(), left.popleft())
            done, quickest = done + 1, min(quickest, time.process_time() - began)
            yield result
        if left and self._workers:
            yield from self._workers.map(function, left)

    def _is_worth_starting(self, left: int, done: int, quickest: float) -> bool:
        """From the number of shards left and done in one map, and the CPU time of the quickest."""
        is_long = (done > 1 or quickest > SURE_SECONDS) and left * quickest > WORTH_SECONDS
        return left > 1 and (is_long or time.monotonic() > self._deadline)
