"""The data round a candidate, for the report."""

import math
from dataclasses import replace

import numpy as np
import scipy.fft

from raysearch.cw import source, tracks
from raysearch.cw.fstatistic import Baseband
from raysearch.cw.source import Source
from raysearch.search.findings import Spectrogram

LONGEST_SEGMENT = 21600.0  # s
MOST_COLUMNS, MOST_ROWS = 120, 160
BESIDE = (0.25, 10)  # shown on either side of the track: a share of its width, and bins


def spectrogram(data: Baseband, params: Source) -> Spectrogram:
    """Segments are short enough for the track to fit the rows. Where they are many, a column is their mean."""
    if source.has_orbit(params):  # its swings would fill the picture
        data, params = _without_orbit(data, params)
    assert data.weight is not None
    span, columns = data.observation.span, {key: np.array([value]) for key, value in params.items()}
    low, high = (float(edge[0]) for edge in tracks.extent(data.observation, columns))
    duration = min(LONGEST_SEGMENT, span, MOST_ROWS / max((1 + 2 * BESIDE[0]) * (high - low), 1e-9))
    length = max(2, int(duration / data.interval))
    together = math.ceil(data.values.shape[1] / length / MOST_COLUMNS)
    count, duration = data.values.shape[1] // (length * together), length * data.interval

    beside = BESIDE[0] * (high - low) * duration + BESIDE[1]
    bins = np.arange(math.floor(low * duration - beside), math.ceil(high * duration + beside) + 1)
    bins = bins[max(0, (len(bins) - length + 1) // 2) :][:length]  # the series holds no more
    power = np.full((count, len(bins)), np.nan)
    for column, row in enumerate(power):
        part = slice(column * length * together, (column + 1) * length * together)
        if present := np.count_nonzero(data.weight[:, part]):
            spectra = scipy.fft.fft(data.values[:, part].reshape(-1, length))[:, bins % length]
            row[:] = np.sum(np.abs(spectra).astype(float) ** 2, 0) / (2 * present)
    times = np.linspace(0, span, 400)
    track = np.array([times, tracks.detector_frequency(data.observation, columns, times)[0].mean(0)])
    return Spectrogram(
        np.arange(count + 1) * duration * together, (np.append(bins, bins[-1] + 1) - 0.5) / duration, power, track
    )


def _without_orbit(data: Baseband, params: Source) -> tuple[Baseband, Source]:
    """The data, which are not heterodyned, as if the source were alone; and its parameters then."""
    alone, grid = {key: params[key] for key in source.SPIN + source.SKY}, data.grid(params)
    undoing = data.carrier(grid, (source.phase(grid.widened, alone) - source.phase(grid.widened, params))[0])
    return replace(data, values=data.values * undoing.reshape(len(undoing), -1)[:, : data.values.shape[1]]), alone
