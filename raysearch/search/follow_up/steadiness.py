"""Whether a candidate behaves as a star does: steady in time, alike in each detector, and Doppler-shifted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy import ndimage, signal, stats

from raysearch.cw import fstatistic, source
from raysearch.cw.constants import DAY
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.source import Source
from raysearch.formats.folder import Table

STEPS = 128  # times at which 2F is shown, and between which a transient is first sought
TRANSIENT_GAIN = 20.0  # in 2F. Trimming either end of a steady signal gains 2 on average, with an exponential tail
LEAST_TRANSIENT = 40.0  # a 2F that noise reaches in some window less than once in a thousand
ALIAS = 0.8  # of the best 2F; the other parameters can make up the rest. An observing run's gaps give under 0.3
LINE_OVERSAMPLING = 4  # of the frequencies tried without the Doppler shift; it loses 5 % at most
LINE_TRIALS = 1.5  # independent ones among them, for each block
LINE_CHANCE = 1e-4  # that noise is called a line


@dataclass(frozen=True)
class Window:
    """When a transient is on, in s after the start."""

    start: float
    end: float

    def cut(self, data: Demodulated) -> Demodulated:
        return data.only((self.start < data.sampled.times) & (data.sampled.times < self.end))


class Running:
    """Fa, Fb and their covariance, summed from the start to each block's edge: [detector, block + 1, ...]."""

    def __init__(self, data: Demodulated) -> None:
        def summed(terms: np.ndarray) -> np.ndarray:
            return np.concatenate([np.zeros_like(terms[:, :1]), terms.cumsum(1)], 1)

        patterns, times = data.patterns, data.sampled.times
        self.sums = summed(patterns * data.values[..., None])
        self.antenna = summed(patterns[..., None] * patterns[..., None, :])
        self.times = np.append(times, 2 * times[-1] - times[-2]) - (times[1] - times[0]) / 2
        with_data = np.flatnonzero(data.gain.any(0))
        # Each step holds an equal share of the blocks with data, so that none is spent on a gap.
        shares = np.array_split(with_data, min(STEPS, len(with_data)))
        self.steps = np.array([*(share[0] for share in shares), with_data[-1] + 1])

    def two_f(self, first: np.ndarray | int, stop: np.ndarray | int) -> np.ndarray:
        """Of all detectors, between two edges."""
        first, stop = np.broadcast_arrays(first, stop)
        return fstatistic.two_f(*((each[:, stop] - each[:, first]).sum(0) for each in (self.sums, self.antenna)))


def transient(data: Demodulated) -> Window | None:
    """The rectangular window with the highest 2F (Prix, Giampanis & Messenger 2011), if it clearly fits better."""
    running = Running(data)
    steps = running.steps
    firsts, stops = np.triu_indices(len(steps), 1)
    best = running.two_f(steps[firsts], steps[stops]).argmax()

    def edges_near(step: int) -> np.ndarray:
        return np.arange(steps[max(step - 1, 0)], steps[min(step + 1, len(steps) - 1)] + 1)

    # Either end is then placed to a block. Of the equal edges in a gap, the innermost comes first.
    starts, ends, stop = edges_near(firsts[best])[::-1], edges_near(stops[best]), steps[stops[best]]
    tried = starts[starts < stop]
    first = tried[running.two_f(tried, stop).argmax()]
    tried = ends[ends > first]
    stop = tried[running.two_f(first, tried).argmax()]
    if running.two_f(first, stop) < max(running.two_f(steps[0], steps[-1]) + TRANSIENT_GAIN, LEAST_TRANSIENT):
        return None
    return Window(float(running.times[first]), float(running.times[stop]))


def growth(data: Demodulated, amplitudes: np.ndarray, detectors: tuple[str, ...], level: float) -> Table:
    """2F from the start to each `time`, for each `detector` and "all", beside a steady source of these `amplitudes`.

    `low` and `high` hold a share `level` of such sources' values.
    """
    running = Running(data)
    edges = running.steps[1:]
    sums, antenna = (
        np.concatenate([each[:, edges], each[:, edges].sum(0)[None]]) for each in (running.sums, running.antenna)
    )
    power = np.maximum(2 * np.vecdot(amplitudes, np.matvec(antenna, amplitudes)).real.ravel(), 1e-9)
    any_data = antenna.any((2, 3)).ravel()
    table = {
        "detector": np.repeat([*detectors, "all"], len(edges)),
        "time": np.tile(data.sampled.start + running.times[edges], len(sums)),
        "two_f": fstatistic.two_f(sums, antenna).ravel(),
        "expected": 4 + power,
        "low": stats.ncx2.ppf((1 - level) / 2, 4, power),
        "high": stats.ncx2.ppf((1 + level) / 2, 4, power),
    }
    return {key: column[any_data] for key, column in table.items()}


def without_doppler(best: Demodulated, read: Callable[[Source], Demodulated], detectors: tuple[str, ...]) -> Table:
    """The loudest 2F of a constant frequency (Zhu, Papa & Walsh 2017), near where the candidate gathers most power.

    `read` demodulates the data without the Doppler shift. For each `detector` and "all", the table has `freq`, `two_f`,
    the `expected` value if the candidate is a star, and `is_line` if a star and noise together cannot reach it.
    """
    fitted, block = best.patterns @ best.best_amplitudes(), best.sampled.times[1] - best.sampled.times[0]
    gathered = ndimage.uniform_filter1d(
        (fitted.conj() * best.values).real, max(1, round(DAY / 2 / block)), mode="constant"
    )
    seen = source.frequency(best.sampled, best.params)[0]
    freq = float(seen.flat[np.where(best.gain > 0, gathered, -np.inf).argmax()])
    still = read({key: best.params[key] for key in source.SKY} | {"freq": freq, "f1dot": 0.0, "f2dot": 0.0})
    scanned, offsets = frequency_scan(still)
    found = scanned.max(1)
    mimic = fitted * fstatistic.phasor(best.cycles - freq * best.sampled.times) * np.sinc((seen - freq) * block)
    typical, rare = stats.chi2.isf(np.array([0.5, LINE_CHANCE]) / (LINE_TRIALS * still.values.shape[1]), 4)
    from_star = frequency_scan(replace(best, values=mimic))[0].max(1)
    return {
        "detector": np.array([*detectors, "all"]),
        "freq": freq + offsets[scanned.argmax(1)],
        "two_f": found,
        "expected": np.maximum(from_star + 4, typical),
        "is_line": np.sqrt(found) > np.sqrt(from_star) + np.sqrt(rare),
    }


def has_aliases(data: Demodulated) -> bool:
    """Whether a frequency nearby has a peak that is nearly as high, as long gaps or a weak candidate bring about."""
    two_f = scipy.fft.fftshift(frequency_scan(data)[0][-1])
    return len(signal.find_peaks(two_f, ALIAS * data.two_f())[0]) > 1


def frequency_scan(data: Demodulated) -> tuple[np.ndarray, np.ndarray]:
    """2F [each detector and then all, offset] within a quarter of a cycle a block, and the offsets in Hz."""
    size = scipy.fft.next_fast_len(LINE_OVERSAMPLING * data.values.shape[1])
    cycles = scipy.fft.fftfreq(size)
    near = np.abs(cycles) < 0.25
    sums = scipy.fft.fft(data.patterns * data.values[..., None], size, axis=1)[:, near]
    antenna = data.patterns.swapaxes(1, 2) @ data.patterns
    pairs = zip([*sums, sums.sum(0)], [*antenna, antenna.sum(0)], strict=True)
    block = data.sampled.times[1] - data.sampled.times[0]
    return np.array([fstatistic.two_f(*pair) for pair in pairs]), cycles[near] / block
