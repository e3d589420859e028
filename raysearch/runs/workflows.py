"""Training and evaluating a continuous-wave model, from settings to report."""

from collections.abc import Mapping
from typing import Any

from raysearch import layers
from raysearch.formats.folder import Folder
from raysearch.models.networks import MODEL_FILE
from raysearch.records import claims, report
from raysearch.records.claims import Claim
from raysearch.records.folder import EVALUATION_FILE, RunFolder
from raysearch.runs import run_report, trained
from raysearch.runs.engine import Engine
from raysearch.runs.settings import RunSettings, resolve_case
from raysearch.runs.window_task import WindowTask
from raysearch.studies.sensitivity import SensitivityStudy
from raysearch.training.loop import HISTORY_FILE

INJECTIONS_FILE = "injections.parquet"


def train(settings: RunSettings, folder: Folder, engine: Engine) -> dict[str, Any]:
    """Train or resume, then evaluate. Returns what evaluation.json holds."""
    with claims.hold(folder, training_claim(settings)) as run:
        run.train(WindowTask(settings), engine.train)
        return measure(run, engine)


def training_claim(settings: RunSettings) -> Claim:
    return Claim(trained.JOB, settings, settings.model.inputs(settings.case))


def evaluate(
    run: Folder,
    engine: Engine,
    *,
    full: bool = False,
    out: Folder | None = None,
    changes: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate a trained run. `changes` replace evaluation settings, and then need a folder `out` of their own."""
    settings = _with_evaluation(trained.trained_settings(run), changes or {})
    with claims.hold(out or run, copy_claim(run, out or run, settings)) as target:
        copy_model(run, target)
        return measure(target, engine, full=full)


def _with_evaluation(settings: RunSettings, changes: Mapping[str, Any]) -> RunSettings:
    """The run's own case and seed, if they are given, count as no change."""
    changes = dict(changes)
    if changes.get("case") is not None:
        case = resolve_case(changes["case"])
        changes["case"] = None if case == settings.case else case
    if changes.get("seed") == settings.test_seed:
        del changes["seed"]
    settings = layers.resolve(RunSettings, dict(settings), {"evaluation": dict(settings.evaluation) | changes})
    settings.check()
    return settings


def copy_claim(source: Folder, target: Folder, settings: RunSettings) -> Claim:
    """The claim on a folder that holds the model of `source`, or is to get it."""
    model = trained.model_sha256(source)
    has_it = target.has(MODEL_FILE) and trained.model_sha256(target) == model
    return Claim(trained.JOB, settings, None if has_it else {"model_sha256": model})


def copy_model(source: Folder, target: RunFolder) -> None:
    """Make `target` a run folder in its own right. A model may be shared without its history."""
    if not target.has(MODEL_FILE):
        for name in filter(RunFolder.at(source).is_finished, (HISTORY_FILE, MODEL_FILE)):
            target.write_bytes(name, source.read_bytes(name))


def measure(folder: Folder, engine: Engine, *, full: bool = False) -> dict[str, Any]:
    """Write evaluation.json and the report, in a folder that the caller holds."""
    settings, run = trained.trained_settings(folder), trained.for_results(folder)
    was_full = run.has(EVALUATION_FILE) and "roc" in run.read_json(EVALUATION_FILE)
    if not all(map(run.is_current, (EVALUATION_FILE, INJECTIONS_FILE))) or (full and not was_full):
        sizes = settings.evaluation
        with engine.pool(trained.loader(run), settings.model.wants_gpu) as pool:
            study = SensitivityStudy(
                settings.test_case, settings.test_seed, sizes.false_alarm, sizes.noise_band, pool, run.shards
            )
            noise, signals = study.noise(), study.signals(sizes.signals)
            result = {"case": settings.test_case.name, "model": settings.model.label, **study.summary(noise, signals)}
            run.write_table(INJECTIONS_FILE, signals)
            if full or was_full:
                threshold = study.threshold(noise)
                result |= study.against_depth(threshold, sizes.curve_signals, result["depth"])
                result |= study.roc(noise, signals) | study.against_frequency(threshold, sizes.curve_signals)
            run.write_json(EVALUATION_FILE, result)
    run_report.write(run)
    return trained.evaluation(run)


def describe(folder: Folder) -> str:
    """A run's results for the terminal, or how far its training has come."""
    if not trained.is_evaluated(folder):
        epochs = len(folder.read_table(HISTORY_FILE)["epoch"]) if folder.has(HISTORY_FILE) else 0
        return f"Not evaluated yet; {epochs} of {trained.settings_of(folder).training.epochs} epochs are done."
    result = trained.evaluation(folder)
    lines = [run_report.headline(result)]
    if result.get("d90"):
        lines.append(f"D90 = {report.interval(result, 'd90')}")
    if run_report.shows_sky_map(folder, folder):
        lines.append(run_report.sky_map_headline(folder.read_json("skymap.json")))
    return "\n".join(lines)
