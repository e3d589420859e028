"""The whole study of McGinn et al. 2021, from settings to report. Every stage resumes."""

import functools
import logging
from collections.abc import Mapping
from typing import Any

from raysearch import parallel
from raysearch.burst import evaluation, interpolation, published, sets, tasks
from raysearch.burst.settings import BurstSettings
from raysearch.formats.folder import Folder, Table, join_tables
from raysearch.records import claims, report
from raysearch.records.folder import EVALUATION_FILE, RunFolder
from raysearch.runs.burst import plots
from raysearch.runs.engine import Engine
from raysearch.training.loop import HISTORY_FILE

log = logging.getLogger(__name__)

QUALITY_FILE = "quality.json"


def train(settings: BurstSettings, folder: Folder, engine: Engine) -> dict[str, Any]:
    """Train the GAN and the four detection networks, test them and report. Returns what evaluation.json holds."""
    run = str(folder)
    stages = {
        sets.GAN: tasks.GanTask(settings),
        sets.COHERENT: tasks.CoherentTask(settings, run),
        **{name: tasks.CnnTask(settings, run, mixing) for mixing, name in sets.CNNS.items()},
    }
    with claims.hold(folder, claims.Claim("burst train", settings)) as out:
        for number, (name, task) in enumerate(stages.items(), 1):
            log.info("Network %d of %d: %s", number, len(stages), name)
            stage = out if name == sets.GAN else out.depending_on(sets.fingerprint(out, sets.GAN))
            stage.train(task, engine.train, name)
        tested = out.depending_on([sets.fingerprint(out, name) for name in stages])
        if not all(map(tested.is_current, (EVALUATION_FILE, report.REPORT_FILE))):
            log.info("Testing")
            _test(settings, tested, engine, {name: (out / name).read_table(HISTORY_FILE) for name in stages})
        return out.read_json(EVALUATION_FILE)


def describe(folder: Folder) -> str:
    result = folder.read_json(EVALUATION_FILE)
    return f"{report.text_table(efficiency_table(result))}\n{headline(result)}"


def headline(result: Mapping[str, Any]) -> str:
    levels = [
        f"{level} % at SNR {_snr(result, f'snr{level}')} on {result[f'snr{level}_set']} waveforms" for level in (50, 90)
    ]
    return (
        f"On its worst test set the coherent network reaches {' and '.join(levels)}, at a false-alarm "
        f"probability of {result['false_alarm']:g} ({result['preset']} preset; 95 % intervals)."
    )


def efficiency_table(result: Mapping[str, Any]) -> dict[str, list[Any]]:
    rows = []
    for method, measured in result["detectors"].items():
        for name, fields in measured["sets"].items():
            paper = published.CURVES.get((method.removeprefix("cnn-"), name))
            comparable = paper and result["false_alarm"] == published.FALSE_ALARM
            rows.append(
                {
                    "Method": method,
                    "Tested on": name,
                    "SNR at 50 %": _snr(fields, "snr50"),
                    "SNR at 90 %": _snr(fields, "snr90"),
                    "p_det (%) at SNR 15.5 to 16": report.interval(fields, "p_det_loudest", percent=True),
                    "Published": f"{paper.snr50}, {paper.snr90}" if paper and comparable else "",
                }
            )
    return _columns(rows)


def quality_table(result: Mapping[str, Any]) -> dict[str, list[Any]]:
    def beside_prior(fields: Mapping[str, Any], key: str) -> str:
        return f"{fields[key]:.3f} ({fields['prior'][key]:.3f})"

    return _columns(
        [
            {
                "Class": name,
                "Median overlap": beside_prior(fields, "overlap"),
                "10th percentile": beside_prior(fields, "overlap_10th_percentile"),
                "Median, whitened": beside_prior(fields, "whitened_overlap"),
                "Class agreement": beside_prior(fields, "agreement"),
                "KS distance from the prior": ", ".join(f"{k} {v:.2f}" for k, v in fields["ks_distance"].items()),
            }
            for name, fields in result["gan"]["classes"].items()
        ]
    )


def _test(settings: BurstSettings, folder: RunFolder, engine: Engine, histories: Mapping[str, Table]) -> None:
    with engine.pool(functools.partial(evaluation.DetectionScorer, str(folder), settings.seed)) as pool:
        if not folder.is_current(QUALITY_FILE):
            folder.write_json(QUALITY_FILE, next(pool.map(evaluation.measure_gan, [settings.quality.test])))
        shards = evaluation.shards(settings)
        scores = join_tables(list(parallel.stored_map(pool, evaluation.score_shard, shards, folder.shards)))
        samples = dict(zip(interpolation.MODES, pool.map(_sample, interpolation.MODES), strict=True))
    quality, detectors = folder.read_json(QUALITY_FILE), evaluation.reduce(scores, settings.false_alarm)
    result = {
        "preset": settings.preset,
        "false_alarm": settings.false_alarm,
        **evaluation.headline(detectors),
    }
    result |= {"gan": quality["summary"], "detectors": detectors}
    folder.write_json(EVALUATION_FILE, result)

    mixed = join_tables([samples[mixing] for mixing in sets.CNNS])
    sections = [
        report.Section("Detection", headline(result), [plots.efficiency(result)], efficiency_table(result)),
        report.Section(
            "Waveform quality",
            "Brackets hold the same measure for analytic waveforms. For white-noise bursts the overlap is the "
            "share of energy inside the band and the envelope.",
            [plots.coverage(quality["fits"])],
            quality_table(result),
        ),
        report.Section("Waveforms by class", figures=[plots.gallery(samples["classes"])]),
        report.Section("Along lines in latent space", figures=[plots.gallery(samples["latent-line"])]),
        report.Section("Along lines between classes", figures=[plots.gallery(samples["class-line"])]),
        report.Section("Random class vectors", figures=[plots.gallery(mixed)]),
        report.Section("Training", "Circles mark the epochs kept.", [plots.training(histories)]),
        report.settings_section(folder),
    ]
    report.write(folder, f"Bursts, {settings.preset} preset", sections)


def _sample(scorer: evaluation.DetectionScorer, mode: interpolation.Mode) -> Table:
    settings = interpolation.GenerationSettings(mode=mode, count=plots.GALLERY_COLUMNS, seed=scorer.seed)
    return interpolation.sample(sets.shared_gan(scorer.run), settings)


def _snr(fields: Mapping[str, Any], key: str) -> str:
    if fields[key] is None:
        return "outside 1 to 16"
    return "{:.2f} ({:.2f} to {:.2f})".format(*(fields[key + end] for end in ("", "_low", "_high")))


def _columns(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [row[key] for row in rows] for key in rows[0]}
