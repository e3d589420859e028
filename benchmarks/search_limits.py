"""Whether stated limits and candidates are true of signals that LAL writes into the files. Minutes for each case.

python -m benchmarks.search_limits --data FOLDER --work /tmp/limits [CASE ...]

FOLDER holds segments/o3a_{H1,L1}_times.dat. Each case searches noise for its limit. Then `lalpulsar_Makefakedata_v5`
makes the same noise again with signals of that h0, and these files are searched blindly.
"""

import argparse
import gzip
import math
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lal
import lalpulsar
import numpy as np
from scipy import stats
from solar_system_ephemerides import body_ephemeris_path
from threadpoolctl import threadpool_limits

import raysearch
from benchmarks.search import DETECTORS, SFT, START, make_fake_data
from raysearch import streams
from raysearch.cw import geometry, prior, source, tracks
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, SIDEBANDS
from raysearch.formats import lists
from raysearch.formats.folder import Table
from raysearch.search import limits
from raysearch.search.significance import SIGNIFICANT

TABLES = ("candidates", "upper_limits")
SQRT_SN = 1e-23
CHECKS = {"two_f": None, "two_f_search": SQRT_SN}  # each column, and the noise that LAL is given
SPACING = 0.02  # Hz for each signal of a file, so that few of them meet
DIRECTED = {"sky": (1.0, 0.4), "f1dot": (-1.01e-11, -0.99e-11)}


@dataclass(frozen=True)
class Trial:
    days: float
    band: tuple[float, float]
    settings: dict[str, Any] = field(default_factory=dict)
    limit: str = "h0"
    signals: int = 100
    files: dict[str, Any] = field(default_factory=dict)  # options of Makefakedata


TRIALS = {
    "directed-0.2mHz": Trial(12, (50.18, 50.1802), DIRECTED),
    "allsky-0.1mHz": Trial(2, (50.18, 50.1801)),
    "allsky-1Hz": Trial(2, (50, 51)),
    "allsky-50mHz": Trial(2, (50.1, 50.15)),
    "casa-1Hz": Trial(2, (50, 51), {"sky": "casa", "age": 330, "confidence": 0.95}),
    "circular": Trial(2, (50, 51), DIRECTED, "h0_circular"),
    "linear": Trial(2, (50, 51), DIRECTED, "h0_linear"),
    "hann": Trial(2, (50, 51), DIRECTED, files={"SFTWindowType": "hann"}),
}


def search(work: Path, **settings: Any) -> tuple[dict[str, Any], Table, Table]:
    """What search.json holds, the candidates and the limits."""
    with tempfile.TemporaryDirectory(dir=work) as out:
        folder = raysearch.search_sfts(out=out, engine="local", tracking=False, **settings).folder
        return folder.read_json("search.json"), *(folder.read_table(f"{name}.parquet") for name in TABLES)


def case_of(facts: dict[str, Any]) -> Case:
    """The span and the prior that a search states."""
    ranges, span = facts["ranges"], facts["end"] - facts["start"]
    sought = {key: ranges[key] for key in source.SPIN} | {"sky": None if ranges["sky"] == "all" else ranges["sky"]}
    return Case.parse({"start": facts["start"], "span": span, "segment_duration": span, "depth": 1} | sought)


def short_ephemeris(body: str, folder: Path) -> Path:
    """LAL's table for the weeks round the data only, since reading all of it takes a second for each file."""
    text = gzip.decompress(Path(body_ephemeris_path(body, "DE405", string=True)).read_bytes()).decode()
    header, *lines = [line for line in text.splitlines() if line.strip() and line[0] != "#"]
    kept = [line for line in lines if abs(float(line.split()[0]) - START) < 30 * DAY]
    path = folder / f"{body}-DE405.dat"
    path.write_text("\n".join([" ".join([*header.split()[:2], str(len(kept))]), *kept, ""]))
    return path


def lals_two_f(pattern: str, found: Table, epoch: float, sqrt_sn: float | None) -> np.ndarray:
    """Of each candidate; with 32 Dirichlet terms in noise of `sqrt_sn`, or else with LAL's defaults."""
    options = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults)
    if sqrt_sn:
        options.FstatMethod, options.Dterms = lalpulsar.FMETHOD_DEMOD_GENERIC, 32
        floor = lalpulsar.MultiNoiseFloor()
        floor.length, floor.sqrtSn[:2] = 2, sqrt_sn
        options.assumeSqrtSX = floor
    cover = found["track_low"].min() - 0.002, found["track_high"].max() + 0.002
    data = lalpulsar.CreateFstatInput(lalpulsar.SFTdataFind(pattern, None), *cover, 0, geometry.ephemeris(), options)
    results, values = lalpulsar.FstatResults(), []
    for row in range(len(found["freq"])):
        point = lalpulsar.PulsarDopplerParams()
        point.refTime, point.Alpha, point.Delta = lal.LIGOTimeGPS(epoch), found["alpha"][row], found["delta"][row]
        point.fkdot[:3] = [found[key][row] for key in source.SPIN]
        lalpulsar.ComputeFstat(results, data, point, 1, lalpulsar.FSTATQ_2F)
        values.append(results.twoF[0])
    return np.array(values)


def matching_row(case: Case, signal: dict[str, float], found: Table) -> int | None:
    """The loudest candidate whose track stays within a bin and a sideband of the signal's."""
    near = np.flatnonzero(np.abs(found["freq"] - signal["freq"]) < SPACING)
    both = {key: np.append(signal[key], found[key][near]) for key in source.phase_parameters(signal)}
    seen = tracks.detector_frequency(case.observation, both, np.linspace(0, case.span, 50))
    same = near[np.abs(seen[1:] - seen[0]).mean((1, 2)) < 1 / case.span + SIDEBANDS / 2]
    return int(same[0]) if len(same) else None


def is_caught(noiseless: str, case: Case, signal: dict[str, float], loud: Table) -> bool:
    """Whether one of the `loud` candidates matches as a limit defines it, by LAL's 2F in files without noise."""
    near = np.abs(loud["freq"] - signal["freq"]) < SPACING / 2
    both = {key: np.append(signal[key], loud[key][near]) for key in source.phase_parameters(signal)}
    both["track_low"], both["track_high"] = tracks.extent(case.observation, both)
    whole, *caught = lals_two_f(noiseless, both, case.start, SQRT_SN)
    return max(caught, default=0) > limits.MATCH * whole


def run(name: str, trial: Trial, data: Path, work: Path) -> None:
    began, (low, high), folder = time.process_time(), trial.band, work / "sfts"
    for detector in DETECTORS:
        segments = lists.read_segments(str(data / "segments" / f"o3a_{detector}_times.dat"))
        starts = [np.arange(a, b - SFT + 1, SFT) for a, b in segments.clip(START, START + trial.days * DAY)]
        np.savetxt(work / detector, np.concatenate(starts), "%.0f 0")
    options = {"IFOs": ",".join(DETECTORS), "timestampsFiles": ",".join(str(work / each) for each in DETECTORS)}
    options |= {"ephemEarth": work / "earth-DE405.dat", "ephemSun": work / "sun-DE405.dat"} | trial.files
    options |= {"sqrtSX": f"{SQRT_SN},{SQRT_SN}", "randSeed": 7, "fmin": round(low - 0.15, 2)}
    options["Band"] = round(high - low + 0.3, 2)

    def write(*signals: dict[str, float], **changes: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        make_fake_data(folder, *signals, **options | changes)

    write()
    pattern = f"{folder}/*.sft"
    settings = {"sfts": pattern, "band": trial.band} | trial.settings
    facts, _, stated = search(work, **settings)
    case = case_of(facts)
    h0, ends = stated[trial.limit][0], [stated[f"{trial.limit}_{end}"][0] for end in ("low", "high")]

    rng, together = streams.generator(1, "limits", *name.encode()), max(1, round((high - low) / SPACING))
    recovered, on_track, errors, ratios = [], [], [], []
    for _ in range(math.ceil(trial.signals / together)):
        freq = low + (high - low) * (np.arange(together) + rng.uniform(size=together)) / together
        drawn = prior.draw_sources(case, rng, together, freq=freq, **limits.POLARISATIONS[trial.limit])
        signals = [{key: own[n] for key, own in drawn.items() if key != "depth"} | {"h0": h0} for n in range(together)]
        write(*(at_start := [source.moved(each, START - case.start) for each in signals]))
        _, found, _ = search(work, **settings, injections=0, keep=10_000)
        for signal in signals:
            row = matching_row(case, signal, found)
            on_track.append(row is not None and found["statistic"][row] > stated["loudest"][0])
            errors += [abs(found["freq"][row] - signal["freq"]) / found["freq_error"][row]] if on_track[-1] else []
        if (significant := found["p_value"] < SIGNIFICANT).any():
            loud = {key: column[significant] for key, column in found.items()}
            ratios.append([lals_two_f(pattern, loud, case.start, noise) / loud[key] for key, noise in CHECKS.items()])
        write(*at_start, sqrtSX="0,0")
        louder = {key: column[found["statistic"] > stated["loudest"][0]] for key, column in found.items()}
        recovered += [is_caught(pattern, case, signal, louder) for signal in signals]

    rate = stats.binomtest(sum(recovered), len(recovered)).proportion_ci()
    print(
        f"{name}: {trial.limit} {h0:.3g} ({ends[0] / h0 - 1:+.1%}, {ends[1] / h0 - 1:+.1%}) at "
        f"{facts['confidence']:.0%} from {stated['injections'][0]} injections; recovered {sum(recovered)} of "
        f"{len(recovered)} ({rate.low:.1%} to {rate.high:.1%}); {sum(on_track)} on the signal's track, "
        f"{np.mean(np.less(errors, 1)):.1%} of them within freq_error"
    )
    for key, ratio in zip(CHECKS, np.concatenate(ratios, 1) if ratios else (), strict=False):
        print(
            f"  LAL's 2F over the {key} of {len(ratio)} significant candidates: {ratio.mean():.3f} ± "
            f"{ratio.std():.3f}; {np.mean(np.abs(ratio - 1) < 0.05):.1%} within 5 %"
        )
    print(f"  {time.process_time() - began:.0f} CPU-s, without making the files", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("cases", nargs="*", default=list(TRIALS))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for body in ("earth", "sun"):
        short_ephemeris(body, arguments.work)
    with threadpool_limits(1):
        for case in arguments.cases:
            run(case, TRIALS[case], arguments.data, arguments.work)
