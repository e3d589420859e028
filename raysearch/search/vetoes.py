"""The vetoes of listed lines and of the band, and the levels at which any search takes a peak for a line."""

import numpy as np

from raysearch.formats.folder import Table
from raysearch.search.candidates import Candidates, Veto, line_name

STEADY_POWER = 30.0  # of a sinusoid, on the scale of 2F; noise rarely gives more under a track
# A sinusoid beats a signal's template by so much only if it is a line: a share for the grid's mismatch, and for noise.
STEADY_MARGIN = (1.15, 6.0)
LINE_LIKE = 0.8  # of a candidate's 2F; if a sinusoid in one detector has as much, the data cannot choose between them
DISAGREEMENT_CHANCE = 1e-4
MISMATCH = 0.03  # of the joint 2F, which each detector alone may regain on the search's grid


def crossing(found: Candidates, low: float, high: float) -> np.ndarray:
    """Which tracks touch the band from `low` to `high` Hz."""
    return (found.track_low <= high) & (found.track_high >= low)


def screened(found: Candidates, band: tuple[float, float], lines: Table | None) -> Candidates:
    """The candidates, with those vetoed that cross one of the listed `lines` or cannot lie in the band.

    A listed line replaces any other veto, since it names the cause.
    """
    if lines is not None and len(found):
        veto, detail = found.veto.copy(), found.veto_detail.copy()
        near = (lines["low"] <= found.track_high.max()) & (lines["high"] >= found.track_low.min())
        for low, high, cause in zip(*(lines[key][near] for key in ("low", "high", "cause")), strict=True):
            rows = crossing(found, low, high)
            veto[rows], detail[rows] = Veto.KNOWN_LINE, line_name(low, high, cause)
        found = found.replace(veto=veto, veto_detail=detail)
    return found.vetoed(~found.may_lie_in(band), Veto.OUTSIDE_BAND)
