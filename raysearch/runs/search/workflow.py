"""A search, from settings to files. Everything that can be refused is refused before anything is written."""

import functools
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from raysearch import fingerprints
from raysearch.cw.constants import DAY
from raysearch.data import dataset, inputs
from raysearch.formats.folder import Folder
from raysearch.records import claims, locations, report
from raysearch.runs import trained
from raysearch.runs.engine import Engine
from raysearch.runs.search import page, summary, tables
from raysearch.runs.search.models import TrainedModel
from raysearch.search import job as jobs
from raysearch.search import layout
from raysearch.search.job import Job
from raysearch.search.settings import SearchSettings
from raysearch.search.study import Study
from raysearch.search.worker import Searcher

log = logging.getLogger(__name__)

SUMMARY_FILE = "search.json"
_ROWS_PRINTED = 5
_PATHS = {"sfts", "channel", "run", "segments", "timestamps", "spectra", "lines"}


def search(settings: SearchSettings, out: Folder, engine: Engine) -> dict[str, Any]:
    """Write the tables and the report, or resume doing so. Returns what search.json holds."""
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        began = time.process_time()
        job = prepare(settings, Path(scratch))
        checking = time.process_time() - began
        with claims.hold(out, _claim(job)) as out:
            gpu = isinstance(job.model, TrainedModel) and job.model.settings.model.wants_gpu
            log.info("Searching %s; results go to %s", _extent(job), out.location)
            with engine.pool(functools.partial(Searcher, job), gpu) as pool:
                findings = Study(job, pool, out.shards).run()
            published = tables.write(out, findings)
            facts = summary.facts(findings, published) | {"checking_seconds": checking}
            page.write(out, findings, published, facts)
            out.write_json(SUMMARY_FILE, facts)
    return facts


def prepare(settings: SearchSettings, scratch: Path) -> Job:
    """Check the files and the model, and plan the search. Converted strain goes to `scratch`."""
    sft_sets = inputs.open_sfts(settings, scratch)
    if not settings.run:
        return jobs.plain(settings, sft_sets)
    model = TrainedModel(locations.locate(settings.run))
    model.check(sft_sets, settings.band)
    return jobs.trained(settings, sft_sets, model, model.settings.case)


def describe(folder: Folder) -> str:
    """The loudest candidates and what the search shows, for the terminal."""
    loudest = summary.shown(folder.read_table("candidates.parquet"), _ROWS_PRINTED)
    table = [report.text_table(loudest)] if loudest["statistic"] else []
    return "\n".join([*table, *summary.statements(folder.read_json(SUMMARY_FILE))])


def _claim(job: Job) -> claims.Claim:
    """Files count by their content, so they may move between attempts."""
    inputs = {
        "data": dataset.fingerprint(job.sft_sets),
        "lists": fingerprints.of([job.lines, job.spectra]),
        "model": trained.model_sha256(job.model.folder) if isinstance(job.model, TrainedModel) else None,
    }
    return claims.Claim("search", job.settings, inputs, movable=_PATHS)


def _extent(job: Job) -> str:
    days = (layout.time_range(job.sft_sets)[1] - job.epoch) / DAY
    counts = ", ".join(f"{len(each.starts):,} {each.detector}" for each in job.sft_sets)
    band = "{:.10g} to {:.10g} Hz".format(*job.band)
    return f"{band} in {counts} SFTs over {days:.3g} days, as {len(job.stretches)} stretch(es)"
