"""What is left of a band of a case's data once a signal of its prior is subtracted."""

import math
from collections.abc import Mapping

import numpy as np

from raysearch.cw import fitting, series, source
from raysearch.cw.case import Case
from raysearch.cw.fstatistic import Baseband


def prior_ranges(case: Case, freq: float) -> fitting.Ranges:
    """The ranges within which a signal near `freq` Hz is fitted."""
    f1dot, f2dot = case.spin_down_ranges(freq)
    unbounded = ("freq",) if case.sky else ("freq", *source.SKY)
    return dict.fromkeys(unbounded, (-math.inf, math.inf)) | {"f1dot": f1dot, "f2dot": f2dot}


def subtracted(case: Case, band: np.ndarray, first_bin: int, params: Mapping[str, float]) -> np.ndarray:
    """`band` [segment, bin, channel] less the signal near `params` that fits it best."""
    data = Baseband.of_window(case, band, first_bin)
    fitted = fitting.climb(data, params, prior_ranges(case, params["freq"]))
    return series.from_series(data.without(fitted).values, case.segments)
