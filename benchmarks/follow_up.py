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

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from benchmarks import lal_signals
from raysearch import streams
from raysearch.cw import prior, source
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, MAX_DOPPLER
from raysearch.cw.fitting import Ranges
from raysearch.cw.source import Source
from raysearch.data import inputs
from raysearch.data.settings import DataSettings
from raysearch.formats import sfts
from raysearch.search import demodulation
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import analysis, estimation
from raysearch.search.follow_up.estimation import ANY, LEVEL, SourceEstimate

START, SQRT_SN, DETECTORS = 1238166018, 1e-23, ("H1", "L1")
LOUDNESS = (40, 80)  # h0 sqrt(seconds of data / Sn), uniform; rho is then from about 9 to 50
MARGIN_BINS = 72  # of the files, on either side of the tracks; PyFstat's running median needs 50
SPACING = 2e-3  # Hz between the signals of a file
SCO_X1 = {"asini": (1.44, 3.25), "period": (68023.87, 68023.97), "t_asc": (START - 200, START + 200)}


@dataclass(frozen=True)
class Setup:
    days: float
    sought: dict[str, Any] = field(default_factory=lambda: {"f1dot": (-1e-10, 0)})
    sft: int = 1800
    first_day: float = 0
    together: int = 1  # signals in a file; in short data they would disturb each other

    @functools.cached_property
    def case(self) -> Case:
        return Case(start=START, freq=(100, 100.05), depth=1, **self.sought)

    @property
    def ranges(self) -> Ranges:
        spins = dict(zip(source.SPIN, (self.case.freq, *self.case.spin_down_ranges(100.05)), strict=True))
        ranges = spins | self.case.orbit | dict.fromkeys(() if self.case.sky else source.SKY, ANY)
        return {key: (low, high) for key, (low, high) in ranges.items() if low < high}


SETUPS = {
    "allsky-o3a": Setup(183, together=5),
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
        year = np.concatenate([np.loadtxt(folder / f"segments/{run}_{name}_times.dat") for run in ("o3a", "o3b")])
        own = lal_signals.sft_starts(np.vstack([year, year + 365 * DAY]), START + setup.first_day * DAY, setup.sft)
        starts.append(own[own + setup.sft <= START + (setup.first_day + setup.days) * DAY])
    return starts


def draw(setup: Setup, starts: list[np.ndarray], rng: np.random.Generator, **fixed: float) -> Source:
    drawn = {key: float(column[0]) for key, column in prior.draw_sources(setup.case, rng, 1, **fixed).items()}
    return drawn | {"h0": SQRT_SN * rng.uniform(*LOUDNESS) / math.sqrt(setup.sft * sum(map(len, starts)))}


def write_sfts(
    setup: Setup, starts: list[np.ndarray], signals: list[Source], rng: np.random.Generator, folder: Path
) -> str:
    """LAL's signals in Gaussian noise. Returns the files' pattern."""
    ends = [source.moved(each, days * DAY) for each in signals for days in (0, setup.first_day + setup.days)]
    seen = [end["freq"] * (1 + side * (MAX_DOPPLER + source.orbital_speed(end))) for end in ends for side in (-1, 1)]
    bins = range(round(min(seen) * setup.sft) - MARGIN_BINS, round(max(seen) * setup.sft) + MARGIN_BINS)
    folder.mkdir(exist_ok=True)
    for name, own in zip(DETECTORS, starts, strict=True):
        values = streams.normal(rng, (len(own), len(bins), 2)).view(np.complex64)[..., 0]
        values *= SQRT_SN * math.sqrt(setup.sft) / 2
        lal_signals.add_signals(values, signals, START, name, own, setup.sft, bins)
        sfts.write_sfts(sfts.SftFile(str(folder / f"{name}.sft"), name, setup.sft, 0, bins, own, 0), values)
    return str(folder / "*.sft")


def opened(pattern: str, signal: Source) -> tuple[TrackData, Source]:
    """The files, and the signal at their start."""
    data = TrackData.of(inputs.open_sfts(DataSettings(sfts=pattern), Path()))
    truth = source.moved(signal, data.observation.start - START)
    return data.screened_for(truth), truth


def template(signal: Source) -> Source:
    return {key: signal[key] for key in source.phase_parameters(signal)}


def estimated(data: TrackData, truth: Source, setup: Setup, rng: np.random.Generator) -> SourceEstimate:
    along_track = demodulation.without_disturbances(data.demodulated(template(truth)))
    return estimation.estimate(along_track, data.observation, setup.ranges, rng)


def ranks(estimate: SourceEstimate, truth: Source) -> dict[str, float]:
    """For each parameter, the share of the samples below the true value, or below an angle that means the same."""
    samples = estimate.posterior.samples

    def turns(key: str, true: float, period: float) -> int:
        return round(((samples[key].min() + samples[key].max()) / 2 - true) / period)

    quarters = turns("psi", truth["psi"], math.pi / 2)
    truth = truth | {"psi": truth["psi"] + quarters * math.pi / 2, "phi0": truth["phi0"] + quarters * math.pi}
    truth |= {key: truth[key] + math.tau * turns(key, truth[key], math.tau) for key in ("alpha", "phi0")}
    return {key: float(np.mean(samples[key] < truth[key])) for key in estimate.posterior.estimated}


def coverage(name: str, count: int, folder: Path, scratch: Path) -> None:
    setup, found, flags, seconds = SETUPS[name], [], [], 0.0
    starts = sft_starts(setup, folder)
    for index in range(count // setup.together):
        rng = streams.generator(0, f"benchmark/follow-up/coverage/{name}", index)
        lowest = rng.uniform(*setup.case.freq)
        signals = [draw(setup, starts, rng, freq=lowest + SPACING * place) for place in range(setup.together)]
        data, _ = opened(write_sfts(setup, starts, signals, rng, scratch), signals[len(signals) // 2])
        for signal in signals:
            began, truth = time.process_time(), source.moved(signal, data.observation.start - START)
            estimate = estimated(data, truth, setup, rng)
            seconds += time.process_time() - began
            found.append(ranks(estimate, truth))
            flags.append((not estimate.posterior.converged, estimate.window is not None))
    table = {key: np.array([each[key] for each in found]) for key in (*setup.ranges, *source.AMPLITUDE)}
    shares = {key: 100 * np.mean(np.abs(column - 0.5) <= LEVEL / 2) for key, column in table.items()}
    print(f"{name}: {len(found)} signals, pooled {np.mean(list(shares.values())):.1f} %")
    for key, column in table.items():
        print(f"  {key} {shares[key]:.1f} %; p = {stats.kstest(column, 'uniform').pvalue:.2f} for uniform ranks")
    rough, transients = np.sum(flags, 0)
    print(f"  {rough} not converged, {transients} called transient; {seconds / len(found):.2f} CPU-s each", flush=True)


def other_data(name: str, count: int, folder: Path, scratch: Path) -> None:
    """Data as long as the searched follow them after as long a pause; every other set lacks the signal."""
    setup, outcomes = SETUPS[name], []
    later = replace(setup, first_day=2 * setup.days)
    starts, later_starts = sft_starts(setup, folder), sft_starts(later, folder)
    for index in range(count):
        rng = streams.generator(0, f"benchmark/follow-up/other/{name}", index)
        signal = draw(setup, starts, rng)
        data, truth = opened(write_sfts(setup, starts, [signal], rng, scratch), signal)
        maybe = signal | {"h0": signal["h0"] * (index % 2)}
        other, _ = opened(write_sfts(later, later_starts, [maybe], rng, scratch / "other"), signal)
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
        pattern = write_sfts(setup, starts, [signal := draw(setup, starts, rng)], rng, scratch)
        began = time.process_time()
        data, truth = opened(pattern, signal)
        estimate = estimated(data, truth, setup, rng)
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
    pattern = write_sfts(setup, starts, [signal := draw(setup, starts, rng)], rng, scratch)
    began = time.process_time()
    data, truth = opened(pattern, signal)
    found = analysis.follow(analysis.Subject(template(truth), setup.ranges, data))
    seconds, memory = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{name}: {seconds:.1f} CPU-s, under {memory:.2f} GB; ranks {ranks(found.estimate, truth)}")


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
