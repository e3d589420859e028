"""The figures of a continuous-wave run. Those that take several results overlay them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raysearch.cw import catalogue
from raysearch.cw.case import Case
from raysearch.formats.folder import Table
from raysearch.records import report

Results = Mapping[str, Mapping[str, Any]]
"""The content of evaluation.json, by label."""

_PAPER = {"color": "black", "marker": "*", "markersize": 11, "linestyle": "none", "zorder": 3}
_WEAVE = {"color": "grey", "linestyle": "--"}


def band(axes: Any, x: Any, values: Mapping[str, Any], key: str, label: str) -> None:
    """A curve in percent, with its interval shaded."""
    value, low, high = (100 * np.asarray(values[key + end]) for end in ("", "_low", "_high"))
    (line,) = axes.plot(x, value, marker=".", label=report.plain(label))
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def training(history: Table, epoch_examples: int) -> Any:
    measured = [key for key in ("train_p_det", "val_p_det") if key in history]
    figure, axes = report.figure(7.4, 3.2, 1, 1 + bool(measured), squeeze=False)
    seen = history["epoch"] * epoch_examples / 1000
    for key in ("loss", "val_loss"):
        if key in history:
            axes[0, 0].plot(seen, history[key], marker=".", label="training" if key == "loss" else "validation")
    for key in measured:
        band(axes[0, 1], seen, history, key, "training bank" if key == "train_p_det" else "validation")
    for each, quantity in zip(axes[0], ("Loss", "p_det (%)"), strict=False):
        each.axvline(seen[history["best"]][0], color="grey", linestyle=":", label="epoch kept")
        each.set(xlabel="Examples seen (thousands)", ylabel=quantity)
        each.legend()
    return figure


def against_depth(results: Results) -> Any:
    figure, axes = report.figure()
    for label, result in results.items():
        band(axes, result["depth_curve"]["depth"], result["depth_curve"], "p_det", label)
    for index, result in enumerate({result["case"]: result for result in results.values()}.values()):
        curve, paper = result["depth_curve"], published(result)
        label = "" if index else f"matched filter, 90 % at {'Weave' if paper else 'the case'}'s depth"
        axes.plot(curve["depth"], 100 * np.array(curve["matched_filter"]), label=label, **_WEAVE)
        if paper:
            axes.plot(
                [paper.d90, result["depth"]],
                [90, 100 * paper.p_det],
                label="" if index else "paper",
                **_PAPER,
            )
    return _finish(figure, axes, xlabel="Depth √Sn / h0 (1/√Hz)")


def roc(results: Results) -> Any:
    figure, axes = report.figure()
    for label, result in results.items():
        band(axes, result["roc"]["false_alarm"], result["roc"], "p_det", label)
    if papers := [100 * paper.p_det for paper in map(published, results.values()) if paper]:
        axes.plot([catalogue.PAPER_FALSE_ALARM] * len(papers), papers, label="paper", **_PAPER)
        axes.plot(catalogue.PAPER_FALSE_ALARM, 100 * catalogue.WEAVE_P_DET, "D", color="grey", label="Weave")
    return _finish(figure, axes, xlabel="False-alarm probability per 50 mHz", xscale="log")


def against_frequency(results: Results) -> Any:
    figure, axes = report.figure()
    for label, result in results.items():
        band(axes, result["frequency_curve"]["freq"], result["frequency_curve"], "p_det", label)
    searches = {result["case"].split("-")[0] for result in results.values() if published(result)}
    if searches:
        points = [
            (freq, 100 * catalogue.PUBLISHED[f"{search}-{freq:.0f}"].p_det)
            for search in sorted(searches)
            for freq, _ in catalogue.depth_curve(search)
        ]
        axes.plot(*zip(*points, strict=True), label="paper, a network for each frequency", **_PAPER)
        axes.axhline(100 * catalogue.WEAVE_P_DET, label="Weave", **_WEAVE)
    return _finish(figure, axes, xlabel="Frequency (Hz)")


def sky(healpix: np.ndarray, case: Case, summary: Mapping[str, Any]) -> Any:
    """A Hammer projection in equatorial coordinates, with right ascension 12 h in the middle."""
    import healpy

    figure, axes = report.figure(7.4, 4.9, subplot_kw={"projection": "hammer"})
    alpha, delta = np.meshgrid(np.linspace(0, 2 * np.pi, 721), np.linspace(-np.pi / 2, np.pi / 2, 361))
    values = 100 * healpy.get_interp_val(healpix, np.pi / 2 - delta, alpha)
    mesh = axes.pcolormesh(alpha - np.pi, delta, values, shading="gouraud", rasterized=True)
    if case.sky:
        source = (case.sky[0] % (2 * np.pi) - np.pi, case.sky[1])
        axes.plot(*source, "o", markersize=14, markerfacecolor="none", markeredgecolor="red", markeredgewidth=2)
    hours = np.arange(4, 24, 4)
    axes.set_xticks(hours * np.pi / 12 - np.pi, [f"{hour} h" for hour in hours], color="white")
    axes.set_yticks(np.radians([-60, -30, 0, 30, 60]))
    axes.grid(alpha=0.3, color="white")
    sizes = "{positions:,} positions × {injections:,} signals at ρ² = {rho_squared:.1f}".format_map(summary)
    figure.suptitle(f"{report.plain(case.name)}: {sizes}", fontsize=11)
    label = f"p_det (%) at {100 * summary['false_alarm']:g} % false alarms per 50 mHz"
    figure.colorbar(mesh, orientation="horizontal", shrink=0.6, label=label)
    return figure


def published(result: Mapping[str, Any]) -> catalogue.PaperFigures | None:
    """The paper's figures, if the result is for one of its cases at its false-alarm rate."""
    return catalogue.PUBLISHED.get(result["case"]) if result["false_alarm"] == catalogue.PAPER_FALSE_ALARM else None


def _finish(figure: Any, axes: Any, **options: Any) -> Any:
    axes.set(ylabel="p_det (%)", ylim=(0, 101), **options)
    axes.legend()
    return figure
