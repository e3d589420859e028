"""Windows whose noise is drawn where the network runs, so that only their signals travel there."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from raysearch.cw.strips import Strips
from raysearch.models import networks


def sparse_examples(
    strips: Strips, first_bin: np.ndarray, rows: slice, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """What `window_maker`'s function takes for `count` windows, with the signals in `rows` and a seed for each."""
    arrays = _as_arrays(strips, first_bin)
    values, starts = (np.zeros((count, *array.shape[1:]), array.dtype) for array in arrays)
    values[rows], starts[rows] = arrays
    return values, starts, _seeds(rng, count)


def in_noise(strips: Strips, first_bin: np.ndarray, bins: int, rng: np.random.Generator) -> Any:
    """Each signal in a window of fresh noise, on the device."""
    return window_maker(bins)(*_as_arrays(strips, first_bin), _seeds(rng, 1))


@functools.cache
def window_maker(bins: int) -> Callable[..., Any]:
    """A compiled function that gives windows [n, segment, bins, channel] on the device.

    It takes strips [n, detector, segment, bin, part], their first bins [n, detector, segment] within the
    window, and seeds [group, 2], each for the noise of an equal share of the windows.
    """
    keras = networks.import_keras()
    ops, generator = keras.ops, keras.random.SeedGenerator(0)

    def normal(shape: tuple[int, ...], seed: Any) -> Any:
        with keras.StatelessScope([(generator.state, seed)]):
            return keras.random.normal(shape, dtype="float32", seed=generator)

    def windows(values: Any, starts: Any, seeds: Any) -> Any:
        count, detectors, segments, width, _ = values.shape
        shape = (segments, bins, 2 * detectors)
        place = (ops.arange(bins, dtype="int32") - starts[..., None])[..., None]
        signals = ops.take_along_axis(values, ops.clip(place, 0, width - 1), axis=3)
        signals = ops.transpose(ops.where((place >= 0) & (place < width), signals, 0), (0, 2, 3, 1, 4))
        noise = ops.map(lambda seed: normal((count // seeds.shape[0], *shape), seed), seeds)
        return ops.reshape(signals, (count, *shape)) + ops.reshape(noise, (count, *shape))

    return networks.compiled(windows)


def _as_arrays(strips: Strips, first_bin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return strips.values[..., None].view(np.float32), strips.starts(first_bin).astype(np.int32)


def _seeds(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**31 - 2, size=(count, 2), dtype=np.uint32)
