"""Tests that tell a line from a signal."""

import math

import numpy as np
from scipy import special

from raysearch.cw import series
from raysearch.cw.case import Case
from raysearch.data.line_powers import LinePowers
from raysearch.search.candidates import Candidates, Caution, Veto
from raysearch.search.vetoes import DISAGREEMENT_CHANCE, LINE_LIKE, MISMATCH, STEADY_MARGIN, STEADY_POWER

EDGE_BINS = 4  # looked at on either side of a track
WANDERING_BINS = 16  # likewise, for a line that wanders away from the track
EXCESS_SIGMAS = 4.5  # noise gives more with a chance below 1e-4
LEFT_BY_SIGNAL = 0.5  # of its 2F: the most power that a signal leaves unexplained, even on a side lobe near its peak
LOPSIDED = 4.0  # times what the other detectors would have one see
ONE_SIDED = 2.0  # likewise, for a sinusoid that is only subtracted: a mistake then costs a signal part of its power
SINUSOID_CHANCE = 0.01  # that noise gives a window one to subtract
MOST_SINUSOIDS = 8  # in a window; what needs more is loud enough to be vetoed


class LineTests:
    """The tests for data with the gaps and weights of `case`. A `band` is [segment, bin, channel] from `first_bin`."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._powers = LinePowers(case)
        self._share = self._powers.seconds / self._powers.seconds.sum()  # of a signal's power

    def applied(self, found: Candidates, band: np.ndarray, first_bin: int) -> Candidates:
        """The candidates, with those vetoed that look like a line in one detector."""
        if not len(found):
            return found
        under = [self._under(found, row, band, first_bin, EDGE_BINS) for row in range(len(found))]
        # Each of these is [candidate, detector].
        steady = np.array([self._powers.sinusoids(series.to_series(each)).max(1) for each in under])
        excess, sigma = np.array([self._powers.excess(each) for each in under]).swapaxes(0, 1)
        lopsided = excess > LOPSIDED * self._from_others(np.maximum(excess, sigma))
        if found.two_f is None:
            explained = np.maximum(LOPSIDED * self._from_others(steady), STEADY_POWER)
            found = self._blamed(found, steady > explained, Veto.STEADY_LINE)
            return self._blamed(found, lopsided & (excess > EXCESS_SIGMAS * sigma), Veto.EXCESS_POWER)

        alone = np.column_stack([found.two_f_alone[name] for name in self.case.detectors])
        explained = np.maximum(STEADY_MARGIN[0] * alone + STEADY_MARGIN[1], STEADY_POWER)
        unexplained = excess - (1 + LEFT_BY_SIGNAL) * alone > EXCESS_SIGMAS * sigma
        disagreeing = self._disagree(alone, found.two_f)[:, None] & (alone == alone.max(1, keepdims=True))
        found = found.cautioned(steady.max(1) > LINE_LIKE * found.two_f, Caution.LINE_LIKE)
        found = self._blamed(found, steady > explained, Veto.STEADY_LINE)
        found = self._blamed(found, unexplained & (lopsided | (np.count_nonzero(self._share) == 1)), Veto.EXCESS_POWER)
        return self._blamed(found, disagreeing, Veto.DISAGREEMENT)

    def fit_checked(self, found: Candidates, residual: np.ndarray, first_bin: int) -> Candidates:
        """The candidates, with those vetoed near which power remains in the `residual`, the data less all of them.

        This finds a line that wanders in every detector, of which any template catches only a small part.
        """
        assert found.two_f is not None
        poor = np.zeros(len(found), bool)
        for row in range(len(found)):
            for reach in (EDGE_BINS, WANDERING_BINS):
                excess, sigma = self._powers.excess(self._under(found, row, residual, first_bin, reach))
                poor[row] |= excess.sum() > LEFT_BY_SIGNAL * found.two_f[row] + EXCESS_SIGMAS * np.linalg.norm(sigma)
        return found.vetoed(poor, Veto.POOR_FIT)

    def without_sinusoids(self, window: np.ndarray) -> np.ndarray | None:
        """`window` less the sinusoids that stand out in one detector only; None if there are none."""
        data = series.to_series(window)
        samples, weight, subtracted = data.shape[1], self._powers.weight(data.shape[1]), 0
        least = 2 * math.log(data.size / SINUSOID_CHANCE)  # the power of noise falls off as exp(-power / 2)
        while subtracted < MOST_SINUSOIDS:
            power = self._powers.sinusoids(data)
            best = power.max(1)
            standing_out = best * (best > np.maximum(ONE_SIDED * self._from_others(best[None])[0], least))
            if not standing_out.any():
                break
            detector = standing_out.argmax()
            wave = weight[detector] * np.exp(
                1j * math.tau * power[detector].argmax() / power.shape[1] * np.arange(samples)
            )
            data[detector] -= wave * np.vdot(wave, data[detector]) / np.vdot(wave, wave)
            subtracted += 1
        return series.from_series(data, self.case.segments) if subtracted else None

    def _under(self, found: Candidates, row: int, band: np.ndarray, first_bin: int, reach: int) -> np.ndarray:
        """The bins of a track, and `reach` more on either side; one bin at least."""
        low, high = (round(edge[row] * self.case.segment_duration) for edge in (found.track_low, found.track_high))
        first = min(max(low - reach - first_bin, 0), band.shape[1] - 1)
        return band[:, first : max(high + reach - first_bin, first) + 1]

    def _disagree(self, alone: np.ndarray, joint: np.ndarray) -> np.ndarray:
        """If one set of amplitudes fits all detectors, their 2F exceed the joint one by a chi-squared variable."""
        others = np.count_nonzero(self._share) - 1
        allowed = special.chdtri(4 * others, DISAGREEMENT_CHANCE) if others else np.inf
        return alone.sum(1) - joint > allowed + MISMATCH * joint

    def _from_others(self, power: np.ndarray) -> np.ndarray:
        """What each detector would see of a signal, judging by the others; infinite if there are none."""
        rest, elsewhere = 1 - self._share, power.sum(1, keepdims=True) - power
        return np.where(rest > 1e-9, elsewhere * self._share / np.maximum(rest, 1e-9), np.inf)

    def _blamed(self, found: Candidates, guilty: np.ndarray, veto: Veto) -> Candidates:
        """`guilty` is [candidate, detector]."""
        guilty, detectors = guilty & (self._share > 0), np.array(self.case.detectors)
        return found.vetoed(guilty.any(1), veto, np.array([" and ".join(detectors[row]) for row in guilty], object))
