"""The size of a conditional GAN."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from raysearch.schema import Settings


class GanSettings(Settings):
    architecture: Literal["convolutional", "dense"] = "convolutional"
    latent: int = Field(100, ge=2, le=1024)
    width: int = Field(512, ge=8, le=2048, description="most channels, or units in a dense layer")
    components: int = Field(96, ge=2, le=1024, description="dense only: principal components")
    reconstruction_weight: PositiveFloat = Field(300, description="dense only")
    matching_weight: NonNegativeFloat = Field(50, description="dense only")
