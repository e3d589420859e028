"""Models and files that the parts share. Each is made in the current directory when it is first needed."""

from pathlib import Path

from benchmarks import burst_data
from benchmarks.search import START, make_fake_data
from benchmarks.speed.timing import in_process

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
    """H1 and L1 from 49.5 to 52.5 Hz, with a signal at 50.03 Hz."""
    if not (folder := Path(f"sfts-{days}")).exists():
        signal = {"freq": 50.03, "alpha": 2, "delta": 0.4, "cosi": 0.5, "psi": 0, "phi0": 1, "h0": 1e-24}
        noise = {"IFOs": "H1,L1", "sqrtSX": "1e-23,1e-23", "randSeed": 7}
        make_fake_data(folder, signal, startTime=START, duration=86400 * days, fmin=49.5, Band=3, **noise)
    return f"{folder}/*.sft"


def strain(span: int) -> list[Path]:
    if not (folder := Path(f"strain-{span}")).exists():
        folder.mkdir()
        burst_data.design_noise(folder, span)
    return sorted(folder.iterdir())
