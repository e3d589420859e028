"""A search, from settings to files. Everything that can be refused is refused before anything is written."""

import functools
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from raysearch import fingerprints
from raysearch.cw.case import DAY
from raysearch.data import conversion, dataset, inputs
from raysearch.errors import InputError
from raysearch.formats import lists
from raysearch.formats.folder import Folder, join_tables
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.records import claims, locations, report
from raysearch.runs import trained
from raysearch.runs.engine import Engine
from raysearch.runs.search import summary, tables
from raysearch.runs.search.models import TrainedModel
from raysearch.search import layout
from raysearch.search.settings import SearchSettings
from raysearch.search.study import Study
from raysearch.search.worker import Job, Searcher

log = logging.getLogger(__name__)

SUMMARY_FILE = "search.json"
_ROWS_PRINTED = 5
_PATHS = {"sfts", "run", "segments", "timestamps", "spectra", "lines"}


def search(settings: SearchSettings, out: Folder, engine: Engine) -> dict[str, Any]:
    """Write the tables and the report, or resume doing so. Returns what search.json holds."""
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        began = time.process_time()
        job = prepare(settings, Path(scratch))
        checking = time.process_time() - began
        with claims.hold(out, _claim(settings, job)) as out:
            gpu = isinstance(job.detector, TrainedModel) and job.detector.settings.model.wants_gpu
            with engine.pool(functools.partial(Searcher, job), gpu) as pool:
                study = Study(job, pool, out.shards)
                log.info("Searching %s; results go to %s", _describe(study), out.location)
                findings = study.search(settings.noise_windows)
                limits = study.upper_limits(findings, settings.injections)
            found = tables.write(out, study, findings, limits, settings.keep)
            result = summary.facts(study, findings, found, limits) | {"checking_seconds": checking}
            summary.write_report(out, study, findings, found, limits, result)
            out.write_json(SUMMARY_FILE, result)
    return result


def prepare(settings: SearchSettings, scratch: Path) -> Job:
    """Check the files and the model, and cut the search into cells. Converted strain goes to `scratch`."""
    lines = join_tables([lists.read_lines(path) for path in settings.lines]) if settings.lines else None
    spectra = {str(name): lists.read_spectrum(path) for name, path in settings.spectra.items()}
    channels = inputs.open_channels(settings, scratch)
    detector: Any
    if settings.run:
        detector = TrainedModel(locations.locate(settings.run))
        detector.check(channels, settings.band)
        case = detector.settings.case
        stretches = [case.replace(weights=None, window_band=case.band)]
        band = layout.covered_band(channels, stretches, settings.band or case.freq)
    else:
        detector = CascadeSettings(effort=settings.effort).detector
        stretches = layout.stretches(channels, settings.stretch, settings.prior)
        band = layout.covered_band(channels, stretches, settings.band)
    for name, points in spectra.items():
        if not points[0, 0] <= band[0] <= band[1] <= points[-1, 0]:
            raise InputError(
                f"{settings.spectra[name]} covers {points[0, 0]:g} to {points[-1, 0]:g} Hz, not the band"  # type: ignore[index]
            )
    cells = layout.cells(stretches, band, settings.band_width, layout.time_range(channels)[0])
    edges = [(cell.bins.start - cell.case.bins, cell.bins.stop + cell.case.bins) for cell in cells]
    reach = np.array(edges) / [[cell.case.segment_duration] for cell in cells]
    for channel in channels:
        dataset.check_content(
            channel, reach.min() - conversion.margin(channel), reach.max() + conversion.margin(channel)
        )
    return Job(channels, cells, detector, settings.seed, settings.veto, lines, spectra)


def describe(folder: Folder) -> str:
    """The loudest candidates and the headline, for the terminal."""
    loudest = summary.shown(folder.read_table("candidates.parquet"), _ROWS_PRINTED)
    return f"{report.text_table(loudest)}\n{summary.headline(folder.read_json(SUMMARY_FILE))}"


def _claim(settings: SearchSettings, job: Job) -> claims.Claim:
    """Files count by their content, so they may move between attempts."""
    inputs = {
        "data": dataset.fingerprint(job.channels),
        "lists": fingerprints.of([job.lines, job.spectra]),
        "model": trained.model_sha256(job.detector.folder) if isinstance(job.detector, TrainedModel) else None,
    }
    return claims.Claim("search", settings, inputs, movable=_PATHS)


def _describe(study: Study) -> str:
    start, end = layout.time_range(study.job.channels)
    counts = ", ".join(f"{len(each.starts):,} {each.detector}" for each in study.job.channels)
    return (
        f"{study.band[0]:g} to {study.band[1]:g} Hz in {counts} SFTs over {(end - start) / DAY:.3g} days, "
        f"as {len(study.stretches)} stretch(es)"
    )
