"""What the jobs return: views of their folders, which `open_run` gives again at any time."""

import base64
import contextlib
import functools
import html
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from raysearch import layers
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import locations, report
from raysearch.records.folder import EVALUATION_FILE, RunFolder
from raysearch.training.loop import HISTORY_FILE

if TYPE_CHECKING:
    from pandas import DataFrame

    from raysearch.models.base import Detector


@dataclass(frozen=True)
class Picture:
    """A figure of a report. A notebook shows it."""

    png: bytes = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a PNG file."""
        Path(path).write_bytes(self.png)

    def _repr_png_(self) -> bytes:
        return self.png


class Result:
    """A job's folder. It prints as the command's summary, shows itself in a notebook, and serves as a path."""

    job: ClassVar[str]
    summary_file: ClassVar[str | None] = None
    last_file: ClassVar[str] = report.REPORT_FILE  # which the job writes as it ends

    def __init__(self, folder: Folder) -> None:
        self.folder = Folder(folder)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting of the job."""
        return RunFolder(self.folder).settings(self.job)

    @property
    def summary(self) -> dict[str, Any]:
        """The job's figures, as in its JSON file."""
        if not self.summary_file:
            return {}
        RunFolder(self.folder).check_own(self.summary_file)
        return self.folder.read_json(self.summary_file)

    @property
    def tables(self) -> dict[str, DataFrame]:
        """Every table that the job wrote, by its file's name."""
        written = filter(self.folder.has, RunFolder(self.folder).record()["files"])
        names = [name.removesuffix(".parquet") for name in written if name.endswith(".parquet")]
        return {name: self._table(name) for name in names}

    @property
    def figures(self) -> dict[str, Picture]:
        """The report's figures, by their sections' titles."""
        return {name: Picture(png) for name, png in report.pictures(self.folder).items()}

    def details(self) -> str:
        """The settings, the last epoch and the summary's numbers, as a table of text."""
        values = layers.flatten(self.settings)
        if self.folder.has(HISTORY_FILE):
            history = self.folder.read_table(HISTORY_FILE)
            values |= {f"last_epoch.{key}": column[-1].item() for key, column in history.items()}
        with contextlib.suppress(InputError):  # an unfinished job has none
            values |= {f"result.{k}": value for k, value in self.summary.items() if not isinstance(value, dict | list)}
        shown = [f"{value:.10g}" if isinstance(value, float) else f"{value!s:.100}" for value in values.values()]
        return report.text_table({"Key": list(values), "Value": shown})

    def _table(self, name: str) -> DataFrame:
        """The file's metadata, such as units and the reference time, become `attrs`."""
        RunFolder(self.folder).check_own(f"{name}.parquet")
        table = self.folder.read_arrow(f"{name}.parquet")
        frame = table.to_pandas()
        frame.attrs = {key.decode(): value.decode() for key, value in (table.schema.metadata or {}).items()}
        return frame

    @property
    def _can_be_described(self) -> bool:
        return self.folder.has(self.last_file)

    def _describe(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        if not self._can_be_described:
            return f"`raysearch {self.job}` has not finished in {self.folder.location}: repeat it to resume it."
        where = [f"Report: {self.folder.location}/{report.REPORT_FILE}"] if self.folder.has(report.REPORT_FILE) else []
        return "\n".join([self._describe(), *where])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.folder.location!r})"

    def __fspath__(self) -> str:
        return str(self.folder)

    def _repr_html_(self) -> str:
        """Built here, since the report in a stranger's folder could hold a script."""
        images = [base64.b64encode(picture.png).decode() for picture in self.figures.values()]
        tags = [f'<img style="max-width: 46rem; width: 100%" src="data:image/png;base64,{each}">' for each in images]
        return f"<pre>{html.escape(str(self))}</pre>{''.join(tags)}"


def _table(name: str, about: str) -> Any:
    return property(lambda result: result._table(name), doc=about)


class TrainingResult(Result):
    """A trained and evaluated continuous-wave model."""

    job, summary_file = "train", EVALUATION_FILE
    history: DataFrame = _table("history", "A row an epoch.")
    injections: DataFrame = _table("injections", "Each test signal's parameters and `statistic`.")

    @property
    def summary(self) -> dict[str, Any]:
        """`p_det` with `p_det_low` and `p_det_high`, `false_alarm`, `threshold`, and after a full evaluation `d90`."""
        from raysearch.runs import trained

        return trained.evaluation(self.folder)

    @functools.cached_property
    def model(self) -> Detector:
        """The trained model, as `load` gives it."""
        from raysearch.runs import trained

        return trained.load(self.folder)

    @property
    def _can_be_described(self) -> bool:
        return True  # by its epochs, if it is unfinished

    def _describe(self) -> str:
        from raysearch.runs import workflows

        return workflows.describe(self.folder)


class SkyMapResult(Result):
    """p_det over the sky."""

    job, summary_file = "skymap", "skymap.json"
    counts: DataFrame = _table("skymap", "`alpha`, `delta`, `injections` and `detected` at each position.")

    def _describe(self) -> str:
        from raysearch.runs import skymap

        return skymap.describe(self.folder)


class SweepResult(Result):
    """Trials, and the evaluation of the best."""

    job, summary_file = "sweep", EVALUATION_FILE
    trials: DataFrame = _table("trials", "A row a trial: its settings, `status` and validation `p_det`.")

    @property
    def best(self) -> TrainingResult:
        """The winner, with its evaluation on test signals."""
        return TrainingResult(self.folder / "best")

    def _describe(self) -> str:
        from raysearch.runs.sweep import workflow

        return workflow.describe(self.folder)


class ComparisonResult(Result):
    """Runs beside the paper and Weave."""

    job = "compare"
    table: DataFrame = _table("comparison", "A row a run.")

    def _describe(self) -> str:
        return report.text_table({key: column.tolist() for key, column in self.table.items()})


class SearchResult(Result):
    """A search for continuous waves."""

    job, summary_file = "search", "search.json"
    candidates: DataFrame = _table("candidates", "A row a source, loudest first.")
    sightings: DataFrame = _table("sightings", "Each candidate, stretch by stretch.")
    vetoed: DataFrame = _table("vetoed", "What was set aside, each with its `reason`.")
    upper_limits: DataFrame = _table("upper_limits", "The limit on `h0` in each band.")

    def _describe(self) -> str:
        from raysearch.runs.search import workflow

        return workflow.describe(self.folder)


@dataclass(frozen=True)
class SearchPlan:
    """What a search would reach and need: `forecasts` for its budget, for a tenth of it, and for ten times it."""

    forecasts: tuple[Any, ...]

    def __repr__(self) -> str:
        from raysearch.runs.search import summary

        table = summary.plan_table(sorted(self.forecasts, key=lambda each: each.budget))
        return f"{summary.plan_text(self.forecasts[0])}.\n{report.text_table(table)}"


class FollowUpResult(Result):
    """A candidate's parameters and checks."""

    job, summary_file = "follow-up", "follow-up.json"
    parameters: DataFrame = _table("parameters", "A row a parameter: `best`, `median`, and the 90 % interval.")
    samples: DataFrame = _table("samples", "Draws from the posterior.")
    two_f: DataFrame = _table("two_f", "2F against time.")
    without_doppler: DataFrame = _table("without_doppler", "2F with the Doppler shift turned off.")

    def _describe(self) -> str:
        from raysearch.runs import follow_up

        return follow_up.describe(self.folder)


class BurstStudyResult(Result):
    """The burst GAN and its detection networks, trained and tested."""

    job, summary_file = "burst train", EVALUATION_FILE

    def _describe(self) -> str:
        from raysearch.runs.burst import study

        return study.describe(self.folder)


class WaveformsResult(Result):
    """Waveforms from a burst GAN."""

    job, last_file = "burst generate", "waveforms.png"
    waveforms: DataFrame = _table("waveforms", "`group`, `class_vector`, `latent` and `waveform`.")

    @property
    def figures(self) -> dict[str, Picture]:
        """The gallery of waveforms."""
        return {"waveforms": Picture(self.folder.read_bytes("waveforms.png"))}

    def _describe(self) -> str:
        return f"{len(self.waveforms):,} waveforms: {self.folder.location}/waveforms.parquet and waveforms.png"


class ScanResult(Result):
    """A scan of strain for bursts."""

    job, summary_file = "burst scan", EVALUATION_FILE
    triggers: DataFrame = _table("triggers", "A row a trigger, loudest first, with its false-alarm rate.")
    vetoed: DataFrame = _table("vetoed", "Loud triggers that were vetoed or gated.")
    efficiency: DataFrame = _table("efficiency", "hrss and SNR at 50 and 90 % for each family of injections.")
    injections: DataFrame = _table("injections", "Each injection, and how it was ranked.")
    background: DataFrame = _table("background", "The false-alarm rate against the statistic, from time slides.")
    waveforms: DataFrame = _table("waveforms", "Each event's reconstructed, whitened waveform in H1 and L1.")

    def _describe(self) -> str:
        from raysearch.runs.burst import scan

        return scan.describe(self.folder)


def open_run(folder: locations.Place) -> Result:
    """The result of whichever job made `folder`. Nothing is imported or run because the folder names it."""
    located = locations.locate(folder)
    kinds: dict[str, Callable[[Folder], Result]] = {kind.job: kind for kind in Result.__subclasses__()}
    return kinds[RunFolder(located).job](located)
