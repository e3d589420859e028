"""Who may write to a folder: a job takes an empty one, resumes its own, or extends the run that it studies."""

import contextlib
import importlib.metadata
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raysearch import errors, fingerprints, layers, parallel
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import locks, tracking
from raysearch.records.folder import FORMAT_VERSION, RECORD_FILE, SHARDS, RunFolder
from raysearch.schema import Settings
from raysearch.training.loop import STOP_FILE
from raysearch.version import __version__

_PACKAGES = ("ray", "keras", "tensorflow", "jax", "numpy", "scipy", "numba", "lalsuite")
_DIFFERENCES_SHOWN = 8


@dataclass(frozen=True)
class Claim:
    """All that a job's results depend on."""

    job: str  # its command, such as "burst scan"
    settings: Settings
    inputs: Mapping[str, Any] | None = field(default_factory=dict)
    """Fingerprints of the models and data that it reads. None accepts those that the folder records."""
    movable: Collection[str] = ()
    """Settings that only say where the inputs are, and so may change on resuming."""
    extends: bool = False
    """Whether it adds to another job's run."""
    writes: Collection[str] = ()
    """Names that a user's own files must not have in that run."""

    @property
    def settings_file(self) -> str:
        return "skymap.yaml" if self.job == "skymap" else "settings.yaml"


@contextlib.contextmanager
def hold(folder: Folder, claim: Claim) -> Iterator[RunFolder]:
    """The folder, locked and mirrored to MLflow. A job that fails before it has stored anything leaves no trace."""
    run = RunFolder.at(folder)
    _check_vacant(run, claim)
    with errors.interruptible(), _without_empty_folders(run), locks.hold(run):
        _check_vacant(run, claim)  # another command may have been quicker
        with _undone_on_failure(run, claim):
            run = begin(run, claim)
            with tracking.mirror(run):
                yield run


def begin(folder: Folder, claim: Claim) -> RunFolder:
    """Record a job or check that it is the one recorded, in a folder that is held or lies within one."""
    run = RunFolder.at(folder)
    if run.has(RECORD_FILE):
        record = run.record()
        run.check_own(*record["files"], *claim.writes)
    else:
        record = {"format": FORMAT_VERSION, "versions": _versions(), "jobs": {}, "files": {}}
        for leftover in (STOP_FILE, tracking.STATE_FILE):
            run.delete(leftover)
    settings, inputs = claim.settings.model_dump(mode="json"), dict(claim.inputs or {})
    if recorded := record["jobs"].get(claim.job):
        _check_unchanged(run, claim, recorded)
        recorded["settings"] = settings
    else:
        fixed = {key: value for key, value in settings.items() if key not in claim.movable}
        recorded = {"settings": settings, "inputs": inputs, "made_from": fingerprints.of([fixed, inputs])}
        record["jobs"][claim.job] = recorded
    run.write_record(record)
    run = run.for_job(claim.job)
    run.write_yaml(claim.settings_file, settings)
    return run


def _check_vacant(run: RunFolder, claim: Claim) -> None:
    if run.has(RECORD_FILE):
        jobs = run.record()["jobs"]
        if claim.job not in jobs and not claim.extends:
            raise InputError(f"{run.location} holds the results of `raysearch {run.job}`: choose another --out")
        return
    names = run.names()
    if SHARDS in names and all(map(parallel.is_shard, (run / SHARDS).files())):  # they say what made them
        names.remove(SHARDS)
    if names:
        raise InputError(
            f"{run.location} is neither empty nor a run folder (it holds {', '.join(names[:3])}): choose another --out"
        )


def _check_unchanged(run: RunFolder, claim: Claim, recorded: Mapping[str, Any]) -> None:
    def flat(values: Mapping[str, Any]) -> dict[str, Any]:
        return layers.flatten({key: value for key, value in values.items() if key not in claim.movable})

    before, now = flat(recorded["settings"]), flat(claim.settings.model_dump(mode="json"))
    # A setting that is newer than the folder counts as unchanged while it has its default.
    chosen = flat(claim.settings.model_dump(mode="json", exclude_defaults=True))
    if changed := [key for key in before | chosen if before.get(key) != now.get(key)]:
        listed = [f"{key} was {before.get(key)!s:.60}, is now {now.get(key)!s:.60}" for key in changed]
        raise InputError(
            f"{run.location} holds work with other settings: {'; '.join(listed[:_DIFFERENCES_SHOWN])}. "
            "Choose another --out"
        )
    before, now = recorded["inputs"], dict(recorded["inputs"] if claim.inputs is None else claim.inputs)
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        listed = [key.removesuffix("_sha256") for key in changed]
        raise InputError(f"{run.location} holds work on other inputs ({', '.join(listed)}): choose another --out")


@contextlib.contextmanager
def _undone_on_failure(run: RunFolder, claim: Claim) -> Iterator[None]:
    """So that the same folder can be used again with the settings put right."""
    record = run.read_bytes(RECORD_FILE) if run.has(RECORD_FILE) else None
    if record and claim.job in run.record()["jobs"]:
        yield
        return
    before = set(run.files())
    try:
        yield
    except Exception:
        added = set(run.files()) - before
        if {name for name in added if not Path(name).name.startswith(".")} <= {RECORD_FILE, claim.settings_file}:
            for name in added:
                run.delete(name)
            if record:
                Folder(run).write_bytes(RECORD_FILE, record)
        raise


@contextlib.contextmanager
def _without_empty_folders(run: RunFolder) -> Iterator[None]:
    """Afterwards, remove the lock and the directories that were made for a job which left no record."""
    made = [path for path in (Path(run.path), *Path(run.path).parents) if run.is_local and not path.exists()]
    try:
        yield
    except locks.FolderInUse:
        raise
    except Exception:
        if run.is_local and Path(run.path).is_dir() and not run.has(RECORD_FILE):
            with contextlib.suppress(OSError):  # a directory that is not empty stays
                run.delete(locks.LOCK_FILE)
                for path in [*sorted(Path(run.path).glob("*/**/"), reverse=True), *made] if made else ():
                    path.rmdir()
        raise


def _versions() -> dict[str, str]:
    versions = {"python": sys.version.split()[0], "raysearch": __version__}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            describe = ["git", "describe", "--always", "--dirty"]
            versions["commit"] = subprocess.check_output(
                describe, cwd=checkout, text=True, stderr=subprocess.DEVNULL
            ).strip()
    return versions
