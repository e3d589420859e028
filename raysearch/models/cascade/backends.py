"""Where the cascade's heavy operations run."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from raysearch.models import networks
from raysearch.models.cascade import arrays
from raysearch.models.cascade.tables import Array

CPU_BATCH = 4  # windows; more would leave the cache before their last stage
GPU_BATCH = (64, 2**30)  # at most so many windows, or bytes of their largest array; all take eight times as much


def _in_turn(function: Callable[..., Array]) -> Callable[..., list[Array]]:
    return lambda *own, **shared: [function(*row, **shared) for row in zip(*own, strict=True)]


class Backend(NamedTuple):
    """The operations of `arrays`, and the way onto their device."""

    sum_tracks: Callable = arrays.sum_tracks
    try_codewords: Callable = arrays.try_codewords
    amplitudes: Callable = arrays.amplitudes
    ifft: Callable = scipy.fft.ifft
    place: Callable = lambda tables: tables
    compiled: Callable = lambda function: function
    for_each: Callable = _in_turn  # turns a function of one window into one of a batch; keywords are shared
    threads: int = 0  # that each take a batch through the stages, so that a GPU never waits

    def batch(self, window_bytes: int) -> int:
        return int(np.clip(GPU_BATCH[1] // window_bytes, 1, GPU_BATCH[0])) if self.threads else CPU_BATCH


@functools.cache
def backend(name: str) -> Backend:
    """The back end "numba" is for CPUs, "jax" for GPUs, and "numpy" is the slow plain form of both."""
    if name == "numba":
        from raysearch.models.cascade import refinement_kernels, track_kernels

        return Backend(track_kernels.sum_tracks, refinement_kernels.try_codewords, refinement_kernels.amplitudes)
    if name == "numpy":
        return Backend()
    import jax

    def for_each(function: Callable[..., Array]) -> Callable[..., Array]:
        def each(*own: Array, **shared: Any) -> Array:
            # Phases of 1e4 cycles need all of float32, which GPUs do not give a matrix product unasked.
            with jax.default_matmul_precision("highest"):
                return jax.vmap(functools.partial(function, **shared))(*own)

        return jax.jit(each)

    threads = 0 if jax.default_backend() == "cpu" else networks.FEEDING_THREADS
    return Backend(ifft=jax.numpy.fft.ifft, place=jax.device_put, compiled=jax.jit, for_each=for_each, threads=threads)
