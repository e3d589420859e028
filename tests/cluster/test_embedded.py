"""The command with the Ray that it starts itself."""

import signal

import numpy as np
import pytest
from support import (
    TINY,
    assert_all_end,
    assert_on_loopback,
    config,
    descendants,
    finish,
    history,
    raysearch,
    run,
    wait_for,
    weights,
)

from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask

pytestmark = pytest.mark.slow


def test_sigterm_and_ctrl_c_leave_no_process_and_a_run_that_resumes_to_the_local_engines_weights(tmp_path):
    longer = TINY | {"training": TINY["training"] | {"epochs": 6, "steps_per_epoch": 100}}
    out = tmp_path / "run"
    command = ["train", *config(tmp_path, longer), "--out", out]
    for interruption in (signal.SIGTERM, signal.SIGINT):
        done = len(history(out))
        with raysearch(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
            wait_for(lambda done=done: len(history(out)) > done, job)
            assert_on_loopback(job)
            family = descendants(job)
            job.send_signal(interruption)
            assert "interrupted" in finish(job, 130)
        assert_all_end(family)
    assert not (out / "model.keras").exists()
    output = run(*command)
    assert output.startswith(
        "Training large-kernel on allsky-20-short-modified with the laptop preset; results go to /"
    )
    assert "WARNING" not in output
    LocalEngine().train(WindowTask(resolve_run(longer)), Folder(tmp_path / "local"))
    np.testing.assert_allclose(weights(out), weights(tmp_path / "local"), atol=1e-6)


def test_two_workers_with_accumulation_give_the_weights_of_one(tmp_path):
    few = TINY | {"training": {"epochs": 1, "steps_per_epoch": 6, "batch_size": 32}}
    run("train", *config(tmp_path, few), "--workers", 2, "--set", "training.micro_batch=8", "--out", tmp_path / "two")
    LocalEngine().train(WindowTask(resolve_run(few)), Folder(tmp_path / "one"))
    LocalEngine().train(WindowTask(resolve_run(few, {"training.batch_size": 16})), Folder(tmp_path / "half"))
    one = weights(tmp_path / "one")
    assert np.quantile(abs(weights(tmp_path / "two") - one), 0.999) < 1e-5
    assert np.quantile(abs(weights(tmp_path / "half") - one), 0.9) > 1e-4


def test_a_request_that_cannot_be_scheduled_fails_with_the_sums(tmp_path):
    assert "4096 CPUs and 0 GPUs" in run("train", *config(tmp_path), "--workers", 4096, "--generators", 1, status=2)


def test_the_full_size_network_takes_steps_on_the_benchmark(tmp_path):
    from raysearch.cluster.engine import RayEngine

    few = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "micro_batch": 2, "validation_examples": 2}
    settings = resolve_run(
        {"case": "allsky-20", "preset": "paper", "bank_size": 64, "training": few, "validation.signals": 0}
    )
    with RayEngine() as engine:
        engine.train(WindowTask(settings), Folder(tmp_path))
    network = settings.model.load(Folder(tmp_path))
    assert network.count_params() == 33_756_417
    assert network.layers[-1].bias.numpy()[0] != 0  # it starts at zero
    assert np.isfinite(Folder(tmp_path).read_table("history.parquet")["val_loss"]).all()
