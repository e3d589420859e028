"""Text lists of segments, timestamps, lines and spectra, as people save them."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from raysearch.errors import InputError
from raysearch.formats.folder import Table

MAX_BYTES = 50_000_000
MAX_HARMONICS = 100_000
_GPS = (6e8, 2e9)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #DIV/0! is a damaged value
_DAMAGED_ROW = re.compile(r"^\W*\d|^[^,;\t]*[,;\t]\s*(\d+\.\d|\d{9})|^\S+\s+[\d.eE+-]+\s+\d")


class _Row(NamedTuple):
    place: str  # file and line, for messages
    numbers: list[float]
    text: str  # the words after the numbers, or the comment


def read_segments(path: str) -> np.ndarray:
    """GPS [segment, (start, end)]. An index before the times and a length after them may be present."""
    segments = []
    for row in _rows(path):
        times = [value for value in row.numbers if _GPS[0] < value < _GPS[1]]
        if len(times) != 2 or times[0] > times[1]:
            raise InputError(f"{row.place}: a segment is a GPS start and a later GPS end, not {row.numbers}")
        segments.append(times)
    return np.array(segments)


def read_timestamps(path: str) -> np.ndarray:
    """Sorted GPS times, from seconds that may be followed by nanoseconds."""
    times = []
    for row in _rows(path):
        seconds, nanoseconds = [*row.numbers, 0][:2]
        if len(row.numbers) > 2 or not (_GPS[0] < seconds < _GPS[1] and 0 <= nanoseconds < 1e9):
            raise InputError(f"{row.place}: a timestamp is GPS seconds and optional nanoseconds, not {row.numbers}")
        times.append(seconds + nanoseconds / 1e9)
    return np.sort(times)


def read_spectrum(path: str) -> np.ndarray:
    """[point, (Hz, amplitude spectral density)], rising in frequency. A power spectrum is known by its size."""
    rows = list(_rows(path))
    for row in rows:
        if len(row.numbers) != 2 or row.numbers[0] < 0 or not 0 <= row.numbers[1] < 1e-6:
            raise InputError(f"{row.place}: a spectrum has a frequency and a strain density, not {row.numbers}")
    points = np.array(sorted(row.numbers for row in rows))
    if points[:, 1].max() == 0:
        raise InputError(f"{path}: the spectrum is zero everywhere")
    points = points[points[:, 1] > 0]
    if np.median(points[:, 1]) < 1e-30:
        points[:, 1] **= 0.5
    return points


def read_lines(path: str) -> Table:
    """`low` and `high` (Hz) and `cause` of every line, with combs expanded.

    A row is a frequency; or low and high; or a frequency with its left and right widths; or the seven
    columns of LIGO's lists: spacing, type, offset, first and last harmonic, left and right width.
    """
    bands = [(low, high, row.text) for row in _rows(path) for low, high in _line_bands(row)]
    return dict(zip(("low", "high", "cause"), map(np.array, zip(*bands, strict=True)), strict=True))


def _line_bands(row: _Row) -> list[tuple[float, float]]:
    match row.numbers:
        case [freq] if freq > 0:
            return [(freq, freq)]
        case [low, high] if 0 <= low <= high:
            return [(low, high)]
        case [freq, left, right] if 0 <= min(left, right) <= max(left, right) < freq:
            return [(freq - left, freq + right)]
        case [spacing, kind, offset, first, last, left, right] if (
            kind in (0, 1, 2) and 0 <= last - first < MAX_HARMONICS and min(spacing, left, right) >= 0
        ):
            harmonics = np.arange(first, last + 1)
            centres, stretch = offset + harmonics * spacing, harmonics if kind == 2 else 1
            return list(zip(centres - stretch * left, centres + stretch * right, strict=True))
    raise InputError(
        f"{row.place}: a line is `frequency`, `low high`, `frequency left-width right-width` or LIGO's "
        f"seven columns, not {row.numbers}"
    )


def _rows(path: str) -> Iterator[_Row]:
    """The rows that start with numbers. Titles and headers may come before the first; nothing else is skipped."""
    columns, headers = 0, []
    for number, line in enumerate(_text(path).splitlines(), 1):
        content, *comment = _COMMENT.split(line.replace('"', " "), maxsplit=1)
        numbers, words = _numbers_and_words(content)
        place = f"{path}, line {number}"
        if not (numbers or words) or (words in headers and not numbers):
            continue
        if not numbers and not columns and not _DAMAGED_ROW.search(content):
            headers.append(words)
        elif not numbers or len(numbers) != (columns := columns or len(numbers)):
            raise InputError(f"{place}: expected {columns or 'plain'} number(s), found {line.strip()!r:.80}")
        else:
            yield _Row(place, numbers, " ".join(words or "".join(comment).split()))
    if not columns:
        raise InputError(f"{path} holds no rows that start with numbers")


def _numbers_and_words(content: str) -> tuple[list[float], list[str]]:
    if ";" in content or "\t" in content:  # between such separators, a comma is a decimal mark
        content = re.sub(r"(?<![^;\s])(\d+),(\d+([eE][+-]?\d+)?)(?![^;\s])", r"\1.\2", content)
    cells = [cell.split() for cell in re.split(r"[,;\t]", content)]
    fields, count = [field for cell in cells for field in cell], 0
    for cell in cells:
        leading = len(list(itertools.takewhile(_NUMBER.fullmatch, cell)))
        if leading < len(cell):  # a later cell such as "60 Hz mains" is all words
            count = count or leading
            break
        count += leading
    return [float(field) for field in fields[:count]], fields[count:]


def _text(path: str) -> str:
    import charset_normalizer

    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_BYTES or (decoded := charset_normalizer.from_bytes(content).best()) is None:
        raise InputError(f"{path} is not a text file of at most {MAX_BYTES // 10**6} MB")
    return str(decoded)
