"""The searches in CPU time on one thread: beside a bound or LAL, and beside their peers by their own benchmarks."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import scipy.fft

import raysearch
from benchmarks.search import START
from benchmarks.speed import inputs, jobs, weave
from benchmarks.speed.timing import Row, cpu_seconds, in_process
from raysearch.data import inputs as data_inputs
from raysearch.data.settings import DataSettings
from raysearch.data.strain import find_strain
from raysearch.search.demodulation import TrackData

ROOT = Path(__file__).parents[2]


def pulsar() -> Iterator[Row]:
    """From the files to 2F at one template, with the noise estimated. LAL's time includes reading its ephemeris."""
    for days in (36, 360):
        pattern, star = inputs.sfts(days), inputs.SOURCE
        template = {key: star[key] for key in ("freq", "f1dot", "f2dot", "alpha", "delta")}

        def ours(pattern: str = pattern, template: dict[str, float] = template) -> float:
            sets = data_inputs.open_sfts(DataSettings(sfts=pattern), Path())
            return TrackData.of(sets).screened_for(template).demodulated(template).two_f()

        place = {"Freq": star["freq"], "Alpha": star["alpha"], "Delta": star["delta"], "refTime": START}
        lal = weave.run("lalpulsar_ComputeFstatistic_v2", DataFiles=pattern, outputLoudest=os.devnull, **place)
        yield Row(f"A known pulsar in {days} days", *cpu_seconds(ours, rounds=1), "LAL's `ComputeFstatistic_v2`", lal)


def reading() -> Iterator[Row]:
    """Checking, reading and whitening a year of files 1 Hz wide, within the default search of a twentieth of that."""
    place = {"out": tempfile.mkdtemp(dir="."), "engine": "local", "tracking": False}
    facts = raysearch.search_sfts(inputs.sfts(360), band=(50, 50.05), **place).summary
    whole = sum(value for key, value in facts.items() if key.endswith("_seconds"))
    yield Row(
        "Reading 360 days of SFTs", facts["checking_seconds"] + facts["reading_seconds"], "the whole search", whole
    )


def burst_scan() -> Iterator[Row]:
    """With all the time slides that it allows, and without the injections that measure it."""
    files = list(map(str, inputs.strain(1024)))

    def scan() -> None:
        in_process(*jobs.burst_scan(1), "--set", "injections=0", "--no-tracking", "--out", tempfile.mkdtemp(dir="."))

    def transform() -> None:
        for stored in find_strain(files).values():
            scipy.fft.rfft(stored.read(stored.start, stored.end).samples)

    ours, bound = cpu_seconds(scan, transform, rounds=1)
    yield Row("A burst scan of 1,024 s", ours, "reading the strain, and one FFT", bound)


def _benchmark(module: str, *options: object) -> Iterator[str]:
    """The output of another benchmark, as rows of the table. DATA stands for the folder of public data."""
    data = os.environ.get("RAYSEARCH_TEST_DATA")
    if "DATA" in options and not data:
        yield f"| `{module}` needs O3's segments in the folder that RAYSEARCH_TEST_DATA names | | | | |"
        return
    words = [{"DATA": data, "WORK": str(Path(module).absolute())}.get(word, word) for word in map(str, options)]
    output = subprocess.check_output([sys.executable, "-m", module, *words], cwd=ROOT, text=True)
    yield from (f"| `{module}`: {line.strip()} | | | | |" for line in output.splitlines())


PEERS = {
    "months_peer": functools.partial(_benchmark, "benchmarks.months.weave", "--days=90", "--budget=60", "--trials=5"),
    "remnant_peer": functools.partial(
        _benchmark, "benchmarks.directed", "--data", "DATA", "--work", "WORK", "casa-quick"
    ),
    "binary_peer": functools.partial(
        _benchmark, "benchmarks.directed", "--data", "DATA", "--work", "WORK", "scox1-quick"
    ),
    "follow_up_peer": functools.partial(
        _benchmark, "benchmarks.follow_up", "--data", "DATA", "pyfstat", "allsky-o3a", "--count", 1
    ),
}
