"""One command at a time in a folder."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from raysearch import parallel
from raysearch.errors import InputError
from raysearch.formats.folder import Folder

LOCK_FILE = ".lock"
BEAT = 2.0  # s between renewals of a lease
MISSED_BEATS = 10  # after which its holder counts as dead


class FolderInUse(InputError):
    def __init__(self, folder: Folder) -> None:
        super().__init__(f"another command is working in {folder.location}")


def hold(folder: Folder) -> contextlib.AbstractContextManager[None]:
    """Keep other commands out of `folder` during the block, or refuse if one is at work there."""
    return _system_lock(folder) if folder.is_local else _lease(Folder(folder))


@contextlib.contextmanager
def _system_lock(folder: Folder) -> Iterator[None]:
    """The system drops this lock when its holder dies."""
    lock = filelock.FileLock(Path(folder.path, LOCK_FILE), blocking=False)
    try:
        Path(folder.path).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise FolderInUse(folder) from None
    except OSError as error:
        raise InputError(f"cannot write to {folder.location}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Object stores have no locks, so the holder keeps rewriting a file. No two clocks need agree."""

    def current() -> bytes | None:
        return folder.read_bytes(LOCK_FILE) if folder.has(LOCK_FILE) else None

    def renew() -> bytes:
        folder.write_bytes(LOCK_FILE, token := uuid.uuid4().bytes)
        return token

    def keep_renewing(stop: threading.Event) -> None:
        while not stop.wait(BEAT):
            with contextlib.suppress(OSError):
                renew()

    found = current()
    for _ in range(MISSED_BEATS if found else 0):
        time.sleep(BEAT)
        if current() != found:
            raise FolderInUse(folder)
    own = renew()
    time.sleep(BEAT)  # of commands that start together, the last to write wins
    if current() != own:
        raise FolderInUse(folder)
    try:
        with parallel.in_background(keep_renewing):
            yield
    finally:
        folder.delete(LOCK_FILE)
