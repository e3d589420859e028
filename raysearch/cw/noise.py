"""Whitened Gaussian noise: unit variance in each channel wherever there is data."""

import math
import os

import numpy as np

from raysearch import streams
from raysearch.cw import series
from raysearch.cw.case import Case
from raysearch.errors import InputError


def noise(case: Case, rng: np.random.Generator, n: int, bins: int | None = None) -> np.ndarray:
    """float32 [n, segments, bins, channels]; `bins` defaults to the window's. Gaps hold no noise."""
    segments, window_bins, channels = case.shape
    fill(case, rng, windows := np.empty((n, segments, bins or window_bins, channels), np.float32))
    return windows


def fill(case: Case, rng: np.random.Generator, windows: np.ndarray) -> None:
    """`noise`, drawn into contiguous `windows`."""
    streams.fill_normal(rng, windows)
    if case.weights is not None and len(windows):
        windows[:] = _cut_gaps(case, windows)


def allocate(case: Case, n: int) -> np.ndarray:
    """`n` windows of zeros, unless they cannot fit in this machine's memory."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise InputError(f"the number of windows must be a whole number, 0 or more (got {n!r})")
    needed, memory = 4 * n * math.prod(case.shape), os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise InputError(f"{n:,} windows need {needed / 1e9:,.0f} GB, and this machine has {memory / 1e9:.0f} GB")
    return np.zeros((n, *case.shape), np.float32)


def _cut_gaps(case: Case, windows: np.ndarray) -> np.ndarray:
    samples = case.segments * windows.shape[2]
    mask = case.observation.mask(np.arange(samples) * case.span / samples)
    return series.from_series(series.to_series(windows) * mask, case.segments)
