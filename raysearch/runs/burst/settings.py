"""Settings and presets of the burst study."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from raysearch import layers
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.burst.settings import GanSettings
from raysearch.models.networks import MODEL_FILE
from raysearch.records.folder import RunFolder
from raysearch.schema import Preset, Settings
from raysearch.training.task import TrainingSettings

BLOCK = 1000  # examples that are made together
FALSE_ALARMS = 20  # fewest noise examples above a threshold


class QualitySettings(Settings):
    validation: int = Field(200, ge=5, le=10_000, description="waveforms a class, after every epoch")
    test: int = Field(1000, ge=5, le=100_000, description="waveforms a class, from the chosen epoch")


class ExampleCounts(Settings):
    """The size of each detection set; half are signals."""

    train: int = Field(80_000, ge=BLOCK, le=2_000_000, multiple_of=BLOCK)
    validation: int = Field(20_000, ge=BLOCK, le=1_000_000, multiple_of=BLOCK)
    test: int = Field(100_000, ge=BLOCK, le=10_000_000, multiple_of=BLOCK)


class BurstSettings(Settings):
    preset: Preset
    seed: NonNegativeInt = 0
    waveforms: int = Field(100_000, ge=BLOCK, le=2_000_000, multiple_of=BLOCK, description="for the GAN")
    gan: GanSettings = GanSettings()
    gan_training: TrainingSettings
    quality: QualitySettings = QualitySettings()
    examples: ExampleCounts = ExampleCounts()
    cnn_training: TrainingSettings
    coherent_waveforms: int = Field(15_000, ge=BLOCK, le=500_000, multiple_of=BLOCK, description="a set")
    coherent_snr: tuple[PositiveFloat, PositiveFloat] = Field((4, 10), description="of its training signals")
    coherent_training: TrainingSettings
    false_alarm: float = Field(1e-3, gt=0, le=0.5, description="probability for each example")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if 2 * self.examples.test * self.false_alarm < FALSE_ALARMS:  # four sets, each half noise
            raise ValueError(
                f"examples.test must be at least {FALSE_ALARMS / 2 / self.false_alarm:,.0f} "
                f"to count false alarms at a probability of {self.false_alarm:g}"
            )
        if self.coherent_snr[0] > self.coherent_snr[1]:
            raise ValueError("coherent_snr must be (low, high)")
        return self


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
