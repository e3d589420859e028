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
                scheduler=_asha(search, base.training.epochs) if settings.early_stopping else None,
                num_samples=-1,
                max_concurrent_trials=runs,
            ),
            run_config=ray.tune.RunConfig(
                name=name, storage_path=folder.path, storage_filesystem=folder.filesystem, verbose=0
            ),
        )
        try:
            tuner.fit()
        finally:
            folder.delete_folder(name)


def _asha(search: Search, epochs: int) -> Any:
    """Rungs begin halfway, since these networks start slowly. Trials from before a resume keep their places."""
    scheduler = ASHAScheduler(
        time_attr="epoch", metric=METRIC, mode="max", max_t=2**20, grace_period=epochs // 2 + 1, reduction_factor=2
    )
    for trial in search.trials:
        stand_in, history = SimpleNamespace(trial_id=trial.folder.name), trial.history
        scheduler.on_trial_add(None, stand_in)
        for epoch, value in zip(history.get("epoch", ()), history.get(METRIC, ()), strict=True):
            scheduler.on_trial_result(None, stand_in, {"epoch": epoch, METRIC: value})
    return scheduler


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
            self._search.close(trial, "the trial's process died" if error else "")

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the trials' folders are the state."""
