"""Depth for Cas A and Sco X-1 beside LAL's searches at the same cost, and what spin wandering does to it."""

import math
from pathlib import Path

import numpy as np

from benchmarks.directed import peers
from benchmarks.directed.data import DRIFT_TIME, DirectedData
from benchmarks.months import depth
from benchmarks.months.data import BAND
from raysearch.search.significance import SIGNIFICANT

BUDGET = 60  # CPU s for 50 mHz: the default
FOLLOWED = 100  # templates of noise in each 50 mHz that a peer may hand to a follow-up free of cost and loss
WEAVE = peers.Weave(days=2.5, mismatch=1.7, half_way=250)
CROSSCORR = peers.CrossCorr(lag=1200, steps=(2, 2), half_way=800)


def cas_a(shared: Path, work: Path, share: float = 1) -> None:
    """A `share` of the signals gives the same costs, and rougher depths."""
    ours(DirectedData(shared, work, "casa", count=round(200 * share)))
    theirs(WEAVE, DirectedData(shared, work, "casa-box", count=max(25, round(80 * share))))


def sco_x1(shared: Path, work: Path, share: float = 1) -> None:
    ours(DirectedData(shared, work, "scox1", count=round(200 * share)))
    theirs(CROSSCORR, DirectedData(shared, work, "scox1-box", count=max(25, round(50 * share))))


def wandering(shared: Path, work: Path) -> None:
    """The fourth corner, steady signals in a coherent search, is `sco_x1`."""
    unsteady = DirectedData(shared, work, "scox1-wandering", count=100)
    ours(DirectedData(shared, work, "scox1"), stretch=DRIFT_TIME)
    ours(unsteady, louder=1.25, stretch=DRIFT_TIME)
    ours(unsteady, louder=1.7)


def false_alarms(shared: Path, work: Path) -> None:
    for kind in ("casa", "scox1"):
        print(f"{kind}:", flush=True)
        data = DirectedData(shared, work, kind, count=25)
        trial = depth.Trial(depth.Row(kind, data.run, BUDGET), data, (BAND[0], BAND[0] + depth.PER))
        depth.false_alarms(trial, least_samples=20)


def ours(data: DirectedData, louder: float = 1, **settings: float) -> None:
    """The signals are `louder` than where the planner expects to find half."""
    print(f"{data.kind} {settings}:", flush=True)
    trial = depth.Trial(depth.Row(data.kind, data.run, BUDGET, settings), data)
    if louder != 1:
        trial.rho *= louder
        data.write(trial.folder, np.median(trial.rho / data.rho(1)))
    depth.own_cells(trial)


def theirs(setup: peers.Weave | peers.CrossCorr, data: DirectedData) -> None:
    folder, scale = data.work / "sfts", math.sqrt(setup.half_way) / np.median(data.rho(1))
    data.write(folder, scale)
    found, parts = setup.search(data, folder), peers.WIDTH / depth.PER
    near = np.abs(found.freq - data.sources()["freq"][:, None]) < found.resolution
    loudest = np.where(near, found.statistic, -np.inf).max(1)
    print(f"{setup}: {found.seconds / parts:.0f} CPU-s and {found.templates / parts:.1e} templates for 50 mHz")
    for name, false in (("alone", SIGNIFICANT), ("with a free follow-up", FOLLOWED * parts)):
        level = found.level(false / found.templates)
        print(f"  {name}, above {level:.1f}:", depth.depth_of(data, loudest > level, data.rho(scale)), flush=True)
