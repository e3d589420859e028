"""Training and evaluating a continuous-wave model, from settings to report."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

from raysearch import layers
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.records import folder as run_folder
from raysearch.records import tracking
from raysearch.runs import run_report, trained
from raysearch.runs.engine import Engine
from raysearch.runs.settings import RunSettings, resolve_case
from raysearch.runs.window_task import WindowTask
from raysearch.studies.sensitivity import Study
from raysearch.training.loop import HISTORY_FILE


def train(settings: RunSettings, folder: Folder, engine: Engine) -> dict[str, Any]:
    """Train or resume, then evaluate. Returns what evaluation.json holds."""
    with run_folder.claim(folder, settings), tracking.mirror(folder):
        engine.train(WindowTask(settings), folder)
        return measure(folder, engine)


def evaluate(
    run: Folder,
    engine: Engine,
    *,
    full: bool = False,
    out: Folder | None = None,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate a trained run. `changes` replace evaluation settings, and then need a folder `out` of their own."""
    settings = trained.trained_settings(run)
    changes = dict(changes or {})
    if changes.get("case") is not None:
        case = resolve_case(changes["case"])
        changes["case"] = None if case == settings.case else case
    if changes.get("seed") == settings.test_seed:
        del changes["seed"]
    settings = layers.resolve(RunSettings, dict(settings), {"evaluation": dict(settings.evaluation) | changes})
    settings.check()
    out = out or run
    with run_folder.claim(out, settings):
        copy_model(run, out)
        with tracking.mirror(out):
            return measure(out, engine, full=full)


def copy_model(source: Folder, target: Folder) -> None:
    """Make `target` a run folder in its own right."""
    if source.location == target.location:
        return
    model = source.read_bytes(MODEL_FILE)
    if target.has(MODEL_FILE) and target.read_bytes(MODEL_FILE) != model:
        raise InputError(f"{target.location} holds another model: choose another --out")
    with contextlib.suppress(InputError):  # a model may be shared without its history
        target.write_bytes(HISTORY_FILE, source.read_bytes(HISTORY_FILE))
    target.write_bytes(MODEL_FILE, model)


def measure(folder: Folder, engine: Engine, *, full: bool = False) -> dict[str, Any]:
    """Write evaluation.json and the report, in a folder that the caller has claimed."""
    settings = trained.trained_settings(folder)
    sizes = settings.evaluation
    result = trained.evaluation(folder) if folder.has(run_folder.EVALUATION_FILE) else {}
    if not result or (full and "roc" not in result):
        with engine.pool(functools.partial(trained.load, folder), settings.model.wants_gpu) as pool:
            study = Study(
                settings.test_case,
                settings.test_seed,
                sizes.false_alarm,
                sizes.noise_band,
                pool,
                folder / "shards",
            )
            noise, signals = study.noise(), study.signals(sizes.signals)
            result = {
                "case": settings.test_case.name,
                "model": settings.model.name,
                **study.summary(noise, signals),
            }
            folder.write_table("injections.parquet", signals)
            if full:
                threshold = study.threshold(noise)
                result |= study.against_depth(threshold, sizes.curve_signals, result["depth"])
                result |= study.roc(noise, signals) | study.against_frequency(threshold, sizes.curve_signals)
            folder.write_json(run_folder.EVALUATION_FILE, result)
    run_report.write(folder)
    return trained.evaluation(folder)
