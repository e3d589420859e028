"""Whole searches of LAL's SFTs."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import ROOT, TINY, config, documented

from raysearch import streams
from raysearch.cli.main import main
from raysearch.cw import geometry
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.runs.search.like import like
from raysearch.runs.settings import resolve_run
from raysearch.search.significance import Background


def significant(table):
    return table["freq"][table["p_value"] < 0.01].tolist()


@pytest.mark.renders
def test_the_command_finds_a_signal_that_pyfstat_confirms_and_resumes(files, tmp_path, monkeypatch, capsys):
    signal = files.signal(h0=2e-24)  # so loud that it raises LAL's estimate of the noise
    times = np.arange(0, 150000, 1800), np.append(np.arange(900, 60000, 1800), np.arange(90001, 150000, 1800))
    files.make(signal, times=times, sqrtSX="1e-23,1.5e-23", fmin=49.95, Band=0.2)
    monkeypatch.chdir(tmp_path)
    command = ["search", "--sfts", files.pattern, "--band", "50:50.1", "--out", "results", "--engine", "local"]
    command += ["--set", "noise_windows=200", "injections=64", "--no-tracking"]
    assert main(command) == 0
    out = Folder("results")
    found = out.read_table("candidates.parquet")
    assert significant(found) == pytest.approx([signal["freq"]], abs=2e-4)
    directions = [
        geometry.unit_vector(np.ravel(each["alpha"])[0], np.ravel(each["delta"])[0]) for each in (found, signal)
    ]
    assert np.dot(*directions) > np.cos(0.1)
    assert pq.read_schema("results/candidates.parquet").metadata[b"reference_time"] == str(files.start).encode()
    assert out.read_bytes("report.html").count(b"<img") == 5
    assert {"sky.pdf", "spin-down.pdf", "tracks.pdf", "upper-limits.pdf"} < set(out.names())
    assert 0.8 < out.read_table("upper_limits.parquet")["h0"][0] / signal["h0"] < 2.5

    # The manual's own lines hand the candidate to PyFstat.
    (tmp_path / "data").symlink_to(files.folder)
    names = {}
    exec(documented("docs/search.md", "python")[0], names)
    assert names["two_f"] == pytest.approx(found["two_f"][0], rel=0.05)
    assert files.lals_two_f(names["best"], (1e-23, 1.5e-23)) == pytest.approx(found["two_f_search"][0], rel=0.02)

    shards = sorted(Path("results/shards/batches").iterdir())
    kept = shards[0].stat().st_mtime_ns
    shards[1].unlink()
    out.delete("candidates.parquet")
    assert main(command) == 0
    assert shards[0].stat().st_mtime_ns == kept
    np.testing.assert_equal(out.read_table("candidates.parquet"), found)
    files.edit(lambda values, _: values[::-1])
    assert main(command) == 2
    assert "other inputs (data)" in capsys.readouterr().err
    assert json.loads(out.read_bytes("search.json"))["significant"] == 1


@pytest.mark.parametrize(
    "options",
    [
        {"fmin": 49.99, "Band": 0.12},
        {"duration": 7200, "Tsft": 300},
        {"IFOs": "L1", "sqrtSX": "1e-23", "SFTWindowType": "hann", "SFToverlap": 900},
    ],
)
def test_a_very_loud_signal_comes_first_and_alone(files, options):
    found = files.make(files.signal(h0=1e-21), **options).search()
    assert significant(found.candidates) == pytest.approx([50.03], abs=5e-3)
    assert not significant(found.vetoed)
    assert "merged into it" in found.candidates["caution"][0]


def test_a_signal_without_noise_comes_first(files):
    found = files.make(files.signal(), sqrtSX="0,0").search(band="50.02:50.05").candidates
    assert found["freq"][0] == pytest.approx(50.03, abs=2e-4)


@pytest.mark.parametrize(("amplitude", "steady"), [(6e-25, True), (1e-21, True), (3e-24, False)])
def test_a_line_is_vetoed_and_hides_no_signal(files, amplitude, steady):
    files.make(files.signal(), duration=172800).add_line(50.0803, amplitude, steady=steady)
    found = files.search(band="50.025:50.085")
    assert significant(found.candidates) == pytest.approx([50.03], abs=2e-4)
    assert found.vetoed["track_low"][0] == pytest.approx(50.0803, abs=0.012)
    assert "H1" in found.vetoed["reason"][0]


def test_without_the_veto_a_line_is_significant_unless_it_is_listed(files):
    files.make().add_line(50.08, 2e-24)
    assert significant(files.search(veto=False).candidates)[0] == pytest.approx(50.08, abs=0.006)
    (files.folder / "lines").write_text("50.079, 50.081, 50 Hz fan\n")
    found = files.search(veto=False, lines=str(files.folder / "lines"))
    assert not significant(found.candidates)
    assert found.vetoed["reason"][0] == "known line at 50.0800 Hz: 50 Hz fan"


def test_a_signal_in_several_stretches_is_one_candidate(files):
    signal, day = files.signal(h0=3e-24, f1dot=-9e-11), np.arange(0, 86400, 1800)
    times = np.concatenate([day, day + 86400, day + 3e6])
    found = files.make(signal, times=[times, times]).search(stretch="1 day", band="50.02:50.05").candidates
    assert significant(found) == pytest.approx([signal["freq"]], abs=1e-4)
    assert found["stretches"][0] == 5  # of the 36 into which the span is cut


def test_noise_gives_no_candidate_and_the_expected_limit(files):
    assert not significant(files.make(sqrtSX="1e-23,2e-23").search(injections=160).candidates)
    # A matched filter for all-sky signals reaches depth 39 with 20 days of data, against a louder threshold.
    depth = 1e-23 / files.limits["h0"][0] / np.sqrt(1.25 / 20)
    assert 42 < depth < 62


def test_p_values_of_a_known_tail():
    """Each search has 100 peaks that fall off exponentially, so the chance is known."""
    levels, draws = np.array([4, 7, 9.0]), [streams.generator(0, "p", n).exponential(size=1000) for n in range(30)]
    found = [Background(noise, 2000, 10).p_values(levels) for noise in draws]
    truth = -np.expm1(-100 * np.exp(-levels))
    np.testing.assert_allclose(np.median([each["p_value"] for each in found], 0), truth, rtol=0.35)
    assert np.mean([(each["p_value_low"] < truth) & (truth < each["p_value_high"]) for each in found]) > 0.85


def test_a_few_scattered_peaks_of_noise_keep_a_threshold_above_them():
    """A very cheap search ends in 2F values that spread far more than the law of the tail allows."""
    peaks = np.linspace(4, 44, 34)
    assert Background(peaks, 200, 3, is_two_f=True).threshold > 42


def test_like_describes_the_data(files):
    files.make(times=[np.arange(0, 50000, 1800), np.arange(20000, 86000, 1800)], sqrtSX="1e-23,2e-23")
    given = {"model": "cascade", "case": "g347-20"}
    case = resolve_run(like([files.pattern], "50:50.1", given), given).case
    assert (case.start, case.freq, case.age) == (files.start, (50, 50.1), 1600)
    weight = case.observation.weight(np.array([9000.0, 35000, 70000]), 14000)
    np.testing.assert_allclose(weight / weight[0, 0], [[1, 1, 0], [0, 0.5, 0.5]], atol=0.03)


@pytest.mark.slow
def test_a_run_searches_the_data_that_it_was_trained_for_and_no_other(files, tmp_path, little_noise):
    from raysearch.runs import workflows
    from raysearch.runs.engine import LocalEngine

    files.make(files.signal(h0=2e-24))
    given = {"model": {"name": "cascade", "effort": 0.1}, "bank_size": 256}
    given["training"] = {"epochs": 1, "steps_per_epoch": 200, "validation_examples": 256}
    given["evaluation"] = little_noise
    run = str(tmp_path / "run")
    workflows.train(resolve_run(like([files.pattern], "50:50.1", given), given), Folder(run), LocalEngine())
    assert significant(files.search(run=run).candidates) == pytest.approx([50.03], abs=2e-4)

    other = type(files)(tmp_path).make(IFOs="H1,V1", startTime=files.start + 90000, fmin=70)
    with pytest.raises(InputError, match=r"detectors H1, L1.*V1.*dates GPS 1240000013.*frequencies 50 to 50.1 Hz"):
        other.job(run=run, band="70.1:70.2")


@pytest.mark.slow
def test_a_network_trained_like_gapped_data_finds_their_signal(files, tmp_path):
    model = {key: TINY[key] for key in ("model", "training", "validation")} | {"case": {"depth": 3}}
    times = np.arange(0, 150000, 1800), np.append(np.arange(900, 60000, 1800), np.arange(90001, 150000, 1800))
    files.make(files.signal(h0=5e-24), times=times, sqrtSX="1e-23,1.5e-23")
    given = model | {"bank_size": 256, "evaluation": {"signals": 64, "noise_band": 3}}
    run = str(tmp_path / "run")
    options = ["--like", files.pattern, "--band", "50:50.1", *config(tmp_path, given), "--engine", "local"]
    assert main(["train", *options, "--out", run]) == 0
    assert significant(files.search(run=run, noise_windows=2000).candidates) == pytest.approx([50.03], abs=0.005)


@pytest.mark.slow
def test_a_network_that_estimates_no_track_can_search(files, tiny_run):
    signal = files.signal(freq=20.02, h0=4e-24, f1dot=0)
    files.make(signal, startTime=1200300463, duration=172800, fmin=19.9).add_line(20.04, 1e-23)
    found = files.search(run=str(tiny_run), band="20:20.05", noise_windows=2000)
    assert found.candidates["freq"][0] == pytest.approx(20.02, abs=0.005)
    assert found.candidates["p_value"][0] < 0.05
    assert np.isnan(found.candidates["alpha"]).all()
    assert not (np.abs(found.candidates["freq"][found.candidates["p_value"] < 0.05] - 20.04) < 0.005).any()


@pytest.mark.slow
def test_weak_lines_are_no_detections_of_a_network(files):
    """Each line has a power of about 50 on the scale of 2F, at which the vetoes catch only some."""
    files.make(files.signal(freq=20.002, h0=8e-25, f1dot=0), startTime=1200300463, duration=172800, fmin=19.9)
    for index, freq in enumerate(np.linspace(20.0103, 20.0491, 8)):
        files.add_line(freq, 1.75e-25, ["H1", "L1"][index % 2])
    run = str(ROOT / "tests/released/format-1/compact")
    assert len(significant(files.search(run=run, band="20:20.05", noise_windows=2000, veto=False).candidates)) > 1
    found = files.search(run=run, band="20:20.05", noise_windows=2000).candidates
    assert significant(found) == pytest.approx([20.002], abs=0.004)
