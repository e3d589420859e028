"""Opening a finished run."""

import functools
from collections.abc import Callable
from typing import Any

from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import functions, networks
from raysearch.models.base import Detector
from raysearch.records import locations
from raysearch.records.folder import EVALUATION_FILE, RunFolder
from raysearch.runs.settings import RunSettings

JOB = "train"


def load(run: locations.Place, model: str | Callable[..., Any] | None = None) -> Detector:
    """The trained model of a run folder, with the threshold that its evaluation measured.

    `model` names your own network's function again. It is needed only if the network has layers of your own.
    """
    folder = locations.locate(run)
    name_again(folder, model)
    return loader(folder)()


def name_again(folder: Folder, model: str | Callable[..., Any] | None) -> None:
    """Let this process use the code of the function that built the run's network."""
    if model is None:
        return
    label = settings_of(folder).model.label
    if not functions.is_function(label):
        raise InputError(f"{folder.location} holds the {label} model, which needs no --model")
    functions.declare(model, label)  # it may have moved, from a notebook to a module, say


def loader(folder: Folder) -> Callable[[], Detector]:
    """What gives a worker the run's model. It carries the user's function along, if that was named."""
    settings = trained_settings(folder)
    threshold = evaluation(folder)["threshold"] if is_evaluated(folder) else None
    return functools.partial(_load, settings, Folder(folder), threshold)


def _load(settings: RunSettings, folder: Folder, threshold: float | None) -> Detector:
    networks.import_keras()
    model = settings.model.detector(settings.case, settings.model.load_for(settings.case, folder))
    if threshold is not None:
        model.threshold = threshold
    return model


def settings_of(folder: Folder) -> RunSettings:
    return RunSettings.parse(RunFolder.at(folder).settings(JOB))


def trained_settings(folder: Folder) -> RunSettings:
    """The settings of a run whose model is the one that its training left."""
    settings = settings_of(folder)
    if not RunFolder.at(folder).is_finished(networks.MODEL_FILE):
        raise InputError(f"training in {folder.location} has not finished: repeat its command to resume it")
    return settings


def model_sha256(folder: Folder) -> str:
    return RunFolder.at(folder).sha256(networks.MODEL_FILE)


def for_results(folder: Folder) -> RunFolder:
    """The run's folder, for files that follow from its settings and its present model."""
    return RunFolder.at(folder).for_job(JOB).depending_on(model_sha256(folder))


def is_evaluated(folder: Folder) -> bool:
    """Whether evaluation.json belongs to the present model. Format 1 does not record that, and is believed."""
    run = RunFolder.at(folder)
    if not (run.is_finished(networks.MODEL_FILE) and run.is_finished(EVALUATION_FILE)):
        return False
    files = run.record()["files"]
    unrecorded = not (files[EVALUATION_FILE]["made_from"] or files[networks.MODEL_FILE]["made_from"])
    return unrecorded or for_results(run).is_current(EVALUATION_FILE)


def evaluation(folder: Folder) -> dict[str, Any]:
    if not is_evaluated(folder):
        raise InputError(f"{folder.location} has not been evaluated: run `raysearch evaluate` on it")
    return folder.read_json(EVALUATION_FILE)
