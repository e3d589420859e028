"""SFTs of any length to whitened segments, coherently: back to a time series, and forward again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy.signal import CZT

from raysearch.cw import noise, series
from raysearch.cw.case import Case
from raysearch.cw.observation import Stretch
from raysearch.data import floor, loud
from raysearch.data.dataset import NEARLY_RECTANGULAR, Channel

LEAKAGE_BINS = 32  # of an SFT, kept on either side; they hold all but 0.3 % of a signal's power
NOISE_BINS = 512  # read on either side to estimate the noise, where the files have them
MAX_MARGIN = 2.0  # Hz; the limit of both, for very short SFTs
LEAST_COVER = 0.05  # where the squared windows add up to less, there is a gap
UNIT = 1e-23  # of strain; squares of less underflow in float32


@dataclass(frozen=True)
class Whitened:
    """A band of data, `mask(t) * unit noise + weight(t) * gain * signal`."""

    case: Case  # with the data's weights
    first_bin: int
    values: np.ndarray  # float32 [segment, bin, channel]
    gain: np.ndarray  # float32 [bin, channel], about 1: by how much the noise there is below the reference
    sqrt_sn: float  # the reference: strain per root Hz, the harmonic mean in power over all data
    lines: list[tuple[float, float, str]]  # low and high (Hz) and detector, around very loud ones that were clipped

    def window(self, first_bin: int, bins: int) -> np.ndarray:
        return self.values[:, first_bin - self.first_bin :][:, :bins]


@dataclass(frozen=True)
class _Spectra:
    """One detector's whitened SFTs."""

    channel: Channel
    bins: range
    values: np.ndarray  # complex [sft, bin], of unit variance in either part
    sn: np.ndarray  # [sft] single-sided noise density, in UNIT² per Hz
    shape: np.ndarray  # [bin] its factor along frequency


def margin(channel: Channel, bins: int = NOISE_BINS) -> float:
    """Hz read beyond either end of a band."""
    return min(bins / channel.duration, MAX_MARGIN)


def whiten(
    channels: Sequence[Channel],
    case: Case,
    bins: range,
    rng: np.random.Generator,
    known_spectra: Mapping[str, np.ndarray] | None = None,
) -> Whitened:
    """`bins` of the case's segments, from the SFTs that start within it.

    Windows may reach past the band that the files have. There, `rng` supplies noise.
    """
    low, high = bins.start / case.segment_duration, bins.stop / case.segment_duration
    case, spectra, reference = _read_all(channels, case, low, high, known_spectra or {})
    whole = {name: _joined(each, case, bins) for name, each in spectra.items()}
    values = np.zeros((case.segments, len(bins), len(case.detectors)), np.complex64)
    gain = np.ones(values.shape[1:], np.float32)
    lines: list[tuple[float, float, str]] = []
    for index, (name, present) in enumerate(zip(case.detectors, duty(case, 32), strict=True)):
        if not (own := spectra.get(name)):
            continue
        zones = loud.lines(whole[name], [each for other, each in whole.items() if other != name])
        lines += [(*zone, name) for zone in zones]
        segments = _to_segments(loud.clipped(whole[name], zones), case, bins)
        place = np.array(bins) / case.segment_duration * own.channel.duration
        if (missing := (place < own.bins.start - 0.5) | (place > own.bins.stop - 0.5)).any():
            segments += missing * series.as_complex(noise.noise(case, rng, 1, len(bins))[0])[..., index]
        excess = floor.broad_excess(segments, present, 2 * case.bins, count_leakage=bool(zones))
        values[..., index] = segments / np.sqrt(excess)
        gain[:, index] = (np.interp(place, own.bins, own.shape) * excess) ** -0.5
    return Whitened(case, bins.start, values.view(np.float32), gain.repeat(2, 1), math.sqrt(reference) * UNIT, lines)


def weighted(channels: Sequence[Channel], case: Case, low: float, high: float) -> Case:
    """The case with the gaps of the data, and the weights of their noise between `low` and `high` Hz."""
    return _read_all(channels, case, low, high, {})[0]


def echo_level(channels: Sequence[Channel], case: Case, bins: range, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The share of a signal's power, between `low` and `high` Hz, that can reappear elsewhere among `bins`.

    The nearer it lies to the last SFT bin that was used, the less smoothly its SFTs join.
    """
    room = np.full(len(low), np.inf)  # in bins of an SFT
    for channel in channels:
        first = max(channel.band[0], bins.start / case.segment_duration - margin(channel, LEAKAGE_BINS))
        last = min(channel.band[1], bins.stop / case.segment_duration + margin(channel, LEAKAGE_BINS))
        room = np.minimum(room, np.minimum(low - first, last - high) * channel.duration)
    return (0.3 / np.maximum(room, 2)) ** 2


def duty(case: Case, parts: int = 1) -> np.ndarray:
    """[detector, segment, part]: the share of each equal part of a segment that has data."""
    present = tuple(
        tuple((start, end, float(weight > 0)) for start, end, weight in rows) for rows in case.weights or ()
    )
    length = case.segment_duration / parts
    shares = replace(case.observation, weights=present or None).weight(np.arange(length / 2, case.span, length), length)
    return shares.reshape(-1, case.segments, parts)


def _read_all(
    channels: Sequence[Channel], case: Case, low: float, high: float, known: Mapping[str, np.ndarray]
) -> tuple[Case, dict[str, _Spectra], float]:
    """The case with weights, the SFTs by detector, and the noise density that has weight 1."""
    found = [_read(channel, case, low, high, known.get(channel.detector)) for channel in channels]
    spectra = {each.channel.detector: each for each in found if each}
    seconds = sum(each.channel.duration * len(each.sn) for each in spectra.values())
    reference = seconds / sum((each.channel.duration / each.sn).sum() for each in spectra.values()) if spectra else 1
    weights = [_weights(spectra[name], case, reference) if name in spectra else [] for name in case.detectors]
    return case.replace(weights=[rows or [(0, case.span, 0)] for rows in weights]), spectra, reference


def _read(channel: Channel, case: Case, low: float, high: float, known: np.ndarray | None) -> _Spectra | None:
    """None if the detector has no data here. An SFT of zeros is a gap."""
    bins = channel.bins_within(low - margin(channel), high + margin(channel))
    values = channel.load(bins).astype(complex) / UNIT
    present = values.any(1)
    if not present.any():
        return None
    channel, values, freq = channel.only(present), values[present], np.array(bins) / channel.duration
    expected = np.ones(len(bins)) if known is None else np.interp(freq, *known.T) / known[:, 1].min()
    values /= expected
    level, shape = floor.estimate(values, channel.starts, channel.duration, channel.taper, case.band / 2)
    values *= np.sqrt(2 / level)[:, None] / np.sqrt(shape)
    shape = shape * expected**2
    typical = np.median(np.interp(np.linspace(low, high, 101), freq, shape))
    return _Spectra(channel, bins, values, 2 * level * typical / channel.duration, shape / typical)


def _taper(channel: Channel, seconds: np.ndarray) -> np.ndarray:
    """The window at `seconds` after an SFT's start, and zero outside it."""
    from_edge = np.minimum(seconds, channel.duration - 1e-6 - seconds) + 1e-7
    if channel.taper <= NEARLY_RECTANGULAR:
        return (from_edge > 0).astype(float)
    return np.sin(np.pi / 2 * np.clip(from_edge / (channel.taper * channel.duration / 2), 0, 1)) ** 2


def _weights(spectra: _Spectra, case: Case, reference: float) -> list[Stretch]:
    """Each SFT's weight holds until the middle of its overlap with the next, or until its window fades."""
    channel = spectra.channel
    faded = 0.0
    if channel.taper > NEARLY_RECTANGULAR:
        faded = channel.taper * channel.duration / math.pi * math.asin(LEAST_COVER**0.25)
    starts = channel.starts - case.start + faded
    ends = starts + channel.duration - 2 * faded
    middles = (ends[:-1] + starts[1:]) / 2
    starts[1:], ends[:-1] = np.maximum(starts[1:], middles), np.minimum(ends[:-1], middles)
    edges = np.clip([starts, ends], 0, case.span).round(3).tolist()
    rows: list[Stretch] = []
    for start, end, weight in zip(*edges, np.sqrt(reference / spectra.sn), strict=True):
        weight = float(f"{weight:.3g}")
        if rows and rows[-1][1:] == (start, weight):
            rows[-1] = rows[-1][0], end, weight
        elif start < end:
            rows.append((start, end, weight))
    return rows


def _joined(spectra: _Spectra, case: Case, bins: range) -> loud.Spectrum:
    """All SFTs as one transform. Overlapping SFTs are added and divided by their windows, which undoes both."""

    channel, extra = spectra.channel, math.ceil(margin(spectra.channel, LEAKAGE_BINS) * case.segment_duration)
    width = scipy.fft.next_fast_len(len(bins) + 2 * extra)
    heterodyne, interval = (bins.start - extra) / case.segment_duration, case.segment_duration / width
    lowest = max(spectra.bins.start, math.ceil(heterodyne * channel.duration))
    stop = min(spectra.bins.stop, math.ceil((heterodyne + 1 / interval) * channel.duration))
    values = spectra.values[:, lowest - spectra.bins.start : stop - spectra.bins.start]

    # Each SFT's Fourier series, summed at the common sample times that fall within it.
    starts, samples = channel.starts - case.start, math.ceil(channel.duration / interval) + 1
    places = np.ceil(starts / interval - 1e-9).astype(int)[:, None] + np.arange(samples)
    seconds = places * interval - starts[:, None]
    shifted = values * np.exp(2j * np.pi * seconds[:, :1] * np.arange(stop - lowest) / channel.duration)
    pieces = CZT(stop - lowest, samples, np.exp(2j * np.pi * interval / channel.duration))(shifted)
    cycles = (lowest / channel.duration - heterodyne) * seconds - (heterodyne * starts % 1)[:, None]
    window = _taper(channel, seconds)
    mean_square = 1 - 5 / 8 * channel.taper if channel.taper > NEARLY_RECTANGULAR else 1
    pieces *= window * np.exp(2j * np.pi * cycles) * math.sqrt(mean_square * interval / channel.duration)

    total = case.segments * width
    inside = (places >= 0) & (places < total)
    real, imaginary, cover = (
        np.bincount(places[inside], part[inside], total) for part in (pieces.real, pieces.imag, window**2)
    )
    joined = (real + 1j * imaginary) * (cover >= LEAST_COVER) / np.maximum(cover, LEAST_COVER)
    band = lowest / channel.duration, stop / channel.duration
    whole = loud.Spectrum(scipy.fft.fft(joined, norm="ortho"), heterodyne + np.arange(total) / case.span, band)
    return loud.without_clicks(whole, margin(channel, LEAKAGE_BINS))


def _to_segments(whole: loud.Spectrum, case: Case, bins: range) -> np.ndarray:
    """complex [segment, bin]."""
    segments = scipy.fft.fft(scipy.fft.ifft(whole.values, norm="ortho").reshape(case.segments, -1), norm="ortho")
    return segments[:, bins.start - round(whole.freq[0] * case.segment_duration) :][:, : len(bins)]
