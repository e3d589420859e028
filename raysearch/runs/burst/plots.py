"""The figures of the burst study."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from raysearch.burst import published, sets
from raysearch.burst import waveforms as wf
from raysearch.formats.folder import Table
from raysearch.records import report
from raysearch.runs.plots import band

GALLERY_COLUMNS = 6
_UNITS = {"frequency": " (Hz)", "decay": " (s)", "epoch": " (s)", "chirp_mass": " (solar masses)"}


def gallery(table: Table, *, spread: bool = False) -> Any:
    """A row of waveforms for each group: its first few, or with `spread` a few from end to end."""
    groups = list(dict.fromkeys(table["group"].tolist()))
    columns = min(GALLERY_COLUMNS, len(table["group"]) // len(groups))
    size = (0.9 + 1.5 * columns, 0.5 + 1.15 * len(groups))
    figure, axes = report.figure(*size, len(groups), columns, squeeze=False, sharex=True, sharey=True)
    for index, (group, row) in enumerate(zip(groups, axes, strict=True)):
        waveforms = table["waveform"][table["group"] == group]
        shown = np.linspace(0, len(waveforms) - 1 if spread else columns - 1, columns).round().astype(int)
        for each, waveform in zip(row, waveforms[shown], strict=True):
            each.plot(wf.TIMES, waveform, linewidth=0.6, color=f"C{index}")
            each.set(xlim=(0.25, 0.75), ylim=(-1.1, 1.1), yticks=[])
        row[0].set_ylabel(group.replace(" to ", "\nto "), fontsize=8)
    figure.supxlabel("Time (s)", fontsize=10)
    return figure


def coverage(fits: Mapping[str, Any]) -> Any:
    """Histograms of the fitted parameters of each class, for the GAN and for the prior."""
    figure, axes = report.figure(10.5, 5.4, 3, len(fits))
    for (name, fit), column in zip(fits.items(), axes.T, strict=True):
        for each in column[len(fit["gan"]) :]:
            each.set_axis_off()
        for each, key in zip(column, reversed(fit["gan"]), strict=False):
            edges = np.histogram_bin_edges(np.concatenate([fit["gan"][key], fit["prior"][key]]), 8)
            each.hist(fit["prior"][key], edges, color="lightgrey", label="prior")
            each.hist(fit["gan"][key], edges, histtype="step", linewidth=1.5, label="GAN")
            each.set(xlabel=key.replace("_", " ") + _UNITS[key], yticks=[])
        column[0].set_title(name, fontsize=10)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="lower right", bbox_to_anchor=(0.85, 0.12))
    return figure


def training(histories: Mapping[str, Table]) -> Any:
    """The GAN's measured quality and the other networks' losses by epoch; circles mark the epochs kept."""
    figure, (left, right) = report.figure(9, 3.4, 1, 2)

    def draw(axes: Any, history: Table, key: str, label: str) -> None:
        (line,) = axes.plot(history["epoch"], history[key], label=label)
        axes.plot(history["epoch"][history["best"]], history[key][history["best"]], "o", color=line.get_color())

    for name, history in histories.items():
        if name == sets.GAN:
            for key in ("overlap", "coverage", "agreement", "quality"):
                draw(left, history, f"val_{key}", key)
        elif "val_loss" in history:
            draw(right, history, "val_loss", name)
    for axes, quantity in ((left, "GAN, on validation draws"), (right, "Validation loss")):
        axes.set(xlabel="Epoch", ylabel=quantity)
        axes.legend()
    return figure


def efficiency(result: Mapping[str, Any]) -> Any:
    """A panel for each test set with every method's curve; stars are the published points."""
    figure, axes = report.figure(9, 6.6, 2, 2, sharex=True, sharey=True)
    for name, each in zip(sets.SETS, axes.flat, strict=True):
        colours = {}
        for method, measured in result["detectors"].items():
            curve = measured["sets"][name]["curve"]
            band(each, curve["snr"], curve, "p_det", method)
            colours[method] = each.lines[-1].get_color()
        for (trained, tested), paper in published.CURVES.items():
            if tested == name and result["false_alarm"] == published.FALSE_ALARM:
                label = f"published, {trained}"
                each.plot(
                    published.SNR,
                    100 * np.array(paper.p_det),
                    "*",
                    color=colours[f"cnn-{trained}"],
                    label=label,
                )
        each.set(title=f"Tested on {name} waveforms", xlim=(2, 16.3), ylim=(0, 102))
    axes[0, 0].legend(fontsize=8)
    figure.supxlabel("Network SNR")
    figure.supylabel(f"p_det (%) at a false-alarm probability of {result['false_alarm']:g}")
    return figure
