import numpy as np
import pytest

from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.window_task import WindowTask


@pytest.mark.slow
def test_the_full_size_network_takes_steps_on_the_benchmark(tmp_path):
    few = {"epochs": 1, "steps_per_epoch": 2, "batch_size": 2, "micro_batch": 1, "validation_examples": 2}
    settings = resolve_run(
        {"case": "allsky-20", "preset": "paper", "bank_size": 64, "training": few, "validation.signals": 0}
    )
    LocalEngine().train(WindowTask(settings), Folder(tmp_path))
    network = settings.model.load(Folder(tmp_path))
    assert network.count_params() == 33_756_417
    assert network.layers[-1].bias.numpy()[0] != 0  # it starts at zero
    assert np.isfinite(Folder(tmp_path).read_table("history.parquet")["val_loss"]).all()
