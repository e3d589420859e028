"""A strong signal has many side peaks. These functions keep them from taking every place at a cut."""

import numpy as np

from raysearch.search.semicoherent.bank import CellBank

CROWD = 4  # times its fair share of the places, or so many, may go to one crowd
CROWD_BINS = 64  # of a tile: how far in mean frequency a signal's side peaks reach


def labels(bank: CellBank, points: np.ndarray, tiles: np.ndarray | int = 0) -> np.ndarray:
    """Equal for `points` [n, column] that may be peaks of one source. Unless peaks are broad, those share a tile."""
    along = points[:, : bank.basis.searched] @ bank.best_frequency // (CROWD_BINS * bank.design.bin)
    return along.astype(int) % 2**20 + (0 if bank.design.broad_peaks else tiles * 2**20)


def best(score: np.ndarray, labels: np.ndarray, places: int) -> np.ndarray:
    """The indices of the best `places` scores, with a limit on those that share a label."""
    order = np.lexsort((-score, labels))
    _, firsts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    rank = np.arange(len(order)) - firsts.repeat(sizes)
    allowed = order[rank < CROWD * max(1, places / len(sizes))]
    return allowed[np.argsort(-score[allowed], kind="stable")[:places]]
