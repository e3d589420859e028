"""SFT files for tests."""

import functools
import gzip
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from solar_system_ephemerides.paths import body_ephemeris_path

from raysearch import parallel
from raysearch.cli.main import main
from raysearch.cw import geometry
from raysearch.data import inputs
from raysearch.formats import sfts
from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.search import tables, workflow
from raysearch.search import layout
from raysearch.search.settings import SearchSettings
from raysearch.search.windows import job as window_job
from raysearch.search.windows.worker import Loaded

START = 1_240_000_013


@functools.cache
def earth_in_the_tests_years():
    """A file with part of LAL's ephemeris. Reading all 40 years would be most of each call of its program."""
    with gzip.open(body_ephemeris_path("earth", "DE405"), "rt") as whole:
        header, *rows = (line for line in whole if not line.startswith("#"))
    rows = [row for row in rows if 1.2e9 < float(row.split()[0]) < 1.28e9]
    excerpt = tempfile.NamedTemporaryFile("w", suffix=".dat")  # noqa: SIM115 (it lasts as long as the process)
    print(rows[0].split(".")[0], header.split()[1], len(rows), file=excerpt)
    print(*rows, sep="", end="", file=excerpt, flush=True)
    return excerpt


class Files:
    """Makes SFTs with LAL's own program, in a folder of their own, and searches them."""

    start = START

    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.pattern = str(self.folder / "*.sft")

    @staticmethod
    def signal(**changes):
        values = {"freq": 50.03, "f1dot": -4e-11, "f2dot": 0, "alpha": 4.0, "delta": -0.9}
        return values | {"h0": 1e-24, "cosi": 0.6, "psi": 0.2, "phi0": 1.0} | changes

    def make(self, *signals, times=None, **changes):
        options = {"IFOs": "H1,L1", "sqrtSX": "1e-23,1e-23", "startTime": START, "duration": 86400, "fmin": 49.9}
        options |= {"Band": 0.3, "SFTWindowType": "rectangular", "randSeed": 1, "outSFTdir": self.folder} | changes
        options["ephemEarth"] = earth_in_the_tests_years().name
        if times is not None:
            del options["startTime"], options["duration"]
            paths = [self.folder / f"times-{index}" for index in range(len(times))]
            for path, own in zip(paths, times, strict=True):
                path.write_text("".join(f"{START + time:.0f} 0\n" for time in own))
            options["timestampsFiles"] = ",".join(map(str, paths))
        if signals:
            texts = ["\n".join(f"{key}={value}" for key, value in each.items()) for each in signals]
            text = "".join(f"[source{index}]\n{each}\nrefTime={START}\n" for index, each in enumerate(texts))
            options["injectionSources"] = path = self.folder / "sources"
            path.write_text(text.replace("freq", "Freq").replace("alpha", "Alpha").replace("del", "Del"))
        program = Path(sys.executable).with_name("lalpulsar_Makefakedata_v5")
        subprocess.run([program, *(f"--{key}={value}" for key, value in options.items())], check=True)
        return self

    def header(self, detector="H1"):
        return next(file for file in map(sfts.read_headers, self.paths()) if file.detector == detector)

    def paths(self):
        return sorted(map(str, self.folder.glob("*.sft")))

    def edit(self, change, detector="H1"):
        """Replace a detector's values [sft, bin] by `change(values, headers)`."""
        file = self.header(detector)
        sfts.write_sfts(file, change(file.load(file.bins), file))
        return self

    def copy(self, name, rows=slice(None), bins=slice(None), of="H1", **headers):
        file = self.header(of)
        part = replace(file, path=str(self.folder / name), starts=file.starts[rows], bins=file.bins[bins])
        sfts.write_sfts(replace(part, **headers), file.load(file.bins)[rows, bins])

    def add_line(self, freq, amplitude, detector="H1", steady=True):
        """A sinusoid of this amplitude in strain; if not `steady`, with a new phase in every SFT."""

        def added(values, file):
            offset = freq * file.duration - np.array(file.bins)
            cycles = freq * (file.starts - START) if steady else np.random.default_rng(1).random(len(values))
            spectrum = amplitude / 2 * file.duration * np.sinc(offset) * np.exp(1j * np.pi * offset)
            return values + np.exp(2j * np.pi * cycles)[:, None] * spectrum

        return self.edit(added, detector)

    def job(self, **changes):
        settings = SearchSettings.parse({"sfts": self.pattern, "band": "50:50.1"} | changes)
        return workflow.prepare(settings, self.folder)[0]

    def whitened(self, **changes):
        """The data as a trained model gets them."""
        settings = SearchSettings.parse({"sfts": self.pattern, "band": "50:50.1"} | changes)
        sets = inputs.open_sfts(settings, self.folder)
        case = layout.case_between(sets, *layout.time_range(sets), settings.prior).replace(freq=settings.band)
        return Loaded(window_job.planned(settings, sets, None, case), 0).data

    def command(self, *options):
        """The results' folder, after `raysearch search` with these options; by default it skips the limits."""
        out = tempfile.mkdtemp(dir=self.folder)
        common = ["--sfts", self.pattern, "--band", "50:50.1", "--out", out, "--engine", "local", "--no-tracking"]
        assert main(["search", *common, "--set", "noise_windows=200", "injections=0", *options]) == 0
        return Folder(out)

    def lals_two_f(self, candidate, sqrt_sn=1e-23):
        """LAL's 2F at the parameters of a row of candidates.parquet.

        It has the true noise and 32 Dirichlet terms; without `sqrt_sn`, its defaults, which read low.
        """
        import lal
        import lalpulsar

        times, floor = lalpulsar.SFTConstraints(), lalpulsar.MultiNoiseFloor()
        times.minStartTime, times.maxStartTime = (
            lal.LIGOTimeGPS(candidate[f"stretch_{end}"]) for end in ("start", "end")
        )
        options = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults)
        if sqrt_sn:
            floor.length, floor.sqrtSn[:2] = 2, sqrt_sn
            options.FstatMethod, options.Dterms, options.assumeSqrtSX = lalpulsar.FMETHOD_DEMOD_GENERIC, 32, floor
        catalogue, band = lalpulsar.SFTdataFind(self.pattern, times), candidate["freq"] + np.array([-0.02, 0.02])
        data = lalpulsar.CreateFstatInput(catalogue, *band, 0, geometry.ephemeris(), options)
        point, results = lalpulsar.PulsarDopplerParams(), lalpulsar.FstatResults()
        point.refTime, point.Alpha, point.Delta = lal.LIGOTimeGPS(START), candidate["alpha"], candidate["delta"]
        point.fkdot[:3] = [candidate[key] for key in ("freq", "f1dot", "f2dot")]
        lalpulsar.ComputeFstat(results, data, point, 1, lalpulsar.FSTATQ_2F)
        return results.twoF[0]

    def search(self, noise_windows=200, injections=0, **changes):
        """The tables `candidates` and `vetoed`, without a report; `limits` keeps the upper limits."""
        job = self.job(noise_windows=noise_windows, injections=injections, **changes)
        out = Folder(tempfile.mkdtemp(dir=self.folder))
        findings = workflow.run(job, LocalEngine(), parallel.Shards(out, ""))
        self.limits = findings.limits
        return tables.write(out, findings)
