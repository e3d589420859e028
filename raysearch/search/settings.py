"""The settings of a search."""

from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from raysearch.cw.constants import DAY
from raysearch.cw.remnants import Sky
from raysearch.data.settings import DataSettings, Limits
from raysearch.units import Seconds

ALLSKY_F1DOT = (-1e-10, 0.0)


class SearchSettings(DataSettings):
    run: str | None = Field(None, description="a trained model; by default the cascade with plain 2F")
    seed: NonNegativeInt = 0

    sky: Sky | None = Field(None, description="of a directed search; by default the whole sky")
    f1dot: Limits | None = Field(None, description="Hz/s; by default -1e-10 to 0, unless `age` is given")
    f2dot: Limits = (0, 0)
    age: PositiveFloat | None = Field(None, description="years; sets the ranges of f1dot and f2dot")
    effort: float = Field(1.0, ge=0.02, le=16, description="of the cascade")
    stretch: Seconds = Field(12 * DAY, ge=DAY / 24, le=30 * DAY, description="the longest span searched coherently")

    band_width: float = Field(1.0, ge=0.01, le=10, description="Hz that share noise weights and an upper limit")
    noise_windows: int | None = Field(None, ge=200, le=10_000_000, description="for p-values; by default by cost")
    injections: int | None = Field(None, ge=0, le=100_000, description="the least for a limit; by default by cost")
    confidence: float = Field(0.9, ge=0.5, le=0.99, description="the share of signals recovered at an upper limit")
    distance: PositiveFloat | None = Field(None, description="kpc; turns upper limits into ellipticities")
    keep: int = Field(100, ge=1, description="candidates listed, beside all with a p-value below 0.99")
    veto: bool = Field(True, description="whether candidates that look like lines are set aside")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.band and self.band[0] >= self.band[1]:
            raise ValueError(f"band must run from low to high (got {self.band[0]:g}:{self.band[1]:g})")
        own = self.model_fields_set & {"sky", "f1dot", "f2dot", "age", "effort", "stretch"}
        if self.run and own:
            raise ValueError(f"a trained run fixes {', '.join(sorted(own))}: leave out either it or --run")
        return self

    @property
    def prior(self) -> dict[str, Any]:
        """The fields of a case that say which signals are sought."""
        f1dot = self.f1dot or ((0, 0) if self.age else ALLSKY_F1DOT)
        return {"sky": self.sky, "f1dot": f1dot, "f2dot": self.f2dot, "age": self.age}
