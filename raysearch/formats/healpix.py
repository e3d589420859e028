"""HEALPix maps as FITS files."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def to_fits(values: np.ndarray, column: str, header: Sequence[tuple]) -> bytes:
    """An equatorial map in ring order. A row of the `header` is a key, its value, and perhaps a comment."""
    import healpy

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "map.fits")
        healpy.write_map(path, values, coord="C", column_names=[column], dtype=np.float32, extra_header=header)
        return path.read_bytes()
