"""Settings of the burst study."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from raysearch.schema import Preset, Settings
from raysearch.training.task import TrainingSettings

BLOCK = 1000  # examples that are made together
FALSE_ALARMS = 20  # fewest noise examples above a threshold


class GanSettings(Settings):
    architecture: Literal["convolutional", "dense"] = "convolutional"
    latent: int = Field(100, ge=2, le=1024)
    width: int = Field(512, ge=8, le=2048, description="most channels, or units in a dense layer")
    components: int = Field(96, ge=2, le=1024, description="dense only: principal components")
    reconstruction_weight: PositiveFloat = Field(300, description="dense only")
    matching_weight: NonNegativeFloat = Field(50, description="dense only")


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
