"""Time and peak memory of whole commands on the local engine, at a usual size and at ten times that."""

import subprocess
import tempfile
from collections.abc import Iterator

from benchmarks import resources
from benchmarks.speed import inputs, jobs
from benchmarks.speed.timing import BIN, USERS_ENVIRONMENT, Row


def tenfold() -> Iterator[Row]:
    skymap = ["skymap", inputs.compact_run("allsky-20-short"), "--set", "rho_squared=60", "--positions"]
    train = [
        "train",
        "--case",
        "allsky-20",
        *inputs.FEW_STEPS,
        "validation.signals=0",
        "training.validation_examples=8",
    ]
    train += inputs.FEW_SAMPLES
    sizes = {
        "A sky map of 1,000 positions": [[*skymap, count] for count in (100, 1000)],
        "A search of 2 Hz": [["search", "--sfts", inputs.sfts(2), "--band", band] for band in ("50:50.2", "50:52")],
        "A search of 0.2 Hz in 90 days": [
            ["search", "--sfts", inputs.sfts(90), "--band", f"50:{50 + width}", "--budget", f"{1500 * width} s"]
            for width in (0.02, 0.2)
        ],
        "A search of 50 mHz in 360 days": [
            ["search", "--sfts", inputs.sfts(days), "--band", "50:50.05"] for days in (36, 360)
        ],
        "A known pulsar in 360 days": [jobs.pulsar(size) for size in (1, 10)],
        "Training with a bank of 40,960": [[*train, f"bank_size={size}"] for size in (4096, 40960)],
        "A scan of 10,240 s of strain": [jobs.burst_scan(size) for size in (1, 10)],
    }
    for label, commands in sizes.items():
        usual, large = (
            resources.measure(
                [BIN / "raysearch", *command, "--engine", "local", "--out", tempfile.mkdtemp(dir=".")],
                interval=0.2,
                env=USERS_ENVIRONMENT,
                stdout=subprocess.DEVNULL,
            )
            for command in commands
        )
        yield Row(label, large.seconds, "a tenth of it", usual.seconds)
        yield Row("Its peak memory", large.gigabytes[-1], "the same", usual.gigabytes[-1], "GB")
