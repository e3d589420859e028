"""A region's data: read from the SFTs a few days at a time, and cleared of lines.

Each chunk of days holds only the band in which the region's sources then lie. Its samples are not mixed down, so a
frequency stands for all that differ from it by the sampling rate, and the chunks join into one series. Where even
that band is too wide, the series keeps only what lies round the sources' middle track, from block to block.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import ndimage, special

from raysearch import streams
from raysearch.cw import fstatistic
from raysearch.cw.constants import DAY
from raysearch.cw.fstatistic import Baseband
from raysearch.cw.source import Params
from raysearch.data import conversion
from raysearch.data.dataset import SftSet
from raysearch.search.semicoherent.timeline import Timeline

CHUNK = 8 * DAY  # over which a line's spectrum is averaged; a source moves through many of its bins meanwhile
WINDOW_MARGIN = (0.04, 12.0)  # on either side: a share of their spread, and bins of a block for a signal's leakage
FOLLOWING_MARGIN = 2.0  # bins in place of those 12, round a track: the filter acts on the series, which has no leakage
SAMPLED_BLOCKS = 2000  # in which the spread round a track is taken
LINE_WIDTHS = 4 ** np.arange(7)  # bins of a chunk's spectrum over which an excess is sought
LINE_CHANCE = 1e-6  # that noise is taken for a line, in one such width
KEPT_WIDTH = 1025  # bins; within so many, a line or a loud signal keeps its shape at the allowed power
WINGS = 0.01  # of the power in its loudest bin, below which a line is taken to end
FLOOR_ERROR = 0.04  # an excess below this is the noise estimate's own


class Chunks(NamedTuple):
    """Which frequencies each chunk holds."""

    firsts: np.ndarray  # [chunk + 1] blocks
    lows: np.ndarray  # [chunk] Hz, whole cycles a block
    length: int  # samples a block; even
    track: np.ndarray | None = None  # [block, detector] Hz. If given, only the `length` samples round it are kept
    factor: int = 1  # times `length` samples a block are then read, from `lows` up


@dataclass(frozen=True)
class RegionData:
    baseband: Baseband
    windows: Chunks
    sqrt_sn: float  # strain per root Hz that has weight 1: the harmonic mean in power
    gain: np.ndarray  # [detector, chunk, step], about 1: a signal's factor at even steps of frequency modulo the rate
    removed: np.ndarray | None = None  # likewise: the power that lines had there, on the scale of 2F

    def gain_at(self, blocks: np.ndarray, freq: np.ndarray) -> np.ndarray:
        """For `freq` [n, detector] in Hz during `blocks` [n]."""
        chunk = np.searchsorted(self.windows.firsts[1:-1], blocks, "right")[:, None]
        step = (freq * self.baseband.interval % 1 * self.gain.shape[2]).astype(int) % self.gain.shape[2]
        return self.gain[np.arange(len(self.gain)), chunk, step]


def chunk_firsts(timeline: Timeline) -> np.ndarray:
    return np.linspace(0, timeline.count, max(1, round(timeline.count * timeline.block / CHUNK)) + 1).astype(int)


def extremes(timeline: Timeline, sources: Params) -> tuple[np.ndarray, np.ndarray]:
    """[chunk] each: Hz below and above all at which the detectors see `sources`, or any between them."""
    points = timeline.basis.coordinates(sources).T
    ends = []
    for first, stop in itertools.pairwise(chunk_firsts(timeline).tolist()):
        seen = timeline.slope[first:stop].reshape(-1, len(points)) @ points
        ends.append((seen.min(), seen.max()))
    lows, highs = np.array(ends).T
    margin = WINDOW_MARGIN[0] * (highs - lows) + WINDOW_MARGIN[1] / timeline.block
    return lows - margin, highs + margin


def windows_for(timeline: Timeline, sources: Params, reach: float) -> Chunks:
    """For `sources`, and those like them up to `reach` Hz away."""
    lows, highs = extremes(timeline, sources)
    length = 2 * scipy.fft.next_fast_len(math.ceil(((highs - lows).max() / 2 + reach) * timeline.block + 1))
    first_bins = np.rint((lows + highs) / 2 * timeline.block - length / 2).clip(0)
    return Chunks(chunk_firsts(timeline), first_bins / timeline.block, length)


def spread(timeline: Timeline, sources: Params) -> float:
    """The Hz that hold all `sources` at any one time, round their middle track."""
    points = timeline.basis.coordinates(sources)
    blocks = streams.generator(0, "semicoherent spread").integers(timeline.count, size=SAMPLED_BLOCKS)
    farthest = np.abs(timeline.slope[blocks, 0] @ (points - _middle(points)).T).max()
    return float(2 * farthest * (1 + 2 * WINDOW_MARGIN[0]) + 2 * FOLLOWING_MARGIN / timeline.block)


def windows_following(timeline: Timeline, sources: Params, reach: float) -> Chunks:
    """As `windows_for`, but they move with the sources."""
    length = 2 * math.ceil((spread(timeline, sources) / 2 + reach) * timeline.block)
    firsts, track = chunk_firsts(timeline), timeline.slope @ _middle(timeline.basis.coordinates(sources))
    lows, highs = np.minimum.reduceat(track.min(1), firsts[:-1]), np.maximum.reduceat(track.max(1), firsts[:-1])
    factor = math.ceil(((highs - lows).max() * timeline.block + 2 * WINDOW_MARGIN[1]) / length) + 1
    first_bins = np.rint((lows + highs) / 2 * timeline.block - factor * length / 2).clip(0)
    return Chunks(firsts, first_bins / timeline.block, length, track, factor)


def _middle(points: np.ndarray) -> np.ndarray:
    return (points.min(0) + points.max(0)) / 2


def read(
    sets: Sequence[SftSet],
    timeline: Timeline,
    windows: Chunks,
    known_spectra: Mapping[str, np.ndarray],
    signal_band: float,
    rng: np.random.Generator,
) -> RegionData:
    """The whitened data. `rng` supplies noise where the files end; a signal sweeps `signal_band` Hz in a chunk."""
    observation, length = timeline.basis.observation, windows.length
    interval, steps = timeline.block / length, np.arange(length) / length
    values = np.zeros((len(sets), timeline.count, length), np.complex64)
    inverse_sn = np.zeros(values.shape, np.float32)  # in 1 / UNIT²
    gain = np.ones((len(sets), len(windows.lows), length), np.float32)
    for (detector, sfts), (chunk, low) in itertools.product(enumerate(sets), enumerate(windows.lows.tolist())):
        first, stop = windows.firsts[chunk : chunk + 2].tolist()
        start, known = observation.start + first * timeline.block, known_spectra.get(sfts.detector)
        samples = (stop - first) * length * windows.factor
        found = conversion.whitened_series(
            sfts, start, samples, interval / windows.factor, low, rng, known, signal_band
        )
        if found and windows.track is not None:
            found = _round_track(found, windows.track[first:stop, detector] - low, interval, windows.factor)
        if found:
            first_bin = round(low * timeline.block)
            carrier = np.exp(2j * np.pi * (first_bin % length) * steps).astype(np.complex64)
            values[detector, first:stop] = found.values.reshape(-1, length) * carrier
            inverse_sn[detector, first:stop] = (conversion.UNIT**2 / found.sn).reshape(-1, length)
            gain[detector, chunk] = np.roll(np.interp(steps, np.linspace(0, 1, len(found.gain)), found.gain), first_bin)
    mean = float(inverse_sn.sum(dtype=float)) / max(int(np.count_nonzero(inverse_sn)), 1) or math.nan
    weight = np.sqrt(inverse_sn / np.float32(mean if mean > 0 else 1)).reshape(len(sets), -1)
    baseband = Baseband(observation, values.reshape(len(sets), -1), interval, 0.0, weight)
    return RegionData(baseband, windows, conversion.UNIT / math.sqrt(mean), gain)


def _round_track(
    wide: conversion.WhitenedSeries, track: np.ndarray, interval: float, factor: int
) -> conversion.WhitenedSeries:
    """Samples `interval` s apart, which is every `factor`-th, of the band that moves with `track` [block] Hz."""
    count, blocks = len(wide.values) // factor, np.arange(len(wide.values)) * len(track) / len(wide.values)
    freq = np.interp(blocks, np.arange(len(track)) + 0.5, track)
    carrier = fstatistic.phasor(np.cumsum(freq) * interval / factor)
    spectrum = scipy.fft.fft(wide.values * carrier.conj(), norm="ortho")
    values = scipy.fft.ifft(np.append(spectrum[: count // 2], spectrum[-(count // 2) :]), norm="ortho")
    gain = np.interp(freq[::factor] * interval / factor, np.linspace(0, 1, len(wide.gain)), wide.gain)
    sn = wide.sn[::factor] / gain**2
    return conversion.WhitenedSeries(values * carrier[::factor] * np.isfinite(sn), sn, np.ones(2))


def simulated(timeline: Timeline, length: int, rng: np.random.Generator) -> Baseband:
    """Gaussian noise with the data's gaps, and `length` samples a block."""
    observation, interval = timeline.basis.observation, timeline.block / length
    present = np.ascontiguousarray(np.arange(length) < timeline.duty.T[..., None] * length).reshape(
        len(observation.detectors), -1
    )
    values = streams.normal(rng, (*present.shape, 2)).view(np.complex64)[..., 0]
    return Baseband(observation, values * present, interval, 0.0, present.astype(np.float32))


def without_lines(band: RegionData, allowed: float, spared: tuple[float, float] | None = None) -> RegionData:
    """The band with every excess in a detector's own frame turned down to the level of noise.

    A source drifts through the bins and a line does not, so a track that crosses a line loses only that part. What a
    source of rho² `allowed` could cause is left alone, and a louder one keeps that much. So are the Hz `spared`.
    """
    data, length = band.baseband, band.windows.length
    assert data.weight is not None
    removed = np.zeros(band.gain.shape)
    values, gain, total = data.values, band.gain.copy(), float(np.sum(data.weight**2, dtype=float))
    for detector, (chunk, ends) in itertools.product(
        range(len(values)), enumerate(itertools.pairwise(band.windows.firsts))
    ):
        part = detector, slice(ends[0] * length, ends[1] * length)
        present = data.weight[part] > 0
        if not present.any():
            continue
        spectrum, duty = scipy.fft.fft(data.values[part], norm="ortho"), float(present.mean())
        share = float(np.sum(data.weight[part] ** 2, dtype=float)) / total
        power = np.abs(spectrum).astype(float) ** 2
        factor = _line_factor(power / (2 * duty), duty, allowed * share / (2 * duty))
        if factor is not None:
            if spared:
                low, high = np.rint(np.multiply(spared, data.interval * len(factor))).astype(int)
                factor[np.arange(low, high + 1) % len(factor)] = 1
            values = values.copy() if values is data.values else values
            values[part] = scipy.fft.ifft(spectrum * factor.astype(np.float32), norm="ortho") * present
            gain[detector, chunk] *= factor.reshape(length, -1).mean(1)
            removed[detector, chunk] = (power * (1 - factor**2)).reshape(length, -1).sum(1)
    if values is data.values:
        return band
    return replace(band, baseband=replace(data, values=values), gain=gain, removed=removed)


def removed_power(band: RegionData, block: float) -> tuple[np.ndarray, np.ndarray]:
    """The edges [bin + 1] in Hz of a block's bins, and the power [detector, bin] that `without_lines` took."""
    firsts, length = np.rint(band.windows.lows * block).astype(int), band.windows.length
    power = np.zeros((len(band.gain), np.ptp(firsts) + length))
    for chunk, first in enumerate(firsts):
        if band.removed is not None and band.windows.track is None:  # else they are known only modulo the rate
            power[:, first - firsts.min() :][:, :length] += np.roll(band.removed[:, chunk], -first, 1)
    return (firsts.min() + np.arange(power.shape[1] + 1)) / block, power


def lines_in(band: RegionData, block: float) -> dict[str, np.ndarray]:
    """What was turned down: each run of frequencies from `low` to `high` Hz, with its `power` and its `detector`."""
    found, (edges, removed) = [], removed_power(band, block)
    for detector, power in enumerate(removed):
        # A loud line's wings would join it to its neighbours.
        for (run,) in ndimage.find_objects(ndimage.label(power > WINGS * ndimage.maximum_filter1d(power, 33))[0]):
            found.append((edges[run.start], edges[run.stop], power[run].sum(), detector))
    return dict(zip(("low", "high", "power", "detector"), np.reshape(found, (-1, 4)).T, strict=True))


def _line_factor(power: np.ndarray, duty: float, allowed: float) -> np.ndarray | None:
    """The amplitude factor for each bin of `power`, whose mean is 1 in noise; None if no excess passes `allowed`."""
    squared = None
    for width in LINE_WIDTHS[len(power) >= 4 * LINE_WIDTHS].tolist():
        independent = max(1, width * duty)  # gaps tie neighbouring bins together
        noise = special.gammainccinv(independent, LINE_CHANCE) / independent + FLOOR_ERROR
        mean = ndimage.uniform_filter1d(power if squared is None else power * squared, width, mode="wrap")
        if (loud := mean > noise + allowed / width).any():
            squared = np.ones(len(power)) if squared is None else squared
            squared[loud] *= (1 + allowed / width) / mean[loud]
    if squared is None:
        return None
    width = min(KEPT_WIDTH, len(power))
    excess = width * ndimage.uniform_filter1d(power * (1 - squared), width, mode="wrap")
    return np.sqrt(np.maximum(squared, allowed / np.maximum(excess, allowed) * (excess > allowed)))
