"""The source model, its linear basis, the F-statistic and the climb, against LAL over up to two years."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lal_reference import lal_windows

from raysearch.cw import fitting, fstatistic, geometry, source
from raysearch.cw.basis import Basis
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, YEAR
from raysearch.cw.fstatistic import Baseband
from raysearch.cw.observation import Observation
from raysearch.data.case_noise import noise_windows

START = 1_238_166_018
TWO_YEARS = Observation(("H1", "L1"), START, 730 * DAY)
TIMES = np.sort(np.random.default_rng(0).uniform(0, TWO_YEARS.span, 300)).round()
ALONE = {"freq": 1500.0, "f1dot": -1e-8, "f2dot": 1e-18, "alpha": 4.2757, "delta": -0.273}
BINARY = ALONE | {"asini": 3.0, "period": 68023.92, "t_asc": START - 1.7e8}
TIGHT = ALONE | {"asini": 5.0, "period": 6500.0, "t_asc": START + 100.0}  # at the limit of the orbital speed
LOUD = {"h0": 0.3, "cosi": 0.4, "psi": 0.3, "phi0": 2.0}
FREE = (-np.inf, np.inf)


def lal_phase(params, detector):
    """Cycles and Hz at TIMES."""
    import lal
    import lalpulsar

    stamps = lalpulsar.CreateTimestampVector(len(TIMES))
    stamps.deltaT = 1
    for index, time in enumerate(TIMES):
        stamps.data[index] = lal.LIGOTimeGPS(START + int(time))
    states = lalpulsar.GetDetectorStates(stamps, lal.cached_detector_by_prefix[detector], geometry.ephemeris(), 0)
    sky = lal.SkyPosition()
    sky.longitude, sky.latitude, sky.system = params["alpha"], params["delta"], lal.COORDINATESYSTEM_EQUATORIAL
    times = lalpulsar.GetSSBtimes(states, sky, lal.LIGOTimeGPS(START), lalpulsar.SSBPREC_RELATIVISTIC)
    if source.has_orbit(params):
        orbit = lalpulsar.PulsarDopplerParams()
        orbit.asini, orbit.period, orbit.tp = params["asini"], params["period"], params["t_asc"]
        orbit.fkdot = np.array([1e8, 0, 0, 0, 0, 0, 0])  # sets the accuracy to which LAL solves Kepler's equation
        times = lalpulsar.AddBinaryTimes(times, orbit)
    cycles = np.polynomial.Polynomial([0, params["freq"], params["f1dot"] / 2, params["f2dot"] / 6])
    return cycles(times.DeltaT.data), cycles.deriv()(times.DeltaT.data) * times.Tdot.data


@pytest.mark.parametrize("params", [ALONE, BINARY, TIGHT])
def test_phase_and_frequency_match_lal_for_two_years(params):
    sampled = geometry.sample(TWO_YEARS, TIMES)
    cycles, freq = np.array([lal_phase(params, name) for name in TWO_YEARS.detectors]).swapaxes(0, 1)
    np.testing.assert_allclose(source.phase(sampled, params)[0], cycles, rtol=0, atol=0.002)
    np.testing.assert_allclose(source.frequency(sampled, params)[0], freq, rtol=0, atol=2e-5)


@pytest.mark.parametrize("key", source.phase_parameters(BINARY))
def test_slopes_are_the_derivatives_of_the_phase(key):
    sampled = geometry.sample(TWO_YEARS, TIMES)
    slope = source.slopes(sampled, BINARY)[key]
    step = 3 / np.abs(slope).max()
    above, below = (source.phase(sampled, BINARY | {key: BINARY[key] + sign * step}) for sign in (1, -1))
    np.testing.assert_allclose((above - below) / 2, slope * step, atol=0.001)


@pytest.mark.parametrize(
    ("params", "basis"),
    [
        (ALONE, Basis(TWO_YEARS, 3)),
        (ALONE, Basis(TWO_YEARS, 3, (4.2757, -0.273))),
        (
            BINARY | {"f2dot": 0, "f1dot": -1e-10},
            Basis(TWO_YEARS, 2, (4.2757, -0.273), (68023.91, START - 1.7e8 + 200)),
        ),
    ],
)
def test_the_basis_gives_lals_phase_and_converts_back(params, basis):
    point = basis.coordinates(params)
    error = basis.functions(TIMES) @ point[0] - [lal_phase(params, name)[0] for name in TWO_YEARS.detectors]
    assert error.std() < (0.002 if basis.sky else 0.03)  # the Shapiro delay, at 1500 Hz
    back = basis.parameters(point[:, : basis.searched])
    sampled = geometry.sample(TWO_YEARS, TIMES)
    assert (source.phase(sampled, back) - source.phase(sampled, params)).std() < 0.001


@given(st.floats(-0.99, 0.99), st.floats(-0.78, 0.78), st.floats(0.01, 6.27))
def test_amplitude_parameters_convert_back(cosi, psi, phi0):
    back = source.amplitude_parameters(source.pattern_amplitudes(2.0, cosi, psi, phi0))
    assert list(back.values()) == pytest.approx([2.0, cosi, psi, phi0], abs=1e-9)


def lal_baseband(params, days, band):
    """A signal that LAL makes, without noise."""
    case = Case(start=START, span=days * DAY, freq=(20, 20), depth=1, window_band=band)
    first_bin = round((params["freq"] - band / 2) * case.segment_duration)
    columns = {key: np.array([value]) for key, value in params.items()}
    window = lal_windows(case, columns | {"depth": 1 / columns["h0"], "first_bin": np.array([first_bin])})[0]
    return case, window, Baseband.of_window(case, window, first_bin)


def ranges_of(params):
    return dict.fromkeys(source.phase_parameters(params), FREE)


@pytest.mark.parametrize(
    ("params", "days", "band"),
    [
        (ALONE | {"freq": 20.0, "f1dot": -1e-10 * DAY / YEAR}, 365, 0.008),
        (ALONE | {"freq": 300.0}, 3, 0.1),
        (BINARY | {"freq": 100.0, "f1dot": -1e-10}, 10, 0.1),
    ],
)
def test_lals_signal_is_fitted_and_subtracted(params, days, band):
    _, window, data = lal_baseband(params | LOUD, days, band)
    power = np.sum(window.astype(float) ** 2)
    fitted = fstatistic.demodulate(data, params)
    assert fitted.two_f() == pytest.approx(power, rel=0.004)
    assert fitted.amplitude_parameters() == pytest.approx(LOUD, rel=0.01, abs=0.006)
    assert np.sum(np.abs(data.without(fitted).values) ** 2) < 0.004 * power
    assert np.sum(np.abs(data.with_signal(params | LOUD | {"phi0": 2 + np.pi}).values) ** 2) < 0.004 * power
    assert fitted.at(params | {"freq": params["freq"] + 1 / (days * DAY)}).two_f() < 0.5 * power

    slopes = source.slopes(fitted.sampled, params)
    guess = {key: params[key] + 0.06 / slope.std() for key, slope in slopes.items()}
    assert fitted.at(guess).two_f() < 0.9 * power
    assert fitting.climb(data, guess, ranges_of(params)).two_f() > 0.9999 * fitted.two_f()


def test_the_climb_follows_the_curved_ridge_of_short_data_and_keeps_to_its_ranges():
    params = ALONE | {"freq": 100.0, "f1dot": -5e-11, "f2dot": 0.0}
    _, _, data = lal_baseband(params | LOUD, 1, 0.04)
    sampled = geometry.sample(data.observation, np.array([DAY / 2]))
    guess = params | {"alpha": params["alpha"] + 0.05, "delta": params["delta"] - 0.07}
    guess["freq"] += np.mean(source.frequency(sampled, params) - source.frequency(sampled, guess))
    ranges = {"freq": FREE, "f1dot": (-1e-10, 0), "alpha": FREE, "delta": FREE}
    best = fstatistic.demodulate(data, params).two_f()
    assert fstatistic.demodulate(data, guess).two_f() < 0.9 * best
    assert fitting.climb(data, guess, ranges).two_f() > 0.9999 * best
    assert fitting.climb(data, guess, ranges, np.array([0, DAY / 2, DAY])).two_f() > 0.999 * best
    held = fitting.climb(data, guess, ranges | {"f1dot": (-2e-11, 0)})
    assert held.params["f1dot"] == pytest.approx(-2e-11, rel=1e-9, abs=0)
    assert 0.9 * best < held.two_f() < best


def test_two_f_of_noise_with_gaps_has_four_degrees_of_freedom():
    weights = [[(0, 50_000, 0.5), (90_000, 2 * DAY, 1.3)], [(20_000, 120_000, 1)]]
    case = Case(start=START, span=2 * DAY, freq=(20, 20), depth=1, window_band=0.05, weights=weights)
    data = Baseband.of_window(case, noise_windows(case, 1)[0], 20 * 21600)
    freqs = np.linspace(20.005, 20.045, 600)
    values = [fstatistic.demodulate(data, ALONE | {"freq": freq, "f1dot": 0}).two_f() for freq in freqs]
    assert np.mean(values) == pytest.approx(4, abs=0.35)
    assert np.var(values) == pytest.approx(8, rel=0.3)


@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: b"", lambda data: bytes(len(data)), None])
def test_a_damaged_geometry_cache_is_rebuilt(damage, tmp_path, monkeypatch):
    def middle_zeroed(data):
        return data[:2000] + bytes(2000) + data[4000:]

    def position():
        geometry._spline.cache_clear()
        return geometry.sample(Observation(("H1",), START, DAY), np.arange(0, DAY, 500)).position

    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path))
    expected = position()
    (path,) = tmp_path.iterdir()
    path.write_bytes((damage or middle_zeroed)(path.read_bytes()))
    np.testing.assert_array_equal(position(), expected)


def test_geometry_needs_no_writable_home(tmp_path, monkeypatch):
    (home := tmp_path / "home").touch()  # nothing can be made below a file, even by root
    monkeypatch.delenv("RAYSEARCH_CACHE", raising=False)
    monkeypatch.setenv("HOME", str(home))
    position = geometry.sample(Observation(("V1",), START + 1, DAY), np.zeros(1)).position
    assert np.linalg.norm(position) == pytest.approx(499, rel=0.02)
