"""Parameter files against the phase of LAL's own known-pulsar model."""

import numpy as np
import pytest

from raysearch.cw import geometry, pulsars, source
from raysearch.cw.constants import DAY
from raysearch.cw.observation import Observation
from raysearch.cw.pulsars import Pulsar
from raysearch.errors import InputError
from raysearch.formats import par_files

O3A = Observation(("H1", "L1"), 1_238_166_018, 183 * DAY)  # from MJD 58574.6
PLAIN = {"PSRJ": "J0000+00", "RAJ": "05:34:31.973", "DECJ": "+22:00:52.06", "F0": "229.9469 1 2e-9", "F1": "-3.77D-13"}
PLAIN |= {"PEPOCH": "55000.0", "UNITS": "TDB"}
ELL1 = {"BINARY": "ELL1", "A1": "1.897", "PB": "1.533449", "TASC": "55000.3", "EPS1": "2.7e-8", "EPS2": "-1e-7"}
GLITCH = {"GLEP_1": "58000", "GLPH_1": "0.3", "GLF0_1": "2e-6", "GLF1_1": "-1e-15"}
WAVES = {"WAVE_OM": "0.002", "WAVEEPOCH": "55000", "WAVE1": "0.4 -0.3"}


def written(folder, lines):
    (path := folder / "pulsar.par").write_text(par_files.par_text({k: v for k, v in lines.items() if v is not None}))
    return str(path)


def overlap_with_lal(path, params, observation=O3A):
    """The mean of exp(i (our phase - LAL's)) at L1, which the fit has not seen."""
    import lal
    import lalpulsar

    times = np.linspace(0, observation.span, 777)
    par = lalpulsar.ReadTEMPOParFile(path)
    clock = pulsars._time_corrections(lalpulsar.PulsarGetStringParam(par, "UNITS"))
    stamps, site = geometry.lal_times(observation.start, times), lal.cached_detector_by_prefix["L1"]
    everything = (None, 1) * 4
    theirs = lalpulsar.HeterodynedPulsarPhaseDifference(
        par, None, stamps, 2, *everything, site, geometry.ephemeris(), *clock
    )
    ours = source.phase(geometry.sample(observation, times), params)[0, 1]
    return np.exp(2j * np.pi * (ours + theirs.data)).mean()  # LAL gives the phase that undoes the signal's


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"UNITS": "TCB"},
        {"F2": "1e-23", "F3": "-3e-31"},
        {"PMRA": "-9.5", "PMDEC": "-35.8", "PX": "0.9", "POSEPOCH": "53000"},
        ELL1 | {"UNITS": "TCB", "PBDOT": "5e-13", "M2": "0.2", "SINI": "0.998"},
        {"BINARY": "BT", "A1": "2.35", "PB": "0.97154", "T0": "58484.5", "OM": "122.3", "ECC": "0"},
    ],
    ids=lambda more: " ".join(more),
)
def test_the_wave_follows_lals_timing_model(more, tmp_path):
    path = written(tmp_path, PLAIN | more)
    assert abs(overlap_with_lal(path, Pulsar.read(path).wave(O3A))) ** 2 > 0.99


def test_an_earlier_glitch_and_slow_timing_noise_change_the_spin_as_tempo_defines_them(tmp_path):
    def at_middle(more):
        return source.moved(Pulsar.read(written(tmp_path, PLAIN | more)).wave(O3A), O3A.span / 2)["freq"]

    middle = 58574.626 + 183 / 2
    assert at_middle(GLITCH) - at_middle({}) == pytest.approx(2 * (2e-6 - 1e-15 * (middle - 58000) * DAY), rel=0.002)
    angle = 0.002 * (middle - 55000)
    seconds_a_second = 0.002 / DAY * (0.4 * np.cos(angle) + 0.3 * np.sin(angle))
    assert at_middle(WAVES) - at_middle({}) == pytest.approx(2 * 229.9469 * seconds_a_second, rel=0.02)


def test_a_plain_file_keeps_its_own_values_however_it_is_typed(tmp_path):
    clean = Pulsar.read(written(tmp_path, PLAIN)).wave(O3A)
    assert clean["f1dot"] == -2 * 3.77e-13
    assert clean["freq"] == pytest.approx(2 * (229.9469 - 3.77e-13 * 3574.6259 * DAY), abs=1e-10)
    typed = "\ufeff# a title\r\n\r\nC an old comment\r\nJUMP -fe L 0.1\r\n"
    typed += "\r\n".join(f" {key.lower()}\t{value.lower()} # why" for key, value in PLAIN.items())
    (tmp_path / "typed.par").write_bytes(typed.encode())
    assert Pulsar.read(str(tmp_path / "typed.par")).wave(O3A) == clean


def test_ecliptic_coordinates_give_the_same_wave(tmp_path):
    from astropy import units
    from astropy.coordinates import SkyCoord

    motion = {"pm_ra_cosdec": 20 * units.mas / units.yr, "pm_dec": -30 * units.mas / units.yr}
    place = SkyCoord("05h34m31.973s", "62d00m52.06s", **motion).barycentricmeanecliptic
    ecliptic = {"ELONG": place.lon.deg, "ELAT": place.lat.deg, "RAJ": None, "DECJ": None}
    ecliptic |= {"PMELONG": place.pm_lon_coslat.value, "PMELAT": place.pm_lat.value}
    day = Observation(("H1",), O3A.start, DAY)
    found = Pulsar.read(written(tmp_path, PLAIN | ecliptic)).wave(day)
    expected = Pulsar.read(written(tmp_path, PLAIN | {"DECJ": "62:00:52.06", "PMRA": 20, "PMDEC": -30})).wave(day)
    assert found == pytest.approx(expected, abs=2e-7)  # Astropy's frame differs by 0.02 arcseconds


@pytest.mark.parametrize(
    ("more", "named"),
    [
        (GLITCH | ELL1 | {"GLEP_1": "58650"}, r"has a glitch \(GLEP_1[^)]*\) that"),
        (ELL1 | {"EPS1": "0.01"}, "eccentric"),
        (WAVES | {"WAVE_OM": "0.1"}, "timing noise"),
        ({"UNITS": None}, "UNITS"),
        ({"UNITS": "SI"}, "UNITS"),
        ({"F0": "229,9469"}, "F0"),
        ({"PEPOCH": "1238166018"}, "MJD"),
        ({"DECJ": None}, "DECJ"),
        ({"RAJ": "83.633"}, "RAJ"),
        ({"RAJ": "83:38:00"}, "RAJ"),
        ({"IFUNC1": "58600 0.1"}, "IFUNC1"),
        (ELL1 | {"BINARY": "DDGR"}, "DDGR"),
        (ELL1 | {"BINARY": None}, "BINARY"),
    ],
)
def test_what_matters_and_is_not_modelled_is_refused_by_name(more, named, tmp_path):
    with pytest.raises(InputError, match=named):
        Pulsar.read(written(tmp_path, PLAIN | more)).wave(O3A)


def test_a_written_file_gives_lal_the_same_phase(tmp_path):
    wave = {"freq": np.float64(890.123), "f1dot": -1e-10, "f2dot": 1e-20, "alpha": 1.9, "delta": -0.003}
    wave |= {"asini": 2.35, "period": 83941.2, "t_asc": O3A.start + 5e6 + 0.25}
    amplitude = {"h0": 1e-25, "cosi": 0.3, "psi": 0.1, "phi0": 2.0}
    path = written(tmp_path, pulsars.par_lines("J1", wave | amplitude, O3A.start, {"freq": 1e-8}))
    assert overlap_with_lal(path, wave) == pytest.approx(1, abs=0.03)
    assert Pulsar.read(path).wave(O3A)["freq"] == wave["freq"]
