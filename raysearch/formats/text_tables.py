"""Tables of numbers in text files, as people type them and as programs and spreadsheets save them.

A header names the columns. Without one, a row is its leading numbers and then a remark.
"""

import csv
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from raysearch.errors import InputError

MAX_BYTES = 50_000_000
REMARK, IGNORED = "remark", "ignored"  # kinds of column that any table may have
_EXTRAS = {
    REMARK: r"comments?|causes?|descriptions?|notes?|remarks?|sources?|origin|name|label|reason",
    IGNORED: r"index|id|n|no|seg|segment|unnamed \d+|snr|amplitude|height|power|significance",
}
_SCALES = {"hz": 1.0, "khz": 1e3, "mhz": 1e-3, "s": 1.0, "sec": 1.0, "gps": 1.0}  # units that a value may carry
_HEADER_SCALES = {  # patterns of the units that change a whole column
    r"(?<![a-z])khz": 1e3,
    r"(?<![a-z])mhz": 1e-3,
    r"[\[(]min(ute)?s?[\])]": 60.0,
    r"[\[(](h|hrs?|hours?)[\])]": 3600.0,
    r"[\[(](d|days?)[\])]": 86400.0,
}
_UNIT = rf"(?:{'|'.join(_SCALES)})\b"
_SPAN = r"\s*(-|–|—|to|±|\+/?-)\s*"

# A cell between separators: a number, whose thousands may be spaced, with a unit; or two, as in `60 +/- 0.1 Hz`.
_AMOUNT = rf"([+-]?[.,]?\d(?:[\d.,]|[ '\u00a0\u202f](?=\d{{3}}\b))*(?:e[+-]?\d+)?)\s*({_UNIT})?"
_QUANTITY = re.compile(rf"{_AMOUNT}(?:{_SPAN}{_AMOUNT})?", re.IGNORECASE)
_VALUE = re.compile(rf"{_QUANTITY.pattern}|[\d.]+mjd", re.IGNORECASE)  # LAL's timestamps may be Julian dates

# A cell between spaces: such a quantity without spaced thousands, or a word with its unit in brackets.
_PLAIN = rf"[+-]?[\d.,]+(?:e[+-]?\d+)?(?:\s*{_UNIT})?"
_WORD = re.compile(rf"{_PLAIN}(?:{_SPAN}{_PLAIN})?(?!\S)|\S+(?:\s+[\[(].*?[\])](?!\S))?", re.IGNORECASE)

_COMMENT = re.compile(r"%|/\*|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #DIV/0! is a damaged value
_STARTS_WITH_NUMBER = re.compile(r'[\s,;"]*[+-]?\.?\d')
_DAMAGED_ROW = re.compile(r"^\W*(n/?a|nan|inf|null|none)\b|#|(?<![\w.])(\d+[.,]\d+|\d{9,})\b", re.IGNORECASE)


class Vocabulary(NamedTuple):
    """What the header of one kind of list may say."""

    columns: Mapping[str, str]  # for each column, a pattern of its names in lower case, without `fillers`
    fillers: str  # a pattern of words that add nothing to a name


class Row(NamedTuple):
    place: str  # file and line, for messages
    cells: list[str]  # those that should hold numbers
    remark: str
    text: str  # as written, without its comment
    has_words: bool  # whether the remark is part of the row, and not a comment

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message} (found {self.text!r:.80})")


@dataclass(frozen=True)
class TextTable:
    columns: list[str] | None  # the name of each of a row's cells; None without a header that is understood
    scales: list[float]  # of each cell, from the header's units
    others: list[str]  # the header's names that are not understood
    preamble: list[str]  # titles, comments and header before the first row
    rows: list[Row]
    decimal_comma: bool

    def numbers(self, row: Row) -> list[float]:
        """The row's values, in Hz or s. A cell such as `59.9 - 60.1` or `60 ± 0.1` gives both of its ends."""
        return [
            value for cell, scale in zip(row.cells, self.scales, strict=True) for value in self._cell(row, cell, scale)
        ]

    def _cell(self, row: Row, cell: str, scale: float) -> list[float]:
        if not (found := _QUANTITY.fullmatch(cell)):
            raise row.error(f"{cell!r:.40} is not a number")
        first, unit, sign, second, last_unit = found.groups()
        value = self._number(row, first) * _SCALES.get((unit or last_unit or "").lower(), scale)
        if not sign:
            return [value]
        other = self._number(row, second) * _SCALES.get((last_unit or unit or "").lower(), scale)
        return [value - other, value + other] if sign[0] in "±+" else [value, other]

    def _number(self, row: Row, text: str) -> float:
        point, grouping = ",." if self.decimal_comma else ".,"
        whole = text.partition(point)[0]
        if re.fullmatch(rf"[1-9]\d{{0,2}}([{grouping}'\s]\d{{3}})+", whole):
            text = re.sub(r"\D", "", whole) + text[len(whole) :]
        if not re.fullmatch(rf"[+-]?(\d+[{point}]?\d*|[{point}]\d+)([eE][+-]?\d{{1,2}}|[eE][+-]0\d\d)?", text):
            raise row.error(f"{text!r:.40} is not a number with {point!r} as its decimal mark")
        return float(text.replace(",", "."))


class _Line(NamedTuple):
    number: int
    text: str
    comment: str


class _Header(NamedTuple):
    separator: str
    names: list[str]
    kinds: list[str | None]  # a column of the vocabulary, REMARK or IGNORED; None if not understood


def read_text(path: str) -> str:
    import charset_normalizer

    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES or (decoded := charset_normalizer.from_bytes(content).best()) is None:
        raise InputError(f"{path} is not a text file of at most {MAX_BYTES // 10**6} MB")
    return str(decoded)


def parse(path: str, text: str, vocabulary: Vocabulary) -> TextTable:
    """Titles may come before the first row. After it, only comments, empty rows and a repeated header are skipped."""
    lines = [line for line in itertools.starmap(_line, enumerate(text.splitlines(), 1)) if line.text or line.comment]
    first, header = _first_row(lines, vocabulary)
    before = {line.text for line in lines[:first]} | {""}
    body = [line for line in lines[first:] if line.text not in before]
    if not body:
        raise InputError(f"{path} holds no rows of numbers")
    preamble = [line.text or f"# {line.comment}" for line in lines[:first]]
    if header:
        rows = [_named_row(path, line, header) for line in body]
        used = [(name, kind) for name, kind in zip(header.names, header.kinds, strict=True) if _is_column(kind)]
        columns, scales = [str(kind) for _, kind in used], [_scale(name) for name, _ in used]
        others = [name for name, kind in zip(header.names, header.kinds, strict=True) if kind is None]
        return TextTable(columns, scales, others, preamble, rows, _has_decimal_commas(rows))
    for line in lines[:first]:
        if _DAMAGED_ROW.search(line.text):
            raise _row(path, line, []).error("this row is damaged; if it is a title, start it with #")
    separator = _separator(body[0].text)
    rows = [_plain_row(path, line, separator) for line in body]
    for row in rows:
        if not row.cells or len(row.cells) != len(rows[0].cells):
            raise row.error(f"expected {len(rows[0].cells) or 'plain'} number(s) at the start of the row")
    names = [name for name in _split(lines[first - 1].text, separator) if name] if first else []
    others = names if len(names) > 1 and len(names) in (len(rows[0].cells), len(rows[0].cells) + 1) else []
    return TextTable(None, [1.0] * len(rows[0].cells), others, preamble, rows, _has_decimal_commas(rows))


def _line(number: int, written: str) -> _Line:
    text, *comment = _COMMENT.split(written, maxsplit=1)
    text = text.rstrip().lstrip(" ") if text.strip(' \t,;"') else ""
    return _Line(number, text, "".join(comment).removesuffix("*/").strip())


def _first_row(lines: Sequence[_Line], vocabulary: Vocabulary) -> tuple[int, _Header | None]:
    """Where the rows start, and their header."""
    header = None
    for index, line in enumerate(lines):
        if not line.text:
            continue
        if header and (units := _units_row(line.text, header)):
            header = header._replace(names=units)
        elif not _STARTS_WITH_NUMBER.match(line.text) and (found := _header(line.text, vocabulary)):
            header = found
        elif header:
            return index, header
        elif _STARTS_WITH_NUMBER.match(line.text):
            return index, _commented_header(lines[:index], line.text, vocabulary)
    return len(lines), None


def _commented_header(before: Sequence[_Line], first_row: str, vocabulary: Vocabulary) -> _Header | None:
    """The last comment that reads as a header and fits the first row."""
    for header in filter(None, (_header(line.comment, vocabulary) for line in reversed(before) if not line.text)):
        if header.separator in " \t":
            header = header._replace(separator=_separator(first_row))
        if len(_split(first_row, header.separator)) == len(header.names) or header.kinds[-1] == REMARK:
            return header
    return None


def _header(text: str, vocabulary: Vocabulary) -> _Header | None:
    """The reading of a line that names most columns. Words between spaces are a title unless all are understood."""
    text = text[:1000]
    readings, separators = [], [each for each in "\t;," if each in text]
    for separator in separators or " ":
        names = _split(text, separator)
        kinds = [_kind(name, vocabulary) for name in names]
        if any(map(_is_column, kinds)) and (separator != " " or None not in kinds):
            readings.append(_Header(separator, names, kinds))
    if not separators and _is_column(kind := _kind(text, vocabulary)):
        readings.append(_Header(";", [text], [kind]))  # one name of several words
    best = max(readings, key=lambda each: (len(set(filter(_is_column, each.kinds))), -len(each.names)), default=None)
    return None if best is None or any(_QUANTITY.fullmatch(name) for name in best.names) else best


def _kind(name: str, vocabulary: Vocabulary) -> str | None:
    """The column that a header's name stands for, whatever its case, punctuation and unit."""
    if not name:
        return IGNORED  # pandas's index
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])(?!Hz)", " ", re.sub(r"[\[(（].*[\])）]", " ", name)).lower()
    words = re.sub(r"[\W_]+", " ", words)
    words = " ".join(re.sub(rf"\b({vocabulary.fillers}|in|of|or|{_UNIT})\b", " ", words).split())
    if not re.search(r"\w", name):
        return None
    return next((kind for kind, names in {**_EXTRAS, **vocabulary.columns}.items() if re.fullmatch(names, words)), None)


def _is_column(kind: str | None) -> bool:
    return kind not in (None, REMARK, IGNORED)


def _scale(name: str) -> float:
    return next((scale for unit, scale in _HEADER_SCALES.items() if re.search(unit, name.lower())), 1.0)


def _units_row(text: str, header: _Header) -> list[str] | None:
    """The header's names with their units, if this is a row of units."""
    cells = _split(text, header.separator)
    if not all(re.fullmatch(rf"[\[(]?({_UNIT}|-|1/.*hz.*)?[\])]?", cell.lower()) for cell in cells):
        return None
    return [f"{name} [{unit}]" for name, unit in zip(header.names, itertools.chain(cells, itertools.repeat("")))]  # noqa: B905


def _separator(text: str) -> str:
    """What follows the first number of a row."""
    found = re.match(r'[\s,;]*(?:"[^"]*"|[^\s,;]+(?:,[\deE+-]+(?=\s*[;\t]))?)(?:[^,;\t]{0,20}?)\s*([,;\t]|$)', text)
    return found[1] if found and found[1] in (",", ";") else " "


def _split(text: str, separator: str) -> list[str]:
    if separator == " ":
        return [word[0] for word in _WORD.finditer(text.replace('"', " "))]
    return [cell.strip() for cell in next(csv.reader([text[:10_000]], delimiter=separator, skipinitialspace=True), [])]


def _row(path: str, line: _Line, cells: list[str], remark: str = "") -> Row:
    return Row(
        f"{path}, line {line.number}", cells, " ".join((remark or line.comment).split()), line.text, bool(remark)
    )


def _named_row(path: str, line: _Line, header: _Header) -> Row:
    cells, count = _split(line.text, header.separator), len(header.names)
    if header.separator == "\t" and len(cells) > count:  # tabs that align the columns
        cells = [cell for cell in cells if cell]
    words = list(itertools.takewhile(lambda cell: not _QUANTITY.fullmatch(cell), cells[count:]))
    if len(cells) > count + len(words) and header.kinds[-1] != REMARK:
        raise _row(path, line, []).error(f"the header names {count} column(s), but the row has more numbers")
    named = list(itertools.zip_longest(cells[:count], header.kinds, fillvalue=""))
    remark = " ".join([cell for cell, kind in named if kind == REMARK] + cells[count:])
    return _row(path, line, [cell for cell, kind in named if _is_column(kind)], remark)


def _plain_row(path: str, line: _Line, separator: str) -> Row:
    cells = _split(line.text.lstrip(",;"), separator)
    numbers = list(itertools.takewhile(_VALUE.fullmatch, cells))
    rest = [cell for cell in cells[len(numbers) :] if cell]
    if any(map(_QUANTITY.fullmatch, rest)) or (rest and not re.search(r"[^\W\d]", rest[0])):
        raise _row(path, line, []).error("numbers must come first; start a remark with # or name the columns")
    return _row(path, line, numbers, " ".join(rest))


def _has_decimal_commas(rows: Sequence[Row]) -> bool:
    """Whether some number can only be read with a decimal comma. A lone 1,234 can be read in two ways."""
    numbers = [(row, number) for row in rows for cell in row.cells for number in re.findall(r"[\d.,]+", cell)]
    commas = [(row, number) for row, number in numbers if re.fullmatch(r"[\d.]*,\d+", number)]
    if any(not re.fullmatch(r"[1-9]\d{0,2},\d{3}", number) for _, number in commas):
        return True
    if any(re.fullmatch(r"\d{1,3}(\.\d{3}){2,}", number) for _, number in numbers):
        return True
    if commas and not any("." in number or number.count(",") > 1 for _, number in numbers):
        raise commas[0][0].error(
            f"the comma of {commas[0][1]} may mark decimals or thousands: write a point, or nothing"
        )
    return False
