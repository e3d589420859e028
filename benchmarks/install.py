"""Install the committed project from a wheel and from a git URL, each into an empty environment, and run two jobs.

python -m benchmarks.install
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[1].absolute()
UV = Path(sys.executable).with_name("uv")
SMALL = ["training.epochs=1", "training.steps_per_epoch=20", "evaluation.signals=256", "evaluation.noise_band=3"]
SIMULATED = {"IFOs": "H1,L1", "sqrtSX": "1e-23,1e-23", "startTime": 1238166018, "duration": 86400, "fmin": 49.9}
SIMULATED |= {"Band": 0.3, "SFTWindowType": "rectangular", "randSeed": 1, "outSFTdir": "."}
SIMULATED["injectionSources"] = "{Freq=50.03; Alpha=4; Delta=-0.9; h0=1e-24; cosi=0.6; refTime=1238166018}"


def run(*command: object) -> float:
    """The seconds that a command takes."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


if __name__ == "__main__":
    for key in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(key, None)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        run(UV, "build", "--quiet", "--wheel", "--out-dir", ".", ROOT)
        job = shutil.copy(ROOT / "jobs/train_allsky.py", ".")
        for name, source in {"wheel": next(Path().glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}.items():
            run(UV, "venv", "--quiet", "--python", sys.executable, name)
            installing = run(UV, "pip", "install", "--quiet", "--python", name, source)
            training = run(f"{name}/bin/python", job, "--set", *SMALL, "--out", f"{name}-run")
            assert Path(f"{name}-run/report.html").exists()
            out = f"{name}-search"
            run(f"{name}/bin/lalpulsar_Makefakedata_v5", *(f"--{key}={value}" for key, value in SIMULATED.items()))
            searching = run(f"{name}/bin/raysearch", "search", "--sfts", "*.sft", "--band", "50.02:50.04", "--out", out)
            assert abs(pd.read_parquet(f"{out}/candidates.parquet")["freq"][0] - 50.03) < 0.005
            print(f"{name}: installs in {installing:.0f} s, trains in {training:.0f} s, searches in {searching:.0f} s")
