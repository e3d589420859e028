"""A detector's strain in memory."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Strain:
    """One detector's evenly sampled strain."""

    detector: str  # "H1", "L1", ...
    start: float  # GPS s
    rate: int  # Hz
    samples: np.ndarray  # float64 [n]; NaN where there are no data

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate
