"""Depth against cost, for signals that LAL wrote: by whole blind searches, or each signal in its own cell."""

import resource
import shutil
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

import raysearch
from benchmarks.months.data import BAND, DETECTORS, SQRT_SN, Data
from raysearch import streams
from raysearch.cw import geometry, prior, signals, source
from raysearch.formats.shard_records import part_of, parts_of
from raysearch.runs.search import workflow
from raysearch.search import limits, recovery
from raysearch.search.semicoherent import crowds
from raysearch.search.semicoherent.cells import CellSearch
from raysearch.search.semicoherent.worker import RegionWorker
from raysearch.search.settings import SearchSettings
from raysearch.search.significance import SIGNIFICANT, Background

PER = 0.05  # Hz to which costs refer
SAME_FREQ = 5e-6  # Hz between a signal and its candidate; the signals lie a thousand times farther apart
SAMPLED_BATCHES = 6


@dataclass(frozen=True)
class Row:
    kind: str
    run: str
    budget: float  # CPU s for each `PER`
    settings: dict[str, Any] = field(default_factory=dict)
    disturbed: bool = False


ROWS = {
    "default": Row("all-sky", "O3a", 60),
    "tenfold": Row("all-sky", "O3a", 600),
    "wide": Row("wide", "O3a", 600),
    "year": Row("all-sky", "O3", 600),
    "lines": Row("all-sky", "O3a", 60, disturbed=True),
    "stretch": Row("all-sky", "O3a", 60, {"stretch": "10 days"}),
}


class Trial:
    """A row's SFTs, whose signals lie round the power at which the planner expects to find half."""

    def __init__(self, row: Row, data: Data, band: tuple[float, float] = BAND, seed: int = 0) -> None:
        self.data, self.folder, self.band = data, data.work / "sfts", band
        given = {"sfts": str(self.folder), "band": band, "budget": row.budget * (band[1] - band[0]) / PER}
        self.given = given | data.prior | row.settings
        shutil.rmtree(self.folder, ignore_errors=True)
        self.data.write(self.folder, 0)
        half_way = self.prepare()[0].plan.regions[0].option.half_way
        scale = np.sqrt(half_way) / np.median(self.data.rho(1))
        self.data.write(self.folder, scale, seed, disturbed=row.disturbed)
        drawn = self.data.sources()
        inside = (band[0] < drawn["freq"]) & (drawn["freq"] < band[1])
        self.sources, self.rho = {key: column[inside] for key, column in drawn.items()}, self.data.rho(scale)[inside]

    def prepare(self) -> Any:
        return workflow.prepare(SearchSettings.parse(self.given), self.folder)

    def per_band(self, seconds: float) -> float:
        return seconds * PER / (self.band[1] - self.band[0])


def depth_of(data: Data, found: np.ndarray, rho: np.ndarray) -> str:
    """D90, from which signals of this `rho` were `found`."""
    case = data.case()
    population = prior.draw_sources(case, streams.generator(0, "benchmark/population"), limits.SOURCES, depth=1.0)
    quantiles = recovery.quantiles(np.sqrt(signals.rho_squared(case, population)))
    curve = recovery.Curve.fitted(rho, found)
    value, high, low = 1 / np.array(curve.scale_for(quantiles, 0.9))
    counted = f"{found.sum()} of {len(found)} found, half at rho² {curve.half_way**2:.0f}"
    return f"D90 {value:.1f} ({low:.1f} to {high:.1f}); {counted}"


def blind(trial: Trial) -> None:
    out, began = trial.folder.with_name("results"), time.process_time()
    shutil.rmtree(out, ignore_errors=True)
    result = raysearch.search_sfts(**trial.given, out=str(out), engine="local", tracking=False)
    seconds, facts = time.process_time() - began, result.folder.read_json("search.json")
    loud = result.candidates.query(f"p_value < {SIGNIFICANT}")
    matches = np.abs(loud.freq.to_numpy() - trial.sources["freq"][:, None]) < SAME_FREQ
    print(depth_of(trial.data, matches.any(1), trial.rho), f"; forecast {facts['forecast']['depth']:.1f}")
    print(f"{(~matches.any(0)).sum()} other significant candidates; {len(result.vetoed)} vetoed")
    for row in loud[~matches.any(0)].itertuples():
        offset = row.freq - loud.freq[matches.any(0)].to_numpy()
        print(f"  2F {row.statistic:.0f}, {offset[np.abs(offset).argmin()]:+.1e} Hz from the nearest that matches")
    print({key: round(trial.per_band(value), 1) for key, value in facts.items() if key.endswith("_seconds")})
    print(
        f"{trial.per_band(seconds):.1f} CPU-s for 50 mHz; forecast {trial.per_band(facts['forecast']['seconds']):.1f}"
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{peak / 1e9:.2f} GB; forecast {facts['forecast']['memory'] / 1e9:.2f}")
    if len(loud):
        ratios = lals_two_f(trial.folder, loud.head(20).to_dict("records")) / loud.two_f_search.head(20).to_numpy()
        print(f"LAL's 2F in the true noise over the search's, 20 loudest: {ratios.min():.3f} to {ratios.max():.3f}")


def own_cells(trial: Trial) -> tuple[np.ndarray, float]:
    """Which signals are found in their own tiles, with the cuts of a sample of batches; and CPU s for each `PER`."""
    job, (forecast,) = trial.prepare()
    plan, searcher = job.plan, RegionWorker(job)
    noise = part_of(searcher.simulate(range(min(plan.noise_batches, 2 * SAMPLED_BATCHES))), "noise")["statistic"]
    total = int(plan.first_batches[-1])
    threshold = Background(noise, len(noise), min(plan.noise_batches, 2 * SAMPLED_BATCHES) / total, True).threshold
    found, measured, expected = np.zeros(len(trial.rho), bool), 0.0, 0.0
    cells = plan.regions[0].design.grid.cells_at(plan.regions[0].design.space.places_of(trial.sources))
    for index, region in enumerate(plan.regions):
        sample = np.linspace(*plan.first_batches[index : index + 2], SAMPLED_BATCHES + 2)[1:-1].astype(int).tolist()
        parts = [parts_of(searcher.search(range(batch, batch + 1)))[str(index)] for batch in sample[:1] + sample][1:]
        measured += np.mean([part["search_seconds"] for part in parts]) * region.batches
        expected += region.tiles * region.option.tile_seconds + region.batches * region.option.batch_seconds
        cuts, spectra = np.median([part["cuts"] for part in parts], 0), searcher.spectra_of(index, ())
        bank, ladder = searcher.tables(region.design)
        search = CellSearch(bank, spectra)
        inside = (region.band[0] <= trial.sources["freq"]) & (trial.sources["freq"] < region.band[1])
        for row in np.flatnonzero(inside & (region.cells.places_of(cells) >= 0)):
            signal = {key: float(column[row]) for key, column in trial.sources.items()}
            tile = region.tile_at(int(cells[row]), bank.seen_at(signal, int(cells[row])))
            points = search.search(*region.place(tile)).climbers
            if len(top := ladder.climb(spectra, points, crowds.labels(bank, points), 0, cuts).points):
                finalists = ladder.summits(spectra, top, region.option.threshold)[0]
                near = np.abs(finalists.params["freq"] - signal["freq"]) < SAME_FREQ
                found[row] = np.any(near & (finalists.two_f.sum(1) > threshold))
    share = 1 + plan.noise_batches / total
    print(depth_of(trial.data, found, trial.rho), f"; forecast {forecast.depth:.1f}; threshold {threshold:.0f}")
    seconds = forecast.seconds + (measured - expected) * share
    print(f"{trial.per_band(seconds):.0f} CPU-s for 50 mHz; forecast {trial.per_band(forecast.seconds):.0f}")
    design = plan.regions[0].design
    print(f"{design.segment / 3600:.1f} h, {design.grid.count} cells, {design.survivors:.1e} survive", flush=True)
    return found, trial.per_band(seconds)


def false_alarms(trial: Trial, least_samples: int = 1) -> None:
    """Noise in every batch, or more. Each sample of as many as a search simulates predicts the counts of them all."""
    job = trial.prepare()[0]
    size = job.plan.noise_batches
    count = max(int(job.plan.first_batches[-1]) // size, least_samples)
    searcher = RegionWorker(replace(job, plan=replace(job.plan, noise_batches=count * size)))
    samples = [
        part_of(searcher.simulate(range(first, count * size, count)), "noise")["statistic"] for first in range(count)
    ]
    levels = np.sort(np.concatenate(samples))[::-1][[30, 10, 3, 0]] - 1e-6
    fits = [Background(each, len(each), 1 / len(samples), is_two_f=True) for each in samples]
    print(f"{len(samples)} samples of {size} batches; thresholds", np.round([fit.threshold for fit in fits]))
    for level, count in zip(levels, (31, 11, 4, 1), strict=True):
        # Against a thousandth of the search, a p-value is the expected number.
        expected = [1e3 * replace(fit, ratio=1e3 * fit.ratio).p_values(np.array([level]))["p_value"][0] for fit in fits]
        print(f"2F {level:.1f}: {count} counted; predicted {np.quantile(expected, [0, 0.5, 1]).round(1)}")


def lals_two_f(folder: Path, candidates: list[dict[str, float]], sqrt_sn: float | None = SQRT_SN) -> np.ndarray:
    """Over all the SFTs, with 32 Dirichlet terms. Parameters refer to `stretch_start`."""
    import lal
    import lalpulsar

    options, floor = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults), lalpulsar.MultiNoiseFloor()
    options.FstatMethod, options.Dterms = lalpulsar.FMETHOD_DEMOD_GENERIC, 32 if sqrt_sn else 16
    if sqrt_sn:
        floor.length, floor.sqrtSn[:2], options.runningMedianWindow = len(DETECTORS), sqrt_sn, 3
        options.assumeSqrtSX = floor
    found, catalogue = [], lalpulsar.SFTdataFind(str(folder / "*.sft"), None)
    reach = min(each["track_low"] for each in candidates), max(each["track_high"] for each in candidates)
    data = lalpulsar.CreateFstatInput(catalogue, *reach, 0, geometry.ephemeris(), options)
    for each in candidates:
        point, results = lalpulsar.PulsarDopplerParams(), lalpulsar.FstatResults()
        point.refTime, point.Alpha, point.Delta = lal.LIGOTimeGPS(each["stretch_start"]), each["alpha"], each["delta"]
        point.fkdot[:3] = [each[key] for key in source.SPIN]
        if source.has_orbit(each):
            point.asini, point.period, point.tp = each["asini"], each["period"], lal.LIGOTimeGPS(each["t_asc"])
        lalpulsar.ComputeFstat(results, data, point, 1, lalpulsar.FSTATQ_2F)
        found.append(results.twoF[0])
    return np.array(found)
