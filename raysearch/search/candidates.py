"""From the peaks of all windows to one ranked row a source.

Tables have a model's columns and `low` and `high`: the frequencies in Hz between which the detectors see the track.
"""

import math
from collections.abc import Sequence

import numpy as np

from raysearch.cw import geometry, tracks
from raysearch.cw.case import Case
from raysearch.formats.folder import Table
from raysearch.studies import thresholds

ORBITAL_SPEED = 1e-4  # of the Earth, in units of c
SIDEBANDS = 1e-4  # Hz; where the antenna pattern puts power too
LINE_REACH = 0.02  # Hz; the farthest that a vetoed peak absorbs others
SAME_SKY = 0.3  # radians between two estimates of one source, at 100 Hz or more and in 10 days


def rows(table: Table, chosen: np.ndarray) -> Table:
    return {key: column[chosen] for key, column in table.items()}


def has_tracks(table: Table) -> bool:
    """Whether the model estimates a signal's parameters; others give a frequency in the detectors' frame."""
    return "alpha" in table


def with_extent(found: Table, case: Case) -> Table:
    """A detector's candidates with `low` and `high`."""
    if has_tracks(found):
        low, high = tracks.extent(case.observation, found)
    else:
        low, high = found["freq"] - case.band / 4, found["freq"] + case.band / 4
    return found | {"low": low, "high": high}


def moved(table: Table, seconds: np.ndarray | float) -> Table:
    """The same signals, with parameters that refer to so many seconds later."""
    if not has_tracks(table):
        return table
    freq, f1dot, f2dot = table["freq"], table["f1dot"], table["f2dot"]
    return table | {"freq": freq + seconds * (f1dot + seconds * f2dot / 2), "f1dot": f1dot + seconds * f2dot}


def cluster(found: Table, span: float) -> Table:
    """The peaks of one stretch that are not echoes of a louder one, loudest first, with the number of `members`.

    A signal's side lobes fall with the square of the distance from its track, so a loud one reaches farther.
    Throughout its `cell` it also has faint echoes, up to the share `echo` of its 2F.
    """
    found = rows(found, np.argsort(-found["statistic"], kind="stable"))
    low, high, by_frequency = found["low"], found["high"], np.argsort(found["low"])
    loudness = np.sqrt(np.maximum(found.get("two_f", np.ones(len(low))), 1))
    reach = max(SIDEBANDS, 1 / span) * loudness
    limit = np.where(found["reason"] == "", np.inf, LINE_REACH)
    farthest = np.minimum(reach / loudness.min(), limit)
    firsts, stops = np.searchsorted(low[by_frequency], [low - farthest - (high - low).max(), high + farthest])
    members = np.ones(len(low), int)
    for row in range(len(low)):
        if members[row]:
            near = by_frequency[firsts[row] : stops[row]]
            near = near[near > row]
            gap = np.maximum(low[near] - high[row], low[row] - high[near])
            echoes = near[gap < np.minimum(reach[row] / loudness[near], limit[row])]
            if found["reason"][row] == "" and (faint := found["echo"][row] * loudness[row] ** 2) > loudness.min() ** 2:
                echoes = np.union1d(
                    echoes, np.flatnonzero((found["cell"] == found["cell"][row]) & (loudness**2 < faint))
                )
            members[row] += members[echoes].sum()
            members[echoes] = 0
    return rows({key: found[key] for key in found if key != "echo"} | {"members": members}, members > 0)


def match(found: Table, cases: Sequence[Case], epoch: float) -> np.ndarray:
    """For each row, the row of the loudest sighting of the same source in any stretch.

    `found` is sorted from loud to quiet, and its parameters refer to GPS `epoch`.
    """
    leader, freq, stretch = np.arange(len(found["freq"])), found["freq"], found["stretch"]
    if len(cases) == 1 or not has_tracks(found) or not len(freq):
        return leader
    spans = np.array([case.span for case in cases])[stretch]
    middles = np.array([case.start - epoch for case in cases])[stretch] + spans / 2
    direction = geometry.unit_vector(found["alpha"], found["delta"])
    sky_error = SAME_SKY * np.sqrt(np.maximum(100 / freq, 1) * np.maximum(864000 / spans, 1))
    f1dot_range, f2dot_range = (high - low for low, high in cases[0].spin_down_ranges(freq.max()))
    f1dot_error = np.full(len(freq), f1dot_range)  # an unknown sky position can mimic most of the range
    if cases[0].sky:
        f1dot_error = np.minimum(f1dot_error, 30 / spans**2 + f2dot_range * spans)

    def tolerance(angle: np.ndarray, one: int, others: np.ndarray, apart: np.ndarray) -> np.ndarray:
        drift = np.maximum(f1dot_error[one], f1dot_error[others]) * apart + f2dot_range * apart**2 / 2
        return ORBITAL_SPEED * freq[one] * angle + drift + SIDEBANDS + 2 / np.minimum(spans[one], spans[others])

    by_frequency, age = np.argsort(freq), middles.max()
    widest = 2 * ORBITAL_SPEED * freq + 2 * (f1dot_range + f2dot_range * age) * age + 1e-3
    firsts, stops = np.searchsorted(freq[by_frequency], [freq - widest, freq + widest])
    for row in range(len(freq)):
        near = by_frequency[firsts[row] : stops[row]]
        near = near[(near > row) & (leader[near] == near) & (stretch[near] != stretch[row])]
        if leader[row] != row or not len(near):
            continue
        angle = np.arccos(np.clip(direction[near] @ direction[row], -1, 1))
        spins = {key: found[key][row] - found[key][near] for key in ("freq", "f1dot", "f2dot", "alpha")}
        offset = moved(spins, (middles[row] + middles[near]) / 2)["freq"]
        agree = (angle < np.maximum(sky_error[row], sky_error[near])) & (
            np.abs(offset) < tolerance(angle, row, near, np.abs(middles[row] - middles[near]))
        )
        near = np.sort(near[agree])
        leader[near[np.unique(stretch[near], return_index=True)[1]]] = row
    return leader


def band_slack(case: Case, freq: float, *, tracked: bool) -> float:
    """By how many Hz a signal's estimated frequency may miss: short data cannot tell it from a Doppler shift."""
    if not tracked:
        return 1.1 * ORBITAL_SPEED * freq + case.band / 2
    return 1 / case.span + (0 if case.sky else ORBITAL_SPEED * freq * min(2, (43200 / case.span) ** 2))


def p_values(statistic: np.ndarray, noise: np.ndarray, windows: int, ratio: float) -> Table:
    """The chance of so loud a candidate, with its 95 % interval.

    `noise` holds the candidates of `windows` windows of noise, which make up `ratio` times the search.
    The chance is averaged over the tail fit's error, which raises the smallest values.
    """
    spread = np.ptp(noise) + 1e-9
    levels = np.append(np.linspace(noise.min(), noise.max(), 200), noise.max() + spread * np.geomspace(0.01, 1e3, 300))
    chance = -np.expm1(-thresholds.expected_above(noise, windows, levels) / ratio)
    curves = {"p_value": chance.mean(1)}
    curves["p_value_low"] = np.minimum(np.quantile(chance, 0.025, axis=1), curves["p_value"])
    curves["p_value_high"] = np.maximum(np.quantile(chance, 0.975, axis=1), curves["p_value"])
    least = math.log(1e-300)
    return {
        key: np.exp(np.interp(statistic, levels, np.log(np.maximum(curve, 1e-300)), right=least))
        for key, curve in curves.items()
    }
