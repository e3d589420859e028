"""No few SFTs decide a search, and all that is left out is recorded."""

import shutil
from pathlib import Path

import lalpulsar
import numpy as np
import pytest
from sft_files import Files
from strain_writer import write_strain

from raysearch.data import conversion, inputs, screening
from raysearch.data.left_out import Reason
from raysearch.data.settings import DataSettings
from raysearch.errors import InputError
from raysearch.formats import paths, sfts
from raysearch.formats.strain import Strain

ONE = {"IFOs": "H1", "sqrtSX": "1e-23"}
FREQ, AMPLITUDE = 50.0303, 4e-24


def opened(files, **changes):
    settings = DataSettings.parse({"sfts": files.pattern, "band": "50:50.1"} | changes)
    (data,) = inputs.open_sfts(settings, files.folder)
    return screening.screened(data, 49, 52)


def lost(data):
    return {each.reason: each.count or each.seconds for each in data.left_out}


def measured(data, start, span, amplitude=AMPLITUDE, low=50.0):
    """For the sinusoid at FREQ: the amplitude found over the true one, and the sensitivity claimed over the ideal.

    A limit is true if the first is 1, and the second is the share of the data that was useful.
    """
    series = conversion.whitened_series(data, start, span // 8, 8.0, low, np.random.default_rng(0))
    gain = np.interp((FREQ - low) * 8, np.linspace(0, 1, len(series.gain)), series.gain)
    model = amplitude * gain * np.sqrt(8 / series.sn) * np.exp(2j * np.pi * (FREQ - low) * 8 * np.arange(span // 8))
    power = np.vdot(model, model).real
    return np.vdot(model, series.values) / power, power / (amplitude**2 * span / 1e-46)


def gated(share):
    def change(values):
        series = np.fft.ifft(values)
        series[:, : round(share * series.shape[1])] = 0
        return np.fft.fft(series)

    return change


def drowned(values):
    return values + np.random.default_rng(2).normal(0, 1e-17, (*values.shape, 2)).view(complex)[..., 0]


@pytest.fixture(scope="module")
def hundred_sfts(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("sfts")).make(duration=180000, **ONE).add_line(FREQ, AMPLITUDE).header().path


@pytest.mark.parametrize("rows", [slice(20, 21), slice(0, None, 10), slice(30, 40)], ids=["one", "spread", "together"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda values: 0 * values, Reason.ZEROS),
        (lambda values: 0.01 * values, Reason.QUIET),
        (lambda values: 0.4 * values, Reason.QUIET),
        (lambda values: 0.7 * values, None),
        (gated(0.9), Reason.QUIET),
        (gated(0.5), None),
        (drowned, Reason.LOUD),
    ],
    ids=["zeros", "dropout", "low", "lower", "mostly gated", "half gated", "loud"],
)
def test_bad_sfts_cost_their_share_and_no_more(files, hundred_sfts, rows, change, reason):
    def spoil(values, _):
        values[rows] = change(values[rows])
        return values

    shutil.copy(hundred_sfts, files.folder)
    data = opened(files.edit(spoil))
    count = len(range(100)[rows])
    found, claimed = measured(data, files.start, 180000)
    assert found == pytest.approx(1, abs=0.06)
    assert 0.96 - count / 100 < claimed < 1.04
    assert lost(data) == ({reason: count} if reason else {})


@pytest.mark.parametrize("options", [{}, {"Tsft": 60}, {"SFTWindowType": "hann", "SFToverlap": 900}, {"sqrtSX": "0"}])
def test_good_data_lose_nothing(files, options):
    data = opened(files.make(files.signal(h0=1e-22), **ONE | options))
    assert data.left_out == ()
    assert data.trust.mean() > 0.98


def test_drifting_noise_keeps_nearly_all_its_weight(files):
    scale = np.geomspace(1, 3, 100)[:, None]
    data = opened(files.make(duration=180000, **ONE).edit(lambda values, _: scale * values).add_line(FREQ, AMPLITUDE))
    found, claimed = measured(data, files.start, 180000)
    assert (abs(found), claimed) == pytest.approx((1, np.mean(scale**-2)), rel=0.06)
    assert data.left_out == ()


def test_a_dropout_in_part_of_the_band_is_a_gap_only_there(files):
    def spoil(values, _):
        values[5, :540] *= 0.01
        return values

    data = opened(files.make(Band=0.9, **ONE).edit(spoil))
    assert [data.load(part)[5].any() for part in (data.bins[:100], data.bins[-100:])] == [False, True]
    assert [each.describe() for each in data.left_out] == [
        "Left out 1 SFT of H1 in parts of 49.9 to 50.2 Hz: far quieter than the rest, as after a dropout or gating "
        f"(first at GPS {files.start + 9000})"
    ]


def test_a_few_overlaps_are_left_out(files):
    files.make(**ONE).copy("late.sft", slice(2), starts=files.start + np.array([900.0, 86000]))
    data = opened(files)
    assert (len(data.starts), lost(data)) == (48, {Reason.OVERLAP: 2})


def as_version_2(path):
    lalpulsar.WriteSFTVector2NamedFile(
        lalpulsar.LoadSFTs(lalpulsar.SFTdataFind(path, None), -1, -1), path, "unknown", 0, ""
    )


@pytest.mark.parametrize(("window", "taper"), [("rectangular", 0), ("hann", 1), ("tukey", 0.5), ("tukey", 0.001)])
def test_versions_2_and_3_may_be_mixed(files, window, taper):
    options = ONE | {"SFTWindowType": window} | ({"SFTWindowParam": taper} if window == "tukey" else {})
    as_version_2(*files.make(duration=18000, **options).paths())
    if taper == 0.5:
        with pytest.raises(InputError, match="neither rectangular nor Hann"):
            opened(files)
    data = opened(files.make(duration=18000, startTime=files.start + 18000, **options))
    assert (len(data.starts), data.taper) == (20, pytest.approx(taper, abs=1e-4))


def test_values_are_read_as_lal_reads_them(files, shared_data):
    for path in [*files.make(**ONE).paths(), *map(str, (shared_data / "sft").iterdir())]:  # in both byte orders
        try:
            loaded = lalpulsar.LoadSFTs(lalpulsar.SFTdataFind(path, None), -1, -1)
        except RuntimeError:
            continue
        file = sfts.read_headers(path)
        np.testing.assert_array_equal(file.load(file.bins[1:]), [each.data.data[1:] for each in loaded.data])


def test_folders_are_read_through_links_and_in_any_case(files, tmp_path, caplog):
    first, second = map(Path, files.make(duration=3600).paths())
    (top := tmp_path / "top").mkdir()
    (top / "linked").symlink_to(files.folder)
    (files.folder / "loop").symlink_to(top)
    (top / "again.sft").symlink_to(second)
    (top / "._litter.sft").write_text("macOS")
    shutil.copy(second, top / "copy.sft.bak")
    first = first.rename(top / "A.SFT")
    assert {Path(path).resolve() for path in paths.find_files([str(top)])} == {first, second}
    assert len(paths.find_files([str(top), str(second)])) == 2
    assert "copy.sft.bak has no data file's ending" in caplog.text
    (top / "list").write_text(f"# files\nfile://localhost{second}\n\nA.SFT\n")
    assert set(paths.find_files([f"list:{top}/list"])) == {str(first), str(second)}


def write_noise(files, seconds, gaps=(), failed=None, pieces=1, rate=128):
    """White noise, a sinusoid at FREQ, and seismic noise 1e5 times as loud."""
    times = np.arange(seconds * rate) / rate
    samples = np.random.default_rng(1).normal(0, 1e-23 * np.sqrt(rate / 2), len(times))
    samples += 5 * AMPLITUDE * np.cos(2 * np.pi * FREQ * times) + 1e-18 * np.sin(2 * np.pi * 7.003 * times)
    for start, end, filler in gaps:
        samples[start * rate : end * rate] = filler
    for index, part in enumerate(np.split(samples, pieces)):
        piece = Strain("H1", files.start + index * seconds // pieces, rate, part)
        write_strain(
            files.folder / f"{index}.hdf5", piece, {k: np.add(v, files.start) for k, v in (failed or {}).items()}
        )
    return {"sfts": str(files.folder / "*.hdf5")}


@pytest.mark.parametrize(
    ("gaps", "least"),
    [
        ([], 0.95),
        ([(start, start + 1, 0) for start in range(50, 8000, 100)], 0.9),
        ([(start, start + 20, np.nan) for start in range(50, 8000, 200)], 0.8),
        ([(3000, 3800, 0)], 0.84),
    ],
    ids=["whole", "gates", "short gaps", "long gap"],
)
def test_strain_loses_little_to_gaps_and_nothing_to_the_ends_of_files(files, gaps, least):
    data = opened(files, **write_noise(files, 8192, gaps, pieces=32))
    found, claimed = measured(data, files.start, 8192, 5 * AMPLITUDE)
    assert found == pytest.approx(1, abs=0.04)
    assert least < claimed < 1.04
    assert lost(data).get(Reason.NO_STRAIN, 0) == pytest.approx(sum(end - start for start, end, _ in gaps), abs=130)


def test_strain_that_fails_a_quality_flag_is_left_out(files):
    failed = {"CBC_CAT1": [[1000, 1500], [3000, 3004]], "BURST_CAT3": [0, 6000]}
    data = opened(files, **write_noise(files, 6000, [(1000, 1500, 1e-10), (3000, 3004, 1e-10)], failed))
    assert lost(data)[Reason.QUALITY_FLAGS] == 504
    assert Reason.LOUD not in lost(data)
    assert measured(data, files.start, 6000, 5 * AMPLITUDE)[1] > 0.85


@pytest.mark.parametrize(("band", "message"), [("1800:1801", "anti-alias.*1700 Hz"), ("8:9", "calibrated below 10 Hz")])
def test_strain_is_refused_where_it_is_not_valid(files, band, message):
    with pytest.raises(InputError, match=message):
        opened(files, **write_noise(files, 1, rate=4096), band=band)


@pytest.mark.parametrize("options", [{}, {"SFTWindowType": "hann", "SFToverlap": 900}])
def test_a_series_is_white_to_its_ends_and_beyond_the_files(files, options):
    data = opened(files.make(**ONE | options).add_line(FREQ, AMPLITUDE))
    data = data.only((data.starts < files.start + 40000) | (data.starts > files.start + 50000))
    series = conversion.whitened_series(data, files.start + 777.7, 20000, 3.9, 50.05, np.random.default_rng(0))
    present = np.isfinite(series.sn)
    spectrum = np.abs(np.fft.fft(series.values, norm="ortho")) ** 2 / present.mean() / 2
    np.testing.assert_allclose(spectrum.reshape(20, -1).mean(1), 1, atol=0.13)
    assert present[0] and present[-1] and not series.values[~present].any()
    assert 0.85 < present.mean() < 0.9
    assert np.median(series.sn) == pytest.approx(1e-46, rel=0.05, abs=0)
