"""Which files and lists are read, and which are refused."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from raysearch.cli.main import main
from raysearch.data import dataset
from raysearch.errors import InputError
from raysearch.formats import lists, sfts
from raysearch.search import layout
from raysearch.search.worker import Loaded


def test_names_order_and_splitting_do_not_matter(files):
    whole = Loaded(files.make().job(), 0).data
    original = files.header().path
    files.copy("z[1].part", slice(20), slice(230))
    files.copy("L-L1;wrong.part", slice(20), slice(225, None))
    for row in range(20, 48):
        files.copy(f"{99 - row}.part", slice(row, row + 1))
    Path(original).unlink()
    split = Loaded(files.job(sfts=[str(files.folder / "*.part"), files.pattern]), 0).data
    assert split.case == whole.case
    np.testing.assert_array_equal(split.values, whole.values)


def damage(files, change):
    path = Path(files.header().path)
    path.write_bytes(change(path.read_bytes()))


def with_nan(values, _):
    values[7, 200] = np.nan
    return values


@pytest.mark.parametrize(
    ("spoil", "band", "message"),
    [
        (lambda files: shutil.rmtree(files.folder), "50:50.1", "no file matches"),
        (lambda files: damage(files, lambda data: data[:-100]), "50:50.1", "_H1_.*truncated"),
        (lambda files: damage(files, lambda data: data[:-9] + b"x" + data[-8:]), "50:50.1", "_H1_.*checksum"),
        (lambda files: damage(files, lambda data: b""), "50:50.1", "_H1_.*empty"),
        (lambda files: damage(files, lambda data: b"text" * 99), "50:50.1", "_H1_.*not a valid SFT"),
        (lambda files: files.copy("twin.sft", slice(3, 4)), "50:50.1", "duplicate.*twin.sft"),
        (
            lambda files: files.copy("late.sft", slice(1), starts=np.array([files.start + 900.0])),
            "50:50.1",
            "overlap by 900 s",
        ),
        (lambda files: files.copy("short.sft", slice(1), duration=900.0), "50:50.1", "one length"),
        (lambda files: files.copy("geo.sft", detector="G1"), "50:50.1", "geo.sft is from G1"),
        (lambda files: files.edit(with_nan), "50:50.1", "_H1_.*NaN.*50.0111 Hz"),
        (lambda files: files.edit(lambda values, _: 0 * values), "50:50.1", "only zeros"),
        (lambda files: None, "49.9:50.1", r"needs 49.8951 to 50.1050 Hz.*cover 49.9000 to 50.2000 Hz"),
        (lambda files: None, "50.1:50", "low to high"),
        (lambda files: None, "50", "LOW:HIGH"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(files, tmp_path, capfd, spoil, band, message):
    spoil(files.make(duration=18000))
    capfd.readouterr()
    assert main(["search", "--sfts", files.pattern, "--band", band, "--out", str(tmp_path / "out")]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not (tmp_path / "out").exists()


def test_too_little_data_is_refused(files):
    with pytest.raises(InputError, match="too little data: 1800 s"):
        files.make(IFOs="H1", sqrtSX="1e-23", duration=1800).job()


def test_the_widest_band_is_the_default_and_is_allowed(files):
    low, high = files.make().job(band=None).cells[0].case.freq
    assert (low, high) == pytest.approx((49.905, 50.195), abs=0.0011)
    files.job(band=(low, high))


def test_stretches_hold_every_sft_once(files):
    times = np.concatenate([np.arange(0, 250000, 1800), [9e6], np.arange(2e7, 2.005e7, 1800)])
    job = files.make(times=[times, times[5:90] + 700]).job(stretch="1 day")
    assert [round(cell.case.span / 86400, 1) for cell in job.cells] == [1.0, 1.0, 1.0, 0.0, 0.6]
    for channel in job.channels:
        held = [part.starts for cell in job.cells for part in layout.within([channel], cell.case)]
        np.testing.assert_array_equal(np.concatenate(held), channel.starts)


def test_lists_select_sfts(files):
    start = files.make().start
    (files.folder / "segments").write_text(f"{start + 3600} {start + 9100}\n{start + 100} {start + 3600}\n")
    (files.folder / "times").write_text(f"{start}\n{start + 7200}\n{start + 7201}\n")
    job = files.job(segments=[f"H1={files.folder}/segments"], timestamps=[f"L1={files.folder}/times"])
    assert [(each.starts - start).tolist() for each in job.channels] == [[1800, 3600, 5400, 7200], [0, 7200]]


@pytest.mark.parametrize(
    "content",
    [
        b"1238166018 1238170549\n1238170954 1238172929",
        b"\xef\xbb\xbfO3a\r\nstart,end,length\r\n\r\n1238166018,1238170549,4531\r\n1238170954,1238172929,1975\r\n",
        b"# seg\tstart\tstop\n0\t1238166018\t1238170549\t4531\n1\t1238170954\t1238172929\t1975 % last\n",
        b'"start";"end"\n"1238166018,0";"1238170549,0"\n;\n1238170954,0;1238172929,0\n',
        "start\tend\n1238166018\t1238170549\n1238170954\t1238172929\n".encode("utf-16"),
    ],
)
def test_lists_are_read_as_people_save_them(tmp_path, content):
    (tmp_path / "list").write_bytes(content)
    assert lists.read_segments(str(tmp_path / "list")).tolist() == [[1238166018, 1238170549], [1238170954, 1238172929]]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (lists.read_segments, "1238166018 1238170549\n1238170954 n/a\n", "line 2"),
        (lists.read_segments, "1238170549 1238166018\n", "later GPS end"),
        (lists.read_segments, "start,end\n#N/A,1238170549\n1238170954,1238172929\n", "line 2"),
        (lists.read_timestamps, "# nothing\n", "no rows"),
        (lists.read_lines, "60 0.1\n", "low high"),
        (lists.read_spectrum, "1e-23 10\n", "strain density"),
    ],
)
def test_doubtful_lists_are_refused(tmp_path, reader, text, message):
    (tmp_path / "list").write_text(text)
    with pytest.raises(InputError, match=message):
        reader(str(tmp_path / "list"))


def test_combs_are_expanded(tmp_path):
    (tmp_path / "list").write_text("60 2 0 1 2 0.1 0.2 % mains\n1 1 0.5 3 3 0.01 0.01\n")
    lines = lists.read_lines(str(tmp_path / "list"))
    np.testing.assert_allclose([lines["low"], lines["high"]], [[59.9, 119.8, 3.49], [60.2, 120.4, 3.51]])
    assert lines["cause"].tolist() == ["mains", "mains", ""]


def test_public_files_are_read(shared_data):
    def table(path, **options):
        return np.loadtxt(path, comments="%", **options)

    for path in (shared_data / "segments").iterdir():
        np.testing.assert_array_equal(lists.read_segments(str(path)), table(path)[:, :2])
    for path in (shared_data / "timestamps").iterdir():
        np.testing.assert_array_equal(lists.read_timestamps(str(path)), table(path))
    for path in (shared_data / "asd").iterdir():
        np.testing.assert_array_equal(lists.read_spectrum(str(path)), table(path))
    for path in (shared_data / "lines").iterdir():
        lines = lists.read_lines(str(path))
        assert ((lines["low"] <= 60) & (lines["high"] >= 60)).any()
        assert not ((lines["low"] <= 700.77) & (lines["high"] >= 700.77)).any()
    headers = map(sfts.read_headers, dataset.find_files([str(shared_data / "sft")]))
    channels = dataset.assemble(list(headers), None, None)
    assert [each.load(each.bins).shape for each in channels] == [(4, 19), (3, 19)]
    assert [each.taper for each in channels] == [0, 0]
