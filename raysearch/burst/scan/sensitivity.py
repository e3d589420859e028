"""The SNR and hrss at which the injections of each family are found half the time, and 9 times in 10."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from raysearch import streams
from raysearch.burst.scan.significance import SlideBackground
from raysearch.cw.constants import YEAR
from raysearch.studies import efficiency
from raysearch.studies.thresholds import Threshold

RATES = (1 / YEAR, 1 / (100 * YEAR))  # Hz
_DRAWS = 100  # of each error; they set an interval's width to about 10 %
_FEWEST = 9  # injections, which make three bins


def measurable_rates(background: SlideBackground) -> list[float]:
    """The standard false-alarm rates that the background reaches, or else the lowest that it does."""
    return [rate for rate in RATES if rate * background.time >= 1] or [1 / background.time]


def threshold_at(background: SlideBackground, rate: float) -> Threshold:
    """The statistic above which the stated false-alarm rate is at most `rate`. Its error is that of a Poisson count."""
    count = max(1, int(rate * background.time + 1e-6))
    counts = streams.generator(0, "scan/threshold-error").gamma(count, size=_DRAWS)
    return Threshold(float(background.threshold(np.array(count))), background.threshold(counts), "counting")


def curve(injected: pd.DataFrame, size: str, threshold: Threshold) -> tuple[np.ndarray, list[efficiency.Estimate]]:
    """The share found against the column `size`, in bins that hold equal numbers."""
    ordered = injected.sort_values(size)
    bins = np.array_split(np.arange(len(ordered)), np.clip(round(np.sqrt(len(ordered))), 1, 40))
    sizes, statistics = ordered[size].to_numpy(), ordered["statistic"].to_numpy()
    centres = np.array([np.median(sizes[rows]) for rows in bins])
    return centres, efficiency.curve([statistics[rows] for rows in bins], threshold)


def crossings(injected: pd.DataFrame, size: str, threshold: Threshold, percents: Sequence[int]) -> dict[str, float]:
    """Fields such as `snr50`, each with the ends of its 95 % interval; NaN where the injections do not span it."""
    fields: dict[str, float] = {}
    for percent in percents:
        key = f"{size}{percent}"
        fields |= dict.fromkeys([key, f"{key}_low", f"{key}_high"], np.nan)
    if len(audible := injected[injected["snr"] > 0]) >= _FEWEST:
        centres, points = curve(audible, size, threshold)
        for percent in percents:
            if crossing := efficiency.crossing(centres, points, percent / 100):
                fields |= crossing.fields(f"{size}{percent}")
    return fields


def table(
    injected: pd.DataFrame, background: SlideBackground, hand_made: pd.DataFrame, hand_made_background: SlideBackground
) -> pd.DataFrame:
    """A row for each false-alarm rate and family. The same injections under the hand-made ranking give a comparison."""
    rows = []
    for rate in measurable_rates(background):
        threshold, other = threshold_at(background, rate), threshold_at(hand_made_background, rate)
        for family, own in injected.groupby("family", sort=False):
            row = {"family": family, "far_hz": rate, "injections": len(own)}
            row |= crossings(own, "snr", threshold, (50, 90)) | crossings(own, "hrss", threshold, (50, 90))
            compared = crossings(hand_made.loc[own.index], "snr", other, [50])
            rows.append(row | {f"hand_made_{key}": value for key, value in compared.items()})
    return pd.DataFrame(rows)
