"""Every command and Python example of the manual, made small. tests/cluster/test_jobs.py submits its jobs."""

import functools
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import burst_files
import pytest
from strain_writer import write_strain
from support import (
    BIN,
    ROOT,
    SILENT,
    TINY,
    TINY_BURST,
    assignments,
    documented,
    free_port,
    is_listening,
    started,
    wait_for,
)

import raysearch
from raysearch import api
from raysearch.cli.main import main
from raysearch.formats import yaml_files
from raysearch.formats.folder import Folder
from raysearch.records import tracking
from raysearch.runs.settings import resolve_run

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
FEW_STEPS = {
    "bank_size": 64,
    "training": {"epochs": 1, "steps_per_epoch": 4},
    "evaluation": {"signals": 64, "curve_signals": 16, "noise_band": 3},
}
NARROW = {"model": {"width": 1 / 32, "stem_width": 1 / 8}, "validation": TINY["validation"]}


def made_small(command):
    """The command on two days of data, with few steps and samples, in this process."""
    command = [re.sub(r"^allsky-\d+$", "allsky-20-short", word) for word in command]
    command = ["100.48:100.52" if word == "100:101" else word for word in command]
    action = "".join(command[1:2])
    network = FEW_STEPS | ({} if {"compact", "cascade"} & set(command) else NARROW)
    more = {
        "train": assignments(network),
        "sweep": [*assignments(network), "--trials", "1"],
        "skymap": ["--positions", "12", "--injections", "4", "--set", "rho_squared=100"],
        "search": ["--set", "noise_windows=200", "injections=0"],
        "evaluate": [],
        "follow-up": [],
        "burst": {"train": assignments(TINY_BURST), "scan": ["--set", "injections=0", "events=0"]}.get(action, []),
    }
    return [*command, *more[command[0]], "--engine", "local", "--no-tracking"] if command[0] in more else command


def run(command, trained):
    """Several pages train the same network. After the first, the command finds a copy of that run, and accepts it."""
    plain = r"train --case allsky-20(?:-short)? --model (\S+) (?:--preset laptop |--engine local )?--out (\S+)"
    model, out = named.groups() if (named := re.fullmatch(plain, " ".join(command))) else (None, None)
    if model and (trained / model).exists():
        shutil.copytree(trained / model, out)
    assert main(made_small(command)) == 0, command
    if model and not (trained / model).exists():
        shutil.copytree(out, trained / model)


def recipe(target):
    """The commands of a target of the Makefile."""
    text = (ROOT / "Makefile").read_text().replace("\\\n", "").replace("$(BIN)", str(BIN))
    return re.search(rf"^{target}:.*\n((?:\t.*\n)+)", text, re.MULTILINE)[1].replace("$@", target)


def shrink_functions(monkeypatch):
    """The same for the Python interface."""
    local, network = {"engine": "local", "tracking": False}, FEW_STEPS | {"validation": {"signals": 16, "noise": 1024}}
    more = {
        "train": network,
        "sweep": network | {"trials": 1},
        "sky_map": {"positions": 12, "injections": 4, "rho_squared": 100},
        "follow_up": {},
        "search_sfts": {"noise_windows": 200, "injections": 0},
    }

    def shrunk(name, *arguments, **keywords):
        return getattr(api, name)(*arguments, **keywords | more[name] | local)

    for name in more:
        monkeypatch.setattr(raysearch, name, functools.partial(shrunk, name))


def provide(page, text, request):
    """What a page takes for granted: the user's files, and the runs of other pages."""
    for name in re.findall(r"(my-\w+\.yaml)", text):
        Path(name).write_text(documented(page, "yaml")[0])
    if re.search(r"runs/first\b(?!-)", text) and "--out runs/first\n" not in text:
        shutil.copytree(request.getfixturevalue("tiny_run"), "runs/first")
    if "runs/bursts" in text:  # made by the same command, which then only checks that it is complete
        shutil.copytree(request.getfixturevalue("burst_run"), "runs/bursts")
    if "make run" in text:
        subprocess.run(["sh", "-ec", recipe("runs/first-sfts")], check=True)
    if "H1.hdf5" in text:
        for strain in burst_files.noise(16):
            write_strain(f"{strain.detector}.hdf5", strain)
    if "data/*.sft" in text:
        files = request.getfixturevalue("files")
        Path("data").symlink_to(files.make(files.signal(freq=100.5, h0=3e-24), fmin=99.8, Band=1.4).folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "measurements" not in page and documented(page, "(?:sh|python)")]
)
def test_the_examples_of_a_page_run(page, request, tmp_path, private_directory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    provide(page, "".join(block for _, block in blocks), request)
    shrink_functions(monkeypatch)
    names = {"__name__": "__main__"}
    for language, block in blocks:
        if language == "python":
            exec(block, names)
            continue
        for program, *command in (shlex.split(line, comments=True) for line in block.splitlines()):
            if program == "make":  # only its raysearch commands can run inside `make test`
                commands = [shlex.split(line) for line in re.findall(r"/raysearch (.*)", recipe(command[0]))]
            else:
                assert program == "raysearch"
                commands = [command]
            for each in commands:
                run(each, private_directory / "documented")
    if page == "README.md":
        source = raysearch.open_run("runs/first-search").candidates.iloc[0]
        assert (source["freq"], source["p_value"]) == pytest.approx((100.005, 0), abs=1e-5)


@pytest.mark.slow
def test_the_mlflow_ui_shows_the_default_store(tiny_run, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    port, (_, *command) = free_port(), shlex.split(documented("docs/training.md", "text")[0])
    with started(BIN / "mlflow", *command, "--port", port, "--workers", 1, **SILENT) as server:
        wait_for(lambda: is_listening(port), server)
        run_id = Folder(tiny_run).read_json(tracking.STATE_FILE)["run_id"]
        assert mlflow.MlflowClient(f"http://127.0.0.1:{port}").get_run(run_id).info.run_name == "tiny"


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / page).read_text())
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_example_settings_file_is_valid():
    values = yaml_files.parse(documented("docs/settings.md", "yaml")[0], "example")
    assert resolve_run(values).training.learning_rate == 5e-4
