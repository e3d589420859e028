"""How the loudest 2F of noise grows with frequency, so that one threshold serves a wide band."""

from typing import Any

import numpy as np

from raysearch import streams
from raysearch.cw import noise
from raysearch.cw.case import Case
from raysearch.models.cascade.design import first_stretch
from raysearch.models.cascade.matched_filter import MatchedFilter, plan_frequency
from raysearch.parallel import progress_bar

TERMS = 3
FREQUENCIES = 10
NARROW_RATIO = 1.05  # within it, the false-alarm rate changes by about a tenth
FALSE_ALARM = 0.0076  # a window; the level that is made the same at all frequencies
UNFITTED_SHARE = 0.4  # the quietest windows count only as lying below the others


def is_needed(case: Case) -> bool:
    return case.freq[1] > NARROW_RATIO * case.freq[0]


def terms(case: Case, effort: float, freq: np.ndarray) -> np.ndarray:
    """[n, TERMS]: a parabola in log frequency, and a step where the first stage stops being joint."""
    octaves = np.log2(freq / case.freq[1])
    single = [not first_stretch(case, plan_frequency(case, one), effort)[1] for one in freq]
    return np.column_stack([octaves, octaves**2, single])


def terms_at(matched: MatchedFilter, first_bins: np.ndarray) -> np.ndarray:
    """[n, TERMS] for windows with these `first_bins`."""
    case, (unique, which) = matched.case, np.unique(first_bins, return_inverse=True)
    return terms(case, matched.effort, np.clip((unique + case.bins / 2) / case.segment_duration, *case.freq))[which]


def layer(offsets: np.ndarray) -> Any:
    """A frozen Keras layer from `terms` to the 2F that they add to noise, for the coefficients `offsets`."""
    import keras

    dense = keras.layers.Dense(1, use_bias=False, trainable=False, name="calibration")
    dense.build((None, len(offsets)))
    dense.set_weights([offsets[:, None]])
    return dense


def fit(matched: MatchedFilter, windows: int) -> np.ndarray:
    """The coefficients of `terms` that follow the threshold, from so many noise windows at each frequency."""
    case = matched.case
    freq = np.repeat(np.geomspace(*case.freq, FREQUENCIES), windows)
    loudest = np.empty(len(freq))
    with progress_bar("calibration", len(freq), 0, "window") as bar:
        for index, first_bin in enumerate(np.rint(freq * case.segment_duration - case.bins / 2)):
            window = noise.noise(case, streams.generator(0, "cascade calibration", index), 1)[0]
            loudest[index] = matched.finalists(window, int(first_bin))["two_f"].max()
            bar.update()
    return fit_levels(terms(case, matched.effort, freq), loudest)


def fit_levels(columns: np.ndarray, loudest: np.ndarray) -> np.ndarray:
    """Least squares give the trend; the step comes from a Gumbel fit to the tail on either side of it."""
    from scipy import stats

    centred = columns - columns.mean(0)
    centred[:, 1] *= np.ptp(columns[:, 0]) > 2  # over two octaves or less, a curvature would fit only noise
    coefficients = np.linalg.lstsq(centred, loudest - loudest.mean(), rcond=1e-9)[0]
    single = columns[:, 2] > 0
    if 0 < single.sum() < len(single):
        levels = []
        for side in (~single, single):
            residuals = (loudest - columns @ coefficients)[side]
            floor = np.quantile(residuals, UNFITTED_SHARE)
            tail = stats.CensoredData.left_censored(np.maximum(residuals, floor), residuals < floor)
            levels.append(stats.gumbel_r.isf(FALSE_ALARM, *stats.gumbel_r.fit(tail, loc=floor, scale=2)))
        coefficients[2] += levels[1] - levels[0]
    return coefficients
