"""The table of candidates, clustering, the recovery curve and the cascade's subtraction, each alone."""

import numpy as np
import pytest
from scipy import optimize, stats

from raysearch import get_case, streams
from raysearch.cw import noise, prior, signals, tracks
from raysearch.formats.folder import Folder
from raysearch.formats.shard_records import as_record, part_of
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.search import frequency_errors, limits, recovery, vetoes
from raysearch.search.candidates import Candidates, Veto
from raysearch.search.windows import clustering

CASE = get_case("allsky-20-short")


def peaks(count):
    rng = streams.generator(0, "peaks")
    two_f = rng.uniform(30, 60, count)
    columns = {"statistic": two_f, "two_f": two_f, "two_f_H1": two_f / 2, "two_f_L1": two_f / 2}
    return Candidates.of_model(prior.draw_sources(CASE, rng, count) | columns, CASE, CASE.start)


@pytest.mark.parametrize("count", [0, 3])
def test_a_shard_keeps_its_peaks_and_its_facts(count, tmp_path):
    found, folder = peaks(count).vetoed(np.arange(count) == 1, Veto.STEADY_LINE, "H1"), Folder(tmp_path)
    folder.write_table("shard", as_record(peaks=found.as_table(), data={"sqrt_sn": 1e-23}))
    record = folder.read_table("shard")
    read = Candidates.joined([Candidates.from_table(part_of(record, "peaks")), found[:0]])
    np.testing.assert_equal(read.as_table(), found.as_table())
    assert read.reasons() == ["", "a line of constant frequency in H1", ""][:count]
    assert part_of(record, "data") == {"sqrt_sn": 1e-23}


def test_a_stretch_without_peaks_gives_an_empty_table():
    found = vetoes.screened(clustering.cluster(peaks(0), CASE.span), CASE.freq, None)
    assert len(found) == 0


@pytest.mark.parametrize(
    ("start", "is_reached"), [(1237068018, True), (1245110418, False)], ids=["equinox", "solstice"]
)
def test_a_frequency_error_reaches_the_mirror_image_only_where_that_fits(start, is_reached):
    case = CASE.replace(start=start, freq=(50, 51), detectors=("H1",))
    star = {"freq": 50.0, "f1dot": -5e-11, "f2dot": 0.0, "alpha": 1.0, "delta": 0.7, "two_f": 100.0}
    star |= {"statistic": 100.0, "two_f_H1": 100.0}
    both = {key: np.array([value, -value if key == "delta" else value]) for key, value in star.items()}
    error = frequency_errors.added_to(Candidates.of_model(both, case, start), case, start).freq_error[0]
    seen = tracks.detector_frequency(case.observation, both, np.linspace(0, case.span, 50))
    if is_reached:
        assert 2e-3 < abs(np.mean(seen[0] - seen[1])) < error < 4e-3
    else:
        assert error < 1e-3


@pytest.mark.parametrize(("statistic", "counts"), [([60, 50], True), ([50, 60], False), ([35, 30], False)])
def test_an_injection_is_recovered_only_by_its_loudest_peak(statistic, counts):
    """The second of its two peaks lies outside the band."""
    found = peaks(2).replace(freq=np.array([20.0, 20.002]), statistic=np.array(statistic))
    assert limits.is_recovery(found, (19.9999, 20.0001), loudest=40) == counts


def test_the_interval_of_a_limit_covers_the_truth():
    """A signal is recovered if its 2F, which is non-central chi-squared, exceeds 50; and 2 % are lost."""
    cosi = np.linspace(0, 1, 1000)
    population = np.sqrt((1 + cosi**2) ** 2 / 4 + cosi**2)

    def chance(rho):
        return 0.98 * stats.ncx2.sf(50, 4, rho**2)

    truth, intervals = optimize.brentq(lambda scale: chance(scale * population).mean() - 0.9, 5, 50), []
    for seed in range(30):
        rho = np.geomspace(4.5, 21, 200)
        curve = recovery.Curve.fitted(rho, streams.generator(seed, "recovered").random(200) < chance(rho))
        intervals.append(curve.scale_for(recovery.quantiles(population), 0.9))
    value, low, high = np.transpose(intervals)
    assert np.mean(value) == pytest.approx(truth, rel=0.03)
    assert np.mean((low < truth) & (truth < high)) > 0.8
    never = recovery.Curve.fitted(rho, np.arange(200) % 2 == 0).scale_for(recovery.quantiles(population), 0.9)
    assert never.value == np.inf


def test_the_cascade_finds_a_signal_under_a_louder_one_and_frequency_errors_hold():
    rng, first_bin, errors = streams.generator(0, "pairs"), 20 * 21600, []
    model = CascadeSettings().detector(CASE)
    for _ in range(4):
        place = {"alpha": rng.uniform(0, 6), "delta": rng.uniform(-1, 1), "cosi": 1.0}
        pair = prior.draw(CASE, rng, 2, freq=np.array([20.0044, 20.0047]), depth=np.array([10.0, 20.0]), **place)
        band = noise.noise(CASE, rng, 1, 192)
        for row in range(2):
            signals.inject(CASE, {key: own[[row]] for key, own in pair.items()} | {"first_bin": [first_bin]}, band)
        found = Candidates.of_model(model.candidates(band[0], first_bin), CASE, CASE.start).loudest_first()
        found = frequency_errors.added_to(found[found.statistic > 70], CASE, CASE.start)
        assert len(found) == 2
        errors += list(np.abs(found.freq - pair["freq"]) / found.freq_error)
    assert 0.01 < max(errors) < 1
