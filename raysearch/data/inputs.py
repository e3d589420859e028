"""From the settings of a search to checked channels: SFTs or strain, cut to the times asked for."""

import logging
import math
import os
from pathlib import Path

import numpy as np

from raysearch.cw.case import EPHEMERIS_GPS
from raysearch.data import dataset
from raysearch.data.dataset import SAME_TIME, Channel
from raysearch.data.settings import DataSettings
from raysearch.errors import InputError
from raysearch.formats import lists, sfts, strain
from raysearch.formats.sfts import SftFile

log = logging.getLogger(__name__)

LEAST_DATA = 3600.0  # s, summed over detectors
STRAIN_SFT = 128  # s; about 20 s are lost at each end of a file, and what does not fill a last SFT
STRAIN_MARGIN = 1.0  # Hz kept on either side of the band, beside 0.2 % for Doppler wings and spin-down


def open_channels(settings: DataSettings, scratch: Path) -> list[Channel]:
    """The data of each detector. Strain files become narrow SFT files in `scratch`."""
    import h5py

    files: list[SftFile] = []
    for index, path in enumerate(dataset.find_files(settings.sfts)):
        if os.access(path, os.R_OK) and h5py.is_hdf5(path):
            files += _from_strain(path, settings.band, scratch / f"{index}-{Path(path).name}.sft")
        else:
            files.append(sfts.read_headers(path))
    channels = [_select(channel, settings) for channel in dataset.assemble(files, settings.band, settings.taper)]
    channels = [channel for channel in channels if len(channel.starts)]
    seconds = sum(np.minimum(np.diff(channel.starts, append=np.inf), channel.duration).sum() for channel in channels)
    if seconds < LEAST_DATA:
        raise InputError(f"too little data: {seconds:.0f} s over all detectors, and a search needs {LEAST_DATA:.0f} s")
    for channel in channels:
        dataset.check_overlaps(channel)
        if channel.starts[0] < EPHEMERIS_GPS[0] or channel.starts[-1] + channel.duration > EPHEMERIS_GPS[1]:
            raise InputError(
                f"the {channel.detector} data run from GPS {channel.starts[0]:.0f} to {channel.starts[-1]:.0f}, "
                f"but the ephemeris covers {EPHEMERIS_GPS[0]} to {EPHEMERIS_GPS[1]}"
            )
    return channels


def _select(channel: Channel, settings: DataSettings) -> Channel:
    """The SFTs that the detector's segment and timestamp lists allow."""
    starts, chosen = channel.starts, np.ones(len(channel.starts), bool)
    for detector, path in settings.segments.items():
        if detector == channel.detector:
            first, last = np.sort(lists.read_segments(path), axis=0).T
            joined = first[1:] <= last[:-1]
            first, last = first[np.append(True, ~joined)], last[np.append(~joined, True)]
            place = np.searchsorted(first, starts + SAME_TIME) - 1
            chosen &= (place >= 0) & (starts + channel.duration <= last[place] + SAME_TIME)
    for detector, path in settings.timestamps.items():
        if detector == channel.detector:
            listed = np.append(lists.read_timestamps(path), np.inf)
            chosen &= listed[np.searchsorted(listed, starts - SAME_TIME)] <= starts + SAME_TIME
    if not chosen.all():
        log.info("The lists keep %d of %d %s SFTs", chosen.sum(), len(chosen), channel.detector)
    return channel.only(chosen)


def _from_strain(path: str, band: tuple[float, float] | None, target: Path) -> list[SftFile]:
    """Half-overlapping Hann SFTs, whose low leakage makes a high-pass filter unnecessary."""
    import scipy.fft

    if band is None:
        raise InputError(f"{path} holds strain, which needs --band")
    data = strain.open_strain(path).loaded()
    size = STRAIN_SFT * data.rate
    firsts = [first for start, stop in data.stretches() for first in range(start, stop - size + 1, size // 2)]
    if not firsts:
        log.info("%s has no unbroken %d s of data and is left out", path, STRAIN_SFT)
        return []
    low, high = band[0] * 0.998 - STRAIN_MARGIN, band[1] * 1.002 + STRAIN_MARGIN
    if band[1] * 2 >= data.rate:
        raise InputError(f"the band reaches {band[1]:g} Hz, but {path} ends at {data.rate / 2:g} Hz")
    bins = range(max(1, math.floor(low * STRAIN_SFT)), min(size // 2, math.ceil(high * STRAIN_SFT)))
    window = np.sin(np.pi * np.arange(size) / size) ** 2 / math.sqrt(3 / 8) / data.rate
    values = [scipy.fft.rfft(data.samples[first : first + size] * window)[bins] for first in firsts]
    starts = data.start + np.array(firsts) / data.rate
    sfts.write_sfts(SftFile(str(target), data.detector, STRAIN_SFT, 1.0, bins, starts, 0), np.array(values))
    return [sfts.read_headers(str(target))]
