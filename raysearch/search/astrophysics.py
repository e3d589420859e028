"""What a strain amplitude says about a star. `freq` is the wave's, in Hz, and `distance` is in kiloparsecs."""

import math
from typing import Any

import numpy as np
from scipy import constants

from raysearch.cw.constants import YEAR

MOMENT_OF_INERTIA = 1e38  # kg m², the value that searches quote by convention
KILOPARSEC = 1e3 * constants.parsec


def ellipticity(h0: Any, freq: Any, distance: float) -> Any:
    """Of a star that radiates `h0` at twice its spin (Jaranowski, Królak & Schutz 1998, Phys. Rev. D 58, 063001)."""
    return constants.c**4 * h0 * distance * KILOPARSEC / (4 * math.pi**2 * constants.G * MOMENT_OF_INERTIA * freq**2)


def spin_down_limit(freq: Any, f1dot: Any, distance: float) -> Any:
    """The h0 of a star whose waves carry off all the energy that its spin loses."""
    return np.sqrt(5 * constants.G * MOMENT_OF_INERTIA * np.abs(f1dot) / (2 * constants.c**3 * freq)) / (
        distance * KILOPARSEC
    )


def age_limit(age: float, distance: float) -> float:
    """The h0 of a star that waves alone have spun down for `age` years (Wette et al. 2008, CQG 25, 235011)."""
    return float(spin_down_limit(1, 1 / (4 * age * YEAR), distance))
