"""The linear phase model against the signal generator, and banks against their promised mismatch."""

import numpy as np
import pytest

from raysearch.cw import coordinates, geometry, prior, series, signals
from raysearch.cw.catalogue import get_case
from raysearch.errors import InputError
from raysearch.models import banks


def captured(case, params, points):
    """The share of each signal's power that the best amplitudes at `points` capture."""
    data = series.to_series(signals.signal_windows(case, params)).reshape(len(points), -1)
    times = np.arange(case.segments * case.bins) / case.band
    phase = points @ coordinates.basis(case.observation, times).reshape(-1, 6).T
    sampled = geometry.sample(case.observation, times)
    tensor = (sampled.tensor * sampled.weight[..., None]).reshape(-1, 6)
    patterns = geometry.antenna_coefficients(params["alpha"], params["delta"]) @ tensor.T
    sums = np.einsum("npt,nt->np", patterns, data * np.exp(-2j * np.pi * phase))
    best = np.linalg.solve(patterns @ patterns.swapaxes(1, 2), sums[..., None])[..., 0]
    return (sums.conj() * best).sum(1).real / (np.abs(data) ** 2).sum(1)


def draw(case, n=8):
    params = prior.draw(case, np.random.default_rng(1), n)
    heterodyne = params["first_bin"] / case.segment_duration
    return params, heterodyne, coordinates.from_physical(case.observation, params, heterodyne)


@pytest.mark.parametrize("name", ["allsky-20", "allsky-1000", "casa-200"])
def test_points_match_signals_and_convert_back(name):
    case = get_case(name)
    params, heterodyne, points = draw(case)
    assert captured(case, params, points).min() > 0.99
    back = coordinates.to_physical(case.observation, points, heterodyne)
    for key, tolerance in {
        "freq": 1e-10,
        "f1dot": 1e-16,
        "f2dot": 1e-21,
        "alpha": 1e-9,
        "delta": 1e-9,
    }.items():
        np.testing.assert_allclose(back[key], params[key], rtol=0, atol=tolerance)


def test_metric_predicts_the_loss_and_honours_gaps():
    whole = get_case("allsky-20")
    half = whole.replace(weights=(((0, whole.span / 2, 1),),) * 2)
    offset = np.array([0.08, 0, 0, 0, 0, 0])
    for case, expected in ((whole, 0.084), (half, 0.021)):
        params, _, points = draw(case)
        metric = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
        assert offset @ metric @ offset == pytest.approx(expected, rel=0.02)
        loss = 1 - captured(case, params, points + offset) / captured(case, params, points)
        assert loss.mean() == pytest.approx(expected, rel=0.1)


def test_banks_cover_fresh_points():
    rng = np.random.default_rng(0)
    metric = np.diag([400.0, 1e-2, 0])

    def box(n):
        return rng.uniform(0, [1, 100, 5], (n, 3))

    bank = banks.cover_prior(box, metric, 0.5)
    assert 700 < len(bank) < 900
    assert banks.nearest(box(4000), bank, metric)[1].mean() == pytest.approx(2 * 0.5**2 / 12, rel=0.15)
    small = banks.codebook(box(8000), metric, 50, rng)
    assert banks.nearest(box(4000), small, metric)[1].mean() == pytest.approx(2 * 200 / 50 / 12, rel=0.15)


def test_an_absurd_prior_is_refused(monkeypatch):
    monkeypatch.setattr(banks, "MAX_TEMPLATES", 1000)
    with pytest.raises(InputError, match="templates"):
        banks.cover_prior(lambda n: np.random.default_rng(n).random((n, 2)), 1e9 * np.eye(2), 0.5)
