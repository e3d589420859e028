"""SFTs of any length to a whitened series or segments, coherently: back to a time series, and forward again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.signal import CZT

from raysearch import streams
from raysearch.cw import noise, series
from raysearch.cw.case import Case
from raysearch.cw.observation import Interval
from raysearch.data import floor, loud
from raysearch.data.dataset import NEARLY_RECTANGULAR, SftSet

LEAKAGE_BINS = 32  # of an SFT, kept on either side; they hold all but 0.3 % of a signal's power
NOISE_BINS = 512  # read on either side to estimate the noise, where the files have them
MAX_MARGIN = 2.0  # Hz; the limit of both for very short SFTs, since the floor is not smooth over more
LEAST_COVER = 0.05  # where the squared windows add up to less there is a gap, since undoing them would magnify errors
DEAF = 1e6  # times the noise power that a bin of zeros is taken to have, so that no signal counts as seen there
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


class WhitenedSeries(NamedTuple):
    """One detector's heterodyned band: noise of unit variance in either part, plus the signal whitened by `sn`."""

    values: np.ndarray  # complex64 [sample]; zero in gaps
    sn: np.ndarray  # [sample] single-sided noise density in strain² per Hz; infinite in gaps
    gain: np.ndarray  # [n], about 1: the factor of a signal at n even steps from one end of the band to the other


@dataclass(frozen=True)
class _Spectra:
    """One detector's whitened SFTs."""

    sfts: SftSet
    bins: range
    values: np.ndarray  # complex64 [sft, bin], of unit variance in either part
    sn: np.ndarray  # [sft] single-sided noise density, in UNIT² per Hz
    shape: np.ndarray  # [bin] its factor along frequency


def margin(sfts: SftSet, bins: int = NOISE_BINS) -> float:
    """Hz read beyond either end of a band."""
    return min(bins / sfts.duration, MAX_MARGIN)


def whiten(
    sets: Sequence[SftSet],
    case: Case,
    bins: range,
    rng: np.random.Generator,
    known_spectra: Mapping[str, np.ndarray] | None = None,
) -> Whitened:
    """`bins` of the case's segments, from the SFTs that start within it.

    Windows may reach past the band that the files have. There, `rng` supplies noise.
    """
    low, high = bins.start / case.segment_duration, bins.stop / case.segment_duration
    case, spectra, reference = _read_all(sets, case, low, high, known_spectra or {})
    whole = {name: _joined_for_segments(each, case, bins) for name, each in spectra.items()}
    values = np.zeros((case.segments, len(bins), len(case.detectors)), np.complex64)
    gain = np.ones(values.shape[1:], np.float32)
    lines: list[tuple[float, float, str]] = []
    for index, (name, present) in enumerate(zip(case.detectors, duty(case, 32), strict=True)):
        if not (own := spectra.get(name)):
            continue
        zones = loud.lines(whole[name], [each for other, each in whole.items() if other != name])
        lines += [(*zone, name) for zone in zones]
        segments = _to_segments(loud.clipped(whole[name], zones), case, bins)
        place = np.array(bins) / case.segment_duration * own.sfts.duration
        if (missing := (place < own.bins.start - 0.5) | (place > own.bins.stop - 0.5)).any():
            segments += missing * series.as_complex(noise.noise(case, rng, 1, len(bins))[0])[..., index]
        excess = floor.broad_excess(segments, present, 2 * case.bins, count_leakage=bool(zones))
        values[..., index] = segments / np.sqrt(excess)
        gain[:, index] = (np.interp(place, own.bins, own.shape) * excess) ** -0.5
    return Whitened(case, bins.start, values.view(np.float32), gain.repeat(2, 1), math.sqrt(reference) * UNIT, lines)


def whitened_series(
    sfts: SftSet,
    start: float,
    samples: int,
    interval: float,
    low: float,
    rng: np.random.Generator,
    known_spectrum: np.ndarray | None = None,
    signal_band: float = 0.0,
) -> WhitenedSeries | None:
    """The band from `low` to `low + 1 / interval` Hz at the times t = `start + j * interval`; None if it has no data.

    It is heterodyned by exp(-2πi low (t - start)). Where the files lack a frequency, `rng` supplies noise.
    Signals that sweep up to `signal_band` Hz in this time do not raise the noise estimate.
    """
    span, high = samples * interval, low + 1 / interval
    sfts = sfts.only((sfts.starts < start + span) & (sfts.starts + sfts.duration > start))
    beyond = margin(sfts, max(LEAKAGE_BINS + 1, NOISE_BINS - round(sfts.duration / interval / 2)))
    if not (spectra := _read(sfts, low, high, beyond, signal_band, known_spectrum)):
        return None
    extra = math.ceil(margin(sfts, LEAKAGE_BINS) * span)
    whole = _joined(spectra, start, span, scipy.fft.next_fast_len(samples + 2 * extra), low - extra / span)
    transform, freq = whole.values[extra : extra + samples], whole.freq[extra : extra + samples]

    sn = np.full(samples, np.inf)
    edges = np.ceil((_spans(spectra.sfts) - start) / interval - 1e-9).clip(0, samples).astype(int)
    for first, stop, own in zip(*edges.tolist(), spectra.sn * UNIT**2, strict=True):
        sn[first:stop] = own
    present, place = np.isfinite(sn), freq * sfts.duration
    if (missing := (place < spectra.bins.start - 0.5) | (place > spectra.bins.stop - 0.5)).any():
        filler = rng.standard_normal(2 * samples).view(complex) * present
        transform[missing] += scipy.fft.fft(filler, norm="ortho")[missing]
    values = scipy.fft.ifft(transform.astype(np.complex64), norm="ortho") * present
    steps = np.linspace(low, high, math.ceil(sfts.duration / interval) + 1) * sfts.duration
    return WhitenedSeries(values, sn, np.interp(steps, spectra.bins, spectra.shape) ** -0.5)


def weighted(sets: Sequence[SftSet], case: Case, low: float, high: float) -> Case:
    """The case with the gaps of the data, and the weights of their noise between `low` and `high` Hz."""
    return _read_all(sets, case, low, high, {})[0]


def echo_level(sets: Sequence[SftSet], case: Case, bins: range, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The share of a signal's power, between `low` and `high` Hz, that can reappear elsewhere among `bins`.

    The nearer it lies to the last SFT bin that was used, the less smoothly its SFTs join.
    """
    room = np.full(len(low), np.inf)  # in bins of an SFT
    for sfts in sets:
        first = max(sfts.band[0], bins.start / case.segment_duration - margin(sfts, LEAKAGE_BINS))
        last = min(sfts.band[1], bins.stop / case.segment_duration + margin(sfts, LEAKAGE_BINS))
        room = np.minimum(room, np.minimum(low - first, last - high) * sfts.duration)
    return (0.3 / np.maximum(room, 2)) ** 2  # about 1 / (π room)², the leakage that was cut off


def duty(case: Case, parts: int = 1) -> np.ndarray:
    """[detector, segment, part]: the share of each equal part of a segment that has data."""
    present = tuple(
        tuple((start, end, float(weight > 0)) for start, end, weight in rows) for rows in case.weights or ()
    )
    length = case.segment_duration / parts
    shares = replace(case.observation, weights=present or None).weight(np.arange(length / 2, case.span, length), length)
    return shares.reshape(-1, case.segments, parts)


def _read_all(
    sets: Sequence[SftSet], case: Case, low: float, high: float, known: Mapping[str, np.ndarray]
) -> tuple[Case, dict[str, _Spectra], float]:
    """The case with weights, the SFTs by detector, and the noise density that has weight 1."""
    found = [_read(sfts, low, high, margin(sfts), case.band / 2, known.get(sfts.detector)) for sfts in sets]
    spectra = {each.sfts.detector: each for each in found if each}
    seconds = sum(each.sfts.duration * len(each.sn) for each in spectra.values())
    reference = seconds / sum((each.sfts.duration / each.sn).sum() for each in spectra.values()) if spectra else 1
    weights = [_weights(spectra[name], case, reference) if name in spectra else [] for name in case.detectors]
    return case.replace(weights=[rows or [(0, case.span, 0)] for rows in weights]), spectra, reference


def _read(
    sfts: SftSet, low: float, high: float, beyond: float, signal_band: float, known: np.ndarray | None
) -> _Spectra | None:
    """The band, and `beyond` Hz on either side. None if the detector has no data here. An SFT of zeros is a gap."""
    bins = sfts.bins_within(low - beyond, high + beyond)
    values = sfts.load(bins)
    present = np.asarray(values.any(1))
    if not present.any():
        return None
    sfts, freq = sfts.only(present), np.array(bins) / sfts.duration
    expected = np.ones(len(bins)) if known is None else np.interp(freq, *known.T) / known[:, 1].min()
    values = values[present] * (1 / (UNIT * expected)).astype(np.float32)
    filled = values.any(0)
    level, shape = floor.estimate(floor.columns(values, filled), sfts.starts, sfts.duration, sfts.taper, signal_band)
    shape = np.interp(freq, freq[filled], shape)
    values *= np.outer(np.sqrt(2 / level), shape**-0.5).astype(np.float32)
    shape = shape * expected**2
    typical = np.median(np.interp(np.linspace(low, high, 101), freq, shape))
    if not filled.all():  # they get noise, like frequencies that the files lack
        rng = streams.generator(0, f"zeroed bins of {sfts.detector}", bins.start, int(sfts.starts[0]))
        values[:, ~filled] = rng.standard_normal((len(values), 2 * np.count_nonzero(~filled))).view(complex)
        shape[~filled] *= DEAF
    return _Spectra(sfts, bins, values, 2 * level / sfts.trust * typical / sfts.duration, shape / typical)


def _taper(sfts: SftSet, seconds: np.ndarray) -> np.ndarray:
    """The window at `seconds` after an SFT's start, and zero outside it."""
    from_edge = np.minimum(seconds, sfts.duration - 1e-6 - seconds) + 1e-7
    if sfts.taper <= NEARLY_RECTANGULAR:
        return (from_edge > 0).astype(float)
    return np.sin(np.pi / 2 * np.clip(from_edge / (sfts.taper * sfts.duration / 2), 0, 1)) ** 2


def _spans(sfts: SftSet) -> np.ndarray:
    """GPS [(start, end), sft]. Each holds until the middle of its overlap with the next, or until its window fades."""
    faded = 0.0
    if sfts.taper > NEARLY_RECTANGULAR:
        faded = sfts.taper * sfts.duration / math.pi * math.asin(LEAST_COVER**0.25)
    starts = sfts.starts + faded
    ends = starts + sfts.duration - 2 * faded
    middles = (ends[:-1] + starts[1:]) / 2
    starts[1:], ends[:-1] = np.maximum(starts[1:], middles), np.minimum(ends[:-1], middles)
    return np.array([starts, ends])


def _weights(spectra: _Spectra, case: Case, reference: float) -> list[Interval]:
    """Rows of (start, end, weight), in which neighbours of equal weight are joined."""
    edges = np.clip(_spans(spectra.sfts) - case.start, 0, case.span).round(3).tolist()
    rows: list[Interval] = []
    for start, end, weight in zip(*edges, np.sqrt(reference / spectra.sn), strict=True):
        weight = float(f"{weight:.3g}")
        if rows and rows[-1][1:] == (start, weight):
            rows[-1] = rows[-1][0], end, weight
        elif start < end:
            rows.append((start, end, weight))
    return rows


def _joined_for_segments(spectra: _Spectra, case: Case, bins: range) -> loud.Spectrum:
    extra = math.ceil(margin(spectra.sfts, LEAKAGE_BINS) * case.segment_duration)
    total = case.segments * scipy.fft.next_fast_len(len(bins) + 2 * extra)
    return _joined(spectra, case.start, case.span, total, (bins.start - extra) / case.segment_duration)


def _joined(spectra: _Spectra, start: float, span: float, total: int, heterodyne: float) -> loud.Spectrum:
    """All SFTs as one transform of `total` samples, from `heterodyne` Hz up.

    Overlapping SFTs are added and divided by their windows, which undoes both.
    """
    sfts, interval = spectra.sfts, span / total
    lowest = max(spectra.bins.start, math.ceil(heterodyne * sfts.duration))
    stop = max(lowest, min(spectra.bins.stop, math.ceil((heterodyne + 1 / interval) * sfts.duration)))
    series, cover = np.zeros(total, complex), np.zeros(total)
    if stop > lowest:
        values = spectra.values[:, lowest - spectra.bins.start : stop - spectra.bins.start]
        firsts, pieces, windows = _to_time(sfts, values, lowest, start, interval, heterodyne)
        for first, piece, window in zip(firsts.tolist(), pieces, windows, strict=True):
            inside = slice(max(0, -first), max(0, total - first))
            place = slice(max(0, first), max(0, first + len(piece)))
            series[place] += piece[inside]
            cover[place] += window[inside] ** 2
    series *= (cover >= LEAST_COVER) / np.maximum(cover, LEAST_COVER)
    band = lowest / sfts.duration, stop / sfts.duration
    transform = scipy.fft.fft(series, norm="ortho", overwrite_x=True)
    whole = loud.Spectrum(transform, heterodyne + np.arange(total) / span, band)
    return loud.without_clicks(whole, margin(sfts, LEAKAGE_BINS))


def _to_time(
    sfts: SftSet, values: np.ndarray, lowest: int, start: float, interval: float, heterodyne: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each SFT's Fourier series from bin `lowest`, at the times `start + j * interval` that fall within it.

    Returns each one's first j, the series [sft, sample] times its window once more, and the window [sft, sample].
    """
    starts, bins = sfts.starts - start, np.arange(values.shape[1])
    firsts = np.ceil(starts / interval - 1e-9).astype(int)
    delays = firsts * interval - starts  # s from each SFT's start to its first sample
    steps = interval * np.arange(math.ceil(sfts.duration / interval) + 1)
    angles = np.outer(2 * np.pi * delays / sfts.duration, bins).astype(np.float32)  # under 2π, so float32 will do
    transform = CZT(len(bins), len(steps), np.exp(2j * np.pi * interval / sfts.duration))
    pieces = transform(values * (np.cos(angles) + 1j * np.sin(angles)))

    offset = lowest / sfts.duration - heterodyne  # Hz
    mean_square = 1 - 5 / 8 * sfts.taper if sfts.taper > NEARLY_RECTANGULAR else 1  # of a Tukey window
    pieces *= np.exp(2j * np.pi * (offset * delays - heterodyne * starts % 1))[:, None]
    pieces *= np.exp(2j * np.pi * offset * steps) * math.sqrt(mean_square * interval / sfts.duration)
    windows = _taper(sfts, delays[:, None] + steps)
    return firsts, pieces * windows, windows


def _to_segments(whole: loud.Spectrum, case: Case, bins: range) -> np.ndarray:
    """complex [segment, bin]."""
    segments = scipy.fft.fft(scipy.fft.ifft(whole.values, norm="ortho").reshape(case.segments, -1), norm="ortho")
    return segments[:, bins.start - round(whole.freq[0] * case.segment_duration) :][:, : len(bins)]
