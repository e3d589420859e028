"""The cascade where there are lines."""

import numpy as np
import pytest

import raysearch
from raysearch.cw import series
from raysearch.models.cascade.among_lines import AmongLines, evidence_size
from raysearch.models.cascade.settings import CascadeSettings

CLEAN = raysearch.get_case("allsky-20-short").replace(window_band=256 / 21600)


def with_line(window, place, power, detectors):
    data = series.to_series(window)
    wave = np.exp(2j * np.pi * place / window.shape[1] * np.arange(data.shape[1]))
    data[detectors] += np.sqrt(power / data.shape[1]) * wave
    return series.from_series(data, len(window))


def injected(case, rho_squared):
    params = raysearch.draw_signals(case, 1, seed=3)
    params["depth"] *= np.sqrt(raysearch.rho_squared(case, params) / rho_squared)
    params["first_bin"] = np.rint(params["track_low"]) - 40
    return params, (raysearch.signal_windows(case, params) + raysearch.noise_windows(case, 1))[0]


def test_loud_lines_hide_no_weak_signal_elsewhere_in_the_window():
    params, window = injected(CLEAN, 100)
    window = with_line(with_line(window, 120.3, 1e5, [0]), 200.6, 3000, [0, 1])
    matched, first_bin = CascadeSettings().matched_filter(CLEAN), int(params["first_bin"][0])

    def finds_it(peaks):
        return ((abs(peaks["freq"] - params["freq"]) < 1e-3) & (peaks["two_f"] > 70)).any()

    assert not finds_it(matched.finalists(window, first_bin))
    assert finds_it(AmongLines(matched).peaks(window, first_bin))


@pytest.mark.parametrize("detectors", [("L1",), ("H1", "L1", "V1")])
def test_evidence_is_of_order_one_for_any_loudness_and_any_detectors(detectors):
    weights = [[(0, 60000, 1), (130000, 172800, 0.5)], [(0, 172800, 1)], [(0, 172800, 0)]][: len(detectors)]
    case = CLEAN.replace(window_band=None, detectors=detectors, weights=weights)
    among = AmongLines(CascadeSettings(effort=0.1).matched_filter(case))
    for rho_squared in (1, 1e6):
        params, window = injected(case, rho_squared)
        first_bin = int(params["first_bin"][0])
        evidence = among.evidence(among.peaks(window, first_bin), window, first_bin)
        assert evidence.shape[1] == evidence_size(len(detectors))
        assert abs(evidence).max() < 15
