"""From the names, patterns and folders that users give to their data files."""

import glob
import gzip
import logging
import os
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

from raysearch.errors import InputError

log = logging.getLogger(__name__)

Format = Literal["sft", "hdf5", "frame", "text"]
STRAIN_FORMATS: tuple[Format, ...] = ("hdf5", "frame", "text")
_ENDINGS: dict[str, Format] = {".sft": "sft", ".hdf5": "hdf5", ".hdf": "hdf5", ".h5": "hdf5", ".gwf": "frame"}
_FIRST_BYTES: dict[bytes, Format] = {
    b"\x89HDF": "hdf5",
    b"IGWD": "frame",
    b"# Gravitational wave strain": "text",
    **{struct.pack(order, version): "sft" for order in ("<d", ">d") for version in (2, 3)},
}


def find_files(patterns: Sequence[str], formats: Collection[Format] = ("sft", *STRAIN_FORMATS)) -> list[str]:
    """The files that each name, pattern or folder stands for, once each. A folder gives its files of `formats`.

    As in LAL, semicolons may join patterns, and `list:FILE` stands for the names in that file.
    """
    found: dict[Path, str] = {}
    for pattern in (part for given in patterns for part in _parts(given)):
        path = Path(pattern).expanduser()
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        files = [file for match in matches for file in (_in_folder(match, formats) if match.is_dir() else [match])]
        if not files:
            raise InputError(f"no file matches {pattern}")
        found |= {file.resolve(): str(file.absolute()) for file in files}
    if not found:
        raise InputError("no file matches an empty pattern")
    return sorted(found.values())


def split_detector(pattern: str) -> tuple[str, str]:
    """The two parts of "H1=PATTERN"; the first is empty if no detector is named."""
    named = re.fullmatch(r"([A-Za-z]\d)=(.*)", str(pattern))
    return (named[1].upper(), named[2]) if named else ("", str(pattern))


def from_anywhere(pattern: str) -> list[str]:
    """Patterns that mean the same in any working directory, each with the detector that `pattern` names."""
    detector, given = split_detector(pattern)
    return [f"{detector}=" * bool(detector) + str(Path(part).expanduser().absolute()) for part in _parts(given)]


def format_of(path: str | Path) -> Format | None:
    """What the file's first bytes say that it holds or, if they say nothing, its ending."""
    opener = gzip.open if str(path).lower().endswith(".txt.gz") else open
    try:
        with opener(path, "rb") as file:
            head = file.read(40).removeprefix(b"\xef\xbb\xbf")
    except (OSError, EOFError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    known = (name for first, name in _FIRST_BYTES.items() if head.startswith(first))
    return next(known, _ENDINGS.get(Path(path).suffix.lower()))


def _parts(given: str) -> Iterator[str]:
    for part in [given] if os.path.exists(given) else filter(None, given.split(";")):  # noqa: PTH110
        yield from _listed(Path(part.removeprefix("list:")).expanduser()) if part.startswith("list:") else [part]


def _listed(path: Path) -> Iterator[str]:
    """A name on each line. A relative one starts at the working directory, as in LAL, or else at the list."""
    try:
        lines = [line.strip().strip('"') for line in path.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read the list of files {path}: {error}") from None
    for line in lines:
        if line and line[0] not in "#%":
            name = line.removeprefix("file://localhost").removeprefix("file://")
            yield str(path.parent / name) if not Path(name).exists() and (path.parent / name).exists() else name


def _in_folder(folder: Path, formats: Collection[Format]) -> Iterator[Path]:
    """Data files at any depth, through links. Hidden files, such as macOS's `._NAME`, are not data."""
    seen = {folder.resolve()}
    for parent, subfolders, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(subfolders) if name[0] != "."}
        subfolders[:] = [name for target, name in targets.items() if target not in seen]  # links may form a loop
        seen |= targets.keys()
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if path.suffix.lower() in _ENDINGS:
                if _ENDINGS[path.suffix.lower()] in formats:
                    yield path
            elif not path.exists():
                log.warning("%s is a broken link, and is left out", path)
            elif path.is_file() and os.access(path, os.R_OK) and (held := format_of(path)) in formats:
                if held == "text":
                    yield path
                else:  # it may be a backup or half a download
                    log.warning("%s has no data file's ending, and is left out: name it to have it read", path)


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"cannot read the folder {error.filename}: {error.strerror}")
