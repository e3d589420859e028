"""SFTs with O3's real gaps: Gaussian noise, signals that LAL writes, and lines."""

import math
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raysearch import streams
from raysearch.cw import prior, signals, source, tracks
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.cw.source import Params
from raysearch.formats import sfts

START, SFT, SQRT_SN = 1238166018, 1800.0, 1e-23
DETECTORS = ("H1", "L1")
BAND = (100.0, 100.2)
RUNS = {"O3a": ("o3a",), "O3": ("o3a", "o3b")}
F1DOT = {"all-sky": (-1e-10, 0), "wide": (-2.7e-9, 2e-10)}
RHO_SPREAD = (0.72, 1.45)  # of the signals, over the rho at which half are expected to be found
GROUPS = 8  # in which LAL writes the signals, each in the narrow band that it needs
LEAKAGE = 0.024  # Hz kept on either side of their tracks; LAL asks for any direction's Doppler shift
LAL_NAMES = {"freq": "Freq", "alpha": "Alpha", "delta": "Delta", "asini": "orbitasini", "period": "orbitPeriod"}


@dataclass(frozen=True)
class Data:
    """One kind of source in one observing run. The noiseless signals are kept in `work`."""

    shared: Path
    work: Path
    kind: str
    run: str = "O3a"
    count: int = 200

    @property
    def prior(self) -> dict[str, Any]:
        """The settings that say which sources are sought."""
        return {"f1dot": F1DOT[self.kind]}

    @property
    def sft(self) -> float:
        return SFT

    @property
    def bins(self) -> range:
        return range(round((BAND[0] - 0.14) * self.sft), round((BAND[1] + 0.04) * self.sft))

    def starts(self, name: str, parts: tuple[str, ...] = ()) -> np.ndarray:
        rows = [np.loadtxt(self.shared / "segments" / f"{part}_{name}_times.dat") for part in parts or RUNS[self.run]]
        return np.concatenate([np.arange(max(a, START), b - self.sft + 1, self.sft) for a, b, _ in np.vstack(rows)])

    def case(self, parts: tuple[str, ...] = ()) -> Case:
        starts = [self.starts(name, parts) - START for name in DETECTORS]
        span = max(each[-1] for each in starts) + self.sft
        weights = [[(first, first + self.sft, 1) for first in each.tolist()] for each in starts]
        shape = {"start": START, "span": span, "segment_duration": span, "weights": weights, "freq": BAND, "depth": 1}
        return Case.parse(shape | self.prior)

    def sources(self) -> Params:
        """In order of frequency, with parameters at START. In O3a, their rho spreads round 1."""
        rng, case = streams.generator(0, f"benchmark/{self.kind}"), self.case(RUNS["O3a"])
        freq = BAND[0] + (BAND[1] - BAND[0]) * (np.arange(self.count) + rng.uniform(0.2, 0.8, self.count)) / self.count
        drawn = prior.draw_sources(case, rng, self.count, freq=freq)
        rho = rng.permutation(np.geomspace(*RHO_SPREAD, self.count))
        return drawn | {"h0": SQRT_SN * rho / np.sqrt(signals.rho_squared(case, drawn))}

    def rho(self, scale: float) -> np.ndarray:
        """Of each source, in SFTs that `write` made with this `scale`."""
        drawn = self.sources()
        return scale * drawn["h0"] / SQRT_SN * np.sqrt(signals.rho_squared(self.case(), drawn))

    def write(self, folder: Path, scale: float, seed: int = 0, *, disturbed: bool = False) -> None:
        """The signals times `scale`, in noise that is white or `disturbed`."""
        folder.mkdir(parents=True, exist_ok=True)
        for index, name in enumerate(DETECTORS):
            starts, rng = self.starts(name), streams.generator(seed, "benchmark/noise", index)
            noise = streams.normal(rng, (len(starts), len(self.bins), 2)).view(np.complex64)[..., 0]
            values = noise * np.float32(SQRT_SN * math.sqrt(self.sft) / 2)
            if disturbed:
                values = values * _drift(starts, index)[:, None] + _lines(starts, self.bins, rng)
            if scale:
                values = values + scale * np.vstack([self._signals(name, part) for part in RUNS[self.run]])
            header = sfts.SftFile(str(folder / f"{name}.sft"), name, self.sft, 0, self.bins, starts, 0)
            sfts.write_sfts(header, values.astype(np.complex64))

    def _signals(self, name: str, part: str) -> np.ndarray:
        path = self.work / f"signals-{self.kind}-{self.count}-{part}-{name}.npy"
        if not path.exists():
            drawn, starts = self.sources(), self.starts(name, (part,))
            low, high = tracks.extent(self.case((part,)).observation, drawn)
            values = np.zeros((len(starts), len(self.bins)), np.complex64)
            for rows in np.array_split(np.argsort(low), min(GROUPS, self.count)):
                first = max(math.floor((low[rows].min() - LEAKAGE) * self.sft), self.bins.start)
                bins = range(first, min(math.ceil((high[rows].max() + LEAKAGE) * self.sft), self.bins.stop))
                some = [{key: float(column[row]) for key, column in drawn.items()} for row in rows]
                values[:, first - self.bins.start :][:, : len(bins)] += lals_signals(some, name, starts, self.sft, bins)
            np.save(path, values)
        return np.load(path)


def lals_signals(sources: list[dict[str, float]], name: str, starts: np.ndarray, sft: float, bins: range) -> np.ndarray:
    """[sft, bin] from `lalpulsar_Makefakedata_v5`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, sections = Path(scratch), []
        for index, each in enumerate(sources):
            keys = [key for key in source.phase_parameters(each) + source.AMPLITUDE if key != "t_asc"]
            lines = [f"{LAL_NAMES.get(key, key)}={each[key]:.17g}" for key in keys]
            lines += [f"orbitTp={each['t_asc']:.6f}", "orbitArgp=0", "orbitEcc=0"] if "t_asc" in each else []
            sections.append("\n".join([f"[source{index}]", *lines, f"refTime={START}", ""]))
        (folder / "sources").write_text("".join(sections))
        np.savetxt(folder / "times", starts, "%.0f 0")
        options = {"IFOs": name, "timestampsFiles": folder / "times", "injectionSources": folder / "sources"}
        options |= {"fmin": bins.start / sft, "Band": len(bins) / sft, "Tsft": sft, "SFTWindowType": "rectangular"}
        lal("Makefakedata_v5", outSFTdir=folder, **options)
        return sfts.read_headers(str(next(folder.glob("*.sft")))).load(bins)


def lal(program: str, **options: object) -> str:
    path = Path(sys.executable).with_name(f"lalpulsar_{program}")
    arguments = [f"--{key}={value}" for key, value in options.items()]
    return subprocess.run([path, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def _drift(starts: np.ndarray, detector: int) -> np.ndarray:
    """The amplitude moves by ±35 % over days, and one SFT in 50 is five times louder. The harmonic mean power is 1."""
    loud = streams.generator(0, "benchmark/loud", detector).random(len(starts)) < 0.02
    drift = (1 + 0.35 * np.sin((starts - START) / DAY * (0.7 + detector) + detector)) * (1 + 4 * loud)
    return drift * math.sqrt(np.mean(drift**-2))


def _lines(starts: np.ndarray, bins: range, rng: np.random.Generator) -> np.ndarray:
    """30 a Hz. In one SFT they have 0.1 to 1,000 times the noise's power; every other one wanders by 0.1 mHz a week."""
    count, values = round(30 * len(bins) / SFT), np.zeros((len(starts), len(bins)), complex)
    for index, power in enumerate(rng.permutation(np.geomspace(0.1, 1000, count))):
        walk = index % 2 * 1e-4 * np.cumsum(rng.normal(size=len(starts))) * math.sqrt(SFT / (7 * DAY))
        freq = rng.uniform(bins.start, bins.stop) / SFT + walk
        cycles = np.append(0, np.cumsum(freq[:-1] * np.diff(starts)))
        offset = freq[:, None] * SFT - np.array(bins)
        amplitude = SQRT_SN * math.sqrt(power * SFT / 2)
        values += amplitude * np.exp(2j * np.pi * (cycles[:, None] % 1 + offset / 2)) * np.sinc(offset)
    return values
