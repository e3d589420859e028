"""Tables of numbers in text files. A header names the columns; without one, a row is numbers and then a remark."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from raysearch.errors import InputError

MAX_BYTES = 50_000_000
MAX_LINE = 10_000  # characters
HERTZ = {"": 1.0, "hz": 1.0, "khz": 1e3, "mhz": 1e-3}
REMARK, IGNORED = "remark", "ignored"
_COMMON_NAMES = {
    REMARK: "comment comments cause description note notes remark remarks source name label",
    IGNORED: "index id n seg segment unnamed0 snr amplitude power",
}

# A value is a number with its unit, or two that make a band: `59.9 - 60.1`, `60 Hz +/- 100 mHz`.
_AMOUNT = r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?) ?([km]?hz|gps|mjd)?"
VALUE = re.compile(rf"{_AMOUNT}(?: ?(-|–|±|\+/-) ?{_AMOUNT})?", re.IGNORECASE)
_WORD = re.compile(rf"{VALUE.pattern}(?!\S)|\S+(?: [\[(].*?[\])])?", re.IGNORECASE)  # a name keeps its [unit]
_COMMENT = re.compile(r"%|/\*|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #DIV/0! is a damaged value
_NO_TITLE = re.compile(r"^\W*(\d|(n/?a|nan|inf|null|none)\b)|#|\b\d+[.,]\d|\d{9}", re.IGNORECASE)
_NO_REMARK = re.compile(r"[\W\d]*|\W*[a-z]*(hz|hertz)\b.*", re.IGNORECASE)  # a stray sign, number or unit

Names = Mapping[str, str]
"""For each column of a kind of list, what a header may call it: in lower case and without spaces or punctuation."""


class Row(NamedTuple):
    place: str  # file and line, for messages
    text: str  # as written, without its comment
    values: list[str]  # each matches VALUE, and has a decimal point
    remark: str  # the row's words, or else its comment
    has_words: bool

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message} (found {self.text!r:.80})")


class TextTable(NamedTuple):
    columns: dict[str, str] | None  # of a row's values, each with the unit that the header gives; None without one
    rows: list[Row]
    preamble: list[str]  # the titles, comments and header before the first row


class _Line(NamedTuple):
    place: str
    text: str
    comment: str

    def error(self, message: str) -> InputError:
        return Row(self.place, self.text or self.comment, [], "", False).error(message)


class _Header(NamedTuple):
    line: _Line
    separator: str
    names: list[str]
    columns: list[str | None]  # a key of the `Names`, REMARK or IGNORED; None if the name is unknown

    @property
    def used(self) -> list[int]:
        return [place for place, column in enumerate(self.columns) if column not in (None, REMARK, IGNORED)]


def read_text(path: str) -> str:
    import charset_normalizer

    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES or (decoded := charset_normalizer.from_bytes(content).best()) is None:
        raise InputError(f"{path} is not a text file of at most {MAX_BYTES // 10**6} MB")
    return unicodedata.normalize("NFKC", str(decoded))


def parse(path: str, text: str, names: Names) -> TextTable:
    """Titles may come before the header. After it, only comments, empty rows and the header again are skipped."""
    lines = [_line(f"{path}, line {number}", each) for number, each in enumerate(text.splitlines(), 1)]
    first, header = _start(lines, names)
    before = [line for line in lines[:first] if line.text or line.comment]
    body = [line for line in lines[first:] if line.text not in ("", header and header.line.text)]
    if not body:
        raise InputError(f"{path} holds no rows of numbers")
    preamble = [line.text or f"# {line.comment}" for line in before]
    separator = _separator(body[0].text)
    if header := header or _commented_header(before, body[0], separator, names):
        return TextTable(_columns(header, names), _with_points([_named(each, header) for each in body]), preamble)
    rows = [_plain(line, separator) for line in body]
    for row in rows:
        if not row.values or len(row.values) != len(rows[0].values):
            raise row.error(f"expected {len(rows[0].values) or 'plain'} number(s) first; start a title with #")
    if all(re.fullmatch(r"\d+,\d{1,6}", row.text) for row in rows):
        raise rows[0].error("the comma may mark decimals or columns: write a decimal point, or a header")
    return TextTable(None, _with_points(rows), preamble)


def _line(place: str, written: str) -> _Line:
    if len(written) > MAX_LINE:
        raise InputError(f"{place} has over {MAX_LINE:,} characters: write one entry on each line")
    text, *comment = _COMMENT.split(written, maxsplit=1)
    return _Line(place, text.rstrip() if text.strip(' \t,;"') else "", "".join(comment).removesuffix("*/").strip())


def _start(lines: Sequence[_Line], names: Names) -> tuple[int, _Header | None]:
    """Where the rows start, and the header above them unless that is a comment."""
    for index, line in enumerate(lines):
        if line.text and (header := _header(line, line.text, names)):
            return index + 1, header
        if _NO_TITLE.search(line.text):
            return index, None
    return len(lines), None


def _commented_header(before: Sequence[_Line], first: _Line, separator: str, names: Names) -> _Header | None:
    """The last comment that reads as a header and has a name for each value of the `first` row."""
    count = len(_leading_values(_split(first.text, separator)))
    for line in reversed(before):
        header = _header(line, line.comment, names, count)
        if header and len(header.names) - header.columns.count(REMARK) == count:
            return header._replace(separator=separator)
    return None


def _header(line: _Line, text: str, names: Names, count: int = 0) -> _Header | None:
    """The reading that names most columns. Words between spaces are a title, unless all are known or `count` many."""
    known = {name: column for column, own in (*_COMMON_NAMES.items(), *names.items()) for name in own.split()}
    known[""] = IGNORED  # pandas's index
    readings = []
    for separator in [each for each in ";\t," if each in text] or "; ":  # without any, it may be one name of two words
        cells = _split(text, separator)
        header = _Header(line, separator, cells, [known.get(_name_and_unit(cell)[0]) for cell in cells])
        is_title = separator == " " and None in header.columns and len(cells) != count
        if header.used and not is_title and not any(map(VALUE.fullmatch, cells)):
            readings.append(header)
    return max(readings, key=lambda each: len({each.columns[place] for place in each.used}), default=None)


def _name_and_unit(cell: str) -> tuple[str, str]:
    """Of `Left width [Hz]` or `freq_khz`."""
    found = re.fullmatch(r"(.*?)(?:[\[(](.*)[\])]|[ _/]([km]?hz|s))?", cell.lower(), re.DOTALL)
    assert found
    return re.sub(r"[\W_]", "", found[1]) or found[1], (found[2] or found[3] or "").strip()


def _columns(header: _Header, names: Names) -> dict[str, str]:
    if None in header.columns:
        unknown, allowed = header.names[header.columns.index(None)], [key for key in names if key != IGNORED]
        raise header.line.error(
            f"cannot tell what {unknown!r:.40} holds: delete the column, or call it {', '.join(allowed)} or comment"
        )
    columns = {str(header.columns[place]): _name_and_unit(header.names[place])[1] for place in header.used}
    if len(columns) < len(header.used):
        raise header.line.error("two columns have the same meaning")
    return columns


def _separator(text: str) -> str:
    """The one that finds most values at the start of a row, or else the longest."""
    values = {each: _leading_values(_split(text, each)) for each in "; ,"}
    return max(values, key=lambda each: (len(values[each]), len("".join(values[each]))))


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        return [word[0] for word in _WORD.finditer(" ".join(text.replace('"', " ").split()))]
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _leading_values(cells: Sequence[str]) -> list[str]:
    return list(itertools.takewhile(VALUE.fullmatch, cells))


def _named(line: _Line, header: _Header) -> Row:
    """A last remark may hold the separator, but may not start with a number: that could be a value's decimals."""
    cells, count = _split(line.text, header.separator), len(header.names)
    if header.separator == "\t" and len(cells) > count:  # tabs that align the columns
        cells = [cell for cell in cells if cell]
    remarks = [place for place, column in enumerate(header.columns) if column == REMARK]
    if len(cells) > count and VALUE.fullmatch(cells[min([*remarks, count])]):
        raise line.error(f"the header names {count} column(s), but the row has more numbers")
    cells += [""] * (count - len(cells))
    values = [cells[place] for place in header.used]
    if damaged := [value for value in values if not VALUE.fullmatch(value)]:
        raise line.error(f"{damaged[0]!r:.40} is not a plain number, such as 1083.7")
    return _row(line, values, [*(cells[place] for place in remarks), *cells[count:]])


def _plain(line: _Line, separator: str) -> Row:
    cells = _split(line.text, separator)
    values = _leading_values(cells)
    words = [cell for cell in cells[len(values) :] if cell]
    if values and words and (any(map(VALUE.fullmatch, words)) or _NO_REMARK.fullmatch(words[0])):
        raise line.error("plain numbers must come first; start a remark with #, or name the columns")
    return _row(line, values, words)


def _row(line: _Line, values: list[str], words: list[str]) -> Row:
    remark = " ".join(" ".join(words).split())
    return Row(line.place, line.text, values, remark or line.comment, bool(remark))


def _with_points(rows: list[Row]) -> list[Row]:
    """A comma within a value marks decimals, unless it may mark thousands."""
    commas = [(row, value) for row in rows for value in row.values if "," in value]
    has_points = any("." in value for row in rows for value in row.values)
    if commas and (has_points or all(re.search(r"(?<!\d)[1-9]\d{0,2},\d{3}(?![\dEe])", value) for _, value in commas)):
        raise commas[0][0].error(f"the comma of {commas[0][1]} may mark decimals or thousands: write a point, or none")
    return [row._replace(values=[value.replace(",", ".") for value in row.values]) for row in rows]


def hertz(row: Row, value: str, column_unit: str = "") -> list[float]:
    """A value in Hz, or both ends of a band."""
    found = VALUE.fullmatch(value)
    assert found
    first, first_unit, sign, second, last_unit = found.groups()
    units = [(own or other or column_unit).lower() for own, other in itertools.permutations((first_unit, last_unit))]
    if not HERTZ.keys() >= set(units):
        raise row.error(f"a frequency is in Hz, mHz or kHz, not {units[0]!r:.40}")
    one, other = float(first) * HERTZ[units[0]], float(second or 0) * HERTZ[units[1]]
    return [one] if not sign else [one, other] if sign in "-–" else [one - other, one + other]


def number(row: Row, value: str) -> float:
    """A value that has no unit."""
    try:
        return float(value)
    except ValueError:
        raise row.error(f"{value!r:.40} is not a plain number") from None
