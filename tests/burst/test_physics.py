"""Waveforms, their projection and their quality measures."""

import lal
import lalsimulation
import numpy as np
import pytest
import scipy.stats

from raysearch.burst import projection, quality
from raysearch.burst import waveforms as wf
from raysearch.burst.excess_power import excess_power

LABELS = np.arange(300) % 5


def overlap(first, second):
    return np.vdot(first, second) / np.linalg.norm(first) / np.linalg.norm(second)


def values(*numbers):
    return [np.array([number]) for number in numbers]


@pytest.fixture(scope="module")
def prior():
    return quality.assess(wf.draw(np.random.default_rng(0), LABELS), LABELS)


def test_waveforms_peak_at_one_near_their_epoch():
    waveforms = wf.draw(np.random.default_rng(1), LABELS)
    np.testing.assert_allclose(np.abs(waveforms).max(axis=1), 1)
    peaks = wf.TIMES[np.abs(waveforms).argmax(axis=1)]
    assert 0.36 < peaks.min() < 0.42
    assert 0.58 < peaks.max() < 0.64


def test_bbh_matches_lal_time_domain_waveform():
    plus, cross = lalsimulation.SimInspiralChooseTDWaveform(
        50 * lal.MSUN_SI, 35 * lal.MSUN_SI, *[0] * 6, 1e8 * lal.PC_SI, *[0] * 5, 1 / wf.RATE, 15, 20, None,
        lalsimulation.IMRPhenomD,
    )  # fmt: skip
    rotating = np.pad(plus.data.data + 1j * cross.data.data, wf.SAMPLES)
    peak = np.abs(rotating).argmax()

    def weigh(series):  # above the taper, which LAL's waveform lacks
        return np.fft.irfft(np.fft.rfft(projection.whiten(series)) * (wf.BBH_TAPER[1] + 2 < wf.FREQUENCIES))

    phases = [weigh(part[peak - 461 : peak + 563]) for part in (rotating.real, rotating.imag)]

    def match(*parameters):
        ours = weigh(wf.bbh(*values(*parameters, 0.45, 1.0))[0])
        return max(np.hypot(*(overlap(np.roll(ours, lag), phase) for phase in phases)) for lag in range(-8, 9))

    assert match(50.0, 35.0) > 0.97
    assert match(35.0, 30.0) < 0.9


def test_masses_follow_the_power_law():
    masses = wf.draw_masses(np.random.default_rng(2), 5000)
    assert np.all(masses[0] >= masses[1])
    assert scipy.stats.kstest(masses.ravel(), scipy.stats.truncpareto(0.6, 70 / 30, scale=30).cdf).pvalue > 0.01


def test_class_vectors():
    vertex, simplex, uniform = (wf.class_vectors(np.random.default_rng(3), 4000, mixing) for mixing in wf.MIXINGS)
    assert set(np.unique(vertex)) == {0, 1}
    np.testing.assert_allclose(simplex.sum(axis=1), 1, atol=1e-6)
    assert scipy.stats.kstest(simplex[:, 0], scipy.stats.beta(1, 4).cdf).pvalue > 0.01
    assert scipy.stats.kstest(uniform.ravel(), "uniform").pvalue > 0.01


def test_projection_matches_lal_detector_strain():
    rng = np.random.default_rng(4)
    waveform = wf.sine_gaussian(*values(220.0, 0.01, 0.5, 0.3))
    start = lal.LIGOTimeGPS(projection.GPS) - 0.5
    plus, cross = (lal.CreateREAL8TimeSeries("", start, 0, 1 / wf.RATE, lal.StrainUnit, wf.SAMPLES) for _ in "+x")
    plus.data.data, cross.data.data = waveform[0], np.zeros(wf.SAMPLES)
    for sky in projection.draw_sky(rng, 5):
        expected = []
        for name in projection.DETECTORS:
            strain = lalsimulation.SimDetectorStrainREAL8TimeSeries(
                plus, cross, *sky, lal.cached_detector_by_prefix[name]
            )
            first = round(float(start - strain.epoch) * wf.RATE)
            expected.append(projection.whiten(strain.data.data[first : first + wf.SAMPLES]))
        ours = projection.project(waveform, sky[None], np.array([7.0]))[0].T
        assert np.linalg.norm(ours) == pytest.approx(7, rel=1e-5)
        assert overlap(ours, np.array(expected)) > 0.999
        assert overlap(np.roll(ours, 1, axis=1), np.array(expected)) < 0.5


def test_whitening_follows_the_published_design_curve(shared_data):
    frequency, asd = np.loadtxt(shared_data / "asd" / "LIGO-T1800044-v5-aLIGO_DESIGN.txt").T
    flat = (projection.whitening_filter() * np.interp(wf.FREQUENCIES, frequency, asd))[20:480]
    np.testing.assert_allclose(flat / flat[100], 1, atol=0.02)
    assert not projection.whitening_filter()[:20].any()


def test_examples_are_half_signal_with_the_stated_snr():
    rng = np.random.default_rng(5)
    data, snr = projection.examples(rng, wf.draw(rng, np.arange(1000) % 4))
    assert not snr[1::2].any()
    assert scipy.stats.kstest(snr[::2], scipy.stats.uniform(1, 15).cdf).pvalue > 0.01
    excess = np.square(data).sum(axis=(1, 2)) - data[0].size - snr**2
    assert abs(excess.mean()) < 5
    assert np.mean(excess_power(data)[snr > 12] > excess_power(data)[snr == 0].max()) > 0.95


def test_analytic_waveforms_fit_their_own_class(prior):
    for name, each in prior.items():
        assert np.median(each.fit.overlap) > (0.9 if name == quality.NOISE_BURST else 0.99)
        assert each.agreement > (0.6 if name == quality.NOISE_BURST else 0.95)


def test_fit_recovers_parameters():
    fit = quality.best_fit(wf.ringdown(*values(133.0, 0.012, 0.57, 2.0)), "ringdown")
    assert fit.parameters["frequency"] == pytest.approx(133, abs=4)
    assert fit.parameters["decay"] == pytest.approx(0.012, rel=0.12)
    assert fit.parameters["epoch"] == pytest.approx(0.57, abs=0.002)


def test_quality_exposes_collapse_noise_and_wrong_classes(prior):
    rng = np.random.default_rng(6)
    fresh = wf.draw(rng, LABELS)

    def measure(waveforms):
        return quality.summarise(quality.assess(waveforms, LABELS), prior)

    assert measure(fresh)["quality"] > 0.75
    collapsed = measure(fresh[LABELS])
    assert collapsed["overlap"] > 0.95
    assert collapsed["coverage"] < 0.5
    assert measure(fresh + 0.1 * rng.standard_normal(fresh.shape))["overlap"] < 0.8
    assert measure(np.roll(fresh, 1, axis=0))["agreement"] < 0.15
