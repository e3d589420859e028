"""Follow-ups of signals that LAL writes into SFT files."""

import numpy as np
import pytest
from sft_files import START, Files

from raysearch.cw import source
from raysearch.cw.constants import DAY
from raysearch.cw.observation import Observation
from raysearch.cw.pulsars import Pulsar
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import claims
from raysearch.records.folder import RunFolder
from raysearch.runs import follow_up, follow_up_figures
from raysearch.runs.engine import LocalEngine
from raysearch.search.follow_up.settings import FollowUpSettings
from raysearch.search.settings import SearchSettings

STAR = Files.signal(h0=8e-25)
ALL_SKY = {"freq": (50, 50.1), "f1dot": (-1e-10, 0), "f2dot": (0, 0), "sky": "all"}
ORBIT = {"asini": 2.1, "period": 68023.92, "t_asc": START - 1e7}
TEN_DAYS = {"duration": 10 * 86400}


@pytest.fixture(autouse=True)
def small_corner_plot(monkeypatch, request):
    """It takes longer than all the rest, so only one test draws it."""
    if "drawn" not in request.node.name:
        monkeypatch.setattr(follow_up_figures, "corner", lambda _: b"")


def searched(files, candidate, ranges=ALL_SKY, days=10):
    """The folder that a search of `files` would leave, with one candidate."""
    folder, end = RunFolder(files.folder / "search", tracked=False), START + days * DAY
    row = {key: candidate[key] for key in source.phase_parameters(candidate)}
    row |= {"candidate": 0, "two_f": 100.0, "p_value": 1e-9, "stretch_start": START, "stretch_end": end}
    row["stretches"] = candidate.get("stretches", 1)
    facts = {"band": ranges["freq"], "ranges": ranges, "start": START, "end": end, "sfts": {"H1": 1, "L1": 1}}
    with claims.hold(folder, claims.Claim("search", SearchSettings(sfts=files.pattern))) as out:
        out.write_table("candidates.parquet", {key: np.array([value]) for key, value in row.items()})
        out.write_json("search.json", facts)
    return folder


def followed(search, name="out", **settings):
    """The folder, and its summary."""
    out = RunFolder(f"{search.path}-{name}", tracked=False)
    follow_up.follow_up(FollowUpSettings(results=search.path, **settings), out, LocalEngine())
    return out, out.read_json("follow-up.json")


def assert_holds(out, truth, free):
    """The truth lies within twice the 90 % intervals, and exactly the `free` parameters have one."""
    table = out.read_table("parameters.parquet")
    rows = {key: row for key, *row in zip(*(table[key] for key in ("parameter", "median", "low", "high")), strict=True)}
    assert {key for key, (_, low, high) in rows.items() if low < high} == {*free, *source.AMPLITUDE}
    for key, (median, low, high) in rows.items():
        assert 2 * low - median <= truth[key] <= 2 * high - median, key


def lal_two_f(files, out):
    """What LAL computes at the parameters of the follow-up's injection file."""
    import lal
    import lalpulsar

    from raysearch.cw import geometry

    doppler = lalpulsar.PulsarParamsFromFile(f"{out.path}/candidate.injection", None).data[0].Doppler
    catalogue, epoch = lalpulsar.SFTdataFind(files.pattern, None), lal.LIGOTimeGPS(doppler.refTime)
    options = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults)
    options.Dterms, options.FstatMethod = 32, lalpulsar.FMETHOD_DEMOD_GENERIC
    options.assumeSqrtSX = noise = lalpulsar.MultiNoiseFloor()
    noise.length, noise.sqrtSn[:2] = 2, 1e-23
    freq = doppler.fkdot[0]
    data = lalpulsar.CreateFstatInput(catalogue, freq - 0.02, freq + 0.02, 0, geometry.ephemeris(), options)
    results = lalpulsar.ComputeFstat(lalpulsar.FstatResults(), data, doppler, 1, lalpulsar.FSTATQ_2F)
    assert epoch == START
    return results.twoF[0]


@pytest.mark.renders
def test_a_star_is_measured_drawn_and_written_for_lal(files, tmp_path):
    search = searched(files.make(STAR, **TEN_DAYS), STAR | {"freq": 50.0300002})
    out, facts = followed(search)
    assert_holds(out, STAR, ["freq", "f1dot", "alpha", "delta"])
    assert facts["two_f"] == pytest.approx(lal_two_f(files, out), rel=0.03)
    assert (facts["converged"], facts["transient"], facts["without_doppler"]["is_line"]) == (True, None, False)
    assert not facts["has_aliases"]
    growth = out.read_table("two_f.parquet")
    assert set(growth["detector"]) == {"H1", "L1", "all"}
    assert np.mean(np.abs(growth["two_f"] - growth["expected"]) < growth["high"] - growth["low"]) > 0.98
    assert {"posterior.pdf", "2f-against-time.pdf", "report.html"} <= set(out.names())
    assert "No transient" in follow_up.describe(out)

    wave = Pulsar.read(f"{out.path}/candidate.par").wave(Observation(("H1",), START, 10 * DAY))
    assert wave == pytest.approx({key: facts["best_fit"][key] for key in wave}, rel=1e-9, abs=0)
    # LAL makes the fitted signal from the injection file, and subtracting it must leave no trace of the true one.
    fitted = Files(tmp_path).make(injectionSources=f"{out.path}/candidate.injection", sqrtSX="0,0", **TEN_DAYS)
    for name in ("H1", "L1"):
        files.edit(lambda values, _, own=fitted.header(name): values - own.load(own.bins), name)  # noqa: B008
    assert lal_two_f(files, out) < 1


@pytest.mark.renders
def test_a_binary_is_measured(files):
    star = STAR | ORBIT | {"f1dot": 0}
    lal_names = {"orbitasini": star["asini"], "orbitPeriod": star["period"], "orbitTp": int(star["t_asc"])}
    files.make(
        {key: value for key, value in star.items() if key not in ORBIT} | lal_names,
        Tsft=600,
        fmin=49.8,
        Band=0.5,
        **TEN_DAYS,
    )
    ranges = ALL_SKY | {"sky": (4.0, -0.9), "f1dot": (0, 0), "asini": (1.44, 3.25), "period": (68023.87, 68023.97)}
    star["stretches"] = 3
    out, facts = followed(searched(files, star, ranges | {"t_asc": (START - 1e7 - 200, START - 1e7 + 200)}))
    assert_holds(out, star, ["freq", *ORBIT])
    assert facts["two_f"] == pytest.approx(lal_two_f(files, out), rel=0.03)
    assert "period" in facts["limited_by_range"]
    assert "loudest of the search's 3 stretches" in follow_up.describe(out)


def test_a_source_beyond_the_searchs_ranges_is_not_forced_into_them(files):
    star = STAR | {"f1dot": -1.02e-10, "f2dot": 2e-17, "h0": 2e-24}
    ranges = ALL_SKY | {"sky": (4.0, -0.9)}
    out, _ = followed(
        searched(files.make(star, **TEN_DAYS), star | {"f1dot": -0.94e-10, "f2dot": 0, "freq": 50.0299986}, ranges)
    )
    assert_holds(out, star, source.SPIN)


def test_a_transient_gets_its_times_and_its_own_amplitude(files):
    window = {"transientWindowType": "rect", "transientStartTime": START + 3 * 86400, "transientTau": 2 * 86400}
    star = STAR | {"h0": 1.5e-24}
    out, facts = followed(searched(files.make(star | window, **TEN_DAYS), star))
    assert facts["transient"]["start"] == pytest.approx(START + 3 * DAY, abs=3600)
    assert facts["transient"]["duration"] == pytest.approx(2 * DAY, abs=3600)
    assert_holds(out, star, ["freq", "f1dot", "alpha", "delta"])
    assert facts["transient"]["two_f"] == pytest.approx(facts["two_f"] * 5, rel=0.3)
    assert b"transientTau" in out.read_bytes("candidate.injection")


def test_the_aliases_of_a_long_gap_are_pointed_out(files):
    times = np.concatenate([np.arange(0, 86400, 1800), np.arange(9 * 86400, 10 * 86400, 1800)])
    out, _ = followed(searched(files.make(STAR, times=[times, times]), STAR))
    assert "Other peaks" in follow_up.describe(out)


def test_a_line_is_louder_without_the_doppler_shift(files):
    near_the_pole = STAR | {"alpha": 4.71, "delta": 1.16, "f1dot": 0}
    out, facts = followed(searched(files.make(**TEN_DAYS).add_line(50.03001, 5e-25), near_the_pole))
    line = facts["without_doppler"]
    assert (line["is_line"], line["detector"]) == (True, "H1")
    assert line["freq"] == pytest.approx(50.03001, abs=3e-5)  # or one of its antenna sidebands
    assert "there is a line" in follow_up.describe(out)


def test_other_data_confirm_a_star_and_refute_what_is_not_in_them(files, tmp_path):
    star = STAR | {"h0": 4e-25}
    search = searched(files.make(star, **TEN_DAYS), star)
    later = {"startTime": START + 60 * 86400, "duration": 20 * 86400, "randSeed": 2}
    out, facts = followed(search, sfts=[Files(tmp_path).make(star, **later).pattern, files.pattern])
    other = facts["other_data"]
    assert (other["start"], other["independent"]) == (later["startTime"], True)
    assert other["two_f"] == pytest.approx(other["predicted"], abs=other["predicted_high"] - other["predicted_low"])
    assert "is in both" in follow_up.describe(out)

    out, facts = followed(search, "noise", sfts=Files(tmp_path).make(**later).pattern)
    assert facts["other_data"]["two_f"] < facts["other_data"]["noise"] < 70
    assert "not a steady source" in follow_up.describe(out)


def test_a_search_of_the_released_version_is_followed_once_its_data_are_given(files, tmp_path, request):
    released = Folder(request.config.rootpath / "tests/released/format-1/search")
    with pytest.raises(InputError, match="give them with --sfts"):
        follow_up.follow_up(FollowUpSettings(results=released.path), RunFolder(tmp_path / "out"), LocalEngine())
    settings = FollowUpSettings(results=released.path, sfts=files.make(files.signal()).pattern)
    follow_up.follow_up(settings, out := RunFolder(tmp_path / "out", tracked=False), LocalEngine())
    assert out.read_json("follow-up.json")["other_data"] is None
    assert_holds(out, files.signal(), ["freq", "f1dot", "alpha", "delta"])


def test_what_cannot_be_followed_is_refused_before_anything_is_written(files, tmp_path):
    search = searched(files.make(STAR), STAR, days=1)
    elsewhere = Files(tmp_path).make(fmin=60, startTime=START + 10 * 86400).pattern
    for settings, message in (({"candidate": 1}, "has 1 candidate"), ({"sfts": elsewhere}, "files cover 60")):
        with pytest.raises(InputError, match=message):
            followed(search, **settings)
    assert not (files.folder / "search-out").exists()
    with pytest.raises(InputError, match="no track"):
        followed(searched(Files(tmp_path), STAR | {"alpha": np.nan}))
