"""Models and files that the parts share. Each is made in the current directory when it is first needed."""

import math
from pathlib import Path

from benchmarks import burst_data
from benchmarks.search import START, make_fake_data
from benchmarks.speed.timing import in_process
from raysearch.cw import pulsars
from raysearch.formats import par_files

SOURCE = {"freq": 50.03, "f1dot": 0, "f2dot": 0, "alpha": 2, "delta": 0.4, "cosi": 0.5, "psi": 0, "phi0": 1}
FEW_STEPS = ["--set", "training.epochs=1", "training.steps_per_epoch=20", "bank_size=1024"]
FEW_SAMPLES = ["--set", "evaluation.signals=256", "evaluation.noise_band=3"]
SMALL_BURST_STUDY = [
    *("--set", "waveforms=2000", "coherent_waveforms=1000", "quality.validation=20", "quality.test=20"),
    *(f"examples.{split}=1000" for split in ("train", "validation", "test")),
    *(
        f"{network}_training.{key}"
        for network in ("gan", "cnn", "coherent")
        for key in ("epochs=1", "steps_per_epoch=50")
    ),
    *("coherent_training.validation_examples=0", "false_alarm=0.02"),
]


def compact_run(case: str) -> str:
    """Its speed does not depend on how long it trained."""
    if not Path(case, "report.html").exists():
        in_process("train", "--case", case, "--model", "compact", *FEW_STEPS, *FEW_SAMPLES, "--out", case)
    return case


def burst_run() -> str:
    if not Path("bursts/report.html").exists():
        in_process("burst", "train", *SMALL_BURST_STUDY, "--out", "bursts")
    return "bursts"


def sfts(days: int) -> str:
    """H1 and L1 from 49.5 Hz, with SOURCE at one power. Days of data have 3 Hz, and months 1 Hz."""
    if not (folder := Path(f"sfts-{days}")).exists():
        signal = SOURCE | {"h0": 1.4e-24 / math.sqrt(days)}
        noise = {"IFOs": "H1,L1", "sqrtSX": "1e-23,1e-23", "randSeed": 7}
        band = {"fmin": 49.5, "Band": 3 if days <= 10 else 1}
        make_fake_data(folder, signal, startTime=START, duration=86400 * days, **band, **noise)
    return f"{folder}/*.sft"


def par_file() -> Path:
    lines = pulsars.par_lines("J0738+2255", SOURCE | {"h0": 0}, START, {})
    (path := Path("source.par")).write_text(par_files.par_text(lines))
    return path


def pulsar_search(days: int) -> str:
    if not Path(out := f"pulsar-{days}", "report.html").exists():
        in_process("search", "--sfts", sfts(days), "--par", par_file(), "--out", out)
    return out


def strain(span: int) -> list[Path]:
    if not (folder := Path(f"strain-{span}")).exists():
        folder.mkdir()
        burst_data.design_noise(folder, span)
    return sorted(folder.iterdir())
