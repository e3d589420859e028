"""Lists of segments, timestamps and noise spectra. docs/data.md gives their layouts."""

import json
import re
import tempfile
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from igwn_segments.utils import fromsegwizard

from raysearch import units
from raysearch.errors import InputError
from raysearch.formats import segments, text_tables
from raysearch.formats.text_tables import Row, TextTable

GPS = (6e8, 2e9)  # 1999 to 2043; it tells a time from an index or a length
POWER_BELOW = 1e-30  # detectors' amplitude densities are above 1e-25, and their power densities below 1e-35
FLOAT32_STEP = 2.0**-149  # the smallest float32, which is more than LIGO's power density

_SEGMENTS = {
    "start": "start begin from t0 tstart starttime gpsstart startgps gpsstarttime",
    "end": "end stop to t1 tend endtime stoptime gpsend gpsstop endgps gpsendtime",
    "duration": "duration length",
}
_TIMESTAMPS = {
    "gps": "gps time gpstime start starttime gpsstart timestamp timestamps epoch seconds gpsseconds",
    "nanoseconds": "nanoseconds ns gpsnanoseconds",
}
_SPECTRUM = {
    "frequency": "frequency freq f",
    "asd": "asd h1asd l1asd v1asd strainasd amplitudespectraldensity",
    "psd": "psd h1psd l1psd v1psd strainpsd powerspectraldensity",
    "density": "density strain noise h1 l1 v1",
}


def read_segments(path: str, *, to_keep: bool = False) -> np.ndarray:
    """GPS [segment, (start, end)], sorted and disjoint. With `to_keep`, a list that says it holds vetoes is refused."""
    text = text_tables.read_text(path)
    if text.lstrip().startswith(("{", "[")):
        return _json_segments(path, text, to_keep)
    table = _table(path, text, _SEGMENTS)
    spans = [_named_segment(row, table.columns) if table.columns else _segwizard(row) for row in table.rows]
    for row, (start, end) in zip(table.rows, spans, strict=True):
        if not GPS[0] < start <= end < GPS[1]:
            raise row.error("a segment is a GPS start and a later GPS end")
    return segments.union(spans)


def read_timestamps(path: str) -> np.ndarray:
    """Sorted GPS times, as LAL reads them."""
    import lalpulsar

    table = _table(path, text_tables.read_text(path), _TIMESTAMPS)
    order = -1 if next(iter(table.columns or {}), "") == "nanoseconds" else 1
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(_timestamp(row, row.values[::order]) + "\n" for row in table.rows)
        file.flush()
        return np.sort([float(time) for time in lalpulsar.ReadTimestampsFile(file.name).data])


def read_spectrum(path: str) -> np.ndarray:
    """[point, (Hz, amplitude spectral density)], rising in frequency."""
    table = _table(path, text_tables.read_text(path), _SPECTRUM)
    columns = table.columns or {"frequency": "", "density": ""}
    if len(columns) != 2 or len(table.rows[0].values) != 2 or "frequency" not in columns:
        raise table.rows[0].error("a spectrum has a frequency and one strain density")
    place, points = list(columns).index("frequency"), []
    for row in table.rows:
        freq, *band = text_tables.hertz(row, row.values[place], columns["frequency"])
        points.append((freq, text_tables.number(row, row.values[1 - place])))
        if band or freq < 0 or not 0 <= points[-1][1] < 1e-6:
            raise row.error("a spectrum has a frequency and one strain density")
    freqs, density = np.array(sorted(points)).T
    known = _without_zeros(path, freqs, density)
    is_power = np.median(density[known]) < POWER_BELOW
    if ("asd" if is_power else "psd") in columns:
        raise InputError(f"{path}: the header and the size of the values disagree on whether this is an ASD or a PSD")
    return np.column_stack([freqs, density ** (0.5 if is_power else 1)])[known]


def _table(path: str, text: str, names: text_tables.Names) -> TextTable:
    """Without a header, words after the numbers could be anything, such as "bad" or "L1"."""
    table = text_tables.parse(path, text, names)
    for row in table.rows:
        if row.has_words and not table.columns:
            raise row.error("start a remark with #, or name the columns")
    return table


def _segwizard(row: Row) -> tuple[float, float]:
    """The field's layout, `[index] start end [duration]`. Its reader takes an index only beside a duration."""
    numbers = [text_tables.number(row, value) for value in row.values]
    has_index = len(numbers) > 2 and numbers[0] < GPS[0]
    try:
        ((start, end),) = fromsegwizard([" ".join(row.values[has_index:])], Decimal)
    except ValueError:
        raise row.error("without a header, a segment is `[index] start end [duration]`: name the columns") from None
    if float(start) != numbers[has_index]:  # the reader puts the two in order
        raise row.error("a segment is a GPS start and a later GPS end")
    return float(start), float(end)


def _named_segment(row: Row, columns: dict[str, str]) -> tuple[float, float]:
    named = {column: text_tables.number(row, value) for column, value in zip(columns, row.values, strict=True)}
    start = named.get("start", np.nan)
    if "end" in named or "duration" not in named:
        return start, named.get("end", np.nan)
    try:
        return start, start + named["duration"] * units.seconds(f"1 {columns['duration'] or 's'}")
    except ValueError as error:
        raise row.error(str(error)) from None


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


def _timestamp(row: Row, values: Sequence[str]) -> str:
    """The row in one of LAL's spellings. It must be checked here, since LAL's reader crashes on some others."""
    first = values[0].upper().replace(" ", "")
    if len(values) == 1 and re.fullmatch(r"[56]\d{4}(\.\d{1,20})?MJD", first):
        return first
    seconds, *rest = (text_tables.number(row, value) for value in (first.removesuffix("GPS"), *values[1:]))
    if len(rest) > 1 or not (GPS[0] < seconds < GPS[1] and 0 <= sum(rest) < 1e9):
        raise row.error("a timestamp is GPS seconds and optional nanoseconds, or a date such as 52510.356MJD")
    return f"{seconds + sum(rest) / 1e9:.9f}"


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
