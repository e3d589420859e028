"""The search on data like O3a's: false alarms, sensitivity, hardware injections and cost. About 7 CPU-minutes.

python -m benchmarks.search --data FOLDER --work /tmp/search [conversion] [noise] [hardware]

FOLDER holds segments/o3a_{H1,L1}_times.dat, asd/O3-{H1,L1}-*.txt and hwinj/PULSAR*.par.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from raysearch import parallel, streams
from raysearch.cw import geometry, signals
from raysearch.cw.constants import DAY
from raysearch.data import inputs
from raysearch.data.conversion import Whitened
from raysearch.formats import lists, sfts
from raysearch.formats.folder import Folder
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.runs.engine import LocalEngine
from raysearch.runs.search import summary, tables, workflow
from raysearch.search import layout
from raysearch.search.findings import Findings
from raysearch.search.settings import ALLSKY_F1DOT, SearchSettings
from raysearch.search.windows import job as window_job
from raysearch.search.windows.job import WindowJob
from raysearch.search.windows.worker import Loaded
from raysearch.studies import thresholds

START, SPAN, SFT = 1238166018, 10 * DAY, 1800.0  # the first days of O3a
DETECTORS = ("H1", "L1")
LAL_NAMES = {"freq": "Freq", "alpha": "Alpha", "delta": "Delta"}
HOPELESS = 40  # an expected 2F below that of the usual peak of noise


class O3a:
    """Real segments and spectra. The amplitude drifts by ±35 % over days, and one SFT in 50 is five times louder."""

    def __init__(self, data: Path) -> None:
        self.starts, self.spectra, self.drifts = {}, {}, {}
        for index, name in enumerate(DETECTORS):
            segments = lists.read_segments(str(data / "segments" / f"o3a_{name}_times.dat")).clip(START, START + SPAN)
            self.starts[name] = starts = np.concatenate([np.arange(a, b - SFT + 1, SFT) for a, b in segments])
            self.spectra[name] = lists.read_spectrum(str(next((data / "asd").glob(f"O3-{name}-*"))))
            loud = streams.generator(0, "loud SFTs", index).random(len(starts)) < 0.02
            self.drifts[name] = (1 + 0.35 * np.sin((starts - START) / DAY * (2.7 + index) + index)) * (1 + 4 * loud)

    def sqrt_sn(self, name: str, freq: np.ndarray) -> np.ndarray:
        return np.outer(self.drifts[name], np.interp(freq, *self.spectra[name].T))

    def write(self, folder: Path, low: float, high: float, *signals: dict[str, float]) -> None:
        """SFTs of Gaussian noise, plus signals from LAL."""
        folder.mkdir(parents=True, exist_ok=True)
        bins = range(round(low * SFT), round(high * SFT))
        for index, name in enumerate(DETECTORS):
            scale = self.sqrt_sn(name, np.array(bins) / SFT) * math.sqrt(SFT) / 2
            rng = streams.generator(0, "O3a noise", index, bins.start)
            values = scale * rng.normal(size=(*scale.shape, 2)).view(complex)[..., 0]
            if signals:
                np.savetxt(folder / "times", self.starts[name], "%.0f 0")
                options = {"IFOs": name, "timestampsFiles": folder / "times", "fmin": low - 0.1}
                make_fake_data(folder / name, *signals, Band=high - low + 0.2, **options)
                values += sfts.read_headers(str(next((folder / name).glob("*.sft")))).load(bins)
            sfts.write_sfts(sfts.SftFile(str(folder / f"{name}.sft"), name, SFT, 0, bins, self.starts[name], 0), values)


def make_fake_data(folder: Path, *signals: dict[str, float], **options: object) -> None:
    """The signals' parameters refer to START."""
    folder.mkdir(parents=True, exist_ok=True)
    options = {"SFTWindowType": "rectangular"} | options
    if signals:
        rows = ["".join(f"{LAL_NAMES.get(key, key)}={value:.17g}\n" for key, value in each.items()) for each in signals]
        options["injectionSources"] = path = folder / "sources"
        path.write_text("".join(f"[source{index}]\n{row}refTime={START}\n" for index, row in enumerate(rows)))
    program = Path(sys.executable).with_name("lalpulsar_Makefakedata_v5")
    subprocess.run([program, f"--outSFTdir={folder}", *(f"--{k}={v}" for k, v in options.items())], check=True)


def search(folder: Path, low: float, high: float, **settings: object) -> Findings:
    given = SearchSettings.parse({"sfts": f"{folder}/*.sft", "band": (low, high)} | settings)
    shards = parallel.Shards(Folder(tempfile.mkdtemp(dir=folder)), "")
    return workflow.run(workflow.prepare(given, folder)[0], LocalEngine(), shards)


def for_windows(pattern: str, low: float, high: float) -> WindowJob:
    """The job that a run of the cascade trained like these files would get, with plain 2F."""
    settings = SearchSettings.parse({"sfts": pattern, "band": (low, high)})
    sets = inputs.open_sfts(settings, Path())
    case = layout.case_between(sets, *layout.time_range(sets), settings.prior).replace(freq=(low, high))
    return window_job.planned(settings, sets, CascadeSettings().detector, case)


def whitened(folder: Path, low: float, high: float) -> Whitened:
    return Loaded(for_windows(f"{folder}/*.sft", low, high), 0).data


def conversion(work: Path, _: Path) -> None:
    """The rho² that the direct model finds in converted SFTs, with estimated noise, over the ideal value."""
    signal = {"freq": 100.0303, "f1dot": -5e-11, "f2dot": 0, "alpha": 2, "delta": 0.4, "cosi": 0.5, "psi": 0, "phi0": 1}
    hann = {"SFTWindowType": "hann"}
    kinds = {
        "rectangular, 1800 s": {},
        "Tukey 0.001, 1800 s": {"SFTWindowType": "tukey", "SFTWindowParam": 0.001},
        "rectangular, 60 s": {"Tsft": 60},
        "rectangular, 7200 s": {"Tsft": 7200},
        "Hann, half overlap": hann | {"SFToverlap": 900},
        "Hann, no overlap": hann,
    }
    for index, (label, options) in enumerate(kinds.items()):
        folder, depth = work / f"conversion-{index}", 4 if options == hann else 1
        common = {"IFOs": "H1,L1", "sqrtSX": "1e-23,1e-23", "startTime": START, "duration": round(4 * DAY)}
        make_fake_data(folder, signal | {"h0": 1e-23 / depth}, fmin=99.2, Band=1.6, randSeed=1, **common, **options)
        data = whitened(folder, 100, 100.06)
        params = {
            key: np.array([v], float) for key, v in (signal | {"depth": depth, "first_bin": data.first_bin}).items()
        }
        model = np.zeros((1, *data.values.shape), np.float32)
        signals.inject(data.case, params, model)
        ideal = signals.rho_squared(data.case.replace(weights=None), params)[0]
        kept = np.vdot(model, data.values) ** 2 / np.vdot(model, model) / ideal
        print(f"{label}: keeps {kept:.1%} ± {2 * math.sqrt(kept / ideal):.1%}", flush=True)


def on_noise(work: Path, data: Path) -> None:
    """False alarms in 6 Hz of noise, the cost of that search, and the depth of its limits."""
    o3a, folder, (low, high) = O3a(data), work / "noise", (100, 106)
    o3a.write(folder, low - 0.4, high + 0.4)
    began = time.process_time()
    findings = search(folder, low, high)
    seen, background = findings.sightings, findings.background
    passed, pieces = seen[seen.passed], round((high - low) / thresholds.REFERENCE_BAND)
    print(f"SFTs: { {name: len(starts) for name, starts in o3a.starts.items()} }; noise ratio {background.ratio:.2f}")
    print(f"{len(passed)} candidates; vetoed: {np.unique(seen.reasons(), return_counts=True)}")
    print(f"smallest p-value of the whole search: {background.p_values(passed.statistic[:1])['p_value'][0]:.2g}")
    piece = np.clip((passed.freq - low) // thresholds.REFERENCE_BAND, 0, pieces - 1)
    loudest = passed.statistic[np.unique(piece, return_index=True)[1]]
    own = replace(background, ratio=background.ratio * pieces).p_values(loudest)
    for rate in (0.01, 0.05, 0.2, 0.5):
        count = int((own["p_value"] < rate).sum())
        ends = stats.binomtest(count, pieces).proportion_ci()
        print(f"stated {rate:.0%}: {count} of {pieces} bands, {count / pieces:.1%} ({ends.low:.1%} to {ends.high:.1%})")
    print(f"CPU: {time.process_time() - began:.0f} s, of which {findings.seconds}")
    print("depths of the upper limits:", findings.limits["depth"].round(1), flush=True)


def hardware_injection(path: Path) -> dict[str, float] | None:
    """The wave's parameters at START; None for a binary."""
    from astropy.coordinates import Angle
    from astropy.time import Time

    par = dict(line.split()[:2] for line in path.read_text().splitlines() if line.strip() and line[0] != "#")
    if "BINARY" in par:
        return None
    age = START - Time(float(par["PEPOCH"]), format="mjd", scale="tt").gps
    return {
        "freq": 2 * (float(par["F0"]) + float(par["F1"]) * age),
        "f1dot": 2 * float(par["F1"]),
        "f2dot": 0,
        "alpha": Angle(par["RA"], "hourangle").radian,
        "delta": Angle(par["DEC"], "degree").radian,
        "h0": float(par["H0"]),
        "cosi": math.cos(float(par["IOTA"])),
        "psi": float(par["PSI"]),
        "phi0": 2 * float(par["PHI0"]),
    }


def hardware(work: Path, data: Path) -> None:
    """A search of 50 mHz around each O3 hardware injection that lies in the all-sky prior."""
    o3a = O3a(data)
    found = {path.stem: hardware_injection(path) for path in (data / "hwinj").glob("PULSAR*.par")}
    inside = {
        name: signal
        for name, signal in found.items()
        if signal and 20 <= signal["freq"] <= 1000 and ALLSKY_F1DOT[0] <= signal["f1dot"] <= ALLSKY_F1DOT[1]
    }
    for name, signal in sorted(inside.items(), key=lambda item: item[1]["freq"]):
        folder, low = work / name, math.floor(signal["freq"] * 20) / 20
        o3a.write(folder, low - 0.3, low + 0.35, signal)
        converted = whitened(folder, low, low + 0.05)
        params = {key: np.array([value]) for key, value in signal.items()}
        expected = 4 + signals.rho_squared(converted.case, params | {"depth": converted.sqrt_sn / params["h0"]})[0]
        print(f"{name}: {signal['freq']:.5f} Hz, expected 2F {expected:.0f}", end="; ", flush=True)
        if expected < HOPELESS:
            print("not searched", flush=True)
            continue
        findings = search(folder, low, low + 0.05, injections=0)
        best, level = tables.write(Folder(folder), findings).candidates, findings.background.threshold
        cosine = (
            geometry.unit_vector(best["alpha"], best["delta"])[0]
            @ geometry.unit_vector(params["alpha"], params["delta"])[0]
        )
        errors = f"off by {best['freq'][0] - signal['freq']:.1e} Hz, {math.acos(cosine):.3f} rad"
        print(f"threshold {level:.0f}", summary.shown(best, 1), errors, findings.seconds, flush=True)


if __name__ == "__main__":
    parts = {"conversion": conversion, "noise": on_noise, "hardware": hardware}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for part in arguments.parts:
            parts[part](arguments.work, arguments.data)
