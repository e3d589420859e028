"""A run folder, whose run.json records each job's settings and inputs, and each file that a job wrote."""

from collections.abc import Callable
from typing import Any

from raysearch import fingerprints, parallel
from raysearch.errors import InputError
from raysearch.formats import yaml_files
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.records import format_1
from raysearch.training.checkpoint import CHECKPOINT_FILE
from raysearch.training.loop import HISTORY_FILE
from raysearch.training.task import Task
from raysearch.version import __version__

FORMAT_VERSION = 2
RECORD_FILE = "run.json"
EVALUATION_FILE = "evaluation.json"
SHARDS = "shards"

Record = dict[str, Any]
"""What run.json holds: `format`, `versions`, `jobs` and `files`.

A job has `settings`, `inputs` and the fingerprint of both, `made_from`. A file has `made_from`, its `sha256`, and
that of the content which it `replaces`. The record is written first, so either content may be found. A trainer's
files have no `sha256` until it has finished.
"""


class RunFolder(Folder):
    """Records each write, and replaces only what it wrote itself. Subfolders and pickles are plain `Folder`s."""

    made_from = ""
    """The fingerprint of all that the files being written depend on."""

    def __init__(self, location: Any, *, tracked: bool = True) -> None:
        super().__init__(location)
        self.tracked = tracked  # whether jobs in it are mirrored to MLflow

    @classmethod
    def at(cls, folder: Folder) -> RunFolder:
        return folder if isinstance(folder, RunFolder) else cls(folder)

    def for_job(self, job: str) -> RunFolder:
        """This folder, for files that follow from the settings and inputs recorded for `job`."""
        return self._making_from(self._job_record(job)["made_from"])

    def depending_on(self, *more: Any) -> RunFolder:
        """This folder, for files that also follow from `more`, such as the sha256 of a network trained here."""
        return self._making_from(fingerprints.of([self.made_from, *more]))

    def _making_from(self, made_from: str) -> RunFolder:
        view = RunFolder(self, tracked=self.tracked)
        view.made_from = made_from
        return view

    @property
    def shards(self) -> parallel.Shards:
        """Where `parallel.stored_map` keeps its work. Another release may compute it otherwise."""
        return parallel.Shards(self / SHARDS, fingerprints.of([self.made_from, __version__]))

    def record(self) -> Record:
        if not self.has(RECORD_FILE):
            raise InputError(f"{self.location} is not a run folder: it has no {RECORD_FILE}")
        record = self.read_json(RECORD_FILE)
        version = record.get("format") if isinstance(record, dict) else None
        if version == 1:
            return record | format_1.jobs_and_files(self) | {"format": FORMAT_VERSION}
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{self.location} has format version {version}, and this raysearch reads up to "
                f"{FORMAT_VERSION}: upgrade raysearch"
            )
        if version != FORMAT_VERSION or not {"versions", "jobs", "files"} <= record.keys():
            raise InputError(f"{self.location}/{RECORD_FILE} was not written by raysearch")
        if outside := [name for name in record["files"] if name.startswith("/") or ".." in name.split("/")]:
            raise InputError(f"{self.location}/{RECORD_FILE} lists {outside[0]}, which is not in the folder")
        return record

    def write_record(self, record: Record) -> None:
        for name, entry in record["files"].items():
            if entry["sha256"] == format_1.UNRECORDED:
                entry["sha256"] = self.sha256(name)
        Folder(self).write_json(RECORD_FILE, record)

    @property
    def job(self) -> str:
        """The command that started the folder, such as "train"."""
        if not (jobs := self.record()["jobs"]):
            raise InputError(f"{self.location} holds no settings")
        return next(iter(jobs))

    def settings(self, job: str | None = None) -> dict[str, Any]:
        """Those of `job`, by default of the one that started the folder."""
        return self._job_record(job or self.job)["settings"]

    def inputs(self, job: str) -> dict[str, Any]:
        return self._job_record(job)["inputs"]

    def _job_record(self, job: str) -> dict[str, Any]:
        if job not in (jobs := self.record()["jobs"]):
            raise InputError(f"{self.location} was not made by `raysearch {job}`")
        return jobs[job]

    def sha256(self, name: str) -> str:
        return fingerprints.of_bytes(self.read_bytes(name))

    def write_bytes(self, name: str, content: bytes | memoryview) -> None:
        self.check_own(name)
        replaces = self.sha256(name) if self.has(name) else None
        self._note({name: {"sha256": fingerprints.of_bytes(content), "replaces": replaces}})
        super().write_bytes(name, content)

    def write_yaml(self, name: str, values: Any) -> None:
        self.write_bytes(name, yaml_files.dump(values))

    def is_current(self, name: str) -> bool:
        """Whether the file is there, untouched, and made from the present settings and inputs."""
        entry = self.record()["files"].get(name)
        if entry is None or entry["made_from"] != self.made_from or not self.has(name):
            return False
        return entry["sha256"] in (format_1.UNRECORDED, self.sha256(name))

    def is_finished(self, name: str) -> bool:
        """Whether a job has completed the file. Refuses one that has been changed since."""
        self.check_own(name)
        return self.has(name) and self.record()["files"][name]["sha256"] is not None

    def check_own(self, *names: str) -> None:
        """Refuse if any of these files is there, and is not as a job left it."""
        files = self.record()["files"]
        for name in filter(self.has, names):
            if name not in files:
                raise InputError(f"{self.location}/{name} is not this run's: move it away, or choose another --out")
            written = files[name]["sha256"], files[name].get("replaces")
            if written[0] not in (None, format_1.UNRECORDED) and self.sha256(name) not in written:
                raise InputError(
                    f"{self.location}/{name} has changed since raysearch wrote it: put it back, or move it away "
                    "and repeat the command that made it"
                )

    def train(self, task: Task, trainer: Callable[[Task, Folder], None], stage: str = "") -> None:
        """Have `trainer` train or resume here, or in the subfolder `stage`, unless the network is finished."""
        names = [f"{stage}/{name}".lstrip("/") for name in (MODEL_FILE, HISTORY_FILE, CHECKPOINT_FILE)]
        model, history, _ = names
        self.check_own(*names)
        files = self.record()["files"]
        for name in filter(self.has, names):
            if files[name]["made_from"] not in (None, self.made_from):
                raise InputError(f"{self.location}/{name} was trained from other inputs: choose another --out")
        if self.is_finished(model):
            return
        self.delete(model)  # its job was killed before recording it; the checkpoint gives it again
        self._note({name: {"sha256": None} for name in names})
        task.made_from = self.made_from
        try:
            trainer(task, self / stage if stage else Folder(self))
        finally:
            if self.has(model):
                self._note({name: {"sha256": self.sha256(name)} for name in (model, history) if self.has(name)})
            else:
                self._forget(model)

    def _note(self, entries: dict[str, dict[str, Any]]) -> None:
        record = self.record()
        record["files"] |= {name: entry | {"made_from": self.made_from} for name, entry in entries.items()}
        self.write_record(record)

    def _forget(self, name: str) -> None:
        record = self.record()
        del record["files"][name]
        self.write_record(record)
