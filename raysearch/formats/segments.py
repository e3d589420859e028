"""Sets of GPS times as arrays [segment, (start, end)], through igwn-segments. Results are sorted and disjoint."""

import numpy as np
from igwn_segments import segment, segmentlist
from numpy.typing import ArrayLike


def union(*sets: ArrayLike) -> np.ndarray:
    return _array(segmentlist(each for times in sets for each in _list(times)).coalesce())


def intersection(one: ArrayLike, other: ArrayLike) -> np.ndarray:
    return _array(_list(one) & _list(other))


def difference(one: ArrayLike, other: ArrayLike) -> np.ndarray:
    return _array(_list(one) - _list(other))


def duration(times: ArrayLike) -> float:
    """Seconds in the set."""
    return float(abs(_list(times)))


def contain(times: ArrayLike, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Whether each span from `starts` to `ends` lies whole in the set."""
    first, last = union(times).T
    place = np.searchsorted(first, starts, "right")
    return ends <= np.append(-np.inf, last)[place]


def true_runs(mask: np.ndarray) -> np.ndarray:
    """Index ranges [run, (first, stop)] of the runs of True in `mask` [n]."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _list(times: ArrayLike) -> segmentlist:
    return segmentlist(segment(*pair) for pair in np.reshape(times, (-1, 2)).tolist()).coalesce()


def _array(times: segmentlist) -> np.ndarray:
    return np.array([tuple(each) for each in times], float).reshape(-1, 2)
