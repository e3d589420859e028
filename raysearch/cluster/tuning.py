"""A sweep on Ray Tune. Each trial is the Ray Train run of `raysearch train`, and ASHA stops weak ones."""

import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ray.tune
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from raysearch.cluster import training
from raysearch.cluster.capacity import Layout
from raysearch.cw import bank as banks
from raysearch.runs.sweep.search import METRIC, Search, Trial
from raysearch.training.loop import STOP_FILE
from raysearch.training.task import Task

_CACHED_BANK_BYTES = 4e9  # kept for later trials


def tune(search: Search, runs: int, layout_of: Callable[[Task], Layout]) -> None:
    """Run the search's trials, `runs` at a time."""
    folder, base = search.folder, search.settings.trial({})
    name = f".tune-{uuid.uuid4().hex[:8]}"  # Tune's own notes; resuming needs only the trials' folders
    with training.bank_store(int(_CACHED_BANK_BYTES // banks.bank_bytes(base.case, banks.BLOCK_SIZE))) as bank:

        def run_trial(config: dict[str, Any]) -> None:
            trial = Trial(folder / "trials" / config["name"], settings, config["choices"])
            trial.attempt(lambda task, place: training.fit(task, place, layout_of(task), bank, [TuneReportCallback()]))

        settings = search.settings
        tuner = ray.tune.Tuner(
            # A trial only waits for its trainer. Were it to hold a CPU, the two could block each other.
            ray.tune.with_resources(run_trial, {"cpu": 0, "memory": 2**20}),
            tune_config=ray.tune.TuneConfig(
                search_alg=_Proposals(search, layout_of),
                scheduler=_Asha(search, base.training.epochs) if settings.early_stopping else None,
                num_samples=-1,
                max_concurrent_trials=runs,
            ),
            run_config=ray.tune.RunConfig(
                name=name,
                storage_path=folder.path,
                storage_filesystem=folder.filesystem,
                failure_config=ray.tune.FailureConfig(max_failures=training.MAX_RESTARTS),  # of a trial's process
                verbose=0,
            ),
        )
        try:
            tuner.fit()
        finally:
            folder.delete_folder(name)


class _Asha(ASHAScheduler):
    """Asks a weak trial's loop to end. Were Tune to kill the trial, its trainer's cores would stay reserved."""

    def __init__(self, search: Search, epochs: int) -> None:
        halfway = epochs // 2 + 1  # these networks start slowly
        super().__init__(
            time_attr="epoch", metric=METRIC, mode="max", max_t=2**20, grace_period=halfway, reduction_factor=2
        )
        self._trials = search.folder / "trials"
        for trial in search.trials:  # those from before a resume keep their places on the rungs
            stand_in, history = SimpleNamespace(trial_id=trial.folder.name), trial.history
            self.on_trial_add(None, stand_in)
            for epoch, value in zip(history.get("epoch", ()), history.get(METRIC, ()), strict=True):
                super().on_trial_result(None, stand_in, {"epoch": epoch, METRIC: value})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if super().on_trial_result(tune_controller, trial, result) == self.STOP:
            (self._trials / trial.config["name"]).write_bytes(STOP_FILE, b"")
        return self.CONTINUE


class _Proposals(Searcher):
    def __init__(self, search: Search, check: Callable[[Task], Any]) -> None:
        super().__init__(METRIC, "max")
        self._search, self._check = search, check
        self._running: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> Any:
        if not (trial := self._search.next_trial(self._check)):
            return Searcher.FINISHED
        self._running[trial_id] = trial
        return {"name": trial.folder.name, "choices": trial.choices}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial := self._running.pop(trial_id, None):
            self._search.close(trial)

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the trials' folders are the state."""
