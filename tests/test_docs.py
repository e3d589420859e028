import re
import shlex
from pathlib import Path

import pytest
from support import ROOT

from raysearch.cli.main import build_parser
from raysearch.formats import yaml_files
from raysearch.runs.settings import resolve_run
from raysearch.runs.sweep.settings import resolve_sweep

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_every_documented_command_parses():
    lines = [
        line for page in PAGES for block in blocks(page, r"\w*") for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("raysearch ")]
    assert len(commands) > 15
    for command in commands:
        assert build_parser().parse_args(command).command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_example_settings_files_are_valid():
    case, run, sweep = (
        yaml_files.parse(blocks(f"docs/{name}.md", "yaml")[0], name) for name in ("cases", "settings", "sweeps")
    )
    assert resolve_run({"case": case}).case.shape == (8, 64, 6)
    assert resolve_run(run).training.learning_rate == 5e-4
    assert list(resolve_sweep(sweep).space) == ["model.kernel_widths", "training.learning_rate"]


def test_the_python_example_runs(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/first").symlink_to(tiny_run)
    exec(blocks("docs/cases.md", "python")[0], names := {})
    assert (names["found"].shape, names["found"].dtype) == ((2,), bool)
