"""Rewrite the cascade's tables in a Markdown page from what benchmarks/cascade.py measured.

python -m benchmarks.cascade_tables [docs/measurements/benchmark.md]
"""

import json
import re
import sys
from pathlib import Path

from tabulate import tabulate

from raysearch.cw.catalogue import PUBLISHED

RESULTS = Path(__file__).parent / "results" / "cascade.json"
PAGE = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs/measurements/benchmark.md"
COUNTS = ("cpu_ms", "signals", "noise_windows", "training_cpu_s")


def p_det(row: dict) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * row[key] for key in ("p_det", "p_det_low", "p_det_high")))


def rewrite(name: str, rows: list[list], *headers: str) -> None:
    """Replace what lies between the page's two marks of that name."""
    mark = f"<!-- cascade {name} -->"
    table = tabulate(rows, headers, "github", disable_numparse=True)
    text, found = re.subn(f"{mark}.*{mark}", f"{mark}\n\n{table}\n\n{mark}", PAGE.read_text(), flags=re.DOTALL)
    if not found:
        sys.exit(f"{PAGE} has no pair of {mark}")
    PAGE.write_text(text)


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    cases = {name: results[name] for name in PUBLISHED if name in results}
    rewrite(
        "sensitivity",
        [
            [name, f"{100 * PUBLISHED[name].p_det:.1f}", 90, p_det(row), f"{100 * row['lost']:.1f}"]
            + [round(row[key]) for key in COUNTS]
            for name, row in cases.items()
        ],
        *("Case", "Paper %", "Weave %", "Cascade %", "Lost %", "CPU-ms a window", "Signals", "Noise windows"),
        "Training CPU-s",
    )
    rewrite(
        "errors",
        [
            [name, *("{:.1e} / {:.1e}".format(*pair) if pair[1] > 0 else "fixed" for pair in row["errors"].values())]
            for name, row in cases.items()
        ],
        *("Case", "freq (Hz)", "f1dot (Hz/s)", "f2dot (Hz/s²)", "Sky (rad)", "Mismatch"),
    )
    curves = [row for row in results.values() if row["case"] in ("allsky-20", "allsky-1000") and not row["lal"]]
    curves.sort(key=lambda row: (len(row["case"]), row["effort"]))
    rewrite(
        "effort",
        [[row["case"], f"{row['effort']:g}", p_det(row), round(row["cpu_ms"]), row["signals"]] for row in curves],
        *("Case", "Effort", "p_det %", "CPU-ms a window", "Signals"),
    )
    rewrite(
        "lal",
        [[row["case"], p_det(results[row["case"]]), p_det(row)] for row in results.values() if row["lal"]],
        *("Case", "Direct model's signals, %", "LAL's signals, %"),
    )
