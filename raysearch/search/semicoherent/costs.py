"""CPU seconds of each part of a search, measured on one core (`python -m benchmarks.months cells`).

They are constants, so that a plan does not depend on the machine that makes it.
"""

from typing import Any, NamedTuple

import numpy as np

from raysearch.search.semicoherent import ladder

START = 6.0  # imports, the plan, the tables and the report
CHECKING_A_DAY = 0.006  # of one detector


class Extent(NamedTuple):
    """The size of the data."""

    blocks: int
    live: float  # blocks that hold data, summed over detectors
    segments: int  # that hold data
    blocks_per_segment: int


def tile(extent: Extent, bins: Any, fine_bins: Any, tracks: Any, group_rows: Any, length: Any) -> Any:
    """One cell's spectra of `bins` and `fine_bins`, and its sums over a tile of `length`."""
    spectra = extent.live * (1.7e-9 * bins + 2e-7) + extent.segments * fine_bins * (
        2.2e-9 + 6e-11 * extent.blocks_per_segment
    )
    # Rows that outgrow the processor's cache come from memory.
    slowness = np.minimum(1 + group_rows * length / 4e7, 3)
    return 6e-4 + spectra + slowness * length * (1.2e-10 * group_rows + 0.85e-10 * tracks)


def cell(extent: Extent, tracks: Any) -> Any:
    """Choosing its tracks."""
    return 6e-4 + 6e-8 * extent.live + 1.8e-7 * tracks


def survivor(extent: Extent) -> float:
    return 2e-7 + 5.2e-9 * extent.segments


def climber(extent: Extent, rungs: list[int]) -> float:
    """With its share of the later rungs."""
    return sum(_rung(extent, blocks, 9e-9) * ladder.PASSED**index for index, blocks in enumerate(rungs))


def batch(extent: Extent, rungs: list[int]) -> float:
    """What a ladder costs however few enter it, with the measuring of its finalists."""
    each = sum(_rung(extent, blocks, 2e-8) for blocks in rungs) + 2e-8 * extent.live
    return 0.012 + 5e-4 * len(rungs) + ladder.finalists_for(extent.live) * (each + 8e-5)


def tables(extent: Extent, tracks: Any, rungs: list[int]) -> Any:
    """The bank and the ladder of a design."""
    return 0.3 + 3e-5 * tracks + 0.08 * len(rungs) + 3e-5 * extent.live


def reading(detector_days: float, band: float) -> float:
    """A region of so many Hz, from the files to the blocks' spectra."""
    return 0.05 + detector_days * (0.004 + 0.025 * band)


def _rung(extent: Extent, blocks: int, per_block: float) -> float:
    stretches = extent.blocks / blocks
    return per_block * extent.live + 6e-9 * stretches * ladder.codewords_for(stretches)
