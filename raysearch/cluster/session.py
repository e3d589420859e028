"""Joining a Ray cluster, or starting a private one that talks on loopback only."""

import contextlib
import logging
import os
import secrets
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # an actor that asks for no GPU sees none
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # also how long an epoch's report blocks
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps every port on loopback, on Linux too
    "RAY_worker_niceness": "0",
}
_PASSED_ON = ("KERAS_BACKEND", "RAYSEARCH_CACHE")


def cluster_address() -> str | None:
    """The cluster that RAY_ADDRESS names, as it does inside a job. An http address is the jobs API's."""
    address = os.environ.get("RAY_ADDRESS", "")
    return None if address in ("", "local") or address.startswith("http") else address


@contextlib.contextmanager
def connect() -> Iterator[None]:
    """Ray, for the duration of the block. A session that the caller already opened is used as it is."""
    address = cluster_address()
    for key, value in (_ALWAYS | ({} if address else _EMBEDDED)).items():
        os.environ.setdefault(key, value)
    if not address:
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():
        yield
        return
    variables = {key: os.environ[key] for key in (*_ALWAYS, *_PASSED_ON) if key in os.environ}
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        on_terminate = signal.getsignal(signal.SIGTERM)
        if address:
            ray.init(address, runtime_env={"env_vars": _unless_job_sets(variables)}, **quiet)
        else:
            variables["HOME"] = str(Path.home())
            with _home(stack.enter_context(tempfile.TemporaryDirectory(prefix="raysearch-"))):
                ray.init("local", include_dashboard=False, runtime_env={"env_vars": variables}, **quiet)
        signal.signal(signal.SIGTERM, on_terminate)  # Ray installs its own, which skips our clean-up
        for name in ("ray.train", "ray.tune"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        yield


def _unless_job_sets(variables: dict[str, str]) -> dict[str, str]:
    """Ray refuses a variable that both the submitted job and the driver define."""
    job = os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "")
    return {key: value for key, value in variables.items() if f'"{key}"' not in job}


@contextlib.contextmanager
def _home(private: str) -> Iterator[None]:
    """A head asks cloud metadata servers who hosts it, unless its home holds this file."""
    Path(private, "ray_bootstrap_config.yaml").write_text("{}")
    real, os.environ["HOME"] = str(Path.home()), private
    try:
        yield
    finally:
        os.environ["HOME"] = real
