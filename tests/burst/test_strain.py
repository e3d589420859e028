"""Reading and conditioning strain."""

import h5py
import numpy as np
import pytest

from raysearch.burst import conditioning, simulation
from raysearch.errors import InputError
from raysearch.formats.strain import Strain, open_strain, write_strain
from raysearch.runs.burst import triggers


def test_reads_a_gwosc_file(shared_data):
    strain = open_strain(shared_data / "strain" / "L-L1_LOSC_4_V2-1126259446-32.hdf5")
    assert (strain.detector, strain.start, strain.end, strain.rate) == ("L1", 1126259446, 1126259478, 4096)


def test_gaps_survive_a_round_trip(tmp_path):
    write_strain(tmp_path / "a.hdf5", Strain("H1", 10, 4, np.array([np.nan, 1, 2, np.nan, np.nan, 3])))
    assert open_strain(tmp_path / "a.hdf5").stretches() == [(1, 3), (5, 6)]


def test_other_files_are_refused_by_name(tmp_path):
    (tmp_path / "text.hdf5").write_text("strain")
    h5py.File(tmp_path / "empty.hdf5", "w").close()
    for name in ("text.hdf5", "empty.hdf5", "missing.hdf5"):
        with pytest.raises(InputError, match=name):
            open_strain(tmp_path / name)


@pytest.mark.parametrize("rate", [1024, 4096, 16384])
def test_conditioning_recovers_the_white_series(rate):
    white = np.random.default_rng(0).standard_normal(64 * 1024)
    strain = simulation.coloured("H1", 100, rate, white)
    strain.samples[:] += 1e-18 * np.sin(2 * np.pi * 5 * np.arange(64 * rate) / rate)  # seismic noise
    whitened = np.concatenate(list(conditioning.condition(strain, 110, 40 * 1024)))
    assert whitened.std() == pytest.approx(np.sqrt(450 / 512), rel=0.02)
    assert np.corrcoef(whitened, white[10 * 1024 : 50 * 1024])[0, 1] > 0.92


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_gaps_edges_and_short_stretches_are_skipped(filler):
    strain = simulation.coloured("H1", 0, 4096, np.random.default_rng(1).standard_normal(64 * 1024))
    strain.samples[20 * 4096 : 22 * 4096 + 1] = strain.samples[26 * 4096 : 30 * 4096] = filler
    whitened = np.concatenate(list(conditioning.condition(strain, 0, 64 * 1024)))
    runs = np.array(Strain("H1", 0, 1024, whitened).stretches()) / 1024
    np.testing.assert_allclose(runs, [[1.5, 18.5], [31.5, 62.5]], atol=0.01)
    assert np.nanmax(np.abs(whitened)) < 5


def test_a_peak_that_two_windows_find_alike_is_one_trigger():
    slide, position = np.array([0, 0, 0, 0, 1]), np.array([10, 11, 13, 30, 11])
    kept = triggers.cluster(slide, position, np.array([8.0, 8.0, 3.0, -2.0, 1.0]))
    assert (kept[:2].sum(), *kept[2:]) == (1, False, True, True)


@pytest.mark.parametrize("windows", [30, 900, 90_000])
def test_the_cut_keeps_the_loudest_pairs_of_the_slides_and_the_same_of_the_data(windows):
    loudness, shifts = np.random.default_rng(0).normal(size=(windows, 2)), np.arange(10) * 3
    together = np.array([loudness[:, 0] + np.roll(loudness[:, 1], -shift) for shift in shifts])
    cut = np.sort(together[1:], axis=None)[-max(2000, windows // 30) :][0]
    np.testing.assert_array_equal(triggers.loud_pairs(loudness, shifts), np.nonzero(together >= cut))
