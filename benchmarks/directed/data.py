"""Cas A and Sco X-1 in O3a, as LAL writes them into SFTs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks import lal_signals
from benchmarks.months.data import BAND, START, Data
from raysearch import streams
from raysearch.cw import source, tracks
from raysearch.cw.constants import DAY
from raysearch.cw.source import Params

MIDDLE = START + 8_000_000  # of O3a, about
CAS_A = {"sky": "casa", "age": 330}
SCO_X1 = {
    "sky": (4.27570, -0.27297),
    "asini": (1.44, 3.25),
    "period": (68023.87, 68023.97),
    "t_asc": (MIDDLE - 200, MIDDLE + 200),
}
# A peer searches only a box, of many or a few of its own steps. Its metric is the same all over the space.
PRIORS: dict[str, dict[str, Any]] = {
    "casa": CAS_A,
    "casa-box": {"sky": "casa", "f1dot": (-1.05e-9, -1e-9), "f2dot": (0, 4.6e-18)},
    "scox1": SCO_X1,
    "scox1-box": SCO_X1 | {"asini": (2.3, 2.4)},
    "scox1-wandering": SCO_X1,
}
# Hz in the files below and above the band. The peers ask for far more than the tracks need.
MARGINS = {"casa": (0.22, 0.06), "casa-box": (0.8, 0.8), "scox1-box": (0.2, 0.2)}
DRIFT_TIME = 10 * DAY  # in which a wandering frequency moves by up to one over it
CLASSES = 5  # of the tracks' widths, and within each of their frequencies, that LAL writes together


@dataclass(frozen=True)
class DirectedData(Data):
    @property
    def prior(self) -> dict[str, Any]:
        return PRIORS[self.kind]

    @property
    def sft(self) -> float:
        """LAL's searches refuse SFTs of over 700 s for Sco X-1 at 100 Hz."""
        return 600.0 if "asini" in self.prior else 1800.0

    @property
    def bins(self) -> range:
        below, above = MARGINS.get(self.kind, (0.12, 0.12))
        return range(round((BAND[0] - below) * self.sft), round((BAND[1] + above) * self.sft))

    def starts(self, name: str, parts: tuple[str, ...] = ()) -> np.ndarray:
        return lal_signals.sft_starts(np.loadtxt(self.shared / f"segments/o3a_{name}_times.dat"), START, self.sft)

    def _signals(self, name: str, part: str) -> np.ndarray:
        path = self.work / f"signals-{self.kind}-{self.count}-{name}.npy"
        if not path.exists():
            starts = self.starts(name)
            values = np.zeros((len(starts), len(self.bins)), np.complex64)
            groups = self._neighbours()
            for during, epoch, drawn in self._pieces(starts):
                for rows in groups:
                    some = [{key: float(column[row]) for key, column in drawn.items()} for row in rows]
                    lal_signals.add_signals(values[during], some, epoch, name, starts[during], self.sft, self.bins)
            np.save(path, values)
        return np.load(path)

    def _neighbours(self) -> list[np.ndarray]:
        low, high = tracks.extent(self.case().observation, self.sources())
        by_width = np.array_split(np.argsort(high - low), CLASSES)
        return [rows for alike in by_width for rows in np.array_split(alike[np.argsort(low[alike])], CLASSES)]

    def _pieces(self, starts: np.ndarray) -> Iterator[tuple[slice, float, Params]]:
        """The SFTs in which the spin follows one law, its epoch, and the sources then.

        A wandering source gets a new f1dot after each `DRIFT_TIME`, and keeps its phase and frequency across the
        change. The median of its frequencies is the `freq` that was drawn.
        """
        drawn = self.sources()
        if not self.kind.endswith("wandering"):
            yield slice(None), START, drawn
            return
        epochs = np.arange(START, starts[-1], DRIFT_TIME)
        steps = streams.generator(0, "benchmark/wandering").uniform(-1, 1, (len(epochs), self.count)) / DRIFT_TIME
        drawn["freq"] -= np.median(steps.cumsum(0) - steps / 2, 0)
        for epoch, step in zip(epochs.tolist(), steps, strict=True):
            drawn["f1dot"] = step / DRIFT_TIME
            yield slice(*np.searchsorted(starts, [epoch, epoch + DRIFT_TIME])), epoch, drawn
            drawn = source.moved(drawn, DRIFT_TIME)
