"""A worker's memory in two years of data, for Sco X-1 at 300 Hz: `python -m benchmarks.months.memory --work DIR`.

The orbit sweeps twice the band that a worker holds. One region is read, searched in part, and looked at closely.
"""

import argparse
import math
import resource
from pathlib import Path

import numpy as np

from benchmarks.months.data import DETECTORS, SFT, SQRT_SN, START
from raysearch import streams
from raysearch.cw.constants import DAY
from raysearch.formats import sfts
from raysearch.formats.shard_records import part_of
from raysearch.runs.search import workflow
from raysearch.search.semicoherent.peaks import PeakTable
from raysearch.search.semicoherent.worker import LoudPeaks, RegionWorker
from raysearch.search.settings import SearchSettings

SCO_X1 = {"sky": (4.2757, -0.27297), "asini": (1.44, 3.25), "period": 68023.92, "t_asc": (START - 200, START + 200)}
BINS, FILES = range(round(299.85 * SFT), round(300.2 * SFT)), 20


def write(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in DETECTORS:
        for index, starts in enumerate(np.array_split(START + np.arange(0, 730 * DAY, SFT), FILES)):
            noise = streams.normal(streams.generator(0, name, index), (len(starts), len(BINS), 2)).view(np.complex64)
            header = sfts.SftFile(str(folder / f"{name}-{index}.sft"), name, SFT, 0, BINS, starts, 0)
            sfts.write_sfts(header, noise[..., 0] * np.float32(SQRT_SN * math.sqrt(SFT) / 2))


def main(work: Path) -> None:
    write(work / "two-years")
    settings = SearchSettings.parse({"sfts": work / "two-years", "band": (300, 300.05), "budget": 3600} | SCO_X1)
    job, (forecast,) = workflow.prepare(settings, work)
    worker = RegionWorker(job)
    part = part_of(worker.search(range(1)), "0")
    columns = {key.removeprefix("peaks/"): column for key, column in part.items() if key.startswith("peaks/")}
    loudest = PeakTable.from_columns(columns, job.plan.regions[0].design)[:2]
    worker.look_closely(LoudPeaks(0, loudest, (), 0, 0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{len(job.plan.regions)} regions; {peak / 1e9:.2f} GB, forecast {forecast.memory / 1e9:.2f}")
    print(f"reading a region: {part['reading_seconds']:.0f} s, forecast {job.plan.reading:.0f} with its tables")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    main(**vars(parser.parse_args()))
