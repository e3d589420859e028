import nbformat
import pytest
from nbclient import NotebookClient
from support import QUICK, ROOT

pytestmark = pytest.mark.slow
SMALL_TRAINING = f"""
import raysearch

raysearch.train = lambda train=raysearch.train, **given: train(**given | {QUICK!r})
"""
ONE_RAY_AND_ONE_WORKER = """
import functools

import raysearch
from raysearch.cluster import session

(shared := session.connect()).__enter__()
raysearch.sweep = functools.partial(raysearch.sweep, workers=1, tracking=False)
raysearch.search_sfts = functools.partial(raysearch.search_sfts, workers=1, tracking=False, injections=0)
# The sweep has already trained the network on Ray, and scored it in an evaluator.
raysearch.train = functools.partial(raysearch.train, engine="local")
raysearch.sky_map = functools.partial(raysearch.sky_map, engine="local", tracking=False)
few = {"validation": {"signals": 64, "noise": 1024}, "evaluation": {"signals": 128, "noise_band": 12}}
one_trial = {"space": {"kernel": [6]}, "trials": 1}
raysearch.sweep = lambda sweep=raysearch.sweep, **given: sweep(**given | few | one_trial)
raysearch.train = lambda train=raysearch.train, **given: train(**given | few)
"""


def outputs_of(name, directory, before, after=""):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    notebook.cells = [nbformat.v4.new_code_cell(before), *notebook.cells, nbformat.v4.new_code_cell(after)]
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": directory}}).execute()
    nbformat.write(notebook, directory / "executed.ipynb")
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.parametrize("name", ["from_signal_to_detector", "explore_a_run"])
def test_a_notebook_runs_and_shows_its_results(name, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_RUN", str(tiny_run))
    outputs = outputs_of(name, tmp_path, SMALL_TRAINING)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert any("p_det = " in output.get("text", "") for output in outputs)


def test_a_network_from_a_notebook_is_swept_and_searches_on_ray(tmp_path):
    checks = """
assert sweep.trials[["kernel", "status"]].values.tolist() == [[6, "finished"]]
assert run.summary["p_det"] > 0.5
assert abs(found.candidates["freq"][0] - 50.03) < 0.008 and found.candidates["p_value"][0] < 1e-4
shared.__exit__(None, None, None)
"""
    outputs = outputs_of("your_own_network", tmp_path, ONE_RAY_AND_ONE_WORKER, checks)
    shown = [output.get("data", {}) for output in outputs]
    assert any("p_det = " in each.get("text/html", "") and "<img" in each["text/html"] for each in shown)
    assert any("image/png" in each for each in shown)
