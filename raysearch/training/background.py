"""Writing beside the training, so that a slow store never holds up a step."""

import threading
from collections.abc import Callable
from typing import Self


class LatestWriter:
    """Runs writes in a thread, one at a time. A write that has not begun gives way to a newer one.

    Leaving the block waits for the last. A write's error is raised by the next `check`, `submit` or exit.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: Callable[[], None] | None = None
        self._closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join()
        if kind is None:
            self.check()

    def submit(self, write: Callable[[], None]) -> None:
        self.check()
        with self._changed:
            self._waiting = write
            self._changed.notify()

    def check(self) -> None:
        if self._error:
            raise self._error

    def _work(self) -> None:
        while write := self._next():
            try:
                write()
            except Exception as error:
                self._error = error
                return
            del write  # it may hold a whole checkpoint

    def _next(self) -> Callable[[], None] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            write, self._waiting = self._waiting, None
            return write
