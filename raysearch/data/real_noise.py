"""A user's own data as the noise of a case, split by frequency into training, validation and test."""

import functools
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.fft
from scipy import ndimage

from raysearch import fingerprints, streams
from raysearch.cw import series
from raysearch.cw.case import Case
from raysearch.data import conversion, dataset, inputs, screening, zones
from raysearch.data.settings import DataSettings
from raysearch.errors import InputError
from raysearch.formats.lines import read_lines

MOST_PIECES = 8  # that random draws keep in memory: 14 MB each for ten days of two detectors
LINE_CHANCE = 0.01  # that the noise of a zone is taken for a line
LINE_BINS = 4  # within which peaks are one line
ONE_SIDED = 3.0  # times the power in any other detector; a signal is about equally loud in all


def fingerprint(sft_sets: Sequence[dataset.SftSet], lines: Sequence[str]) -> str:
    return fingerprints.of([dataset.fingerprint(sft_sets), _listed(lines).tolist()])


@functools.lru_cache(maxsize=4)
def of(case: Case) -> RealNoise:
    """The noise of the case's files. A process opens them once, for windows of any width."""
    assert case.noise and case.noise.files
    files = case.noise.files
    same = {"name": "data", "freq": files.band, "depth": 1, "window_band": files.zone_band, "noise": {"files": files}}
    return _opened(case.replace(**same))


@functools.lru_cache(maxsize=1)
def _opened(case: Case) -> RealNoise:
    return RealNoise(case)


class RealNoise:
    """Whitened zones, float32 [zone, segment, bin, channel], read a piece at a time."""

    def __init__(self, case: Case) -> None:
        assert case.noise and case.noise.files
        self.case, self.files, self.zones = case, case.noise.files, zones.Zones(case)
        self._scratch = tempfile.TemporaryDirectory(prefix="raysearch-")
        settings = DataSettings.parse(self.files.model_dump(exclude={"zone_band", "fingerprint"}))
        self._sets = inputs.open_sfts(settings, Path(self._scratch.name))
        if fingerprint(self._sets, self.files.lines) != self.files.fingerprint:
            names = ", ".join(self.files.sfts[:3] + self.files.lines)
            raise InputError(f"the noise of this case came from other data than {names} now hold")
        self._piece = functools.lru_cache(2)(self._read)
        self._sample = functools.cache(self._read_sample)

    def window(self, part: str, index: int, bins: int) -> np.ndarray:
        """One of the part's windows of `bins`, as it was recorded; they rise in frequency."""
        zone, within = divmod(index, self.zones.bins // bins)
        piece, row = divmod(int(self.zones.of(part)[zone]), self.zones.per_piece)
        return self._piece(piece)[row][:, within * bins :][:, :bins]

    def scrambled(self, part: str, rng: np.random.Generator, bins: int, on_line: bool) -> np.ndarray:
        """`bins` of the part at random, in which no signal of the data survives. With `on_line`, they hold a line.

        Each detector comes from another frequency, with a random phase, and mirrored in frequency, which turns a
        signal's track upside down. Lines, gaps and the floor remain.
        """
        values, lines = self._sample(part)
        detectors = values.shape[-1]
        rows = rng.integers(len(values), size=(detectors,))
        starts = rng.integers(self.zones.bins - bins + 1, size=(detectors,))
        if on_line and len(lines):
            row, place, detector = lines[rng.integers(len(lines))]
            rows[detector], starts[detector] = row, np.clip(place - rng.integers(bins), 0, self.zones.bins - bins)
        crops = [values[rows[each], :, starts[each] : starts[each] + bins, each] for each in range(detectors)]
        phases = np.exp(1j * rng.uniform(0, math.tau, detectors)).astype(np.complex64)
        mirrored = [crop[:, ::-1].conj() * phase for crop, phase in zip(crops, phases, strict=True)]
        return np.stack(mirrored, -1).view(np.float32)

    def lines_per_hz(self) -> float:
        """In each detector, as found and listed in the training part."""
        values, lines = self._sample("train")
        return len(lines) / (values.shape[-1] * len(values) * self.zones.band)

    def _read_sample(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        """Complex [zone, segment, bin, detector] from all over the band, and their lines [n, (zone, bin, detector)]."""
        own, per_piece = self.zones.of(part), self.zones.per_piece
        pieces = np.unique(own // per_piece)
        own = own[np.isin(own // per_piece, pieces[:: math.ceil(len(pieces) / MOST_PIECES)])]
        whitened = np.stack([self._piece(zone // per_piece)[zone % per_piece] for zone in own.tolist()])
        is_line = np.stack([_one_sided_peaks(zone) for zone in whitened])
        listed = np.rint(_listed(self.files.lines).mean(1) * self.case.segment_duration).astype(int)
        places = listed - self.zones.first_bin(own)[:, None]
        rows, which = np.nonzero((places >= 0) & (places < self.zones.bins))
        is_line[rows, places[rows, which]] = True
        return series.as_complex(whitened), np.argwhere(is_line)

    def _read(self, piece: int) -> np.ndarray:
        case, first = self.case, piece * self.zones.per_piece
        count = min(self.zones.per_piece, self.zones.count - first)
        bins = range(self.zones.first_bin(first), self.zones.first_bin(first + count))
        low, high = bins.start / case.segment_duration, bins.stop / case.segment_duration
        sets = screening.for_reading(self._sets, low, high)
        values = conversion.whiten(sets, case, bins, streams.generator(0, "beyond the files", piece)).values
        return np.stack(np.split(values, count, axis=1))


def _listed(paths: Sequence[str]) -> np.ndarray:
    """[line, (low, high)] in Hz."""
    tables = map(read_lines, paths)
    return np.concatenate([np.empty((0, 2)), *(np.column_stack([each["low"], each["high"]]) for each in tables)])


def _one_sided_peaks(zone: np.ndarray) -> np.ndarray:
    """bool [bin, detector]: where one of several detectors has a sinusoid. With one detector, it might be a signal."""
    segments, bins, _ = zone.shape
    power = np.abs(scipy.fft.fft(series.to_series(zone))) ** 2
    power *= 2 * math.log(2) / np.maximum(np.median(power, axis=1, keepdims=True), 1e-30)  # to the scale of 2F
    power = power.reshape(-1, bins, segments).max(2).T
    nearby = ndimage.maximum_filter1d(power, 2 * LINE_BINS + 1, axis=0)
    second = np.sort(nearby, axis=1)[:, -2:-1] if power.shape[1] > 1 else np.inf
    return (power == nearby) & (power > np.maximum(2 * math.log(zone.size / LINE_CHANCE), ONE_SIDED * second))
