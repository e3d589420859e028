"""Random streams. Every block of samples is a pure function of (seed, split, index)."""

import hashlib
import math
from collections.abc import Callable

import numpy as np

from raysearch.errors import InputError

_PAIRS_IN_CACHE = 16384


def generator(seed: int, split: str, *index: int) -> np.random.Generator:
    """The stream of one block. Streams that differ in any argument are independent."""
    if seed < 0:
        raise InputError(f"seed must not be negative (got {seed})")
    name = int.from_bytes(hashlib.sha256(split.encode()).digest()[:16])
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=(name, *index))))


def normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Independent float32 standard normal values."""
    values = np.empty(shape, np.float32)
    fill_normal(rng, values)
    return values


def fill_normal(rng: np.random.Generator, out: np.ndarray) -> None:
    """Fill a contiguous float32 array by the Box-Muller transform, which vectorises.

    The radius comes from 32 random bits, so the tails reach 6.7 sigma.
    """
    from raysearch.vector_math import box_muller  # Numba takes half a second to load

    flat = out.reshape(-1)
    for start in range(0, flat.size, 2 * _PAIRS_IN_CACHE):
        part = flat[start : start + 2 * _PAIRS_IN_CACHE]
        pairs, odd = math.ceil(part.size / 2), part.size % 2
        bits = rng.bit_generator.random_raw(pairs).view(np.uint32)
        even = np.empty(2 * pairs, np.float32) if odd else part
        box_muller(bits[:pairs], bits[pairs:].view(np.int32), even[:pairs], even[pairs:])
        if odd:
            part[:] = even[:-1]


def from_blocks(
    make: Callable[[int], tuple[np.ndarray, ...]], block_size: int, start: int, count: int
) -> tuple[np.ndarray, ...]:
    """Samples `start` to `start + count` of the sequence whose block `i` is `make(i)`.

    The result does not depend on how the sequence is cut into batches.
    """
    stop = start + count
    joined: list[np.ndarray] = []
    for index in range(start // block_size, math.ceil(stop / block_size)):
        block, first = make(index), index * block_size
        joined = joined or [np.empty((count, *part.shape[1:]), part.dtype) for part in block]
        low, high = max(start, first), min(stop, first + block_size)
        for whole, part in zip(joined, block, strict=True):
            whole[low - start : high - start] = part[low - first : high - first]
    return tuple(joined)
