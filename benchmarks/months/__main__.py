"""The search of months of data: `python -m benchmarks.months --data FOLDER --work DIR {blind,cells,noise} ROW ...`.

FOLDER holds `segments/` with O3's times. Signals are kept in DIR, since LAL takes a second for each.
"""

import argparse
from pathlib import Path

from benchmarks.months import depth
from benchmarks.months.data import BAND, Data

METHODS = {"blind": depth.blind, "cells": depth.own_cells, "noise": depth.false_alarms}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--signals", type=int, default=200)
parser.add_argument("--band", type=float, nargs=2, default=BAND)
parser.add_argument("--seed", type=int, default=1, help="of the noise; the forecast was fitted with 0")
parser.add_argument("method", choices=METHODS)
parser.add_argument("rows", nargs="+", choices=depth.ROWS)
arguments = parser.parse_args()
arguments.work.mkdir(parents=True, exist_ok=True)
for name in arguments.rows:
    print(f"{name}, {arguments.method}:", flush=True)
    row = depth.ROWS[name]
    data = Data(arguments.data, arguments.work, row.kind, row.run, arguments.signals)
    METHODS[arguments.method](depth.Trial(row, data, tuple(arguments.band), arguments.seed))
