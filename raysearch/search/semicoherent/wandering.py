"""Spin wandering: from one stretch to the next, an accreting star's frequency may move by up to one bin of a stretch.

The statistic is then the largest sum of 2F along such a path (Viterbi's algorithm; Suvorova et al. 2016,
Phys. Rev. D 93, 123009).
"""

import itertools

import numpy as np

from raysearch.cw import fstatistic

STEPS_PER_BIN = 2  # which loses 7 % of the power
REACH = 6  # bins on either side of a source's frequency
PIECES = 48  # of a stretch at least, so that an offset of `REACH` loses 5 % within them
PATHS_PER_STRETCH = 3.0  # about so many times more independent trials for each stretch


def best_paths(
    parts: np.ndarray, times: np.ndarray, antenna: np.ndarray, edges: np.ndarray, stretch: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each source's offsets [n, stretch] in Hz, and its Fa and Fb [n, detector, stretch, 2] along them.

    `parts` [n, detector, piece, 2] are those of Fa and Fb at `times` [piece], and `antenna` [n, stretch, 2, 2] their
    covariance. The stretches start at `edges` and last `stretch` s.
    """
    steps = np.arange(-REACH * STEPS_PER_BIN, REACH * STEPS_PER_BIN + 1)
    offsets, firsts = steps / (STEPS_PER_BIN * stretch), np.searchsorted(times, np.append(edges[:-1], np.inf))
    turned = [
        fstatistic.phasor(-np.outer(offsets, times[first:stop] - start)) @ parts[:, :, first:stop]
        for start, (first, stop) in zip(edges, itertools.pairwise(firsts), strict=False)
    ]
    amplitudes = np.stack(turned, 2)  # [n, detector, stretch, offset, 2]
    two_f = fstatistic.two_f(amplitudes.sum(1), antenna[:, :, None])

    totals, origins = two_f[:, 0], []
    for own, apart in zip(two_f.swapaxes(0, 1)[1:], np.rint(np.diff(edges[:-1]) / stretch), strict=True):
        reachable = np.where(np.abs(steps[:, None] - steps) <= apart * STEPS_PER_BIN, totals[:, None], -np.inf)
        totals = own + reachable.max(2)
        origins.append(reachable.argmax(2))
    path = [totals.argmax(1)]
    for origin in reversed(origins):
        path.insert(0, origin[np.arange(len(origin)), path[0]])
    chosen = np.column_stack(path)
    return offsets[chosen], np.take_along_axis(amplitudes, chosen[:, None, :, None, None], 3)[:, :, :, 0]


def cycles(offsets: np.ndarray, edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The phase at `times` that one source's `offsets` [stretch] add."""
    own = np.searchsorted(edges[1:-1], times, "right")
    return offsets[own] * (times - edges[own])
