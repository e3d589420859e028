"""Joining a Ray cluster, or starting a private one that talks on loopback only."""

import contextlib
import logging
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from raysearch import imports
from raysearch.errors import InputError
from raysearch.models.networks import TENSORFLOW_DEFAULTS

RAY_VERSIONS = SpecifierSet(">=2.61,<2.62")  # as in pyproject.toml, which a submitted job does not install
ANSWER_SECONDS = 20  # for a head to answer; Ray itself would keep trying for many minutes
DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # an actor that asks for no GPU sees none
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # removing it would also remove the caller's handler of SIGTERM
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # also how long an epoch's report blocks
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # an actor whose notices the loop does not read
    "RAY_AIR_NEW_OUTPUT": "0",  # only the older console output can be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a resumed trial may have no epoch left
    **TENSORFLOW_DEFAULTS,
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # keeps every port on loopback, on Linux too
_PRIVATE_DEFAULTS = {
    "RAY_worker_niceness": "0",
    "RAY_prestart_worker_first_driver": "0",  # they would lack our environment, and idle
    # Ray warns of four times so many workers. With its default, the number of cores, a laptop's sweep has them.
    "RAY_worker_maximum_startup_concurrency": str(max(16, os.cpu_count() or 1)),
}
_QUIET = {"configure_logging": False, "log_to_driver": False}
_PASSED_ON = ("KERAS_BACKEND", "RAYSEARCH_CACHE")

_changed = threading.Condition()  # guards the next two; a process has one Ray for all its threads
_users: list[threading.Thread] = []
_private = False


def use_defaults() -> None:
    for key, value in DEFAULTS.items():
        os.environ.setdefault(key, value)


def worker_environment() -> dict[str, Any]:
    """The runtime environment of our actors. Each is given it, since the caller may have started Ray."""
    return {"env_vars": {key: os.environ[key] for key in (*DEFAULTS, *_PASSED_ON) if key in os.environ}}


def is_private() -> bool:
    """Whether the running Ray is one that we started, which no other node can join."""
    return _private


def would_start() -> bool:
    """Whether `connect` would start a private Ray: none is running, and no cluster is named."""
    return not _cluster_address() and not ("ray" in sys.modules and sys.modules["ray"].is_initialized())


@contextlib.contextmanager
def connect() -> Iterator[None]:
    """Ray, for the duration of the block. A session that is already open is used as it is, and left open."""
    use_defaults()
    import ray

    if not RAY_VERSIONS.contains(ray.__version__, prereleases=True):
        raise InputError(f"raysearch needs Ray {RAY_VERSIONS} on every node, and this one has Ray {ray.__version__}")
    this, session = threading.current_thread(), contextlib.ExitStack()
    with _changed:
        if opens := not ray.is_initialized():
            session.enter_context(_opened())
        _users.append(this)
    try:
        yield
    finally:
        with _changed, session:
            _users.remove(this)
            _changed.notify_all()
            # Ray's processes end with the thread that started them, so it stays for the other threads' jobs.
            _changed.wait_for(lambda: not opens or all(user is this for user in _users))


@contextlib.contextmanager
def log_level(level: int, *names: str) -> Iterator[None]:
    """Set the level of some loggers for the duration of the block."""
    with contextlib.ExitStack() as restore:
        for logger in map(logging.getLogger, names):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


@contextlib.contextmanager
def handler_kept(number: signal.Signals) -> Iterator[None]:
    """After the block, put back the caller's handler of a signal. Ray sets its own, and leaves them behind."""
    handler = signal.getsignal(number)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)


@contextlib.contextmanager
def _opened() -> Iterator[None]:
    import ray

    address = _cluster_address()
    with contextlib.ExitStack() as stack:
        stack.enter_context(handler_kept(signal.SIGTERM))
        stack.enter_context(log_level(logging.ERROR, "ray"))
        home = stack.enter_context(_on_loopback()) if not address else None
        stack.callback(ray.shutdown)
        with handler_kept(signal.SIGTERM):  # Ray's would skip our clean-up
            if home:
                _start(home)
            else:
                _join(address)
        yield


def _cluster_address() -> str:
    """Empty if we are to start our own Ray."""
    address = os.environ.get("RAY_ADDRESS", "").strip()
    return "" if address == "local" else address


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={address} names the jobs API or Ray Client, where a command cannot run. Send it with "
            "`ray job submit`, give the head's HOST:PORT on one of the cluster's nodes, or set RAY_ADDRESS=local"
        )
    if address != "auto" and not _answers(address):
        raise InputError(
            f"no Ray head answers at RAY_ADDRESS={address}. Give the HOST:PORT that `ray start --head` printed, "
            "or set RAY_ADDRESS=local"
        )
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:  # version, token, ...
        raise InputError(f"cannot join the Ray cluster at RAY_ADDRESS={address}: {error}") from None


def _answers(address: str) -> bool:
    """Whether a gRPC server is there. One that needs Ray's certificates is left for Ray to try."""
    import grpc

    if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
        return True
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            grpc.channel_ready_future(channel).result(ANSWER_SECONDS)
        except grpc.FutureTimeoutError:
            return False
    return True


@contextlib.contextmanager
def _on_loopback() -> Iterator[str]:
    """Confine a Ray that starts in the block. Gives the home folder for its head."""
    global _private
    from ray._private import ray_constants

    with _environment(_PRIVATE_DEFAULTS | dict(os.environ) | LOOPBACK), tempfile.TemporaryDirectory() as home:
        # A head asks cloud metadata servers who hosts it, unless its home holds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        multi_node = ray_constants.ENABLE_RAY_CLUSTER  # Ray read LOOPBACK's variable when it was imported
        ray_constants.ENABLE_RAY_CLUSTER, _private = False, True
        try:
            yield home
        finally:
            ray_constants.ENABLE_RAY_CLUSTER, _private = multi_node, False


def _start(home: str) -> None:
    import ray

    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # stays, as Ray reads it once a process
    # Workers find the modules that this process finds, such as that of a user's network.
    variables = {"HOME": str(Path.home()), "PYTHONPATH": os.pathsep.join(str(Path(p).absolute()) for p in sys.path)}
    workers = {
        "env_vars": worker_environment()["env_vars"] | variables,
        "worker_process_setup_hook": imports.collect_rarely,
    }
    with _environment({"HOME": home}):
        ray.init("local", include_dashboard=False, runtime_env=workers, **_QUIET)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set variables for the duration of the block."""
    before = {key: os.environ.get(key) for key, value in variables.items() if os.environ.get(key) != value}
    os.environ.update(variables)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                del os.environ[key]
            else:
                os.environ[key] = value
