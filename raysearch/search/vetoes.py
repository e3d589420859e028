"""Tests that tell a line from a signal. Each gives a reason, or an empty text for a candidate that passes."""

import functools

import numpy as np
import scipy.fft
from scipy import special

from raysearch.cw import series
from raysearch.cw.case import Case
from raysearch.data import conversion
from raysearch.formats.folder import Table

EDGE_BINS = 4  # looked at on either side of a track
STEADY_POWER = 30.0  # of a sinusoid, on the scale of 2F; noise rarely gives more under a track
DISAGREEMENT_CHANCE = 1e-4
EXCESS_SIGMAS = 4.5
LOPSIDED = 4.0  # times what the other detectors would have one see


class LineTests:
    """The tests for data with the gaps and weights of `case`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._segments = conversion.duty(case).sum((1, 2))  # [detector] with data
        rows = case.weights or [[(0, case.span, 1)]] * len(case.detectors)
        self._seconds = np.array([sum((end - start) * weight**2 for start, end, weight in own) for own in rows])
        self._share = self._seconds / self._seconds.sum()  # of a signal's power
        self._weight = functools.lru_cache(64)(self._sampled_weight)

    def reasons(self, found: Table, band: np.ndarray, first_bin: int) -> np.ndarray:
        """For each candidate of `band` [segment, bin, channel], why it is a line."""
        reasons = []
        for row in range(len(found["freq"])):
            low, high = (round(found[key][row] * self.case.segment_duration) - first_bin for key in ("low", "high"))
            low, high = np.clip([low - EDGE_BINS, high + EDGE_BINS], [0, 1], np.array([-1, 0]) + band.shape[1])
            under = band[:, low : max(high, low) + 1]
            own = None
            if "two_f" in found:
                own = np.array([found[f"two_f_{name}"][row] for name in self.case.detectors])
            reason = self._steady(under, own) or self._excess(under, own)
            reasons.append(reason or ("" if own is None else self._disagreement(own, found["two_f"][row])))
        return np.array(reasons, object)

    def _steady(self, under: np.ndarray, own: np.ndarray | None) -> str:
        """A sinusoid of constant frequency fits one detector's data better than the candidate does."""
        data = series.to_series(under)
        samples = data.shape[1]
        spectrum = scipy.fft.fft(data * self._weight(samples), scipy.fft.next_fast_len(4 * samples))
        power = (np.abs(spectrum) ** 2).max(1) / np.maximum(self._seconds * samples / self.case.span, 1e-30)
        explained = LOPSIDED * self._from_others(power) if own is None else 1.15 * own + 6
        return self._blame(power > np.maximum(explained, STEADY_POWER), "a line of constant frequency")

    def _excess(self, under: np.ndarray, own: np.ndarray | None) -> str:
        """One detector has power under the track that neither the candidate nor the others account for."""
        mean = 2 * self._segments * under.shape[1]
        excess = (np.abs(series.as_complex(under)) ** 2).sum((0, 1)) - mean
        sigma = np.sqrt(2 * mean + (0.015 * mean) ** 2)  # the second term allows for the floor's error
        unexplained = excess - (0 if own is None else 1.5 * own) > EXCESS_SIGMAS * sigma
        if own is None or np.count_nonzero(self._share) > 1:
            unexplained &= excess > LOPSIDED * self._from_others(np.maximum(excess, sigma))
        return self._blame(unexplained, "excess power under the track")

    def _disagreement(self, own: np.ndarray, joint: float) -> str:
        """If one set of amplitudes fits all detectors, their 2F exceed the joint one by a chi-squared variable."""
        others = np.count_nonzero(self._share) - 1
        if others == 0 or own.sum() - joint < special.chdtri(4 * others, DISAGREEMENT_CHANCE) + 0.03 * joint:
            return ""
        return self._blame(own == own.max(), "the detectors disagree, with most power")

    def _sampled_weight(self, samples: int) -> np.ndarray:
        interval = self.case.span / samples
        return self.case.observation.weight(np.arange(samples) * interval, interval).astype(np.float32)

    def _from_others(self, power: np.ndarray) -> np.ndarray:
        """What each detector would see of a signal, judging by the others; infinite if there are none."""
        rest = 1 - self._share
        return np.where(rest > 1e-9, (power.sum() - power) * self._share / np.maximum(rest, 1e-9), np.inf)

    def _blame(self, guilty: np.ndarray, what: str) -> str:
        names = np.array(self.case.detectors)[guilty & (self._share > 0)]
        return f"{what} in {' and '.join(names)}" if len(names) else ""


def known_lines(found: Table, lines: Table) -> np.ndarray:
    """For each candidate, the listed line that its track crosses."""
    reasons = np.full(len(found["low"]), "", object)
    near = (lines["low"] <= found["high"].max(initial=0)) & (lines["high"] >= found["low"].min(initial=np.inf))
    for low, high, cause in zip(*(lines[key][near] for key in ("low", "high", "cause")), strict=True):
        crossing = (found["low"] <= high) & (found["high"] >= low)
        reasons[crossing] = f"known line at {(low + high) / 2:.4f} Hz" + (f": {cause}" if cause else "")
    return reasons
