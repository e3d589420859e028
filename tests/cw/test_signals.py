import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lal_reference import lal_windows

import raysearch
from raysearch import streams
from raysearch.cw import bank, geometry, kernels, prior, series, signals, tracks
from raysearch.cw.catalogue import get_case
from raysearch.errors import InputError


def draw(case, n=4, seed=1, **fixed):
    return prior.draw(get_case(case), streams.generator(seed, "unit-test"), n, **fixed)


def norm(windows):
    return np.sqrt(np.sum(windows.astype(float) ** 2, (1, 2, 3)))


def overlap(ours, theirs):
    return np.sum(ours.astype(float) * theirs, (1, 2, 3)) / norm(ours) / norm(theirs)


def assert_matches_lal(case, params):
    ours, theirs = raysearch.signal_windows(case, params), lal_windows(case, params)
    assert overlap(ours, theirs).min() > 0.995
    np.testing.assert_allclose(norm(ours), norm(theirs), rtol=0.005)


@pytest.mark.parametrize("name", ["allsky-20", "allsky-200", "allsky-1000", "casa-200", "g347-1000"])
def test_signals_match_lal(name):
    case = get_case(name)
    assert_matches_lal(case, draw(case, f2dot=np.array([0, 1e-17, -1e-17, 3e-18])))


def test_signals_match_lal_for_other_dates_detectors_and_segments():
    case = raysearch.Case(
        start=1238166018.25, span="3d", detectors=["V1", "H1", "L1"], segment_duration="12h", freq=(300, 301), depth=20
    )
    assert_matches_lal(case, draw(case))


BINARY = raysearch.Case(span="4d", freq=(100, 100.05), depth=20, sky="casa", asini=(1.44, 3.25), period=68023.92)
ORBITS = [
    BINARY,
    BINARY.replace(freq=(30, 31), asini=0.1, period=("40 min", "2 h"), sky=None, f1dot=(-1e-9, 0)),
    BINARY.replace(asini=(20, 60), period=("20 days", "90 days")),
]


@pytest.mark.parametrize("case", ORBITS)
def test_binaries_match_lal_and_lie_whole_in_their_windows_and_in_the_bank(case):
    params = draw(case, 8)
    assert_matches_lal(case, params)
    power = signals.rho_squared(case, params)
    assert (norm(raysearch.signal_windows(case, params)) ** 2 / power).min() > 0.98
    kept = signals.strips(case, params).trimmed(bank.strip_width(case)).values
    assert (np.sum(abs(kept) ** 2, (1, 2, 3)) / power).min() > 0.99
    seen = tracks.detector_frequency(case.observation, params, np.arange(0, case.span, 30)) * case.segment_duration
    room = np.array([seen.min((1, 2)) - params["track_low"], params["track_high"] - seen.max((1, 2))])
    assert -0.5 < room.min() < room.max() < 3
    assert np.ptp(seen, 2).max() <= case.signal_width(case.segments)


def test_an_orbit_or_another_epoch_is_used_in_any_case():
    case = get_case("allsky-200")
    assert_matches_lal(
        case, draw(case, 2) | {"asini": np.full(2, 0.2), "period": np.full(2, 9e4), "t_asc": np.full(2, 1e9)}
    )
    params = draw(case, 2, f1dot=-5e-11)
    assert_matches_lal(case, params | {"tref": np.full(2, case.start - 3e7), "freq": params["freq"] + 1.5e-3})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"period": None}, "both"),
        ({"period": 0.79}, "seconds"),
        ({"asini": (3, 1)}, "asini"),
        ({"sky": "crab"}, "casa"),
    ],
)
def test_impossible_orbits_and_unknown_names_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        BINARY.replace(**change)


@pytest.mark.parametrize(
    ("name", "position"),
    [("Cas A", "23:23:27.9 +58:48:42"), ("G347.3", "17:13:28.3 -39:49:53.3"), ("Vela Jr.", "08:52:01.4 -46:17:53")],
)
def test_remnants_are_known_by_name(name, position):
    assert BINARY.replace(sky=name).sky == pytest.approx(BINARY.replace(sky=position).sky, abs=1e-6)


def test_the_compiled_loop_equals_its_formula():
    rng = np.random.default_rng(0)
    arrival, response = rng.normal(size=(2, 3, 4, 64)), rng.normal(size=(2, 3, 6, 64)).astype(np.float32)
    direction, delay, spin = rng.normal(size=(5, 3)), rng.normal(size=(5, 3)), 30 * rng.normal(size=(3, 5))
    amplitude = rng.normal(size=(5, 12)).astype(np.float32).view(np.complex64)
    made, offsets = kernels.heterodyne(arrival, response, direction, delay, spin, np.zeros((3, 5)), amplitude)
    time = np.einsum("nx,dsxk->ndsk", direction, arrival[:, :, :3]) + arrival[:, :, 3] - delay[:, None, :, None]
    freq, f1dot, f2dot = spin[..., None, None, None]
    cycles = freq * time + f1dot * time**2 / 2 + f2dot * time**3 / 6 - offsets[..., None] * (np.arange(64) + 0.5) / 64
    expected = np.einsum("nx,dsxk->ndsk", amplitude, response) * np.exp(2j * np.pi * cycles)
    np.testing.assert_allclose(made, expected, atol=5e-5)


def test_signals_match_lal_close_to_the_sun():
    case = get_case("allsky-1000")
    x, y, z = -geometry.sample(case.observation, np.array([case.span / 2])).from_sun[0, 0]
    alpha, delta = np.arctan2(y, x) % (2 * np.pi), np.arctan2(z, np.hypot(x, y))
    assert_matches_lal(case, draw(case, alpha=alpha, delta=delta + np.radians([0.1, 1, 4, 15])))


@pytest.mark.parametrize(
    ("key", "step"),
    [
        ("freq", 1e-6),
        ("f1dot", 2e-12),
        ("f2dot", 1e-17),
        ("alpha", 1e-4),
        ("delta", 1e-3),
        ("cosi", -0.9),
        ("psi", 0.5),
        ("phi0", 0.3),
        ("first_bin", 1),
    ],
)
def test_the_comparison_notices_every_parameter(key, step):
    case = get_case("allsky-200")
    params = draw(case, 1, cosi=0.4, delta=0.7)
    wrong = raysearch.signal_windows(case, params | {key: params[key] + step})
    assert overlap(wrong, lal_windows(case, params))[0] < 0.99


def test_power_matches_lals_prediction():
    import lal
    import lalpulsar

    case = get_case("allsky-200")
    params = draw(case)
    detectors = lalpulsar.MultiLALDetector()
    lalpulsar.ParseMultiLALDetector(detectors, lal.CreateStringVector(*case.detectors))
    stamps = lalpulsar.MakeMultiTimestamps(lal.LIGOTimeGPS(case.start), case.span, 600, 0, 2)
    states = lalpulsar.GetMultiDetectorStates(stamps, detectors, geometry.ephemeris(), 300)
    predicted = []
    for i in range(4):
        sky = lal.SkyPosition()
        sky.longitude, sky.latitude, sky.system = (
            params["alpha"][i],
            params["delta"][i],
            lal.COORDINATESYSTEM_EQUATORIAL,
        )
        response = lalpulsar.ComputeMultiAMCoeffs(states, None, sky)
        response.Mmunu.Sinv_Tsft = 600
        amplitude = lalpulsar.PulsarAmplitudeParams()
        amplitude.aPlus, amplitude.aCross = (
            (1 + params["cosi"][i] ** 2) / 2 / case.depth,
            params["cosi"][i] / case.depth,
        )
        amplitude.psi = params["psi"][i]
        predicted.append(lalpulsar.ComputeOptimalSNR2FromMmunu(amplitude, response.Mmunu))
    np.testing.assert_allclose(signals.rho_squared(case, params), predicted, rtol=0.002)
    np.testing.assert_allclose(norm(raysearch.signal_windows(case, params)) ** 2, predicted, rtol=0.01)


def test_the_part_outside_the_window_is_left_out():
    params = draw("allsky-1000", 2)
    whole = raysearch.signal_windows("allsky-1000", params)
    moved = raysearch.signal_windows("allsky-1000", params | {"first_bin": params["first_bin"] + 400})
    np.testing.assert_array_equal(moved[:, :, :424], whole[:, :, 400:])
    assert not raysearch.signal_windows("allsky-1000", params | {"first_bin": 0}).any()


def test_weights_scale_the_signal_and_gaps_hold_nothing():
    case = get_case("allsky-20-short")
    gappy = case.replace(weights=[[(0, 86400, 0.5)], [(0, 172800, 1)]])
    params = draw(case)
    expected = raysearch.signal_windows(case, params)
    expected[:, :4, :, :2] *= 0.5
    expected[:, 4:, :, :2] = 0
    np.testing.assert_allclose(raysearch.signal_windows(gappy, params), expected, atol=1e-4)
    noise = raysearch.noise_windows(gappy, 50)
    assert abs(noise[:, 4:, :, :2]).max() < 1e-5
    assert noise[:, :4].std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cosi": 2}, "cosi"),
        ({"depth": 0}, "depth"),
        ({"freq": np.nan}, "freq"),
        ({"psi": [1, 2]}, "length"),
        ({"first_bin": 0.5}, "first_bin"),
        ({"delta": 45}, "radians"),
        ({"f1dot": 1.0}, "too fast"),
        ({"alpha": 287.8}, "radians"),
        ({"h0": 1e-24}, "depth"),
        ({"asini": 2.0}, "lacks period, t_asc"),
        ({"f3dot": 1e-30, "ecc": 0.1}, "f3dot, ecc"),
    ],
)
def test_impossible_parameters_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        raysearch.signal_windows("allsky-20-short", draw("allsky-20-short") | change)


@pytest.mark.parametrize("name", ["allsky-20", "allsky-1000", "casa-200"])
def test_the_bank_is_small_and_keeps_the_power_at_any_shift(name):
    case = get_case(name)
    block = bank.BlockRecipe(case, 0, "train", 0)()
    stored = block[0].values.nbytes + block[0].offsets.nbytes
    assert 32 * stored == bank.bank_bytes(case, 32768) < 3e9
    strips, params = bank.Bank([block], 8).draw(streams.generator(0, "unit-test"), 64, case.bins)
    windows = np.zeros((64, *case.shape), np.float32)
    strips.add_to(windows, params["first_bin"])
    assert (norm(windows) ** 2 / signals.rho_squared(case, params)).min() > 0.985  # with the window's edges
    kept = np.sum(abs(block[0].values) ** 2, (1, 2, 3)) / signals.rho_squared(case, block[1])
    assert kept.min() > 0.99
    power, _ = params.pop("power"), params.pop("drift")
    np.testing.assert_allclose(power, signals.rho_squared(case, params))
    assert overlap(windows, raysearch.signal_windows(case, params)).min() > 0.995
    assert len(set(params["freq"])) == 8
    assert len(set(params["first_bin"])) > 50


def test_a_smaller_bank_is_a_prefix_and_splits_share_nothing():
    case = get_case("allsky-20-short")
    small, large = bank.Bank.build(case, 0, 100), bank.Bank.build(case, 0, 1500)
    np.testing.assert_array_equal(small.params["freq"], large.params["freq"][:100])
    assert not set(large.params["freq"]) & set(bank.Bank.build(case, 0, 100, "validation").params["freq"])


@given(st.sampled_from(["allsky-20-short", "allsky-broadband", "casa-200"]), st.integers(0, 1000))
def test_drawn_signals_lie_in_the_prior_and_inside_their_window(name, seed):
    case, params = get_case(name), draw(name, 50, seed)
    (lowest, highest), _ = case.spin_down_ranges(params["freq"])
    assert np.all((lowest <= params["f1dot"]) & (params["f1dot"] <= highest))
    assert np.all(params["track_low"] > params["first_bin"] + 3)
    assert np.all(params["track_high"] < params["first_bin"] + case.bins - 4)


def test_a_bin_is_a_tone_in_the_time_series():
    window = np.zeros((2, 16, 2), np.float32)
    window[:, 3, 0] = 4
    np.testing.assert_allclose(series.to_series(window)[0], np.exp(2j * np.pi * 3 * np.arange(32) / 16), atol=1e-6)
    np.testing.assert_allclose(series.from_series(series.to_series(window), 2), window, atol=1e-6)
