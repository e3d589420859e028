"""Draw the README's pictures: `python -m benchmarks.results_figure [RUN ...]`.

That of months comes from the tables of its page. That of the benchmark needs evaluated runs of the compact network.
"""

import itertools
import json
import re
import sys
from pathlib import Path

from raysearch.cw.catalogue import PUBLISHED, WEAVE_P_DET
from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.runs import trained

HERE = Path(__file__).parent


def benchmark(runs: list[str]) -> None:
    names = list(PUBLISHED)
    models = {
        "cascade": json.loads((HERE / "results/cascade.json").read_text()),
        "compact network": {result["case"]: result for result in (trained.evaluation(Folder(run)) for run in runs)},
    }
    figure, axes = report.figure(8, 3.6)
    axes.axhline(100 * WEAVE_P_DET, color="grey", linestyle="--", label="Weave (matched filter)")
    axes.plot([100 * PUBLISHED[name].p_det for name in names], "k*", markersize=10, label="Joshi & Prix 2024")
    for (label, results), nudge in zip(models.items(), (-0.08, 0.08), strict=True):
        measured = [name for name in names if name in results]
        value, low, high = ([100 * results[name][f"p_det{end}"] for name in measured] for end in ("", "_low", "_high"))
        places = [names.index(name) + nudge for name in measured]
        (points,) = axes.plot(places, value, "o", label=label)
        axes.vlines(places, low, high, color=points.get_color())
    axes.set_xticks(range(len(names)), names, rotation=35, horizontalalignment="right")
    axes.set(ylabel="p_det (%) at 1 % false\nalarms per 50 mHz", ylim=(0, 100))
    axes.legend(loc="lower right", ncols=2)
    (HERE.parent / "docs/images/results.png").write_bytes(report.png(figure, 110))


def table(page: str, column: str) -> list[dict[str, str]]:
    """The rows of the page's first table that has this column."""
    lines = itertools.dropwhile(lambda line: f"| {column} |" not in line, page.splitlines())
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(str.strip, lines)
    )
    return [dict(zip(head, row, strict=True)) for row in rows]


def numbers(cell: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", cell.replace(",", ""))]


def months() -> None:
    page = (HERE.parent / "docs/measurements/months.md").read_text()
    figure, axes = report.figure(8, 3.2)
    rows = {row["Row"]: row for row in reversed(table(page, "D90")) if row["Row"] != "`lines`"}  # the first of each
    for label, own in itertools.groupby(sorted(rows.values(), key=_searched), _searched):
        cost, depth, low, high = zip(
            *(numbers(row["Cost (forecast)"])[:1] + numbers(row["D90"]) for row in own), strict=True
        )
        (points,) = axes.plot(cost, depth, "o-", label=label)
        axes.vlines(cost, low, high, color=points.get_color())
    published = [numbers(row["Depth"])[0] for row in table(page, "Depth")]
    axes.axhspan(min(published), max(published), color="grey", alpha=0.2, label="published, in real noise")
    axes.set(xscale="log", xlim=(20, 2000), ylim=(0, None), xlabel="CPU-seconds for 50 mHz of the whole sky at 100 Hz")
    axes.set_ylabel("Depth D90 (1/√Hz)")
    axes.legend(loc="lower right", ncols=2)
    (HERE.parent / "docs/images/months.png").write_bytes(report.png(figure, 110))


def _searched(row: dict[str, str]) -> str:
    return f"{row['Data']}, f1dot {row['f1dot (Hz/s)']}"


if __name__ == "__main__":
    months()
    if sys.argv[1:]:
        benchmark(sys.argv[1:])
