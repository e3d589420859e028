"""Which files and lists are read, and which are refused."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from raysearch.cli.main import main
from raysearch.data import dataset
from raysearch.errors import InputError
from raysearch.formats import paths, sfts


def test_names_order_and_splitting_do_not_matter(files):
    whole = files.make().whitened()
    original = files.header().path
    files.copy("z[1].part", slice(20), slice(230))
    files.copy("L-L1;wrong.part", slice(20), slice(225, None))
    for row in range(20, 48):
        files.copy(f"{99 - row}.part", slice(row, row + 1))
    Path(original).unlink()
    split = files.whitened(sfts=[str(files.folder / "*.part"), files.pattern])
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
            lambda files: files.copy("late.sft", slice(3), starts=files.start + np.array([900.0, 2700, 4500])),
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
    low, high = files.make().job(band=None).band
    assert (low, high) == pytest.approx((49.905, 50.195), abs=0.0011)
    files.job(band=(low, high))


def test_lists_select_sfts(files):
    start = files.make().start
    (files.folder / "segments").write_text(f"{start + 3600} {start + 9100}\n{start + 100} {start + 3600}\n")
    (files.folder / "times").write_text(f"{start}\n{start + 7200}\n{start + 7201}\n")
    job = files.job(segments=[f"H1={files.folder}/segments"], timestamps=[f"L1={files.folder}/times"])
    assert [(each.starts - start).tolist() for each in job.sft_sets] == [[1800, 3600, 5400, 7200], [0, 7200]]


def test_public_sfts_are_read(shared_data):
    headers = map(sfts.read_headers, paths.find_files([str(shared_data / "sft")]))
    sets = dataset.assemble(list(headers), None, None)
    assert [each.load(each.bins).shape for each in sets] == [(4, 19), (3, 19)]
    assert [each.taper for each in sets] == [0, 0]
