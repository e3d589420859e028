"""The engine with a Ray on this machine: the one that it starts itself, and a notebook's."""

import re
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from support import (
    CAPTURED,
    TINY,
    assert_all_end,
    assert_on_loopback,
    config,
    confined,
    descendants,
    finish,
    history,
    raysearch,
    started,
    wait_for,
    weights,
)

from raysearch.cluster import session
from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask

pytestmark = pytest.mark.slow


def test_sigterm_and_ctrl_c_leave_no_process_and_a_run_that_resumes_to_the_local_engines_weights(tmp_path):
    endless = TINY["training"] | {"epochs": 1000, "patience": 1000, "steps_per_epoch": 2, "decay_fraction": 0}
    settings = TINY | {"training": endless | {"validation_examples": 32}, "validation": {"signals": 0, "noise": 0}}
    out = tmp_path / "run"
    command = ["train", *config(tmp_path, settings), "--out", out, "--no-tracking"]
    for interruption in (signal.SIGTERM, signal.SIGINT):
        done = len(history(out))
        with raysearch(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
            wait_for(lambda done=done: len(history(out)) > done, job)
            assert_on_loopback(job)
            family = descendants(job)
            job.send_signal(interruption)
            output = finish(job, 130)
        assert "interrupted" in output
        assert "WARNING" not in output
        assert_all_end(family)
    assert not (out / "model.keras").exists()
    assert output.startswith(
        "Training large-kernel on allsky-20-short-modified with the laptop preset; results go to /"
    )
    for folder, more in ((out, 2), (tmp_path / "local", 0)):
        ending = resolve_run(settings, {"training.epochs": len(history(out)) + more})
        LocalEngine().train(WindowTask(ending), Folder(folder))
    np.testing.assert_allclose(weights(out), weights(tmp_path / "local"), atol=3e-4)  # a tenth of one step


def test_a_notebook_keeps_its_own_state_and_two_trainers_survive_an_overflow_on_one(tmp_path):
    """like_a_notebook.py asserts what it can see itself."""
    script, environment = Path(__file__).with_name("like_a_notebook.py"), confined(tmp_path)
    for key in session.DEFAULTS:
        if not key.startswith(("RAY_USAGE", "RAY_ENABLE_UV")):  # the engine must bring its own
            environment.pop(key)
    with started(sys.executable, script, tmp_path / "two", env=environment, cwd=tmp_path, **CAPTURED) as notebook:
        output = finish(notebook)
    assert not re.search(r"tensorflow|oneDNN|cuda|absl|\.cc:\d", output, re.IGNORECASE), output

    task = runpy.run_path(str(script))["Overflowing"]
    for name, batch in (("one", 32), ("half", 16)):
        LocalEngine().train(task(batch), Folder(tmp_path / name))
    two, one, half = (dict(np.load(tmp_path / name / "checkpoint.npz")) for name in ("two", "one", "half"))
    compiled, kernel, scale = "state/0", "state/1", "state/6"
    assert two[compiled] == 1
    assert two[scale] == one[scale] == 2**14  # halved once
    np.testing.assert_allclose(two[kernel], one[kernel], atol=2e-4)
    assert abs(half[kernel] - one[kernel]).max() > 5e-3
    assert history(tmp_path / "two")[0][0] == pytest.approx(history(tmp_path / "one")[0][0], rel=1e-3)
