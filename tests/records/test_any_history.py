"""Whatever has happened to a folder, a job in it is refused or gives what it would give in an empty one."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUICK, linear_network

import raysearch
from raysearch import parallel
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import claims
from raysearch.records.folder import RunFolder
from raysearch.schema import Settings


class SumSettings(Settings):
    scale: int


def scaled(state, shard):
    return {"value": state * np.array(shard)}


def summed(folder, scale, data, shard_size):
    """The least job that has settings, an input, shards and a result that is used again."""
    claim = claims.Claim("sum", SumSettings(scale=scale), {"data": data})
    with claims.hold(RunFolder(folder, tracked=False), claim) as out:
        if not out.is_current("sum.json"):
            pool, shards = parallel.LocalPool(lambda: scale + 10 * data), parallel.ranges(8, shard_size)
            tables = parallel.stored_map(pool, scaled, shards, out.shards)
            out.write_json("sum.json", np.concatenate([table["value"] for table in tables]))
        return out.read_json("sum.json")


@contextlib.contextmanager
def interrupted_at_write(number):
    """Ctrl-C just before that write, if there are so many."""
    write, count = Folder.write_bytes, iter(range(10**6))

    def counted(folder, name, content):
        if next(count) == number:
            raise KeyboardInterrupt
        write(folder, name, content)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(Folder, "write_bytes", counted)
        yield


def tamper(folder, action, which, users_files):
    """One thing that a user does to a folder. `users_files` notes what is then theirs."""
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    if action == "add":
        folder.mkdir(exist_ok=True)
        target = folder / ["notes.yaml", "sum.json", "report.html", "model.keras", "skymap.png"][which % 5]
    elif not files:
        return
    else:
        target = files[which % len(files)]
    if action == "delete":
        target.unlink()
    elif action == "delete the top":
        for path in folder.glob("[!.]*.*"):
            path.unlink()
    elif action == "swap":
        shutil.copy(*([other, target] if (other := files[(which + 1) % len(files)]) != target else [__file__, target]))
    elif action == "truncate":
        target.write_bytes(target.read_bytes()[: target.stat().st_size // 2])
    else:
        target.write_bytes(b"mine %d" % which)
    for path in [path for path in users_files if path == target or not path.exists()]:
        del users_files[path]
    if action in ("add", "edit") and target.parent == folder and target.name != "checkpoint.npz":
        users_files[target] = target.read_bytes()


ACTIONS = ["add", "edit", "delete", "delete the top", "swap", "truncate"]
requests = st.tuples(st.sampled_from([1, 1, 2]), st.sampled_from([1, 1, 2]), st.sampled_from([2, 4]))
events = st.one_of(
    st.tuples(st.just("run"), requests, st.none() | st.integers(0, 8)),
    st.tuples(st.just("tamper"), st.sampled_from(ACTIONS), st.integers(0, 20)),
)


@settings(max_examples=150)
@given(st.lists(events, min_size=3, max_size=12))
def test_any_history_of_the_least_job(history):
    with tempfile.TemporaryDirectory() as scratch:
        folder, users_files, accepted = Path(scratch, "out"), {}, set()
        for kind, what, number in history:
            if kind == "tamper":
                tamper(folder, what, number, users_files)
                accepted.add("tampered")
                continue
            try:
                with interrupted_at_write(number):
                    assert summed(folder, *what) == [(what[0] + 10 * what[1]) * item for item in range(8)]
                accepted.add(what[:2])
            except InputError:
                assert accepted - {what[:2]}, "refused without a cause"
            assert {path: path.read_bytes() for path in users_files} == users_files


@pytest.mark.slow
def test_random_histories_of_real_jobs(tmp_path):
    def train(out, seed):
        return raysearch.train(model=linear_network, seed=seed, out=out, **QUICK).summary

    def evaluate(out, _):
        return raysearch.evaluate(out, engine="local", tracking=False).summary

    fresh = [train(tmp_path / f"fresh-{seed}", seed) for seed in (0, 1)]
    assert fresh[0] != fresh[1]
    rng, outcomes = np.random.default_rng(0), []
    for number in range(6):
        folder, users_files = tmp_path / str(number), {}
        with interrupted_at_write(rng.integers(4, 30)):
            train(folder, 0)
        for _ in range(3):
            tamper(folder, rng.choice(ACTIONS), rng.integers(99), users_files)
            job, seed = [(train, 0), (train, 0), (train, 1), (evaluate, None)][rng.integers(4)]
            try:
                result = job(folder, seed)
                assert result == fresh[raysearch.open_run(folder).settings["seed"] if seed is None else seed]
                outcomes.append("result")
            except InputError:
                outcomes.append("refusal")
            assert {path: path.read_bytes() for path in users_files} == users_files
    assert set(outcomes) == {"result", "refusal"}
