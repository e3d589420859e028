"""What a search states is true of signals that LAL makes, and it states all that it assumes."""

import html

import lalpulsar
import numpy as np
import pandas as pd
import pytest
from sft_files import START, Files

from raysearch import streams
from raysearch.cli.main import build_parser, main
from raysearch.cli.search import with_pairs_joined
from raysearch.cw.constants import DAY
from raysearch.formats import sfts

SKY = {"alpha": 1.0, "delta": 0.4, "f1dot": -1e-11}
DIRECTED = ["--sky", "1.0", "0.4", "--f1dot", "-1.01e-11:-0.99e-11"]
WITH_GAPS = np.arange(0, DAY, 1800), np.append(np.arange(900, 30000, 1800), np.arange(45001, DAY, 1800))


def table(out, name="candidates"):
    return pd.DataFrame(out.read_table(f"{name}.parquet"))


def significant(out):
    return table(out).query("p_value < 0.01")


def test_signals_at_the_stated_limit_are_recovered_at_the_stated_rate(files, tmp_path):
    """A hundred signals, 10 mHz apart, go into a second file and are searched for blindly."""
    files.make(times=WITH_GAPS, fmin=49.8, Band=1.4)
    (limit,) = table(files.command(*DIRECTED, "--set", "injections=96"), "upper_limits").itertuples()
    assert 0.85 * limit.h0 < limit.h0_low < limit.h0 < limit.h0_high < 1.15 * limit.h0
    assert limit.h0_circular < limit.h0 / 2 < limit.h0_linear / 2

    rng = streams.generator(0, "sources")
    freqs = 50.005 + 0.01 * np.arange(100) + rng.uniform(-0.001, 0.001, 100)
    orientations = zip(freqs, np.linspace(-0.99, 0.99, 100), rng.uniform(-0.8, 0.8, 100), strict=True)
    signals = [files.signal(freq=freq, cosi=cosi, psi=psi, h0=limit.h0, **SKY) for freq, cosi, psi in orientations]
    other = Files(tmp_path).make(*signals, times=WITH_GAPS, fmin=49.8, Band=1.4, randSeed=2)
    found = table(other.command(*DIRECTED, "--band", "50:51", "--set", "keep=1000"))
    loud = found.freq[found.statistic > limit.loudest].to_numpy()
    assert 82 <= (np.abs(freqs[:, None] - loud).min(1) < 1 / DAY).sum() <= 97


def test_noise_beside_a_narrow_band_is_no_recovery(files):
    """A 2F of 20 takes a depth of about 22 in these data, whichever peaks of noise share the band's window."""
    out = files.make().command(*DIRECTED, "--band", "50.02:50.0201", "--set", "injections=96")
    (limit,) = table(out, "upper_limits").itertuples()
    assert 16 < limit.depth < 30
    assert limit.h0_high < 1.15 * limit.h0


def test_a_search_states_its_ranges_what_it_left_out_and_what_lines_veto(files, capsys):
    files.make(files.signal()).edit(lambda values, _: values * np.where(np.arange(48) == 20, 0.01, 1)[:, None], "L1")
    (files.folder / "lines").write_text("50.07 50.09\n")
    out = files.command("--lines", str(files.folder / "lines"), "--f1dot", "-2e-10:0")
    assert significant(out).freq.tolist() == pytest.approx([50.03], abs=2e-4)
    facts = out.read_json("search.json")
    assert facts["ranges"] == {"freq": [50, 50.1], "f1dot": [-2e-10, 0], "f2dot": [0, 0], "sky": "all"}
    assert facts["vetoed_share"] == pytest.approx(0.2, abs=0.03)
    assert [(each["detector"], each["reason"], each["count"]) for each in facts["left_out"]] == [("L1", "quiet", 1)]
    kept = lalpulsar.ReadTimestampsFile(f"{out.location}/timestamps-L1.txt").data
    assert [float(each) - START for each in kept] == [1800 * row for row in range(48) if row != 20]
    for text in (capsys.readouterr().out, html.unescape(out.read_bytes("report.html").decode())):
        assert "50 to 50.1 Hz; f1dot -2e-10 to 0 Hz/s; f2dot 0 Hz/s²; the whole sky" in text
        assert "holds only inside these ranges" in text
        assert f"{100 * facts['vetoed_share']:.3g} % of the band" in text
        assert "Left out 1 SFT of L1" in text
        assert "50 to 50.1 Hz: no limit: injections is 0" in text


def test_bins_that_are_zero_in_every_sft_are_reported_and_have_no_limit(files, capsys):
    """They are most of the files' band, so they would pass for the noise floor."""
    files.make(files.signal(**SKY))
    for name in ("H1", "L1"):
        files.edit(lambda values, file: values * (np.abs(np.array(file.bins) / 1800 - 50.02) < 0.0401), name)
    out = files.command(*DIRECTED, "--set", "band_width=0.025", "injections=96")
    assert significant(out).two_f_search.tolist() == pytest.approx([270], rel=0.25)
    limits = table(out, "upper_limits")
    assert limits.excluded.tolist() == pytest.approx([0, 0, 0.5, 1], abs=0.03)  # with a Doppler shift of -2.7 mHz
    assert limits.sqrt_sn.tolist() == pytest.approx([1e-23] * 4, rel=0.05, abs=0)
    assert 16 < limits.depth[0] < 26
    assert "Left out 395 frequency bins of H1" in capsys.readouterr().out


def test_a_band_without_a_limit_says_why_and_the_others_give_a_stars_numbers(files, capsys):
    (files.make().folder / "lines").write_text("50.0 50.06\n")
    star = ["--sky", "casa", "--age", "1e5", "--distance", "3.4", "--confidence", "0.95", "--band", "50.01:50.09"]
    out = files.command(*star, "--lines", str(files.folder / "lines"), "--set", "band_width=0.04", "injections=96")
    vetoed, clear = table(out, "upper_limits").itertuples()
    assert np.isnan(vetoed.h0)
    printed = capsys.readouterr().out
    assert "50.01 to 50.05 Hz: no limit: lines veto the whole band" in printed
    assert "The 95 % upper limit" in printed
    # The usual forms of both: 1.2e-24 for 300 years at 3.4 kpc, and h0 = 1.06e-26 for 1e-6 at 100 Hz and 1 kpc.
    assert clear.h0_age == pytest.approx(1.2e-24 * np.sqrt(300 / 1e5), rel=0.02, abs=0)
    assert clear.ellipticity == pytest.approx(1e-6 * clear.h0 / 1.06e-26 * 3.4 * (100 / 50.05) ** 2, rel=0.01)


def test_two_sources_in_one_window_are_both_listed_and_lal_confirms_them(files):
    files.make(files.signal(), files.signal(freq=50.0308, h0=8e-25, f1dot=-1e-11, delta=-0.8))
    found = significant(files.command())
    assert found.freq.tolist() == pytest.approx([50.03, 50.0308], abs=2e-4)
    assert (np.abs(found.freq - [50.03, 50.0308]) < found.freq_error).all()
    assert found.caution.tolist() == ["", ""]
    for _, candidate in found.iterrows():
        assert files.lals_two_f(candidate, None) == pytest.approx(candidate.two_f, rel=0.02)
        assert files.lals_two_f(candidate) == pytest.approx(candidate.two_f_search, rel=0.05)


def test_with_stretches_the_statistic_is_the_sum_of_what_lal_finds_in_each(files):
    day = np.arange(0, DAY, 1800)
    files.make(files.signal(), times=[np.concatenate([day, day + 2 * DAY, day + 5 * DAY])] * 2)
    out = files.command("--band", "50.02:50.04", "--set", "stretch=1 day")
    (best,) = significant(out).itertuples()
    sightings = table(out, "sightings").query("candidate == 0")
    assert (best.stretches, best.two_f_search) == (3, sightings.two_f_search.max())
    assert sorted(sightings.stretch_start - START) == pytest.approx([0, 2 * DAY, 5 * DAY])
    assert sightings.two_f_search.sum() == pytest.approx(best.statistic, rel=0.05)
    for _, sighting in sightings.iterrows():
        assert files.lals_two_f(sighting, None) == pytest.approx(sighting.two_f, rel=0.02)
        assert files.lals_two_f(sighting) == pytest.approx(sighting.two_f_search, rel=0.05)


@pytest.mark.parametrize(("amplitude", "walks"), [(1e-24, (2, 2)), (4e-25, (6, 7))], ids=["shared", "each its own"])
def test_a_line_that_wanders_in_both_detectors_is_vetoed(files, amplitude, walks):
    """With these walks, a part of the line passes every test that compares the detectors."""

    def with_line(seed):
        def added(values, file):
            seconds = np.arange(0, DAY, 10.0)
            steps = streams.generator(seed, "wandering").normal(size=len(seconds))
            offset = np.cumsum(steps) * 1e-5  # Hz; a random walk of about a mHz a day
            wave = amplitude * np.exp(2j * np.pi * 10 * np.cumsum(offset + 0.05)).reshape(len(values), -1)
            first = round(50 * file.duration) - file.bins.start
            values[:, first : first + wave.shape[1]] += np.fft.fft(wave) * 10
            return values

        return added

    files.make().edit(with_line(walks[0]), "H1").edit(with_line(walks[1]), "L1")
    out = files.command("--band", "50.03:50.07")
    assert significant(out).empty
    assert table(out, "vetoed").track_low[0] == pytest.approx(50.05, abs=0.003)
    assert out.read_json("search.json")["vetoed_share"] > 0.05


def test_a_candidate_says_what_hours_of_one_detector_cannot_tell(files):
    files.make(IFOs="H1", sqrtSX="1e-23", duration=7200, Tsft=300).add_line(50.03, 3e-24)
    (candidate,) = significant(files.command()).itertuples()
    assert "a line in one detector fits about as well" in candidate.caution
    assert "from a Doppler shift" in candidate.caution
    assert abs(candidate.freq - 50.03) < candidate.freq_error


def test_a_stretch_whose_sfts_are_all_left_out_is_not_searched(files):
    times = np.append(np.arange(0, DAY, 1800), 10 * DAY + np.arange(0, 3600, 1800))
    files.make(times=[times, times])
    for file in map(sfts.read_headers, files.paths()):
        sfts.write_sfts(file, file.load(file.bins) * (file.starts < START + DAY)[:, None])
    facts = files.command(*DIRECTED, "--set", "stretch=1 day").read_json("search.json")
    assert facts["stretches"] == [[START, START + DAY]]
    assert [(each["reason"], each["count"]) for each in facts["left_out"]] == [("zeros", 2)] * 2


def test_a_pair_may_be_one_word_or_two_and_negative():
    words = "search --f1dot -1e-9 0 --sky 1.0 -.9 --f2dot -1e-20:0 --period=60 --out -".split()  # noqa: SIM905
    parsed = build_parser().parse_args(with_pairs_joined(words))
    assert (parsed.f1dot, parsed.sky, parsed.f2dot, parsed.period) == ("-1e-9:0", "1.0,-.9", "-1e-20:0", "60")


def test_the_help_shows_the_main_settings(capsys):
    with pytest.raises(SystemExit):
        main(["search", "--help"])
    shown = capsys.readouterr().out
    assert all(f"--{name} " in shown for name in ("sky", "f1dot", "f2dot", "age", "channel", "confidence", "distance"))
    assert "--generators" not in shown
