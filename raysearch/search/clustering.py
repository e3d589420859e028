"""From the peaks of all windows to one row a source."""

from collections.abc import Sequence

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, MAX_DOPPLER, SIDEBANDS
from raysearch.search.candidates import Candidates

LINE_REACH = 0.02  # Hz; the farthest that a line absorbs other peaks. Very loud ones are clipped, and reach no farther
SAME_SKY = 0.3  # radians between two estimates of one source, at 100 Hz or more and in 10 days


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
    """The peaks of one stretch that are neither side lobes nor echoes of a louder one, loudest first."""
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
    """The rows of `new` that neither repeat a row of `known`, in the same stretch, nor are its side lobes."""
    kept = np.zeros(len(new), bool)
    for row, power in enumerate(loudness(new)):
        reach = side_lobe_reach(span, np.maximum(loudness(known) / power, 1))
        near = gaps(known, new.track_low[row], new.track_high[row]) < reach
        kept[row] = not (near & (known.stretch == new.stretch[row])).any()
    return new[kept]


def match(found: Candidates, cases: Sequence[Case], epoch: float) -> np.ndarray:
    """For each row, the row of the loudest sighting of the same source in any stretch.

    `found` is sorted from loud to quiet, and its parameters refer to GPS `epoch`.
    """
    leader, freq, stretch = np.arange(len(found)), found.freq, found.stretch
    if len(cases) == 1 or not found.has_tracks or not len(found):
        return leader
    params = found.params()
    spans = np.array([case.span for case in cases])[stretch]
    middles = np.array([case.start - epoch for case in cases])[stretch] + spans / 2
    direction = geometry.unit_vector(params["alpha"], params["delta"])
    sky_error = SAME_SKY * np.sqrt(np.maximum(100 / freq, 1) * np.maximum(10 * DAY / spans, 1))
    f1dot_range, f2dot_range = (high - low for low, high in cases[0].spin_down_ranges(freq.max()))
    f1dot_error = np.full(len(freq), f1dot_range)  # an unknown sky position can mimic most of the range
    if cases[0].sky:
        f1dot_error = np.minimum(f1dot_error, 30 / spans**2 + f2dot_range * spans)

    def tolerance(angle: np.ndarray, one: int, others: np.ndarray, apart: np.ndarray) -> np.ndarray:
        drift = np.maximum(f1dot_error[one], f1dot_error[others]) * apart + f2dot_range * apart**2 / 2
        return MAX_DOPPLER * freq[one] * angle + drift + 2 * SIDEBANDS + 2 / np.minimum(spans[one], spans[others])

    by_frequency, age = np.argsort(freq), middles.max()
    widest = 2 * MAX_DOPPLER * freq + 2 * (f1dot_range + f2dot_range * age) * age + 1e-3
    firsts, stops = np.searchsorted(freq[by_frequency], [freq - widest, freq + widest])
    for row in range(len(freq)):
        near = by_frequency[firsts[row] : stops[row]]
        near = near[(near > row) & (leader[near] == near) & (stretch[near] != stretch[row])]
        if leader[row] != row or not len(near):
            continue
        angle = np.arccos(np.clip(direction[near] @ direction[row], -1, 1))
        differences = [params[key][row] - params[key][near] for key in source.SPIN]
        offset = source.spin_frequency(differences, (middles[row] + middles[near]) / 2)
        agree = (angle < np.maximum(sky_error[row], sky_error[near])) & (
            np.abs(offset) < tolerance(angle, row, near, np.abs(middles[row] - middles[near]))
        )
        near = np.sort(near[agree])
        leader[near[np.unique(stretch[near], return_index=True)[1]]] = row
    return leader
