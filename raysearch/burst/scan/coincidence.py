"""Triggers of one detector, and the time slides in which the other detector shows the same waveform.

The louder detector leads. Its waveform is a matched filter for the other's strain, and since slides follow each other
as closely as the light travel time allows, one pass of that filter tries tens of thousands of them.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import maximum_filter1d

from raysearch.burst.scan import grid, kernels
from raysearch.burst.scan.bank import BurstBank
from raysearch.burst.scan.grid import CELL, CELLS_PER_SECOND, RATE
from raysearch.burst.scan.series import JointSeries

SLIDE_STEP = 48  # samples, 23 ms: delays of up to 10 ms either way, and a margin for timing errors
SMALLEST_SLIDE = 44  # steps, just over 1 s, so that no slide pairs a burst with itself
NEAR = 2  # cells either side, within which only the loudest trigger leads
RINGING = 20  # cells either side, over which the whitening filter spreads a loud transient
RINGING_SHARE = 1 / 30  # of the transient's log odds, which that stays below
LEAD_REACH = 0.01  # s beyond its cell in which a trigger's model is fitted
CONFIRMED = (0.5, 4.0)  # the share of its log odds, less so many, that this fit must find again
RESIDUAL_REACH = 0.25  # s beyond it in which a leftover counts
# The cuts are the same for data and slides, so they leave the false-alarm rates true. Some 700 pairs a year pass.
PAIR_CUT = 14.0  # the lead's log odds plus half the squared SNR in the other detector
# However loud the lead, noise in the other detector may pass in no more than this share of slides. A burst that needs
# more could not reach one false alarm a year in a day of data, since its own slides would outrank it.
MOST_CHANCE = 1 / 500
# A lead that misses these cuts may still make a marginal pair. There are some 15 an hour, so that a scan's list reaches
# far into the noise, and holds bursts that one detector hardly sees.
MARGINAL_ENERGY = 6.0
LOUD_SNR = 20.0  # a louder lead makes no marginal pair: it is listed as one detector's transient
_SAMPLES_TOGETHER = 2**14  # of filter output, which then stay in the CPU's cache


@dataclass(frozen=True)
class Leads:
    """Single-detector triggers; arrays are [n] unless they say otherwise."""

    detector: np.ndarray  # 0 for H1, 1 for L1
    cell: np.ndarray
    model: dict[str, np.ndarray]  # `BurstBank.describe`
    outline: dict[str, np.ndarray]  # `grid.outline` of its waveform
    snippets: np.ndarray  # [n, 1025]
    waveforms: np.ndarray  # [n, 1025] the part of the snippet that is the burst
    residual: np.ndarray  # log odds of a further transient once that is subtracted
    cell_log_odds: np.ndarray  # [2, cells] the best in each cell of the series
    floor: np.ndarray  # [2, cells] the log odds below which a trigger there is part of a louder one

    @cached_property
    def snr(self) -> np.ndarray:
        return np.sqrt(grid.power(self.waveforms).sum(axis=1))


class Pairs(NamedTuple):
    lead: np.ndarray
    slide: np.ndarray
    marginal: np.ndarray


def find_leads(bank: BurstBank, series: JointSeries, threshold: float) -> Leads:
    log_odds = np.array([bank.search(blocks)[: len(series.gps)] for blocks in series.blocks])
    floor = np.maximum(
        maximum_filter1d(log_odds, 2 * NEAR + 1),
        RINGING_SHARE * maximum_filter1d(log_odds, 2 * RINGING + 1) + min(threshold, 0),
    )
    detector, cell = np.nonzero((log_odds >= np.maximum(floor, threshold)) & series.searched)
    snippets = series.snippets(detector, cell)
    fits = bank.fit(snippets, LEAD_REACH)
    # A loud glitch at a block's end wraps round to its start, as a trigger of which the snippet shows nothing.
    real = fits.top().log_odds > CONFIRMED[0] * log_odds[detector, cell] - CONFIRMED[1]
    detector, cell, snippets, fits = detector[real], cell[real], snippets[real], fits.rows(real)
    waveforms = bank.waveforms(snippets, fits)
    residual = bank.fit(snippets - waveforms, RESIDUAL_REACH).top().log_odds
    return Leads(
        detector, cell, bank.describe(fits), grid.outline(waveforms), snippets, waveforms, residual, log_odds, floor
    )


def trials(bandwidth: np.ndarray, snr: np.ndarray | float = 2.0) -> np.ndarray:
    """The chance that noise passes `snr` in one slide, over exp(-snr² / 2), for a filter of this rms `bandwidth` in Hz.

    It is the chance at the first instant, plus the envelope's rate of upward crossings (Rice 1945). With the default
    it suits the sampled output, which misses some peaks.
    """
    return 1 + np.sqrt(2 * np.pi) * bandwidth * snr * SLIDE_STEP / RATE


def slide_times(live: np.ndarray) -> np.ndarray:
    """The live time in s of each slide that the ring allows, from `SMALLEST_SLIDE` on, for `live` [cells]."""
    together = scipy.fft.irfft(grid.power(scipy.fft.rfft(live.astype(float))), len(live)).round()
    shifts = np.arange(SMALLEST_SLIDE, len(live) * CELL // SLIDE_STEP - SMALLEST_SLIDE + 1) * SLIDE_STEP / CELL
    return np.interp(shifts, np.arange(len(live)), together) / CELLS_PER_SECOND


def shift_of(detector: np.ndarray, slide: np.ndarray) -> np.ndarray:
    """Samples from a lead in `detector` to the other's data: a slide pairs H1 with later data of L1."""
    return (1 - 2 * detector) * slide * SLIDE_STEP


def other_cell(series: JointSeries, leads: Leads, lead: np.ndarray, slide: np.ndarray) -> np.ndarray:
    middle = leads.cell[lead] * CELL + CELL // 2
    return (middle + shift_of(leads.detector[lead], slide)) // CELL % len(series.gps)


def find_pairs(series: JointSeries, leads: Leads, slides: int, marginal_slides: int) -> Pairs:
    """The pairs of the data, which is slide 0, and of so many `slides`; marginal ones only in the first of them.

    Pairs of the data are kept in vetoed time too, to be listed.
    """
    templates = grid.unit(leads.waveforms * series.model_ratios[series.chunk[leads.cell], leads.detector])
    least_energy = 2 * np.log(trials(leads.outline["bandwidth"]) / MOST_CHANCE)
    own_log_odds = leads.cell_log_odds[leads.detector, leads.cell]
    louder = own_log_odds > leads.floor[1 - leads.detector, leads.cell]
    slid = series.live[leads.cell] & (slides > 0)
    found = [np.empty((3, 0), int)]
    for index in np.flatnonzero(louder | slid).tolist():
        matched = _MatchedFilter(series, leads.detector[index], leads.cell[index], templates[index])
        least, needed = least_energy[index], 2 * (PAIR_CUT - leads.model["log_odds"][index])
        ranges = [(0, 1, 1)] * int(louder[index]) + [(SMALLEST_SLIDE, slides, marginal_slides)] * int(slid[index])
        for first, count, marginal_count in ranges:
            passed = matched.slides(first, first + count, max(least, needed))
            found.append(np.array([np.full_like(passed, index), passed, np.zeros_like(passed)]))
            if leads.snr[index] < LOUD_SNR and len(passed) < count:
                weaker = np.setdiff1d(matched.slides(first, first + marginal_count, MARGINAL_ENERGY), passed)
                found.append(np.array([np.full_like(weaker, index), weaker, np.ones_like(weaker)]))
    lead, slide, marginal = np.concatenate(found, axis=1)
    cell = other_cell(series, leads, lead, slide)
    kept = (own_log_odds[lead] > leads.floor[1 - leads.detector[lead], cell]) & (series.live[cell] | (slide == 0))
    return Pairs(lead[kept], slide[kept], marginal[kept] == 1)


class _MatchedFilter:
    """A lead's waveform as a filter for the other detector."""

    def __init__(self, series: JointSeries, detector: int, cell: int, template: np.ndarray) -> None:
        band = grid.band_of(template, 128)  # at least 3 outputs in a slide
        self.rate, self.first = band.stop - band.start, np.array([grid.BLOCK * band.start])
        centred = template[band] * np.where(np.arange(band.start, band.stop) % 2, -1, 1)  # half a second earlier
        self.filter = grid.on_block_grid(grid.unit(centred)[None], 0.5)
        self.blocks, self.length = series.blocks[1 - detector], series.samples.shape[1]
        self.origin = (cell - grid.CELLS_BEFORE) * CELL + RATE // 2  # the sample of the output without slide or delay
        self.sign = 1 - 2 * detector

    def slides(self, first: int, stop: int, energy: float) -> np.ndarray:
        """Those from `first` to before `stop` in which the squared SNR exceeds `energy`."""
        low, high = sorted(self.origin + self.sign * (slide * SLIDE_STEP - SLIDE_STEP // 2) for slide in (first, stop))
        low, high = low % self.length, low % self.length + high - low
        samples = self._loud(low, min(high, self.length), energy)
        if high > self.length:
            samples = np.concatenate([samples, self._loud(0, high - self.length, energy)])
        slide = (self.sign * (samples - self.origin) + SLIDE_STEP // 2) % self.length // SLIDE_STEP
        return np.unique(slide[(first <= slide) & (slide < stop)])

    def _loud(self, low: int, high: int, energy: float) -> np.ndarray:
        """Samples of the series from `low` to `high` at which the output exceeds `energy`."""
        step, margin = grid.BLOCK_STEP * RATE, round(grid.BLOCK_MARGIN * self.rate)
        together, stop = _SAMPLES_TOGETHER // self.filter.size, math.ceil(high / step)
        found = []
        for block in range(low // step, stop, together):
            outputs = kernels.correlate(self.blocks[block : min(block + together, stop)], self.filter, self.first)
            loud = kernels.loud_samples(outputs[:, 0], margin, self.filter.size - margin, energy)
            found.append(block * step + loud * (RATE // self.rate))
        samples = np.concatenate(found)
        return samples[(low <= samples) & (samples < high)]
