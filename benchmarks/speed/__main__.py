"""Every feature's speed beside a peer or a bound, in one run: `make bench`, or name the parts to time.

python -m benchmarks.speed [--work DIR] [PART ...]
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from benchmarks.speed import generation, interfaces, models, ray_rates, scaling, weave
from benchmarks.speed.timing import HEADER
from raysearch.cluster.actors import limit_threads
from raysearch.models import networks

PARTS = {
    part.__name__: part
    for part in (
        *(generation.signals, generation.noise, models.large_kernel, models.compact, weave.cascade),
        *(ray_rates.batches, ray_rates.training, ray_rates.studies, ray_rates.search, ray_rates.first_step),
        *(scaling.tenfold, interfaces.interfaces),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, help="keeps the models and files that the parts share")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    os.environ.pop("RAY_ADDRESS", None)
    limit_threads(1)
    networks.import_keras()
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(work):
            for name in arguments.parts or PARTS:
                for row in PARTS[name]():
                    print(row, flush=True)


if __name__ == "__main__":
    main()
