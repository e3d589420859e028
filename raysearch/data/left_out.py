"""The record of which data a job does not use, and why."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any


class Reason(StrEnum):
    NOT_LISTED = "not_listed"
    OVERLAP = "overlap"
    QUALITY_FLAGS = "quality_flags"
    NO_STRAIN = "no_strain"
    ZEROS = "zeros"
    ZEROED_BINS = "zeroed_bins"
    QUIET = "quiet"
    LOUD = "loud"


_EXPLANATIONS = {
    Reason.NOT_LISTED: "not in the lists of segments or timestamps",
    Reason.OVERLAP: "overlapping the SFT before",
    Reason.QUALITY_FLAGS: "failing a category 1 quality flag",
    Reason.NO_STRAIN: "missing, filled with zeros, or in pieces too short to transform",
    Reason.ZEROS: "only zeros",
    Reason.ZEROED_BINS: "zero in every SFT, and vetoed like a listed line",
    Reason.QUIET: "far quieter than the rest, as after a dropout or gating",
    Reason.LOUD: "far louder than the rest",
}


@dataclass(frozen=True)
class LeftOut:
    """All of one detector's data that are left out for one reason."""

    detector: str
    reason: Reason
    count: int  # of SFTs, or of zeroed bins; 0 for strain
    seconds: float
    first_gps: float
    band: tuple[float, float] | None = None  # Hz between which it happens, if not in the whole band

    def describe(self) -> str:
        counted = "frequency bin" if self.reason == Reason.ZEROED_BINS else "SFT"
        amount = (
            f"{self.count:,} {counted}{'s' * (self.count > 1)}" if self.count else f"{self.seconds:,.0f} s of strain"
        )
        where = f" in parts of {self.band[0]:.6g} to {self.band[1]:.6g} Hz" if self.band else ""
        return (
            f"Left out {amount} of {self.detector}{where}: {_EXPLANATIONS[self.reason]} "
            f"(first at GPS {self.first_gps:.0f})"
        )

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"reason": self.reason.value, "band": self.band and list(self.band)}
