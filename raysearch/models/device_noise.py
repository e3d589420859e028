"""Training examples whose noise is drawn where the network runs, so that generators send only the signals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raysearch.cw.bank import Bank
from raysearch.models import networks


def sparse_examples(bank: Bank, rng: np.random.Generator, count: int, bins: int) -> tuple[np.ndarray, ...]:
    """What `window_maker`'s function takes, with a signal in every odd row.

    That is strips [n, segment, bin, detector, part], their first bins [n, segment, detector] within the
    window, and seeds [n, 2] for the noise.
    """
    strips, params = bank.draw(rng, count // 2, bins)
    _, detectors, segments, width = strips.values.shape
    values = np.zeros((count, segments, width, detectors, 1), np.complex64)
    values[1::2, ..., 0] = np.moveaxis(strips.values, 1, -1)
    starts = np.zeros((count, segments, detectors), np.int32)
    starts[1::2] = np.moveaxis(strips.offsets - params["first_bin"][:, None, None], 1, -1)
    return values.view(np.float32), starts, rng.integers(2**31 - 2, size=(count, 2), dtype=np.uint32)


def window_maker(bins: int) -> Callable[..., Any]:
    """A compiled function from `sparse_examples` to windows [n, segment, bins, channel] on the device."""
    keras = networks.import_keras()
    ops, generator = keras.ops, keras.random.SeedGenerator(0)

    def normal(shape: tuple[int, ...], seed: Any) -> Any:
        with keras.StatelessScope([(generator.state, seed)]):
            return keras.random.normal(shape, dtype="float32", seed=generator)

    def windows(values: Any, starts: Any, seeds: Any) -> Any:
        count, segments, width, detectors, _ = values.shape
        shape = (segments, bins, 2 * detectors)
        place = (ops.arange(bins, dtype="int32")[:, None] - starts[:, :, None])[..., None]
        signals = ops.take_along_axis(values, ops.clip(place, 0, width - 1), axis=2)
        signals = ops.reshape(ops.where((place >= 0) & (place < width), signals, 0), (count, *shape))
        return signals + ops.map(lambda seed: normal(shape, seed), seeds)

    return networks.compiled(windows)
