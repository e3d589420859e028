"""Elementary functions that Numba can vectorise, unlike the C library's, and Gaussian noise from them."""

import math
from typing import Any

import numba
import numpy as np
from numpy import float32, int32

_OPTIONS: dict[str, Any] = {"cache": True, "nogil": True, "error_model": "numpy"}
kernel = numba.njit(fastmath={"contract"}, **_OPTIONS)
reordered_kernel = numba.njit(fastmath={"contract", "reassoc", "nsz", "arcp"}, **_OPTIONS)  # sums take any order
inlined = numba.njit(inline="always")

_MANTISSA_BITS = 23
_ROOT_OF_HALF = int(float32(math.sqrt(0.5)).view(int32))  # its bit pattern


@kernel
def turn(cycles: float) -> tuple[float, float]:
    """Cosine and sine of float32 `cycles` to 2e-6, from fits to half the angle."""
    x = cycles - np.rint(cycles)
    xx = x * x
    sin = x * (float32(3.141582) + xx * (float32(-5.1671411) + xx * (float32(2.5418853) + xx * float32(-0.55460407))))
    cos = float32(4.0584113) + xx * (float32(-1.3318759) + xx * float32(0.2196881))
    cos = float32(0.99999995) + xx * (float32(-4.9347928) + xx * cos)
    return cos * cos - sin * sin, float32(2) * sin * cos


@kernel
def log(x: float32) -> float32:
    """The logarithm of a positive, normal float32, to its own precision.

    With x = m 2^e and m between √½ and √2, log m = 2 artanh s for s = (m - 1) / (m + 1), a series in s² < 0.03.
    """
    bits = float32(x).view(int32)
    exponent = int32(bits - _ROOT_OF_HALF) >> _MANTISSA_BITS
    mantissa = int32(bits - (exponent << _MANTISSA_BITS)).view(float32)
    s = (mantissa - float32(1)) / (mantissa + float32(1))
    ss = s * s
    series = float32(2) + ss * (float32(2 / 3) + ss * (float32(2 / 5) + ss * (float32(2 / 7) + ss * float32(2 / 9))))
    return s * series + float32(int32(exponent)) * float32(math.log(2))


@kernel
def box_muller(radial: np.ndarray, angular: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    """Fill two float32 arrays with standard normal values, from as many random uint32 and int32 (Box & Muller 1958)."""
    for k in range(len(first)):
        uniform = (float32(radial[k]) + float32(0.5)) * float32(2.0**-32)
        radius = np.sqrt(float32(-2) * log(uniform))
        cos, sin = turn(float32(angular[k]) * float32(2.0**-32))
        first[k], second[k] = radius * cos, radius * sin
