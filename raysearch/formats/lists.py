"""Lists of segments, timestamps and noise spectra. docs/data.md gives their layouts."""

import json

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import lal_errors, segments, text_tables
from raysearch.formats.text_tables import Row, TextTable, Vocabulary

GPS = (6e8, 2e9)  # 1999 to 2043; it tells a time from an index or a length
POWER_BELOW = 1e-30  # detectors' amplitude densities are above 1e-25, and their power densities below 1e-35
FLOAT32_STEP = 2.0**-149  # the smallest float32, which is more than LIGO's power density

_SEGMENTS = Vocabulary(
    {
        "start": r"t?(start|begin|from)|t0|gpsstart",
        "end": r"t?(end|stop|to)|t1|gpsend|gpsstop",
        "length": r"length|duration|dur",
        "detector": r"detector|ifo",
    },
    r"time|t|seconds|seg|segment",
)
_TIMESTAMPS = Vocabulary(
    {"time": r"|start|timestamps?|epoch|gpstime", "nanoseconds": r"ns|nano ?(sec|seconds)?"}, r"times?|t|seconds|sft"
)
_SPECTRUM = Vocabulary(
    {
        "frequency": r"|f|freq|frequency",
        "asd": r"([hlv]1 )?(asd|amplitude spectral density|sqrt ?(psd|sn|sh))( [hlv]1)?",
        "psd": r"([hlv]1 )?(psd|power spectral density|sn|sh)( [hlv]1)?",
        "density": r"[hlv]1|strain|noise|density|sensitivity",
    },
    r"strain(?= [a-z])",
)


def read_segments(path: str, *, to_keep: bool = False) -> np.ndarray:
    """GPS [segment, (start, end)], sorted and disjoint. With `to_keep`, a list that says it holds vetoes is refused."""
    text = text_tables.read_text(path)
    if text.lstrip().startswith(("{", "[")):
        return _json_segments(path, text, to_keep)
    table = text_tables.parse(path, text, _SEGMENTS)
    return segments.union([_segment(table, row) for row in table.rows])


def read_timestamps(path: str) -> np.ndarray:
    """Sorted GPS times, from any of LAL's spellings."""
    table = text_tables.parse(path, text_tables.read_text(path), _TIMESTAMPS)
    return np.sort([_timestamp(table, row) for row in table.rows])


def read_spectrum(path: str) -> np.ndarray:
    """[point, (Hz, amplitude spectral density)], rising in frequency."""
    table = text_tables.parse(path, text_tables.read_text(path), _SPECTRUM)
    columns = table.columns if table.columns and len(table.columns) > 1 else ["frequency", "density"]
    if len(table.rows[0].cells) == 1 and table.others:
        raise InputError(f"{path}: call the column of the spectrum asd or psd, not {' or '.join(table.others)}")
    points = []
    for row in table.rows:
        values = _only_numbers(table, row)[:: 1 if columns[0] == "frequency" else -1]
        if len(values) != 2 or columns.count("frequency") != 1 or values[0] < 0 or not 0 <= values[1] < 1e-6:
            raise row.error("a spectrum has a frequency and one strain density")
        points.append(values)
    freq, density = np.array(sorted(points)).T
    known = _without_zeros(path, freq, density)
    is_power = np.median(density[known]) < POWER_BELOW
    if ("asd" if is_power else "psd") in columns:
        raise InputError(f"{path}: the header and the size of the values disagree on whether this is an ASD or a PSD")
    return np.column_stack([freq, density ** (0.5 if is_power else 1)])[known]


def _only_numbers(table: TextTable, row: Row) -> list[float]:
    """Without a header, words after the numbers could be anything, such as "bad" or "L1"."""
    if table.columns is None and row.has_words:
        raise row.error("start a remark with #, or name the columns")
    return table.numbers(row)


def _segment(table: TextTable, row: Row) -> tuple[float, float]:
    if table.columns is None:
        values = _only_numbers(table, row)
        values = values[1:] if len(values) > 2 and values[0] < GPS[0] else values  # an index
        named = dict(zip(("start", "end", "length"), values, strict=False)) if len(values) <= 3 else {}
    else:
        if "detector" in table.columns:
            place = table.columns.index("detector")
            if row.cells[place].upper() != table.rows[0].cells[place].upper():
                raise row.error("give each detector's segments in a file of their own")
            row = row._replace(cells=[*row.cells[:place], "0", *row.cells[place + 1 :]])
        named = dict(zip(table.columns, table.numbers(row), strict=False))
    start = named.get("start", np.nan)
    end = named.get("end", start + named.get("length", np.nan))
    if not GPS[0] < start <= end < GPS[1]:
        raise row.error("a segment is a GPS start and a later GPS end")
    if table.columns is None and abs(named.get("length", end - start) - (end - start)) > 1:
        raise row.error("the number after the end is not the segment's length: name the columns, as in `start end n`")
    return start, end


def _json_segments(path: str, text: str, to_keep: bool) -> np.ndarray:
    """GWOSC's timelines hold `segments`, and GWpy's flags `active`."""
    try:
        content = json.loads(text)
        if isinstance(content, dict):
            vetoes = (content.get("metadata") or {}).get("active_indicates_ifo_badness")
            content = content["segments"] if "segments" in content else content["active"]
        else:
            vetoes = False
        times = np.array(content, float).reshape(len(content), 2)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not JSON with pairs of times under `segments` or `active`: {error}") from None
    if vetoes and to_keep:
        raise InputError(f"{path} lists bad times, but the times to keep are needed")
    for start, end in times:
        if not GPS[0] < start <= end < GPS[1]:
            raise InputError(f"{path}: a segment is a GPS start and a later GPS end, not {start:.0f} and {end:.0f}")
    return segments.union(times)


def _timestamp(table: TextTable, row: Row) -> float:
    if len(row.cells) == 1 and row.cells[0].upper().endswith("MJD"):
        import lal

        try:
            with lal_errors.muted():
                lal.ParseStringValueAsEPOCH(time := lal.LIGOTimeGPS(), row.cells[0].upper())
        except RuntimeError:
            raise row.error("this is not a modified Julian date") from None
        values = [float(time)]
    else:
        values = _only_numbers(table, row)[:: -1 if table.columns == ["nanoseconds", "time"] else 1]
    seconds, nanoseconds = [*values, 0][:2]
    if len(values) > 2 or not (GPS[0] < seconds < GPS[1] and 0 <= nanoseconds < 1e9):
        raise row.error("a timestamp is GPS seconds and optional nanoseconds")
    if table.columns and table.columns.count("time") != 1:
        raise row.error("just one column may hold times")
    return seconds + nanoseconds / 1e9


def _without_zeros(path: str, freq: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Which points count. Programs write zeros below a cut-off and at the Nyquist frequency, but nowhere else."""
    known = density > 0
    if not known.any():
        raise InputError(f"{path}: the spectrum is zero everywhere")
    holes = np.flatnonzero(~known[:-1] & (np.cumsum(known[:-1]) > 0))
    steps = density[known & (density < 100 * FLOAT32_STEP)] / FLOAT32_STEP
    if len(holes) or (len(steps) > 2 and steps.min() > 0.9 and np.allclose(steps, steps.round(), atol=0.02)):
        where = freq[holes[0]] if len(holes) else freq[known][density[known].argmin()]
        raise InputError(
            f"{path}: the spectrum is zero or has lost its digits at {where:g} Hz, as a PSD does in float32: "
            "save it in float64, or as an ASD"
        )
    return known
