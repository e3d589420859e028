"""Work cut into shards. A pool runs them, here or on a cluster, and a folder keeps the finished ones."""

import collections
import contextlib
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from raysearch import fingerprints
from raysearch.errors import InputError
from raysearch.formats.folder import Folder, Table, as_columns


class Pool(Protocol):
    """Workers that each hold one state, such as a loaded detector."""

    def map[Shard, Result](self, function: Callable[[Any, Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
        """Yield `function(state, shard)` in the order of `shards`, holding only a few results at a time."""


class LocalPool:
    """A pool of one worker: this process. The state is made when it is first needed."""

    def __init__(self, setup: Callable[[], Any]) -> None:
        self._state = functools.cache(setup)

    def map[Shard, Result](self, function: Callable[[Any, Shard], Result], shards: Iterable[Shard]) -> Iterator[Result]:
        return (function(self._state(), shard) for shard in shards)


@dataclass(frozen=True)
class Shards:
    """A folder of finished shards. `made_from` is the fingerprint of the pool's state: its model and data."""

    folder: Folder
    made_from: str

    def __truediv__(self, name: str) -> Shards:
        return Shards(self.folder / name, self.made_from)


def stored_map[Shard](
    pool: Pool, function: Callable[[Any, Shard], Table], shards: Sequence[Shard], store: Shards
) -> Iterator[Table]:
    """`pool.map`, resumable: workers store each table under the fingerprint of all that made it.

    So a stored table is used again only for the same state, function, arguments and shard.
    """
    folder, common = store.folder, fingerprints.of([store.made_from, function])
    work = functools.partial(_compute_and_store, function, folder)
    named = [(f"{fingerprints.of([common, shard])[:32]}.parquet", shard) for shard in shards]
    stored = set(folder.names())
    missing = [(name, shard) for name, shard in named if name not in stored]
    fresh = pool.map(work, missing) if missing else iter(())
    with progress_bar(folder.name, len(named), len(named) - len(missing), "shard") as bar:
        for name, shard in named:
            table = _read_shard(folder, name) if name in stored else next(fresh)
            if table is None:
                (table,) = pool.map(work, [(name, shard)])
            bar.update(name not in stored)
            yield table


def is_shard(path: str) -> bool:
    """Whether a file has the name of a stored shard, numbered or fingerprinted, or of the draft of one."""
    return bool(re.search(r"(^|/)\.?([0-9a-f]{32}|\d{6})\.parquet(\.\w+\.part)?$", path))


def _compute_and_store[Shard](
    function: Callable[[Any, Shard], Table], folder: Folder, state: Any, named: tuple[str, Shard]
) -> Table:
    name, shard = named
    table = function(state, shard)
    folder.write_table(name, table, {"made_from": name})
    return table


def _read_shard(folder: Folder, name: str) -> Table | None:
    """None if the file is damaged, or is not the one that was stored under this name."""
    try:
        table = folder.read_arrow(name)
    except InputError:
        return None
    return as_columns(table) if (table.schema.metadata or {}).get(b"made_from") == name.encode() else None


def in_threads[Shard, Result](
    function: Callable[[Shard], Result], shards: Iterable[Shard], threads: int
) -> Iterator[Result]:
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
