"""Strain to narrow SFT files, a few minutes at a time, so that a search reads one kind of data."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.fft

from raysearch import parallel
from raysearch.data.left_out import LeftOut, Reason
from raysearch.data.strain import CONTINUOUS_FLAGS, StoredStrain
from raysearch.errors import InputError
from raysearch.formats import segments, sfts
from raysearch.formats.sfts import SftFile

DURATION = 128  # s; long enough that seismic noise does not leak through Hann's window, so no high-pass is needed
STEP = DURATION // 2
MARGIN_HZ, MARGIN_SHARE = 1.0, 0.002  # kept on either side of the band, for the noise estimate and for spin-down
GATE_EDGE = 2.0  # s over which strain fades on either side of a gap; a sharper edge would spread the seismic noise
LEAST_FILLED = 0.5  # of an SFT's window, for it to be kept
# GWOSC's limits: LIGO is not calibrated outside 10 Hz to 5 kHz, and at 4096 Hz the anti-alias filter bites at 1700 Hz.
CALIBRATED = (10.0, 5000.0)
BELOW_ANTI_ALIAS = 1700 / 4096  # of the sample rate
_SFTS_AT_ONCE = 8
_VALUES_IN_FILE = 2**22


def convert(
    strain: StoredStrain, band: tuple[float, float] | None, listed: np.ndarray | None, folder: Path
) -> tuple[list[SftFile], list[LeftOut]]:
    """Half-overlapping Hann SFTs around `band`, written to `folder`, and what was left out.

    They hold the times that pass the quality flags and lie in the `listed` segments.
    """
    bins = _bins(strain, band)
    covered = strain.covered()
    wanted = covered if listed is None else segments.intersection(covered, listed)
    flagged = segments.intersection(
        wanted, segments.difference(strain.failing(CONTINUOUS_FLAGS), strain.failing(["DATA"]))
    )
    good = segments.difference(wanted, strain.failing(CONTINUOUS_FLAGS))

    files: list[SftFile] = []
    used: list[np.ndarray] = []
    made = _transforms(strain, good, bins)
    while batch := list(itertools.islice(made, max(1, _VALUES_IN_FILE // len(bins)))):
        starts, values, times = zip(*batch, strict=True)
        path = str(folder / f"{strain.detector}-{len(files)}.sft")
        sfts.write_sfts(SftFile(path, strain.detector, DURATION, 1.0, bins, np.array(starts), 0), np.array(values))
        files.append(sfts.read_headers(path))
        used.append(segments.union(*times))

    lost = {
        Reason.NOT_LISTED: segments.difference(covered, wanted),
        Reason.QUALITY_FLAGS: flagged,
        Reason.NO_STRAIN: segments.difference(wanted, segments.union(flagged, *used)),
    }
    return files, [
        LeftOut(strain.detector, reason, 0, segments.duration(times), float(times[0, 0]))
        for reason, times in lost.items()
        if len(times)
    ]


def _bins(strain: StoredStrain, band: tuple[float, float] | None) -> range:
    path, highest = strain.files[0].path, min(CALIBRATED[1], BELOW_ANTI_ALIAS * strain.rate)
    if band is None:
        raise InputError(f"{path} holds strain, which needs --band")
    if band[0] < CALIBRATED[0]:
        raise InputError(f"the band starts at {band[0]:g} Hz, but strain is not calibrated below {CALIBRATED[0]:g} Hz")
    if band[1] > highest:
        raise InputError(
            f"the band reaches {band[1]:g} Hz, but {path} is sampled at {strain.rate} Hz, so its anti-alias filter "
            f"weakens signals above {highest:g} Hz: use strain of a higher rate"
        )
    low, high = band[0] * (1 - MARGIN_SHARE) - MARGIN_HZ, band[1] * (1 + MARGIN_SHARE) + MARGIN_HZ
    return range(math.floor(low * DURATION), math.ceil(high * DURATION))


def _transforms(strain: StoredStrain, good: np.ndarray, bins: range) -> Iterator[tuple[float, np.ndarray, np.ndarray]]:
    """Each SFT's GPS start, its values [bin], and the GPS segments that it holds."""
    size, edge = DURATION * strain.rate, round(GATE_EDGE * strain.rate)
    window = np.sin(np.pi * np.arange(size) / size) ** 2
    share = window**2 / (window**2).sum()  # of each sample in what a search recovers
    window /= math.sqrt(3 / 8) * strain.rate
    blocks = list(_blocks(good))
    with parallel.progress_bar(f"transforming {strain.detector}", len(blocks), 0, "block") as bar:
        for starts in blocks:
            block = strain.read(starts[0] - GATE_EDGE, starts[-1] + DURATION + GATE_EDGE)
            gate = _gate(block.samples, block.start, strain.rate, good)
            samples = np.where(gate > 0, block.samples, 0) * gate
            for first in edge + STEP * strain.rate * np.arange(len(starts)):
                own, start = slice(first, first + size), block.start + first / strain.rate
                if (filled := gate[own] @ share) >= LEAST_FILLED:
                    # Dividing by `filled` keeps a signal's amplitude, so the gaps show as a higher noise level.
                    values = scipy.fft.rfft(samples[own] * window)[bins.start : bins.stop] / filled
                    yield start, values, start + segments.true_runs(gate[own] > 0) / strain.rate
            bar.update()


def _blocks(good: np.ndarray) -> Iterator[np.ndarray]:
    """The GPS starts of the SFTs, a few at a time. They run on through gaps that are shorter than a step."""
    reach = np.array([-STEP / 2, STEP / 2])
    for start, end in segments.union(good + reach) - reach:
        starts = start + STEP * np.arange((end - start - STEP) // STEP)
        yield from (starts[first : first + _SFTS_AT_ONCE] for first in range(0, len(starts), _SFTS_AT_ONCE))


def _gate(samples: np.ndarray, start: float, rate: int, good: np.ndarray) -> np.ndarray:
    """1 where there are good data and 0 elsewhere, with smooth edges."""
    present = np.zeros(len(samples), bool)
    near = good[(good[:, 1] > start) & (good[:, 0] < start + len(samples) / rate)]
    for first, stop in np.round((near - start) * rate).clip(0).astype(int):
        present[first:stop] = np.isfinite(samples[first:stop])
    gate, edge = present.astype(float), round(GATE_EDGE * rate)
    rise = np.sin(np.pi / 2 * (np.arange(edge) + 0.5) / edge) ** 2
    for first, stop in segments.true_runs(present):
        length = min(edge, stop - first)
        gate[first : first + length] *= rise[:length]
        gate[stop - length : stop] *= rise[:length][::-1]
    return gate
