"""Files of strain: frames, GWOSC's text, and the HDF5 of GWOSC, GWpy and PyCBC.

GWpy reads the samples. Its readers of HDF5 and text load all that they are given, so they get a part at a time.
"""

import contextlib
import functools
import gzip
import importlib
import io
import itertools
import math
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import lal_errors, paths, segments

PIECE = 4096  # s of a frame or text file that are decoded at once: all of one of GWOSC's, which cannot be read in part
# The bits of GWOSC's masks since O1, which frames do not name (gwosc.org/techdetails). A set bit means a pass.
MASK_BITS = {
    "DQMASK": ("DATA", "CBC_CAT1", "CBC_CAT2", "CBC_CAT3", "BURST_CAT1", "BURST_CAT2", "BURST_CAT3"),
    "INJMASK": ("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ", "NO_CW_HW_INJ", "NO_STOCH_HW_INJ"),
}
GWOSC_MASKS = {  # each mask of GWOSC's HDF5, and the names of its bits
    "DQMASK": ("quality/simple/DQmask", "quality/simple/DQShortnames"),
    "INJMASK": ("quality/injections/Injmask", "quality/injections/InjShortnames"),
}
_ROWS_AT_ONCE = 2**16  # of text
# The attributes of a series that GWpy is shown, under its own names. It would unpickle a `channel`.
_TIMING = {"x0": "x0", "dx": "dx", "xunit": "xunit", "start_time": "x0", "delta_t": "dx"}  # GWpy's, and PyCBC's
_GWOSC_KEY = "strain/Strain"
_DETECTOR = re.compile(r"(?<![A-Za-z\d])([HLVKG]1|H2)(?![A-Za-z\d])", re.IGNORECASE)
_TEXT_HEADER = re.compile(r"has (\d+) samples per second.*GPS ([\d.]+) duration ([\d.]+)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class StrainFile:
    """One unbroken series in a file. It holds no samples, only where they are."""

    path: str
    format: paths.Format
    key: str  # the dataset or frame channel
    channel: str  # empty if the file does not name it
    detector: str  # likewise
    start: float  # GPS s
    rate: int  # Hz
    size: int  # samples
    failed: Mapping[str, np.ndarray] = field(default_factory=dict)  # by flag, the GPS segments that do not pass it

    @property
    def end(self) -> float:
        return self.start + self.size / self.rate

    def read(self, first: int, stop: int) -> np.ndarray:
        """Samples `first` to `stop`, of the stored type."""
        with _reading(self.path):
            if self.format == "hdf5":
                import h5py

                with h5py.File(self.path, "r") as file:
                    return _hdf5_part(file[self.key], first, stop).value
            step = PIECE * self.rate
            origins = range(first - first % step, stop, step)
            return np.concatenate([_decoded(self, at)[max(first - at, 0) : stop - at] for at in origins])


def read_headers(path: str, channels: Sequence[str] = (), detector: str = "") -> list[StrainFile]:
    """Each detector's strain in the file, with its flags.

    `channels` settle a choice, with or without their "H1:". `detector` is that of a file that does not say.
    """
    with _reading(path):
        match paths.format_of(path):
            case "hdf5":
                found = _hdf5_series(path)
            case "frame":
                found = _frame_series(path, channels)
            case "text":
                found = _text_series(path)
            case _:
                raise InputError(f"{path} is not a strain file: those are frames, HDF5 or GWOSC's text")
    masks = [each for each in found if _mask_kind(each.channel)]
    wanted = _chosen(path, {each.channel for each in found}, channels)
    series = [each for each in found if each.channel in wanted]
    if not series:
        raise InputError(f"{path} holds no time series in the layout of GWOSC, GWpy or PyCBC")
    return [_with_flags(_with_detector(each, detector), masks) for each in series]


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        with lal_errors.muted():
            yield
    except InputError:
        raise
    except RuntimeError as error:  # LAL's own words for it, such as "Wrong name", would mislead
        raise InputError(f"{path} is damaged, and cannot be decoded") from error
    except (OSError, EOFError, KeyError, IndexError, ValueError, TypeError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or not a strain file: {error}") from error


@functools.cache
def _gwpy(module: str) -> Any:
    """A module of GWpy, whose import would otherwise restyle all figures: ours, and those of a user's notebook."""
    import matplotlib

    with matplotlib.rc_context():
        return importlib.import_module(f"gwpy.{module}")


def _series(
    path: str, format: paths.Format, key: str, channel: str, start: float, step: float, size: int
) -> StrainFile:
    if not (math.isfinite(start) and 0 < step <= 1 and math.isclose(round(1 / step) * step, 1)):
        raise InputError(f"{path}: {key} needs a GPS start and a whole number of samples a second")
    return StrainFile(path, format, key, channel, _detector_in(channel), float(start), round(1 / step), size)


def _hdf5_series(path: str) -> list[StrainFile]:
    import h5py

    found = []

    def visit(key: str, item: Any) -> None:
        if not (isinstance(item, h5py.Dataset) and item.ndim == 1 and item.size and item.dtype.kind in "fiu"):
            return
        attrs = item.attrs
        if "x0" in attrs and "dx" in attrs and attrs.get("xunit", "s") == "s":  # GWpy
            found.append(_stored_series(path, item, str(attrs.get("channel", attrs.get("name", key)))))
        elif "start_time" in attrs and "delta_t" in attrs:  # PyCBC; a group such as H1 may hold many start times
            found.append(_stored_series(path, item, re.sub(r"(^|/)(data|[\d.]+)$", "", key)))

    with h5py.File(path, "r") as file:
        if _GWOSC_KEY in file:
            return [_gwosc_series(path, file)]
        file.visititems(visit)
    return found


def _stored_series(path: str, dataset: Any, channel: str) -> StrainFile:
    first = _hdf5_part(dataset, 0, 1)
    return _series(path, "hdf5", dataset.name[1:], channel, first.t0.value, first.dt.value, dataset.size)


def _hdf5_part(dataset: Any, first: int, stop: int) -> Any:
    """GWpy's `TimeSeries` of some samples, from a file in memory that holds only those. Its `t0` is the dataset's."""
    import h5py

    with h5py.File(io.BytesIO(), "w") as file:
        part, attrs = file.create_dataset(_GWOSC_KEY, data=dataset[first:stop]), dataset.attrs
        if "Xstart" not in attrs:
            part.attrs.update({ours: attrs[name] for name, ours in _TIMING.items() if name in attrs})
            return _gwpy("timeseries").TimeSeries.read(file, path=_GWOSC_KEY, format="hdf5")
        part.attrs.update(Xstart=attrs["Xstart"], Xspacing=attrs["Xspacing"], Xunits="s", Yunits="")
        file["meta/Detector"] = ""
        return _gwpy("timeseries").TimeSeries.read(file, format="hdf5.gwosc")


def _gwosc_series(path: str, file: Any) -> StrainFile:
    strain = file[_GWOSC_KEY]
    if strain.ndim != 1 or not strain.size:
        raise ValueError(f"the strain has shape {strain.shape}")
    series = _stored_series(path, strain, "")
    failed: dict[str, np.ndarray] = {}
    for mask, names in GWOSC_MASKS.values():
        if mask in file:
            failed |= _failures(file[mask][()], file[names].asstr()[()], series.start, 1)
    detector = np.ravel(file["meta/Detector"].asstr()[()])[0] if "meta/Detector" in file else ""
    return replace(series, detector=str(detector), failed=failed)


def _frame_series(path: str, channels: Sequence[str]) -> list[StrainFile]:
    """Any question about a channel makes LAL decompress it, so the times come from the table of contents."""
    import lal
    import lalframe

    file = lalframe.FrFileOpenURL(path)
    frames = range(lalframe.FrFileQueryNFrame(file))
    starts = [float(lalframe.FrFileQueryGTime(lal.LIGOTimeGPS(), file, frame)) for frame in frames]
    lengths = [lalframe.FrFileQueryDt(file, frame) for frame in frames]
    spans = segments.union(np.transpose([starts, np.add(starts, lengths)]))
    names, found = _gwpy("io.gwf").get_channel_names(path), []
    for name in sorted(_chosen(path, names, channels) | set(filter(_mask_kind, names))):
        step = lengths[0] / lalframe.FrFileQueryChanVectorLength(file, name, 0)
        found += [_series(path, "frame", name, name, start, step, round((end - start) / step)) for start, end in spans]
    return found


def _text_series(path: str) -> list[StrainFile]:
    with _open_text(path) as file:
        header = "".join(itertools.islice(file, 3))
    if not (stated := _TEXT_HEADER.search(header)):
        raise ValueError("GWOSC's text starts with three lines that give the sample rate, GPS start and duration")
    rate, start, duration = map(float, stated.groups())
    series = _series(path, "text", "the strain", "", start, 1 / max(rate, 1e-9), round(rate * duration))
    return [replace(series, detector=_detector_in(header))]


def _open_text(path: str) -> Any:
    return (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig")


@functools.lru_cache(2)  # one for each of two detectors that are read in turn
def _decoded(series: StrainFile, first: int) -> np.ndarray:
    """The piece of a frame or text file that starts at sample `first`."""
    count = min(PIECE * series.rate, series.size - first)
    if series.format == "frame":
        start = series.start + first / series.rate
        samples = _gwpy("timeseries").TimeSeries.read(
            series.path, series.key, start=start, end=start + count / series.rate, format="gwf"
        )
    else:
        last = first + count == series.size  # then read on, to notice rows that the header does not count
        samples = np.concatenate([np.empty(0), *_text_parts(series.path, first, first + count + last)])
    if samples.shape != (count,):
        raise ValueError(f"it does not hold the {series.size:,} samples that its header states, one on each row")
    return np.asarray(samples)


def _text_parts(path: str, first: int, stop: int) -> Iterator[np.ndarray]:
    """Samples `first` to `stop`. GWpy's reader needs a column of times, which GWOSC lacks, so rows get a number."""
    with _open_text(path) as file:
        rows = itertools.islice((line for line in file if line.strip() and line[0] != "#"), first, stop)
        while text := "".join(map("{}|{}".format, range(_ROWS_AT_ONCE), rows, strict=False)):
            with tempfile.NamedTemporaryFile("w", encoding="utf-8") as part:
                part.write(text)
                part.flush()
                yield _gwpy("timeseries").TimeSeries.read(part.name, format="txt", delimiter="|", ndmin=2).value.copy()


def _chosen(path: str, names: Iterable[str], channels: Sequence[str]) -> set[str]:
    """The channel of each detector: the one asked for, the only one, or the only one that is called strain."""
    by_detector: dict[str, list[str]] = {}
    for name in sorted(name for name in names if not _mask_kind(name)):
        by_detector.setdefault(_detector_in(name), []).append(name)
    chosen = set()
    for detector, own in by_detector.items():
        asked = {each.upper() for each in channels if _detector_in(each) in ("", detector)}
        called_strain = [name for name in own if "STRAIN" in name.upper()]
        if asked and (len(own) > 1 or ":" in own[0]):  # a lone series without a channel's name needs no choice
            fitting = [name for name in own if asked & {name.upper(), name.upper().partition(":")[2]}]
        else:
            fitting = own if len(own) == 1 else called_strain
        if len(fitting) == 1:
            chosen.add(fitting[0])
        elif called_strain or asked:  # else the file holds only monitors of this detector
            raise _choice_needed(path, fitting or own)
    if by_detector and not chosen:
        raise _choice_needed(path, list(itertools.chain(*by_detector.values())))
    return chosen


def _choice_needed(path: str, names: Sequence[str]) -> InputError:
    return InputError(f"{path} holds {', '.join(names[:8])}{', ...' * (len(names) > 8)}: name one with --channel")


def _detector_in(text: str) -> str:
    """The detector that `text` names, if it names just one."""
    named = {name.upper() for name in _DETECTOR.findall(text.partition(":")[0])}
    return named.pop() if len(named) == 1 else ""


def _with_detector(series: StrainFile, given: str) -> StrainFile:
    if given and series.detector not in ("", given):
        raise InputError(f"{series.path} was given as {given}, but holds {series.detector}")
    path = Path(series.path)
    if not (detector := series.detector or given or _detector_in(path.name) or _detector_in(path.parent.name)):
        raise InputError(f"{path} does not say which detector it is from: write it as H1={path}")
    return replace(series, detector=detector)


def _mask_kind(channel: str) -> str | None:
    return next((kind for kind in MASK_BITS if channel.upper().endswith(kind)), None)


def _with_flags(series: StrainFile, masks: Sequence[StrainFile]) -> StrainFile:
    failed = dict(series.failed)
    for mask in masks:
        if mask.detector in ("", series.detector):
            bits = MASK_BITS[str(_mask_kind(mask.channel))]
            for name, times in _failures(mask.read(0, mask.size), bits, mask.start, mask.rate).items():
                failed[name] = segments.union(failed.get(name, []), times)
    return replace(series, failed=failed)


def _failures(mask: np.ndarray, names: Iterable[str], start: float, rate: int) -> dict[str, np.ndarray]:
    bits = np.nan_to_num(mask).astype(np.int64)
    return {name: start + segments.true_runs(bits >> bit & 1 == 0) / rate for bit, name in enumerate(names)}
