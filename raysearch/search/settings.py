"""The settings of a search."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, model_validator

from raysearch.cw.constants import DAY
from raysearch.cw.remnants import Sky
from raysearch.data.settings import DataSettings, Limits, as_pair
from raysearch.units import Seconds

ALLSKY_F1DOT = (-1e-10, 0.0)


def _as_range(value: Any) -> Any:
    """One value stands for a range of no width."""
    return as_pair(value) if isinstance(value, list | tuple) or ":" in str(value) else (value, value)


Range = Annotated[tuple[Seconds, Seconds], BeforeValidator(_as_range)]


class SearchSettings(DataSettings):
    run: str | None = Field(None, description="a trained model; by default the search needs none")
    seed: NonNegativeInt = 0

    sky: Sky | None = Field(None, description="of a directed search; by default the whole sky")
    f1dot: Limits | None = Field(None, description="Hz/s; by default -1e-10 to 0, unless `age` or an orbit is given")
    f2dot: Limits = (0, 0)
    age: PositiveFloat | None = Field(None, description="years; sets the ranges of f1dot and f2dot")
    asini: Range | None = Field(None, description="light-seconds; of a circular orbit, which also needs sky and period")
    period: Range | None = Field(None, description="of the orbit, in s")
    t_asc: Range | None = Field(None, description="GPS time of an ascending node at the barycentre; by default any")
    par: Annotated[str, BeforeValidator(str)] | None = Field(None, description="a known pulsar's parameter file")
    width: PositiveFloat | None = Field(None, description="Hz searched round twice its spin, in place of `band`")

    budget: Seconds | None = Field(None, gt=0, description="of CPU time; by default 20 minutes a Hz, and 1 at least")
    effort: float = Field(1.0, ge=0.02, le=16, description="a factor on the budget")
    stretch: Seconds | None = Field(
        None, ge=DAY / 24, description="the longest span searched coherently; by default all"
    )
    backend: Literal["numba", "jax"] = Field("numba", description="of the first stage; jax gives each worker a GPU")
    dry_run: bool = Field(False, exclude=True, description="whether to stop after the plan")

    band_width: float = Field(1.0, ge=0.01, le=10, description="Hz that share noise weights and an upper limit")
    noise_windows: int | None = Field(
        None, ge=200, le=10_000_000, description="peaks of noise for p-values; by default by cost"
    )
    injections: int | None = Field(None, ge=0, le=100_000, description="the least for a limit; by default by cost")
    confidence: float = Field(0.9, ge=0.5, le=0.99, description="the share of signals recovered at an upper limit")
    distance: PositiveFloat | None = Field(None, description="kpc; turns upper limits into ellipticities")
    keep: int = Field(100, ge=1, description="candidates listed, beside all with a p-value below 0.99")
    veto: bool = Field(True, description="whether candidates that look like lines are set aside")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.band and self.band[0] >= self.band[1]:
            raise ValueError(f"band must run from low to high (got {self.band[0]:g}:{self.band[1]:g})")
        if (self.asini or self.period or self.t_asc) and not (self.asini and self.period and self.sky):
            raise ValueError("an orbit needs sky, asini and period")
        own = self.model_fields_set & {*self.prior, "budget", "effort", "stretch", "backend", "dry_run"}
        if self.run and own:
            raise ValueError(f"a trained run fixes {', '.join(sorted(own))}: leave out either it or --run")
        return self

    @property
    def prior(self) -> dict[str, Any]:
        """The fields of a case that say which signals are sought."""
        f1dot = self.f1dot or ((0, 0) if self.age or self.asini else ALLSKY_F1DOT)
        return {"f1dot": f1dot} | {
            key: getattr(self, key) for key in ("sky", "f2dot", "age", "asini", "period", "t_asc")
        }
