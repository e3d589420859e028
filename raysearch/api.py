"""One function a job. The command and the scripts in jobs/ call these, so each default is set once.

A keyword that a function does not list is a setting, as with `--set`: `training={"epochs": 2}`. A keyword left at
None takes the default. Settings win over those in `config`, a YAML file. The keywords of `Where` say where a job
runs. Repeating a call with the same `out` resumes it.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from raysearch import layers, threads
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.records import locations
from raysearch.records.folder import RunFolder
from raysearch.records.locations import Place
from raysearch.results import (
    BurstStudyResult,
    ComparisonResult,
    FollowUpResult,
    ScanResult,
    SearchPlan,
    SearchResult,
    SkyMapResult,
    SweepResult,
    TrainingResult,
    WaveformsResult,
)
from raysearch.runs.arguments import Where, split
from raysearch.schema import Preset

if TYPE_CHECKING:
    from raysearch.runs.engine import Engine

log = logging.getLogger(__name__)

File = str | os.PathLike[str]
Files = File | Sequence[File]
Network = str | Callable[..., Any]
Model = Network | Mapping[str, Any]
EngineName = Literal["ray", "local"]


def train(
    *,
    case: File | Case | Mapping[str, Any] | None = None,
    model: Model | None = None,
    preset: Preset | None = None,
    search: Literal["allsky", "directed"] | None = None,
    like: Files | None = None,
    band: str | tuple[float, float] | None = None,
    lines: Files | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> TrainingResult:
    """Train a continuous-wave model and evaluate it.

    `case` is a name from `raysearch cases`, a `Case`, a section of its settings or a YAML file of them. Without
    one, it is the 20 Hz case of `search`: at the paper's size and preset if there are GPUs, else the short one.
    `model` is "large-kernel", "compact", "cascade", an installed model, or your own `build(case)`, which returns a
    Keras model with one logit: the function, or "module:function". A section gives it as `name`, beside its settings.
    `like` gives the case the dates, gaps and noise of these SFT files, within `band` (Hz); `lines` are lists of
    their known lines.
    """
    from raysearch.runs import defaults, workflows
    from raysearch.runs.settings import resolve_run

    named = {"case": case, "model": model, "preset": preset, "search": search, "like": like, "band": band}
    where, given = split(config, settings, out=out, engine=engine, lines=lines, **named)
    given = defaults.with_data_case(given)
    with _started(where) as started:
        chosen = resolve_run(defaults.with_default_case(given, started))
        folder = _output(where, f"{chosen.case.name}-{chosen.model.name}")
        what = f"{chosen.model.label} on {chosen.case.name} with the {chosen.preset} preset"
        log.info("Training %s; results go to %s", what, folder.location)
        workflows.train(chosen, folder, started)
    return TrainingResult(folder)


def evaluate(
    run: Place,
    *,
    full: bool = False,
    case: File | Case | Mapping[str, Any] | None = None,
    false_alarm: float | None = None,
    model: Network | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> TrainingResult:
    """Measure a trained model's threshold and sensitivity; with `full`, also D90, D50, the ROC and the curves.

    `false_alarm` is a probability per 50 mHz, and `case` another with the same window shape. These and the other
    `evaluation` settings need an `out` of their own. `model` is as for `load`.
    """
    from raysearch.runs import trained, workflows

    where, given = split(config, settings, out=out, engine=engine, case=case, false_alarm=false_alarm)
    section = given.pop("evaluation", {})
    if not isinstance(section, Mapping):
        raise InputError(f"evaluation must be a section of settings (got {section!r})")
    source, folder = locations.locate(run), _output(where, within=run)
    trained.name_again(source, model)
    with _started(where) as started:
        workflows.evaluate(source, started, full=full, out=folder, changes=layers.merge(layers.nest(section), given))
    return TrainingResult(folder)


def sky_map(
    run: Place,
    *,
    positions: int | None = None,
    injections: int | None = None,
    model: Network | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> SkyMapResult:
    """Map a trained model's p_det over the sky, with `injections` signals of one power at each of `positions`.

    The map goes into the run's folder, or `out`. `model` is as for `load`.
    """
    from raysearch.runs import skymap, trained

    where, given = split(config, settings, out=out, engine=engine, positions=positions, injections=injections)
    source, folder = locations.locate(run), _output(where, within=run)
    trained.name_again(source, model)
    with _started(where) as started:
        skymap.map_sky(source, started, given, folder)
    return SkyMapResult(folder)


def sweep(
    *,
    case: File | Case | Mapping[str, Any] | None = None,
    model: Model | None = None,
    preset: Preset | None = None,
    trials: int | None = None,
    space: Mapping[str, Any] | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> SweepResult:
    """Train `trials` runs that differ along the axes of `space`, and evaluate the best.

    `space` maps a setting, or a keyword of your own network's function, to a list of values or to
    `{"low": ..., "high": ..., "log": ...}`. The other keywords are those of `train`.
    """
    from raysearch.runs import defaults
    from raysearch.runs.sweep import workflow
    from raysearch.runs.sweep.settings import resolve_sweep

    named = {"case": case, "model": model, "preset": preset, "trials": trials, "space": space}
    where, given = split(config, settings, out=out, engine=engine, **named)
    given = defaults.with_data_case(given)
    with _started(where) as started:
        chosen = resolve_sweep(defaults.with_default_case(given, started))
        base = chosen.trial({})
        folder = _output(where, f"sweep-{base.case.name}")
        what = f"{chosen.trials} trials of {base.model.label} on {base.case.name} with the {base.preset} preset"
        log.info("Sweeping %s; results go to %s", what, folder.location)
        workflow.sweep(chosen, folder, started)
    return SweepResult(folder)


def compare(runs: Sequence[Place], *, out: Place | None = None) -> ComparisonResult:
    """Set evaluated runs beside the paper and Weave, and overlay the curves of those with a full evaluation."""
    from raysearch.runs import comparison

    folder = locations.output(out, "comparison")
    comparison.write([locations.locate(run) for run in runs], folder)
    return ComparisonResult(folder)


def search_sfts(
    sfts: Files | None = None,
    *,
    band: str | tuple[float, float] | None = None,
    sky: str | tuple[float, float] | None = None,
    f1dot: str | tuple[float, float] | None = None,
    budget: str | float | None = None,
    lines: Files | None = None,
    run: Place | None = None,
    model: Network | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> SearchResult | SearchPlan:
    """Search SFTs or strain for continuous waves: ranked candidates, p-values and upper limits.

    `sfts` are patterns, files or folders. `band` is in Hz, `f1dot` in Hz/s, and `sky` a position for a directed
    search. `budget` is the most CPU time; with `dry_run=True` the result is only the plan. `lines` are lists of known
    lines. `run` searches with a trained model; `model` is as for `load`.
    """
    from raysearch.runs import trained
    from raysearch.runs.search import workflow
    from raysearch.search.settings import SearchSettings

    named = {"sfts": sfts, "band": band, "sky": sky, "f1dot": f1dot, "budget": budget, "lines": lines, "run": run}
    where, given = split(config, settings, out=out, engine=engine, **named)
    if (chosen := SearchSettings.parse(given)).dry_run:
        with threads.one_for_blas():
            return SearchPlan(tuple(workflow.dry_run(chosen)))
    folder = _output(where, "search")
    if chosen.run:
        trained.name_again(locations.locate(chosen.run), model)
    elif model:
        raise InputError("--model goes with --run, which names the trained network")
    with _started(where) as started:
        workflow.search(chosen, folder, started)
    return SearchResult(folder)


def follow_up(
    results: Place,
    *,
    candidate: int | None = None,
    sfts: Files | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> FollowUpResult:
    """Measure a candidate of the search `results`: its parameters with intervals, and whether it behaves as a star.

    `sfts` are other data, in which its 2F is predicted and measured.
    """
    from raysearch.runs import follow_up as job
    from raysearch.search.follow_up.settings import FollowUpSettings

    named = {"results": locations.locate(results), "candidate": candidate, "sfts": sfts}
    where, given = split(config, settings, out=out, engine=engine, **named)
    chosen, folder = FollowUpSettings.parse(given), _output(where, "follow-up")
    with _started(where) as started:
        job.follow_up(chosen, folder, started)
    return FollowUpResult(folder)


def train_bursts(
    *,
    preset: Preset | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> BurstStudyResult:
    """Train the burst GAN and the detection networks, and test them."""
    from raysearch.runs.burst import study
    from raysearch.runs.burst.settings import resolve

    where, given = split(config, settings, out=out, engine=engine, preset=preset)
    chosen = resolve(given)
    folder = _output(where, f"burst-{chosen.preset}")
    log.info("Burst study with the %s preset; results go to %s", chosen.preset, folder.location)
    with _started(where) as started:
        study.train(chosen, folder, started)
    return BurstStudyResult(folder)


def save_bursts(
    run: Place,
    *,
    mode: str | None = None,
    count: int | None = None,
    classes: Sequence[str] | None = None,
    out: Place | None = None,
    config: File | None = None,
    **settings: Any,
) -> WaveformsResult:
    """Write what `generate_bursts` gives to a folder, with a plot. It runs in this process."""
    from raysearch.runs.burst import generation

    where, given = split(config, settings, out=out, mode=mode, count=count, classes=classes)
    chosen = generation.GenerationSettings.parse(given)
    folder = _output(where, f"bursts-{chosen.mode}")
    generation.write(locations.locate(run), chosen, folder)
    return WaveformsResult(folder)


def scan_strain(
    strain: Files | None = None,
    *,
    run: Place | None = None,
    vetoes: Files | None = None,
    channel: str | Sequence[str] | None = None,
    out: Place | None = None,
    config: File | None = None,
    engine: EngineName | None = None,
    **settings: Any,
) -> ScanResult:
    """Search H1 and L1 strain for bursts: triggers with false-alarm rates, waveforms and sky maps.

    `strain` are files, folders or patterns, and `vetoes` segment lists of times to leave out. `channel` chooses where
    a file holds several. The templates are fitted to the analytic classes, or to the GAN of the burst study `run`.
    """
    from raysearch.runs.burst import scan

    named = {"strain": strain, "run": run, "vetoes": vetoes, "channel": channel}
    where, given = split(config, settings, out=out, engine=engine, **named)
    chosen, folder = scan.ScanSettings.parse(given), _output(where, "burst-scan")
    with _started(where) as started:
        scan.scan(chosen, folder, started)
    return ScanResult(folder)


def _output(where: Where, label: str = "", within: Place | None = None) -> RunFolder:
    """The folder that the user chose; else the run `within` which the job works, or a new one."""
    return RunFolder(locations.output(where.out or within, label), tracked=where.tracking)


@contextlib.contextmanager
def _started(where: Where) -> Iterator[Engine]:
    """The engine that the user chose. Ray starts when it is first needed, unless it is running already."""
    if where.engine == "local":
        from raysearch.runs.engine import LocalEngine

        with threads.one_for_blas():
            yield LocalEngine()
    else:
        from raysearch.cluster.engine import RayEngine

        with threads.one_for_blas(), RayEngine(where.workers, where.generators) as engine:
            yield engine


class _ToStandardOutput(logging.Handler):
    """Follows `sys.stdout`, which notebooks replace."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stdout, flush=True)


# Jobs say what they do and wait for. `logging.getLogger("raysearch").setLevel("ERROR")` silences them.
_package_log = logging.getLogger("raysearch")
if not _package_log.handlers:
    _package_log.addHandler(_ToStandardOutput())
    _package_log.setLevel(_package_log.level or logging.INFO)
    _package_log.propagate = False
