"""A user's SFTs as the noise of a case."""

import contextlib
import itertools

import numpy as np
import pytest
from sft_files import Files

from raysearch import streams
from raysearch.cw import fstatistic, series
from raysearch.data import case_noise, real_noise
from raysearch.data.zones import Zones
from raysearch.errors import InputError
from raysearch.runs.defaults import with_data_case
from raysearch.runs.settings import resolve_case

PARTS = ("train", "validation", "test")
SIGNAL = Files.signal(freq=50.031, h0=1e-23)  # in the first test zone
LINES = 50.008 + 0.1037 * np.arange(4)  # in training zones


def case_like(pattern, band="50:50.42", **more):
    return resolve_case(with_data_case({"like": pattern, "band": band, **more})["case"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    files = Files(tmp_path_factory.mktemp("real")).make(SIGNAL, Band=0.6)
    for freq in LINES:
        files.add_line(freq, 2e-24)
    return files, case_like(files.pattern)


def rng():
    return streams.generator(0, "test-real-noise")


def whole_part(case, part):
    return case_noise.unrepeated(case, f"{part}/noise", rng(), 0, len(Zones(case).of(part)) * Zones(case).windows_each)


def test_the_parts_share_no_data_and_each_is_whitened(data):
    _, case = data
    zones, parts = Zones(case), [whole_part(case, part) for part in PARTS]
    assert sorted(np.concatenate([zones.of(part) for part in PARTS])) == list(range(zones.count))
    assert [zones.band_of(part) for part in PARTS] == pytest.approx([0.25, 0.083, 0.083], abs=0.002)
    for one, other in itertools.combinations(parts, 2):
        assert not set(one[:, 0, :, :2].view(np.int64).ravel()) & set(other[:, 0, :, :2].view(np.int64).ravel())
    for windows in parts:
        assert np.median(abs(series.as_complex(windows)) ** 2) == pytest.approx(2 * np.log(2), rel=0.15)


def test_a_signal_counts_once_among_the_noise_of_a_threshold_however_much_is_drawn(data):
    _, case = data
    case = case.replace(noise=case.noise.replace(lines_per_hz=0))
    bands = case_noise.unrepeated(case, "test/noise", rng(), 0, 40, widths=7)
    assert np.flatnonzero((bands**2).mean((1, 2, 3)) > 1.5).tolist() == [0]
    first_bin = Zones(case).first_bin(1)
    assert fstatistic.demodulate(fstatistic.Baseband.of_window(case, bands[0], first_bin), SIGNAL).two_f() > 1e4


def test_no_signal_survives_in_random_draws(data):
    """Draws of a whole zone have only their zones left to choose. Mirrored back, the signal is whole again."""
    _, case = data
    zones, draws = Zones(case), rng()
    drawn = [real_noise.of(case).scrambled("test", draws, zones.bins, on_line=False) for _ in range(40)]

    def two_f(band):
        return fstatistic.demodulate(fstatistic.Baseband.of_window(case, band, zones.first_bin(1)), SIGNAL).two_f()

    loud = [band for band in drawn if band.var() > 1.5]
    restored = [np.ascontiguousarray(series.as_complex(band)[:, ::-1].conj()).view(np.float32) for band in loud]
    assert max(map(two_f, loud)) < 0.02 * max(map(two_f, restored))


def test_lines_are_found_or_listed_and_set_the_rate_of_simulated_ones(data, tmp_path):
    files, case = data
    assert case.noise.lines_per_hz == round(len(LINES) / 2 / 0.25)
    crops = [real_noise.of(case).scrambled("train", rng(), 16, on_line=True)]
    assert (crops[0][..., :2] ** 2).mean() > 3

    (tmp_path / "lines.txt").write_text("50.050 50.051\n50.090 50.091\n")
    listed = case_like(files.pattern, lines=str(tmp_path / "lines.txt"))
    assert listed.noise.lines_per_hz == round((len(LINES) + 4) / 2 / 0.25)
    assert "simulated lines" in case_noise.describe(listed)


def test_a_draw_may_hold_real_windows_only(files, monkeypatch):
    monkeypatch.setattr(case_noise, "ENOUGH_REAL", 1e-9)
    monkeypatch.setattr(case_noise, "MOST_REAL", 1)
    assert case_noise.random(case_like(files.make().pattern, "50:50.1"), "train", rng(), 20).var() > 0.9


def test_the_files_are_found_from_anywhere_and_refused_once_changed(files, tmp_path):
    with contextlib.chdir(files.make().folder):
        case = case_like("*.sft", "50:50.1")
    assert case_noise.random(case.replace(depth=1, start=case.start), "train", rng(), 200).var() > 0.9
    files.make(randSeed=2, outSFTdir=tmp_path)
    for path in tmp_path.glob("*.sft"):
        path.replace(files.folder / path.name)
    with pytest.raises(InputError, match="came from other data"):
        real_noise.RealNoise(case)


def test_other_noise_can_be_chosen_and_lines_need_files(data):
    assert case_like(data[0].pattern, case={"noise": "gaussian"}).noise is None
    with pytest.raises(InputError, match="--lines goes with --like"):
        with_data_case({"lines": "lines.txt"})
