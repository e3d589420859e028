"""Which of a user's data a job reads."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from raysearch.cw.case import DetectorName, Frequency
from raysearch.formats.paths import split_detector
from raysearch.schema import Settings


def as_pair(value: Any) -> Any:
    """A pair may be written "low:high"."""
    if isinstance(value, str) and len(value := value.split(":")) != 2:
        raise ValueError("must be written LOW:HIGH")
    return value


def _several(value: Any) -> Any:
    """One name may stand for a list, and a name may be a Path."""
    if isinstance(value, str | os.PathLike):
        return [os.fspath(value)]
    if isinstance(value, list | tuple):
        return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in value]
    return value


def _by_detector(value: Any) -> Any:
    """Files may be written "H1=path"; one without a detector applies to all."""
    if not isinstance(value, str | os.PathLike | list | tuple):
        return value
    files: dict[str, str] = {}
    for text in map(str, _several(value)):
        named, path = split_detector(text)
        for detector in [named] if named else ["H1", "L1", "V1"]:
            if detector in files:
                raise ValueError(f"two files apply to {detector}: write each as DETECTOR=FILE")
            files[detector] = path
    return files


Paths = Annotated[tuple[str, ...], BeforeValidator(_several)]
FilesByDetector = Annotated[dict[DetectorName, str], BeforeValidator(_by_detector)]
Limits = Annotated[tuple[float, float], BeforeValidator(as_pair)]


class DataSettings(Settings):
    sfts: Paths = Field(min_length=1, description="patterns, files or folders of SFTs or strain")
    channel: Paths = Field((), description="of the strain, where its files hold several for a detector")
    band: Annotated[tuple[Frequency, Frequency], BeforeValidator(as_pair)] | None = Field(
        None, description="Hz, at the start of the data and at the barycentre; by default all that the files cover"
    )
    segments: FilesByDetector = Field({}, description="keep only SFTs that lie inside these")
    timestamps: FilesByDetector = Field({}, description="keep only SFTs that start at these")
    spectra: FilesByDetector = Field({}, description="known shapes of the noise floor")
    lines: Paths = Field((), description="lists of known lines")
    taper: float | None = Field(None, ge=0, le=1, description="Tukey parameter of SFTs that do not state a window")
