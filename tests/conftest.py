import contextlib
import os
from pathlib import Path

import filelock
import hypothesis
import pytest
from sft_files import Files
from support import ROOT, TINY, train_bursts

from raysearch import imports
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.records import tracking
from raysearch.runs import workflows
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.studies import noise_scores
from raysearch.threads import limit_threads

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
hypothesis.settings.load_profile("seeded")
for key, value in (networks.TENSORFLOW_DEFAULTS | tracking.MLFLOW_DEFAULTS).items():
    os.environ.setdefault(key, value)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT / "tests/startup"), os.environ.get("PYTHONPATH")]))
imports.large("mlflow")  # or each short job would wait for its follower to import it
imports.collect_rarely()
limit_threads(1)  # there is a test process for each core


def pytest_collection_modifyitems(items):
    """The cluster tests take as long as all others, so one worker starts on them while the other does the rest."""
    items.sort(key=lambda item: item.path.parent.name != "cluster")


@pytest.fixture(scope="session", autouse=True)
def private_directory(tmp_path_factory):
    """Keeps the tests away from the user's runs, MLflow server and Ray cluster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("work"))
        for key in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "RAYSEARCH_STORAGE"):
            patch.delenv(key, raising=False)
        yield directory


@pytest.fixture(scope="session")
def shared_data():
    if not (folder := os.environ.get("RAYSEARCH_TEST_DATA")):
        pytest.skip("RAYSEARCH_TEST_DATA does not name a folder of public test files")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny_run(private_directory):
    """A small network, trained in this process on loud signals. Tests must not change the folder."""
    with contextlib.chdir(private_directory):  # for the MLflow store; the first test to ask may be elsewhere
        workflows.train(resolve_run(TINY), Folder(private_directory / "tiny"), LocalEngine())
    return private_directory / "tiny"


@pytest.fixture(scope="session")
def burst_run(tmp_path_factory, worker_id):
    """The test processes share it, and must not change it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own if worker_id == "master" else own.parent) / "bursts"
    with filelock.FileLock(f"{folder}.lock"):
        assert (folder / "report.html").exists() or train_bursts(folder) == 0
    return folder


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture
def little_noise(monkeypatch):
    """Settings of an evaluation that only has to end. Among lines, the cascade takes 15 s for the usual 1 Hz."""
    monkeypatch.setattr(noise_scores, "_MAX_REALISATION_VALUES", 1)
    return {"signals": 10, "noise_band": 0.3, "false_alarm": 0.1}


@pytest.fixture(autouse=True)
def blank_figures(request, monkeypatch):
    """Figures are built, and saved as empty ones. Rendering takes seconds a report, so a test of each kind does it."""
    from matplotlib.figure import Figure

    if request.node.get_closest_marker("renders"):
        return
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda _, *place, **options: save(Figure((0.1, 0.1)), *place, **options))
