"""Draws from a case's prior."""

import numpy as np

from raysearch import streams, threads
from raysearch.cw import source, tracks
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.source import Params
from raysearch.errors import InputError

EDGE_BINS = 4  # kept free on each side of a signal, where the window has room


@threads.one_for_blas()
def draw_signals(case: str | Case, n: int, seed: int = 0, **fixed: np.ndarray | float) -> Params:
    """Parameters for `signal_windows`: `n` signals of the case's prior and depth, with `fixed` ones replaced.

    No training or evaluation draws from this stream.
    """
    if unknown := set(fixed) - {*source.SPIN, *source.SKY, *source.ORBIT, "cosi", "psi", "phi0", "depth"}:
        raise InputError(f"draw_signals cannot fix {', '.join(sorted(unknown))}")
    return draw(get_case(case), streams.generator(seed, "draw_signals"), n, **fixed)


def draw(case: Case, rng: np.random.Generator, n: int, **fixed: np.ndarray | float) -> Params:
    """`n` signals at the case's depth, each at a random place wholly inside its window.

    `fixed` replaces drawn parameters. Beside the arguments of `signal_windows`, the result has
    `track_low` and `track_high`: the frequencies, in bins, between which the detectors see the signal.
    """
    params = draw_sources(case, rng, n, **fixed)
    low, high = tracks.extent(case.observation, params)
    params["track_low"], params["track_high"] = low * case.segment_duration, high * case.segment_duration
    params["first_bin"] = place(params, case.bins, rng)
    return params


def draw_sources(case: Case, rng: np.random.Generator, n: int, **fixed: np.ndarray | float) -> Params:
    """The physical parameters of `n` signals; much cheaper than `draw`, which also places them."""
    given = {key: np.broadcast_to(np.asarray(value, float), n).copy() for key, value in fixed.items()}
    freq = given.get("freq", rng.uniform(*case.freq, n))
    f1dot, f2dot = case.spin_down_ranges(freq)
    alpha, delta = isotropic(rng, n)
    drawn = {
        "freq": freq,
        "f1dot": rng.uniform(*f1dot, n),
        "f2dot": rng.uniform(*f2dot, n),
        "alpha": alpha if case.sky is None else np.full(n, case.sky[0]),
        "delta": delta if case.sky is None else np.full(n, case.sky[1]),
        "cosi": rng.uniform(-1, 1, n),
        "psi": rng.uniform(-np.pi / 4, np.pi / 4, n),
        "phi0": rng.uniform(0, 2 * np.pi, n),
        "depth": np.full(n, case.depth),
    }
    return drawn | {key: rng.uniform(*limits, n) for key, limits in case.orbit.items()} | given


def isotropic(rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Right ascensions and declinations in radians, uniform over the sphere."""
    return rng.uniform(0, 2 * np.pi, n), np.arcsin(rng.uniform(-1, 1, n))


def place(params: Params, bins: int, rng: np.random.Generator) -> np.ndarray:
    """A random `first_bin` that keeps each track inside `bins` bins; a wider track is centred."""
    low, high = params["track_low"], params["track_high"]
    room = np.maximum(bins - 1 - (high - low) - 2 * EDGE_BINS, 0)
    return np.rint((low + high - (bins - 1)) / 2 + room * rng.uniform(-0.5, 0.5, len(low))).astype(np.int64)
