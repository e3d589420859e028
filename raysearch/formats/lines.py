"""Lists of instrumental lines and combs. docs/data.md gives their layouts."""

import math
import re
from pathlib import Path

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import text_tables
from raysearch.formats.folder import Table
from raysearch.formats.text_tables import Row, TextTable

MAX_LINES = 2_000_000  # once combs are expanded; LIGO's lists have tens of thousands
# Without a header, a wider band is more likely a frequency beside some other number. The widest real ones hold the
# violin modes, and span under a tenth of their frequency.
WIDEST_HZ, WIDEST_SHARE = 10.0, 0.2

_NAMES = {
    "frequency": "frequency freq f f0 line linefrequency centre center frequenz",
    "low": "low lower min start from flow fmin freqlow freqmin lowfrequency minfrequency startfrequency",
    "high": "high upper max end stop to fhigh fmax freqhigh freqmax highfrequency maxfrequency endfrequency",
    "left": "left leftwidth leftwing",
    "right": "right rightwidth rightwing",
    "half width": "halfwidth hwhm",
    "full width": "fullwidth fwhm",
    "spacing": "spacing frequencyorfrequencyspacing",
    "count": "count",
    "type": "type combtype",
    "offset": "offset frequencyoffset",
    "first": "first firstharmonic firstvisibleharmonic",
    "last": "last lastharmonic lastvisibleharmonic",
    text_tables.IGNORED: "segments segmentsknowntobepresent",  # of O4's lists; a line is vetoed at all times
}
_LIGO = ("spacing", "type", "offset", "first", "last", "left", "right")  # as LAL's parser takes them
_S5 = ("low", "spacing", "count", "left", "right")
_WITHOUT_HEADER = {1: ("frequency",), 2: ("low", "high"), 3: ("frequency", "left", "right"), 5: _S5, 7: _LIGO}
_LAYOUTS = [*_WITHOUT_HEADER.values(), ("frequency", "half width"), ("frequency", "full width")]
_ADVICE = "name the columns `frequency`, `low,high`, `frequency,left,right` or `frequency,half width`"


def read_lines(path: str) -> Table:
    """`low` and `high` (Hz) and `cause` of every line, with combs expanded."""
    table = text_tables.parse(path, text_tables.read_text(path), _NAMES)
    columns = table.columns or _unnamed_columns(path, table)
    if set(columns) not in map(set, _LAYOUTS):
        raise InputError(f"{path}: cannot tell each line's band from {', '.join(columns)}: {_ADVICE}")
    if "spacing" in columns:
        combs = np.array([_comb(row, _values(row, columns)) for row in table.rows])
        (low, high), counts = _expanded(combs, table, _observing_run(path, table, combs))
    else:
        low, high = np.array([_band(row, _values(row, columns), bool(table.columns)) for row in table.rows]).T
        counts = np.ones(len(low), int)
    return {"low": low, "high": high, "cause": np.repeat([row.remark for row in table.rows], counts)}


def _unnamed_columns(path: str, table: TextTable) -> dict[str, str]:
    """A title just above the rows must not be something that could change their meaning."""
    count, title = len(table.rows[0].values), "".join(table.preamble[-1:])
    if count not in _WITHOUT_HEADER:
        raise table.rows[0].error(f"no list of lines has {count} numbers in a row: {_ADVICE}")
    if count < 5 and re.search(r"\b[km]hz\b", title, re.IGNORECASE):
        raise InputError(f"{path}: {title!r:.80} names a unit: write a header such as `frequency [kHz]`")
    names = re.findall("[^,;]+" if re.search("[,;]", title) else r"\S+", title)
    if count in (2, 3) and title[:1] != "#" and len(names) - count in (0, 1):
        raise InputError(f"{path}: cannot tell what {title!r:.80} names: {_ADVICE}, or start a title with #")
    return dict.fromkeys(_WITHOUT_HEADER[count], "")


def _values(row: Row, columns: dict[str, str]) -> dict[str, float]:
    """By column. A lone `frequency` that is written as a band gives `low` and `high`, and is marked `written`."""
    named: dict[str, float] = {}
    for (column, unit), value in zip(columns.items(), row.values, strict=True):
        counts = column in ("count", "type", "first", "last")
        ends = [text_tables.number(row, value)] if counts else text_tables.hertz(row, value, unit)
        if len(ends) > 1 and len(columns) > 1:
            raise row.error("a band such as `59.9 - 60.1` must be the only number of its row")
        named |= {column: ends[0]} if len(ends) == 1 else {"low": ends[0], "high": ends[1], "written": True}
    if not all(math.isfinite(value) and (value >= 0 or column == "offset") for column, value in named.items()):
        raise row.error("frequencies and widths cannot be negative or infinite")
    return named


def _band(row: Row, named: dict[str, float], has_header: bool) -> tuple[float, float]:
    half, freq = named.get("half width", named.get("full width", 0) / 2), named.get("frequency", math.nan)
    low, high = named.get("low", freq - named.get("left", half)), named.get("high", freq + named.get("right", half))
    if low > high or high == 0 or low < freq / 2:  # the last when edges are called widths
        raise row.error("a line is `frequency`, `low high` or `frequency left-width right-width`")
    if not has_header and low == high and row.has_words and re.search("comb|harmonics|multiples", row.remark.lower()):
        raise row.error("write a comb as `start spacing count left-width right-width`, or start the remark with #")
    if not has_header and "written" not in named and high - low > max(WIDEST_HZ, WIDEST_SHARE * low):
        raise row.error(f"this would veto {low:g} to {high:g} Hz: if so, write `{low:g} - {high:g}`; if not, {_ADVICE}")
    return low, high


def _comb(row: Row, named: dict[str, float]) -> list[float]:
    """In LIGO's seven columns. A comb of S5 is one of fixed widths, whose harmonics count from its start."""
    if "count" in named:
        named |= {"type": 1, "offset": named["low"], "first": 0, "last": named["count"] - 1}
    whole = named["first"] % 1 == named["last"] % 1 == 0 <= named["last"] - named["first"]
    if not whole or named["type"] not in (0, 1, 2, 3) or (named["spacing"] == 0 and named["last"] > named["first"]):
        raise row.error(
            "a comb is `start spacing count left-width right-width`, or "
            "`spacing type offset first-harmonic last-harmonic left-width right-width` with a type from 0 to 3"
        )
    if named["type"] == 2 and named["first"] * named["spacing"] + named["offset"] <= 0:
        raise row.error("a comb of type 2 must start above 0 Hz")
    return [named[column] for column in _LIGO]


def _expanded(combs: np.ndarray, table: TextTable, run: str) -> tuple[np.ndarray, np.ndarray]:
    """[(low, high), line] as LAL expands `combs` [row, 7], and the number of lines in each row."""
    from lalpulsar.lineFileParser import LineFileParser

    counts = combs[:, _LIGO.index("last")] - combs[:, _LIGO.index("first")] + 1
    if counts.sum() > MAX_LINES:
        raise table.rows[counts.argmax()].error(f"the combs have more than {MAX_LINES:,} lines")
    rows = [",".join(map(repr, row)) for row in combs.tolist()]
    parser = LineFileParser()  # it needs two rows or more, so the first is repeated
    parser.parse_identified_lines_csv([*rows, rows[0]], run, include_type_3=True, delimiter=",")
    return np.array([parser.lines_left_side, parser.lines_right_side])[:, : int(counts.sum())], counts.astype(int)


def _observing_run(path: str, table: TextTable, combs: np.ndarray) -> str:
    """The convention for widths of type 2: "O3", or "O4", which also brought type 3 and a column of segments."""
    _, kind, offset, first, *_ = combs.T
    if (kind == 3).any() or "segments" in "".join(table.preamble[-1:]).lower():
        return "O4"
    for text in (*table.preamble, Path(path).name.upper()):
        runs = {"O3" if run <= "3" else "O4" for run in re.findall(r"(?<![A-Za-z])O([1-9])(?!\d)", text)}
        if len(runs) == 1:
            return runs.pop()
    if (differs := (kind == 2) & ((first != 1) | (offset != 0))).any():
        row = table.rows[differs.argmax()]
        raise row.error("widths of type 2 changed meaning in O4: name the run in a first line, as `# O3`")
    return "O3"
