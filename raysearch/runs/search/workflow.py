"""A search, from settings to files. Everything that can be refused is refused before anything is written."""

import dataclasses
import functools
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from raysearch import fingerprints, parallel
from raysearch.cw.constants import DAY
from raysearch.data import dataset
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import claims, locations, report
from raysearch.runs import trained
from raysearch.runs.engine import Engine
from raysearch.runs.search import page, pulsar, summary, tables
from raysearch.runs.search.models import TrainedModel
from raysearch.search import confirmation, known_pulsar, layout
from raysearch.search.findings import Coverage, Findings, Forecast
from raysearch.search.semicoherent import job, study, worker
from raysearch.search.settings import SearchSettings
from raysearch.search.windows import job as window_job
from raysearch.search.windows.study import WindowStudy
from raysearch.search.windows.worker import WindowSearcher

log = logging.getLogger(__name__)

SUMMARY_FILE = "search.json"
_ROWS_PRINTED = 5
_PATHS = {"sfts", "channel", "run", "segments", "timestamps", "spectra", "lines"}
OTHER_BUDGETS = (0.1, 10.0)  # as multiples, that a dry run also shows


def search(settings: SearchSettings, out: Folder, engine: Engine) -> dict[str, Any]:
    """Write the tables and the report, or resume doing so. Returns what search.json holds."""
    if known_pulsar.is_one_template(settings):
        return pulsar.search(settings, out, engine)
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        began = time.process_time()
        planned, forecasts = prepare(settings, Path(scratch))
        checking = time.process_time() - began
        with claims.hold(out, _claim(planned)) as out:
            log.info("Searching %s; results go to %s", _extent(planned), out.location)
            for each in forecasts:
                log.info("%s", summary.plan_text(each))
            findings = run(planned, engine, out.shards)
            published = tables.write(out, findings)
            facts = summary.facts(findings, published) | {"checking_seconds": checking}
            facts |= {"forecast": dataclasses.asdict(forecasts[0])} if forecasts else {}
            page.write(out, findings, published, facts)
            out.write_json(SUMMARY_FILE, facts)
    return facts


def dry_run(settings: SearchSettings) -> list[Forecast]:
    """What the search would reach and need, and then the same for the `OTHER_BUDGETS`. Nothing is written."""
    if known_pulsar.is_one_template(settings):
        raise InputError("--par alone is one template, which takes seconds and has no plan: leave out --dry-run")
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        planned, forecasts = job.planned(*known_pulsar.opened(settings, Path(scratch)), OTHER_BUDGETS)
    log.info("Planned %s", _extent(planned))
    return forecasts


def prepare(settings: SearchSettings, scratch: Path) -> tuple[job.PlannedJob | window_job.WindowJob, list[Forecast]]:
    """Check the files and any model, and plan the search. Converted strain goes to `scratch`."""
    settings, sft_sets = known_pulsar.opened(settings, scratch)
    if not settings.run:
        return job.planned(settings, sft_sets)
    model = TrainedModel(locations.locate(settings.run))
    model.check(sft_sets, settings.band)
    return window_job.planned(settings, sft_sets, model, model.settings.case), []


def run(planned: job.PlannedJob | window_job.WindowJob, engine: Engine, store: parallel.Shards) -> Findings:
    if isinstance(planned, job.PlannedJob):
        with engine.pool(functools.partial(worker.RegionWorker, planned), planned.settings.backend == "jax") as pool:
            return confirmation.by_lal(study.PlannedSearch(planned, pool, store).run(), pool)
    gpu = isinstance(planned.model, TrainedModel) and planned.model.settings.model.wants_gpu
    with engine.pool(functools.partial(WindowSearcher, planned), gpu) as pool:
        return confirmation.by_lal(WindowStudy(planned, pool, store).run(), pool)


def describe(folder: Folder) -> str:
    """The loudest candidates and what the search shows, for the terminal."""
    if "pulsar" in folder.read_json(SUMMARY_FILE):
        return pulsar.describe(folder)
    loudest = summary.shown(folder.read_table("candidates.parquet"), _ROWS_PRINTED)
    table = [report.text_table(loudest)] if loudest["statistic"] else []
    return "\n".join([*table, *summary.statements(folder.read_json(SUMMARY_FILE))])


def _claim(covered: Coverage) -> claims.Claim:
    """Files count by their content, so they may move between attempts."""
    run = covered.settings.run
    inputs = {
        "data": dataset.fingerprint(covered.sft_sets),
        "lists": fingerprints.of([covered.lines, covered.spectra]),
        "model": trained.model_sha256(locations.locate(run)) if run else None,
    }
    return claims.Claim("search", covered.settings, inputs, movable=_PATHS)


def _extent(covered: Coverage) -> str:
    days = (layout.time_range(covered.sft_sets)[1] - covered.epoch) / DAY
    counts = ", ".join(f"{len(each.starts):,} {each.detector}" for each in covered.sft_sets)
    stretches = f", as {len(covered.stretches)} stretches" * (len(covered.stretches) > 1)
    return "{:.10g} to {:.10g} Hz".format(*covered.band) + f" in {counts} SFTs over {days:.3g} days{stretches}"
