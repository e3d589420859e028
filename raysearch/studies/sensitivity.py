"""The evaluations of Joshi & Prix 2024, for any model."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysearch import parallel
from raysearch.cw import catalogue
from raysearch.cw.case import Case
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.models.base import Detector
from raysearch.studies import efficiency, injections, noise_scores, thresholds

DEPTH_FACTORS = 2 ** (np.arange(4, -9, -1) / 4)  # from weak signals to strong
FREQUENCIES = np.array([20.0, 50, *range(100, 1001, 100)])
ROC_FALSE_ALARMS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3)


@dataclass(frozen=True)
class SensitivityStudy:
    """Each method measures once and keeps its shards in `store`, so calling it again costs little."""

    case: Case
    seed: int
    false_alarm: float
    noise_band: float
    pool: parallel.Pool
    store: parallel.Shards

    @property
    def noise_plan(self) -> noise_scores.NoiseBands:
        return noise_scores.NoiseBands(self.case, self.noise_band, self.seed)

    def noise(self, label: str = "noise") -> np.ndarray:
        return noise_scores.measure(replace(self.noise_plan, split=f"test/{label}"), self.pool, self.store / label)

    def threshold(self, noise: np.ndarray) -> thresholds.Threshold:
        return thresholds.from_sliding(noise, self.noise_plan.band, self.false_alarm)

    def signals(self, count: int, label: str = "signals", depth_factor: float = 1) -> Table:
        drawn = injections.Injections(self.case, count, self.seed, f"test/{label}", depth_factor)
        return injections.measure(drawn, self.pool, self.store / label)

    def summary(self, noise: np.ndarray, signals: Table) -> dict[str, Any]:
        threshold = self.threshold(noise)
        return {
            **efficiency.p_det(signals["statistic"], threshold).fields("p_det"),
            "depth": float(np.mean(signals["depth"]).round(6)),
            "signals": len(signals["statistic"]),
            "false_alarm": self.false_alarm,
            **efficiency.Estimate.around(threshold.value, threshold.draws).fields("threshold"),
            "threshold_method": threshold.method,
            "tail_check": threshold.check,
            "false_alarm_per_window": float(np.mean(noise > threshold.value)),
            "noise_band": len(noise) * self.noise_plan.band,
            "noise_windows": noise.size,
        }

    def against_depth(self, threshold: thresholds.Threshold, count: int, depth: float) -> dict[str, Any]:
        """p_det at multiples of `depth`, and the depths at which it is 90 % and 50 %."""
        from raysearch.studies import matched_filter

        scores = [self.signals(count, f"depth-x{x:.2f}", x)["statistic"] for x in DEPTH_FACTORS]
        points, depths = efficiency.curve(scores, threshold), depth * DEPTH_FACTORS
        result: dict[str, Any] = {}
        for name, level in (("d90", 0.9), ("d50", 0.5)):
            found = efficiency.crossing(depths, points, level)
            result |= found.fields(name) if found else {name: None}
        reference = matched_filter.p_det(self.case, DEPTH_FACTORS)
        return result | {"depth_curve": {"depth": depths, **efficiency.columns(points), "matched_filter": reference}}

    def roc(self, noise: np.ndarray, signals: Table) -> dict[str, Any]:
        """p_det at each false-alarm probability for which the noise suffices."""
        found = {}
        for false_alarm in sorted({*ROC_FALSE_ALARMS, self.false_alarm}):
            with contextlib.suppress(InputError):
                found[false_alarm] = replace(self, false_alarm=false_alarm).threshold(noise)
        points = [efficiency.p_det(signals["statistic"], threshold) for threshold in found.values()]
        methods = [threshold.method for threshold in found.values()]
        return {"roc": {"false_alarm": list(found), **efficiency.columns(points), "threshold_method": methods}}

    def against_frequency(self, threshold: thresholds.Threshold, count: int) -> dict[str, Any]:
        """p_det from 20 to 1000 Hz at depths that follow Weave's; their mean is the broadband figure."""
        own_thresholds = next(self.pool.map(_depends_on_frequency, [None]))
        cases, points = [self._moved_to(freq) for freq in FREQUENCIES], []
        for stream, case in enumerate(cases):
            study, label = replace(self, case=case), f"{case.freq[0]:.0f}-hz"
            local = study.threshold(study.noise(f"noise-{label}")) if own_thresholds else threshold
            points.append(efficiency.p_det(study.signals(count, label)["statistic"], local, stream))
        widths = np.diff([FREQUENCIES[0], *(FREQUENCIES[1:] + FREQUENCIES[:-1]) / 2, FREQUENCIES[-1]])
        curve = {
            "freq": FREQUENCIES,
            "depth": [case.depth for case in cases],
            **efficiency.columns(points),
            "fits_window": [case.signal_width(case.segments) <= case.bins / 2 for case in cases],
        }
        return efficiency.mean(points, widths).fields("broadband_p_det") | {"frequency_curve": curve}

    def _moved_to(self, freq: float) -> Case:
        case = self.case
        if case.test_depths:
            depth = float(case.test_depth(np.array(freq)))
        else:
            weave = np.array(catalogue.depth_curve("allsky" if case.sky is None else "g347")).T
            depth = case.depth * float(np.interp(freq, *weave) / np.interp(case.freq[0], *weave))
        band = (freq, freq + thresholds.REFERENCE_BAND)
        return case.replace(freq=band, depth=depth, test_depths=None, window_band=case.band)


def _depends_on_frequency(model: Detector, _: None) -> bool:
    return model.depends_on_frequency
