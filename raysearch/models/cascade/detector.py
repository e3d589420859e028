"""The cascade behind the common detector interface."""

import functools
from typing import Any

import numpy as np

from raysearch.cw import residuals, tracks
from raysearch.cw.constants import SIDEBANDS
from raysearch.formats.folder import Table, join_tables
from raysearch.models import networks
from raysearch.models.base import Detector
from raysearch.models.cascade import calibration, line_ranking, ranking
from raysearch.models.cascade.among_lines import AmongLines
from raysearch.models.cascade.matched_filter import MatchedFilter

LOUD = 100.0  # the threshold of a cascade that has none: a 2F that noise does not reach in ten days of the whole sky
REMAINS = 0.01  # of a signal's 2F; subtracting it leaves no louder peak, also in converted SFTs
MOST_SUBTRACTIONS = 4  # near a window; a line would take many more
EDGE_BINS = 1  # that a candidate's track keeps from its window's first and last bin
NETWORK_BATCH = 2048


class CascadeDetector(Detector):
    """The statistic is 2F as the network corrects it; with no network it is 2F alone."""

    def __init__(self, matched: MatchedFilter, network: Any = None) -> None:
        super().__init__(matched.case)
        self.matched, self.network = matched, network
        self._among_lines = AmongLines(matched) if self.case.noise and network is not None else None
        # Only a network carries a calibration, and only for the band of its case.
        self.depends_on_frequency = network is None or not calibration.is_needed(self.case)

    def finalists(self, windows: np.ndarray, first_bins: np.ndarray) -> list[Table]:
        """The best signals in each window, with the columns of `candidates`."""
        if self._among_lines:
            found = [self._among_lines.peaks(*each) for each in zip(windows, first_bins, strict=True)]
            inputs = map(
                functools.partial(line_ranking.inputs, self._among_lines), found, windows, first_bins, strict=True
            )
            statistic = line_ranking.statistic(self._logits(np.concatenate(list(inputs))))
        else:
            found = self.matched.search(windows, first_bins)
            statistic = self.ranked_by_sky(join_tables(found), np.repeat(first_bins, len(found[0]["two_f"])))
        each = np.split(statistic, np.cumsum([len(peaks["two_f"]) for peaks in found[:-1]], dtype=int))
        return [{"statistic": own, **peaks} for own, peaks in zip(each, found, strict=True)]

    def ranked_by_sky(self, peaks: Table, first_bins: np.ndarray) -> np.ndarray:
        """The statistic of `peaks`, each from a window at its `first_bins`, by a network trained on Gaussian noise."""
        if self.network is None:
            return peaks["two_f"]
        inputs = ranking.features(self.case, peaks, peaks["two_f"]), calibration.terms_at(self.matched, first_bins)
        return peaks["two_f"] + 2 * self._logits(np.column_stack(inputs).astype(np.float32))

    def candidates(self, band: np.ndarray, first_bin: int) -> Table:
        """Every signal above the threshold, and the best peak of each window that is left once they are subtracted.

        Rows rise in frequency. Columns: `statistic`; `freq`, `f1dot`, `f2dot`, `alpha` and `delta`, at the start of
        the data and at the barycentre; `two_f`, and `two_f_H1` and so on for each detector alone.
        """
        band, bins = self.checked_band(band), self.case.bins
        starts = self.window_starts(band.shape[1])
        best = self._best_inside(band, first_bin, starts)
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
            nearby = np.flatnonzero(np.abs(starts - starts[window]) <= bins)
            for near, again in zip(nearby, self._best_inside(band, first_bin, starts[nearby]), strict=True):
                best[near] = self._without_remains(again, join_tables(loud))
                subtractions[near] += 1

    def _logits(self, inputs: np.ndarray) -> np.ndarray:
        return networks.predict(self.network, inputs, NETWORK_BATCH)[:, 0]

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

    def _best_inside(self, band: np.ndarray, first_bin: int, starts: np.ndarray) -> list[Table]:
        """At most one row for each window that `starts` in the band.

        A window's edges wrap round, so a track that crosses one may be an alias of the other.
        """
        case, best = self.case, []
        for own, windows in self.windows_at(band, starts):
            for first, found in zip(first_bin + own, self.finalists(windows, first_bin + own), strict=True):
                low, high = np.multiply(tracks.extent(case.observation, found), case.segment_duration) - first
                inside = np.flatnonzero((low >= EDGE_BINS) & (high <= case.bins - 1 - EDGE_BINS))
                row = inside[np.argsort(-found["statistic"][inside], kind="stable")[:1]]
                best.append({key: column[row] for key, column in found.items()})
        return best

    def _score(self, windows: np.ndarray, first_bin: np.ndarray) -> np.ndarray:
        return np.array([found["statistic"].max() for found in self.finalists(windows, first_bin)], np.float32)
