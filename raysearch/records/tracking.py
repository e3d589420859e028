"""MLflow as a mirror of the run folder.

The folder is the record, and a second process copies what is new in it. So a slow or absent server
never holds up a job, and nothing is lost: repeating the command sends whatever is missing.
"""

import contextlib
import itertools
import json
import logging
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from raysearch import fingerprints, imports, layers
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.records import locations
from raysearch.records.folder import EVALUATION_FILE, RECORD_FILE, RunFolder
from raysearch.training.loop import HISTORY_FILE

log = logging.getLogger(__name__)

STATE_FILE = ".mlflow.json"
EXPERIMENT = "raysearch"
_ARTIFACTS = (
    MODEL_FILE,
    ".html",
    ".png",
    ".yaml",
    ".fits",
    "trials.parquet",
    "candidates.parquet",
    "upper_limits.parquet",
    "triggers.parquet",
    "vetoed.parquet",
    "efficiency.parquet",
    "parameters.parquet",
    "search.json",
    "evaluation.json",
)
_INTERVAL = 15.0  # s
_FOLLOWER = f"import json, sys; sys.path = json.loads(sys.argv[1]); import {__name__} as m; m.follow(*sys.argv[2:])"
MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def embedded_store() -> Path:
    return locations.durable_directory() / "runs" / "mlflow.db"


def where_to_look() -> str:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return "MLflow: see the server at $MLFLOW_TRACKING_URI"
    return f"MLflow: mlflow ui --backend-store-uri sqlite:///{embedded_store()}"


@contextlib.contextmanager
def mirror(folder: RunFolder) -> Iterator[None]:
    """Keep an MLflow run up to date with the files that `folder` records. A sweep's trials become its children."""
    if not folder.tracked:
        yield
        return
    for key, value in MLFLOW_DEFAULTS.items():
        os.environ.setdefault(key, value)
    # Not a thread: MLflow takes seconds to import, and two threads that import at once can trip each other.
    # The follower also sends the results, to spare this process that import, unless it has been made anyway.
    delegated = "mlflow" not in sys.modules
    follower = subprocess.Popen(
        [sys.executable, "-c", _FOLLOWER, json.dumps(sys.path), str(folder), *["eager"] * delegated],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C must not cut a transfer short
    )
    status, refused = "FAILED", False
    try:
        yield
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    except InputError:
        refused = True
        raise
    finally:
        is_run = not refused or folder.has(STATE_FILE)  # a refusal starts none
        follower.communicate(status.encode() if is_run and delegated else b"")
        try:
            if is_run and (follower.returncode or not delegated):
                _Tracker().sync(folder, status)
        except Exception as error:
            log.warning("MLflow was not updated (%.200s). Repeat the command to send what is missing.", error)


def follow(location: str, eager: str = "") -> None:
    """Send what is new every few seconds, until the job closes this process's input or dies.

    If the job wrote its final status there, send the results too. An `eager` follower gets ready for that at once.
    """
    imports.collect_rarely()
    tracker = _Tracker()
    if eager:
        with contextlib.suppress(Exception):  # here and below: the job's own last attempt reports what still fails
            tracker.connect()
    while not select.select([sys.stdin], [], [], _INTERVAL)[0]:
        with contextlib.suppress(Exception):
            tracker.sync(RunFolder(location), "RUNNING")
    if status := sys.stdin.read():
        tracker.sync(RunFolder(location), status)


class _Tracker:
    def __init__(self) -> None:
        self._client: Any = None
        self._experiment = ""
        self._settled: set[str] = set()

    def connect(self) -> None:
        mlflow = imports.large("mlflow")
        server, store = os.environ.get("MLFLOW_TRACKING_URI"), embedded_store()
        wanted = os.environ.get("MLFLOW_EXPERIMENT_NAME", EXPERIMENT)
        # Two processes that create the same database at once would both fail.
        with contextlib.nullcontext() if server else filelock.FileLock(f"{store}.lock"):
            client = mlflow.MlflowClient(server or f"sqlite:///{store}")
            # A deleted experiment keeps its name but takes no runs, so the next number follows it.
            for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2))):
                known = client.get_experiment_by_name(name)
                if known is None or known.lifecycle_stage == "active":
                    break
            artifacts = None if server else str(store.with_name("mlflow-artifacts"))
            self._experiment = known.experiment_id if known else client.create_experiment(name, artifacts)
        self._client = client

    def sync(self, folder: RunFolder, status: str, parent: str | None = None) -> None:
        if self._client is None:
            self.connect()
        state = self._open(folder, parent)
        try:
            self._send_histories(folder, state)
            if status != "RUNNING":
                self._send_results(folder, state)
        finally:
            Folder(folder).write_json(STATE_FILE, state)
        for name in (folder / "trials").names() if folder.job == "sweep" else ():
            trial = RunFolder(folder / "trials" / name)
            if name not in self._settled and trial.has(RECORD_FILE):
                outcome = trial.read_json("outcome.json")["status"] if trial.has("outcome.json") else None
                own = {None: status, "failed": "FAILED"}.get(outcome, "FINISHED")
                self.sync(trial, own, state["run_id"])
                self._settled |= {name} if outcome else set()
        if status == "RUNNING":
            self._client.update_run(state["run_id"], status)
        else:
            self._client.set_terminated(state["run_id"], status)

    def _open(self, folder: RunFolder, parent: str | None) -> dict[str, Any]:
        """What has been sent so far. A new run starts if this store does not know the folder's."""
        from mlflow.entities import Param
        from mlflow.exceptions import MlflowException

        if folder.has(STATE_FILE):
            state = folder.read_json(STATE_FILE)
            try:
                if self._client.get_run(state["run_id"]).info.lifecycle_stage == "active":
                    return state
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
        tags = {f"version.{key}": value for key, value in folder.record()["versions"].items()}
        tags |= {"folder": folder.location} | ({"mlflow.parentRunId": parent} if parent else {})
        run_id = self._client.create_run(self._experiment, tags=tags, run_name=folder.name).info.run_id
        settings = layers.flatten(folder.settings())
        self._client.log_batch(run_id, params=[Param(key, str(value)[:500]) for key, value in settings.items()])
        state = {"run_id": run_id, "sent": {}}
        Folder(folder).write_json(STATE_FILE, state)
        return state

    def _log(self, state: dict[str, Any], values: list[tuple[str, Any, int]]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        self._client.log_batch(state["run_id"], [Metric(key, float(value), now, step) for key, value, step in values])

    def _send_histories(self, folder: RunFolder, state: dict[str, Any]) -> None:
        for key in _recorded(folder, HISTORY_FILE):
            history, prefix = folder.read_table(key), key.removesuffix(HISTORY_FILE)
            epochs = history.pop("epoch").tolist()
            del history["best"]
            rows = range(state["sent"].get(key, 0), len(epochs))
            self._log(state, [(prefix + name, history[name][row], epochs[row]) for row in rows for name in history])
            state["sent"][key] = len(epochs)

    def _send_results(self, folder: RunFolder, state: dict[str, Any]) -> None:
        entries = folder.record()["files"]
        for name in _recorded(folder, *_ARTIFACTS):
            written = entries[name]["sha256"]
            if state["sent"].get(name) == written:
                continue
            content = folder.read_bytes(name)
            if fingerprints.of_bytes(content) != written:  # someone else's by now
                continue
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch, Path(name).name)).write_bytes(content)
                self._client.log_artifact(state["run_id"], str(path), name.rpartition("/")[0] or None)
            if name == EVALUATION_FILE:
                numbers = json.loads(content).items()
                self._log(state, [(key, value, 0) for key, value in numbers if isinstance(value, int | float)])
            state["sent"][name] = written


def _recorded(folder: RunFolder, *endings: str) -> list[str]:
    """The files with these endings that jobs wrote."""
    return [name for name in folder.record()["files"] if name.endswith(endings) and folder.has(name)]
