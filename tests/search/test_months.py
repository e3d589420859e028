"""The plan, and whole searches of weeks of LAL's SFTs."""

import contextlib
import re
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sft_files import START

from raysearch import parallel, streams
from raysearch.cli.main import main
from raysearch.cw import fstatistic
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.runs.engine import LocalEngine
from raysearch.runs.search import workflow
from raysearch.search.semicoherent import planner, wandering
from raysearch.search.semicoherent.planner import Planner
from raysearch.search.semicoherent.space import Space

WEEKS = [
    np.concatenate([np.arange(0, 20 * DAY, 1800), np.arange(26 * DAY + shift, 40 * DAY, 1800)]) for shift in (0, 900)
]


def significant(out):
    return pd.DataFrame(out.read_table("candidates.parquet")).query("p_value < 0.01")


def test_weeks_of_data_give_sources_that_no_12_days_show_though_they_cross_a_line(files):
    signals = [files.signal(h0=1.3e-25, cosi=0.5), files.signal(freq=50.0303, h0=5e-25, alpha=4.1, f1dot=-1e-11)]
    files.make(*signals, times=WEEKS, fmin=49.93, Band=0.2)
    unspoiled = files.header().load(files.header().bins)
    out = files.add_line(50.031, 1e-24).command("--band", "50.025:50.035", "--budget", "20 s")
    loud, weak = (row for _, row in significant(out).iterrows())
    assert abs(weak.freq - 50.03) < weak.freq_error < 1e-4
    assert abs(loud.freq - 50.0303) < loud.freq_error < 1e-4
    assert weak.track_low < 50.031 < weak.track_high
    assert (weak.stretch_start, weak.stretch_end) == pytest.approx((START, START + 40 * DAY), abs=1800)
    assert loud.h0 == pytest.approx(5e-25, rel=0.2, abs=0)
    assert "a line in H1" in out.read_table("vetoed.parquet")["reason"][0]
    files.edit(lambda *_: unspoiled)
    assert 80 < files.lals_two_f(weak) < 200
    assert [weak.two_f_search, loud.two_f_search] == pytest.approx(
        [files.lals_two_f(each) for each in (weak, loud)], rel=0.15
    )


def test_jax_finds_a_source_that_lal_confirms_or_says_that_it_is_missing(files, monkeypatch):
    files.make(files.signal(h0=1.5e-25, cosi=0.5), duration=31 * 86400, fmin=49.96, Band=0.14)
    settings = {"band": "50.0295:50.031", "effort": 0.1, "injections": 0, "noise_windows": 200}
    found = pd.DataFrame(files.search(backend="jax", **settings).candidates).iloc[0]
    assert found.freq == pytest.approx(50.03, abs=3e-5)
    assert found.two_f_search == pytest.approx(files.lals_two_f(found), rel=0.05)
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(InputError, match="needs JAX"):
        files.job(backend="jax", **settings)


def test_a_search_too_wide_for_a_worker_is_split_and_finds_each_source_once(files, monkeypatch):
    """There is room for 13 mHz, and Doppler shifts take 19. The louder source has side peaks in the other slabs."""
    monkeypatch.setattr(planner, "MOST_BYTES", 5.2e6)
    signals = [files.signal(h0=8e-25), files.signal(freq=50.0305, h0=2e-25, alpha=1.0, delta=0.2)]
    files.make(*signals, duration=31 * 86400, fmin=49.96, Band=0.14)
    settings = {"band": "50.0295:50.031", "effort": 0.25}
    assert len(files.job(**settings).plan.regions) > 4
    found = pd.DataFrame(files.search(**settings).candidates).query("p_value < 0.01")
    assert found.freq.tolist() == pytest.approx([50.03, 50.0305], abs=3e-5)
    assert found.two_f_search.tolist() == pytest.approx(
        [files.lals_two_f(row) for _, row in found.iterrows()], rel=0.05
    )


def test_a_binary_is_found_in_long_sfts_and_lal_confirms_it(files):
    orbit = {"orbitasini": 1.5, "orbitPeriod": 68023.92, "orbitTp": START + 200_000, "orbitArgp": 0, "orbitEcc": 0}
    files.make(files.signal(h0=5e-25, f1dot=0, **orbit), duration=4 * 86400, fmin=49.9, Band=0.25)
    ranges = ["--asini", "1.44:1.6", "--period", "68023.92", "--t-asc", f"{START + 199_900}:{START + 200_300}"]
    out = files.command("--sky", "4.0", "-0.9", "--band", "50.02:50.04", *ranges)
    (found,) = significant(out).to_dict("records")
    assert (found["freq"], found["period"]) == pytest.approx((50.03, 68023.92), abs=1e-6)
    assert found["asini"] == pytest.approx(1.5, abs=1e-3)
    assert found["t_asc"] == pytest.approx(START + 200_000, abs=10)
    assert found["two_f_search"] > 150
    assert out.read_json("search.json")["ranges"]["asini"] == [1.44, 1.6]


def test_a_band_far_narrower_than_a_tile_has_p_values(files):
    files.make(files.signal(), duration=5 * 86400)
    out = files.command("--band", "50.0299999:50.0300001", "--set", "effort=0.2")
    assert significant(out).freq.tolist() == pytest.approx([50.03], abs=1e-4)


def test_a_wandering_spin_keeps_its_power_along_the_best_path():
    edges, times = np.array([0, 1, 2, 4, 5, 6.0]) * DAY, np.arange(0, 6 * DAY, 600.0) + 300
    offsets, live = np.array([1, 2, 1.5, -0.5, 0]) / DAY, times // DAY != 3
    noise = streams.generator(0, "wandering").normal(size=(len(times), 2, 2)).view(complex)[..., 0] / np.sqrt(2)
    parts = (noise + [1, 0] * fstatistic.phasor(wandering.cycles(offsets, edges, times))[:, None]) * live[:, None]
    antenna = np.tile(144 * np.eye(2), (1, 5, 1, 1))
    found, amplitudes = wandering.best_paths(parts[None, None], times, antenna, edges, DAY)
    np.testing.assert_allclose(found[0], offsets, atol=1e-12)
    assert fstatistic.two_f(amplitudes[:, 0], antenna).sum() == pytest.approx(5 * 292, rel=0.15)


def test_any_number_of_workers_gives_the_same_table(files, tmp_path):
    """Each of three workers sees other shards, and so reads and subtracts at other moments."""

    def pool(setup, gpu):
        workers = [setup() for _ in range(3)]

        def in_turns(function, shards):
            return (function(workers[(2 * number + 1) % 3], shard) for number, shard in enumerate(shards))

        return contextlib.nullcontext(SimpleNamespace(map=in_turns))

    job = files.make(files.signal(h0=3e-24)).job(band="50.02:50.06", band_width=0.02, noise_windows=200, injections=0)
    alone, shared = (
        workflow.run(job, engine, parallel.Shards(Folder(tmp_path / name), "")).sightings.as_table()
        for name, engine in (("one", LocalEngine()), ("three", SimpleNamespace(pool=pool)))
    )
    np.testing.assert_equal(alone, shared)
    assert alone["statistic"][0] > 1000


def test_a_dry_run_writes_nothing_and_a_small_budget_is_refused_with_the_least(files, tmp_path, capsys):
    files.make(times=WEEKS, fmin=49.98, Band=0.1)
    command = ["search", "--sfts", files.pattern, "--band", "50:50.05", "--out", str(tmp_path / "out")]
    assert main([*command, "--budget", "1 s"]) == 2
    least = int(re.search(r"the least is (\d+) s", capsys.readouterr().err)[1])
    assert main([*command, "--budget", f"{least} s", "--dry-run"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    depths = [float(row[2]) for row in rows]
    assert depths[0] <= depths[1] < depths[2]
    assert float(rows[2][3]) == pytest.approx(1e-23 / depths[2], rel=0.03, abs=0)
    assert not (tmp_path / "out").exists()


def test_a_plan_covers_the_band_once_within_its_budget_and_spends_no_more_than_helps():
    case = Case(start=START, span=40 * DAY, freq=(300, 400), depth=1, f1dot=(-1e-9, 0))
    weighed = Planner(Space(case), case.freq, 1.0, None, None, None)
    plans = [weighed.plan(budget) for budget in (1e4, 1e5, 1e14)]
    assert 0.7e4 < plans[0].seconds <= 1e4 < plans[1].seconds <= 1e5 < plans[2].seconds < 1e11
    assert plans[0].depth < plans[1].depth < plans[2].depth
    for plan in plans:
        assert plan.memory < 2e9
        shares = [np.ptp(region.band) * len(region.cells) / region.design.grid.count for region in plan.regions]
        assert sum(shares) == pytest.approx(100)
    lowest, highest = (plans[1].regions[end] for end in (0, -1))
    per_hertz = [each.tiles * each.option.tile_seconds / np.ptp(each.band) for each in (lowest, highest)]
    assert 1 / 3 < per_hertz[0] / per_hertz[1] < 3  # designs come in steps

    orbit = {"sky": (1, 0), "asini": (1, 2), "period": (60000, 70000), "f1dot": (0, 0)}
    with pytest.raises(InputError, match="search it in parts"):
        Planner(Space(case.replace(**orbit)), case.freq, 1.0, None, None, None)
