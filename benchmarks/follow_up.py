"""Whether a follow-up's intervals hold the signals that LAL writes into SFT files, and how it compares with PyFstat.

python -m benchmarks.follow_up --data FOLDER {coverage,other-data,pyfstat,cost} [CASE ...] [--count N]

FOLDER holds segments/o3{a,b}_{H1,L1}_times.dat.
"""

import argparse
import functools
import logging
import math
import resource
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np
from threadpoolctl import threadpool_limits

from raysearch import streams
from raysearch.cw import geometry, prior, source
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, MAX_DOPPLER
from raysearch.cw.fitting import Ranges
from raysearch.cw.source import Source
from raysearch.data import inputs
from raysearch.data.settings import DataSettings
from raysearch.search import demodulation
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import analysis, estimation
from raysearch.search.follow_up.estimation import ANY, SourceEstimate

START, SQRT_SN, DETECTORS = 1238166018, 1e-23, ("H1", "L1")
LOUDNESS = (40, 80)  # h0 sqrt(seconds of data / Sn), uniform; rho is then from about 9 to 50
MARGIN_BINS = 64  # of the files, on either side of the track
SCO_X1 = {"asini": (1.44, 3.25), "period": (68023.87, 68023.97), "t_asc": (START - 200, START + 200)}


@dataclass(frozen=True)
class Setup:
    days: float
    sought: dict[str, Any] = field(default_factory=lambda: {"f1dot": (-1e-10, 0)})
    sft: int = 1800
    first_day: float = 0

    @functools.cached_property
    def case(self) -> Case:
        return Case(start=START, freq=(100, 100.05), depth=1, **self.sought)

    @property
    def ranges(self) -> Ranges:
        spins = dict(zip(source.SPIN, (self.case.freq, *self.case.spin_down_ranges(100.05)), strict=True))
        ranges = spins | self.case.orbit | dict.fromkeys(() if self.case.sky else source.SKY, ANY)
        return {key: (low, high) for key, (low, high) in ranges.items() if low < high}


SETUPS = {
    "allsky-o3a": Setup(183),
    "allsky-2d": Setup(2),
    "scox1-30d": Setup(30, {"sky": (4.2757, -0.273)} | SCO_X1, sft=600),
    "casa-30d": Setup(30, {"sky": "casa", "age": 330}),
    "allsky-10d": Setup(10),
    "allsky-2y": Setup(730),
}


def sft_starts(setup: Setup, folder: Path) -> list[np.ndarray]:
    """With O3's gaps; a second year has the first's again."""
    starts = []
    for name in DETECTORS:
        runs = np.concatenate([np.loadtxt(folder / f"segments/{run}_{name}_times.dat") for run in ("o3a", "o3b")])
        own = np.concatenate([np.arange(first, last - setup.sft + 1, setup.sft) for first, last, _ in runs])
        days = (np.append(own, own + 365 * DAY) - START) / DAY - setup.first_day
        starts.append(np.append(own, own + 365 * DAY)[(days >= 0) & (days + setup.sft / DAY <= setup.days)])
    return starts


def draw(setup: Setup, starts: list[np.ndarray], rng: np.random.Generator) -> Source:
    drawn = {key: float(column[0]) for key, column in prior.draw_sources(setup.case, rng, 1).items() if key != "depth"}
    return drawn | {"h0": SQRT_SN * rng.uniform(*LOUDNESS) / math.sqrt(setup.sft * sum(map(len, starts)))}


def write_sfts(setup: Setup, starts: list[np.ndarray], signal: Source, seed: int, folder: Path, bins: int) -> str:
    """LAL's signal in LAL's noise, with so many `bins` to spare on either side. Returns the files' pattern."""
    sources = lalpulsar.CreatePulsarParamsVector(1)
    amplitude, doppler = sources.data[0].Amp, sources.data[0].Doppler
    amplitude.aPlus, amplitude.aCross = signal["h0"] * (1 + signal["cosi"] ** 2) / 2, signal["h0"] * signal["cosi"]
    amplitude.psi, amplitude.phi0 = signal["psi"], signal["phi0"]
    doppler.refTime, doppler.Alpha, doppler.Delta = START, signal["alpha"], signal["delta"]
    doppler.fkdot = np.array([signal["freq"], signal["f1dot"], signal["f2dot"], 0, 0, 0, 0])
    if source.has_orbit(signal):
        doppler.asini, doppler.period, doppler.tp = signal["asini"], signal["period"], signal["t_asc"]
    wings = signal["freq"] * (MAX_DOPPLER + source.orbital_speed(signal))
    lowest = source.moved(signal, (setup.first_day + setup.days) * DAY)["freq"] - wings
    low, high = math.floor(lowest * setup.sft) - bins, math.ceil((signal["freq"] + wings) * setup.sft) + bins

    request = lalpulsar.CWMFDataParams()
    request.fMin, request.Band, request.randSeed = low / setup.sft, (high - low) / setup.sft, 2 * seed + 1
    lalpulsar.ParseMultiLALDetector(request.multiIFO, lal.CreateStringVector(*DETECTORS))
    request.multiNoiseFloor.length, request.multiNoiseFloor.sqrtSn[:2] = 2, SQRT_SN
    folder.mkdir(exist_ok=True)
    paths = [str(folder / f"{name}.times") for name in DETECTORS]
    for path, own in zip(paths, starts, strict=True):
        Path(path).write_text("".join(f"{start:.0f}\n" for start in own.tolist()))
    request.multiTimestamps = stamps = lalpulsar.ReadMultiTimestampsFiles(lal.CreateStringVector(*paths))
    for each in stamps.data:
        each.deltaT = setup.sft
    sfts, _ = lalpulsar.CWMakeFakeMultiData(0, None, sources, request, geometry.ephemeris())
    for name, each in zip(DETECTORS, sfts.data, strict=True):
        lalpulsar.WriteSFTVector2NamedFile(each, str(folder / f"{name}.sft"), "rectangular", 0, "")
    return str(folder / "*.sft")


def opened(pattern: str, signal: Source) -> tuple[TrackData, Source]:
    """The files, and the signal at their start."""
    data = TrackData.of(inputs.open_sfts(DataSettings(sfts=pattern), Path()))
    truth = source.moved(signal, data.observation.start - START)
    return data.screened_for(truth), truth


def template(signal: Source) -> Source:
    return {key: signal[key] for key in source.phase_parameters(signal)}


def estimated(pattern: str, signal: Source, setup: Setup, rng: np.random.Generator) -> tuple[SourceEstimate, Source]:
    data, truth = opened(pattern, signal)
    along_track = demodulation.without_disturbances(data.demodulated(template(truth)))
    return estimation.estimate(along_track, data.observation, setup.ranges, rng), truth


def held(estimate: SourceEstimate, truth: Source) -> dict[str, bool]:
    """Whether each interval holds the true value, or an angle that means the same."""
    quarters = round((estimate.interval("psi")[0] - truth["psi"]) / (math.pi / 2))
    truth = truth | {"psi": truth["psi"] + quarters * math.pi / 2, "phi0": truth["phi0"] + quarters * math.pi}
    for key in ("alpha", "phi0"):
        truth[key] += math.tau * round((estimate.interval(key)[0] - truth[key]) / math.tau)
    return {
        key: estimate.interval(key)[1] <= truth[key] <= estimate.interval(key)[2]
        for key in estimate.posterior.estimated
    }


def coverage(name: str, count: int, folder: Path, scratch: Path) -> None:
    setup, hits, flags, seconds = SETUPS[name], [], [], 0.0
    starts = sft_starts(setup, folder)
    for index in range(count):
        rng = streams.generator(0, f"benchmark/follow-up/{name}", index)
        pattern = write_sfts(setup, starts, signal := draw(setup, starts, rng), index, scratch, MARGIN_BINS)
        began = time.process_time()
        estimate, truth = estimated(pattern, signal, setup, rng)
        seconds += time.process_time() - began
        hits.append(held(estimate, truth))
        flags.append((not estimate.posterior.converged, estimate.window is not None))
    shares = {key: np.mean([each[key] for each in hits]) for key in (*setup.ranges, *source.AMPLITUDE)}
    listed = ", ".join(f"{key} {100 * share:.1f}" for key, share in shares.items())
    rough, transients = np.sum(flags, 0)
    print(f"{name}: {count} signals, pooled {100 * np.mean(list(shares.values())):.1f} %; {listed}")
    print(f"  {rough} not converged, {transients} called transient; {seconds / count:.2f} CPU-s each")


def other_data(name: str, count: int, folder: Path, scratch: Path) -> None:
    """Data as long as the searched follow them after as long a pause; every other set lacks the signal."""
    setup, outcomes = SETUPS[name], []
    later = replace(setup, first_day=2 * setup.days)
    starts, later_starts = sft_starts(setup, folder), sft_starts(later, folder)
    for index in range(count):
        rng = streams.generator(0, f"benchmark/follow-up/other/{name}", index)
        signal = draw(setup, starts, rng)
        data, truth = opened(write_sfts(setup, starts, signal, 2 * index, scratch, MARGIN_BINS), signal)
        maybe = signal | {"h0": signal["h0"] * (index % 2)}
        other, _ = opened(write_sfts(later, later_starts, maybe, 2 * index + 1, scratch / "other", MARGIN_BINS), signal)
        found = analysis.follow(analysis.Subject(template(truth), setup.ranges, data, replace(other, label="other")))
        seen = found.confirmation
        assert seen is not None
        as_predicted = seen.predicted_low <= seen.two_f <= seen.predicted_high
        outcomes.append((seen.two_f > seen.noise, as_predicted, found.without_doppler["is_line"].any()))
    noise, stars = np.array(outcomes[::2]), np.array(outcomes[1::2])
    print(f"{name}: of {len(stars)} stars {stars[:, 0].sum()} are confirmed and {stars[:, 1].sum()} as predicted;")
    print(f"  of {len(noise)} in noise {noise[:, 0].sum()} are confirmed; {np.sum(outcomes, 0)[2]} are called lines")


def against_pyfstat(name: str, count: int, folder: Path, scratch: Path) -> None:
    """Both start from the files. PyFstat has its default chains and steps, and starts on our peak."""
    import pyfstat

    logging.getLogger("pyfstat").setLevel("ERROR")
    names = {"freq": "F0", "f1dot": "F1", "f2dot": "F2", "alpha": "Alpha", "delta": "Delta"}
    names |= {"asini": "asini", "period": "period", "t_asc": "tp"}
    setup, starts = SETUPS[name], sft_starts(SETUPS[name], folder)
    for index in range(count):
        rng = streams.generator(0, f"benchmark/follow-up/pyfstat/{name}", index)
        pattern = write_sfts(setup, starts, signal := draw(setup, starts, rng), index, scratch, 2 * MARGIN_BINS)
        began = time.process_time()
        estimate, truth = estimated(pattern, signal, setup, rng)
        ours, samples = time.process_time() - began, estimate.posterior.samples
        priors: dict[str, Any] = {names[key]: value for key, value in template(truth).items()}
        for key in setup.ranges:
            ends = np.clip(np.median(samples[key]) + 6 * samples[key].std() * np.array([-1, 1]), *estimate.ranges[key])
            priors[names[key]] = {"type": "unif", "lower": ends[0], "upper": ends[1]}
        # Chains that start all over the prior stay in side peaks, and give intervals 2.5 times too wide.
        first = {
            names[key]: {"type": "norm", "loc": np.median(samples[key]), "scale": samples[key].std() / 50}
            for key in setup.ranges
        }
        binary = source.has_orbit(signal)
        np.random.seed(index)  # noqa: NPY002 (PyFstat draws from the global state)
        began = time.process_time()
        search = pyfstat.MCMCSearch(
            priors | ({"ecc": 0, "argp": 0} if binary else {}),
            tref=estimate.steady.sampled.start,
            label=f"{name}-{index}",
            outdir=str(scratch / "pyfstat"),
            sftfilepattern=pattern,
            binary=binary,
            theta_initial=first,
        )
        search.run(save_pickle=False, export_samples=False, save_loudest=False, plot_walkers=False)
        theirs = time.process_time() - began
        print(f"{name} {index}: 2F {estimate.steady.two_f():.0f}; {ours:.2f} CPU-s against {theirs:.1f}")
        for key in setup.ranges:
            middle, low, high = estimate.interval(key)
            other = np.quantile(search.samples[:, search.theta_keys.index(names[key])], [0.5, 0.05, 0.95])
            shift, ratio = (other[0] - middle) / samples[key].std(), (other[2] - other[1]) / (high - low)
            print(f"  {key}: their median is {shift:+.2f} deviations from ours, their interval {ratio:.2f} times")


def cost(name: str, count: int, folder: Path, scratch: Path) -> None:
    """Of all but the report."""
    setup, rng = SETUPS[name], streams.generator(0, f"benchmark/follow-up/cost/{name}")
    starts = sft_starts(setup, folder)
    pattern = write_sfts(setup, starts, signal := draw(setup, starts, rng), 0, scratch, MARGIN_BINS)
    began = time.process_time()
    data, truth = opened(pattern, signal)
    found = analysis.follow(analysis.Subject(template(truth), setup.ranges, data))
    seconds, memory = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {seconds:.1f} CPU-s, under {memory:.2f} GB; intervals hold {held(found.estimate, truth)}")


def main() -> None:
    studies = {"coverage": coverage, "other-data": other_data, "pyfstat": against_pyfstat, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("cases", nargs="+", choices=SETUPS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--count", type=int, default=200)
    arguments = parser.parse_args()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            studies[arguments.study](name, arguments.count, arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
