"""The figures of a scan."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.fft
import scipy.stats
from scipy.optimize import isotonic_regression

from raysearch.burst.projection import DETECTORS
from raysearch.burst.scan import grid, populations, sensitivity, sky
from raysearch.burst.scan.events import TIMES, Reconstruction
from raysearch.burst.scan.grid import BAND, FREQUENCIES, RATE
from raysearch.burst.scan.outcome import ScanOutcome
from raysearch.cw.constants import YEAR
from raysearch.records import report


def counts(result: ScanOutcome) -> Any:
    """Counts against the inverse false-alarm rate beside those that noise should give, and the triggers in time."""
    figure, (left, right) = report.figure(10, 3.8, 1, 2)
    triggers, years = result.triggers[~result.triggers["hardware_injection"]], result.live_time / YEAR
    inverse = np.sort(1 / (triggers["far_hz"].to_numpy() * YEAR))[::-1]
    axis = np.geomspace(inverse.min(initial=years / 3), 1.5 * result.background.time / YEAR, 300)
    for sigmas in (1, 2, 3):
        low, high = scipy.stats.poisson.interval(2 * scipy.stats.norm.cdf(sigmas) - 1, years / axis)
        left.fill_between(axis, low, high, color="grey", alpha=0.15, linewidth=0)
    left.loglog(axis, years / axis, "k--", linewidth=1, label="noise, with 1, 2 and 3 σ")
    left.loglog(inverse, np.arange(1, len(inverse) + 1), "o", markersize=4, label="triggers")
    left.set(xlabel="Inverse false-alarm rate (years)", ylabel="Count at least this significant")
    left.set_ylim(0.3, 3 * max(len(inverse), 3))
    left.legend()
    start = np.floor(triggers["gps"].min()) if len(triggers) else 0
    right.plot(triggers["gps"] - start, triggers["statistic"], "o", markersize=4)
    right.set(xlabel=f"Time from GPS {start:.0f} (s)", ylabel="Statistic")
    return figure


def efficiency(result: ScanOutcome) -> Any:
    """The share of each family found at the first false-alarm rate, against SNR and, for the standard ones, hrss."""
    rate = sensitivity.measurable_rates(result.background)[0]
    threshold = sensitivity.threshold_at(result.background, rate)
    figure, axes = report.figure(10, 4.6, 1, 2, sharey=True)
    panels = ("snr", populations.CLASSES | populations.MERGERS), ("hrss", populations.STANDARD)
    for each, (size, families) in zip(axes, panels, strict=True):
        for index, family in enumerate(families):
            own = result.injected[(result.injected["family"] == family) & (result.injected["snr"] > 0)]
            if len(own):
                sizes, points = sensitivity.curve(own, size, threshold)
                shares = isotonic_regression([100 * point.value for point in points]).x
                each.semilogx(sizes, shares, "-" if index < 8 else "--", label=family)
        each.legend(fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, frameon=False)
    axes[0].set(xlabel="Network SNR", ylabel=f"Found (%) at {rate * YEAR:.3g} false alarm(s) a year", xlim=(4, 40))
    axes[0].set_xticks(ticks := [4, 6, 8, 10, 15, 20, 30, 40], ticks)
    axes[0].set_xticks([], minor=True)
    axes[1].set_xlabel("hrss (1/√Hz)")
    axes[1].tick_params(which="minor", labelbottom=False)
    return figure


def event(found: Reconstruction, trigger: Mapping[str, Any], probability: np.ndarray) -> Any:
    """Each detector's reconstruction over its whitened data, their time-frequency pictures, and the sky map."""
    from matplotlib.axes import Axes  # after reading frames, the default would be GWpy's
    from matplotlib.figure import Figure

    figure = Figure((11, 5))  # fixed margins draw three times faster than an automatic layout
    layout = figure.add_gridspec(2, 3, left=0.06, right=0.98, top=0.86, bottom=0.1, hspace=0.12, wspace=0.22)
    peak, reach = trigger["gps"] - found.start[0], np.clip(1.5 * trigger["duration_s"], 0.04, 0.5)
    low, high = (trigger["frequency_hz"] + side * (3 * trigger["bandwidth_hz"] + 15) for side in (-1, 1))
    band = np.interp(FREQUENCIES, (low - 10, low, high, high + 30), (0, 1, 1, 0))
    limits = max(-reach, -peak), min(reach, 1 - peak)
    for index, name in enumerate(DETECTORS):
        data, times = found.data[0, index], np.arange(RATE) / RATE - peak
        upper, lower = (figure.add_subplot(layout[row, index], axes_class=Axes) for row in range(2))
        upper.plot(times, grid.samples(data * band), color="0.65", linewidth=0.8, label="data, in the burst's band")
        upper.plot(times, grid.samples(found.waveforms[0, index]), f"C{index}", linewidth=1.1, label="reconstruction")
        upper.set(title=name, xlim=limits, xticklabels=[], ylabel="Whitened strain (σ)")
        quality = np.clip(2 * trigger["frequency_hz"] / trigger["bandwidth_hz"], 6, 30)
        frequencies, energy = _q_transform(data, quality)
        lower.pcolormesh(TIMES - peak, frequencies, energy, vmin=0, vmax=max(25, energy.max()), rasterized=True)
        lower.set(yscale="log", xlim=limits, xlabel="Time from the peak (s)", ylabel="Frequency (Hz)")
        lower.set_yticks(ticks := [20, 50, 100, 200, 500], map(str, ticks))
        lower.set_yticks([], minor=True)
    figure.legend(*upper.get_legend_handles_labels(), fontsize=8, loc="upper left", bbox_to_anchor=(0.67, 0.87))
    _draw_sky(figure.add_subplot(layout[:, 2], projection="mollweide"), probability)
    figure.suptitle(
        f"GPS {trigger['gps']:.3f}: network SNR {trigger['snr']:.1f}, hrss {trigger['hrss']:.2g}/√Hz, "
        f"{trigger['frequency_hz']:.0f} Hz, {1000 * trigger['duration_s']:.0f} ms"
        + (" (hardware injection)" if trigger["hardware_injection"] else "")
    )
    return figure


def _q_transform(spectrum: np.ndarray, quality: float) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies, and the squared SNR [frequency, time] of sine-Gaussians of this quality."""
    centres = np.geomspace(*BAND, 80)[:, None]
    wavelets = grid.unit(np.exp(-np.square(quality * (FREQUENCIES / centres - 1)) / 2))
    return centres[:, 0], grid.power(scipy.fft.ifft((spectrum * wavelets)[:, :-1], norm="forward"))


def _draw_sky(axes: Any, probability: np.ndarray) -> None:
    """Right ascension grows to the left, from 0 h at the right edge."""
    import healpy

    longitude, latitude = np.meshgrid(np.linspace(-np.pi, np.pi, 300), np.linspace(-np.pi / 2, np.pi / 2, 150))
    pixels = healpy.ang2pix(sky.NSIDE, np.pi / 2 - latitude, np.pi - longitude)
    axes.pcolormesh(longitude, latitude, probability[pixels], cmap="afmhot_r", rasterized=True)
    axes.contour(longitude, latitude, sky.credible_level(probability)[pixels], [0.9], colors="k", linewidths=0.5)
    axes.set_xticks(np.radians([-120, -60, 0, 60, 120]), ["20h", "16h", "12h", "8h", "4h"], fontsize=7)
    axes.set_yticks(np.radians([-60, -30, 0, 30, 60]))
    axes.tick_params(labelsize=7)
    axes.grid(alpha=0.25)
    axes.set_title(f"90 % within {sky.area(probability, 0.9):,.0f} deg²", fontsize=10)
