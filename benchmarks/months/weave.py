"""The first stage against `lalpulsar_Weave`: `python -m benchmarks.months.weave [--days N]`.

Both search 50 mHz at 100 Hz, the whole sky and 1e-10 Hz/s, in the same gapless segments. Weave's maximum mismatch is
set so that it keeps as much of a signal's power as the sums here do. It is charged only for summing, not for its 2F.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from solar_system_ephemerides.paths import body_ephemeris_path

from benchmarks.months.data import DETECTORS, LAL_NAMES, START, lal
from raysearch import streams
from raysearch.cw import prior, signals, source
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.search.semicoherent import band, cells, kernels
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.planner import Planner
from raysearch.search.semicoherent.space import Space
from raysearch.search.semicoherent.spectra import BlockSpectra
from raysearch.search.semicoherent.tiles import SUM_LEVELS

FREQ, WIDTH, F1DOT = 100.0, 0.05, (-1e-10, 0)
PATCHES = 1024  # of the sky, each with as many of Weave's templates; it counts them one by one
SIGMAS = 20.0  # of the signals whose sums are measured here


def ours(design: CellDesign, trials: int = 40) -> tuple[float, float, float]:
    """The CPU seconds and templates of steps 1 and 2, and the mean share of a signal's summed power that they lose."""
    bank, rng = CellBank(design), streams.generator(0, "benchmark/weave")
    length = 2 * math.ceil((design.tile * design.bin + 0.03) * design.block / 2)
    spectra = BlockSpectra.of(band.simulated(design.timeline, length, rng), design.timeline, design.oversampling)
    search, seconds, templates, kept = cells.CellSearch(bank, spectra), [], [], []
    for _ in range(trials):
        places = design.space.random_places(rng, 1)
        drawn = design.space.sources(places, FREQ + rng.uniform(-0.3, 0.3) * design.tile * design.bin)
        index, point = int(design.grid.cells_at(places)[0]), bank.basis.coordinates(drawn)[0]
        began = time.process_time()
        cell, centre = search.cell(index), bank.centres(np.array([index]), FREQ)[0]
        chosen, keep = time.process_time(), round(design.survivors * len(cell.tracks) * design.tile)
        search.summed(cell, centre, keep)
        seconds.append((chosen - began) / design.tiles + time.process_time() - chosen)
        templates.append(len(cell.tracks) * design.tile)

        orientation = {"h0": 1.0, "cosi": rng.uniform(-1, 1), "psi": rng.uniform(0, np.pi), "phi0": 0.0}
        response = spectra.response({key: column[0] for key, column in drawn.items()} | orientation)
        exact = np.add.reduceat((cell.patterns * response[..., None]).sum(1), bank.live * design.blocks)
        response *= math.sqrt(SIGMAS * cell.deviation / np.sum(np.abs(exact) ** 2))
        with spectra.with_signal(point, response):
            coarser = cell.antenna.sum() / search.summed(cell, centre, 1)[1].sum()
        top = kernels.peaks(search._rows, bank.tree, cell.tracks, design.tile, 1, 1)[:, 2].max()
        kept.append(top * coarser / SUM_LEVELS / SIGMAS)
    tiles = design.grid.count * WIDTH / (design.tile * design.bin)
    return tiles * np.mean(seconds[1:]), tiles * np.mean(templates), 1 - np.mean(kept)


class Weave:
    def __init__(self, case: Case, segment: float, folder: Path) -> None:
        self.case, self.folder, self.segments = case, folder, int(case.span // segment)
        ephemerides = {f"ephem-{body}": body_ephemeris_path(body, "DE405") for body in ("earth", "sun")}
        layout = {"first-segment": f"{START}/{segment:.0f}", "segment-count": self.segments, "ref-time": START}
        lal("WeaveSetup", detectors=",".join(DETECTORS), **{"output-file": folder / "setup"}, **layout, **ephemerides)

    def run(self, mismatch: float, **options: Any) -> Any:
        """Its coherent grids get a third of the mismatch of the final one."""
        options |= {"semi_max_mismatch": mismatch, "coh_max_mismatch": mismatch / 3, "sft_timebase": 1800}
        options |= {"setup_file": self.folder / "setup", "output_file": self.folder / "out", "toplist_limit": 1}
        lal("Weave", **{key.replace("_", "-"): value for key, value in options.items()})
        return fits.open(self.folder / "out", memmap=False, lazy_load_hdus=False)

    def loss(self, mismatch: float, trials: int) -> float:
        """Of noiseless signals, each in a small box round it."""
        drawn = prior.draw_sources(self.case, streams.generator(1, "benchmark/weave"), trials, depth=1.0)
        kept, names = [], source.SPIN[:2] + source.SKY + source.AMPLITUDE[1:]
        for row, power in enumerate(signals.rho_squared(self.case, drawn)):
            text = ";".join(f"{LAL_NAMES.get(key, key)}={drawn[key][row]:.17g}" for key in names)
            box = {
                key: f"{drawn[key][row]:.17g}~{half}"
                for key, half in zip(names, (3e-5, 1e-12, 1e-3, 1e-3), strict=False)
            }
            found = self.run(mismatch, injections=f"{{{text};h0=1;refTime={START}}}", Fstat_assume_sqrtSX="1,1", **box)
            kept.append(found["mean2F_toplist"].data["mean2F"][0] * self.segments / power)
        return 1 - np.mean(kept)

    def seconds(self, mismatch: float) -> tuple[float, float]:
        """The CPU time for summing the whole space, and its templates."""
        space = {"freq": f"{FREQ}/{WIDTH}", "f1dot": "{},{}".format(*F1DOT), "sft_noise_sqrtSX": "1,1"}
        patch = {"sky_patch_count": PATCHES, "sky_patch_index": PATCHES // 3, "simulate_search": True}
        templates = PATCHES * float(self.run(mismatch, **space, **patch)[0].header["NSEMITPL"])
        timed = self.run(mismatch, **space, alpha="1.0/0.01", delta="0.7/0.01", time_search=True)[0].header
        return templates * timed["CPU SEMISEG"] / timed["NSEMITPL"], templates


def main(days: float, budget: float, trials: int) -> None:
    case = Case(start=START, span=round(days * DAY), freq=(FREQ, FREQ + WIDTH), depth=1, f1dot=F1DOT)
    design = Planner(Space(case), case.freq, 1.0, None, None, None).plan(budget).regions[0].design
    seconds, templates, loss = ours(design)
    print(f"{design.segment / 3600:.1f} h: {seconds:.1f} s, {templates:.2g} templates, loss {loss:.3f}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        weave, mismatch = Weave(case, design.segment, Path(scratch)), 1.5 * loss
        first = weave.loss(mismatch, trials)
        print(f"Weave loses {first:.3f} at a maximum mismatch of {mismatch:.2f}", flush=True)
        mismatch *= loss / (1 - loss) / (first / (1 - first))
        theirs, templates = weave.seconds(mismatch)
        print(
            f"Weave at {mismatch:.2f}: {theirs:.0f} s, {templates:.2g} templates; {theirs / seconds:.0f} times",
            flush=True,
        )
        print(f"There it loses {weave.loss(mismatch, trials):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=float, default=183)
    parser.add_argument("--budget", type=float, default=600, help="s; Weave needs segments of a day at least")
    parser.add_argument("--trials", type=int, default=8)
    main(**vars(parser.parse_args()))
