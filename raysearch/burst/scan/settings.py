"""What a user can choose about a scan."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from raysearch.data.settings import Paths
from raysearch.data.strain import BURST_FLAGS
from raysearch.schema import Settings


class ScanSettings(Settings):
    strain: Paths = Field(min_length=1, description="files, folders or patterns of H1 and L1 strain")
    run: str | None = Field(None, description="a burst study, to whose GAN's waveforms the bank is fitted")
    channel: Paths = Field((), description="which channels to read, where a file holds several of one detector")
    vetoes: Paths = Field((), description="segment lists of times to leave out")
    flags: Paths = Field(BURST_FLAGS, description="GWOSC's quality flags that the data must pass")
    background_years: float = Field(500, gt=0, le=10_000, description="of time slides, if the data allow so many")
    slides: int | None = Field(None, ge=1, le=1_000_000, description="a number of time slides, in place of the years")
    ranking: Literal["auto", "learned", "hand-made"] = Field("auto", description="auto learns from 30 minutes or more")
    injections: int | None = Field(
        None, ge=0, le=100_000, description="of each family, to measure the search; by default 100 to 400"
    )
    events: int = Field(100, ge=0, le=10_000, description="most events that get a picture and a sky map")
    seed: NonNegativeInt = 0
