"""The reference curve of a coherent matched-filter search."""

import numpy as np
from scipy import optimize, stats

from raysearch import streams
from raysearch.cw import prior, signals
from raysearch.cw.case import Case
from raysearch.cw.catalogue import WEAVE_P_DET


def p_det(case: Case, depth_factors: np.ndarray) -> np.ndarray:
    """p_det at multiples of the case's depth, where Weave detects 90 %.

    2F follows a non-central chi² with 4 degrees of freedom. Its threshold is set to meet that anchor,
    which absorbs the search's mismatch and number of templates.
    """
    power = signals.rho_squared(case, prior.draw_sources(case, streams.generator(0, "matched-filter"), 8192))

    def detected(threshold: float, factor: float) -> float:
        return stats.ncx2.sf(threshold, 4, power / factor**2).mean()

    threshold = optimize.brentq(lambda value: detected(value, 1) - WEAVE_P_DET, 1e-3, 2 * power.max() + 100)
    return np.array([detected(threshold, factor) for factor in depth_factors])
