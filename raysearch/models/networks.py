"""Running, saving and loading Keras networks."""

import importlib.util
import logging
import math
import os
import tempfile
import threading
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from raysearch import imports
from raysearch.errors import InputError
from raysearch.formats.folder import Folder

MODEL_FILE = "model.keras"
TENSORFLOW_DEFAULTS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",  # oneDNN's convolution gradients are 2 to 4 times slower for these networks
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # a driver that only imports TensorFlow must not fill the card
}
FEEDING_THREADS = 8  # that prepare a GPU's inputs; one alone would leave it idle most of the time
_PREDICTING = threading.Lock()  # Keras's JAX back end cannot predict from two threads at once


def import_keras() -> Any:
    """Keras, with our defaults for TensorFlow where the user has set none."""
    for key, value in TENSORFLOW_DEFAULTS.items():
        os.environ.setdefault(key, value)
    keras = imports.large("keras")
    # TensorFlow mistakes several networks in one process for needless retracing.
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return keras


def has_gpu() -> bool:
    return any("gpu" in device.lower() for device in import_keras().distribution.list_devices())


def check_backend(name: str) -> None:
    """For the `backend` of the cascade or of a search."""
    if name == "jax" and not importlib.util.find_spec("jax"):
        raise InputError("backend=jax needs JAX: install `jax[cuda13]` for an NVIDIA card")


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of tensors under XLA. Its result stays on the device."""
    if import_keras().backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, jit_compile=True)


def batch_size(shape: tuple[int, ...]) -> int:
    """How many inputs of `shape` to score at once: what suits a CPU's cache, or fills a GPU."""
    values = math.prod(shape)
    return 2 ** max(0, round(25 - math.log2(values))) if has_gpu() else max(1, 2**19 // values)


def to_device(values: np.ndarray) -> Any:
    return import_keras().ops.convert_to_tensor(values)


def pad(values: Any, axis: int, length: int) -> Any:
    """An array, or a tensor on the device, with zeros added along `axis` up to `length`."""
    if values.shape[axis] == length:
        return values
    widths = [(0, length - size if index == axis else 0) for index, size in enumerate(values.shape)]
    return np.pad(values, widths) if isinstance(values, np.ndarray) else import_keras().ops.pad(values, widths)


def predict(network: Any, inputs: Any, batch: int, sizes: int = 8) -> np.ndarray:
    """The network's output for `inputs`, an array or a tensor, at most `batch` at a time.

    A short batch is padded to one of about so many `sizes`, so that few shapes are ever compiled.
    """
    outputs = []
    for start in range(0, len(inputs), batch):
        part = inputs[start : start + batch]
        count = len(part)
        part = pad(part, 0, min(batch, count + -count % max(1, batch // sizes)))
        with _PREDICTING:
            outputs.append(network.predict_on_batch(part)[:count])
    return np.concatenate(outputs)


def to_bytes(network: Any) -> bytes:
    """The content of a .keras file."""
    with tempfile.TemporaryDirectory() as scratch:
        network.save(path := Path(scratch, MODEL_FILE))
        return path.read_bytes()


def from_bytes(content: bytes, own_objects: Mapping[str, Any] | None = None) -> Any:
    """The network of a .keras file. Safe mode keeps a stranger's file from running code."""
    keras = import_keras()
    from raysearch.models import line_odds, spectra  # noqa: F401 (they register their layers with Keras)

    with tempfile.TemporaryDirectory() as scratch:
        (path := Path(scratch, MODEL_FILE)).write_bytes(content)
        return keras.saving.load_model(path, own_objects, compile=False, safe_mode=True)


def load(folder: Folder, jit_compile: bool | str = "auto", own_objects: Mapping[str, Any] | None = None) -> Any:
    """The network that training left in `folder`. Layers that are not Keras's must be registered or `own_objects`."""
    content = folder.read_bytes(MODEL_FILE)
    try:
        network = from_bytes(content, own_objects)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot load {folder.location}/{MODEL_FILE}: {error!s:.300}") from error
    network.compile(optimizer=None, jit_compile=jit_compile)
    return network
