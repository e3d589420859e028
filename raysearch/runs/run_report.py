"""The report of one continuous-wave run, and the comparison of several."""

from collections.abc import Iterator, Mapping
from typing import Any

from raysearch.cw import catalogue
from raysearch.data import case_noise
from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.records.folder import RunFolder
from raysearch.records.report import Section
from raysearch.runs import plots, trained
from raysearch.training.loop import HISTORY_FILE


def write(run: Folder, out: Folder | None = None) -> None:
    """Write the report of `run`, with the sky map in `out` if there is one, to `out`."""
    out, result = out or run, trained.evaluation(run)
    results = {result["model"]: result}
    sections = [Section("Result", headline(result), table=comparison({run.name: result})), _threshold(result)]
    settings = trained.settings_of(run)
    if settings.case.noise or settings.test_case.noise:
        roles = {"Trained on": settings.case} | ({"Tested on": settings.test_case} if settings.evaluation.case else {})
        text = " ".join(f"{role} {case.name}: {case_noise.describe(case)}" for role, case in roles.items())
        sections.append(Section("Noise", text))
    if run.has(HISTORY_FILE):
        history = run.read_table(HISTORY_FILE)
        epoch_examples = settings.training.steps_per_epoch * settings.training.batch_size
        text = (
            f"{len(history['epoch'])} epochs at {history['examples_per_second'].mean():,.0f} examples a second. "
            f"The trainer waited for data {history['wait_fraction'].mean():.1%} of the time."
        )
        sections.append(Section("Training", text, [plots.training(history, epoch_examples)]))
    if "roc" in result:
        sections += curves(results, tables=result)
    if shows_sky_map(run, out):
        text = f"Every signal has the same power. {sky_map_headline(out.read_json('skymap.json'))}"
        sections.append(Section("Sky map", text, [out.read_bytes("skymap.png")]))
    report.write(out, f"{result['model']} on {result['case']}", [*sections, report.settings_section(run)])


def shows_sky_map(run: Folder, out: Folder) -> bool:
    """Whether `out` holds a finished sky map of the run's present model."""
    record = RunFolder.at(out).record()
    finished = all(name in record["files"] and out.has(name) for name in ("skymap.png", "skymap.json"))
    mapped = record["jobs"]["skymap"]["inputs"]["model_sha256"] if finished else None
    return mapped == trained.model_sha256(run) and "p_det" in out.read_json("skymap.json")


def sky_map_headline(summary: Mapping[str, Any]) -> str:
    from scipy import stats

    count = summary["positions"] * summary["injections"]
    low, high = stats.binomtest(round(summary["p_det"] * count), count).proportion_ci(method="wilson")
    return (
        f"Mean p_det over the sky {summary['p_det']:.1%} (95 % interval {low:.1%} to {high:.1%}, for this threshold) "
        f"at rho² = {summary['rho_squared']:.1f}, with {100 * summary['false_alarm']:g} % false alarms per 50 mHz."
    )


def write_comparison(results: plots.Results, out: Folder) -> None:
    sections = [Section("Results", "Intervals are 95 %.", table=comparison(results))]
    if full := {label: result for label, result in results.items() if "roc" in result}:
        sections += curves(full)
    report.write(out, "Comparison of runs", sections)


def headline(result: Mapping[str, Any]) -> str:
    return (
        f"p_det = {result['p_det']:.1%} (95 % interval {result['p_det_low']:.1%} to {result['p_det_high']:.1%}) "
        f"on {result['signals']:,} test signals of {result['case']} at depth {result['depth']:.1f}, "
        f"with {100 * result['false_alarm']:g} % false alarms per 50 mHz."
    )


def comparison(results: plots.Results) -> dict[str, list[Any]]:
    """A row a run, beside the paper and Weave. Columns that no run fills are left out."""
    rows = []
    for label, result in results.items():
        paper = plots.published(result)
        rows.append(
            {
                "Run": label,
                "Case": result["case"],
                "Model": result["model"],
                "Depth": f"{result['depth']:.1f}",
                "False alarms % per 50 mHz": f"{100 * result['false_alarm']:g}",
                "p_det %": report.interval(result, "p_det", percent=True),
                "Paper %": paper and f"{100 * paper.p_det:.1f}",
                "Weave %": paper and f"{100 * catalogue.WEAVE_P_DET:.0f}",
                "D90": report.interval(result, "d90"),
                "Paper D90": paper and paper.d90,
                "Weave D90": paper and f"{result['depth']:.1f}",
            }
        )
    return {key: [row[key] for row in rows] for key in rows[0] if any(row[key] for row in rows)}


def curves(results: plots.Results, tables: Mapping[str, Any] | None = None) -> Iterator[Section]:
    """The three curves of full evaluations; with the numbers of one result if `tables` is given."""
    for title, key, plot, describe in (
        ("p_det against depth", "depth_curve", plots.against_depth, _describe_depths),
        ("ROC", "roc", plots.roc, lambda _: "Rates for which too little noise was drawn are left out."),
        ("p_det against frequency", "frequency_curve", plots.against_frequency, _describe_frequencies),
    ):
        yield Section(
            title, describe(tables) if tables else "", [plot(results)], _rounded(tables[key]) if tables else None
        )


def _rounded(curve: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
    """Probabilities to a tenth of a percent, and depths to a tenth."""
    digits = {"depth": 1, "matched_filter": 3, "p_det": 3, "p_det_low": 3, "p_det_high": 3}
    return {
        key: [f"{value:.{digits[key]}f}" for value in values] if key in digits else values
        for key, values in curve.items()
    }


def _describe_depths(result: Mapping[str, Any]) -> str:
    return " ".join(
        f"{key.upper()}: {report.interval(result, key) or 'outside the depths tried'}." for key in ("d90", "d50")
    )


def _describe_frequencies(result: Mapping[str, Any]) -> str:
    text = f"The mean from 20 to 1000 Hz is {report.interval(result, 'broadband_p_det', percent=True)} %."
    if not all(result["frequency_curve"]["fits_window"]):
        text += " Where fits_window is false, the widest signals are too wide for this case's window."
    return text


def _threshold(result: Mapping[str, Any]) -> Section:
    text = (
        f"The threshold is {result['threshold']:.4g} "
        f"({result['threshold_low']:.4g} to {result['threshold_high']:.4g}), "
        f"by {result['threshold_method']}, from {result['noise_windows']:,} half-overlapping windows on "
        f"{result['noise_band']:.0f} Hz of noise. Of those, {result['false_alarm_per_window']:.3%} exceed it. "
        "Every interval here includes its error."
    )
    check = result["tail_check"]
    headings = ("Level", "Peaks above it by the fit", "Peaks counted")
    return Section("Threshold", text, table=dict(zip(headings, check.values(), strict=True)) if check else None)
