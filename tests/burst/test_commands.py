"""A tiny study from end to end, and generation and scans with its networks."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import TINY_BURST, train_bursts

from raysearch.burst import projection, simulation
from raysearch.burst import waveforms as wf
from raysearch.cli.main import main
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.formats.strain import Strain, open_strain, write_strain
from raysearch.runs.burst import data, tasks
from raysearch.runs.burst.generation import generate_bursts
from raysearch.runs.burst.settings import resolve

pytestmark = pytest.mark.slow

GW150914 = 1126259462.42


def scan(run, folder, *strains):
    files = [str(folder / f"file{index}.hdf5") for index in range(2)]
    for path, strain in zip(files, strains, strict=True):
        write_strain(path, strain)
    return main(["burst", "scan", str(run), "--strain", *files, "--out", str(folder / "scan")])


@pytest.fixture
def run(burst_run):
    return burst_run


def test_study_reports_the_worst_test_set(run):
    result = json.loads((run / "evaluation.json").read_text())
    coherent, baseline = (result["detectors"][name]["sets"] for name in ("coherent", "excess-power"))
    assert result["snr50"] == max(fields["snr50"] for fields in coherent.values())
    assert result["snr50_low"] < result["snr50"] < min(result["snr90"], 7.5)
    assert sum(coherent[name]["snr50"] - baseline[name]["snr50"] for name in data.SETS) < 0
    assert (run / "report.html").read_text().count("<img") == 7


def test_gan_learns_and_its_best_epoch_is_kept(run):
    history = Folder(run / "gan").read_table("history.parquet")
    assert history["best"].argmax() == history["val_quality"].argmax()
    assert history["val_overlap"].max() > 0.6


def test_study_resumes_and_refuses_other_settings(run, tmp_path, capsys):
    copy = shutil.copytree(run, tmp_path / "moved")
    assert train_bursts(copy) == 0
    assert (copy / "gan" / "model.keras").read_bytes() == (run / "gan" / "model.keras").read_bytes()
    assert train_bursts(copy, "gan.width=64") == 2
    assert "gan.width" in capsys.readouterr().err


def test_examples_do_not_depend_on_batching_and_splits_differ(run):
    settings = resolve(TINY_BURST)
    for task in (
        tasks.GanTask(settings),
        tasks.CnnTask(settings, str(run), "simplex"),
        tasks.CoherentTask(settings, str(run)),
    ):
        source = task.source([block() for block in task.bank_blocks()])
        whole = source("train", 940, 120)
        for part, expected in zip(source("train", 993, 30), whole, strict=True):
            np.testing.assert_array_equal(part, expected[53:83])
        validation = source("validation", 0, 120)[0]
        assert not {row.tobytes() for row in whole[0]} & {row.tobytes() for row in validation}


@pytest.mark.parametrize(
    ("given", "named"),
    [({"preset": "huge"}, "preset"), ({"waveforms": 10**12}, "waveforms"), ({"examples.test": 1000}, "examples.test")],
)
def test_bad_settings_are_named(given, named):
    with pytest.raises(InputError, match=named):
        resolve(given)


def test_generation(run, tmp_path):
    options = ["--mode", "class-line", "--classes", "bbh", "ringdown", "--count", "5", "--out", str(tmp_path)]
    assert main(["burst", "generate", str(run), *options]) == 0
    stored = pq.read_table(tmp_path / "waveforms.parquet").to_pydict()
    assert stored["class_vector"][::2] == [[0, 0, 0, 0, 1], [0, 0.5, 0, 0, 0.5], [0, 1, 0, 0, 0]]
    assert stored["latent"][0] == stored["latent"][4]
    again = generate_bursts(run, mode="class-line", classes=["bbh", "ringdown"], count=5)
    np.testing.assert_array_equal(stored["waveform"], again["waveform"])
    with pytest.raises(InputError, match="kilonova"):
        generate_bursts(run, classes=["kilonova"])


@pytest.mark.parametrize("glitch", [0, 1e-21, 1e-17])
def test_gw150914_is_loudest_even_beside_a_glitch(run, shared_data, tmp_path, glitch):
    hanford, livingston = (open_strain(path).loaded() for path in sorted((shared_data / "strain").glob("*.hdf5")))
    since = np.arange(len(hanford.samples)) / hanford.rate - 8
    hanford.samples[:] += glitch * np.exp(-((since / 0.01) ** 2)) * np.sin(2 * np.pi * 120 * since)
    assert scan(run, tmp_path, livingston, hanford) == 0
    found = Folder(tmp_path / "scan").read_table("triggers.parquet")
    assert found["gps"][0] == pytest.approx(GW150914, abs=0.05)
    assert found["statistic"][0] > 2 * found["statistic"][1]
    assert found["far_hz"][0] < 1e-3


def test_scan_with_gaps_other_rates_and_other_starts(run, tmp_path):
    rng = np.random.default_rng(0)
    whitened = rng.standard_normal((2, 300 * wf.RATE))
    centres = np.array([40.3, 170.71, 260.05])
    overhead = np.tile([4.6, 0.7, 0.4], (3, 1))
    plus, _ = projection.responses(overhead)
    assert 0.5 < abs(plus[0, 0] / plus[0, 1]) < 2
    signals = projection.project(wf.draw(rng, np.array([0, 1, 4]), centred=True), overhead, np.full(3, 14))
    simulation.inject(whitened, signals, centres)
    hanford = simulation.coloured("H1", 1e9, 16384, whitened[0])
    hanford.samples[100 * 16384 : 120 * 16384] = np.nan
    assert scan(run, tmp_path, hanford, simulation.coloured("L1", 1e9 + 7, 4096, whitened[1, 7 * wf.RATE :])) == 0
    found = Folder(tmp_path / "scan").read_table("triggers.parquet")
    np.testing.assert_allclose(np.sort(found["gps"][:3]) - 1e9, centres, atol=0.05)
    assert not np.any(np.abs(found["gps"] - 1e9 - 110) < 11.5)
    expected = found["far_hz"][-1] * 265  # as many as the slides predict for the time searched
    assert len(found["gps"]) - 3 == pytest.approx(expected, abs=3 * np.sqrt(expected))


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (("H1", 0, 1024), "both come from H1"),
        (("L1", 20, 1024), "do not overlap"),
        (("L1", 16, 1024), "time slides need"),
        (("V1", 0, 1024), "comes from V1"),
        (("L1", 0, 1000), "1000 Hz"),
    ],
)
def test_scan_refuses_unusable_files_by_name(run, tmp_path, capsys, second, cause):
    samples = np.random.default_rng(1).standard_normal(20 * 1024)
    assert scan(run, tmp_path, Strain("H1", 0, 1024, samples), Strain(*second, samples)) == 2
    message = capsys.readouterr().err
    assert cause in message
    assert "file1.hdf5" in message
    assert not (tmp_path / "scan").exists()
