"""The semi-coherent core, in simulated noise: each kernel against its plain form, and the stages against theory."""

import dataclasses
import math

import numpy as np
import pytest

from raysearch import streams
from raysearch.cw import fstatistic, geometry, source
from raysearch.cw.case import Case
from raysearch.models import banks
from raysearch.search.semicoherent import band, kernels
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.cells import CellSearch
from raysearch.search.semicoherent.design import CellDesign
from raysearch.search.semicoherent.ladder import Ladder
from raysearch.search.semicoherent.on_device import DeviceSearch
from raysearch.search.semicoherent.slabs import fitting
from raysearch.search.semicoherent.space import Grid, Space
from raysearch.search.semicoherent.spectra import BlockSpectra

DAY, BLOCK, FREQ = 86400, 2700.0, 60.0
ORBIT = {"sky": (4.3, -0.3), "asini": (0.1, 0.11), "period": (68000, 68001), "t_asc": (1200300463, 1200300863)}


def design_for(days=30, detectors=("H1", "L1"), grid=None, prior=None, **changes):
    span = days * DAY
    gaps = [[(0, 0.3 * span + 900 * n, 1), (0.35 * span, span - 5000 * n, 1)] for n in range(len(detectors))]
    prior = prior or {"f1dot": (-1e-9, 0)}
    case = Case(span=span, detectors=detectors, weights=gaps, freq=(FREQ, FREQ), depth=1, **prior)
    design = CellDesign(Space(case), FREQ, BLOCK, 6, 8, grid or Grid((1,), 10), 0.7, 2, 2, 6, 512, 1, 1e-3, 0.02, span)
    return dataclasses.replace(design, **changes)


def noise(design):
    return band.simulated(design.timeline, 80, streams.generator(0, "test noise"))


def spectra_of(data, design):
    return BlockSpectra.of(data, design.timeline, design.oversampling)


def signal_in(design, seed, h0):
    rng = streams.generator(seed, "test signal")
    places = design.space.random_places(rng, 1)
    params = {key: float(column[0]) for key, column in design.space.sources(places, FREQ + 1e-3).items()}
    return params | {"h0": h0, "cosi": 0.3, "psi": 0.2, "phi0": 1.0}, int(design.grid.cells_at(places)[0])


@pytest.mark.parametrize("grid", [Grid((3, 2), 0), Grid((2, 1), 7), Grid((1, 1), 2)])
def test_cells_fill_the_space_once(grid):
    rng = streams.generator(0, "cells")
    cells = rng.integers(0, grid.count, 2000)
    np.testing.assert_array_equal(grid.cells_at(grid.places(cells, rng.uniform(size=(2000, 4)))), cells)
    every = np.arange(grid.count)
    assert np.prod(grid.places(every, 1) - grid.places(every, 0), 1).sum() == pytest.approx(1)


def test_a_large_cell_keeps_the_track_nearest_to_each_of_its_sources():
    design = design_for(360, grid=Grid((1,), 4), prior={"f1dot": (-1e-11, 0)}, blocks=3, step=1.0, subdivisions=2)
    bank, rng = CellBank(design), streams.generator(0, "test sources")
    places = design.space.random_places(rng, 600)
    cells, points = design.grid.cells_at(places), bank.basis.coordinates(design.space.sources(places, FREQ))
    offsets = (points - bank.centres(cells, FREQ))[:, : bank.basis.searched]
    own = {cell: bank.tracks_in(cell) for cell in set(cells.tolist())}
    excess = -banks.nearest(offsets, bank.tracks, bank.metric)[1]
    for cell, tracks in own.items():
        excess[cells == cell] += banks.nearest(offsets[cells == cell], bank.tracks[tracks], bank.metric)[1]
    assert max(excess) < 1
    assert np.mean(excess) < 0.01
    assert np.mean([len(tracks) for tracks in own.values()]) < 0.7 * len(bank.tracks)


def test_slabs_hold_every_cell_once_and_their_sources_stay_in_the_band():
    design, rng = design_for(grid=Grid((3,), 12)), streams.generator(0, "slabs")
    space, grid, timeline = design.space, design.grid, design.timeline
    slabs = fitting(space, grid, FREQ, lambda sources: band.spread(timeline, sources), 0.012)
    places = space.random_places(rng, 3000)
    cells, points = grid.cells_at(places), timeline.basis.coordinates(space.sources(places, FREQ))
    assert 4 < len(slabs) < grid.count / 8
    assert sorted(cell for slab in slabs for cell in slab[np.arange(len(slab))]) == list(range(grid.count))
    for slab in slabs:
        own, windows = slab.places_of(cells), band.windows_following(timeline, slab.sources(space, FREQ), 0)
        np.testing.assert_array_equal(own >= 0, np.isin(cells, slab[np.arange(len(slab))]))
        offsets = timeline.slope[::7] @ points[own >= 0].T - windows.track[::7, :, None]
        assert np.abs(offsets).max() * BLOCK < windows.length / 2 - 1


@pytest.mark.parametrize(
    ("blocks", "steps", "detectors"), [(8, 6, ("H1", "L1")), (7, 9, ("H1", "L1", "V1")), (3, 1, ("L1",))]
)
def test_a_cells_kernels_match_their_plain_forms(blocks, steps, detectors):
    design = design_for(10, detectors, blocks=blocks, subdivisions=steps, tile=128)
    bank, spectra, timeline = CellBank(design), spectra_of(noise(design), design), design.timeline
    search = CellSearch(bank, spectra)
    cell, centre = search.cell(5), bank.centres(np.array([5]), FREQ)[0]
    offsets, antenna = search.summed(cell, centre, 50)

    # Fa and Fb of each segment at each survivor's frequency there, from the definition.
    fine = np.rint(offsets @ bank.segments.slope.T / design.fine_bin).astype(int)
    plain = np.zeros((*fine.shape, 2), complex)
    for column, segment in enumerate(bank.live):
        own, freq = slice(segment * blocks, (segment + 1) * blocks), fine[:, column, None, None] * design.fine_bin
        since = timeline.middles[own, None] - (segment + 0.5) * design.segment
        bins = np.rint(timeline.slope[own] @ centre / spectra.bin + (steps % 2 - 1) / (2 * steps)).astype(int)
        bins = (bins + (fine[:, column, None, None] + steps // 2) // steps) % spectra.values.shape[2]
        values = np.take_along_axis(spectra.values[own][None], bins[..., None], -1)[..., 0]
        turned = values * np.exp(-2j * np.pi * (timeline.phase[own] @ centre + freq * since))
        plain[:, column] = np.einsum("nkd,kdp->np", turned, cell.patterns[own])
    values, vectors = np.linalg.eigh(plain.swapaxes(1, 2) @ plain.conj() - antenna)
    power, polarisation = search.sifter.polarised(search.amplitudes, offsets, antenna)
    np.testing.assert_allclose(power, values[:, 1], atol=0.1 * cell.deviation)

    neighbours = bank.neighbours[0]
    lead = fine * design.fine_bin * bank.segments.lead
    amplitudes = np.vecdot(vectors[:, None, :, 1], plain) * np.exp(
        -2j * np.pi * (offsets @ bank.segments.phase.T - lead)
    )
    products = (amplitudes[:, 1:] * amplitudes[:, :-1].conj()) * (np.diff(bank.live) == 1)
    best = np.abs(products @ np.exp(-2j * np.pi * neighbours.advances[1:] @ neighbours.offsets.T)).max(1)
    phased = search.sifter.phased(search.amplitudes, offsets, polarisation, neighbours)[1]
    np.testing.assert_allclose(phased, best, atol=0.1 * cell.deviation)

    # The tree's sums follow the tracks, up to its rounding.
    excess = (np.sum(np.abs(plain) ** 2, (1, 2)) - np.trace(antenna)) / cell.deviation
    assert len(offsets) >= 50
    assert excess.mean() > 1.5  # at random places it would be 0


def test_the_tree_adds_bytes_as_plain_arrays_do():
    design = design_for(tile=200)
    bank, rng = CellBank(design), streams.generator(0, "bytes")
    tree, tracks = bank.tree, np.arange(0, len(bank.tracks), 3)
    rows = np.zeros(tree.size, np.int8)
    leaves = len(bank.live) * design.fine * (design.tile + 2 * tree.halo)
    rows[tree.first_leaf : tree.first_leaf + leaves] = rng.integers(-8, 10, leaves)
    plain = rows.astype(int)
    for (target, *terms), extra in zip(tree.group_starts[::-1], tree.group_extra[::-1], strict=True):
        plain[target:][: design.tile + extra] = sum(plain[term:][: design.tile + extra] for term in terms) // 2
    sums = plain[tree.top_starts[tracks, :, None] + np.arange(-1, design.tile + 1)].sum(1)
    track, index = np.nonzero((sums[:, 1:-1] > sums[:, :-2]) & (sums[:, 1:-1] >= sums[:, 2:]))
    totals = sums[track, index + 1]
    loud = totals >= np.sort(totals)[-40]

    kernels.sum_groups(rows, tree, bank.groups_for(tracks), design.tile)
    found = kernels.peaks(rows, tree, tracks, design.tile, 1, 40)
    np.testing.assert_array_equal(found, np.column_stack([tracks[track], index, totals])[loud])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": {"sky": (6.1, 1.0), "age": 3000}, "grid": Grid((2, 1), 0), "blocks": 32, "subdivisions": 24},
        {"prior": ORBIT, "grid": Grid((2, 1, 1), 0), "block": 1350.0},
    ],
    ids=["all sky", "remnant", "binary"],
)
def test_a_cell_and_the_ladder_end_in_the_exact_two_f(options):
    """From a source 20 times the threshold's power or 2,000 times, which overflows the bytes."""
    design = design_for(**options)
    bank = CellBank(design)
    ladder = Ladder(bank)
    for seed, h0 in enumerate([0.05, 0.05, 0.5]):
        signal, cell = signal_in(design, seed, h0)
        data = noise(design).with_signal(signal)
        spectra = spectra_of(data, design)
        points = CellSearch(bank, spectra).search(cell, FREQ).climbers
        found = ladder.finalists(spectra, ladder.climb(spectra, points, np.arange(len(points))).points)
        best = found.two_f.argmax()
        exact = fstatistic.demodulate(data, {key: column[best] for key, column in found.params.items()})
        assert found.two_f[best, 0] == pytest.approx(exact.two_f(), rel=0.04)
        assert exact.two_f() > 0.93 * fstatistic.demodulate(data, signal).two_f() > 200
        fitted = fstatistic.inverse(found.antenna[best].sum((0, 1))) @ found.amplitudes[best].sum((0, 1))
        np.testing.assert_allclose(fitted, exact.best_amplitudes(), atol=0.08 * h0)


@pytest.mark.parametrize(
    "options", [{}, {"days": 31, "detectors": ("H1", "L1", "V1"), "blocks": 7, "subdivisions": 9, "tile": 200}]
)
def test_jax_finds_the_climbers_of_the_kernels_and_leaves_them_a_loud_tile(options):
    design = design_for(**options)
    (signal, loud), bank = signal_in(design, 0, 0.5), CellBank(design)
    places = [(3, FREQ), (3, FREQ + 1e-3), (design.grid.count - 1, FREQ)]
    quiet, noisy = spectra_of(noise(design), design), spectra_of(noise(design).with_signal(signal), design)
    found, expected = (search(bank, quiet).search_all(places) for search in (DeviceSearch, CellSearch))
    for own, other in zip(found, expected, strict=True):
        assert own.summed is None
        assert (own.templates, len(own.climbers)) == (other.templates, len(other.climbers))
        assert own.survivors == pytest.approx(other.survivors, rel=0.02)
        apart = (own.climbers[:, None] - other.climbers)[..., : bank.basis.searched]
        assert np.mean(np.vecdot(apart @ bank.segments.metrics.sum(0), apart).min(1) < 1e-4) > 0.9
    (own,), (other,) = (search(bank, noisy).search_all([(loud, FREQ)]) for search in (DeviceSearch, CellSearch))
    np.testing.assert_array_equal(own.climbers, other.climbers)


def test_no_loudness_lets_a_signal_fall_through_the_coarser_sums():
    design = design_for(
        360, grid=Grid((1,), 4), prior={"f1dot": (-1e-10, 0)}, blocks=5, subdivisions=2, survivors=1e-6, tile=512
    )
    (signal, cell), spectra = signal_in(design, 0, 1.0), spectra_of(noise(design), design)
    search, point = CellSearch(CellBank(design), spectra), design.timeline.basis.coordinates(signal)[0]
    response, freq = spectra.response(signal), search.bank.seen_at(signal, cell)
    for rho in np.geomspace(50, 400, 40):
        with spectra.with_signal(point, response * rho / math.sqrt(2) / np.linalg.norm(response)):
            assert search.search(cell, freq).survivors, rho


def test_an_injection_into_the_spectra_is_the_signals_own_transform():
    design = design_for(5)
    signal, silence = signal_in(design, 0, 1.0)[0], noise(design)
    silence = dataclasses.replace(silence, values=0 * silence.values)
    exact, spectra = spectra_of(silence.with_signal(signal), design), spectra_of(silence, design)
    point = design.timeline.basis.coordinates(signal)[0]
    with spectra.with_signal(point, spectra.response(signal)):
        overlap = abs(np.vdot(spectra.values, exact.values)) / np.linalg.norm(spectra.values) ** 2
    assert overlap == pytest.approx(1, abs=0.02)
    assert not spectra.values.any()


def test_a_line_costs_a_crossing_track_little_and_leaves_the_noise_alone():
    design = design_for(60)
    signal, data = signal_in(design, 1, 0.03)[0], noise(design)
    data = data.with_signal(signal)
    times = np.arange(data.values.shape[1]) * data.interval
    crossed = source.frequency(geometry.sample(data.observation, np.array([30.0 * DAY])), signal)[0, 0, 0]
    line = np.array([[3], [0]]) * data.weight * np.exp(1j * (math.tau * crossed * times + 3 * np.sin(times / DAY)))
    windows = band.Chunks(band.chunk_firsts(design.timeline), np.zeros(8), 80)
    quiet = band.RegionData(data, windows, 1.0, np.ones((2, 8, 80), np.float32))
    assert np.mean(band.without_lines(quiet, 300).baseband.values == data.values) > 0.8
    loud = dataclasses.replace(quiet, baseband=dataclasses.replace(data, values=data.values + np.complex64(line)))
    cleaned, wanted = band.without_lines(loud, 300).baseband, fstatistic.demodulate(data, signal).two_f()
    assert fstatistic.demodulate(cleaned, signal).two_f() == pytest.approx(wanted, rel=0.12)
    assert np.var(cleaned.values) == pytest.approx(np.var(data.values), rel=0.02)
    assert np.var(loud.baseband.values) > 2 * np.var(data.values)
