"""Opening a finished run."""

import hashlib
import os
from typing import Any

from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.base import Detector
from raysearch.records import folder as run_folder
from raysearch.runs.settings import RunSettings


def load(run: str | os.PathLike[str] | Folder) -> Detector:
    """The detector of a run folder, with the threshold that its evaluation measured."""
    folder = Folder(run)
    settings = trained_settings(folder)
    networks.import_keras()
    detector = settings.model.detector(settings.case, settings.model.load(folder))
    if folder.has(run_folder.EVALUATION_FILE):
        detector.threshold = evaluation(folder)["threshold"]
    return detector


def settings_of(folder: Folder) -> RunSettings:
    values = run_folder.read_settings(folder)
    if not {"case", "model", "training"} <= values.keys():
        raise InputError(f"{folder.location} was not made by `raysearch train`")
    return RunSettings.parse(values)


def trained_settings(folder: Folder) -> RunSettings:
    settings = settings_of(folder)
    if not folder.has(networks.MODEL_FILE):
        raise InputError(f"training in {folder.location} has not finished: repeat its command to resume it")
    return settings


def model_sha256(folder: Folder) -> str:
    return hashlib.sha256(folder.read_bytes(networks.MODEL_FILE)).hexdigest()


def evaluation(folder: Folder) -> dict[str, Any]:
    if not folder.has(run_folder.EVALUATION_FILE):
        raise InputError(f"{folder.location} has not been evaluated: run `raysearch evaluate` on it")
    return folder.read_json(run_folder.EVALUATION_FILE)
