"""Users' SFT files, sorted by detector and checked against each other."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raysearch.data.left_out import LeftOut, Reason
from raysearch.errors import InputError
from raysearch.formats.sfts import SftFile

DETECTORS = ("H1", "L1", "V1")
NEARLY_RECTANGULAR = 0.02  # the largest Tukey parameter that is ignored, which moves an amplitude by under 0.5 %
SAME_TIME = 1e-3  # s
MOST_OVERLAPS = 0.1  # of the SFTs; more point to a wrong window, or to two sets of SFTs in one folder


@dataclass(frozen=True)
class SftSet:
    """One detector's SFTs. Several files may each hold a part of an SFT's band. It holds only where the values are."""

    detector: str
    duration: float  # s
    taper: float  # the window's Tukey parameter
    starts: np.ndarray  # [sft] GPS s, rising
    bins: range  # that every SFT has
    files: tuple[SftFile, ...]
    trust: np.ndarray  # [sft] the share of its inverse noise power that counts as sensitivity; see screening
    holes: tuple[tuple[range, np.ndarray], ...] = ()  # bins, and the starts of the SFTs that are unusable there
    zeroed: tuple[tuple[float, float], ...] = ()  # Hz, (low, high): runs of bins that are zero in every SFT
    left_out: tuple[LeftOut, ...] = ()
    from_strain: bool = False  # whether the files are our own, and temporary

    @property
    def band(self) -> tuple[float, float]:
        return self.bins.start / self.duration, self.bins.stop / self.duration

    @property
    def seconds(self) -> float:
        """That the SFTs cover; where two overlap, it counts once."""
        return float(np.minimum(np.diff(self.starts, append=np.inf), self.duration).sum())

    def bins_within(self, low: float, high: float) -> range:
        """The bins that the files have from `low` to `high` Hz."""
        return _common(self.bins, range(math.floor(low * self.duration), math.ceil(high * self.duration) + 1))

    def only(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, starts=self.starts[chosen], trust=self.trust[chosen])

    def without(self, unwanted: np.ndarray, reason: Reason) -> Self:
        """The set less the SFTs marked in `unwanted` [sft], with a record of them."""
        if not (count := int(unwanted.sum())):
            return self
        record = LeftOut(self.detector, reason, count, count * self.duration, float(self.starts[unwanted][0]))
        return replace(self.only(~unwanted), left_out=(*self.left_out, record))

    def load(self, bins: range) -> np.ndarray:
        """complex64 [sft, bin] in strain per Hz. An SFT with a hole among these bins is all zero."""
        values = np.zeros((len(self.starts), len(bins)), np.complex64)
        first, last = self.starts[[0, -1]] + [-SAME_TIME, SAME_TIME] if len(self.starts) else (0, 0)
        for file in self.files:
            if file.starts[0] <= last and first <= file.starts[-1] and (part := _common(bins, file.bins)):
                own, rows = _shared_times(file.starts, self.starts)
                values[rows, part.start - bins.start : part.stop - bins.start] = file.load(part, own)
        for part, starts in self.holes:
            if _common(bins, part):
                values[np.isin(self.starts, starts)] = 0
        return values


def assemble(files: Sequence[SftFile], around: tuple[float, float] | None, taper: float | None) -> list[SftSet]:
    """A set for each detector, with the unbroken band that best covers `around` (Hz), or else the widest."""
    groups = [[file for file in files if file.detector == name] for name in DETECTORS]
    return [_one_detector(group, around, taper) for group in groups if group]


def without_overlaps(data: SftSet) -> SftSet:
    """Tapered SFTs may overlap by up to half, and nearly rectangular ones by their taper. Others are left out."""
    allowed = data.duration * (0.5 if data.taper > NEARLY_RECTANGULAR else data.taper / 2)
    late, previous = np.zeros(len(data.starts), bool), -np.inf
    for index, start in enumerate(data.starts.tolist()):
        late[index] = previous + data.duration - start > allowed + SAME_TIME
        previous = previous if late[index] else start
    if late.sum() > max(1, MOST_OVERLAPS * len(late)):
        pair = data.starts[late.argmax() - 1 :][:2]
        holders = [file.path for file in data.files if len(_shared_times(file.starts, pair)[0])]
        raise InputError(
            f"{late.sum():,} {data.detector} SFTs overlap by more than the {allowed:g} s that their window explains: "
            f"those at GPS {pair[0]:.0f} and {pair[1]:.0f} overlap by {data.duration + pair[0] - pair[1]:g} s "
            f"({', '.join(holders[:2])})"
        )
    return data.without(late, Reason.OVERLAP)


def fingerprint(sets: Sequence[SftSet]) -> str:
    """Changes with the data, but not with the files' names or order."""
    digest = hashlib.sha256()
    for data in sets:
        digest.update(data.starts.tobytes() + str(sorted(file.checksum for file in data.files)).encode())
    return digest.hexdigest()


def _one_detector(files: list[SftFile], around: tuple[float, float] | None, taper: float | None) -> SftSet:
    first = files[0]
    for file in files:
        if file.duration != first.duration:
            raise _mismatch(first, file)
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
    return SftSet(
        first.detector, first.duration, _taper(files, taper), starts, bins, tuple(files), np.ones(len(starts))
    )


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


def _taper(files: list[SftFile], given: float | None) -> float:
    """The one window of a detector's SFTs. Version 2 does not state it, so there it is `given`, or seen in the data."""
    stated = [(file, file.taper) for file in files if file.taper is not None]
    if unstated := [file for file in files if file.taper is None]:
        stated.append(
            (unstated[0], _taper_seen(unstated, stated[0][1] if stated else None) if given is None else given)
        )
    first, taper = stated[0]
    for file, other in stated:
        if other != taper and max(other, taper) > NEARLY_RECTANGULAR:
            raise _mismatch(first, file)
    return taper


def _taper_seen(files: list[SftFile], likely: float | None) -> float:
    """A window correlates the phases of neighbouring bins: not at all if rectangular, and by -0.56 if Hann.

    In between it is `likely`, the window of the other files.
    """
    correlations: list[float] = []
    pairs = 0
    for file in files[_spread(len(files))]:
        middle = len(file.bins) // 2
        values = file.load(file.bins[max(0, middle - 2048) : middle + 2048], _spread(len(file.starts)))
        if (steps := np.cos(np.diff(np.angle(values[values.any(1)][:, values.any(0)])))).size:
            correlations += steps.mean(1).tolist()
            pairs += steps.size
    if pairs < 100:  # too few to tell the two apart
        return likely or 0.0
    correlation, error = np.median(correlations), 3 / math.sqrt(pairs)  # four standard deviations
    if correlation < min(-0.4, -0.5 + error):
        return 1.0
    if correlation > -0.1 - error:  # -0.1 is a Tukey parameter of about 0.2, whose window costs a limit under 10 %
        return likely if likely and likely < 0.2 else 0.0
    if likely is None or likely in (0, 1):
        raise InputError(
            f"{files[0].path} does not state its window, which is neither rectangular nor Hann: "
            "give its Tukey parameter, as in --set taper=0.5"
        )
    return likely


def _spread(count: int) -> slice:
    """A sample of up to 64 of `count` items."""
    return slice(None, None, math.ceil(count / 64))


def _mismatch(one: SftFile, other: SftFile) -> InputError:
    return InputError(
        f"a detector's SFTs must share one length and window, but {_describe(one)} and {_describe(other)}"
    )


def _describe(file: SftFile) -> str:
    return f"{file.path} has {file.duration:g} s and taper {'unknown' if file.taper is None else file.taper}"


def _common(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _shared_times(times: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places, in both sorted arrays, of the times that they share."""
    places = np.searchsorted(others, times - SAME_TIME)
    shared = np.flatnonzero((places < len(others)) & (others.take(places, mode="clip") <= times + SAME_TIME))
    return shared, places[shared]
