"""Which shards are worked on without Ray. like_a_notebook.py hands work over to a real one."""

from types import SimpleNamespace

import pytest

from raysearch import parallel
from raysearch.cluster import on_demand, session
from raysearch.cluster.engine import RayEngine


@pytest.mark.parametrize(
    ("seconds", "here"),
    [
        ([0.1] * 100, 100),
        ([4, *[0.1] * 100], 101),  # the first compiles
        ([1] * 100, 2),
        ([10] * 3, 3),  # a second core would save less than the start costs
        ([10] * 4, 1),
        ([100] * 2, 2),  # a single shard gains nothing from more cores
    ],
)
def test_workers_start_once_enough_work_is_in_sight(seconds, here, monkeypatch):
    spent = []
    monkeypatch.setattr(on_demand, "time", SimpleNamespace(process_time=lambda: sum(spent), monotonic=lambda: 0))

    def work(place, index):
        spent.append(seconds[index])
        return place, index

    pool = on_demand.PoolOnDemand(lambda: "here", lambda: parallel.LocalPool(lambda: "there"))
    expected = [("here" if index < here else "there", index) for index in range(len(seconds))]
    assert list(pool.map(work, range(len(seconds)))) == expected
    assert list(pool.map(work, [0])) == [(expected[-1][0], 0)]


def test_ray_is_used_at_once_if_workers_or_a_cluster_are_named(monkeypatch):
    monkeypatch.setattr(session, "connect", lambda: pytest.fail("Ray was needed"))
    monkeypatch.setenv("PATH", "")  # as on a machine without a GPU
    with RayEngine() as engine, engine.pool(lambda: 10) as pool:
        assert list(pool.map(lambda state, shard: state + shard, range(3))) == [10, 11, 12]
    with pytest.raises(pytest.fail.Exception), RayEngine(workers=2).pool(int):
        pass
    monkeypatch.setenv("RAY_ADDRESS", "auto")
    with pytest.raises(pytest.fail.Exception), RayEngine().pool(int):
        pass
