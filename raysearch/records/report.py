"""One self-contained HTML page of text, tables and figures. Users' text is always escaped."""

import base64
import collections
import html
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raysearch import layers
from raysearch.formats.folder import Folder
from raysearch.records.folder import RunFolder

REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[Any] = ()  # Matplotlib figures, or PNG files as bytes
    table: Mapping[str, Sequence[Any]] | None = None  # columns by heading


def write(folder: Folder, title: str, sections: Sequence[Section], *, pdf: bool = False) -> None:
    """With `pdf`, each Matplotlib figure also becomes a file, named after its section."""
    import jinja2

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    environment.filters |= {
        "image": lambda figure: base64.b64encode(figure if isinstance(figure, bytes) else png(figure)).decode(),
        "rows": lambda table: zip(*table.values(), strict=True),
        "cell": cell,
    }
    page = environment.get_template("report.html.jinja").render(title=title, sections=sections)
    drawn = [(section.title, each) for section in sections for each in section.figures] if pdf else []
    for name, each in _by_name(drawn).items():
        if not isinstance(each, bytes):
            each.set_layout_engine("none")  # the page's picture has laid it out, which takes as long as drawing
            each.savefig(stored := io.BytesIO(), format="pdf", dpi=200, metadata={"CreationDate": None})
            folder.write_bytes(f"{name}.pdf", stored.getbuffer())
    folder.write_bytes(REPORT_FILE, page.encode())


def pictures(folder: Folder) -> dict[str, bytes]:
    """The PNG files within a folder's report, by the names that `write` gives their PDF files."""
    page = folder.read_bytes(REPORT_FILE).decode() if folder.has(REPORT_FILE) else ""
    found = re.findall(r'<img alt="([^"]*)" src="data:image/png;base64,([^"]*)">', page)
    return _by_name([(html.unescape(title), base64.b64decode(data)) for title, data in found])


def _by_name(figures: Sequence[tuple[str, Any]]) -> dict[str, Any]:
    """Names such as "upper-limits" from sections' titles; a second figure of a section is "upper-limits-2"."""
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for title, each in figures:
        seen[stem := "-".join(re.findall(r"[a-z0-9_]+", title.lower())) or "figure"] += 1
        named[stem if seen[stem] == 1 else f"{stem}-{seen[stem]}"] = each
    return named


def settings_section(folder: Folder) -> Section:
    """The folder's settings and the versions that made it."""
    run = RunFolder.at(folder)
    values = layers.flatten(run.settings()) | layers.flatten(run.record()["versions"], "version.")
    return Section(
        "Settings", table={"Setting": list(values), "Value": [f"{value!s:.200}" for value in values.values()]}
    )


def text_table(columns: Mapping[str, Sequence[Any]]) -> str:
    """Columns by heading, for a terminal."""
    from tabulate import tabulate

    printable = {key: ["".join(filter(str.isprintable, cell(v))) for v in values] for key, values in columns.items()}
    return tabulate(printable, "keys", disable_numparse=True)


def figure(width: float = 6.4, height: float = 4, rows: int = 1, columns: int = 1, **options: Any) -> tuple[Any, Any]:
    """A figure and its axes, in inches, without pyplot's global state."""
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    made = Figure((width, height), layout="constrained")
    options.setdefault("subplot_kw", {"axes_class": Axes})  # GWpy's would replace it, and draw legends as bars
    axes = made.subplots(rows, columns, **options)
    for each in made.axes:
        each.grid(alpha=0.25)
    return made, axes


def png(figure: Any, dpi: int = 130) -> bytes:
    stored = io.BytesIO()
    figure.savefig(stored, format="png", dpi=dpi)
    return stored.getvalue()


def plain(text: str) -> str:
    """Users' text for a Matplotlib label, where dollar signs would start a formula."""
    return text.replace("$", r"\$").lstrip("_")


def cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def interval(values: Mapping[str, Any], key: str, *, percent: bool = False) -> str:
    """`key` with the ends of its interval, as in "67.0 (65.9 to 68.1)"."""
    if values.get(key) is None:
        return ""
    value, low, high = (values[key + end] * (100 if percent else 1) for end in ("", "_low", "_high"))
    return f"{value:.1f} ({low:.1f} to {high:.1f})"
