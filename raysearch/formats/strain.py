"""Strain time series in GWOSC's HDF5 layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from raysearch.errors import InputError
from raysearch.formats import segments
from raysearch.formats.strain_files import GWOSC_MASKS, MASK_BITS

MAX_SAMPLES = 2**29  # 4 GiB; eight times GWOSC's largest file


@dataclass(frozen=True)
class _StoredSamples:
    """Samples that are read from their file a slice at a time."""

    path: str
    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, part: slice) -> np.ndarray:
        try:
            return np.asarray(self.dataset[part], float)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{self.path} is damaged: {error}") from error


@dataclass(frozen=True)
class Strain:
    """One detector's evenly sampled strain."""

    detector: str  # "H1", "L1", ...
    start: float  # GPS s
    rate: int  # Hz
    samples: np.ndarray | _StoredSamples  # float64 [n]; NaN where there are no data

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate

    def loaded(self) -> "Strain":
        return replace(self, samples=self.samples[:])

    def stretches(self) -> list[tuple[int, int]]:
        """Index ranges [first, stop) of the runs of samples that are not in a gap."""
        return true_runs(np.isfinite(self.samples[:]))


def true_runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Index ranges [first, stop) of the runs of True in `mask` [n]."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def open_strain(path: str | Path) -> Strain:
    """A GWOSC HDF5 file of any sample rate and length. It stays open while the result is in use."""
    import h5py

    if not Path(path).is_file():
        raise InputError(f"{path}: no such strain file")
    try:
        file = h5py.File(path, "r")
        series = file["strain/Strain"]
        if series.ndim != 1 or not 0 < series.size <= MAX_SAMPLES:
            raise ValueError(f"strain has shape {series.shape}; expected 1 to {MAX_SAMPLES} samples")
        start, spacing = float(series.attrs["Xstart"]), float(series.attrs["Xspacing"])
        if not (np.isfinite(start) and 0 < spacing <= 1 and np.isclose(round(1 / spacing) * spacing, 1)):
            raise ValueError(f"the start, {start}, or the sample spacing, {spacing} s, is not usable")
        detector = np.ravel(file["meta/Detector"].asstr()[()])[0]
        return Strain(str(detector), start, round(1 / spacing), _StoredSamples(str(path), series))
    except (OSError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a GWOSC HDF5 strain file: {error}") from error


def write_strain(path: str | Path, strain: Strain, failed: Mapping[str, ArrayLike] | None = None) -> None:
    """Write simulated data in GWOSC's HDF5 layout. `failed` gives, by flag, the GPS segments that do not pass it."""
    import h5py

    seconds = strain.start + np.arange(math.ceil(strain.end - strain.start))
    with h5py.File(path, "w") as file:
        series = file.create_dataset("strain/Strain", data=strain.samples[:])
        series.attrs.update(Xstart=strain.start, Xspacing=1 / strain.rate, Npoints=len(strain.samples))
        file["meta/Detector"] = strain.detector
        for kind, (mask, names) in GWOSC_MASKS.items():
            passing = [
                ~segments.contain((failed or {}).get(flag, []), seconds, seconds + 1) for flag in MASK_BITS[kind]
            ]
            file[mask] = (2 ** np.arange(len(passing)) @ passing).astype(np.uint32)
            file[names] = np.array(MASK_BITS[kind], "S")
