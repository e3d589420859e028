"""Folders of format 1, whose run.json lists neither jobs nor files, in the terms of today's."""

from typing import Any

from raysearch import fingerprints, layers
from raysearch.formats import yaml_files
from raysearch.formats.folder import Folder

UNRECORDED = "unrecorded"
"""In place of a file's sha256, until a job first writes to the folder."""

_TRAINED = ("model.keras", "history.parquet", "checkpoint.npz")
_BURST_NETWORKS = ("gan", "coherent", "cnn-vertex", "cnn-simplex", "cnn-uniform")
_SEARCH_TABLES = ("candidates.parquet", "sightings.parquet", "vetoed.parquet", "upper_limits.parquet")
_SKY_MAP = ("skymap.json", "skymap.parquet", "skymap.fits", "skymap.png")
_SKY_MAP_INPUTS = ("model_sha256", "case", "threshold")
# A key that only this job's settings.yaml has, the job, and what it wrote beside its report.
_JOBS = (
    ("training", "train", (*_TRAINED, "evaluation.json", "injections.parquet")),
    ("space", "sweep", ("trials.parquet", "best.yaml", "evaluation.json")),
    ("search", "search", (*_SEARCH_TABLES, "search.json")),
    (
        "gan_training",
        "burst train",
        (*(f"{network}/{name}" for network in _BURST_NETWORKS for name in _TRAINED), "quality.json", "evaluation.json"),
    ),
    ("slides", "burst scan", ("triggers.parquet",)),
    ("mode", "burst generate", ("waveforms.parquet", "waveforms.png")),
)


def jobs_and_files(folder: Folder) -> dict[str, Any]:
    """Only a sky map says which model made it. Other results can be read, but a job computes them again."""
    jobs: dict[str, Any] = {}
    made_from: dict[str, str | None] = {"report.html": None}
    settings = _as_they_ran(_read(folder, "settings.yaml"))
    for key, job, names in _JOBS:
        if key in settings:
            jobs[job] = _job(settings, {})
            made_from |= dict.fromkeys(("settings.yaml", *names))
    if settings := _read(folder, "skymap.yaml"):
        inputs = {key: settings.pop(key, None) for key in _SKY_MAP_INPUTS}
        jobs["skymap"] = _job(settings, inputs)
        made_from |= dict.fromkeys(("skymap.yaml", *_SKY_MAP), jobs["skymap"]["made_from"])
    files = {name: {"sha256": UNRECORDED, "made_from": made_from[name]} for name in filter(folder.has, made_from)}
    for name, entry in files.items():
        unfinished = name.endswith("history.parquet") and name.replace("history.parquet", "model.keras") not in files
        if unfinished or name.endswith("checkpoint.npz"):
            entry["sha256"] = None
    return {"jobs": jobs, "files": files}


def _as_they_ran(settings: dict[str, Any]) -> dict[str, Any]:
    """With the choices that format 1 did not have to state, since they were the only ones."""
    if "space" in settings:
        model = settings["run"].get("model", {})
        only = {"large-kernel": {"form": "paper"}, "cascade": {"edition": 1}}.get(model.get("name", "large-kernel"))
        return layers.merge(settings, {"run": {"model": only}}) if only else settings
    is_cascade = "training" in settings and settings["model"]["name"] == "cascade"
    return layers.merge(settings, {"model": {"edition": 1}}) if is_cascade else settings


def _job(settings: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    return {"settings": settings, "inputs": inputs, "made_from": fingerprints.of([settings, inputs])}


def _read(folder: Folder, name: str) -> dict[str, Any]:
    return yaml_files.parse_mapping(folder.read_bytes(name), f"{folder.location}/{name}") if folder.has(name) else {}
