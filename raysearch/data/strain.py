"""Each detector's strain over any number of files, read a span at a time."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import paths, segments, strain_files
from raysearch.formats.strain import Strain
from raysearch.formats.strain_files import StrainFile

# GWOSC's flags. Category 1 marks a detector that was not working as it should, and category 2 known causes of glitches.
BURST_FLAGS = ("DATA", "BURST_CAT1", "BURST_CAT2")
CONTINUOUS_FLAGS = ("DATA", "CBC_CAT1", "BURST_CAT1", "CW_CAT1")
NO_TRANSIENT_INJECTION = ("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ")


@dataclass(frozen=True)
class StoredStrain:
    """One detector's strain files. It holds no samples, so it can be sent to workers."""

    detector: str
    rate: int  # Hz
    files: tuple[StrainFile, ...]  # in order of their start

    @property
    def start(self) -> float:
        return self.files[0].start

    @property
    def end(self) -> float:
        return max(file.end for file in self.files)

    def covered(self) -> np.ndarray:
        """The GPS segments for which there are files."""
        return segments.union([(file.start, file.end) for file in self.files])

    def failing(self, flags: Iterable[str]) -> np.ndarray:
        """The GPS segments that fail any of these flags. A file without a flag passes it."""
        return segments.union(*(file.failed.get(flag, []) for flag in flags for file in self.files))

    def passing(self, flags: Iterable[str]) -> np.ndarray:
        """The GPS segments that have files and pass all these flags."""
        return segments.difference(self.covered(), self.failing(flags))

    def injections(self) -> np.ndarray:
        """The GPS segments with a transient hardware injection."""
        return segments.difference(self.failing(NO_TRANSIENT_INJECTION), self.failing(["DATA"]))

    def read(self, start: float, end: float) -> Strain:
        """float64 strain from the sample nearest to GPS `start`. It is NaN outside the files and where they hold zeros.

        Flags are not applied.
        """
        start = self.start + round((start - self.start) * self.rate) / self.rate
        samples = np.full(max(0, round((end - start) * self.rate)), np.nan)
        for file in self.files:
            offset = round((file.start - start) * self.rate)
            first, stop = max(offset, 0), min(offset + file.size, len(samples))
            if first < stop:
                samples[first:stop] = file.read(first - offset, stop - offset)
        zero = samples == 0
        pairs = zero[1:] & zero[:-1]  # a single zero can be chance
        samples[1:][pairs] = samples[:-1][pairs] = samples[np.isinf(samples)] = np.nan
        return Strain(self.detector, start, self.rate, samples)

    def fingerprint(self) -> str:
        """Changes with the files' content and the channel, but not with their names. This reads all of them."""
        digest = hashlib.sha256(repr([(file.key, file.start, file.size) for file in self.files]).encode())
        for path in dict.fromkeys(file.path for file in self.files):
            with Path(path).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def find_strain(patterns: Sequence[str], channels: Sequence[str] = ()) -> dict[str, StoredStrain]:
    """The strain in these files, patterns and folders, by detector. Only headers and flags are read."""
    files = [
        file
        for detector, pattern in map(paths.split_detector, patterns)
        for path in paths.find_files([pattern], paths.STRAIN_FORMATS)
        for file in strain_files.read_headers(path, channels, detector)
    ]
    return assemble(files)


def assemble(files: Sequence[StrainFile]) -> dict[str, StoredStrain]:
    """Files may overlap where they hold the same samples, as an event's file and a run's do."""
    found = {}
    for detector in sorted({file.detector for file in files}):
        own = sorted((file for file in files if file.detector == detector), key=lambda file: (file.start, -file.end))
        latest = own[0]
        for file in own[1:]:
            _check_join(latest, file)
            latest = max(latest, file, key=lambda each: each.end)
        found[detector] = StoredStrain(detector, latest.rate, tuple(own))
    return found


def _check_join(earlier: StrainFile, later: StrainFile) -> None:
    both = f"{earlier.path} and {later.path}"
    if earlier.rate != later.rate:
        raise InputError(f"{both} hold {later.detector} at {earlier.rate} and {later.rate} Hz: give files of one rate")
    offset = (later.start - earlier.start) * later.rate
    if abs(offset - round(offset)) > 0.05:  # GPS times in float64 are good to 0.004 samples at 16 kHz
        raise InputError(f"the samples of {both} are not a whole number of steps apart")
    first = round(offset)
    shared = min(earlier.size - first, later.size, later.rate)  # a second is enough to tell
    if shared > 0:
        one, other = earlier.read(first, first + shared), later.read(0, shared)
        if not np.allclose(one, other, rtol=1e-5, atol=0, equal_nan=True):  # float32 and text round the samples
            raise InputError(f"{both} hold different {later.detector} strain at GPS {later.start:.0f}: give only one")
