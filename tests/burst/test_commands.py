"""A tiny study from end to end, and generation with its GAN."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import TINY_BURST, train_bursts

from raysearch.burst import sets, tasks
from raysearch.cli.main import main
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.runs.burst.generation import generate_bursts
from raysearch.runs.burst.settings import resolve
from raysearch.training import loop

pytestmark = pytest.mark.slow


@pytest.fixture
def run(burst_run):
    return burst_run


def test_study_reports_the_worst_test_set(run):
    result = json.loads((run / "evaluation.json").read_text())
    coherent, baseline = (result["detectors"][name]["sets"] for name in ("coherent", "excess-power"))
    assert result["snr50"] == max(fields["snr50"] for fields in coherent.values())
    assert result["snr50_low"] < result["snr50"] < min(result["snr90"], 7.5)
    assert sum(coherent[name]["snr50"] - baseline[name]["snr50"] for name in sets.SETS) < 0
    assert (run / "report.html").read_text().count("<img") == 7


def test_gan_learns_and_its_best_epoch_is_kept(run):
    history = Folder(run / "gan").read_table("history.parquet")
    assert history["best"].argmax() == history["val_quality"].argmax()
    assert history["val_overlap"].max() > 0.6


def test_an_interrupted_study_resumes_to_the_same_gan_and_refuses_other_settings(run, tmp_path, monkeypatch, capsys):
    epochs, train_epoch = [], loop._train_epoch

    def interrupted(task, *arguments):
        epochs.append(type(task))
        if len(epochs) == 2:
            raise KeyboardInterrupt
        return train_epoch(task, *arguments)

    def stop(task):
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_train_epoch", interrupted)
    monkeypatch.setattr(tasks.CoherentTask, "bank_blocks", stop)  # the later stages would only cost time
    assert train_bursts(tmp_path, "--no-tracking") == 130
    assert not (tmp_path / "gan" / "model.keras").exists()
    assert train_bursts(tmp_path, "--no-tracking") == 130
    assert epochs == 3 * [tasks.GanTask]  # the first epoch was not trained again
    resumed, whole = (sets.load_network(Folder(each), sets.GAN).get_weights() for each in (tmp_path, run))
    for one, other in zip(resumed, whole, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
    assert train_bursts(tmp_path, "gan.width=64") == 2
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


@pytest.mark.renders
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
