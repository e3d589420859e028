"""`signal_windows`, `noise_windows` and training examples, in CPU time."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

import raysearch
from benchmarks.speed import inputs
from benchmarks.speed.timing import Row, cpu_seconds
from raysearch import streams
from raysearch.cw import prior
from raysearch.runs.search.like import like
from raysearch.runs.settings import resolve_case, resolve_run
from raysearch.runs.window_task import WindowTask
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


def lines() -> Iterator[Row]:
    """Crops for the large-kernel network's power form, and whole windows for its paper form."""

    def batches(case: raysearch.Case, form: str) -> Callable[[], object]:
        task = WindowTask(resolve_run({"case": case, "bank_size": 256, "model.form": form}))
        source, starts = task.source([recipe() for recipe in task.bank_blocks()]), itertools.count(step=128)
        return lambda: source("train", next(starts), 128)

    own_files = resolve_case(like(inputs.sfts(10), (50, 52), {})["case"])
    for label, case in (("`allsky-20-lines`", raysearch.get_case("allsky-20-lines")), ("ten days of SFTs", own_files)):
        for shape, form in (("crop", "power"), ("window", "paper")):
            ours, bound = cpu_seconds(batches(case, form), batches(case.replace(noise=None), form), rounds=9)
            yield Row(f"A training {shape} of {label}", ours / 128, "one in Gaussian noise", bound / 128)
