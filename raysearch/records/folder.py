"""Output folders: where they go, who may write to them, and which settings they belong to."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from raysearch import layers
from raysearch.errors import InputError
from raysearch.formats import yaml_files
from raysearch.formats.folder import Folder
from raysearch.records import locks
from raysearch.schema import Settings

FORMAT_VERSION = 1
SETTINGS_FILE = "settings.yaml"
ABOUT_FILE = "run.json"
EVALUATION_FILE = "evaluation.json"
_PACKAGES = ("raysearch", "ray", "keras", "tensorflow", "jax", "numpy", "scipy", "numba", "lalsuite")


def durable_directory() -> Path:
    """The current directory, unless that is the copy that Ray makes for a job and later deletes."""
    here = Path.cwd()
    return Path.home() / "raysearch" if "runtime_resources" in here.parts else here


def locate(place: str) -> Folder:
    """The folder at a path or URI that the user typed."""
    return Folder(place if "://" in place else durable_directory() / Path(place).expanduser())


def storage_root() -> Folder:
    return locate(os.environ.get("RAYSEARCH_STORAGE") or "runs")


def output(place: str | None, label: str) -> Folder:
    """The folder that the user chose, or else a new one under the storage root."""
    if place:
        return locate(place)
    safe = "".join(letter if letter.isalnum() else "-" for letter in label)[:60]
    return storage_root() / f"{safe}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


@contextlib.contextmanager
def claim(folder: Folder, settings: Settings, name: str = SETTINGS_FILE) -> Iterator[None]:
    """Hold `folder` for a job: start it, or resume it if it was started with the same settings."""
    with locks.hold(folder):
        record(folder, settings, name)
        yield


def record(folder: Folder, settings: Settings, name: str = SETTINGS_FILE) -> None:
    """Store `settings`, or check that they are the ones stored."""
    if not folder.has(ABOUT_FILE):
        if folder.has(name):
            raise InputError(f"{folder.location} is not a run folder, yet has a {name}: choose another --out")
        folder.write_json(ABOUT_FILE, {"format": FORMAT_VERSION, "versions": _versions()})
    values = settings.model_dump(mode="json")
    if not folder.has(name):
        folder.write_bytes(name, yaml_files.dump(values))
        return
    before, now = layers.flatten(read_settings(folder, name)), layers.flatten(values)
    # A setting that is newer than the folder counts as unchanged while it has its default.
    chosen = layers.flatten(settings.model_dump(mode="json", exclude_defaults=True))
    changed = [key for key in {**before, **chosen} if before.get(key) != now.get(key)]
    if changed:
        listed = [f"{key} was {before.get(key)!s:.60}, is now {now.get(key)!s:.60}" for key in changed[:8]]
        raise InputError(f"{folder.location} holds work with other settings: {'; '.join(listed)}. Choose another --out")


def read_settings(folder: Folder, name: str = SETTINGS_FILE) -> dict[str, Any]:
    if not folder.has(ABOUT_FILE):
        raise InputError(f"{folder.location} is not a run folder: it has no {ABOUT_FILE}")
    version = folder.read_json(ABOUT_FILE).get("format")
    if version != FORMAT_VERSION:
        raise InputError(
            f"{folder.location} has format version {version}, and this raysearch reads up to "
            f"{FORMAT_VERSION}: upgrade raysearch"
        )
    return yaml_files.parse_mapping(folder.read_bytes(name), f"{folder.location}/{name}")


def _versions() -> dict[str, str]:
    versions = {"python": sys.version.split()[0]}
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
