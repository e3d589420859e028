"""Print what benchmarks/cascade.py measured as Markdown tables."""

import json

from cascade import RESULTS
from tabulate import tabulate

from raysearch.cw.catalogue import PUBLISHED

COUNTS = ("cpu_ms", "signals", "noise_windows", "training_cpu_s")


def p_det(row: dict) -> str:
    return "{:.1f} ({:.1f} to {:.1f})".format(*(100 * row[key] for key in ("p_det", "p_det_low", "p_det_high")))


def show(rows: list[list], *headers: str) -> None:
    print(tabulate(rows, headers, "github", disable_numparse=True), end="\n\n")


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    cases = {name: results[name] for name in PUBLISHED if name in results}
    show(
        [
            [name, f"{100 * PUBLISHED[name].p_det:.1f}", 90, p_det(row), *(round(row[key]) for key in COUNTS)]
            for name, row in cases.items()
        ],
        *("Case", "Paper %", "Weave %", "Cascade %", "CPU-ms a window", "Signals", "Noise windows", "Training CPU-s"),
    )
    show(
        [
            [name, *("{:.1e} / {:.1e}".format(*pair) if pair[1] > 0 else "fixed" for pair in row["errors"].values())]
            for name, row in cases.items()
        ],
        *("Case", "freq (Hz)", "f1dot (Hz/s)", "f2dot (Hz/s²)", "Sky (rad)", "Mismatch"),
    )
    curves = [row for row in results.values() if row["case"] in ("allsky-20", "allsky-1000") and not row["lal"]]
    curves.sort(key=lambda row: (len(row["case"]), row["effort"]))
    show(
        [[row["case"], f"{row['effort']:g}", p_det(row), round(row["cpu_ms"]), row["signals"]] for row in curves],
        *("Case", "Effort", "p_det %", "CPU-ms a window", "Signals"),
    )
    show(
        [[row["case"], p_det(results[row["case"]]), p_det(row)] for row in results.values() if row["lal"]],
        *("Case", "Direct model's signals, %", "LAL's signals, %"),
    )
