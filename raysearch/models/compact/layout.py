"""The sizes of a compact network, and the index tables that follow from them.

Time is counted in stretches, and frequency in bins of one stretch, unless a name says otherwise.
"""

import math

import numpy as np
from numpy.typing import NDArray

from raysearch.schema import Settings

SCAN_OVERSAMPLING = 2  # samples a bin in the spectrum that the track layer scans
HEAD_OVERSAMPLING = 4  # and in the spectrum that the head reads


class NetworkLayout(Settings):
    """Everything that fixes the shapes of the network's weights and activations."""

    segments: int
    detectors: int
    stretch_segments: float  # length of a stretch: a whole number of segments, or 1/2, 1/4 or 1/8
    block_bins: int  # segment bins from which each filter keeps one track
    filters: int
    taps: int
    slopes: int
    slope_step: float  # bins a stretch, between neighbours in the fan
    head_filters: int  # for each filter of the track layer
    head_taps: int
    head_groups: int  # runs of stretches within which the head is coherent
    codewords: int
    line_width: int = 0  # of the layers that tell tracks from lines; 0 for none

    @property
    def stretches(self) -> int:
        """How many there are; empty ones at the end make the head's groups equal."""
        return self.head_groups * math.ceil(self.segments / self.stretch_segments / self.head_groups)

    @property
    def times(self) -> NDArray[np.float64]:
        """[stretch] middle of each stretch, counted from mid-span."""
        return np.arange(self.stretches) + 0.5 - self.segments / self.stretch_segments / 2

    @property
    def fan(self) -> NDArray[np.float64]:
        """[slope] frequency slopes that every filter tries about its own track."""
        return (np.arange(self.slopes) - (self.slopes - 1) / 2) * self.slope_step

    def shifts(self, oversampling: int) -> NDArray[np.int32]:
        """[slope, stretch] offset of each slope of the fan, in samples of an oversampled spectrum."""
        return np.rint(oversampling * np.outer(self.fan, self.times)).astype(np.int32)


def tap_offsets(taps: int) -> NDArray[np.int32]:
    """[tap] bins that a filter reads, counted from its track."""
    return np.arange(taps, dtype=np.int32) - taps // 2
