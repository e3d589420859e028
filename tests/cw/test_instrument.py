"""The simulated instrument: its floor and its lines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysearch
from raysearch import streams
from raysearch.cw import line_noise, series
from raysearch.errors import InputError
from raysearch.runs.settings import resolve_case

CASE = raysearch.get_case("allsky-20-lines")
SHORT = raysearch.get_case("allsky-20-short")


def rng(index=0):
    return streams.generator(0, "test-instrument", index)


def only_lines(case, n, bins):
    windows = np.zeros((n, case.segments, bins, case.shape[2]), np.float32)
    line_noise.add_lines(case, windows, rng())
    return windows, line_noise.draw(case, rng(), n, bins)


def test_the_named_case_has_a_line_in_each_detector_for_each_window_and_a_tenth_in_both():
    lines = line_noise.draw(CASE, rng(), 8000, CASE.bins)
    inside = (lines.place >= 0) & (lines.place < CASE.bins)
    np.testing.assert_allclose(np.bincount(lines.detector[inside]) / 8000, 1, atol=0.05)
    _, copies = np.unique(lines.place, return_counts=True)
    assert 2 * np.sum(copies == 2) / len(lines.place) == pytest.approx(0.1, abs=0.015)
    assert np.mean(lines.power > 2000) == pytest.approx(0.1, abs=0.02)


@given(st.floats(2, 200), st.floats(0, 1), st.floats(0, 1), st.sampled_from([("H1",), ("H1", "L1", "V1")]))
def test_each_detector_has_the_stated_rate_however_lines_are_grouped(rate, comb_share, shared, detectors):
    case = SHORT.replace(detectors=detectors, noise={"lines_per_hz": rate, "comb_share": comb_share, "shared": shared})
    bins, windows = 4320, round(20000 / rate)
    lines = line_noise.draw(case, rng(), windows, bins - 2 * line_noise.MARGIN_BINS)
    assert np.sum(lines.detector == 0) / (windows * 0.2) == pytest.approx(rate, rel=0.1)


def test_each_window_has_lines_in_proportion_to_its_crowding():
    lines = line_noise.draw(CASE, rng(), 3, CASE.bins, crowding=[3000, 0, 1000])
    np.testing.assert_allclose(np.bincount(lines.window[lines.detector == 0]), [3000, 0, 1000], rtol=0.1)


def test_a_combs_teeth_are_evenly_spaced():
    case = SHORT.replace(noise={"lines_per_hz": 2, "comb_share": 1, "wandering": 1, "shared": 0})
    lines = line_noise.draw(case, rng(), 20, 10 * 21600)
    for comb in np.unique(lines.wander[:, 0]):
        steps = np.diff(lines.place[lines.wander[:, 0] == comb]) / 21600
        np.testing.assert_allclose(steps, steps[0])
        assert 0.088 <= steps[0] <= 2


@pytest.mark.parametrize("kind", ["steady", "wandering", "intermittent"])
def test_a_line_has_its_power_and_its_behaviour(kind):
    behaviour = {"wandering": kind == "wandering", "intermittent": kind == "intermittent"}
    case = CASE.replace(detectors=("H1",), noise={key: float(on) for key, on in behaviour.items()} | {"drift": 0})
    windows, lines = only_lines(case, 400, 256)
    alone = np.flatnonzero((np.bincount(lines.window)[lines.window] == 1) & (abs(lines.place - 128) < 90))
    data = series.to_series(windows[lines.window[alone]])[:, 0]
    np.testing.assert_allclose((abs(data) ** 2).sum(1), lines.power[alone], rtol=0.02)

    spectra = abs(np.fft.fft(data, 4 * data.shape[1], norm="ortho")) ** 2
    in_a_sinusoid = 4 * spectra.max(1) / lines.power[alone]
    switched_off = np.mean(abs(data) ** 2 < 0.1 * lines.power[alone, None] / data.shape[1])
    assert (np.median(in_a_sinusoid) > 0.9) == (kind == "steady")
    assert (switched_off > 0.2) == (kind == "intermittent")
    if kind == "steady":
        np.testing.assert_allclose(spectra.argmax(1) / (4 * case.segments), lines.place[alone], atol=0.01)


def test_a_drifting_floor_and_loud_sfts_weigh_signals_without_changing_their_mean_power():
    weights = np.array(CASE.observation.weights)[..., 2]
    assert 0.05 < weights.reshape(2, 10, -1).mean(2).std() < 0.2
    assert 2 <= np.sum(weights[:, 1:] < 0.75 * weights[:, :-1]) <= 20
    params = raysearch.draw_signals(CASE, 200)
    ratio = raysearch.rho_squared(CASE, params) / raysearch.rho_squared("allsky-20", params)
    assert ratio.mean() == pytest.approx(1, abs=0.005)
    assert ratio.std() > 0.002


def test_lines_respect_gaps_and_fewer_windows_are_a_prefix_of_more():
    case = SHORT.replace(weights=[[(0, 86400, 1)], [(0, 172800, 1)]], noise={"lines_per_hz": 1000})
    windows = raysearch.noise_windows(case, 70)
    assert abs(windows[:, 4:, :, :2]).max() < 1e-3
    assert windows[:, 4:, :, 2:].var() > 2
    np.testing.assert_array_equal(raysearch.noise_windows(case, 3), windows[:3])


def test_noise_is_chosen_by_name_and_changed_key_by_key():
    assert resolve_case({"base": "allsky-20-lines", "noise": "Gaussian"}).noise is None
    assert resolve_case({"base": "allsky-20", "noise": "instrument"}).name == "allsky-20-modified"
    changed = resolve_case({"base": "allsky-20-lines", "noise": {"shared": 0.5}}).noise
    assert (changed.shared, changed.lines_per_hz) == (0.5, 26)
    with pytest.raises(InputError, match=r"case\.noise.*use --like"):
        resolve_case({"base": "allsky-20", "noise": "data/*.sft"})
