"""Short Fourier transforms, versions 2 and 3, through LALSuite. File names mean nothing here."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.errors import InputError

_HINTS = {5: " (it is truncated)", 9: " (its checksum fails)"}  # by LAL's error code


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

    def load(self, bins: range, first: int = 0, stop: int | None = None) -> np.ndarray:
        """complex64 [sft, bin] of SFTs `first` to `stop`, in strain per Hz; nothing else is read."""
        import lal
        import lalpulsar

        starts, wanted = self.starts[first:stop], lalpulsar.SFTConstraints()
        limits = lal.LIGOTimeGPS(starts[0] - 1e-4), lal.LIGOTimeGPS(starts[-1] + 1e-4)
        wanted.minStartTime, wanted.maxStartTime = limits
        with _for_lal(self.path) as name:
            catalogue = lalpulsar.SFTdataFind(name, wanted)
            sfts = lalpulsar.LoadSFTs(catalogue, (bins[0] + 0.25) / self.duration, (bins[-1] + 0.75) / self.duration)
        skipped = bins[0] - round(sfts.data[0].f0 * self.duration)
        values = np.array([sft.data.data[skipped : skipped + len(bins)] for sft in sfts.data])
        if not np.isfinite(values).all():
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
    first: Any = catalogue.data[0]
    duration = round(1 / first.header.deltaF, 6)
    first_bin = round(first.header.f0 * duration)
    return SftFile(
        path=path,
        detector=first.header.name,
        duration=duration,
        taper={"rectangular": 0.0, "hann": 1.0, "tukey": first.window_param}.get(first.window_type),
        bins=range(first_bin, first_bin + first.numBins),
        starts=np.array([float(each.header.epoch) for each in catalogue.data]),
        checksum=zlib.crc32(np.array([each.crc64 for each in catalogue.data], np.uint64).tobytes()),
    )


def validate(path: str) -> None:
    """Refuse a file that is truncated or fails its checksums. This reads all of it."""
    import lalpulsar

    with _muted():
        code = lalpulsar.ValidateSFTFile(path)
    if code:
        raise InputError(f"{path} is not a valid SFT file{_HINTS.get(code, '')}: {lalpulsar.SFTErrorMessage(code)}")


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
        with open(path, "rb") as file, _muted():  # noqa: PTH123
            yield f"/dev/fd/{file.fileno()}" if set(path) & set("*?[];:\\") else path
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except RuntimeError as error:
        validate(path)
        raise InputError(f"{path} is not a valid SFT file: {error}") from None


@contextlib.contextmanager
def _muted() -> Iterator[None]:
    """LAL's C code prints its errors as well as returning them."""
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
