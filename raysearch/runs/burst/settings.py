"""The presets of the burst study, and the settings of a finished one."""

from collections.abc import Mapping
from typing import Any

from raysearch import layers
from raysearch.burst.settings import BurstSettings
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.records.folder import RunFolder


def _training(epochs: int, steps: int, batch: int, rate: float, **more: Any) -> dict[str, Any]:
    sizes = {"epochs": epochs, "patience": epochs, "steps_per_epoch": steps, "batch_size": batch}
    return sizes | {"learning_rate": rate, "precision": "float32"} | more


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "gan_training": _training(500, 195, 512, 2e-4, beta_1=0.5, decay_fraction=0),
        "cnn_training": _training(100, 80, 1000, 1e-3, beta_1=0.5, decay_fraction=0),
        "coherent_training": _training(20, 500, 1000, 1e-2, decay_fraction=1, validation_examples=100_000),
    },
    "laptop": {
        "gan": {"architecture": "dense", "latent": 25, "width": 192},
        "gan_training": _training(12, 2000, 128, 1e-3, beta_1=0.5, decay_fraction=1),
        "cnn_training": _training(15, 320, 250, 1e-3, beta_1=0.5, decay_fraction=0, patience=3),
        "coherent_training": _training(4, 200, 250, 1e-2, decay_fraction=1, validation_examples=20_000),
    },
}


def resolve(*given: Mapping[str, Any]) -> BurstSettings:
    """Checked settings from layers such as {"preset": "paper", "gan.width": 64} over the preset's."""
    return layers.resolve_preset(BurstSettings, PRESETS.__getitem__, layers.merge(*map(layers.nest, given)))


def of_trained(run: Folder, network: str) -> BurstSettings:
    """The settings of a burst run in which `network` has finished training."""
    folder = RunFolder.at(run)
    values = folder.settings("burst train")
    if not folder.is_finished(f"{network}/{MODEL_FILE}"):
        raise InputError(f"{run.location} has no trained {network} network yet: repeat its command to resume it")
    return BurstSettings.parse(values)
