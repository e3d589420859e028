"""Errors that the command prints as one message, without a traceback."""


class InputError(ValueError):
    """A setting, file or array that cannot be used. The message names the cause."""


class RunError(RuntimeError):
    """A job that started but cannot go on. The message names the cause."""
