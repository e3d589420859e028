"""A folder on a local disk or behind a storage URI, in which every write is atomic."""

import contextlib
import io
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from raysearch.errors import InputError

Table = dict[str, np.ndarray]
"""Columns of equal length, by name."""


class Folder:
    """`location` is a path, made absolute at once, or a URI that PyArrow knows, such as s3://bucket/key."""

    def __init__(self, location: str | os.PathLike[str] | Folder) -> None:
        text = str(location).removeprefix("file://")
        self.is_local = "://" not in text
        if self.is_local:
            self.path, self._query = str(Path(text).expanduser().absolute()), ""
            self.location, self.filesystem = self.path, pyarrow.fs.LocalFileSystem()
            return
        try:
            self.filesystem, self.path = pyarrow.fs.FileSystem.from_uri(text)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"cannot use {text} as storage: {error}") from None
        address, mark, query = text.partition("?")
        self.location, self._query = address.rstrip("/"), mark + query

    def __str__(self) -> str:
        return self.location + self._query

    def __repr__(self) -> str:
        return f"Folder({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folder) and self._resolved == other._resolved

    def __hash__(self) -> int:
        return hash(self._resolved)

    @property
    def _resolved(self) -> str:
        return str(Path(self.path).resolve()) if self.is_local else str(self)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (str(self),)

    def __truediv__(self, name: str) -> Folder:
        return Folder(f"{self.location}/{name}{self._query}")

    @property
    def name(self) -> str:
        return Path(self.path).name

    def has(self, name: str) -> bool:
        return self.filesystem.get_file_info(f"{self.path}/{name}").type != pyarrow.fs.FileType.NotFound

    def names(self) -> list[str]:
        """What the folder holds, leaving out hidden files; nothing if it does not exist."""
        if self.is_local and Path(self.path).is_file():
            raise InputError(f"{self.location} is a file, not a folder")
        entries = self.filesystem.get_file_info(pyarrow.fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries if not entry.base_name.startswith("."))

    def files(self) -> list[str]:
        """The paths of all files in and below the folder, hidden ones too."""
        entries = self.filesystem.get_file_info(
            pyarrow.fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        )
        return [entry.path.removeprefix(self.path).lstrip("/") for entry in entries if entry.is_file]

    def delete(self, name: str) -> None:
        if self.has(name):
            self.filesystem.delete_file(f"{self.path}/{name}")

    def delete_folder(self, name: str) -> None:
        if self.has(name):
            self.filesystem.delete_dir(f"{self.path}/{name}")

    def read_bytes(self, name: str) -> bytes:
        if not self.has(name):
            raise InputError(f"{self.location} has no {name}")
        with self.filesystem.open_input_stream(f"{self.path}/{name}", compression=None) as stream:
            return stream.read()

    def write_bytes(self, name: str, content: bytes | memoryview) -> None:
        """Replace a file whole or not at all, whatever fails meanwhile."""
        target = Path(self.path, name)
        draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")
        try:
            if self.is_local:
                target.parent.mkdir(parents=True, exist_ok=True)
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            else:  # Arrow completes an upload even if it is interrupted, so object stores need a draft too
                with self.filesystem.open_output_stream(str(draft), compression=None) as stream:
                    stream.write(content)
            self.filesystem.move(str(draft), str(target))
        except BaseException:
            with contextlib.suppress(OSError):
                self.filesystem.delete_file(str(draft))
            raise

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.location}/{name} is damaged: {error}") from None

    def write_json(self, name: str, value: Any) -> None:
        text = json.dumps(value, indent=2, default=lambda array: array.tolist())
        self.write_bytes(name, f"{text}\n".encode())

    def read_table(self, name: str) -> Table:
        return as_columns(self.read_arrow(name))

    def read_arrow(self, name: str) -> pa.Table:
        """A Parquet file with its metadata."""
        content = pa.BufferReader(self.read_bytes(name))
        try:
            return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{self.location}/{name} is damaged: {error}") from None

    def write_table(self, name: str, columns: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> None:
        """Store columns as Parquet."""
        stored = io.BytesIO()
        pq.write_table(pa.table(dict(columns), metadata=metadata), stored, write_page_checksum=True)
        self.write_bytes(name, stored.getbuffer())


def as_columns(table: pa.Table) -> Table:
    return {key: table[key].to_numpy() for key in table.column_names}


def join_tables(tables: list[Table]) -> Table:
    """The rows of all `tables`, in order."""
    return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}
