"""The steps of a scan, each against a plain computation or a known answer."""

import dataclasses

import burst_files
import numpy as np
import pandas as pd
import pytest
import scipy.signal
from burst_files import START

from raysearch.burst.scan import (
    coherence,
    coincidence,
    conditioning,
    fitting,
    grid,
    injections,
    outcome,
    populations,
    ranking,
    series,
)
from raysearch.burst.scan import significance as sig
from raysearch.burst.scan.injections import TRAINING
from raysearch.burst.scan.plan import make_plan
from raysearch.burst.scan.settings import ScanSettings
from raysearch.burst.scan.shard import ShardTables
from raysearch.formats import segments


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    plan = make_plan(ScanSettings(strain=burst_files.write(tmp_path_factory.mktemp("noise"), burst_files.noise(120))))
    return series.load(plan.strains, plan.shards[0].spans, np.array([[START + 50.0, START + 60]]))[0]


@pytest.fixture(scope="module")
def bank(data):
    return fitting.fit_bank(fitting.analytic_examples(0), data.smooth_gains[0] / data.smooth_gains.max(), 0)


@pytest.mark.parametrize(("rate", "highest"), [(1024, 440), (4096, 890), (5000, 890), (16384, 890)])
def test_whitening_recovers_the_white_series(rate, highest):
    white = np.random.default_rng(0).standard_normal(40 * rate)
    strain = burst_files.coloured("H1", white, rate)
    strain.samples[:] += 1e-18 * np.sin(2 * np.pi * 5.3 * np.arange(40 * rate) / rate)  # seismic noise
    whitened = conditioning.whiten(strain, np.zeros(40, bool)).samples
    spectra = [np.fft.rfft(each[2 * step : 38 * step]) for each, step in ((whitened, 2048), (white, rate))]
    found, expected = (each[36 * 21 : 36 * highest] for each in spectra)
    assert np.mean(np.abs(found) ** 2) / (36 * 2048) == pytest.approx(1, abs=0.03)
    assert np.vdot(found, expected).real / np.linalg.norm(found) / np.linalg.norm(expected) > 0.985


def test_gaps_edges_and_short_runs_are_skipped_and_a_glitch_leaves_the_spectrum_alone():
    strain = burst_files.noise(64)[0]
    strain.samples[20 * 2048 : 22 * 2048 + 1] = strain.samples[26 * 2048 : 30 * 2048] = np.nan
    clean = conditioning.whiten(strain, np.zeros(64, bool))
    assert (segments.true_runs(clean.usable) / 8).tolist() == [[1.5, 18.5], [32, 62]]
    assert np.abs(clean.samples).max() < 5
    strain.samples[45 * 2048] += 1e-17
    assert np.median(conditioning.whiten(strain, np.zeros(64, bool)).gain[60:1700] / clean.gain[60:1700]) > 0.98


def test_a_band_that_was_filtered_out_stays_empty():
    strain = burst_files.noise(40, rate=1024)[0]
    upsampled = type(strain)("H1", START, 4096, scipy.signal.resample(strain.samples, 40 * 4096))
    whitened = conditioning.whiten(upsampled, np.zeros(40, bool))
    assert whitened.samples[4096:-4096].var() == pytest.approx(490 / 1024, rel=0.05)


def test_the_kernels_find_what_plain_sums_find(bank, data):
    snippet = data.snippets(0, np.array([100]))
    found = bank.describe(bank.fit(snippet, 0))
    for family in fitting.FAMILIES:
        plain = -np.inf
        for group in (group for group in bank.groups if group.family == family):
            phases = np.exp(2j * np.pi * np.outer(grid.FREQUENCIES, np.arange(group.width)) / group.width)
            energy = np.abs((group.full_filters().conj() * snippet) @ phases) ** 2
            for length, gain, bias in zip(group.lengths, *(each.T for each in group.weights[1:]), strict=True):
                for centre in range(group.width // 2, round(0.625 * group.width) + 1):
                    summed = energy[:, centre - length // 2 :][:, :length].sum(axis=1)
                    plain = max(plain, np.max(gain * summed + bias))
        assert plain - 1e-3 <= found[family][0] < plain + 3  # templates are interpolated between samples


def test_blocks_and_snippets_agree_on_loud_bursts(bank, data):
    families = list(populations.MEASURED.values())
    pieces, injected = injections.inject(
        data, families, np.full(len(families), 40), np.random.default_rng(0), exact=np.array(True)
    )
    leads = coincidence.find_leads(bank, pieces, 30)
    assert set(leads.cell // 16) == set(range(len(injected)))
    assert np.all(np.abs(leads.cell_log_odds[leads.detector, leads.cell] / leads.model["log_odds"] - 0.9) < 0.3)


def test_slides_find_a_burst_in_just_the_slide_that_aligns_it(bank, data):
    times = np.arange(2048) / 2048 - 0.5
    pulse = np.exp(-((times / 0.004) ** 2)) * np.sin(2 * np.pi * 200 * times)
    samples, length = data.samples.copy(), data.samples.shape[1]
    # H1 leads the first, L1 the second, which wraps round the ring; the third ends in the vetoed time.
    for time, slide, snrs in ((10, 700, (14, 9)), (100, 1500, (9, 14)), (30, 1100, (14, 9))):
        for detector, first in enumerate((time * 2048, (time * 2048 + slide * 48 + 10) % length)):
            samples[detector, first : first + 2048] += snrs[detector] * pulse / np.linalg.norm(pulse)
    slid = type(data)(samples, data.gps, data.searched, data.vetoed, data.chunk, data.gains)
    leads = coincidence.find_leads(bank, slid, 40)
    pairs = coincidence.find_pairs(slid, leads, 1500, 0)
    found = set(zip(leads.detector[pairs.lead].tolist(), pairs.slide.tolist(), strict=True))
    assert {(0, 700), (1, 1500)} <= found
    assert not {slide for _, slide in found} & {0, 699, 701, 1100, 1499, 1501}
    assert (1, 700) not in found


def test_the_time_of_a_slide_is_the_time_that_both_detectors_are_live(data):
    times = coincidence.slide_times(data.live)
    live = data.live.repeat(grid.CELL)
    for index in (0, 17, 2000, len(times) - 1):
        shift = (coincidence.SMALLEST_SLIDE + index) * coincidence.SLIDE_STEP
        assert times[index] == pytest.approx(np.sum(live & np.roll(live, -shift)) / grid.RATE)


def pairs_of(*rows):
    table = pd.DataFrame(rows, columns=["slide", "gps_H1", "gps_L1", "statistic"])
    return table.assign(marginal=False, weight=1.0, hardware_injection=False)


def test_a_chain_of_pairs_is_one_trigger_in_each_slide():
    rows = (0, 10, 10, 3), (0, 10.2, 10.2, 8), (0, 10.9, 10.9, 7), (0, 30, 30, -2), (50, 10.1, 11.3, 1)
    assert sig.cluster(pairs_of(*rows))["statistic"].tolist() == [8, 1, -2]


def test_a_likely_signal_leaves_the_background_of_all_but_itself():
    slid = pairs_of((50, 100, 101.2, 35), (90, 97.9, 100, 20), (70, 500, 501.6, 12), (80, 700, 701.9, 5))
    triggers, background = sig.assess(pairs_of((0, 100, 100, 30), (0, 300, 300, 10)), slid, 1e4, 1e8)
    assert triggers["confident"].tolist() == [True, True]
    assert triggers["louder_in_slides"].tolist() == [1, 1]
    assert background.statistics.tolist() == [12, 5]
    triggers, background = sig.assess(pairs_of((0, 100, 100, 30), (0, 300, 300, 10)), slid, 1e4, 1e5)
    assert triggers["louder_in_slides"].tolist() == [1, 3]
    assert triggers["far_hz"].tolist() == [2e-5, 4e-5]


def test_a_marginal_pair_cannot_claim_a_rate_that_its_few_slides_cannot_show():
    slid = pairs_of(*((50, 10 * i, 10 * i + 1.2, i) for i in range(100)), (50, 2000, 2001.2, 500))
    slid.loc[100, ["marginal", "weight"]] = True, 20
    pairs = pairs_of((0, 3000, 3000, 600), (0, 4000, 4000, 95.5)).assign(marginal=[True, False])
    triggers, _ = sig.assess(pairs, slid, 1e4, 1e6)
    assert triggers["louder_in_slides"].tolist() == [4, 41]


def test_many_weak_signals_leave_the_background_together():
    """Each has a fifth of a false alarm above it, all from the slides of the others."""
    times = 100.0 * np.arange(1, 21)
    pairs = pairs_of(*((0, time, time, 20) for time in times))
    slid = pairs_of(*((50, time, time + 1.2, 25) for time in times), (60, 5000, 5001.4, 10))
    triggers, background = sig.assess(pairs, slid, 1e4, 1e6)
    assert triggers["louder_in_slides"].tolist() == 20 * [1]
    assert background.statistics.tolist() == [10]
    assert not sig.assess(pairs[:1], slid, 1e4, 1e6)[0]["excluded"].any()


def test_each_fold_learns_only_from_the_others_and_never_takes_a_trigger_for_noise(monkeypatch):
    monkeypatch.setattr(outcome.ranking, "features", lambda table: table["injection"].to_numpy())
    monkeypatch.setattr(outcome.ranking, "learned", lambda seen, table: table["injection"].isin(seen))
    pairs = pairs_of(*((50, 10 * i, 10 * i + 1.2, 0) for i in range(200)))
    pairs = pairs.assign(shard=np.arange(200) % 5, injection=np.arange(200), lead_frequency=40 + np.arange(200))
    weak = pairs_of((0, 70, 70, -5), (0, 91.2, 91.2, -5))
    times = pd.DataFrame({"shard": range(5), "live": 3600.0})
    injected = pairs[["shard", "injection"]].assign(family=TRAINING, snr=np.where(np.arange(200) < 10, 30, 12))
    tasks = list(outcome.ranking_tasks(ShardTables(times, weak, pairs, injected, pairs, None), 3, 0))
    uses = np.bincount(np.concatenate([task.signals for task in tasks]))
    assert np.flatnonzero(uses > 2).tolist() == list(range(10, 20))  # faint, and among the glitches
    assert [task.largest_correction for task in tasks] == pytest.approx([3 * 3**0.5, 3 * 3**0.5, 6])
    assert {row for task in tasks for row in task.background} == set(range(200)) - {7, 9}
    assert not outcome.cross_validated([{*task.signals, *task.background} for task in tasks], pairs).any()


def pairs_at_injections(bank, data, family, snr, count):
    pieces, injected = injections.inject(
        data,
        count * [populations.MEASURED[family]],
        np.full(count, snr),
        np.random.default_rng(0),
        exact=np.array(True),
    )
    leads = coincidence.find_leads(bank, pieces, 1.5)
    return injections.attribute(
        coherence.measure(bank, pieces, leads, coincidence.find_pairs(pieces, leads, 0, 0)), injected
    )


def test_loud_unpolarised_bursts_are_not_taken_for_two_glitches(bank, data):
    pairs = pairs_at_injections(bank, data, "WNB 250-350 Hz, 0.1 s", 80, 40)
    assert pairs["injection"][ranking.hand_made(pairs) > ranking.EVEN_ODDS].nunique() >= 35


def test_a_burst_that_one_detector_hardly_sees_is_still_a_trigger(bank, data):
    pairs = pairs_at_injections(bank, data, "sine-gaussian", 12, 100)
    assert np.sum(pairs["marginal"] & (pairs["lead_snr"] > 8)) >= 3


def test_a_network_cannot_bury_a_pair(bank, data, monkeypatch):
    monkeypatch.setattr(ranking.networks, "predict", lambda network, inputs, *_, **__: inputs[:, :1] - 40)
    pairs = pairs_at_injections(bank, data, "sine-gaussian", 10, 30)
    hand_made, learned = ranking.hand_made(pairs), ranking.learned(None, pairs)
    weak, loud = (hand_made > 0) & (hand_made < 21), hand_made > 25
    assert min(weak.sum(), loud.sum()) >= 2
    assert learned[weak] == pytest.approx(hand_made[weak] - 3, abs=0.01)
    assert learned[loud] == pytest.approx(18, abs=0.01)


def test_a_network_lifts_a_pair_freely_only_as_far_as_it_is_tested(bank, data, monkeypatch):
    pairs = pairs_at_injections(bank, data, "gaussian-pulse", 7, 20)
    pairs = pairs[ranking.hand_made(pairs) < 18]
    for output, expected in ((21, 21), (30, 26)):
        monkeypatch.setattr(ranking.networks, "predict", lambda _, x, *__, value=output, **___: value + 0 * x[:, :1])
        assert ranking.learned(None, pairs).max() == pytest.approx(expected, abs=0.01)


def test_a_loud_glitch_at_the_end_of_a_block_leads_nothing_at_its_start(bank, data):
    samples, since = data.samples.copy(), np.arange(data.samples.shape[1]) / grid.RATE - 21.45
    glitch = np.exp(-np.square(since / 0.02)) * np.sin(2 * np.pi * 35 * since)
    samples[0] += 1000 * glitch / np.linalg.norm(glitch)
    leads = coincidence.find_leads(bank, dataclasses.replace(data, samples=samples), 1.5)
    assert leads.cell_log_odds[0, 14 * 8] > 20
    assert leads.cell[leads.cell_log_odds[leads.detector, leads.cell] > 20].tolist() == [171]
