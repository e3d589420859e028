"""What a cascade that loses nothing would find."""

import numpy as np

from raysearch.cw import coordinates, series


def two_f_at_the_source(cascade, windows, params):
    """The peak of 2F [n] next to the true parameters of each window's signal."""
    case, heterodyne = cascade.case, params["first_bin"] / cascade.case.segment_duration
    points = coordinates.from_physical(case.observation, params, heterodyne).astype(np.float32)
    peaks = []
    for window, point, freq in zip(windows, points, heterodyne, strict=True):
        stages = cascade.matched.stages(freq + case.band / 2)
        peaks += stages.estimated(series.to_series(window[None]), point[None, None], freq[None])
    return np.array([peak["two_f"][0] for peak in peaks])
