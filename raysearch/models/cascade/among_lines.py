"""The cascade where there are lines: peaks that lines do not hide, and the evidence on which they are ranked."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy import ndimage

from raysearch.cw import fstatistic, series, tracks
from raysearch.cw.constants import DAY
from raysearch.data.line_powers import LinePowers
from raysearch.formats.folder import Table, join_tables
from raysearch.models.cascade.matched_filter import MatchedFilter

MOST_SEARCHES = 5  # of one window
CROWDED = 0.4  # of the finalists; if so many lie on one peak, it may have pushed out a weaker one
NEAR_BINS = 3  # on either side of a track, that belong to its peak
FAR_BINS = 16  # likewise, in which a line that wanders or leaks still shows
LEAKAGE_SIGMAS = 2.5  # of excess power, down to which a peak's skirts are blanked with it
STRETCHES = 5


def evidence_size(detectors: int) -> int:
    return 7 + detectors * (10 + STRETCHES)


class AmongLines:
    def __init__(self, matched: MatchedFilter) -> None:
        self.matched, self.case, self._powers = matched, matched.case, LinePowers(matched.case)
        self._bins = min(self.case.bins, math.ceil(self.case.signal_width(self.case.segments)) + 2 * FAR_BINS)
        # Its copies share its tables of geometry.
        self._baseband = fstatistic.Baseband.of_window(self.case, np.zeros(self.case.shape)[:, : self._bins], 0)

    def peaks(self, window: np.ndarray, first_bin: int) -> Table:
        """The best finalist of each separate peak. If one crowds out the others, search again without it."""
        found = []
        for _ in range(MOST_SEARCHES):
            finalists = self.matched.finalists(window, first_bin)
            low, high = self.bins_of(finalists, first_bin)
            ranks = np.argsort(-finalists["two_f"])
            is_near = (low <= high[ranks[0]] + NEAR_BINS) & (high >= low[ranks[0]] - NEAR_BINS)
            is_crowded = is_near.mean() > CROWDED
            rows = ranks[:1] if is_crowded else np.append(ranks[0], ranks[~is_near[ranks]][:1])
            found.append({key: column[rows] for key, column in finalists.items()})
            if not is_crowded:
                break
            window = self._blanked(window, low[ranks[0]], high[ranks[0]])
        return join_tables(found)

    def evidence(self, peaks: Table, window: np.ndarray, first_bin: int) -> np.ndarray:
        """float32 [peak, `evidence_size`], of order 1 for peaks of any loudness."""
        rows = []
        for row, (low, high) in enumerate(zip(*self.bins_of(peaks, first_bin), strict=True)):
            start = (low + high + 1 - self._bins) // 2
            around = window.take(np.arange(start, start + self._bins), axis=1, mode="wrap")
            under = window.take(np.arange(low - NEAR_BINS, high + NEAR_BINS + 1), axis=1, mode="wrap")
            heterodyne = (first_bin + start) / self.case.segment_duration
            data = replace(self._baseband, values=series.to_series(around), heterodyne=heterodyne)
            fitted = fstatistic.demodulate(data, {key: column[row] for key, column in peaks.items()})
            fit, joint, alone = self._as_a_signal(fitted)
            track = [abs(math.sin(peaks["delta"][row])), math.log1p(high - low)]
            rows.append(np.concatenate([fit, self._as_a_line(under, around, joint, alone), track]))
        return np.array(rows, np.float32)

    def _as_a_signal(self, fitted: fstatistic.Demodulated) -> tuple[np.ndarray, float, np.ndarray]:
        """How well one signal explains each detector and each stretch; then the joint 2F, and each detector's."""
        amplitudes, antenna = fitted.sums(np.linspace(0, self.case.span, STRETCHES + 1))
        joint, best = max(fitted.two_f(), 1), fitted.best_amplitudes()
        alone = fstatistic.two_f(amplitudes.sum(1), antenna.sum(1))
        # What more freedom gains is chi-squared for a signal, with four degrees for each further part.
        freer = np.array([alone.sum(), fstatistic.two_f(amplitudes, antenna).sum()])
        degrees = 4 * np.array([len(alone) - 1, len(alone) * STRETCHES - 1])
        gains = freer - joint - degrees
        expected = np.einsum("i,dsij,j->ds", best.conj(), antenna, best).real
        surplus = ((amplitudes @ best.conj()).real - expected) / np.sqrt(expected / 2 + 1e-3)  # in standard deviations
        columns = [[math.log(joint / 60)], gains / np.sqrt(2 * degrees + 1), 4 * gains / joint, 4 * alone / joint - 2]
        return np.arcsinh(np.concatenate([*columns, np.sort(surplus).ravel()])), joint, alone

    def _as_a_line(self, under: np.ndarray, around: np.ndarray, joint: float, alone: np.ndarray) -> np.ndarray:
        """For each detector, against the peak's 2F: a sinusoid, one that drifts, and any power that is left over."""
        data = series.to_series(under)
        steady = self._powers.sinusoids(data).max(1)
        days = np.array_split(data, max(1, round(self.case.span / DAY)), axis=1)
        daily = sum(np.abs(scipy.fft.fft(day, 2 * days[0].shape[1])) ** 2 for day in days) / days[0].shape[1]
        drifting = daily.max(1) - np.median(daily, axis=1)
        columns = [steady / 10 - 2, 3 * steady / (alone + 1) - 2, 4 * steady / joint - 2]
        columns += [drifting / 20 - 2, 4 * drifting / joint - 2]
        for band in (under, around):
            excess, sigma = self._powers.excess(band)
            columns += [(excess - alone) / (sigma + 1e-3), (excess - alone) / joint]
        return np.arcsinh(np.concatenate(columns))

    def bins_of(self, peaks: Table, first_bin: int) -> np.ndarray:
        """[(first, last), peak] bins of the tracks within the window."""
        extent = np.multiply(tracks.extent(self.case.observation, peaks), self.case.segment_duration)
        return np.rint(extent - first_bin).astype(int)

    def _blanked(self, window: np.ndarray, low: int, high: int) -> np.ndarray:
        """Zeros under a track, and in each detector as far from it as there is excess power."""
        under = np.zeros((window.shape[1], len(self.case.detectors)), bool)
        under[np.arange(low - 1, high + 2) % len(under)] = True
        is_loud = ndimage.uniform_filter1d(self._powers.excess_by_bin(window), 3, axis=0) > LEAKAGE_SIGMAS
        blank = ndimage.binary_propagation(under, np.ones((3, 1)), under | is_loud)
        return window * ~blank.repeat(2, axis=1)
