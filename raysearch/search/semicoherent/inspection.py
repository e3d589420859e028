"""A close look at the loudest peaks: exact parameters, the tests for lines, and their subtraction from the data.

Peaks are taken from loud to quiet. Each source is subtracted before the next is measured, so its side peaks vanish.
"""

import enum
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import special

from raysearch.cw import fitting, fstatistic, residuals, source, tracks
from raysearch.cw.constants import MAX_DOPPLER, SIDEBANDS
from raysearch.cw.fstatistic import Baseband, Demodulated
from raysearch.cw.source import Params, Source
from raysearch.formats.folder import Table
from raysearch.search import vetoes
from raysearch.search.candidates import Caution, Veto, line_name
from raysearch.search.semicoherent import band as bands
from raysearch.search.semicoherent import peaks, wandering
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.ladder import SIDEBAND_CYCLES, SIDEREAL_DAY, Finalists
from raysearch.search.semicoherent.options import Option
from raysearch.search.semicoherent.peaks import PeakTable

# Multiples of the rho² at which half of the sources are found:
ALLOWED = 3.0  # up to which a source is never turned down as a line
MAY_BE_TURNED_DOWN = 1.5  # above which it may have been
NO_LINE_REACHES = 20.0  # and which nothing reaches by fitting what is left of lines
PARTS = 8  # of the span, in which a steady source must show alike
UNSTEADY = (1e-5, 0.2)  # the chance that noise fails that test, and the share of 2F by which a source may
TURNED_DOWN = 0.6  # the mean gain along a track that runs mostly through lines
REFINING = 0.08  # the most by which exact parameters and data change the ladder's statistic
TRACK_SAMPLES = 200
NARROW_TRACK = 2e-3  # Hz; a line hides a source whose track is narrower, and only grazes a wider one
BESIDE = 0.5  # of its 2F: the power of lines beside such a track that vetoes it
RIVAL = (12.0, 0.03)  # a peak whose 2F is less by this, and by this share for the ladder, is still right 1 time in 400
ON_A_LINE = 0.5  # the share of a track, or of its 2F, that a listed line must hold to veto it


class View(enum.IntEnum):
    """The data in which a source is fitted. A loud one is turned down like a line, so it needs one of the last two."""

    CLEAN = 0
    RAW = 1
    SPARED = 2  # clean, except round its track


class Known(NamedTuple):
    """A source that is subtracted."""

    params: tuple[tuple[str, float], ...]
    view: int

    @classmethod
    def of(cls, params: Source, view: int) -> Known:
        return cls(tuple((key, params[key]) for key in source.phase_parameters(params)), int(view))


class Verdict(NamedTuple):
    veto: Veto = Veto.NONE
    detail: str = ""
    caution: Caution = Caution.NONE


class Look(NamedTuple):
    fit: Demodulated
    verdict: Verdict
    view: View


class Residual:
    """A region's data less its `known` sources: `raw`, and `clean` of lines too."""

    def __init__(self, original: bands.RegionData, option: Option) -> None:
        self.original, self.option, self.design = original, option, option.design
        self.known: tuple[Known, ...] = ()
        self.raw = original.baseband
        self.clean = bands.without_lines(original, ALLOWED * option.half_way)

    def subtract(self, known: Known) -> None:
        fit, offsets = self._along_path(self.viewed(known.view, dict(known.params)), dict(known.params))
        signal = _fitted_signal(self.raw, fit, self.design.edges)
        if offsets is not None:
            times = np.arange(signal.shape[1]) * self.raw.interval
            signal *= fstatistic.phasor(wandering.cycles(offsets, self.design.edges, times))
        shared, self.raw = self.clean.baseband is self.raw, replace(self.raw, values=self.raw.values - signal)
        if known.view != View.CLEAN:
            self.clean = bands.without_lines(replace(self.original, baseband=self.raw), ALLOWED * self.option.half_way)
        else:
            cleaned = self.raw if shared else replace(self.raw, values=self.clean.baseband.values - signal)
            self.clean = replace(self.clean, baseband=cleaned)
        self.known += (known,)

    def viewed(self, view: int, params: Source) -> Baseband:
        if view != View.SPARED:
            return self.raw if view == View.RAW else self.clean.baseband
        (low,), (high,) = tracks.extent(self.raw.observation, {key: np.array([value]) for key, value in params.items()})
        spared = low - NARROW_TRACK / 2, high + NARROW_TRACK / 2
        return bands.without_lines(
            replace(self.original, baseband=self.raw), ALLOWED * self.option.half_way, spared
        ).baseband

    def demodulated(self, data: Baseband, params: Source) -> Demodulated:
        """With any wandering of the spin taken out too."""
        return self._along_path(data, params)[0]

    def _along_path(self, data: Baseband, params: Source) -> tuple[Demodulated, np.ndarray | None]:
        # Months have so many blocks that longer ones are worth their 0.1 % of the power.
        fit = fstatistic.demodulate(data, params, max(fstatistic.LONGEST_BLOCK, min(900, data.observation.span / 4096)))
        if not self.design.wanders:
            return fit, None
        edges, times, parts = self.design.edges, fit.sampled.times, fit.patterns * fit.values[..., None]
        antenna = fit.sums(_open(edges))[1].sum(0)
        (offsets,), _ = wandering.best_paths(parts[None], times, antenna[None], edges, self.design.stretch)
        return replace(fit, values=fit.values * fstatistic.phasor(-wandering.cycles(offsets, edges, times))), offsets


@dataclass(frozen=True)
class Inspector:
    data: Residual
    lines: Table | None  # listed
    veto: bool  # whether to test for others

    def look(self, params: Source, least: float) -> Look | None:
        """The peak near `params`, or None if less than `least` of its statistic is left."""
        data, edges, half_way = self.data, self.data.design.edges, self.data.option.half_way
        start = data.demodulated(data.clean.baseband, params)
        if start.two_f(edges) < least:
            return None
        case = data.design.space.case
        ranges = {**residuals.prior_ranges(case, params["freq"]), **case.orbit}
        fit = fitting.climb(start, params, ranges, edges)
        power = fit.two_f(edges) - 4 * (len(edges) - 1)
        if data.clean.baseband is not data.raw and power > MAY_BE_TURNED_DOWN * half_way:
            # A line leaks into the raw data far from itself. A wide track meets the lines themselves in either view.
            for view in (View.RAW, View.SPARED) if np.ptp(_seen(fit)) < NARROW_TRACK else (View.RAW,):
                if found := self._in_view(view, fit, ranges):
                    return found
        verdict = self._tested(fit)
        if not verdict.veto and power < NO_LINE_REACHES * half_way:
            verdict = self._through_lines(fit) or verdict
        kept = verdict if self.veto or verdict.veto == Veto.KNOWN_LINE else Verdict()
        return Look(fit, kept, View.CLEAN)

    def ambiguity(self, look: Look, others: PeakTable) -> float:
        """Hz to the farthest peak that explains the same signal nearly as well: a sideband, or one of the `others`."""
        fit, design = look.fit, self.data.design
        edges, freq = _open(design.edges), fit.params["freq"]
        least = fit.two_f(edges) * (1 - RIVAL[1]) - RIVAL[0]
        rivals = [fit.at(fit.params | {"freq": freq + cycles / SIDEREAL_DAY}) for cycles in SIDEBAND_CYCLES[1:]]
        offsets = [abs(each.params["freq"] - freq) for each in rivals if each.two_f(edges) > least]
        # The sidebands of less than a day lie within the peak itself.
        offsets *= design.stretch > SIDEREAL_DAY
        near = others[(others.statistic > least) & (np.abs(others.freq - freq) < 2 * MAX_DOPPLER * freq)]
        if design.broad_peaks and len(near):
            before = self.data.viewed(look.view, fit.params)
            after = replace(before, values=before.values - _fitted_signal(before, fit, design.edges))
            for row in range(len(near)):
                with_it, without = (
                    self.data.demodulated(each, near.source(row)).two_f(edges) for each in (before, after)
                )
                if with_it > least > 2 * (without - 4 * (len(edges) - 1)):
                    offsets.append(abs(near.freq[row] - freq))
        return max(offsets, default=0.0)

    def _in_view(self, view: View, clean: Demodulated, ranges: fitting.Ranges) -> Look | None:
        """The source as it is in this view, if it is louder there and still passes the tests."""
        data, edges = self.data.viewed(view, clean.params), self.data.design.edges
        fit = self.data.demodulated(data, clean.params)
        if fit.two_f(edges) < 1.01 * clean.two_f(edges):
            return None
        # Twice, since a very loud source shows the error of moving within blocks.
        first = fitting.climb(fit, fit.params, ranges, edges)
        fit = fitting.climb(self.data.demodulated(data, first.params), first.params, ranges, edges)
        verdict = self._tested(fit)
        if verdict.veto == Veto.KNOWN_LINE or (verdict.veto and self.veto):
            return None
        return Look(fit, verdict if self.veto else Verdict(), view)

    def _tested(self, fit: Demodulated) -> Verdict:
        design, found = self.data.design, as_finalist(fit, self.data.design.edges)
        if listed := self._on_listed_line(fit):
            return listed
        steady, alone = _steady_power(fit), found.two_f_each[0].sum(1)
        # A track that sweeps many blocks' bins meets any line only briefly, and the other tests judge that.
        steady *= np.ptp(_seen(fit)) * (fit.sampled.times[1] - fit.sampled.times[0]) < 1
        caution = Caution.LINE_LIKE if steady.max() > vetoes.LINE_LIKE * found.two_f.sum() else Caution.NONE
        guilty = steady > np.maximum(vetoes.STEADY_MARGIN[0] * alone + vetoes.STEADY_MARGIN[1], vetoes.STEADY_POWER)
        if guilty.any():
            return Verdict(Veto.STEADY_LINE, self._names(guilty))
        if peaks.disagreeing(found)[0]:
            return Verdict(Veto.DISAGREEMENT, peaks.loudest_detector(found, design)[0])
        if not _steady_in_time(fit, design.edges):
            return Verdict(Veto.POOR_FIT)
        return Verdict(caution=caution)

    def _on_listed_line(self, fit: Demodulated) -> Verdict | None:
        if self.lines is None:
            return None
        seen, power, edges = _seen(fit), fit.gain**2 / np.sum(fit.gain**2), self.data.design.edges
        near = (self.lines["low"] - SIDEBANDS <= seen.max()) & (self.lines["high"] + SIDEBANDS >= seen.min())
        leakage = 1 / (fit.sampled.times[1] - fit.sampled.times[0])
        for low, high, cause in zip(*(self.lines[key][near] for key in ("low", "high", "cause")), strict=True):
            clear = (seen < low - leakage) | (seen > high + leakage)
            left = power[clear].sum()
            if left < ON_A_LINE or fit.only(clear).two_f(edges) < ON_A_LINE * left * fit.two_f(edges):
                return Verdict(Veto.KNOWN_LINE, line_name(low, high, cause))
        return None

    def _through_lines(self, fit: Demodulated) -> Verdict | None:
        band, timeline = self.data.clean, self.data.design.timeline
        blocks = np.minimum(fit.sampled.times // timeline.block, timeline.count - 1)
        freq = _seen(fit).T
        gain, power = (band.gain_at(blocks, freq) / self.data.original.gain_at(blocks, freq)).T, fit.gain**2
        guilty = np.vecdot(gain, power) < TURNED_DOWN * power.sum(1)
        if np.vdot(gain, power) < TURNED_DOWN * power.sum():
            return Verdict(Veto.EXCESS_POWER, self._names(guilty))
        if np.ptp(freq) > NARROW_TRACK:
            return None
        # A line that wanders leaves parts of itself beside those turned down. A distant line's wings are even.
        edges, removed = bands.removed_power(band, timeline.block)
        distance = np.maximum(edges[:-1] - freq.max(), freq.min() - edges[1:])
        around = removed.sum(0)[distance < 5 * NARROW_TRACK]
        beside = removed.sum(0)[distance < NARROW_TRACK / 2] - (np.median(around) if len(around) else 0)
        return Verdict(Veto.POOR_FIT) if beside.sum() > BESIDE * fit.two_f() else None

    def _names(self, chosen: np.ndarray) -> str:
        return " and ".join(np.array(self.data.design.space.case.detectors)[chosen])


def as_finalist(fit: Demodulated, edges: np.ndarray) -> Finalists:
    amplitudes, antenna = fit.sums(_open(edges))
    return Finalists({key: np.array([value]) for key, value in fit.params.items()}, amplitudes[None], antenna[None])


def as_peak(look: Look, found: PeakTable, data: Residual) -> PeakTable:
    """The row that replaces the one `found`. P-values refer to the ladder's statistic, so that stays if it is near."""
    fit, verdict, design = look.fit, look.verdict, data.design
    blocks = np.minimum(fit.sampled.times // design.block, design.timeline.count - 1)
    gain = (data.clean if look.view == View.CLEAN else data.original).gain_at(blocks, _seen(fit).T).T
    sqrt_sn = data.original.sqrt_sn / np.average(gain, weights=fit.gain**2)
    row = PeakTable.of(as_finalist(fit, design.edges), design, found.cell, sqrt_sn)
    if abs(row.statistic[0] / found.statistic[0] - 1) < REFINING:
        row = row.replace(statistic=found.statistic)
    one = np.array([True])
    return row.replace(members=found.members).vetoed(one, verdict.veto, verdict.detail).cautioned(one, verdict.caution)


def listed_lines_under(design: CellDesign, params: Params, lines: Table) -> np.ndarray:
    """For each source, the name of a listed line that holds most of its track, or an empty text."""
    observation, names = design.space.case.observation, np.full(len(params["freq"]), "", object)
    times = np.linspace(0, observation.span, TRACK_SAMPLES)
    seen = tracks.detector_frequency(observation, params, times).reshape(len(names), -1)
    near = (lines["low"] - SIDEBANDS <= seen.max(initial=0)) & (lines["high"] + SIDEBANDS >= seen.min(initial=np.inf))
    for low, high, cause in zip(*(lines[key][near] for key in ("low", "high", "cause")), strict=True):
        inside = (low - SIDEBANDS <= seen) & (seen <= high + SIDEBANDS)
        names[inside.mean(1) > ON_A_LINE] = line_name(low, high, cause)
    return names


def _open(edges: np.ndarray) -> np.ndarray:
    """A last block's middle may lie past the end."""
    return np.append(edges[:-1], math.inf)


def _seen(fit: Demodulated) -> np.ndarray:
    """[detector, block]: the frequency at the detectors."""
    return source.frequency(fit.sampled, fit.params)[0]


def _steady_power(fit: Demodulated) -> np.ndarray:
    """[detector]: the power of the best sinusoid of constant frequency near the track, on the scale of 2F."""
    series = fit.values * fit.gain * fstatistic.phasor(fit.cycles)
    spectrum = scipy.fft.fft(series.astype(np.complex64), scipy.fft.next_fast_len(4 * series.shape[1]))
    return 2 * (np.abs(spectrum) ** 2).max(1) / np.maximum(np.sum(fit.gain**2, 1), 1e-30)


def _steady_in_time(fit: Demodulated, edges: np.ndarray) -> bool:
    """Whether one signal fits the data as well as a signal for each detector and part of the span does.

    Lines, and the side peaks of a source elsewhere, gather their power from the few days in which tracks cross.
    """
    power = np.cumsum(np.sum(fit.gain**2, 0))
    parts = np.append(0, fit.sampled.times[np.searchsorted(power, power[-1] * np.arange(1, PARTS) / PARTS)])
    chance, share = UNSTEADY
    if len(edges) - 1 >= PARTS:  # the stretches have their own amplitudes, so their excesses are compared
        found = as_finalist(fit, edges)
        excess, weight = found.two_f[0] - 4, np.trace(found.antenna[0].sum(0), axis1=1, axis2=2)
        loudest = np.argsort(-excess)[: len(excess) // PARTS]
        return bool(excess[loudest].sum() / excess[weight > 0].sum() < 0.6 + weight[loudest].sum() / weight.sum())
    each = as_finalist(fit, np.append(np.union1d(parts, edges[:-1]), edges[-1])).two_f_each
    joint = fit.two_f(_open(edges))
    return bool(each.sum() - joint < special.chdtri(4 * (np.count_nonzero(each) - 1), chance) + share * joint)


def _fitted_signal(data: Baseband, fit: Demodulated, edges: np.ndarray) -> np.ndarray:
    """complex64 [detector, sample]: the signal that fits best, with amplitudes of its own in each stretch."""
    silence = replace(data, values=np.zeros((1, data.values.shape[1]), np.complex64))
    if len(edges) == 2:
        return -silence.without(fit).values
    amplitudes, antenna = (each.sum(0) for each in fit.sums(_open(edges)))
    fitted = np.matvec(fstatistic.inverse(antenna), amplitudes).astype(np.complex64)
    samples = np.diff(np.rint(np.append(0, edges[1:]) / data.interval).astype(int))
    # Linear polarisations at psi = 0 and π/4 give the patterns a and b.
    a, b = (silence.with_signal(fit.params | {"h0": 2, "cosi": 0, "psi": psi, "phi0": 0}) for psi in (0, math.pi / 4))
    return a.values * fitted[:, 0].repeat(samples) + b.values * fitted[:, 1].repeat(samples)
