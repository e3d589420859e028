import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import TINY, config, history, weights

import raysearch
from raysearch import streams
from raysearch.cw.catalogue import PUBLISHED
from raysearch.errors import InputError, RunError
from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask
from raysearch.training import checkpoint, loop
from raysearch.training.background import LatestWriter
from raysearch.training.task import TrainingSettings

FEW_STEPS = {"training": {"epochs": 1, "steps_per_epoch": 4}}


def test_the_paper_preset_builds_the_tabulated_network_for_every_case():
    runs = [resolve_run({"case": name, "preset": "paper"}) for name in PUBLISHED]
    kernels = {(run.model.stem_widths(run.case), run.model.second_widths(run.case)) for run in runs}
    assert kernels == {((14, 28, 42, 56), (6, 12, 18, 24))}
    network = runs[0].model.build(runs[0].case)
    assert network.count_params() == 33_756_417
    joints = [layer.output.shape[1:] for layer in network.layers if type(layer).__name__ in ("Concatenate", "Add")]
    assert joints == [(40, 206, 256), (20, 52, 256), *2 * [(20, 52, 512)], *2 * [(10, 26, 1024)], *2 * [(5, 13, 2048)]]
    assert (network.output_shape, network.layers[-1].activation.__name__) == ((None, 1), "linear")


def test_examples_are_half_signal_fresh_at_every_step_and_the_same_in_any_batches():
    task = WindowTask(resolve_run(TINY))
    source = task.source([recipe() for recipe in task.bank_blocks()])
    windows, labels = source("train", 0, 128)
    power = np.sum(windows**2, (1, 2, 3))
    assert labels.sum() == 64
    assert power[labels[:, 0] == 1].mean() > power[labels[:, 0] == 0].mean() + 1000
    assert len(set(power)) == 128
    np.testing.assert_array_equal(source("train", 21, 30)[0], windows[21:51])


def delivered(transport, start, count):
    task = WindowTask(resolve_run(TINY, {"transport": transport, "case.depth": 0.01}))
    source = task.source([recipe() for recipe in task.bank_blocks()])
    sent = source("train", start, count)
    return source, sent, *map(np.asarray, task.receiver()(sent))


def test_half_precision_changes_only_the_rounding():
    (*_, half, labels), (*_, full, same) = (delivered(transport, 0, 32) for transport in ("float16", "float32"))
    assert half.dtype == np.float16
    np.testing.assert_allclose(half, full, rtol=5e-4, atol=1e-7)
    np.testing.assert_array_equal(labels, same)


def test_noise_on_the_device_is_fresh_and_white_and_carries_the_banks_signals():
    source, _, windows, labels = delivered("signals", 0, 64)
    quiet = windows[labels[:, 0] == 0].reshape(32, -1)
    assert stats.kstest(quiet.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(quiet) - np.eye(32)).max() < 0.1
    np.testing.assert_array_equal(delivered("signals", 21, 30)[2], windows[21:51])
    strips, params = source.bank.draw(streams.generator(0, "train", 0), 8, 64)
    strips.add_to(signals := np.zeros_like(windows[:8]), params["first_bin"])
    assert signals.std() > 100
    assert np.std(windows[1:16:2] - signals) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("transport", ["float16", "signals"])
def test_a_network_learns_from_any_transport(transport, tiny_run, tmp_path):
    LocalEngine().train(WindowTask(resolve_run(TINY, {"transport": transport})), Folder(tmp_path))
    assert history(tmp_path)[-1][0] == pytest.approx(history(tiny_run)[-1][0], abs=0.1)


@given(st.integers(1, 8), st.integers(2, 64), st.integers(1, 64))
def test_micro_batches_are_equal_and_within_their_limit(workers, share, limit):
    passes = TrainingSettings(batch_size=workers * share, micro_batch=limit).passes(workers)
    assert share % passes == 0
    assert share // passes <= limit


def test_a_resumed_run_equals_an_uninterrupted_one(tiny_run, tmp_path):
    def die_in_second_epoch(row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt

    task, folder = WindowTask(resolve_run(TINY)), Folder(tmp_path)
    source = task.source([recipe() for recipe in task.bank_blocks()])
    with pytest.raises(KeyboardInterrupt):
        loop.train(task, folder, lambda asked: (source(*one) for one in asked), loop.Worker(report=die_in_second_epoch))
    assert len(folder.read_table("history.parquet")["loss"]) == 2
    LocalEngine().train(task, folder)
    np.testing.assert_array_equal(weights(tmp_path), weights(tiny_run))


def test_training_goes_on_while_storage_is_stuck_and_only_the_latest_checkpoint_waits(tmp_path, monkeypatch):
    trained, written, write = threading.Event(), [], Folder.write_bytes

    def slowly(folder, name, content):
        assert trained.wait(120), f"writing {name} holds up the training"
        written.append(name)
        write(folder, name, content)

    monkeypatch.setattr(Folder, "write_bytes", slowly)
    task = WindowTask(resolve_run(TINY, FEW_STEPS, {"training.epochs": 4}))
    source = task.source([recipe() for recipe in task.bank_blocks()])
    worker = loop.Worker(report=lambda row: row["epoch"] == 4 and trained.set())
    loop.train(task, Folder(tmp_path), lambda asked: (source(*one) for one in asked), worker)
    assert written.count(checkpoint.CHECKPOINT_FILE) == 2
    assert len(json.loads(str(np.load(tmp_path / checkpoint.CHECKPOINT_FILE)["record"]))[0]) == 4


def test_a_failed_write_is_raised_in_the_training_thread():
    def fill_the_disk():
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"), LatestWriter() as writer:
        writer.submit(fill_the_disk)


def test_the_checkpoint_of_another_training_is_refused(tmp_path):
    checkpoint.save(Folder(tmp_path), {"made_from": "theirs"})
    with pytest.raises(InputError, match=r"checkpoint\.npz belongs to another training: delete it"):
        checkpoint.restore(Folder(tmp_path), None, 1, "ours")


def test_accumulated_gradients_equal_one_large_batch(tmp_path):
    for name, limit in (("whole", None), ("parts", 8)):
        LocalEngine().train(
            WindowTask(resolve_run(TINY, FEW_STEPS, {"training.micro_batch": limit})), Folder(tmp_path / name)
        )
    assert np.quantile(abs(weights(tmp_path / "parts") - weights(tmp_path / "whole")), 0.999) < 1e-5


def test_a_plateau_stops_training_and_the_best_epoch_is_kept(tmp_path):
    snapshots = []

    class Peaking(WindowTask):
        def measure(self, model, fetch):
            snapshots.append(np.concatenate([weight.ravel() for weight in model.get_weights()]))
            return {"val_p_det": 1 - abs(len(snapshots) - 2) / 10}

    settings = resolve_run(TINY, FEW_STEPS, {"training.epochs": 50, "training.patience": 3})
    LocalEngine().train(Peaking(settings), Folder(tmp_path))
    assert Folder(tmp_path).read_table("history.parquet")["best"].tolist() == [False, True, False, False, False]
    np.testing.assert_array_equal(weights(tmp_path), snapshots[1])


def test_a_non_finite_loss_stops_the_run_with_its_cause(tmp_path):
    with pytest.raises(RunError, match=r"not finite at step \d.*learning rate"):
        LocalEngine().train(WindowTask(resolve_run(TINY, {"training.learning_rate": 1e30})), Folder(tmp_path))


def test_a_network_trained_in_mixed_precision_gives_float32_scores(tmp_path):
    settings = resolve_run(TINY, FEW_STEPS, {"training.precision": "mixed_float16", "training.micro_batch": 16})
    LocalEngine().train(WindowTask(settings), Folder(tmp_path))
    network = settings.model.load(Folder(tmp_path))
    assert network.layers[1].compute_dtype == "float16"
    assert (
        settings.model.detector(settings.case, network).score(raysearch.noise_windows(settings.case, 3), 0).dtype
        == np.float32
    )


@pytest.mark.slow
def test_jax_trains_without_tensorflow_ray_mlflow_or_lal(tiny_run, tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'ray', 'mlflow', 'lal', 'lalpulsar']));"
        "from raysearch.cli.main import main; sys.exit(main(sys.argv[1:]))"
    )
    arguments = ["train", "--engine", "local", *config(tmp_path), "--out", str(tmp_path / "run")]
    arguments += ["--set", "transport=signals", "validation.signals=0", "training.validation_examples=32"]
    subprocess.run([sys.executable, "-c", script, *arguments], env=os.environ | {"KERAS_BACKEND": "jax"}, check=True)
    detector = raysearch.load(tmp_path / "run")  # on TensorFlow
    stored = Folder(tmp_path / "run").read_table("injections.parquet")
    windows = raysearch.signal_windows(detector.case, stored) + raysearch.noise_windows(detector.case, 512)
    assert np.mean(detector.score(windows, stored["first_bin"]) > detector.threshold) > 0.3
