"""Where output folders are."""

import os
import time
import uuid
from pathlib import Path

from raysearch.formats.folder import Folder

Place = str | os.PathLike[str] | Folder
"""A path, a storage URI, or a result, which stands for its folder."""


def durable_directory() -> Path:
    """The current directory, unless that is the copy that Ray makes for a job and later deletes."""
    here = Path.cwd()
    return Path.home() / "raysearch" if "runtime_resources" in here.parts else here


def locate(place: Place) -> Folder:
    """The folder at a path or URI that the user typed."""
    text = str(place) if isinstance(place, Folder) else os.fspath(place)
    return Folder(text if "://" in text else durable_directory() / Path(text).expanduser())


def output(place: Place | None, label: str) -> Folder:
    """The folder that the user chose, or else a new one under the storage root."""
    if place:
        return locate(place)
    root = locate(os.environ.get("RAYSEARCH_STORAGE") or "runs")
    safe = "".join(letter if letter.isalnum() else "-" for letter in label)[:60]
    return root / f"{safe}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
