"""The learned statistic and its calibration along frequency."""

import numpy as np
import pytest
from scipy import stats

from raysearch.cw import noise, prior, signals
from raysearch.cw.catalogue import get_case
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.cascade import calibration, ranking
from raysearch.models.cascade.settings import CascadeSettings

SHORT = get_case("allsky-20-short")


def test_drawn_examples_look_like_the_peaks_of_real_signals():
    rng = np.random.default_rng(0)
    matched = CascadeSettings(effort=0.3).matched_filter(SHORT)
    params = prior.draw(SHORT, rng, 150)
    windows = signals.signal_windows(SHORT, params) + noise.noise(SHORT, rng, 150)
    real = []
    for peaks in matched.search(windows, params["first_bin"]):
        if 55 < peaks["two_f"].max() < ranking.TWO_F_RANGE[1]:
            real.append(ranking.features(SHORT, peaks, peaks["two_f"])[peaks["two_f"].argmax()])
    drawn, labels = ranking.examples(SHORT, rng, 8000)
    signal, peak = drawn[labels[:, 0] == 1], drawn[labels[:, 0] == 0]
    np.testing.assert_array_equal(signal[:, ranking.LOUDNESS], peak[:, ranking.LOUDNESS])
    loud = signal[:, ranking.LOUDNESS] > ranking.loudness(55)
    np.testing.assert_allclose(np.mean(real, 0), signal[loud].mean(0), atol=0.12)
    assert peak[:, ranking.DENSITY].mean() > signal[:, ranking.DENSITY].mean() + 0.01  # noise crowds where templates do


def test_one_sky_position_leaves_nothing_to_learn():
    drawn, _ = ranking.examples(get_case("g347-20"), np.random.default_rng(0), 100)
    np.testing.assert_array_equal(drawn[::2], drawn[1::2])


def test_levels_follow_a_trend_and_a_heavier_tail():
    octaves = np.repeat(np.linspace(-5.6, 0, 10), 3000)
    columns = np.column_stack([octaves, octaves**2, octaves > -2])
    noise_law = stats.gumbel_r(60 + 3 * octaves + 0.1 * octaves**2 - 4 * columns[:, 2], 2 + columns[:, 2])
    coefficients = calibration.fit_levels(columns, noise_law.rvs(random_state=0))
    levels = noise_law.isf(calibration.FALSE_ALARM)
    assert np.ptp(levels) > 10
    assert np.ptp(levels - columns @ coefficients) < 0.6


@pytest.mark.slow
def test_a_wide_band_is_calibrated_in_the_stored_network(tmp_path):
    case = SHORT.replace(freq=(5, 60), window_band=None)
    settings = CascadeSettings(effort=0.1, calibration_windows=15)
    Folder(tmp_path).write_bytes(networks.MODEL_FILE, networks.to_bytes(settings.build(case)))
    calibrated, plain = settings.detector(case, settings.load(Folder(tmp_path))), settings.detector(case)
    assert plain.depends_on_frequency and not calibrated.depends_on_frequency
    windows = noise.noise(case, np.random.default_rng(2), 50)

    def rise(detector):
        return detector.score(windows, 52 * 21600).mean() - detector.score(windows, 6 * 21600).mean()

    assert rise(plain) > 4
    assert abs(rise(calibrated)) < 1.5
