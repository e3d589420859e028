"""The state of a training run, as one atomic file of plain arrays."""

import io
import json
import zipfile
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysearch.errors import InputError
from raysearch.formats.folder import Folder

CHECKPOINT_FILE = "checkpoint.npz"


@dataclass
class Record:
    """What has happened so far."""

    history: list[dict[str, float]] = field(default_factory=list)  # a row an epoch
    best_epoch: int = 0
    best_weights: list[np.ndarray] = field(default_factory=list)


def snapshot(model: Any, record: Record, made_from: str) -> dict[str, Any]:
    """The arrays of a checkpoint, which further training leaves unchanged."""
    arrays: dict[str, Any] = {f"state/{i}": variable.numpy() for i, variable in enumerate(_state(model))}
    arrays |= {f"best/{i}": weight for i, weight in enumerate(record.best_weights)}
    return arrays | {"record": json.dumps([record.history, record.best_epoch]), "made_from": made_from}


def save(folder: Folder, arrays: dict[str, Any]) -> None:
    stored = io.BytesIO()
    np.savez(stored, **arrays)
    folder.write_bytes(CHECKPOINT_FILE, stored.getbuffer())


def restore(folder: Folder, model: Any, passes_per_epoch: int, made_from: str) -> Record:
    """Put the folder's checkpoint, if it has one, into a compiled model and its optimiser."""
    if not folder.has(CHECKPOINT_FILE):
        return Record()
    try:
        arrays = np.load(io.BytesIO(folder.read_bytes(CHECKPOINT_FILE)), allow_pickle=False)
        if made_from and str(arrays.get("made_from", "")) not in ("", made_from):
            raise InputError(
                f"{folder.location}/{CHECKPOINT_FILE} belongs to another training: delete it, or choose another --out"
            )
        history, best_epoch = json.loads(str(arrays["record"]))
        for i, variable in enumerate(_state(model)):
            variable.assign(arrays[f"state/{i}"])
        best_weights = [arrays[f"best/{i}"] for i in range(len(model.weights))]
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise InputError(f"{folder.location}/{CHECKPOINT_FILE} is damaged: {error}") from error
    for variable in model.optimizer.variables:
        if variable.name == "iteration":  # counts micro-batches, whose number follows the worker count
            variable.assign(len(history) * passes_per_epoch)
    return Record(history, best_epoch, best_weights)


def _state(model: Any) -> list[Any]:
    """Weights, dropout's seeds and Adam's moments. Accumulated gradients are zero between steps."""
    return model.variables + [v for v in model.optimizer.variables if "gradient_accumulator" not in v.name]
