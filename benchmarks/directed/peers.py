"""LAL's searches for a remnant and for a binary, each run on a box of its space that holds all the signals.

The cost of the whole space is the time measured for a template times the number that the space needs. Starting up and
reading are free.
"""

import contextlib
import math
import resource
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from scipy import stats
from solar_system_ephemerides.paths import body_ephemeris_path

from benchmarks.directed.data import CAS_A, SCO_X1, DirectedData
from benchmarks.months.data import BAND, DETECTORS, SQRT_SN, START, lal
from raysearch.cw import source
from raysearch.cw.constants import DAY

EARTH, SUN = (body_ephemeris_path(body, "DE405") for body in ("earth", "sun"))
WIDTH = BAND[1] - BAND[0]
COHERENT_MISMATCH = 0.3  # the most of Weave's lattice in a segment
LISTED = 20_000  # templates; the loudest signal has a few hundred above the lowest threshold


class Outcome(NamedTuple):
    freq: np.ndarray  # of the loudest templates in the box, at START
    statistic: np.ndarray
    resolution: float  # Hz within which one counts as a signal's
    seconds: float  # of CPU time for the whole space and band
    templates: float  # likewise
    level: Callable[[float], float]  # the statistic that noise exceeds in this share of templates


@dataclass(frozen=True)
class Weave:
    """`lalpulsar_Weave` on Cas A. It is told the true noise, and its segments' 2F are free.

    They cost it five times as much as the sums here, but mostly for a margin that a band of many Hz would share.
    """

    days: float  # a segment; LAL fails to compute the metric of two days
    mismatch: float  # the most of the final lattice
    half_way: float  # the rho² round which the signals lie

    def search(self, data: DirectedData, sfts: Path) -> Outcome:
        case, out = data.case(), sfts / "weave.fits"
        middle = case.span / 2  # its reference time
        freq = np.add(BAND, np.mean(case.f1dot) * middle)
        f1dot = case.f1dot[0], case.f1dot[1] + case.f2dot[1] * middle
        ranges = zip(source.SPIN, (freq, f1dot, case.f2dot), strict=True)
        options: dict[str, Any] = {key: f"{low},{high}" for key, (low, high) in ranges}
        options |= dict(zip(source.SKY, case.sky, strict=True)) | {"strict-spindown-bounds": True}
        options |= {"semi-max-mismatch": self.mismatch, "coh-max-mismatch": COHERENT_MISMATCH}
        options |= {"sft-files": sfts / "*.sft", "Fstat-assume-sqrtSX": f"{SQRT_SN},{SQRT_SN}"}
        options |= {"setup-file": self._setup(data), "output-file": out, "toplist-limit": LISTED, "time-search": True}
        lal("Weave", **options)

        facts, listed = fits.getheader(out), fits.getdata(out, "mean2F_toplist")
        boxes = np.ptp(source.ranges_at_age(BAND[1], CAS_A["age"])[0]) / np.ptp(f1dot)
        return Outcome(
            freq=source.spin_frequency([listed[key] for key in source.SPIN], -middle),
            statistic=listed["mean2F"] * facts["NSEGMENT"],
            resolution=10 / (self.days * DAY),
            seconds=boxes * (facts["CPU TOTAL"] - facts["CPU COH"]),
            templates=boxes * facts["NSEMITPL"],
            level=stats.chi2(4 * facts["NSEGMENT"]).isf,
        )

    def _setup(self, data: DirectedData) -> Path:
        """The segments and their metrics. The reference time is in the middle, where the fewest templates do.

        Rounding makes LAL's metric fail for some lengths, and not for the same ones on every machine.
        """
        count, shortest = round(data.case().span / (self.days * DAY)), round(self.days * DAY)
        path = data.work / f"weave-{count}.fits"
        layout = {"segment-count": count, "spindowns": 2, "metric-type": "directed", "output-file": path}
        layout |= {"detectors": ",".join(DETECTORS), "ephem-earth": EARTH, "ephem-sun": SUN}
        for seconds in range(shortest, shortest + 1000, 100):
            if not path.exists():
                with contextlib.suppress(subprocess.CalledProcessError):
                    lal("WeaveSetup", **layout, **{"first-segment": f"{START}/{seconds}"})
        return path


@dataclass(frozen=True)
class CrossCorr:
    """`lalpulsar_crosscorr_v2` on Sco X-1, with resampling. The period is far from resolved, so it takes one."""

    lag: float  # s, the longest between the data that it correlates
    steps: tuple[int, int]  # of asini across the box, and of t_asc
    half_way: float

    def search(self, data: DirectedData, sfts: Path) -> Outcome:
        asini, t_asc = (data.case().orbit[key] for key in ("asini", "t_asc"))
        # It centres its grid, and the margin keeps it from adding a template for the rounding.
        spacings = np.ptp([asini, t_asc], axis=1) / self.steps * (1 + 1e-6)
        box = {"orbitAsiniSec": asini[0], "orbitTimeAsc": t_asc[0], "spacingA": spacings[0], "spacingT": spacings[1]}
        with_one, _ = self._run(data, sfts, **box)
        seconds, listed = self._run(data, sfts, **box, orbitAsiniSecBand=np.ptp(asini), orbitTimeAscBand=np.ptp(t_asc))
        freq, statistic = listed[0], listed[-1]
        orbits, step = np.ptp(SCO_X1["asini"]) / spacings[0] * self.steps[1], np.diff(np.unique(freq)).min()
        each = (seconds - with_one) / (math.prod(self.steps) - 1)
        return Outcome(freq, statistic, 1 / self.lag / 2, each * orbits, orbits * WIDTH / step, stats.norm.isf)

    def _run(self, data: DirectedData, sfts: Path, **options: Any) -> tuple[float, np.ndarray]:
        """Its CPU time, and the columns of its list."""
        case, listed = data.case(), sfts / "toplist"
        options |= {"startTime": START, "endTime": round(START + case.span), "refTime": START, "maxLag": self.lag}
        options |= {"fStart": BAND[0], "fBand": WIDTH, "alphaRad": case.sky[0], "deltaRad": case.sky[1]}
        options |= {"orbitPSec": np.mean(case.period), "sftLocation": sfts / "*.sft", "numBins": 2, "numCand": LISTED}
        options |= {"mismatchF": 0.5, "mismatchP": 0.5}  # of a whole step, so that a twelfth is lost on average
        options |= {"rngMedBlock": 100}  # twice the default, which loses less in even noise
        options |= {"ephemEarth": EARTH, "ephemSun": SUN, "toplistFilename": listed}
        began = _children_seconds()
        lal("crosscorr_v2", resamp=True, **options)
        return _children_seconds() - began, np.loadtxt(listed, comments="%").T


def _children_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
