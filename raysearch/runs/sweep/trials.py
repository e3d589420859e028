"""Which trial comes next. Optuna proposes; the trials' folders are the only state, so a sweep resumes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from raysearch import errors, streams
from raysearch.errors import InputError
from raysearch.formats.folder import Folder, Table
from raysearch.models.networks import MODEL_FILE
from raysearch.records import claims
from raysearch.records.folder import RunFolder
from raysearch.runs import workflows
from raysearch.runs.sweep.settings import Point, Range, SweepSettings
from raysearch.runs.window_task import WindowTask
from raysearch.training.loop import HISTORY_FILE, STOP_FILE
from raysearch.training.task import Task

log = logging.getLogger(__name__)

METRIC = "val_p_det"
TRAINED = ("finished", "stopped")
_FAILURE_FILE = ".failure.json"
_PROPOSALS = 500  # without a new, possible point before the space counts as exhausted


@dataclass(frozen=True)
class Trial:
    """A run folder with point.json and, once it is over, outcome.json."""

    folder: Folder
    sweep: SweepSettings
    choices: dict[str, Any]  # Optuna's: an index into each list, a value from each range

    @property
    def point(self) -> Point:
        axes = self.sweep.space
        return {
            key: axis[self.choices[key]] if isinstance(axis, list) else self.choices[key] for key, axis in axes.items()
        }

    @property
    def task(self) -> WindowTask:
        return WindowTask(self.sweep.trial(self.point))

    @property
    def outcome(self) -> dict[str, str]:
        """`status` is finished, stopped, failed, rejected or unfinished; `cause` explains a failure."""
        unfinished = {"status": "unfinished"}
        outcome = self.folder.read_json("outcome.json") if self.folder.has("outcome.json") else unfinished
        lost = outcome["status"] in TRAINED and not self.folder.has(MODEL_FILE)
        return unfinished if lost else outcome

    def end(self, status: str, cause: str = "") -> None:
        self.folder.write_json("outcome.json", {"status": status, "cause": cause})

    @property
    def history(self) -> Table:
        return self.folder.read_table(HISTORY_FILE) if self.folder.has(HISTORY_FILE) else {}

    @property
    def best(self) -> dict[str, Any]:
        """The row of its best epoch."""
        history = self.history
        return {key: column[history["best"]][0].item() for key, column in history.items()}

    def begin(self) -> None:
        """Record its settings, or check that its folder holds this trial and has not been changed."""
        claims.begin(self.folder, workflows.training_claim(self.task.settings))

    def attempt(self, train: Callable[[Task, Folder], None]) -> None:
        """Train, noting a failure instead of raising it. It counts only once the driver closes the trial."""
        try:
            with errors.interruptible():
                RunFolder(self.folder).for_job("train").train(self.task, train)
        except Exception as error:
            self.folder.write_json(_FAILURE_FILE, str(error) or type(error).__name__)


class Sweep:
    def __init__(self, settings: SweepSettings, folder: Folder) -> None:
        self.settings, self.folder = settings, folder
        stored = [folder / "trials" / name for name in (folder / "trials").names()]
        self.trials = [
            Trial(place, settings, place.read_json("point.json")) for place in stored if place.has("point.json")
        ]
        for trial in self.trials:
            if trial.outcome["status"] != "rejected":
                trial.begin()
        self._resumed = [trial for trial in self.trials if trial.outcome["status"] == "unfinished"]
        self._distributions = {key: _distribution(axis) for key, axis in settings.space.items()}
        self._seed = settings.trial({}).seed
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    def next_trial(self, check: Callable[[Task], Any]) -> Trial | None:
        """An interrupted trial or a new one. Points that `check` or the settings refuse are recorded and skipped."""
        if self._resumed:
            return self._start(self._resumed.pop(0))
        if sum(trial.outcome["status"] != "rejected" for trial in self.trials) >= self.settings.trials:
            return None
        for attempt in range(_PROPOSALS):
            trial = Trial(self.folder / "trials" / f"{len(self.trials):04}", self.settings, self._propose(attempt))
            if any(trial.point == other.point for other in self.trials):
                continue
            try:
                check(trial.task)
                workflows.training_claim(trial.task.settings)
            except InputError as error:
                trial.end("rejected", str(error))
                log.info("Trial %s rejected: %s", trial.folder.name, error)
            trial.folder.write_json("point.json", trial.choices)
            self.trials.append(trial)
            if trial.outcome["status"] != "rejected":
                return self._start(trial)
        return None

    @property
    def is_over(self) -> bool:
        return not self._resumed and self.folder.has("best.yaml")

    def close(self, trial: Trial) -> None:
        """Record how a trial ended."""
        place = trial.folder
        if place.has(MODEL_FILE):
            trial.end("stopped" if place.has(STOP_FILE) else "finished")
        else:
            trial.end("failed", place.read_json(_FAILURE_FILE) if place.has(_FAILURE_FILE) else "its process died")
        detail = trial.outcome["cause"] or f"validation p_det {trial.best[METRIC]:.1%}"
        log.info("Trial %s %s: %s", trial.folder.name, trial.outcome["status"], detail)

    def _start(self, trial: Trial) -> Trial:
        trial.begin()
        log.info("Trial %s starts: %s", trial.folder.name, ", ".join(f"{k}={v}" for k, v in trial.point.items()))
        return trial

    def _propose(self, attempt: int) -> dict[str, Any]:
        """First a design that tries every listed value, then Optuna's TPE; at random if those repeat a point."""
        index, seed = (
            len(self.trials),
            int(streams.generator(self._seed, "sweep", len(self.trials), attempt).integers(2**31)),
        )
        lists = {key: len(axis) for key, axis in self.settings.space.items() if isinstance(axis, list)}
        sampler = (
            optuna.samplers.RandomSampler(seed)
            if attempt
            else optuna.samplers.TPESampler(n_startup_trials=3, seed=seed)
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        if not attempt and index < max(lists.values(), default=0):
            orders = {key: streams.generator(self._seed, f"sweep/{key}").permutation(n) for key, n in lists.items()}
            study.enqueue_trial({key: int(np.take(order, index, mode="wrap")) for key, order in orders.items()})
        for trial in () if attempt else self.trials:
            if trial.outcome["status"] in TRAINED:
                known = {"params": trial.choices, "distributions": self._distributions, "value": trial.best[METRIC]}
                study.add_trial(optuna.trial.create_trial(**known))
        return study.ask(self._distributions).params


def _distribution(axis: list[Any] | Range) -> Any:
    if isinstance(axis, list):
        return optuna.distributions.CategoricalDistribution(range(len(axis)))
    if isinstance(axis.low, int) and isinstance(axis.high, int):
        return optuna.distributions.IntDistribution(axis.low, axis.high, axis.log)
    return optuna.distributions.FloatDistribution(axis.low, axis.high, axis.log)
