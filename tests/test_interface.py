"""The public names, the results, and the command's help."""

import argparse
import ast
import importlib
import re
import shutil

import pytest
from support import ROOT, TINY, TINY_BURST

import raysearch
from docs import make_reference
from raysearch import layers
from raysearch.cli.main import build_parser
from raysearch.errors import InputError
from raysearch.runs.arguments import split


def test_editors_see_every_public_name():
    tree = ast.parse((ROOT / "raysearch/__init__.py").read_text())
    (typed,) = [node for node in tree.body if isinstance(node, ast.If)]
    seen = {node.names[0].name: node.module for node in typed.body}
    assert seen == {name: getattr(raysearch, name).__module__ for name in raysearch.__all__}


def test_the_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs/reference.md").read_text() == make_reference.page(), "run python -m docs.make_reference"


def test_a_result_holds_tables_and_figures_and_shows_itself(tiny_run, tmp_path):
    result = raysearch.open_run(shutil.copytree(tiny_run, tmp_path / "<b>"))
    assert list(result.history["epoch"]) == [1, 2, 3, 4]
    assert set(result.tables) == {"history", "injections"}
    assert result.figures["training"].png.startswith(b"\x89PNG")
    view = result._repr_html_()
    assert f"p_det = {result.summary['p_det']:.1%}" in view
    assert view.count("<img") == 1
    assert "<b>" not in view
    assert raysearch.load(result).threshold == result.summary["threshold"]


def test_keywords_win_over_the_file_and_merge_with_it(tmp_path):
    (file := tmp_path / "settings.yaml").write_text("case: g347-20\nseed: 1\nengine: local\ntraining: {epochs: 3}")
    where, given = split(file, {"training.batch_size": 8, "case.depth": 5, "workers": 2}, seed=2, model=None)
    assert (where.engine, where.workers) == ("local", 2)
    assert given == {"case": {"base": "g347-20", "depth": 5}, "seed": 2, "training": {"epochs": 3, "batch_size": 8}}
    with pytest.raises(InputError, match="engine"):
        raysearch.train(engine="slurm")


def commands(parser):
    for action in parser._actions:
        for each in action.choices.values() if isinstance(action, argparse._SubParsersAction) else ():
            yield each
            yield from commands(each)


def test_the_help_lists_only_settings_that_exist():
    from raysearch.runs.burst.scan import ScanSettings
    from raysearch.runs.burst.settings import resolve
    from raysearch.runs.settings import EvaluationSettings, resolve_run
    from raysearch.runs.skymap import SkymapSettings
    from raysearch.runs.sweep.settings import SweepSettings
    from raysearch.search.settings import SearchSettings

    of_a_run = set(layers.flatten(resolve_run(TINY).model_dump()))
    known = {
        "train": of_a_run,
        "sweep": of_a_run | set(SweepSettings.model_fields),
        "evaluate": EvaluationSettings.model_fields,
        "skymap": SkymapSettings.model_fields,
        "search": SearchSettings.model_fields,
        "burst train": layers.flatten(resolve(TINY_BURST).model_dump()),
        "burst scan": ScanSettings.model_fields,
    }
    helps = {each.prog.removeprefix("raysearch "): each for each in commands(build_parser())}
    for name, keys in known.items():
        assert set(re.findall(r"^  (\S+)  ", helps[name].epilog or "", re.MULTILINE)) <= set(keys), name
    assert "training.epochs" in helps["train"].format_help()
    assert "--generators" not in helps["evaluate"].format_help()


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/**/[!_]*.py")), ids=lambda path: path.stem)
def test_a_benchmark_imports_only_what_exists(script):
    importlib.import_module(".".join(script.relative_to(ROOT).with_suffix("").parts))
