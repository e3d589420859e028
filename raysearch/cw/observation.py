"""When, and how sensitively, each detector took data."""

from dataclasses import dataclass

import numpy as np

Interval = tuple[float, float, float]
"""Start and end in seconds after the observation's start, and the amplitude weight between them."""


@dataclass(frozen=True)
class Observation:
    """Whitened data is `mask(t) * unit noise + weight(t) * signal`.

    A weight is sqrt(reference noise / actual noise), and zero in a gap. `weights` holds the sorted
    intervals of each detector, or is None for gapless data of equal weight.
    """

    detectors: tuple[str, ...]
    start: float
    span: float
    weights: tuple[tuple[Interval, ...], ...] | None = None

    def __hash__(self) -> int:
        """It is the key of many caches, and all its weights would take long to hash."""
        return hash((self.detectors, self.start, self.span, *(rows[:8] for rows in self.weights or ())))

    def weight(self, times: np.ndarray, interval: float = 1.0) -> np.ndarray:
        """The mean weight [detector, time] over `interval` seconds around `times` (s after the start)."""
        if self.weights is None:
            return np.ones((len(self.detectors), len(times)))
        means = []
        for intervals in self.weights:
            starts, ends, values = np.array(intervals).T
            edges = np.column_stack([starts, ends]).ravel()
            integral = np.repeat(np.append(0, np.cumsum(values * (ends - starts))), 2)[1:-1]
            before, after = (np.interp(times + side * interval / 2, edges, integral) for side in (-1, 1))
            means.append((after - before) / interval)
        return np.array(means)

    def mask(self, times: np.ndarray) -> np.ndarray:
        """Whether each detector has data at `times`: bool [detector, time]."""
        return self.weight(times + 5e-4, 1e-3) > 0

    @property
    def data_time(self) -> float:
        """Noise-weighted seconds of data, summed over detectors."""
        if self.weights is None:
            return self.span * len(self.detectors)
        return sum((end - start) * value**2 for rows in self.weights for start, end, value in rows)
