"""Strain files for tests and benchmarks."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from raysearch.formats import segments
from raysearch.formats.strain import Strain
from raysearch.formats.strain_files import GWOSC_MASKS, MASK_BITS


def write_strain(path: str | Path, strain: Strain, failed: Mapping[str, ArrayLike] | None = None) -> None:
    """Write simulated data in GWOSC's HDF5 layout. `failed` gives, by flag, the GPS segments that do not pass it."""
    import h5py

    seconds = strain.start + np.arange(math.ceil(strain.end - strain.start))
    with h5py.File(path, "w") as file:
        series = file.create_dataset("strain/Strain", data=strain.samples)
        series.attrs.update(Xstart=strain.start, Xspacing=1 / strain.rate, Npoints=len(strain.samples))
        file["meta/Detector"] = strain.detector
        for kind, (mask, names) in GWOSC_MASKS.items():
            passing = [
                ~segments.contain((failed or {}).get(flag, []), seconds, seconds + 1) for flag in MASK_BITS[kind]
            ]
            file[mask] = (2 ** np.arange(len(passing)) @ passing).astype(np.uint32)
            file[names] = np.array(MASK_BITS[kind], "S")
