"""A sweep on Ray Tune. Each trial is the Ray Train run of `raysearch train`, and ASHA stops weak ones."""

import contextlib
import functools
import itertools
import os
import time
import uuid
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import ray.tune
from ray import cloudpickle
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from raysearch.cluster import feeding, session, training, waiting
from raysearch.cluster.capacity import Capacity, TrainerLayout, places
from raysearch.training.loop import STOP_FILE
from raysearch.training.task import Task

if TYPE_CHECKING:
    from raysearch.runs.sweep.trials import Sweep, Trial


def tune(sweep: Sweep, layout_of: Callable[[Task], TrainerLayout]) -> None:
    """Run the sweep's trials, as many at a time as the running nodes hold."""
    if not (first := sweep.next_trial(layout_of)):
        return
    folder, name = sweep.folder, f".tune-{uuid.uuid4().hex[:8]}"  # Tune's own notes; trials' folders are the state
    proposals = _Proposals(sweep, first, layout_of)
    reminder = waiting.Reminder("to start a trial", proposals.layout.resources, proposals.layout.workers)
    with (
        feeding.block_store() as store,
        contextlib.closing(proposals),
        waiting.reminding(reminder, proposals.is_working),
        training.under_rays_control(),
    ):
        run_trial = functools.partial(_run_trial, store, session.worker_environment()["env_vars"])
        tuner = ray.tune.Tuner(
            # A trial only waits for its trainer. Were it to hold a CPU, the two could block each other.
            ray.tune.with_resources(lambda config: run_trial(config), {"cpu": 0, "memory": 2**20}),
            tune_config=ray.tune.TuneConfig(
                search_alg=proposals,
                scheduler=_Asha(sweep, first.task) if sweep.settings.early_stopping else None,
                num_samples=-1,
                max_concurrent_trials=sweep.settings.trials,
            ),
            run_config=ray.tune.RunConfig(
                name=name,
                storage_path=folder.path,
                storage_filesystem=folder.filesystem,
                failure_config=ray.tune.FailureConfig(max_failures=training.MAX_RESTARTS),  # of a trial's process
                verbose=0,
                progress_reporter=ray.tune.CLIReporter(),  # in a notebook, Tune's default clears the cell
            ),
        )
        try:
            tuner.fit()
        finally:
            folder.delete_folder(name)
    if not proposals.is_done:  # Tune answers Ctrl-C by ending its trials and returning
        raise KeyboardInterrupt


def _run_trial(store: Any, variables: dict[str, str], config: dict[str, Any]) -> None:
    os.environ.update(variables)  # before a user's network, inside the trial, can import TensorFlow
    trial, layout = cloudpickle.loads(bytes.fromhex(config["pickled"]))
    trial.attempt(lambda task, folder: training.fit(task, folder, layout, store, [TuneReportCallback()]))


class _Asha(ASHAScheduler):
    """Asks a weak trial's loop to end. Were Tune to kill the trial, its trainer's cores would stay reserved."""

    def __init__(self, sweep: Sweep, task: Task) -> None:
        """Trials are judged by the metric, and on the time scale, of `task`."""
        halfway = task.training.epochs // 2 + 1  # these networks start slowly
        metric, mode = str(task.monitor), "max" if task.maximise else "min"
        super().__init__("epoch", metric, mode, max_t=2**20, grace_period=halfway, reduction_factor=2)
        for trial in sweep.trials:  # those from before a resume keep their places on the rungs
            stand_in, history = SimpleNamespace(trial_id=trial.folder.name), trial.history
            self.on_trial_add(None, stand_in)
            for epoch, value in zip(history.get("epoch", ()), history.get(metric, ()), strict=True):
                super().on_trial_result(None, stand_in, {"epoch": epoch, metric: value})
        self._trials = sweep.folder / "trials"

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if super().on_trial_result(tune_controller, trial, result) == self.STOP:
            (self._trials / trial.config["name"]).write_bytes(STOP_FILE, b"")
        return self.CONTINUE


class _Proposals(Searcher):
    """Starts a trial when the running nodes have room for it, and asks the autoscaler for room for the rest.

    A trial that waited in Ray would hold several processes, and would have been proposed from fewer results.
    """

    def __init__(self, sweep: Sweep, first: Trial, layout_of: Callable[[Task], TrainerLayout]) -> None:
        super().__init__(first.task.monitor, "max" if first.task.maximise else "min")
        self._sweep, self._layout_of = sweep, layout_of
        self.layout = layout_of(first.task)  # the latest trial's, which stands for those to come
        self._upcoming = itertools.chain([first], iter(lambda: sweep.next_trial(layout_of), None))
        over = sum(trial.outcome["status"] not in ("unfinished", "rejected") for trial in sweep.trials)
        self._left, self._exhausted = sweep.settings.trials - over, False
        self._running: dict[str, Trial] = {}
        self._demand, self._next_look = waiting.Demand(), 0.0

    @property
    def is_done(self) -> bool:
        return self._exhausted and not self._running

    def is_working(self) -> bool:
        return any(training.is_placed(trial.folder) for trial in list(self._running.values()))

    def suggest(self, trial_id: str) -> Any:
        if self._running and not self._has_room():
            return None
        if not (trial := next(self._upcoming, None)):
            self._exhausted = True
            self._demand.close()
            return Searcher.FINISHED
        self._running[trial_id], self.layout = trial, self._layout_of(trial.task)
        self._left -= 1
        # Tune would sweep a trial's fields for things to tune, and copy them.
        return {"name": trial.folder.name, "pickled": cloudpickle.dumps((trial, self.layout)).hex()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if trial := self._running.pop(trial_id, None):
            training.release(trial.folder)
            self._sweep.close(trial)
            self._next_look = 0.0

    def save(self, checkpoint_path: str) -> None:
        """Nothing to save: the trials' folders are the state."""

    def __getstate__(self) -> dict[str, Any]:
        """Nor for Tune's copy of its own settings."""
        return {}

    def close(self) -> None:
        self._demand.close()
        for trial in self._running.values():
            training.release(trial.folder)

    def _has_room(self) -> bool:
        if time.monotonic() < self._next_look:  # Tune asks ten times a second
            return False
        capacity, layout = Capacity.now(), self.layout
        busy = len(self._running) * layout.workers
        if busy + layout.workers <= places(capacity.running, layout.cpus, layout.gpus):
            return True
        most = capacity.most(layout.cpus, layout.gpus)
        wanted = self._left if most is None else min(self._left, (most - busy) // layout.workers)
        self._demand.ask(layout.resources, wanted * layout.workers)
        self._next_look = time.monotonic() + waiting.POLL_SECONDS
        return False
