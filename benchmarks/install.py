"""Install the committed project from a wheel and from a git URL, each into an empty environment, and run the main job.

python -m benchmarks.install
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1].absolute()
UV = Path(sys.executable).with_name("uv")
SMALL = ["training.epochs=1", "training.steps_per_epoch=20", "evaluation.signals=256", "evaluation.noise_band=3"]


def run(*command: object) -> float:
    """The seconds that a command takes."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        run(UV, "build", "--quiet", "--wheel", "--out-dir", ".", ROOT)
        job = shutil.copy(ROOT / "jobs/train_allsky.py", ".")
        for name, source in {"wheel": next(Path().glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}.items():
            run(UV, "venv", "--quiet", "--python", sys.executable, name)
            installing = run(UV, "pip", "install", "--quiet", "--python", name, source)
            training = run(f"{name}/bin/python", job, "--set", *SMALL, "--out", f"{name}-run")
            assert Path(f"{name}-run/report.html").exists()
            helping = run(f"{name}/bin/raysearch", "--help")
            print(f"{name}: installs in {installing:.0f} s, trains in {training:.0f} s, --help in {helping:.2f} s")
