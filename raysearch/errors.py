"""Errors that the command prints as one message, without a traceback."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause."""


class RunError(RuntimeError):
    """A job that started but cannot go on. The message names the cause."""


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C be a `KeyboardInterrupt` also where compiled code, such as Numba's, wraps it in another error."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__ or cause.__context__
        if cause:
            raise KeyboardInterrupt from None
        raise
