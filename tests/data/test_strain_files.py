"""Strain in every format, as GWpy and the others write it."""

import gzip
import pickle
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from gwpy.timeseries import TimeSeries, TimeSeriesDict
from strain_writer import write_strain

from raysearch.data.strain import BURST_FLAGS, CONTINUOUS_FLAGS, find_strain
from raysearch.errors import InputError
from raysearch.formats import strain_files
from raysearch.formats.strain import Strain

START, RATE = 1_240_000_000, 64
SAMPLES = np.random.default_rng(0).normal(0, 1e-21, 30 * RATE)


def series(samples=SAMPLES, start=START, name="L1:TEST-STRAIN", rate=RATE):
    return TimeSeries(samples, t0=start, sample_rate=rate, name=name, channel=name)


def write_gwpy(path, *several):
    TimeSeriesDict({each.name: each for each in several}).write(str(path))


def write_pycbc(path, samples=SAMPLES, start=START, key="data"):
    with h5py.File(path, "a") as file:
        file.create_dataset(key, data=samples).attrs.update(start_time=float(start), delta_t=1 / RATE)


def write_text(path, samples, start):
    with gzip.open(path, "wt") as file:
        header = (
            "Gravitational wave strain for GW1_R1 for L1 (see http://losc.ligo.org)\n"
            f"This file has {RATE} samples per second\nstarting GPS {start} duration {len(samples) // RATE}"
        )
        np.savetxt(file, samples, header=header)


WRITERS = {
    "a.hdf5": lambda path, samples, start: write_strain(path, Strain("L1", start, RATE, samples)),
    "a.gwf": lambda path, samples, start: write_gwpy(path, series(samples, start)),
    "a.h5": lambda path, samples, start: write_gwpy(path, series(samples, start)),
    "L-L1_a.HDF": write_pycbc,
    "a.txt.gz": write_text,
}


@pytest.mark.parametrize("name", WRITERS)
def test_any_span_is_read_across_files_and_gaps(tmp_path, monkeypatch, name):
    monkeypatch.setattr(strain_files, "PIECE", 4)
    for first, stop in (20, 30), (0, 10), (10, 17):
        WRITERS[name](tmp_path / f"{stop}-{name}", SAMPLES[first * RATE : stop * RATE], START + first)
    (tmp_path / "segments.txt").write_text(f"{START} {START + 30}\n")
    stored = pickle.loads(pickle.dumps(find_strain([str(tmp_path)])["L1"]))
    assert (stored.passing(BURST_FLAGS) - START).tolist() == [[0, 17], [20, 30]]
    expected = np.append(SAMPLES, np.full(RATE, np.nan))
    expected[17 * RATE : 20 * RATE] = np.nan
    np.testing.assert_array_equal(stored.read(START + 2.5, START + 31).samples, expected[160:])


@pytest.mark.parametrize("name", ["a.hdf5", "a.gwf", "a.h5"])
def test_flags_become_segments(tmp_path, name):
    if name == "a.hdf5":
        failed = {"CBC_CAT1": [2, 4], "BURST_CAT2": [10, 11], "NO_CBC_HW_INJ": [20, 23], "NO_CW_HW_INJ": [0, 30]}
        write_strain(
            tmp_path / name, Strain("L1", START, RATE, SAMPLES), {k: np.add(v, START) for k, v in failed.items()}
        )
    else:
        quality, injections = np.full(30, 127, np.int32), np.full(30, 0b10111, np.int32)
        quality[2:4], quality[10], injections[20:23] = 0b1111101, 0b1011111, 0b10110
        masks = series(quality, name="L1:GWOSC-DQMASK", rate=1), series(injections, name="L1:GWOSC-INJMASK", rate=1)
        write_gwpy(tmp_path / name, series(), *masks)
    stored = find_strain([str(tmp_path / name)])["L1"]
    assert (stored.passing(CONTINUOUS_FLAGS) - START).tolist() == [[0, 2], [4, 30]]
    assert (stored.passing(BURST_FLAGS) - START).tolist() == [[0, 10], [11, 30]]
    assert (stored.injections() - START).tolist() == [[20, 23]]


@pytest.mark.parametrize("name", ["a.gwf", "a.h5"])
def test_a_choice_of_channels_is_the_users(tmp_path, name):
    others = series(2 * SAMPLES, name="L1:TEST-STRAIN_CLEAN"), series(name="H1:TEST-STRAIN"), series(name="H1:WIND")
    write_gwpy(path := tmp_path / name, series(), *others)
    with pytest.raises(InputError, match=r"L1:TEST-STRAIN, L1:TEST-STRAIN_CLEAN: .*--channel"):
        find_strain([str(path)])
    with pytest.raises(InputError, match="--channel"):
        find_strain([str(path)], ["L1:TEST-STRIAN"])
    found = find_strain([str(path)], ["L1:TEST-STRAIN_CLEAN"])
    assert [found[name].read(START, START + 1).samples[5] / SAMPLES[5] for name in ("H1", "L1")] == [1, 2]
    assert found["L1"].fingerprint() != find_strain([str(path)], ["TEST-STRAIN"])["L1"].fingerprint()


def test_a_file_without_a_detector_must_be_given_one(tmp_path):
    write_pycbc(path := tmp_path / "noise.hdf")
    with pytest.raises(InputError, match=r"which detector.*H1="):
        find_strain([str(path)])
    assert list(find_strain([f"v1={path}"])) == ["V1"]
    for key, start in ("H1/0", START), ("H1/50", START + 50), ("L1/0", START):
        write_pycbc(tmp_path / "both.hdf", start=start, key=key)
    assert [len(each.covered()) for each in find_strain([str(tmp_path / "both.hdf")]).values()] == [2, 1]


def test_files_may_overlap_only_where_they_agree(tmp_path):
    write_gwpy(tmp_path / "run.h5", series())
    write_text(tmp_path / "event.txt.gz", SAMPLES[5 * RATE : 9 * RATE], START + 5)
    assert find_strain([str(tmp_path)])["L1"].end == START + 30
    write_gwpy(tmp_path / "other.h5", series(start=START + 20))
    with pytest.raises(InputError, match=r"run.h5 and .*other.h5 hold different L1 strain"):
        find_strain([str(tmp_path)])


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("keep", [0, 0.6])
def test_truncated_files_are_refused_by_name(tmp_path, capfd, name, keep):
    WRITERS[name](path := tmp_path / name, SAMPLES, START)
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        find_strain([str(path)])["L1"].read(START, START + 30)
    assert capfd.readouterr().err == ""


def test_a_frame_with_a_changed_byte_is_refused(tmp_path):
    write_gwpy(path := tmp_path / "a.gwf", series())
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"a.gwf is damaged"):
        find_strain([str(path)])["L1"].read(START, START + 30)


def test_reading_leaves_the_style_of_figures_alone(tmp_path):
    write_pycbc(tmp_path / "H1.hdf")
    code = """
import sys, matplotlib
from raysearch.data.strain import find_strain
find_strain(sys.argv[1:])
assert "gwpy" in sys.modules and matplotlib.rcParams["axes.grid"] is False
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_zero_filled_gaps_are_gaps(tmp_path):
    write_strain(tmp_path / "a.hdf5", Strain("H1", START, 4, np.array([1, 0, 2, 0, 0, 0, 3, np.inf])))
    samples = find_strain([str(tmp_path)])["H1"].read(START, START + 2).samples
    np.testing.assert_array_equal(samples, [1, 0, 2, np.nan, np.nan, np.nan, 3, np.nan])


def test_memory_follows_the_span_and_not_the_file(tmp_path):
    with h5py.File(tmp_path / "H1.hdf", "w") as file:
        file.create_dataset("data", 2**33, float, chunks=(4096,)).attrs.update(start_time=START, delta_t=1 / 4096)
    tracemalloc.start()
    find_strain([str(tmp_path)])["H1"].read(START + 1e6, START + 1e6 + 8)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_public_strain_is_read_as_gwpy_reads_it(shared_data):
    folder = shared_data / "strain"
    for pattern, detectors in ("*LOSC_4_V2*", ["H1", "L1"]), ("HLV*", ["H1", "L1", "V1"]), ("*O3b*", ["H1"]):
        found = find_strain([str(folder / pattern)])  # frames and HDF5 of the same data, which must agree
        assert list(found) == detectors
        for stored in found.values():
            frame = next(file for file in stored.files if file.format == "frame")
            expected = TimeSeries.read(frame.path, frame.channel)
            np.testing.assert_array_equal(stored.read(*expected.span).samples, expected.value)
            assert stored.passing(BURST_FLAGS).tolist() == [list(expected.span)]
            assert not len(stored.injections())
    noise = find_strain([f"H1={folder}/real_noise.hdf"])["H1"]
    assert (noise.start, noise.end, noise.rate) == (1238205077, 1238205577, 2048)
