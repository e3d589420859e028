"""From the peaks of all windows to one row a source."""

import numpy as np

from raysearch.cw.constants import SIDEBANDS
from raysearch.search.candidates import Candidates

LINE_REACH = 0.02  # Hz; the farthest that a line absorbs other peaks. Very loud ones are clipped, and reach no farther


def side_lobe_reach(span: float, ratio: np.ndarray | float) -> np.ndarray:
    """Hz from a track at which its side lobes, falling with the square of the distance, are `ratio` times quieter."""
    return max(2 * SIDEBANDS, 1 / span) * np.sqrt(ratio)


def gaps(found: Candidates, low: float, high: float) -> np.ndarray:
    """Hz between each track and the band from `low` to `high`; negative where they overlap."""
    return np.maximum(found.track_low - high, low - found.track_high)


def loudness(found: Candidates) -> np.ndarray:
    """2F, or 1 for a model that gives none."""
    return np.ones(len(found)) if found.two_f is None else np.maximum(found.two_f, 1)


def cluster(found: Candidates, span: float) -> Candidates:
    """The peaks that are neither side lobes nor echoes of a louder one, loudest first."""
    if not len(found):
        return found
    found = found.loudest_first()
    low, high, power, members = found.track_low, found.track_high, loudness(found), found.members.copy()
    limit = np.where(found.is_line, LINE_REACH, np.inf)
    echo_power = np.where(found.is_line, 0, found.echo * power)
    farthest = np.minimum(side_lobe_reach(span, power / power.min()), limit)
    by_frequency = np.argsort(low)
    firsts, stops = np.searchsorted(low[by_frequency], [low - farthest - (high - low).max(), high + farthest])
    has_echoes = echo_power > power.min()
    for row in range(len(found)):
        if not members[row]:
            continue
        near = by_frequency[firsts[row] : stops[row]]
        near = near[near > row]
        gap = np.maximum(low[near] - high[row], low[row] - high[near])
        absorbed = near[gap < np.minimum(side_lobe_reach(span, power[row] / power[near]), limit[row])]
        if has_echoes[row]:
            echoes = np.flatnonzero((found.cell == found.cell[row]) & (power < echo_power[row]))
            absorbed = np.union1d(absorbed, echoes)
        members[row] += members[absorbed].sum()
        members[absorbed] = 0
    return found.replace(members=members)[members > 0]


def not_explained_by(known: Candidates, new: Candidates, span: float) -> Candidates:
    """The rows of `new` that neither repeat a row of `known` nor are its side lobes."""
    kept = np.zeros(len(new), bool)
    for row, power in enumerate(loudness(new)):
        reach = side_lobe_reach(span, np.maximum(loudness(known) / power, 1))
        near = gaps(known, new.track_low[row], new.track_high[row]) < reach
        kept[row] = not near.any()
    return new[kept]
