"""Remnants and binaries: `python -m benchmarks.directed --data FOLDER --work DIR STUDY ...`.

FOLDER holds `segments/` with O3's times. LAL's signals are kept in DIR.
"""

import argparse
import functools
from pathlib import Path

from benchmarks.directed import studies

STUDIES = {
    "casa": studies.cas_a,
    "scox1": studies.sco_x1,
    "casa-quick": functools.partial(studies.cas_a, share=1 / 8),
    "scox1-quick": functools.partial(studies.sco_x1, share=1 / 8),
    "wandering": studies.wandering,
    "noise": studies.false_alarms,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("studies", nargs="+", choices=STUDIES)
arguments = parser.parse_args()
arguments.work.mkdir(parents=True, exist_ok=True)
for name in arguments.studies:
    STUDIES[name](arguments.data, arguments.work)
