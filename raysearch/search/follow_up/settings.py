"""The settings of a follow-up."""

from pydantic import Field, NonNegativeInt

from raysearch.data.settings import FilesByDetector, Paths
from raysearch.schema import Settings


class FollowUpSettings(Settings):
    results: str = Field(description="the folder of a search")
    candidate: NonNegativeInt = Field(0, description="its number in candidates.parquet")
    seed: NonNegativeInt = 0

    sfts: Paths = Field((), description="other SFTs or strain; also the search's own, if they have moved")
    channel: Paths = Field((), description="of their strain, where its files hold several for a detector")
    segments: FilesByDetector = Field({}, description="keep only those of their SFTs that lie inside these")
    taper: float | None = Field(None, ge=0, le=1, description="Tukey parameter of their SFTs, if they state no window")
