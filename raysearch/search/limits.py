"""Upper limits from signals added to the data themselves.

Detection depends almost wholly on a signal's power rho². So signals are injected on a ladder of powers, and the
efficiency measured there is averaged over the powers that a population of one amplitude has.
"""

import numpy as np

from raysearch.cw import prior, signals
from raysearch.cw.case import Case
from raysearch.cw.tracks import Params
from raysearch.formats.folder import Table
from raysearch.studies import efficiency, thresholds

CONFIDENCE = 0.9
LADDER = np.array([0.55, 0.75, 0.9, 1.05, 1.25, 1.55, 2.2, 4.0])  # rho, in units of the root of the 2F to beat
TYPICAL_TWO_F = 60.0  # stands in for the loudest candidate's, if a model gives none
POPULATION = 4096
_TRIES = 20


def draw(case: Case, rng: np.random.Generator, indices: range, two_f: float, avoided: np.ndarray) -> Params:
    """The signals with these `indices`, less those for which no place is found outside `avoided` [n, (low, high)] Hz.

    Beside the columns of `prior.draw` there are `rung`, a place on the ladder, its `rho`, and `population`.
    """
    drawn = prior.draw(case, rng, len(indices))
    for _ in range(_TRIES):
        if not (blocked := overlaps(drawn, case, avoided)).any():
            break
        for key, column in prior.draw(case, rng, int(blocked.sum())).items():
            drawn[key][blocked] = column
    drawn["rung"] = np.array(indices) % len(LADDER)
    drawn["rho"] = LADDER[drawn["rung"]] * np.sqrt(two_f)
    drawn["depth"] *= np.sqrt(signals.rho_squared(case, drawn)) / drawn["rho"]
    free = ~overlaps(drawn, case, avoided)
    return {key: column[free] for key, column in drawn.items()} | {"population": population(case, rng, int(free.sum()))}


def overlaps(drawn: Params, case: Case, avoided: np.ndarray) -> np.ndarray:
    low, high = (drawn[key][:, None] / case.segment_duration for key in ("track_low", "track_high"))
    return np.count_nonzero((low <= avoided[:, 1]) & (high >= avoided[:, 0]), axis=1) > 0


def population(case: Case, rng: np.random.Generator, n: int) -> np.ndarray:
    """`n` evenly spaced quantiles, from a random first one, of rho times depth for signals of the case's prior."""
    sources = prior.draw_sources(case, rng, POPULATION, depth=1.0)
    return np.quantile(np.sqrt(signals.rho_squared(case, sources)), (np.arange(n) + rng.uniform()) / max(n, 1))


def depth_reached(injected: Table, threshold: thresholds.Threshold) -> efficiency.Estimate | None:
    """The depth at which 90 % of signals exceed `threshold`, or None if they never do."""
    rungs = np.unique(injected["rung"])
    if len(rungs) < len(LADDER):
        return None
    points = efficiency.curve([injected["statistic"][injected["rung"] == rung] for rung in rungs], threshold)
    rho = np.array([injected["rho"][injected["rung"] == rung][0] for rung in rungs])
    rho_at_unit_depth = injected["population"]
    depths = np.median(rho_at_unit_depth) / np.geomspace(rho[0], 3 * rho[-1], 48)
    shares = [[np.interp(rho_at_unit_depth / depth, rho, one).mean() for one in np.eye(len(rho))] for depth in depths]
    return efficiency.crossing(depths, [efficiency.mean(points, np.array(share)) for share in shares], CONFIDENCE)
