"""Users' SFT files, sorted by detector and checked against each other."""

import glob
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raysearch import parallel
from raysearch.errors import InputError
from raysearch.formats import sfts
from raysearch.formats.sfts import SftFile

DETECTORS = ("H1", "L1", "V1")
NEARLY_RECTANGULAR = 0.02  # a Tukey parameter up to which the taper is ignored
SAME_TIME = 1e-3  # s
_VALUES_AT_ONCE = 2**22


@dataclass(frozen=True)
class Channel:
    """One detector's SFTs. Several files may each hold a part of an SFT's band."""

    detector: str
    duration: float  # s
    taper: float  # the window's Tukey parameter
    starts: np.ndarray  # [sft] GPS s, rising
    bins: range  # that every SFT has
    files: tuple[SftFile, ...]

    @property
    def band(self) -> tuple[float, float]:
        return self.bins.start / self.duration, self.bins.stop / self.duration

    def bins_within(self, low: float, high: float) -> range:
        """The bins that the files have from `low` to `high` Hz."""
        return _common(self.bins, range(math.floor(low * self.duration), math.ceil(high * self.duration) + 1))

    def only(self, chosen: np.ndarray) -> "Channel":
        return replace(self, starts=self.starts[chosen])

    def load(self, bins: range) -> np.ndarray:
        """complex64 [sft, bin] in strain per Hz."""
        values = np.zeros((len(self.starts), len(bins)), np.complex64)
        for file in self.files:
            part = _common(bins, file.bins)
            own, rows = _shared_times(file.starts, self.starts)
            if part and len(own):
                loaded = file.load(part, own[0], own[-1] + 1)[own - own[0]]
                values[rows, part.start - bins.start : part.stop - bins.start] = loaded
        return values


def find_files(patterns: Sequence[str]) -> list[str]:
    """The files that each pattern, folder or name stands for; patterns may be joined by semicolons, as in LAL."""
    found: set[Path] = set()
    for given in patterns:
        for pattern in [given] if Path(given).exists() else filter(None, given.split(";")):
            path = Path(pattern).expanduser()
            if path.is_dir():
                matches = [each for ending in ("sft", "hdf5", "h5") for each in path.rglob(f"*.{ending}")]
            else:
                matches = [path] if path.exists() else [*map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207
            if not (files := {match.absolute() for match in matches if not match.is_dir()}):
                raise InputError(f"no file matches {pattern}")
            found |= files
    if not found:
        raise InputError("no file matches an empty pattern")
    return sorted(map(str, found))


def assemble(files: Sequence[SftFile], around: tuple[float, float] | None, taper: float | None) -> list[Channel]:
    """A channel for each detector, with the unbroken band that best covers `around` (Hz), or else the widest."""
    for file in files:
        if file.detector not in DETECTORS:
            raise InputError(f"{file.path} is from {file.detector}; only {', '.join(DETECTORS)} can be searched")
    groups = [[file for file in files if file.detector == name] for name in DETECTORS]
    return [_channel(group, around, taper) for group in groups if group]


def check_overlaps(channel: Channel) -> None:
    """Tapered SFTs may overlap by up to half, and nearly rectangular ones by their taper."""
    allowed = channel.duration * (0.5 if channel.taper > NEARLY_RECTANGULAR else channel.taper / 2)
    overlaps = channel.duration - np.diff(channel.starts)
    for index in np.flatnonzero(overlaps > allowed + SAME_TIME)[:1]:
        pair = channel.starts[index : index + 2]
        holders = [file.path for file in channel.files if len(_shared_times(file.starts, pair)[0])]
        raise InputError(
            f"the {channel.detector} SFTs at GPS {pair[0]:.0f} and {pair[1]:.0f} overlap by {overlaps[index]:g} s, "
            f"but their window explains only {allowed:g} s ({', '.join(holders[:2])})"
        )


def check_content(channel: Channel, low: float, high: float) -> None:
    """Refuse damage in any file that reaches between `low` and `high` Hz, and NaNs between them."""
    bins = channel.bins_within(low, high)
    files = [file for file in channel.files if _common(bins, file.bins)]
    with parallel.progress_bar(f"checking {channel.detector}", len(files), 0, "file") as bar:
        for file in files:
            sfts.validate(file.path)
            bar.update()
    step = max(1, _VALUES_AT_ONCE // len(channel.starts))
    if not any([channel.load(bins[first : first + step]).any() for first in range(0, len(bins), step)]):  # noqa: C419
        raise InputError(f"the {channel.detector} SFTs hold only zeros from {low:.6g} to {high:.6g} Hz")


def fingerprint(channels: Sequence[Channel]) -> str:
    """Changes with the data, but not with the files' names or order."""
    digest = hashlib.sha256()
    for channel in channels:
        digest.update(channel.starts.tobytes() + str(sorted(file.checksum for file in channel.files)).encode())
    return digest.hexdigest()


def _channel(files: list[SftFile], around: tuple[float, float] | None, taper: float | None) -> Channel:
    first = files[0]
    for file in files:
        if (file.duration, file.taper) != (first.duration, first.taper):
            raise InputError(
                f"a detector's SFTs must share one length and window, but {_describe(first)} and {_describe(file)}"
            )
    starts = np.unique(np.concatenate([file.starts for file in files]))
    starts = starts[np.diff(starts, prepend=-np.inf) > SAME_TIME]
    holders: list[list[SftFile]] = [[] for _ in starts]
    for file in sorted(files, key=lambda file: (file.bins.start, -file.bins.stop)):
        for row in _shared_times(file.starts, starts)[1]:
            holders[row].append(file)
    wanted = range(*(round(edge * first.duration) for edge in around)) if around else None
    covered = [_unbroken(pieces, start, wanted) for start, pieces in zip(starts, holders, strict=True)]
    bins = range(max(each.start for each in covered), min(each.stop for each in covered))
    if not bins:
        low, high = (holders[int(np.argmin([each.stop * sign for each in covered]))][0] for sign in (1, -1))
        raise InputError(f"the {first.detector} SFTs have no band in common: compare {low.path} and {high.path}")
    if taper is None or first.taper is not None:
        taper = _taper_seen(first) if first.taper is None else first.taper
    return Channel(first.detector, first.duration, taper, starts, bins, tuple(files))


def _unbroken(pieces: list[SftFile], start: float, wanted: range | None) -> range:
    """The run of bins that holds most of `wanted`, from the files of one SFT in order of frequency."""
    runs = [pieces[0].bins]
    for before, piece in itertools.pairwise(pieces):
        if piece.bins.stop <= before.bins.stop:
            raise InputError(
                f"duplicate SFTs: {before.path} and {piece.path} both hold {piece.detector} at GPS {start:.0f}"
            )
        if piece.bins.start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, piece.bins.stop)
        else:
            runs.append(piece.bins)
    return max(runs, key=lambda run: min(run.stop, (wanted or run).stop) - max(run.start, (wanted or run).start))


def _taper_seen(file: SftFile) -> float:
    """Version 2 does not state the window. Hann gives neighbouring bins a phase correlation of -0.56."""
    middle = len(file.bins) // 2
    phases = np.angle(file.load(file.bins[max(0, middle - 2048) : middle + 2048], 0, 64))
    steps = np.cos(np.diff(phases))
    return float(steps.size >= 100 and steps.mean() < -0.4)


def _describe(file: SftFile) -> str:
    return f"{file.path} has {file.duration:g} s and taper {'unknown' if file.taper is None else file.taper}"


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _shared_times(times: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places, in both sorted arrays, of the times that they share."""
    places = np.searchsorted(others, times - SAME_TIME)
    shared = np.flatnonzero(np.append(others, np.inf)[places] <= times + SAME_TIME)
    return shared, places[shared]
