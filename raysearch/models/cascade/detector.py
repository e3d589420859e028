"""The cascade behind the common detector interface."""

from typing import Any

import numpy as np

from raysearch.cw import fstatistic, residuals, tracks
from raysearch.cw.constants import SIDEBANDS
from raysearch.formats.folder import Table, join_tables
from raysearch.models import networks
from raysearch.models.base import Detector
from raysearch.models.cascade import calibration, ranking
from raysearch.models.cascade.matched_filter import MatchedFilter

LOUD = 100.0  # the threshold of a cascade that has none: a 2F that noise does not reach in ten days of the whole sky
REMAINS = 0.01  # of a signal's 2F; subtracting it leaves no louder peak, also in converted SFTs
MOST_SUBTRACTIONS = 4  # near a window; a line would take many more
EDGE_BINS = 1  # that a candidate's track keeps from its window's first and last bin
NETWORK_BATCH = 256


class CascadeDetector(Detector):
    """The statistic is 2F plus twice the network's output; with no network it is 2F alone."""

    def __init__(self, matched: MatchedFilter, network: Any = None) -> None:
        super().__init__(matched.case)
        self.matched, self.network = matched, network
        # Only a network carries a calibration, and only for the band of its case.
        self.depends_on_frequency = network is None or not calibration.is_needed(self.case)

    def finalists(self, window: np.ndarray, first_bin: int) -> Table:
        """The best signals in one window, with the columns of `candidates`."""
        peaks = self.matched.search(window, first_bin)
        statistic = two_f = peaks.two_f
        if self.network is not None:
            inputs = ranking.features(self.case, peaks.params, two_f)
            centre = (first_bin + self.case.bins / 2) / self.case.segment_duration
            terms = calibration.terms(self.case, self.matched.effort, np.clip([centre], *self.case.freq))
            inputs = np.column_stack([inputs, terms.repeat(len(inputs), 0)]).astype(np.float32)
            statistic = two_f + 2 * networks.predict(self.network, inputs, NETWORK_BATCH)[:, 0]
        each = fstatistic.two_f(peaks.amplitudes, peaks.antenna)
        columns = {"statistic": statistic, **peaks.params, "two_f": two_f}
        return columns | {f"two_f_{name}": column for name, column in zip(self.case.detectors, each.T, strict=True)}

    def candidates(self, band: np.ndarray, first_bin: int) -> Table:
        """Every signal above the threshold, and the best peak of each window that is left once they are subtracted.

        Rows rise in frequency. Columns: `statistic`; `freq`, `f1dot`, `f2dot`, `alpha` and `delta`, at the start of
        the data and at the barycentre; `two_f`, and `two_f_H1` and so on for each detector alone.
        """
        band, bins = self.checked_band(band), self.case.bins
        starts = self.window_starts(band.shape[1])
        best = [self._best_inside(band[:, start : start + bins], first_bin + start) for start in starts]
        loud: list[Table] = []
        subtractions = np.zeros(len(starts), int)
        threshold = LOUD if self._threshold is None else self._threshold
        while True:
            scores = np.array([each["statistic"].max(initial=-np.inf) for each in best])
            scores[subtractions >= MOST_SUBTRACTIONS] = -np.inf
            if scores[window := scores.argmax()] <= threshold:
                found = join_tables([*loud, self._without_repeats(join_tables(best))])
                return {key: column[np.argsort(found["freq"], kind="stable")] for key, column in found.items()}
            loud.append(best[window])
            band = residuals.subtracted(self.case, band, first_bin, {key: own[0] for key, own in loud[-1].items()})
            for near in np.flatnonzero(np.abs(starts - starts[window]) <= bins):
                again = self._best_inside(band[:, starts[near] :][:, :bins], first_bin + starts[near])
                best[near] = self._without_remains(again, join_tables(loud))
                subtractions[near] += 1

    def _without_remains(self, table: Table, subtracted: Table) -> Table:
        """The rows that are not what is left under the track of a subtracted signal."""
        (low, high), (lows, highs) = (tracks.extent(self.case.observation, each) for each in (table, subtracted))
        under = (low[:, None] < highs + 2 * SIDEBANDS) & (high[:, None] > lows - 2 * SIDEBANDS)
        remains = (under & (table["two_f"][:, None] < REMAINS * subtracted["two_f"])).any(1)
        return {key: column[~remains] for key, column in table.items()}

    def _without_repeats(self, table: Table) -> Table:
        """Of neighbouring windows' peaks that share frequencies, the loudest."""
        low, high = tracks.extent(self.case.observation, table)
        kept = np.zeros(len(low), bool)
        for row in np.argsort(-table["statistic"], kind="stable"):
            near = slice(max(row - 2, 0), row + 3)
            overlaps = (low[near] - SIDEBANDS < high[row]) & (low[row] < high[near] + SIDEBANDS)
            kept[row] = not (kept[near] & overlaps).any()
        return {key: column[kept] for key, column in table.items()}

    def _best_inside(self, window: np.ndarray, first_bin: int) -> Table:
        """At most one row. A window's edges wrap round, so a track that crosses one may be an alias of the other."""
        found = self.finalists(window, first_bin)
        low, high = np.multiply(tracks.extent(self.case.observation, found), self.case.segment_duration) - first_bin
        inside = np.flatnonzero((low >= EDGE_BINS) & (high <= self.case.bins - 1 - EDGE_BINS))
        best = inside[np.argsort(-found["statistic"][inside], kind="stable")[:1]]
        return {key: column[best] for key, column in found.items()}

    def _score(self, windows: np.ndarray, first_bin: np.ndarray) -> np.ndarray:
        scores = np.empty(len(windows), np.float32)
        for index in np.argsort(first_bin, kind="stable"):  # so that no plan is built twice
            scores[index] = self.finalists(windows[index], int(first_bin[index]))["statistic"].max()
        return scores
