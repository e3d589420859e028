"""From the settings of a job to each detector's SFTs: from SFT or strain files, cut to the times asked for."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from raysearch.cw.case import EPHEMERIS_GPS
from raysearch.data import dataset, strain, strain_sfts
from raysearch.data.dataset import SAME_TIME, SftSet
from raysearch.data.left_out import LeftOut, Reason
from raysearch.data.settings import DataSettings
from raysearch.errors import InputError
from raysearch.formats import lists, paths, segments, sfts, strain_files

LEAST_DATA = 3600.0  # s, summed over detectors: two of the usual SFTs, since one cannot separate the polarisations


def open_sfts(settings: DataSettings, scratch: Path) -> list[SftSet]:
    """The data of each detector, before screening. Strain becomes narrow SFT files in `scratch`."""
    listed = {str(name): lists.read_segments(path, to_keep=True) for name, path in settings.segments.items()}
    stamps = {str(name): lists.read_timestamps(path) for name, path in settings.timestamps.items()}
    files, strains = _read_headers(settings)
    lost = {}
    for name, stored in strains.items():
        converted, lost[name] = strain_sfts.convert(stored, settings.band, listed.pop(name, None), scratch)
        files += converted

    sets = []
    for data in dataset.assemble(files, settings.band, settings.taper):
        data = replace(data, left_out=tuple(lost.pop(data.detector, ())), from_strain=data.detector in strains)
        data = data.without(~_is_listed(data, listed.get(data.detector), stamps.get(data.detector)), Reason.NOT_LISTED)
        sets.append(dataset.without_overlaps(data))
    # A detector that has nothing left hands its record to another, so that it is still reported.
    emptied = [each for records in lost.values() for each in records]
    emptied += [each for data in sets if not len(data.starts) for each in data.left_out]
    sets = [data for data in sets if len(data.starts)]
    _check_amount(sets, emptied)
    return [replace(sets[0], left_out=(*sets[0].left_out, *emptied)), *sets[1:]]


def _read_headers(settings: DataSettings) -> tuple[list[sfts.SftFile], dict[str, strain.StoredStrain]]:
    given = {
        Path(path).resolve(): (path, detector)
        for detector, pattern in map(paths.split_detector, settings.sfts)
        for path in paths.find_files([pattern])
    }
    files, series = [], []
    for path, detector in sorted(given.values()):
        if paths.format_of(path) in paths.STRAIN_FORMATS:
            series += strain_files.read_headers(path, settings.channel, detector)
        else:
            files.append(sfts.read_headers(path))
            if detector not in ("", files[-1].detector):
                raise InputError(f"{path} was given as {detector}, but holds {files[-1].detector}")
    for path, detector in [(file.path, file.detector) for file in files] + [(one.path, one.detector) for one in series]:
        if detector not in dataset.DETECTORS:
            raise InputError(f"{path} is from {detector}; only {', '.join(dataset.DETECTORS)} can be searched")
    strains = strain.assemble(series)
    for file in files:
        if file.detector in strains:
            other = strains[file.detector].files[0].path
            raise InputError(f"{file.path} holds SFTs of {file.detector} and {other} its strain: give only one kind")
    return files, strains


def _is_listed(data: SftSet, listed: np.ndarray | None, stamps: np.ndarray | None) -> np.ndarray:
    """Which SFTs lie inside the segments and start at the timestamps."""
    starts, chosen = data.starts, np.ones(len(data.starts), bool)
    if listed is not None:
        chosen &= segments.contain(listed, starts + SAME_TIME, starts + data.duration - SAME_TIME)
    if stamps is not None:
        chosen &= np.append(stamps, np.inf)[np.searchsorted(stamps, starts - SAME_TIME)] <= starts + SAME_TIME
    return chosen


def _check_amount(sets: list[SftSet], emptied: list[LeftOut]) -> None:
    """Refuse too little data, and times outside the ephemeris."""
    seconds = sum(data.seconds for data in sets)
    if seconds < LEAST_DATA:
        lost = "".join(
            f". {each.describe()}" for records in [*(data.left_out for data in sets), emptied] for each in records
        )
        raise InputError(
            f"too little data: {seconds:.0f} s over all detectors, and a search needs {LEAST_DATA:.0f} s{lost}"
        )
    for data in sets:
        if data.starts[0] < EPHEMERIS_GPS[0] or data.starts[-1] + data.duration > EPHEMERIS_GPS[1]:
            raise InputError(
                f"the {data.detector} data run from GPS {data.starts[0]:.0f} to {data.starts[-1]:.0f}, "
                f"but the ephemeris covers {EPHEMERIS_GPS[0]} to {EPHEMERIS_GPS[1]}"
            )
