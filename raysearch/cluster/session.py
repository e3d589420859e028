"""Joining a Ray cluster, or starting a private one that talks on loopback only."""

import contextlib
import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raysearch import imports
from raysearch.models.networks import TENSORFLOW_DEFAULTS

DEFAULTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # an actor that asks for no GPU sees none
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # also how long an epoch's report blocks
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # an actor whose notices the loop does not read
    "RAY_AIR_NEW_OUTPUT": "0",  # only the older console output can be silenced
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a resumed trial may have no epoch left
    **TENSORFLOW_DEFAULTS,
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # keeps every port on loopback, on Linux too
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
_PASSED_ON = ("KERAS_BACKEND", "RAYSEARCH_CACHE")


def cluster_address() -> str | None:
    """The cluster that RAY_ADDRESS names, as it does inside a job. An http address is the jobs API's."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") or address.startswith("http") else address


@contextlib.contextmanager
def connect() -> Iterator[None]:
    """Ray, for the duration of the block. A session that the caller already opened is used as it is."""
    for key, value in DEFAULTS.items():
        os.environ.setdefault(key, value)
    import ray

    if ray.is_initialized():
        yield
        return
    variables = {key: os.environ[key] for key in (*DEFAULTS, *_PASSED_ON) if key in os.environ}
    on_terminate = signal.getsignal(signal.SIGTERM)
    with tempfile.TemporaryDirectory(prefix="raysearch-") as private_home:
        try:
            if address := cluster_address():
                ray.init(address, runtime_env={"env_vars": _unless_job_sets(variables)}, **_QUIET)
            else:
                _start_embedded(private_home, variables)
            signal.signal(signal.SIGTERM, on_terminate)  # Ray installs its own, which skips our clean-up
            for name in ("ray.train", "ray.tune"):
                logging.getLogger(name).setLevel(logging.CRITICAL)
            yield
        finally:
            ray.shutdown()


def _start_embedded(private_home: str, variables: dict[str, str]) -> None:
    import ray
    from ray._private import ray_constants, worker

    os.environ.update(LOOPBACK)
    ray_constants.ENABLE_RAY_CLUSTER = False  # Ray read that variable on import, which may have come first
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("RAY_worker_niceness", "0")
    os.environ.setdefault("RAY_prestart_worker_first_driver", "0")  # they would lack our environment, and idle
    worker._worker_logs_enabled = False  # on two cores, the raylet warns of every few actors
    # A head asks cloud metadata servers who hosts it, unless its home holds this file.
    Path(private_home, "ray_bootstrap_config.yaml").write_text("{}")
    home, os.environ["HOME"] = str(Path.home()), private_home
    workers = {"env_vars": variables | {"HOME": home}, "worker_process_setup_hook": imports.collect_rarely}
    try:
        ray.init("local", include_dashboard=False, runtime_env=workers, **_QUIET)
    finally:
        os.environ["HOME"] = home


def _unless_job_sets(variables: dict[str, str]) -> dict[str, str]:
    """Ray refuses a variable that both the submitted job and the driver define."""
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
    return {key: value for key, value in variables.items() if f'"{key}"' not in job}
