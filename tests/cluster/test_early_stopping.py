from types import SimpleNamespace

from support import TINY

from raysearch.cluster.tuning import _Asha
from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.sweep.settings import resolve_sweep
from raysearch.runs.sweep.trials import METRIC, Sweep
from raysearch.training import loop


def test_asha_ends_a_weak_trial_through_its_loop_and_remembers_trials_from_before_a_resume(tmp_path):
    settings = resolve_sweep(TINY | {"space": {"learning_rate": [0.003, 0.004]}, "trials": 2})
    sweep = Sweep(settings, Folder(tmp_path))
    (first := sweep.next_trial(bool)).attempt(LocalEngine().train)
    sweep.close(first)

    resumed = Sweep(settings, Folder(tmp_path))
    scheduler, second = _Asha(resumed, first.task), resumed.next_trial(bool)
    tuned = SimpleNamespace(trial_id="second", config={"name": second.folder.name})
    scheduler.on_trial_add(None, tuned)

    def report(row):  # Tune must never be told to kill the trial
        assert scheduler.on_trial_result(None, tuned, row | {METRIC: -1}) == scheduler.CONTINUE

    source = second.task.source([recipe() for recipe in second.task.bank_blocks()])
    loop.train(second.task, second.folder, lambda asked: (source(*one) for one in asked), loop.Worker(report=report))
    resumed.close(second)
    assert [(each.outcome["status"], len(each.history["epoch"])) for each in resumed.trials] == [
        ("finished", 4),
        ("stopped", 3),
    ]
    assert resumed.next_trial(bool) is None
