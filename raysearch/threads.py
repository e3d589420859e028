"""How many threads the numerical libraries use. Parallel work is the engine's part."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any


def limit_threads(threads: int) -> None:
    """Keep this process to its share of the cores. Call it before TensorFlow first runs."""
    import threadpoolctl

    for key in (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "PJRT_NPROC",  # JAX's
        "TF_NUM_INTRAOP_THREADS",
        "TF_NUM_INTEROP_THREADS",
    ):
        os.environ[key] = str(threads)
    threadpoolctl.threadpool_limits(threads)


@contextlib.contextmanager
def one_for_blas() -> Iterator[None]:
    """A block, or a decorator, in which BLAS has one thread. Afterwards it has the caller's number again.

    Our matrices are small, so more threads gain nothing, and between products they spin: on a machine with other work
    that costs up to ten times the CPU time.
    """
    with _libraries().limit(limits=1):
        yield


@functools.cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS beside NumPy's, and only loaded ones can be limited
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")
