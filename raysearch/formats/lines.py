"""Lists of instrumental lines and combs. docs/data.md gives their layouts."""

import re
from pathlib import Path

import numpy as np

from raysearch.errors import InputError
from raysearch.formats import text_tables
from raysearch.formats.folder import Table
from raysearch.formats.text_tables import Row, TextTable, Vocabulary

MAX_LINES = 2_000_000  # once combs are expanded; LIGO's lists have tens of thousands
# Without a header, a wider band is more likely a frequency beside some other number. The widest real ones hold the
# violin modes, and span under a tenth of their frequency.
WIDEST_HZ, WIDEST_SHARE = 10.0, 0.2

_VOCABULARY = Vocabulary(
    {
        "frequency": r"|f0|cent(er|re|ral)|peak|frequenz|fréquence",
        "low": r"f?(lo|low|lower|min|minimum|start|from)( edge)?",
        "high": r"f?(hi|high|upper|max|maximum|end|stop|to)( edge)?",
        "left": r"left( width| wing)?",
        "right": r"right( width| wing)?",
        "half width": r"half ?width|hwhm",
        "full width": r"full ?width|fwhm",
        "spacing": r"(comb )?spacing",
        "count": r"count|(n|num|number) harmonics",
        "type": r"(comb )?type",
        "offset": r"offset",
        "first": r"first( harmonic)?",
        "last": r"last( harmonic)?",
    },
    r"frequency|freq|f|line|visible",
)
_LIGO = ("spacing", "type", "offset", "first", "last", "left", "right")
_S5 = ("low", "spacing", "count", "left", "right")
_WITHOUT_HEADER = {1: ("frequency",), 2: ("low", "high"), 3: ("frequency", "left", "right"), 5: _S5, 7: _LIGO}
_LAYOUTS = [
    *_WITHOUT_HEADER.values(),
    ("frequency", "half width"),
    ("frequency", "full width"),
    ("frequency", "low", "high"),
]
_MANY = re.compile(r"\b(comb|harmonics|multiples)\b", re.IGNORECASE)
_ADVICE = "name the columns `frequency`, `low,high`, `frequency,left,right` or `frequency,half width`"


def read_lines(path: str) -> Table:
    """`low` and `high` (Hz) and `cause` of every line, with combs expanded."""
    table = text_tables.parse(path, text_tables.read_text(path), _VOCABULARY)
    columns = _columns(path, table)
    if set(columns) == set(_LIGO):
        bands, counts = _ligo_combs(path, table, columns)
    elif set(columns) == set(_S5):
        bands, counts = _s5_combs(table, columns)
    else:
        bands, counts = np.array([_band(table, row, columns) for row in table.rows]).T, np.ones(len(table.rows), int)
    return {"low": bands[0], "high": bands[1], "cause": np.repeat([row.remark for row in table.rows], counts)}


def _columns(path: str, table: TextTable) -> list[str]:
    """The name of each cell of a row, which together are one of the layouts."""
    first = table.rows[0]
    if table.columns is None:
        if table.others and len(first.cells) in (2, 3):
            raise InputError(
                f"{path}: cannot tell what {', '.join(table.others)} hold: {_ADVICE}, or start a title with #"
            )
        if table.preamble and re.search(r"\b[km]hz\b", table.preamble[-1], re.IGNORECASE) and len(first.cells) < 5:
            raise InputError(
                f"{path}: {table.preamble[-1]!r:.80} names a unit: write a header such as `frequency [kHz]`"
            )
        if len(first.cells) not in _WITHOUT_HEADER:
            raise first.error(f"no list of lines has {len(first.cells)} numbers in a row: {_ADVICE}")
        if all(re.fullmatch(r"\d+,\d+", row.text) for row in table.rows):
            raise first.error("the comma may mark decimals or columns: write a decimal point, or the header `low,high`")
        return list(_WITHOUT_HEADER[len(first.cells)])
    columns = table.columns
    if "type" in columns and "offset" not in columns and "first" not in columns:
        raise InputError(f"{path}: a column `type` belongs to LIGO's seven columns: call any other one `comment`")
    if "type" in columns or "count" in columns:  # the frequency is a comb's spacing, or its start
        columns = [("spacing" if "type" in columns else "low") if name == "frequency" else name for name in columns]
    unclear = [name for name in table.others if re.search(r"width|harmonic|delta|^df|±|\+/?-", name.lower())]
    if unclear or sorted(columns) not in map(sorted, _LAYOUTS):
        raise InputError(f"{path}: cannot tell each line's band from {', '.join(table.columns + unclear)}: {_ADVICE}")
    return columns


def _band(table: TextTable, row: Row, columns: list[str]) -> tuple[float, float]:
    values = table.numbers(row)
    written_as_band = len(values) > len(columns)
    if written_as_band and len(columns) > 1:
        raise row.error("a band such as `59.9 - 60.1` must be the only number of its row")
    named = dict(zip(("low", "high") if written_as_band else columns, values, strict=True))
    half, freq = named.get("half width", named.get("full width", 0) / 2), named.get("frequency", np.nan)
    low, high = named.get("low", freq - named.get("left", half)), named.get("high", freq + named.get("right", half))
    outside = freq < low or freq > high or low < freq / 2  # as when edges are called widths, or the reverse
    if not 0 <= low <= high or min(values) < 0 or high == 0 or outside:
        raise row.error("a line is `frequency`, `low high` or `frequency left-width right-width`")
    if table.columns is None and low == high and row.has_words and _MANY.search(row.remark):
        raise row.error("write a comb as `start spacing count left-width right-width`, or start the remark with #")
    if table.columns is None and not written_as_band and high - low > max(WIDEST_HZ, WIDEST_SHARE * low):
        raise row.error(f"this would veto {low:g} to {high:g} Hz: if so, write `{low:g} - {high:g}`; if not, {_ADVICE}")
    return low, high


def _comb_columns(table: TextTable, columns: list[str], order: tuple[str, ...]) -> np.ndarray:
    """[column of `order`, row]."""
    rows = [table.numbers(row) for row in table.rows]
    for row, values in zip(table.rows, rows, strict=True):
        if len(values) != len(columns):
            raise row.error("each column of a comb holds one number")
    return np.array(rows).T[[columns.index(name) for name in order]]


def _check_combs(table: TextTable, valid: np.ndarray, counts: np.ndarray, layout: str) -> np.ndarray:
    """The number of lines in each row."""
    for index in np.flatnonzero(~(valid & (counts >= 1) & (counts % 1 == 0)))[:1]:
        raise table.rows[index].error(f"a comb is {layout}")
    if counts.sum() > MAX_LINES:
        raise table.rows[counts.argmax()].error(f"the combs have more than {MAX_LINES:,} lines")
    return counts.astype(int)


def _s5_combs(table: TextTable, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """[(low, high), line], and the number of lines in each row."""
    start, spacing, counts, left, right = values = _comb_columns(table, columns, _S5)
    valid = (values >= 0).all(0) & ((spacing > 0) | (counts == 1))
    counts = _check_combs(table, valid, counts, "`start spacing count left-width right-width`")
    centres = np.concatenate([a + b * np.arange(count) for a, b, count in zip(start, spacing, counts, strict=True)])
    return np.array([centres - left.repeat(counts), centres + right.repeat(counts)]), counts


def _ligo_combs(path: str, table: TextTable, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """[(low, high), line] as LAL expands them, and the number of lines in each row."""
    from lalpulsar.lineFileParser import LineFileParser

    spacing, kind, offset, first, last, left, right = values = _comb_columns(table, columns, _LIGO)
    valid = np.isin(kind, (0, 1, 2, 3)) & (np.minimum(spacing, np.minimum(left, right)) >= 0) & (first % 1 == 0)
    layout = "`spacing type offset first-harmonic last-harmonic left-width right-width`, of type 0 to 3"
    counts = _check_combs(table, valid, last - first + 1, layout)
    run = _observing_run(path, table, bool((kind == 3).any()))
    scaling = kind == 2
    for index in np.flatnonzero(scaling & ((first != 1) | (offset != 0)) & (run is None))[:1]:
        raise table.rows[index].error("widths of type 2 changed meaning in O4: name the run in a first line, as `# O3`")
    for index in np.flatnonzero(scaling & (first * spacing + offset <= 0) & (run == "O4"))[:1]:
        raise table.rows[index].error("a comb of type 2 must start above 0 Hz")
    rows = [",".join(map(repr, row)) for row in values.T.tolist()]
    parser = LineFileParser()  # it needs two rows or more, so the first is repeated
    parser.parse_identified_lines_csv([*rows, rows[0]], run or "O3", include_type_3=True, delimiter=",")
    return np.array([parser.lines_left_side, parser.lines_right_side])[:, : counts.sum()], counts


def _observing_run(path: str, table: TextTable, has_type_3: bool) -> str | None:
    """ "O4" for the convention of O4 and later, which brought type 3 and a column of segments; "O3" for earlier."""
    if has_type_3 or "segments" in " ".join(table.preamble[-1:]).lower():
        return "O4"
    for text in (" ".join(table.preamble[:1]), " ".join(table.preamble), Path(path).name.upper()):
        runs = {"O3" if run <= "3" else "O4" for run in re.findall(r"(?<![A-Za-z])O([1-9])(?!\d)", text)}
        if len(runs) == 1:
            return runs.pop()
    return None
