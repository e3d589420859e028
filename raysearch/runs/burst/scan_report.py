"""A scan's report, and its summary for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from raysearch.burst.scan.outcome import ScanOutcome
from raysearch.cw.constants import YEAR
from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.runs.burst import scan_plots

SHOWN = 20  # rows of a table of triggers
PICTURES = 5  # the folder has those of further events
_OPTIONAL = {
    "snr": ("Network SNR", ".1f"),
    "hrss": ("hrss (1/√Hz)", ".2g"),
    "frequency_hz": ("Hz", ".0f"),
    "duration_s": ("Duration (s)", ".3f"),
}


def write(
    out: Folder, summary: Mapping[str, Any], result: ScanOutcome, efficiency: pd.DataFrame, pictures: Sequence[bytes]
) -> None:
    sections = [
        report.Section(
            "Triggers", headline(summary), [scan_plots.counts(result)], trigger_table(result.triggers[:SHOWN])
        ),
        report.Section("Events", "Each also has its picture and sky map in the folder.", pictures[:PICTURES]),
        report.Section(
            "Set aside",
            f"{len(result.vetoed)} loud transients were gated, lay in vetoed time, or showed in one detector only.",
            table=_set_aside_table(result.vetoed),
        ),
    ]
    if len(efficiency):
        about = "From injections into this strain, with 95 % intervals. A blank is beyond their range."
        sections.append(report.Section("Sensitivity", about, [scan_plots.efficiency(result)], _sizes(efficiency)))
    report.write(out, "Burst scan", [*sections, report.settings_section(out)])


def headline(summary: Mapping[str, Any]) -> str:
    vetoed = f" ({span(summary['vetoed_time_s'])} more was vetoed)" if summary["vetoed_time_s"] else ""
    return (
        f"{summary['confident_events']} confident event(s) in {span(summary['live_time_s'])} of live time{vetoed}, "
        f"against {span(summary['background_time_s'])} of time slides, with the {summary['ranking']} ranking."
    )


def span(seconds: float) -> str:
    """As in "3.5 hours"."""
    units = {"years": YEAR, "days": 86400, "hours": 3600, "minutes": 60}
    name, unit = next(((name, unit) for name, unit in units.items() if seconds >= 2 * unit), ("s", 1))
    return f"{seconds / unit:,.{0 if seconds >= 10 * unit else 1}f} {name}".replace("365 days", "year")


def trigger_table(triggers: pd.DataFrame) -> dict[str, list[str]]:
    """Scans of release 0.2.0 have only the first three columns."""
    rates = zip(triggers["far_hz"], triggers["louder_in_slides"], strict=True)
    table = {
        "GPS": [f"{gps:.3f}" for gps in triggers["gps"]],
        "Statistic": [f"{statistic:.1f}" for statistic in triggers["statistic"]],
        "One false alarm in": [f"{'' if louder else 'over '}{span(1 / rate)}" for rate, louder in rates],
    }
    table |= {
        heading: [format(value, style) for value in triggers[key]]
        for key, (heading, style) in _OPTIONAL.items()
        if key in triggers
    }
    if np.any(injected := triggers.get("hardware_injection", False)):
        table["Note"] = np.where(injected, "hardware injection", "").tolist()
    return table


def _set_aside_table(vetoed: pd.DataFrame) -> dict[str, list[str]] | None:
    """The loudest of each kind, and those that both detectors saw first, since one of them could be a signal."""
    shown = vetoed.groupby(["reason", vetoed["statistic"].isna()]).head(SHOWN // 2)
    shown = shown.sort_values("statistic", ascending=False, kind="stable")
    table = {
        "GPS": [f"{gps:.3f}" for gps in shown["gps"]],
        "Detectors": shown["detectors"].tolist(),
        "SNR": [f"{snr:.1f}" for snr in shown["snr"]],
        "Statistic": shown["statistic"].round(1).tolist(),
        "Reason": shown["reason"].tolist(),
    }
    return table if len(shown) else None


def _sizes(efficiency: pd.DataFrame) -> dict[str, list[str]]:
    def column(key: str, unit: float = 1) -> list[str]:
        values = efficiency[[key, f"{key}_low", f"{key}_high"]].to_numpy() / unit
        return ["" if np.isnan(row[0]) else "{:.3g} ({:.3g} to {:.3g})".format(*row) for row in values]

    return {
        "Family": efficiency["family"].tolist(),
        "One false alarm in": [span(1 / rate) for rate in efficiency["far_hz"]],
        **{f"SNR at {percent} %": column(f"snr{percent}") for percent in (50, 90)},
        **{f"hrss at {percent} % (1e-22/√Hz)": column(f"hrss{percent}", 1e-22) for percent in (50, 90)},
        "SNR at 50 %, hand-made ranking": column("hand_made_snr50"),
    }
