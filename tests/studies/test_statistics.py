import numpy as np
import pytest
from scipy import stats

import raysearch
from raysearch.cw.catalogue import get_case
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.base import Detector
from raysearch.parallel import LocalPool, Shards
from raysearch.studies import efficiency, matched_filter, noise_scores, skymap, thresholds

CASE = get_case("allsky-20-short")


class LoudestColumn(Detector):
    """The most power in any frequency bin: its distribution in noise is known exactly."""

    def _score(self, windows, first_bin):
        return np.einsum("nsbc,nsbc->nb", windows, windows).max(1)


def test_the_naive_rate_of_a_benchmark_window_is_the_papers():
    assert thresholds.false_alarm_in(get_case("allsky-20").band, 0.01) == pytest.approx(0.0076, abs=5e-5)


@pytest.mark.parametrize(("band", "method"), [(400, "counting"), (20, "exponential tail fit")])
def test_the_stated_rate_holds_on_independent_noise(tmp_path, band, method):
    plan, pool = noise_scores.NoiseBands(CASE, band), LocalPool(lambda: LoudestColumn(CASE))
    threshold = thresholds.from_sliding(noise_scores.measure(plan, pool, Shards(Folder(tmp_path), "")), plan.band, 0.01)
    assert threshold.method == method
    low, high = np.quantile(threshold.draws, [0.025, 0.975])
    exact = stats.chi2.ppf(0.99 ** (1 / (0.05 * CASE.segment_duration)), 32)
    assert low < exact < high
    assert high - low < 10

    fresh = noise_scores.measure(
        noise_scores.NoiseBands(CASE, 400, seed=1), pool, Shards(Folder(tmp_path / "fresh"), "")
    ).max(1)
    stated = thresholds.false_alarm_in(plan.band, 0.01)
    error = 3 * np.sqrt(stated / len(fresh))
    assert np.mean(fresh > high) - error < stated < np.mean(fresh > low) + error


@pytest.mark.parametrize("noise_samples", [400, 5000])
def test_the_interval_covers_the_truth_only_thanks_to_the_thresholds_error(noise_samples):
    rng, signal = np.random.default_rng(0), stats.norm(5.5, 2)
    truth = signal.sf(stats.gumbel_r.isf(0.005))
    covered, covered_without = [], []
    for _ in range(400):
        threshold = thresholds.from_independent(rng.gumbel(size=noise_samples), 0.005)
        scores = signal.rvs(2000, rng)
        certain = thresholds.Threshold(threshold.value, np.full(2000, threshold.value), "")
        for hits, estimate in (
            (covered, efficiency.p_det(scores, threshold)),
            (covered_without, efficiency.p_det(scores, certain)),
        ):
            hits.append(estimate.low <= truth <= estimate.high)
    assert 0.91 < np.mean(covered) < 0.99
    assert np.mean(covered_without) < 0.6


def test_a_tail_fit_reports_its_predictions_beside_the_counts():
    check = thresholds.from_independent(np.random.default_rng(1).exponential(size=2000), 0.002).check
    np.testing.assert_array_less(
        abs(np.subtract(check["counted"], check["predicted"])), 3 * np.sqrt(check["predicted"])
    )
    assert check["predicted"][-1] == 4


def test_too_little_noise_is_refused_with_the_amount_needed():
    with pytest.raises(InputError, match=r"a tail fit needs 2,500 Hz, counting 100,0\d\d Hz"):
        noise_scores.NoiseBands(CASE, 10).check(1e-5)


def test_a_crossing_is_found_within_its_interval():
    rng, positions = np.random.default_rng(2), np.arange(12.0)
    threshold = thresholds.from_independent(rng.normal(size=20000), 0.01)
    points = efficiency.curve([rng.normal(x / 2, 1, 3000) for x in positions], threshold)
    found = efficiency.crossing(positions, points, 0.9)
    assert found.low < 2 * (stats.norm.isf(0.01) + stats.norm.isf(0.1)) < found.high < found.low + 0.5
    assert efficiency.crossing(positions[:4], points[:4], 0.9) is None


def test_the_matched_filter_curve_passes_through_weaves_point():
    loud, anchor, weak = matched_filter.p_det(get_case("allsky-20"), np.array([0.5, 1, 2]))
    assert anchor == pytest.approx(0.9)
    assert loud > 0.999
    assert 0.2 < weak < 0.45


def test_sliding_covers_a_band_that_ends_between_windows():
    band = np.concatenate(raysearch.noise_windows(CASE, 3), 1)[:, :170]
    band[:, 169] += 5
    peaks = LoudestColumn(CASE).candidates(band, 432000)
    assert peaks["freq"][peaks["statistic"].argmax()] * 21600 == pytest.approx(432000 + 170 - 32)


@pytest.mark.parametrize(
    ("windows", "first_bin", "message"),
    [
        (np.zeros((2, 8, 60, 4)), 0, r"\(n, 8, 64, 4\), not \(2, 8, 60, 4\)"),
        (np.full((2, 8, 64, 4), np.nan), 0, "NaN"),
        (np.zeros((2, 8, 64, 4)), [1, 2, 3], "first_bin"),
        (np.zeros((2, 8, 64, 4), complex), 0, "imaginary"),
    ],
)
def test_bad_windows_are_an_error_and_never_a_score(windows, first_bin, message):
    with pytest.raises(InputError, match=message):
        LoudestColumn(CASE).score(windows, first_bin)


def test_the_sky_map_holds_power_fixed_and_finds_the_half_way_point(tmp_path):
    class Energy(Detector):
        def _score(self, windows, first_bin):
            return np.sum(windows**2, (1, 2, 3))

    study, pool = skymap.SkyStudy(CASE, 2048 + 300, 0), LocalPool(lambda: Energy(CASE))
    power = study.half_power(pool, 2048)
    assert power == pytest.approx(300, rel=0.04)
    table = study.measure(power, 48, 200, pool, Shards(Folder(tmp_path), ""))
    assert np.mean(table["detected"]) == pytest.approx(100, abs=6)
    assert np.std(table["detected"]) < 1.4 * np.sqrt(50)  # binomial: total power favours no direction


def test_the_healpix_map_puts_a_patch_where_it_is():
    import healpy

    alpha, delta = skymap.even_sky(np.arange(3000), 3000)
    patch = np.hypot(alpha - 4.5, delta + 0.7) < 0.3
    values = skymap.to_healpix(
        {"alpha": alpha, "delta": delta, "detected": 10 * patch, "injections": np.full(3000, 10)}
    )
    assert healpy.get_interp_val(values, np.pi / 2 + 0.7, 4.5) == pytest.approx(1)
    assert values.mean() == pytest.approx(patch.mean(), rel=0.05)
