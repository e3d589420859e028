"""`raysearch burst scan` from files to results, against bursts that LAL makes and against real data."""

import shutil

import burst_files
import healpy
import numpy as np
import pytest
from burst_files import OVERHEAD, START
from support import ROOT

import raysearch
from raysearch.burst.scan import shard, significance, sky
from raysearch.cli.main import main
from raysearch.cw.constants import YEAR
from raysearch.data.strain import find_strain
from raysearch.errors import InputError
from raysearch.formats.strain import Strain

pytestmark = pytest.mark.slow

GW150914 = 1126259462.42
QUICK = {"engine": "local", "tracking": False, "injections": 0, "events": 0}


def at(table, gps):
    return table[np.abs(table["gps"] - gps) < 0.1]


def gw150914(shared_data, start=-16.42, end=15.58):
    found = find_strain([str(shared_data / "strain" / "*LOSC_4_V2*.hdf5")])
    return [each.read(round(GW150914 + start), round(GW150914 + end)) for each in found.values()]


@pytest.fixture(scope="module", autouse=True)
def few_injections_to_learn_from():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raysearch.burst.scan.plan.TRAINING_INJECTIONS", 2000)
        yield


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    """Half an hour in several files, with a gap, flags, a veto list, glitches and signals. It learns its ranking."""
    folder, rng = tmp_path_factory.mktemp("survey"), np.random.default_rng(0)
    strains = burst_files.noise(1900)
    signals = {
        "low": (100, burst_files.sine_gaussian(45, 9), 20),
        "high": (200, burst_files.sine_gaussian(850, 9), 20),
        "long": (300, burst_files.sine_gaussian(235, 100), 20),
        "light": (400, burst_files.merger(10, 9), 16),
        "heavy": (500, burst_files.merger(70, 50), 25),
        "hardware": (1100, burst_files.sine_gaussian(150, 9), 25),
        "flagged": (1200, burst_files.sine_gaussian(150, 9), 25),
        "vetoed": (1300, burst_files.sine_gaussian(150, 9), 25),
    }
    truth = {
        name: (START + time, snr, burst_files.add(strains, waves, START + time, snr)[1])
        for name, (time, waves, snr) in signals.items()
    }
    for index, time in enumerate(np.r_[620:880:20, 1420:1880:20]):
        blip = burst_files.sine_gaussian(rng.uniform(60, 200), 2)
        burst_files.add([strains[index % 2]], blip, START + time, rng.uniform(8, 100))
    burst_files.add(strains[:1], burst_files.sine_gaussian(100, 3), START + 1350, 1e5)
    for strain, frequency in zip(strains, (100, 130), strict=True):  # two glitches that coincide
        burst_files.add([strain], burst_files.sine_gaussian(frequency, 4), START + 1380, 60)
    pieces = [burst_files.part(strains[0], *span) for span in ((0, 300), (300, 900), (930, 1900))]
    failed = {"BURST_CAT2": [[START + 1195, START + 1205]], "NO_BURST_HW_INJ": [[START + 1099, START + 1102]]}
    files = burst_files.write(folder, [*pieces, burst_files.part(strains[1], 7, 1900)], failed)
    (folder / "vetoes.txt").write_text(f"{START + 1290} {START + 1310}\n")
    settings = {"vetoes": folder / "vetoes.txt", **QUICK, "injections": 40, "events": 3}
    return raysearch.scan_strain(files, out=folder / "scan", **settings), truth, files, settings


def test_bursts_are_found_through_glitches_with_their_parameters(survey):
    result, truth, *_ = survey
    sizes = result.tables["efficiency"].set_index("family")["snr50"]
    assert 7 < sizes.filter(regex="Q (9|100)").median() < 14  # those that are unlike the glitches here
    assert result.folder.read_json("evaluation.json")["ranking"] == "learned"
    triggers = result.triggers
    assert triggers["confident"].sum() == 6
    for name in ("low", "high", "long", "light", "heavy", "hardware"):
        gps, snr, hrss = truth[name]
        (found,) = at(triggers, gps).itertuples()
        assert found.far_hz < 1 / YEAR, name
        assert found.hardware_injection == (name == "hardware")
        if name != "light":  # much of it comes before the half second that the bank spans
            assert found.snr == pytest.approx(snr, abs=3), name
        if frequency := {"low": 45, "high": 850, "long": 235}.get(name):
            assert found.frequency_hz == pytest.approx(frequency, rel=0.08)
            assert found.hrss == pytest.approx(hrss, rel=0.25, abs=0)
    assert at(triggers, truth["long"][0])["duration_s"].item() == pytest.approx(0.158, rel=0.3)


def test_what_is_set_aside_is_listed_and_takes_no_live_time(survey):
    result, truth, *_ = survey
    vetoed = result.tables["vetoed"]
    for name in ("flagged", "vetoed"):
        assert at(result.triggers, truth[name][0]).empty
        assert at(vetoed, truth[name][0])[["detectors", "reason"]].to_numpy().tolist() == [["H1 L1", "vetoed time"]]
    assert at(vetoed, START + 1350)["reason"].tolist() == ["gated"]
    assert (vetoed["reason"] == "one detector").sum() > 20
    assert at(result.triggers, START + 1380)["far_hz"].item() > 100 / YEAR
    edges, gate = 4 * 3, 5
    assert float(result.triggers.attrs["live_time_s"]) == pytest.approx(1893 - 30 - 10 - 20 - edges - gate, abs=1.5)


def test_sky_maps_hold_the_source(survey):
    result, *_ = survey
    for gps in result.triggers["gps"][:3]:
        probability = healpy.read_map(f"{result.folder}/event-{gps:.3f}.fits")
        levels = sky.credible_level(probability)
        assert probability.sum() == pytest.approx(1, abs=1e-4)
        assert levels[healpy.ang2pix(sky.NSIDE, np.pi / 2 - OVERHEAD[1], OVERHEAD[0])] < 0.995
        assert np.mean(levels < 0.9) < 0.15


def test_a_scan_resumes_from_its_shards_and_refuses_other_data(survey, tmp_path, monkeypatch):
    result, _, files, settings = survey
    copy = shutil.copytree(result, tmp_path / "copy")
    for lost in (copy / "triggers.parquet", copy / "report.html", min((copy / "shards").iterdir())):
        lost.unlink()
    loads, load = [], shard.coincidence.slide_times
    monkeypatch.setattr(shard.coincidence, "slide_times", lambda live: loads.append(1) or load(live))
    again = raysearch.scan_strain(files[::-1], out=copy, **settings)
    assert len(loads) == 1
    assert again.triggers.equals(result.triggers)
    with pytest.raises(InputError, match="other inputs"):
        raysearch.scan_strain([files[1], f"{files[0]}/{START}.hdf5"], out=copy, **settings)


def test_stated_rates_hold_in_noise(survey):
    result, *_ = survey
    noise = result.triggers[~result.triggers["confident"]]
    expected = noise["far_hz"] * float(result.triggers.attrs["live_time_s"])
    assert len(noise) > 5
    assert np.all(np.abs(np.arange(1, len(noise) + 1) - expected) < 1 + 3 * np.sqrt(expected))


@pytest.mark.parametrize(("seconds", "glitch"), [(32, 0), (32, 1e-21), (32, 1e-17), (8, 0)])
def test_gw150914_is_loudest_even_beside_a_glitch(shared_data, tmp_path, seconds, glitch):
    strains = gw150914(shared_data, -0.42 - seconds / 2, -0.42 + seconds / 2)
    since = np.arange(len(strains[0].samples)) / 4096 - 8
    strains[0].samples[:] += glitch * np.exp(-((since / 0.01) ** 2)) * np.sin(2 * np.pi * 120 * since)
    found = raysearch.scan_strain(burst_files.write(tmp_path, strains), out=tmp_path / "scan", **QUICK).triggers
    assert found["gps"][0] == pytest.approx(GW150914, abs=0.01)
    assert (found["louder_in_slides"][0], found["confident"].sum()) == (0, 1)
    assert found["snr"][0] == pytest.approx(24, abs=2.5)
    assert found["delay_s"][0] == pytest.approx(-0.007, abs=0.0006)


def test_the_o3b_glitch_makes_no_trigger(shared_data, tmp_path):
    (frame,) = (shared_data / "strain").glob("*O3b*.gwf")
    quiet = burst_files.coloured("L1", np.random.default_rng(0).standard_normal(128 * 4096), 4096, 1266281937)
    result = raysearch.scan_strain([frame, *burst_files.write(tmp_path, [quiet])], out=tmp_path / "scan", **QUICK)
    assert np.abs(result.triggers["gps"] - 1266281982.655).min() > 2
    assert at(result.tables["vetoed"], 1266281982.655)["snr"].item() > 200


def test_a_scan_without_triggers_reports_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("raysearch.burst.scan.plan._LEAD_CUT", 1e6)
    files, settings = burst_files.write(tmp_path, burst_files.noise(8)), QUICK | {"injections": 2, "events": 5}
    for _ in range(2):
        result = raysearch.scan_strain(files, out=tmp_path / "scan", **settings)
        assert "0 triggers" in str(result)
        assert result.tables["efficiency"]["snr50"].isna().all()
        (tmp_path / "scan" / "report.html").unlink()


def test_an_event_keeps_its_own_map_below_a_trigger_that_has_none(tmp_path, monkeypatch):
    """A louder trigger's own slides can leave it less significant than a weaker one."""
    assess = significance.assess

    def only_the_second_is_confident(*arguments):
        triggers, background = assess(*arguments)
        return triggers.assign(confident=triggers.index == 1), background

    monkeypatch.setattr(significance, "assess", only_the_second_is_confident)
    monkeypatch.setattr("raysearch.runs.burst.scan.ALWAYS_PORTRAYED", 0)
    strains = burst_files.noise(20)
    for time in (6, 12):
        burst_files.add(strains, burst_files.sine_gaussian(150, 9), START + time, 14)
    result = raysearch.scan_strain(burst_files.write(tmp_path, strains), out=tmp_path / "scan", **QUICK | {"events": 1})
    (event,) = result.triggers.dropna().itertuples()
    (waveform,) = result.tables["waveforms"].itertuples()
    assert event.confident
    assert waveform.gps == event.gps == pytest.approx(waveform.start + np.argmax(waveform.H1) / 2048, abs=0.02)
    assert [path.name for path in (tmp_path / "scan").glob("*.fits")] == [f"event-{event.gps:.3f}.fits"]


def test_a_study_of_release_0_2_0_scans(tmp_path):
    strains = burst_files.noise(20)
    burst_files.add(strains, burst_files.sine_gaussian(150, 9), START + 9, 14)
    arguments = [str(ROOT / "tests/released/format-1/bursts"), "--strain", *burst_files.write(tmp_path, strains)]
    options = ["--slides", "100", "--engine", "local", "--no-tracking", "--set", "injections=0", "events=0"]
    assert main(["burst", "scan", *arguments, "--out", str(tmp_path / "scan"), *options]) == 0
    found = raysearch.open_run(tmp_path / "scan").triggers
    assert found["gps"][0] == pytest.approx(START + 9, abs=0.03)
    assert found["far_hz"][0] == pytest.approx(1 / 1500, rel=0.15)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (("H1", 20, 1024), "no strain of L1"),
        (("L1", 20, 1024), "do not overlap"),
        (("L1", 17, 1024), "time slides need"),
        (("V1", 0, 1024), "comes from V1"),
        (("L1", 0, 1000), "1000 Hz"),
    ],
)
def test_unusable_files_are_refused_by_name(tmp_path, second, cause):
    name, start, rate = second
    samples = np.random.default_rng(1).standard_normal(20 * 1024)
    strains = Strain("H1", START, 1024, samples), Strain(name, START + start, rate, samples)
    with pytest.raises(InputError, match=cause) as refusal:
        raysearch.scan_strain(burst_files.write(tmp_path, strains), out=tmp_path / "scan", **QUICK)
    assert f"{name}/{START + start}.hdf5" in str(refusal.value)
    assert not (tmp_path / "scan").exists()
