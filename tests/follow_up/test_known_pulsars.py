"""Searches with a parameter file, for signals that LAL writes."""

import itertools

import numpy as np
import pytest
from scipy import stats
from sft_files import START, Files

import raysearch
from raysearch.cw import geometry, pulsars, source
from raysearch.errors import InputError
from raysearch.formats import par_files
from raysearch.runs import follow_up_figures
from raysearch.search import known_pulsar
from raysearch.search.settings import SearchSettings

STAR = Files.signal(h0=1e-24)
HERE = {"engine": "local", "tracking": False}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They are the follow-up's, whose tests draw them."""
    for name in ("corner", "growth"):
        monkeypatch.setattr(follow_up_figures, name, lambda *_: b"")


def par_of(files, star, **more):
    """With an epoch a year before the data."""
    lines = pulsars.par_lines("J1516-5133", source.moved(star, -3e7), START - 3e7, {}) | more
    (path := files.folder / "pulsar.par").write_text(par_files.par_text(lines))
    return str(path)


@pytest.mark.parametrize("number", [16, 17])
def test_the_binary_hardware_injections_are_recovered_from_their_files(number, files, shared_data, monkeypatch):
    from lalpulsar.PulsarParametersWrapper import PulsarParametersPy

    par = PulsarParametersPy(path := str(shared_data / f"hwinj/PULSAR{number}.par"))
    wave = {"Freq": 2 * par["F0"], "Alpha": par["RA"], "Delta": par["DEC"], "refTime": f"{par['PEPOCH']:.6f}"}
    wave |= {"h0": par["H0"], "cosi": np.cos(par["IOTA"]), "psi": par["PSI"], "phi0": 2 * par["PHI0"]}
    wave |= {"orbitasini": par["A1"], "orbitPeriod": par["PB"], "orbitArgp": par["OM"], "orbitTp": f"{par['T0']:.6f}"}
    text = "{" + ";".join(f"{key}={value}" for key, value in wave.items()) + "}"
    noise = {"sqrtSX": "2e-24,2e-24", "fmin": round(wave["Freq"] - 0.4, 1), "Band": 0.8, "duration": 4 * 86400}
    monkeypatch.chdir(files.make(injectionSources=text, **noise).folder)
    found = raysearch.search_sfts("*.sft", par=path, **HERE)
    (row,) = found.candidates.to_dict("records")
    assert row["p_value"] < 1e-50

    # With the phase from the file's epoch, every parameter of the amplitude must agree.
    at_epoch = source.moved(row, par["PEPOCH"] - START)
    ours, theirs = (source.pattern_amplitudes(*(each[key] for key in source.AMPLITUDE)) for each in (at_epoch, wave))
    assert np.linalg.norm(ours - theirs) < 4 / np.sqrt(row["two_f"]) * np.linalg.norm(theirs)
    monkeypatch.chdir("..")  # the search's relative paths must still lead to its data
    followed = raysearch.follow_up(found, **HERE).parameters.set_index("parameter")
    assert followed.loc["asini", "low"] == followed.loc["asini", "high"] == 2.35
    assert 0.9 * followed.loc["h0", "low"] < wave["h0"] < 1.1 * followed.loc["h0", "high"]


@pytest.mark.renders
def test_the_limit_is_the_h0_at_which_nine_in_ten_of_lals_signals_are_louder(files):
    import lal
    import lalpulsar

    noise = {"duration": 2 * 86400}
    found = raysearch.search_sfts(files.make(**noise).pattern, par=par_of(files, STAR, DIST=0.3), **HERE)
    (limit,) = found.upper_limits.to_dict("records")
    assert found.summary["significant"] == 0
    assert limit["h0_circular"] < limit["h0"] < limit["h0_linear"]
    assert limit["sqrt_sn"] == pytest.approx(1e-23, rel=0.02, abs=0)
    assert limit["ellipticity"] == pytest.approx(9.46e-6 * limit["h0"] / 1e-25 * 0.3 * (100 / 50.03) ** 2, rel=0.01)
    assert "upper limit" in str(found)

    detectors = lalpulsar.MultiLALDetector()
    lalpulsar.ParseMultiLALDetector(detectors, lal.CreateStringVector("H1", "L1"))
    stamps = lalpulsar.MakeMultiTimestamps(lal.LIGOTimeGPS(START), noise["duration"], 1800, 0, 2)
    sky = lal.SkyPosition()
    sky.longitude, sky.latitude, sky.system = STAR["alpha"], STAR["delta"], lal.COORDINATESYSTEM_EQUATORIAL
    states = lalpulsar.GetMultiDetectorStates(stamps, detectors, geometry.ephemeris(), 900)
    response = lalpulsar.ComputeMultiAMCoeffs(states, None, sky)
    response.Mmunu.Sinv_Tsft = 1800 / 1e-46

    def share_louder(h0, cosi):
        powers, amplitude = [], lalpulsar.PulsarAmplitudeParams()
        for own, amplitude.psi in itertools.product(cosi, np.arange(16) * np.pi / 32):
            amplitude.aPlus, amplitude.aCross = h0 * (1 + own**2) / 2, h0 * own
            powers.append(lalpulsar.ComputeOptimalSNR2FromMmunu(amplitude, response.Mmunu))
        return stats.ncx2.sf(max(limit["loudest"], stats.chi2.median(4)), 4, powers).mean()

    for key, cosi in (("h0", np.linspace(-0.99, 0.99, 100)), ("h0_circular", [1]), ("h0_linear", [0])):
        assert share_louder(limit[key], cosi) == pytest.approx(0.9, abs=0.005)


def test_a_line_in_one_detector_is_no_pulsar_and_a_listed_one_costs_only_its_crossing(files):
    star = STAR | {"alpha": 4.71, "delta": 1.16, "f1dot": 0}
    par, lines = par_of(files.make().add_line(50.03002, 2e-24), star), files.folder / "lines.txt"
    found = raysearch.search_sfts(files.pattern, par=par, **HERE)
    assert (found.summary["significant"], len(found.candidates)) == (0, 0)
    assert "H1" in found.vetoed["reason"][0]
    lines.write_text("50.03 50.031\n")
    assert 0.2 < raysearch.search_sfts(files.pattern, par=par, lines=lines, **HERE).upper_limits["excluded"][0] < 0.8


def test_a_narrow_search_takes_its_ranges_from_the_file_and_finds_a_wave_beside_twice_the_spin(files, tmp_path):
    given = SearchSettings(sfts=files.make(STAR | {"freq": 50.0321}).pattern, par=par_of(files, STAR), width=0.01)
    narrow, _ = known_pulsar.opened(given, tmp_path)
    assert narrow.band == pytest.approx((50.025, 50.035), abs=1e-9)
    assert narrow.sky == pytest.approx((4.0, -0.9), abs=1e-9)
    assert narrow.f1dot == pytest.approx((-4.0004e-11, -3.9996e-11), rel=1e-5, abs=0)
    own, _ = known_pulsar.opened(given.replace(width=None, band="50:50.1", f1dot="-1e-10:0"), tmp_path)
    assert (own.band, own.f1dot) == ((50, 50.1), (-1e-10, 0))
    for change, message in (
        ({"sky": "casa"}, "leave out sky"),
        ({"band": "25:25.1", "width": None}, "emits at 50.03"),
        ({"band": "50:50.1"}, "either"),
        ({"width": None, "f1dot": "-1e-10:0"}, "one coherent template"),
        ({"par": None}, "goes with --par"),
    ):
        with pytest.raises(InputError, match=message):
            known_pulsar.opened(given.replace(**change), tmp_path)

    found = raysearch.search_sfts(files.pattern, par=given.par, width=0.01, injections=0, noise_windows=200, **HERE)
    assert found.candidates["freq"][0] == pytest.approx(50.0321, abs=2e-6)
    assert found.summary["significant"] == 1
