"""`signal_windows` and `noise_windows`, in CPU time."""

import functools
from collections.abc import Iterator

import numpy as np

import raysearch
from benchmarks.speed.timing import Row, cpu_seconds
from raysearch import streams
from raysearch.cw import prior
from tests.lal_reference import lal_windows


def draw(case: raysearch.Case, n: int) -> dict[str, np.ndarray]:
    return prior.draw(case, streams.generator(0, "benchmark"), n)


def signals() -> Iterator[Row]:
    for name in ("allsky-20", "allsky-1000", "casa-200"):
        case = raysearch.get_case(name)
        (lal,) = cpu_seconds(functools.partial(lal_windows, case, draw(case, 8)))
        for n in (1, 32, 1024):
            (ours,) = cpu_seconds(functools.partial(raysearch.signal_windows, name, draw(case, n)), rounds=3 + 99 // n)
            yield Row(f"A signal of `{name}`, {n} a call", ours / n, "LAL on its narrowest band", lal / 8)


def noise() -> Iterator[Row]:
    rng, shape = np.random.default_rng(), raysearch.get_case("allsky-20").shape
    for n in (1, 32, 1024):
        ours, peer = cpu_seconds(
            functools.partial(raysearch.noise_windows, "allsky-20", n),
            functools.partial(rng.standard_normal, (n, *shape), np.float32),
            rounds=3 + 99 // n,
        )
        yield Row(f"A window of noise, {n} a call", ours / n, "NumPy's float32 `standard_normal`", peer / n)
