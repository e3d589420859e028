"""The figures of a search."""

import math
from typing import Any

import numpy as np

from raysearch.cw.constants import DAY
from raysearch.records import report
from raysearch.search.candidates import Candidates
from raysearch.search.findings import Findings, Spectrogram
from raysearch.search.significance import SIGNIFICANT

WIDTH = 7.4  # inches
MOST_POINTS = 5000  # the loudest; more would hide each other and swell the PDF files
GUIDE_BINS = 3  # between a track and the lines drawn on either side, which so leave its own bins clear
_POLARISATIONS = {"h0_linear": "linear polarisation", "h0": "all orientations", "h0_circular": "circular polarisation"}
_PARAMETERS = {"f1dot": r"Frequency derivative $\dot f$ (Hz/s)", "asini": r"$a \sin i$ (light-seconds)"}
_ENERGY_LIMITS = {"h0_age": "age limit", "h0_spin_down": "spin-down limit at the fastest spin-down searched"}


def against_frequency(findings: Findings) -> Any:
    figure, axes = report.figure(WIDTH, 3.6)
    seen, level = findings.sightings, findings.background.threshold
    passed, lines = seen[seen.passed][:MOST_POINTS], seen[seen.is_line][:MOST_POINTS]
    axes.plot(passed.freq, passed.statistic, ".", label="candidate")
    axes.plot(lines.freq, lines.statistic, "x", color="tab:red", label="vetoed")
    axes.axhline(level, color="grey", linestyle="--", label=f"p-value {SIGNIFICANT:g}")
    if len(seen) and seen.statistic.min() > 0 and seen.statistic.max() > 4 * level:
        axes.set_yscale("log")
    axes.set_ylabel(_statistic_name(findings))
    _frequency_axis(axes, findings)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def on_the_sky(findings: Findings) -> Any:
    """Right ascension grows to the left, as on the sky, with 12 h in the middle."""
    figure, axes = report.figure(WIDTH, 3.9, subplot_kw={"projection": "mollweide"})
    found = _quietest_first(findings)
    _scatter(axes, math.pi - found.estimates["alpha"] % math.tau, found.estimates["delta"], found, findings)
    hours = np.arange(4, 24, 4)
    axes.set_xticks(math.pi * (1 - hours / 12), [f"{hour} h" for hour in hours], color="dimgrey", fontsize=8)
    axes.set_latitude_grid(30)
    axes.set(xlabel="Right ascension", ylabel="Declination")
    return figure


def parameter_against_frequency(findings: Findings, key: str) -> Any:
    figure, axes = report.figure(WIDTH, 3.6)
    found = _quietest_first(findings)
    for edge in findings.coverage.ranges[key]:
        axes.axhline(edge, color="grey", linewidth=0.6, zorder=0)
    _scatter(axes, found.freq, found.estimates[key], found, findings)
    axes.set_ylabel(_PARAMETERS[key])
    _frequency_axis(axes, findings)
    return figure


def spectrograms(findings: Findings) -> Any:
    count = len(findings.spectrograms)
    rows, columns = math.ceil(count / 3), min(count, 3)
    figure, panels = report.figure(1 + 2.9 * columns, 0.4 + 2.6 * rows, rows, columns, squeeze=False)
    found = findings.sightings[findings.leaders[:count]]
    p_values = findings.background.p_values(found.statistic)["p_value"]
    for axes, picture, freq, p_value in zip(panels.flat, findings.spectrograms, found.freq, p_values, strict=False):
        _spectrogram(axes, picture, freq)
        axes.set_title(f"{freq:.5f} Hz, p = {p_value:.2g}", fontsize=10)
    for axes in panels.flat[count:]:
        axes.set_axis_off()
    figure.supxlabel("Days after the start of the data", fontsize=10)
    figure.supylabel("Detector frequency less the title's (mHz)", fontsize=10)
    return figure


def upper_limits(findings: Findings) -> list[Any]:
    """The limits on h0 and, if a distance is given, on the ellipticity; nothing if no band has a limit."""
    limits, settings = findings.limits, findings.coverage.settings
    if np.isnan(limits["h0"]).all():
        return []
    edges, percent = np.column_stack([limits["freq_low"], limits["freq_high"]]).ravel(), 100 * settings.confidence
    figure, axes = report.figure(WIDTH, 3.6)
    for key, label in _POLARISATIONS.items():
        axes.plot(edges, limits[key].repeat(2), label=label)
        axes.fill_between(
            edges, limits[f"{key}_low"].repeat(2), limits[f"{key}_high"].repeat(2), alpha=0.2, linewidth=0
        )
    for key in _ENERGY_LIMITS.keys() & limits.keys():
        axes.plot(edges, limits[key].repeat(2), "k--", label=_ENERGY_LIMITS[key])
    axes.set(ylabel=f"{percent:g} % upper limit on $h_0$", yscale="log", xlim=edges[[0, -1]])
    _frequency_axis(axes, findings)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    if not settings.distance:
        return [figure]
    second, axes = report.figure(WIDTH, 3.0)
    axes.plot(edges, limits["ellipticity"].repeat(2))
    axes.set(ylabel=f"Ellipticity at {settings.distance:g} kpc\n({percent:g} % upper limit)", yscale="log")
    axes.set_xlim(edges[[0, -1]])
    _frequency_axis(axes, findings)
    return [figure, second]


def _spectrogram(axes: Any, picture: Spectrogram, freq: float) -> None:
    most = max(5, np.nanmax(picture.power))
    millihertz = 1e3 * (picture.freq - freq)
    mesh = axes.pcolormesh(picture.times / DAY, millihertz, picture.power.T, cmap="Greys", vmin=0, vmax=most)
    mesh.set_rasterized(True)
    if picture.track is not None:
        times, seen = picture.track
        offset = max(GUIDE_BINS * (millihertz[1] - millihertz[0]), np.ptp(millihertz) / 12)
        for side in (-offset, offset):
            axes.plot(times / DAY, 1e3 * (seen - freq) + side, "--", color="tab:orange", linewidth=0.8)
    axes.set_ylim(millihertz[[0, -1]])
    axes.grid(False)
    axes.figure.colorbar(mesh, ax=axes, pad=0.02).set_label("Power over that of noise", fontsize=8)


def _quietest_first(findings: Findings) -> Candidates:
    """So that the loud ones are drawn on top."""
    return findings.sightings[findings.leaders[:MOST_POINTS][::-1]]


def _scatter(axes: Any, x: np.ndarray, y: np.ndarray, found: Candidates, findings: Findings) -> None:
    """Points coloured by the statistic; significant ones are larger and ringed."""
    from matplotlib.colors import LogNorm

    level = findings.background.threshold
    significant, spread = found.statistic > level, found.statistic.min() > 0 and found.statistic.max() > 4 * level
    rings = np.where(significant, "tab:red", "none").tolist()
    norm = LogNorm() if spread else None  # by name it would be GWpy's, once that is imported, and fail
    points = axes.scatter(x, y, 14 + 46 * significant, found.statistic, norm=norm, edgecolors=rings)
    axes.figure.colorbar(points, ax=axes, label=_statistic_name(findings), shrink=0.85)
    axes.set_title(f"Candidates; those with a p-value below {SIGNIFICANT:g} are ringed", fontsize=10)


def _statistic_name(findings: Findings) -> str:
    summed = ", summed over the stretches" * (len(findings.coverage.stretches) > 1)
    return "The model's statistic" if findings.coverage.settings.run else r"$2\mathcal{F}$" + summed


def _frequency_axis(axes: Any, findings: Findings) -> None:
    frame = "at the barycentre" if findings.sightings.has_tracks else "at the detectors"
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(f"Frequency {frame} (Hz)")
