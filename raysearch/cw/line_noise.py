"""The lines of a simulated instrument: steady, wandering or intermittent, alone or in combs."""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from raysearch.cw.case import Case
from raysearch.cw.instrument import Instrument
from raysearch.cw.observation import Observation

COMB_SPACINGS = (0.088, 2.0)  # Hz; nine in ten teeth of the O1 lists belong to combs in this range
TOOTH_SCATTER = 0.7  # of the logarithm of a tooth's power, from tooth to tooth and from detector to detector
WANDER = (1e-6, 3e-4)  # Hz, root mean square; the O1 lists veto 1 mHz on either side of a line
LOUDEST = 1e6  # whitening clips louder lines
MODES = 32  # of the slow random functions that move a line and switch it on and off
MARGIN_BINS = 8  # lines so far outside a window still leak into it
STRIP_BINS = 64  # leave out 0.6 % of a line's power, which matters only for a loud one
LOUD, LOUD_BINS = 1e3, 512  # from this power a line's strip has so many bins, or enough to cross a narrower window


class Lines(NamedTuple):
    """A row for each line in each detector."""

    window: np.ndarray
    detector: np.ndarray
    place: np.ndarray  # in bins from the window's first
    power: np.ndarray
    wander: np.ndarray  # [line, mode] Hz
    gate: np.ndarray  # [line, mode]; the line is on where the sum of these modes is above -1


def add_lines(case: Case, windows: np.ndarray, rng: np.random.Generator, crowding: ArrayLike = 1) -> None:
    """Add the instrument's lines to `windows` [n, segment, bin, channel], `crowding` [n] times as many as usual."""
    from raysearch.cw import line_kernels

    lines = draw(case, rng, len(windows), windows.shape[2], crowding)
    sweep = 6 * np.sqrt((lines.wander**2).sum(1) / 2) * case.segment_duration
    skirts = np.where(lines.power > LOUD, min(LOUD_BINS, 2 * (windows.shape[2] + MARGIN_BINS)), STRIP_BINS / 2)
    widths = STRIP_BINS * 2 ** np.ceil(np.log2((skirts + sweep) / STRIP_BINS).clip(0, 6))
    for width in np.unique(widths).astype(int).tolist():
        chosen = Lines(*(column[widths == width] for column in lines))
        starts = np.rint(chosen.place).astype(np.int64) - width // 2
        strips = _strips(case, chosen, chosen.place - starts, width, rng)
        line_kernels.add(strips, chosen.window, chosen.detector, starts, windows.view(np.complex64))


def draw(case: Case, rng: np.random.Generator, n: int, bins: int, crowding: ArrayLike = 1) -> Lines:
    """The lines of `n` independent windows. A comb's teeth behave alike, and so does a line in all its detectors."""
    instrument, detectors = case.noise, len(case.detectors)
    assert instrument is not None
    # Counted over all detectors, a shared line is one line.
    per_hz = instrument.lines_per_hz * (detectors * (1 - instrument.shared) + instrument.shared)
    width = (bins + 2 * MARGIN_BINS) / case.segment_duration
    shares = np.cumulative_sum(np.full(n, crowding, float), include_initial=True)
    family, freq = _teeth(instrument, rng, shares[-1] * per_hz, width)
    families = family.max(initial=-1) + 1

    shared_share = instrument.shared / (detectors * (1 - instrument.shared) + instrument.shared)
    is_seen = rng.integers(detectors, size=(families, 1)) == np.arange(detectors)
    is_seen |= rng.uniform(size=(families, 1)) < shared_share
    tooth, detector = np.nonzero(is_seen[family])
    family = family[tooth]

    power = instrument.median_power / 4 / (1 - rng.uniform(size=families)) ** 2  # Pareto, of index 1/2
    wander = _log_uniform(rng, WANDER, families) * (rng.uniform(size=families) < instrument.wandering)
    is_intermittent = rng.uniform(size=families) < instrument.intermittent
    walk, flicker = rng.standard_normal((2, families, MODES))
    # With these factors the modes sum to a random walk of unit variance, and to white noise of a large one.
    walk *= math.sqrt(12) / math.pi / np.arange(1, MODES + 1)
    return Lines(
        window=np.searchsorted(shares[1:], rng.uniform(0, shares[-1], families))[family],
        detector=detector,
        place=freq[tooth] * case.segment_duration - MARGIN_BINS,
        power=np.minimum(power[family] * rng.lognormal(0, TOOTH_SCATTER, len(family)), LOUDEST),
        wander=(wander[:, None] * walk)[family],
        gate=(is_intermittent[:, None] * flicker)[family],
    )


def _teeth(instrument: Instrument, rng: np.random.Generator, per_hz: float, width: float) -> tuple[np.ndarray, ...]:
    """Each line's family, numbered from 0, and its frequency from 0 to `width` Hz. A line alone is a family of one."""
    low, high = COMB_SPACINGS
    teeth_per_hz = (1 / low - 1 / high) / math.log(high / low)  # of the mean comb
    combs = per_hz * instrument.comb_share / teeth_per_hz
    alone = rng.poisson(per_hz * (1 - instrument.comb_share) * width)
    # Most combs have no tooth in a narrow band. Only those are drawn whose first lies within this share of a spacing.
    reach = min(1, width / low)
    spacing = np.append(_log_uniform(rng, COMB_SPACINGS, rng.poisson(combs * reach)), np.full(alone, width))
    first = spacing * rng.uniform(size=len(spacing)) * np.repeat([reach, 1], [len(spacing) - alone, alone])
    spacing, first = spacing[first < width], first[first < width]
    counts = np.ceil((width - first) / spacing).astype(int)
    family = np.repeat(np.arange(len(counts)), counts)
    harmonic = np.arange(len(family)) - (np.cumsum(counts) - counts)[family]
    return family, first[family] + harmonic * spacing[family]


def _log_uniform(rng: np.random.Generator, limits: tuple[float, float], n: int) -> np.ndarray:
    return limits[0] * (limits[1] / limits[0]) ** rng.uniform(size=n)


def _strips(case: Case, lines: Lines, place: np.ndarray, width: int, rng: np.random.Generator) -> np.ndarray:
    """complex64 [line, segment, bin] of lines at `place` bins within strips of `width`."""
    import pyfftw

    from raysearch.cw import line_kernels

    strips = pyfftw.empty_aligned((len(place), case.segments, width), np.complex64)
    line_kernels.fill(
        strips.reshape(len(place), -1),
        place / width,
        np.sqrt(lines.power / width) * np.exp(1j * rng.uniform(0, math.tau, len(place))),
        lines.detector,
        lines.wander.astype(np.float32),
        lines.gate.astype(np.float32),
        *_functions_of_time(case.observation, case.segments * width),
    )
    pyfftw.FFTW(strips, strips, flags=["FFTW_ESTIMATE"]).execute()  # in place, from time to frequency
    return strips


@functools.lru_cache(maxsize=8)
def _functions_of_time(observation: Observation, samples: int) -> tuple[np.ndarray, ...]:
    """float32 cosines [mode, sample] over the span, their integrals in s, and the weights [detector, sample]."""
    interval = observation.span / samples
    times = np.arange(samples) * interval
    rates = math.pi / observation.span * np.arange(1, MODES + 1)[:, None]
    tables = np.cos(rates * times), np.sin(rates * times) / rates, observation.weight(times + 5e-4, 1e-3)
    return tuple(table.astype(np.float32) for table in tables)
