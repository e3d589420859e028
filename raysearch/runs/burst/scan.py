"""`raysearch burst scan`: shards of strain to an engine, then the ranking, the events and the report."""

import copy
import functools
import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from raysearch import fingerprints, parallel
from raysearch.burst import sets
from raysearch.burst.scan import events, fitting, grid, outcome, ranking, sensitivity, shard, sky
from raysearch.burst.scan.outcome import ScanOutcome
from raysearch.burst.scan.plan import ScanPlan, describe_files, make_plan
from raysearch.burst.scan.settings import ScanSettings
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.formats.healpix import to_fits
from raysearch.models import networks
from raysearch.records import claims, locations, report
from raysearch.records.folder import EVALUATION_FILE, RunFolder
from raysearch.runs.burst import scan_plots, scan_report
from raysearch.runs.burst.settings import of_trained
from raysearch.runs.engine import Engine, LocalEngine

log = logging.getLogger(__name__)

TRIGGERS_FILE = "triggers.parquet"
ALWAYS_PORTRAYED = 2  # loudest triggers, even if they are not confident


class Portrait(NamedTuple):
    picture: bytes  # PNG
    sky_map: bytes  # FITS
    area: float  # square degrees of the 90 % region
    waveforms: np.ndarray  # [2, 2048] whitened
    start: float  # GPS time of their first sample


def scan(settings: ScanSettings, folder: Folder, engine: Engine) -> None:
    """Search the strain, or resume; write the tables, each event's files and the report."""
    run = locations.locate(settings.run) if settings.run else None
    plan = make_plan(settings)
    inputs = {strain.detector: strain.fingerprint() for strain in plan.strains}
    inputs["vetoes"] = fingerprints.of(plan.vetoes)
    if run:
        of_trained(run, sets.GAN)
        inputs["gan"] = sets.fingerprint(run, sets.GAN)
    with claims.hold(folder, claims.Claim("burst scan", settings, inputs, movable=["run", "strain", "vetoes"])) as out:
        if all(map(out.is_current, [report.REPORT_FILE, *(name for name in out.record()["files"] if "/" not in name)])):
            return
        if run:
            examples = fitting.generated_examples(sets.load_network(run, sets.GAN), settings.seed)
        else:
            examples = fitting.analytic_examples(settings.seed)
        scanner = shard.prepare(plan, examples, settings.seed)
        log.info(
            "Scanning %s in %d shard(s); results go to %s", describe_files(plan.strains), len(plan.shards), out.location
        )
        with engine.pool(functools.partial(copy.deepcopy, scanner), gpu=False) as pool:
            found = shard.ShardTables.join(parallel.stored_map(pool, shard.scan_shard, plan.shards, out.shards))
            if not found.times["background"].sum():
                out.delete_folder(out.shards.folder.name)
                raise InputError(
                    f"{describe_files(plan.strains)}: only {found.times['live'].sum():.1f} s remain in both detectors "
                    "once gaps, vetoes and filter edges are skipped; time slides need over a second"
                )
            hand_made = outcome.conclude(plan, found, ranking.hand_made)
            learned = _learn(plan, found, settings.seed, out) if plan.folds else None
            result = learned or hand_made
            shown = result.triggers["confident"] | (result.triggers.index < ALWAYS_PORTRAYED)
            portrayed = result.triggers[shown][: settings.events]
            portraits = dict(zip(portrayed.index, pool.map(_portray, portrayed.to_dict("records")), strict=True))
        _write(out, found.times, result, hand_made, portraits)


def describe(folder: Folder) -> str:
    triggers = pd.DataFrame(folder.read_table(TRIGGERS_FILE))
    lines = [report.text_table(scan_report.trigger_table(triggers[:5]))]
    if folder.has(EVALUATION_FILE):
        lines.append(scan_report.headline(folder.read_json(EVALUATION_FILE)))
    return "\n".join([*lines, f"{len(triggers)} triggers: {folder.location}/{TRIGGERS_FILE}"])


def _learn(plan: ScanPlan, found: shard.ShardTables, seed: int, out: RunFolder) -> ScanOutcome | None:
    tasks = list(outcome.ranking_tasks(found, plan.folds, seed))
    if len(tasks) < plan.folds:
        log.warning("The time slides hold too few pairs to learn from, so the ranking is the hand-made one")
        return None
    log.info("Learning the ranking")
    trained = []
    for fold, task in enumerate(tasks):
        out.train(task, LocalEngine().train, f"ranking-{fold}")  # it takes less time than Ray needs to start a trainer
        trained.append(networks.load(out / f"ranking-{fold}", jit_compile=False))
    return outcome.conclude(plan, found, functools.partial(outcome.cross_validated, trained))


def _portray(scanner: shard.Scanner, trigger: dict[str, Any]) -> Portrait:
    found = shard.reconstruct_again(scanner, trigger["cell_gps"], trigger["detector"])
    probability = events.sky_map(found, 0)
    fits = to_fits(probability, "PROB", [("GPS", trigger["gps"])])
    picture = report.png(scan_plots.event(found, trigger, probability), dpi=110)
    return Portrait(picture, fits, sky.area(probability, 0.9), grid.samples(found.waveforms[0]), found.start[0])


def _write(
    out: RunFolder, times: pd.DataFrame, result: ScanOutcome, hand_made: ScanOutcome, portraits: dict[int, Portrait]
) -> None:
    """`portraits` are keyed by their triggers' rows."""
    areas = pd.Series({row: portrait.area for row, portrait in portraits.items()}, dtype=float)
    triggers = result.triggers[outcome.TRIGGER_COLUMNS].assign(sky_area_deg2=areas)
    efficiency = sensitivity.table(result.injected, result.background, hand_made.injected, hand_made.background)
    summary = {
        "live_time_s": result.live_time,
        "vetoed_time_s": times["vetoed"].sum(),
        "background_time_s": result.background.time,
        "ranking": "hand-made" if result is hand_made else "learned",
        "triggers": len(triggers),
        "confident_events": int(triggers["confident"].sum()),
        "set_aside": len(result.vetoed),
    }
    metadata = {
        "gps": "the burst's peak in H1",
        "far_hz": "an upper limit where louder_in_slides is 0",
        **{key: f"{summary[key]:.3f}" for key in ("live_time_s", "background_time_s")},
    }
    out.write_table(TRIGGERS_FILE, dict(triggers), metadata)
    background = result.background
    tables = {
        "vetoed": dict(result.vetoed),
        "injections": dict(result.injected),
        "efficiency": dict(efficiency),
        "background": {"statistic": background.statistics, "far_hz": background.counts / background.time},
        "waveforms": {
            "gps": triggers["gps"][list(portraits)],
            "start": [portrait.start for portrait in portraits.values()],
            "H1": [portrait.waveforms[0] for portrait in portraits.values()],
            "L1": [portrait.waveforms[1] for portrait in portraits.values()],
        },
    }
    for name, columns in tables.items():
        out.write_table(f"{name}.parquet", columns)
    for row, portrait in portraits.items():
        gps = triggers["gps"][row]
        out.write_bytes(f"event-{gps:.3f}.png", portrait.picture)
        out.write_bytes(f"event-{gps:.3f}.fits", portrait.sky_map)
    out.write_json(EVALUATION_FILE, summary)
    scan_report.write(out, summary, result, efficiency, [portrait.picture for portrait in portraits.values()])
