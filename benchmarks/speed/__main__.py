"""Every feature's speed beside a peer or a bound, in one run: `make bench`, or name the parts to time.

python -m benchmarks.speed [--work DIR] [PART ...] [--jobs JOB ...] [--small]
"""

import argparse
import contextlib
import functools
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.speed import generation, interfaces, jobs, models, ray_rates, scaling, searches, weave
from benchmarks.speed.timing import HEADER
from raysearch.models import networks
from raysearch.threads import limit_threads

PARTS = {
    part.__name__: part
    for part in (
        *(generation.signals, generation.noise, generation.lines, models.large_kernel, models.compact),
        *(weave.cascade, models.editions),
        *(ray_rates.batches, ray_rates.training, ray_rates.studies, ray_rates.search, ray_rates.first_step),
        *(searches.pulsar, searches.reading, searches.burst_scan, scaling.tenfold, interfaces.interfaces),
    )
} | searches.PEERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, help="keeps the models and files that the parts share")
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--jobs", nargs="+", choices=jobs.JOBS, default=list(jobs.JOBS), help="for `interfaces`")
    parser.add_argument("--small", action="store_true", help="`interfaces` leaves out the large inputs")
    arguments = parser.parse_args()
    sizes = ["small"] if arguments.small else ["small", "large"]
    parts = PARTS | {"interfaces": functools.partial(interfaces.interfaces, arguments.jobs, sizes)}
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    os.environ.pop("RAY_ADDRESS", None)
    limit_threads(1)
    networks.import_keras()
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        (work := arguments.work or Path(scratch)).mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(work):
            failed = [name for name in arguments.parts or PARTS if not _print_rows(name, parts[name])]
    if failed:
        sys.exit(f"These parts failed: {' '.join(failed)}")


def _print_rows(name: str, part: Callable[[], Iterable[object]]) -> bool:
    """Whether the part ended well. The hour that the others take should not be lost with it."""
    started = time.monotonic()
    try:
        for row in part():
            print(row, flush=True)
    except Exception, SystemExit:
        traceback.print_exc()
        return False
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


if __name__ == "__main__":
    main()
