"""The figures of a follow-up."""

import math
from typing import Any

import numpy as np

from raysearch.cw.constants import DAY
from raysearch.formats.folder import Table
from raysearch.records import report
from raysearch.search.follow_up.estimation import LEVEL, SourceEstimate
from raysearch.search.follow_up.steadiness import Window

UNITS = {"freq": "Hz", "f1dot": "Hz/s", "f2dot": "Hz/s²", "alpha": "rad", "delta": "rad", "asini": "light-s"}
UNITS |= {"period": "s", "t_asc": "s", "h0": "", "cosi": "", "psi": "rad", "phi0": "rad"}
_SYMBOLS = {"freq": "f", "f1dot": r"\dot f", "f2dot": r"\ddot f", "alpha": r"\alpha", "delta": r"\delta"}
_SYMBOLS |= {"asini": r"a\,\sin i", "period": "P", "t_asc": r"t_\mathrm{asc}", "h0": "h_0", "cosi": r"\cos\iota"}
_SYMBOLS |= {"psi": r"\psi", "phi0": r"\phi_0"}
_COLOURS = {"H1": "#d62728", "L1": "#1f77b4", "V1": "#9467bd", "all": "black"}


def corner(estimate: SourceEstimate) -> Any:
    import corner
    from matplotlib.figure import Figure

    keys = estimate.posterior.estimated
    columns, labels = zip(*(_axis(key, estimate.posterior.samples[key]) for key in keys), strict=True)
    side = 1.35 * len(keys) + 1.4
    figure = corner.corner(
        np.column_stack(columns),
        fig=Figure((side, side)),
        labels=labels,
        range=[np.quantile(column, [0.001, 0.999]) for column in columns],
        quantiles=[(1 - LEVEL) / 2, (1 + LEVEL) / 2],
        levels=[0.5, LEVEL],
        smooth=1,
        plot_datapoints=False,
        plot_density=False,
        fill_contours=True,
        color="#1f4e79",
        max_n_ticks=3,
        labelpad=0.2,
        quiet=True,
    )
    figure.subplots_adjust(left=1.35 / side, bottom=1.35 / side, right=1 - 0.15 / side, top=1 - 0.15 / side)
    return figure


def growth(table: Table, epoch: float, window: Window | None) -> Any:
    """A row for each set of data, and a panel for each detector and for all."""
    kinds, detectors = (list(dict.fromkeys(table[key].tolist())) for key in ("data", "detector"))
    detectors.sort(key=list(_COLOURS).index)
    figure, axes = report.figure(3.2 * len(detectors), 3 * len(kinds), len(kinds), len(detectors), squeeze=False)
    for kind, row in zip(kinds, axes, strict=True):
        for detector, panel in zip(detectors, row, strict=True):
            own = (table["data"] == kind) & (table["detector"] == detector)
            days, colour = (table["time"][own] - epoch) / DAY, _COLOURS[detector]
            panel.fill_between(days, table["low"][own], table["high"][own], color=colour, alpha=0.15, linewidth=0)
            panel.plot(days, table["expected"][own], "--", color=colour, linewidth=1, label="steady source")
            panel.plot(days, table["two_f"][own], color=colour, label="found")
            if window and kind == "searched":
                panel.axvspan(
                    window.start / DAY, window.end / DAY, color="gold", alpha=0.2, zorder=0, label="transient"
                )
            title = "All detectors" if detector == "all" else detector
            panel.set(title=f"{title}, {kind} data", xlabel=f"Days after GPS {epoch:.0f}", ylim=(0, None))
            panel.set_visible(own.any())
        row[0].set_ylabel(r"Cumulative $2\mathcal{F}$")
    axes[0, -1].legend()
    return figure


def _axis(key: str, samples: np.ndarray) -> tuple[np.ndarray, str]:
    """Values that fit a tick in a few digits, and their label."""
    symbol, median, spread = _SYMBOLS[key], np.median(samples), samples.std()
    if abs(median) > 100 * spread:
        samples, symbol = samples - median, rf"\Delta {symbol}"
    exponent = math.floor(math.log10(np.abs(samples).max()))
    exponent *= not -2 < exponent < 3
    unit = " ".join(filter(None, [f"$10^{{{exponent}}}$" * bool(exponent), UNITS[key]]))
    return samples / 10.0**exponent, f"${symbol}$" + f"\n({unit})" * bool(unit)
