import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("name", ["from_signal_to_detector", "explore_a_run"])
def test_a_notebook_runs_and_shows_its_results(name, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_RUN", str(tiny_run))
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert any("p_det = " in output.get("text", "") for output in outputs)
