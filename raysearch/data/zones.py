"""How the band of a user's files is shared out among training, validation and test."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.cw.case import Case
from raysearch.cw.instrument import NoiseFiles
from raysearch.errors import InputError

PARTS = ("train", "test", "train", "validation", "train")  # in turn, so that each part samples the whole band
LEAST_BAND = 0.02  # Hz; ten times the width of a listed line, so that few lie in two parts
PIECE_BAND = 1.0  # Hz that are whitened at a time


def zone_band(case: Case) -> float:
    """Hz of the fewest whole windows that make a zone."""
    return case.band * math.ceil(LEAST_BAND / case.band)


@dataclass(frozen=True)
class Zones:
    """The band of a case's files, cut into equal zones. Without files there are none."""

    case: Case

    def check(self) -> None:
        if self.bins < self.case.bins:
            raise InputError(f"a window of {self.case.band:.3g} Hz does not fit in case.noise.files.zone_band")

    @property
    def bins(self) -> int:
        """Of one zone: an even number, like a window's."""
        return 2 * round(self._files.zone_band * self.case.segment_duration / 2) if self._files else self.case.bins

    @property
    def band(self) -> float:
        """Of one zone, in Hz."""
        return self.bins / self.case.segment_duration

    @property
    def windows_each(self) -> int:
        return self.bins // self.case.bins

    @property
    def count(self) -> int:
        return int((self._files.band[1] - self._files.band[0]) / self.band) if self._files else 0

    @property
    def per_piece(self) -> int:
        return math.ceil(PIECE_BAND / self.band)

    def first_bin(self, zone: Any) -> Any:
        """Counted from 0 Hz, for a zone or an array of them."""
        assert self._files
        return round(self._files.band[0] * self.case.segment_duration) + zone * self.bins

    def of(self, part: str) -> np.ndarray:
        """The zones of "train", "validation" or "test"."""
        return np.flatnonzero(np.resize(np.equal(PARTS, part), self.count))

    def band_of(self, part: str) -> float:
        return len(self.of(part)) * self.band

    @property
    def _files(self) -> NoiseFiles | None:
        return self.case.noise.files if self.case.noise else None
