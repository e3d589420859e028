"""Draw the pictures of the results from the tables of their pages: `python -m benchmarks.results_figure`."""

import itertools
import re
from pathlib import Path

from raysearch.cw.catalogue import PUBLISHED, WEAVE_P_DET
from raysearch.records import report

DOCS = Path(__file__).parents[1] / "docs"
P_DET = "p_det (%) at 1 % false\nalarms per 50 mHz"


def benchmark() -> None:
    names = list(PUBLISHED)
    presets = [row for row in table("learning", "Examples") if row["With `--set`"] == "nothing"]
    models = {
        "cascade": {row["Case"]: row["Cascade %"] for row in table("benchmark", "Cascade %")},
        "compact network": {row["Case"].strip("`"): row["p_det %"] for row in table("benchmark", "CPU-s")},
        "large-kernel network": {row["Case"].strip("`"): row["p_det %"] for row in presets},
    }
    figure, axes = report.figure(8, 3.6)
    axes.axhline(100 * WEAVE_P_DET, color="grey", linestyle="--", label="Weave (matched filter)")
    axes.plot([100 * PUBLISHED[name].p_det for name in names], "k*", markersize=10, label="Joshi & Prix 2024")
    for (label, cells), nudge in zip(models.items(), (-0.12, 0, 0.12), strict=True):
        value, low, high = zip(*map(numbers, cells.values()), strict=True)
        places = [names.index(name) + nudge for name in cells]
        (points,) = axes.plot(places, value, "o", label=label)
        axes.vlines(places, low, high, color=points.get_color())
    axes.set_xticks(range(len(names)), names, rotation=35, horizontalalignment="right")
    axes.set(ylabel=P_DET, ylim=(0, 100))
    axes.legend(loc="lower right", ncols=3)
    (DOCS / "images/results.png").write_bytes(report.png(figure, 110))


def learning() -> None:
    rows = [row for row in table("learning", "Examples") if row["Case"] == "`allsky-20`"]
    examples, value, low, high = zip(*(numbers(row["Examples"] + " " + row["p_det %"]) for row in rows), strict=True)
    figure, axes = report.figure(6, 3)
    axes.axhline(100 * PUBLISHED["allsky-20"].p_det, color="k", linestyle="--", label="Joshi & Prix 2024")
    axes.plot(examples, value, "o-", label="the power form, a training each")
    axes.vlines(examples, low, high)
    axes.set(xscale="log", xlabel="Examples seen", ylabel=P_DET)
    axes.set_xticks(examples, [row["Examples"] for row in rows])
    axes.minorticks_off()
    axes.legend(loc="upper left")
    (DOCS / "images/learning.png").write_bytes(report.png(figure, 110))


def table(page: str, column: str) -> list[dict[str, str]]:
    """The rows of the page's first table that has this column."""
    text = re.sub(" +", " ", (DOCS / f"measurements/{page}.md").read_text())
    lines = itertools.dropwhile(lambda line: f"| {column} |" not in line, text.splitlines())
    head, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in itertools.takewhile(str.strip, lines)
    )
    return [dict(zip(head, row, strict=True)) for row in rows]


def numbers(cell: str) -> list[float]:
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", cell.replace(",", ""))]


def months() -> None:
    figure, axes = report.figure(8, 3.2)
    rows = {row["Row"]: row for row in reversed(table("months", "D90")) if row["Row"] != "`lines`"}  # the first of each
    for label, own in itertools.groupby(sorted(rows.values(), key=_searched), _searched):
        cost, depth, low, high = zip(
            *(numbers(row["Cost (forecast)"])[:1] + numbers(row["D90"]) for row in own), strict=True
        )
        (points,) = axes.plot(cost, depth, "o-", label=label)
        axes.vlines(cost, low, high, color=points.get_color())
    published = [numbers(row["Depth"])[0] for row in table("months", "Depth")]
    axes.axhspan(min(published), max(published), color="grey", alpha=0.2, label="published, in real noise")
    axes.set(xscale="log", xlim=(20, 2000), ylim=(0, None), xlabel="CPU-seconds for 50 mHz of the whole sky at 100 Hz")
    axes.set_ylabel("Depth D90 (1/√Hz)")
    axes.legend(loc="lower right", ncols=2)
    (DOCS / "images/months.png").write_bytes(report.png(figure, 110))


def _searched(row: dict[str, str]) -> str:
    return f"{row['Data']}, f1dot {row['f1dot (Hz/s)']}"


if __name__ == "__main__":
    benchmark()
    learning()
    months()
