"""The cascade among lines: its learned ranking against hand-made rules, on the same peaks of the same windows.

    python -m benchmarks.cascade_among_lines RUN_ON_LINES RUN_ON_GAUSSIAN_NOISE --work FOLDER

The noise and the signals are those of `raysearch evaluate`. The hand-made rules are tuned on them, which favours those.
"""

import argparse
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import raysearch
from raysearch import parallel, threads
from raysearch.cw import residuals
from raysearch.formats.folder import Folder, Table, join_tables
from raysearch.models.cascade import line_ranking
from raysearch.models.cascade.among_lines import AmongLines
from raysearch.search.candidates import Candidates, Caution
from raysearch.search.windows.line_tests import LineTests
from raysearch.studies import efficiency, injections, thresholds
from raysearch.studies.noise_scores import NoiseBands

FALSE_ALARM = 0.01
WORTH_A_FIT = 48.0  # 2F; no threshold lies below it
TRANSITIONS = (0, 4, 8, 12, 18, 24, 35, 42, 50, 60, 80, 120)  # LAL's F*0
LINE_ODDS = (0.001, 0.1, 10)  # LAL's oLGX


class Peaks:
    """A table of the peaks of each window, with all that any rule needs of them."""

    def __init__(self, run: str) -> None:
        model: Any = raysearch.load(run)
        self.case, self._among, self._tests = model.case, AmongLines(model.matched), LineTests(model.case)

    def of_noise(self, plan: NoiseBands, index: int) -> Table:
        band, first_bin = plan.realisation(index)
        starts = np.arange(0, band.shape[1] - self.case.bins + 1, self.case.bins // 2)
        rows = enumerate(starts.tolist(), index * len(starts))
        return join_tables([self._of(band[:, at : at + self.case.bins], first_bin + at, row) for row, at in rows])

    def of_signals(self, plan: injections.Injections, index: int) -> Table:
        windows, params = plan.block(index)
        rows = enumerate(
            zip(windows, params["first_bin"].tolist(), strict=True), index * injections.block_size(self.case)
        )
        return join_tables([self._of(window, first_bin, row) for row, (window, first_bin) in rows])

    def _of(self, window: np.ndarray, first_bin: int, row: int) -> Table:
        peaks = self._among.peaks(window, first_bin)
        found = Candidates.of_model(peaks | {"statistic": peaks["two_f"]}, self.case, self.case.start)
        found = self._tests.applied(found, window, first_bin)
        passed = found.passed.copy()
        for peak in np.flatnonzero(passed & (peaks["two_f"] > WORTH_A_FIT)):
            residual = residuals.subtracted(self.case, window, first_bin, found.source(peak, 0))
            passed[peak] = self._tests.fit_checked(found[[peak]], residual, first_bin).passed[0]
        inputs = line_ranking.inputs(self._among, peaks, window, first_bin)
        place = {"window": np.full(len(passed), row), "first_bin": np.full(len(passed), first_bin)}
        verdicts = {"passed": passed, "line_like": found.caution == Caution.LINE_LIKE}
        return peaks | place | verdicts | {f"input_{column}": values for column, values in enumerate(inputs.T)}


def rules(peaks: Table, on_lines: Any, on_gaussian: Any) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each rule's name, its tuning, and its statistic of the peaks."""
    inputs = np.column_stack([values for key, values in peaks.items() if key.startswith("input_")])
    yield "Trained on lines", "", line_ranking.statistic(np.asarray(on_lines.network(inputs))[:, 0])
    yield "Trained on Gaussian noise", "", on_gaussian.ranked_by_sky(peaks, peaks["first_bin"])
    yield "Hand-made vetoes", "as in a search", peaks["two_f"] * peaks["passed"]
    yield "Hand-made vetoes", "and none that is line-like", peaks["two_f"] * (peaks["passed"] & ~peaks["line_like"])
    for transition, odds in itertools.product(TRANSITIONS, LINE_ODDS):
        yield "LAL's line-robust statistic", f"F*0 {transition}, oLGX {odds}", line_robust(peaks, transition, odds)


def line_robust(peaks: Table, transition: float, odds: float) -> np.ndarray:
    import lalpulsar

    unused = [0.0] * (lalpulsar.PULSAR_MAX_DETECTORS - 2)
    setup = lalpulsar.CreateBSGLSetup(2, transition, np.float32([odds, odds, *unused]), True, 1)
    rows = zip(*(peaks[key].tolist() for key in ("two_f", "two_f_H1", "two_f_L1")), strict=True)
    return np.array([lalpulsar.ComputeBSGL(joint, np.float32([*alone, *unused]), setup) for joint, *alone in rows])


def by_window(peaks: Table, statistic: np.ndarray) -> np.ndarray:
    return np.maximum.reduceat(statistic, np.flatnonzero(np.diff(peaks["window"], prepend=-1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs=2)
    parser.add_argument("--work", required=True, help="keeps the peaks, so that the command resumes")
    parser.add_argument("--signals", type=int, default=1200)
    parser.add_argument("--noise-band", type=float, default=115, help="Hz; 111 are enough to count false alarms")
    arguments = parser.parse_args()
    models = [raysearch.load(run) for run in arguments.runs]
    case, pool = models[0].case, parallel.LocalPool(functools.partial(Peaks, arguments.runs[0]))
    bands, drawn = (
        NoiseBands(case, arguments.noise_band),
        injections.Injections(case, arguments.signals, 0, "test/signals"),
    )

    def stored(name: str, work: Any, count: int) -> Table:
        return join_tables(
            list(parallel.stored_map(pool, work, range(count), parallel.Shards(Folder(arguments.work) / name, name)))
        )

    with threads.one_for_blas():
        noise = stored("noise", functools.partial(_noise, bands), bands.realisations)
        signals = stored(
            "signals", functools.partial(_signals, drawn), math.ceil(drawn.count / injections.block_size(case))
        )
    best: dict[str, tuple[float, str]] = {}
    for (name, tuning, of_noise), (*_, of_signals) in zip(rules(noise, *models), rules(signals, *models), strict=True):
        threshold = thresholds.from_sliding(
            by_window(noise, of_noise).reshape(bands.realisations, -1), bands.band, FALSE_ALARM
        )
        found = efficiency.p_det(by_window(signals, of_signals), threshold)
        text = f"{found.value:.1%} ({found.low:.1%} to {found.high:.1%}) above {threshold.value:.1f}"
        best[name] = max(best.get(name, (-1, "")), (found.value, f"{text}, by {threshold.method}. {tuning}"))
    for name, (_, text) in best.items():
        print(f"{name}: {text}")


def _noise(plan: NoiseBands, peaks: Peaks, index: int) -> Table:
    return peaks.of_noise(plan, index)


def _signals(plan: injections.Injections, peaks: Peaks, index: int) -> Table:
    return peaks.of_signals(plan, index)


if __name__ == "__main__":
    main()
