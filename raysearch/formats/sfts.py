"""Short Fourier transforms, versions 2 and 3, through LALSuite. File names mean nothing here.

LAL reads the headers and names a file's faults. Values are read directly: it would scan a whole file for each band.
"""

import contextlib
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import lal_errors

_HINTS = {5: " (it is truncated)", 9: " (its checksum fails)"}  # by LAL's error code
_HEADER = "28xi12xi"  # of its 48 bytes, the number of bins and the length of the comment (LIGO-T040164)
_CHECKSUM = slice(32, 40)  # of the header; an SFT's CRC-64 is taken with zeros here, and without a final inversion


@dataclass(frozen=True)
class SftFile:
    """The headers of one file, whose SFTs differ only in their start."""

    path: str
    detector: str
    duration: float  # s
    taper: float | None  # the Tukey parameter of the window: 0 is rectangular, 1 is Hann, None is not stated
    bins: range  # counted from 0 Hz
    starts: np.ndarray  # [sft] GPS s, rising
    checksum: int  # of the SFTs' own checksums
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # [sft] bytes before its values

    def load(self, bins: range, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """complex64 [sft, bin] of these SFTs, in strain per Hz; nothing else is read."""
        starts, offsets = self.starts[rows], self.offsets[rows] + 8 * (bins.start - self.bins.start)
        values = np.empty((len(starts), len(bins)), np.complex64)
        try:
            with open(self.path, "rb") as file:  # noqa: PTH123
                size = sum(
                    os.preadv(file.fileno(), [row], at) for row, at in zip(values, offsets.tolist(), strict=True)
                )
                order = _byte_order(file.read(8))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        if size != values.nbytes:
            raise InputError(f"{self.path} is not a valid SFT file{_HINTS[5]}")
        values = values.view(f"{order}c8").astype(np.complex64, copy=False)
        if not np.isfinite(values.view(np.float32)).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise InputError(
                f"{self.path} holds NaN or infinity, first at GPS {starts[row]:.0f} and "
                f"{bins[column] / self.duration:.4f} Hz"
            )
        return values


def read_headers(path: str) -> SftFile:
    import lalpulsar

    with _for_lal(path) as name:
        catalogue = lalpulsar.SFTdataFind(name, None)
    entries: Any = catalogue.data
    first = entries[0]
    duration = round(1 / first.header.deltaF, 6)
    first_bin = round(first.header.f0 * duration)
    return SftFile(
        path=path,
        detector=first.header.name,
        duration=duration,
        taper={"rectangular": 0.0, "hann": 1.0, "tukey": first.window_param}.get(first.window_type),
        bins=range(first_bin, first_bin + first.numBins),
        starts=np.array([float(each.header.epoch) for each in entries]),
        checksum=zlib.crc32(np.array([each.crc64 for each in entries], np.uint64).tobytes()),
        offsets=_offsets(path, len(entries)),
    )


def validate(file: SftFile) -> None:
    """Refuse a file that is truncated or fails its checksums. This reads all of it. LAL's own check is slower."""
    from fastcrc import crc64

    with open(file.path, "rb") as stream:  # noqa: PTH123
        for size in np.diff(file.offsets + 8 * len(file.bins), prepend=0).tolist():
            stream.readinto(sft := bytearray(size))
            (stated,), sft[_CHECKSUM] = struct.unpack(f"{_byte_order(sft)}Q", sft[_CHECKSUM]), bytes(8)
            if crc64.go_iso(sft) ^ stated != 2**64 - 1:
                raise _invalid(file.path, "it changed while it was read")


def write_sfts(file: SftFile, values: np.ndarray) -> None:
    """Store `values` [sft, bin] under the headers of `file`, as version 3."""
    import lal
    import lalpulsar

    sfts = lalpulsar.CreateSFTVector(*values.shape)
    for sft, start, row in zip(sfts.data, file.starts, values, strict=True):
        sft.name, sft.epoch = file.detector, lal.LIGOTimeGPS(float(start))
        sft.f0, sft.deltaF = file.bins[0] / file.duration, 1 / file.duration
        sft.data.data[:] = row
    window = {0.0: ("rectangular", 0), 1.0: ("hann", 0)}.get(file.taper or 0.0, ("tukey", file.taper))
    lalpulsar.WriteSFTVector2NamedFile(sfts, file.path, *window, "raysearch")


@contextlib.contextmanager
def _for_lal(path: str) -> Iterator[str]:
    """A name for `path` that LAL cannot take for a pattern; LAL's failures become one message."""
    try:
        with open(path, "rb") as file, lal_errors.muted():  # noqa: PTH123
            yield f"/dev/fd/{file.fileno()}" if set(path) & set("*?[];:\\") else path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except RuntimeError as error:
        raise _invalid(path, str(error)) from None


def _invalid(path: str, otherwise: str) -> InputError:
    """With the fault that LAL finds in the file."""
    import lalpulsar

    with lal_errors.muted():
        code = lalpulsar.ValidateSFTFile(path)
    cause = lalpulsar.SFTErrorMessage(code) if code else otherwise
    return InputError(f"{path} is not a valid SFT file{_HINTS.get(code, '')}: {cause}")


def _offsets(path: str, count: int) -> np.ndarray:
    """Where each SFT's values start, in a file whose headers LAL has accepted."""
    offsets, place = np.empty(count, int), 0
    with open(path, "rb") as file:  # noqa: PTH123
        header = struct.Struct(_byte_order(file.read(8)) + _HEADER)
        for row in range(count):
            bins, comment = header.unpack(os.pread(file.fileno(), header.size, place))
            offsets[row] = place + header.size + comment
            place += header.size + comment + 8 * bins
    return offsets


def _byte_order(version: bytes | bytearray) -> str:
    """A file starts with its version as a float64, in the order of the machine that wrote it."""
    return "<" if version.startswith(b"\0") else ">"
