"""Work cut into shards. A pool runs them, here or on a cluster, and a folder keeps the finished ones."""

import collections
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from raysearch.formats.folder import Folder, Table

Shard = TypeVar("Shard")
Result = TypeVar("Result")


class Pool(Protocol):
    """Workers that each hold one state, such as a loaded detector."""

    def map(self, function: Callable[[Any, Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
        """Yield `function(state, shard)` in the order of `shards`, holding only a few results at a time."""


class LocalPool:
    """A pool of one worker: this process. The state is made when it is first needed."""

    def __init__(self, setup: Callable[[], Any]) -> None:
        self._state = functools.cache(setup)

    def map(self, function: Callable[[Any, Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
        return (function(self._state(), shard) for shard in shards)


def stored_map(
    pool: Pool, function: Callable[[Any, Shard], Table], shards: Sequence[Shard], folder: Folder
) -> Iterator[Table]:
    """`pool.map`, resumable: workers store each table in `folder`, and stored ones are not computed again.

    The caller sees to it that `folder` belongs to this function and these shards alone.
    """
    stored = set(folder.names())
    names = [f"{index:06}.parquet" for index in range(len(shards))]
    missing = [(name, shard) for name, shard in zip(names, shards, strict=True) if name not in stored]
    fresh = pool.map(functools.partial(_compute_and_store, function, folder), missing)
    with progress_bar(folder.name, len(names), len(names) - len(missing), "shard") as bar:
        for name in names:
            yield folder.read_table(name) if name in stored else next(fresh)
            bar.update(name not in stored)


def _compute_and_store(
    function: Callable[[Any, Shard], Table], folder: Folder, state: Any, named: tuple[str, Shard]
) -> Table:
    name, shard = named
    table = function(state, shard)
    folder.write_table(name, table)
    return table


def in_threads(function: Callable[[Shard], Result], shards: Iterable[Shard], threads: int) -> Iterator[Result]:
    """`map`, with `threads` shards under way ahead of the consumer. With no threads it works in the caller's."""
    if not threads:
        yield from map(function, shards)
        return
    with ThreadPoolExecutor(threads) as executor:
        ahead: collections.deque[Future[Result]] = collections.deque()
        for shard in shards:
            ahead.append(executor.submit(function, shard))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


@contextlib.contextmanager
def in_background(work: Callable[[threading.Event], None]) -> Iterator[None]:
    """Run `work` in a thread during the block. It must return once the event that it is given is set."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def progress_bar(label: str, total: int, done: int, unit: str) -> tqdm:
    """A bar with rate and time left. In a log file it is redrawn rarely, and for short work not at all."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        mininterval=interval,
        maxinterval=interval,
        delay=1,
        smoothing=0.05,
    )


def ranges(count: int, size: int) -> list[range]:
    """The indices below `count`, in shards of `size`."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]
