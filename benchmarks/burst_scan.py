"""Speed, recovery and false-alarm rates of `raysearch burst scan` on 4096 s of simulated strain.

    python -m benchmarks.burst_scan RUN [--rate 16384]

The files hold design-curve noise, bursts of all five classes at network SNR 12, and single-detector glitches
of SNR 10 to 1000. The command runs in a process of its own, pinned to one core, and start-up is counted.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from raysearch import streams
from raysearch.burst import projection, simulation
from raysearch.burst import waveforms as wf
from raysearch.formats.folder import Folder
from raysearch.formats.strain import write_strain

SPAN = 4096  # s
START = 1_200_000_000
EACH = 40  # bursts, and glitches


def simulate(folder: Path, rate: int, span: int = SPAN) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The two files, and the GPS times of the bursts and of the glitches."""
    rng = streams.generator(0, "scan-benchmark")
    whitened = rng.standard_normal((2, span * wf.RATE))
    times = np.linspace(20, span - 20, 2 * EACH) + rng.uniform(size=2 * EACH)
    waveforms = wf.draw(rng, np.arange(2 * EACH) % len(wf.CLASSES), centred=True)
    signals = projection.project(waveforms, projection.draw_sky(rng, 2 * EACH), np.full(2 * EACH, 12))
    for index, (glitch, snr) in enumerate(zip(signals[1::2], np.geomspace(10, 1000, EACH), strict=True)):
        glitch[:, index % 2] = 0
        glitch *= snr / np.linalg.norm(glitch)
    simulation.inject(whitened, signals, times)
    files = [str(folder / f"{name}.hdf5") for name in projection.DETECTORS]
    for path, name, series in zip(files, projection.DETECTORS, whitened, strict=True):
        write_strain(path, simulation.coloured(name, START, rate, series))
    return files, START + times[::2], START + times[1::2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--rate", type=int, default=4096)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as scratch:
        files, bursts, glitches = simulate(Path(scratch), arguments.rate)
        command = [str(Path(sys.executable).with_name("raysearch")), "burst", "scan", arguments.run]
        started = time.perf_counter()
        subprocess.run([*command, "--strain", *files, "--out", f"{scratch}/out"], check=True)
        wall, usage = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        found = Folder(scratch).read_table("out/triggers.parquet")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{cpu:.1f} s of CPU ({SPAN / cpu:.0f} times real time), {wall:.1f} s of wall time ({SPAN / wall:.0f} times)")

    to_burst, to_glitch = (np.abs(found["gps"][:, None] - times).min(axis=1) for times in (bursts, glitches))
    is_burst, is_glitch = to_burst < 1, to_glitch < 1
    sure = is_burst & (found["far_hz"] < 1 / SPAN)
    print(f"{sure.sum()} of {EACH} bursts have a false-alarm rate below one in {SPAN} s")
    print(f"Their median statistic is {np.median(found['statistic'][sure]):.1f}")
    print(f"Their times are right to {to_burst[sure].max():.3f} s")
    print(f"The loudest glitch has {found['statistic'][is_glitch].max(initial=-np.inf):.1f}")
    for expected in (3, 10, 30):
        count = np.sum(~is_burst & (found["far_hz"] < expected / SPAN))
        print(f"False alarms where the slides predict {expected}: {count}")


if __name__ == "__main__":
    main()
