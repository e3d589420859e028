"""Draw the README's picture from the cascade's results and some evaluated runs of the compact network.

Usage: python -m benchmarks.results_figure RUN...
"""

import json
import sys
from pathlib import Path

from raysearch.cw.catalogue import PUBLISHED, WEAVE_P_DET
from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.runs import trained

HERE = Path(__file__).parent


def main() -> None:
    names = list(PUBLISHED)
    models = {
        "cascade": json.loads((HERE / "results/cascade.json").read_text()),
        "compact network": {
            result["case"]: result for result in (trained.evaluation(Folder(run)) for run in sys.argv[1:])
        },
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


if __name__ == "__main__":
    main()
