"""Lists of lines, segments, timestamps and spectra, as people save them."""

import json

import lalpulsar
import numpy as np
import pandas as pd
import pytest
from gwpy.segments import DataQualityFlag
from hypothesis import given
from hypothesis import strategies as st
from lalpulsar.lineFileParser import LineFileParser

from raysearch.errors import InputError
from raysearch.formats import lists, segments
from raysearch.formats.lines import read_lines

SEGMENTS = [[1238166018, 1238170549], [1238170954, 1238172929]]
LINES, BAND = [(35.9, 35.9), (60, 60)], [(59.9, 60.1)]
LIGO_HEADER = (
    "Frequency or frequency spacing [Hz],Type (0:line; 1:comb; 2:comb with scaling width),Frequency offset [Hz],"
    "First visible harmonic, Last visible harmonic, Left width [Hz], Right width [Hz], Comments"
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "list").write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(tmp_path / "list")

    return save


@pytest.mark.parametrize(
    ("text", "bands"),
    [
        (pd.DataFrame({"frequency": [35.9, 60]}).to_csv(), LINES),
        (pd.DataFrame({"SNR": [410, 9], "Frequency (Hz)": [35.9, 60]}).to_csv(sep="\t"), LINES),
        (pd.DataFrame({"note": ["a; b", "c"], "freq_hz": [35.9, 60]}).to_csv(sep=";", decimal=",", index=False), LINES),
        ("frequency,SNR\n35.9,410\n60.0,1250\n", LINES),
        ("# frequency snr\n# of H1\n35.9 41\n60 65\n", LINES),
        ("Frequenz\n35,90\n60,00\n", LINES),
        ("Lines of H1\n\n35.9 Hz calibration\n60Hz mains\n", LINES),
        ("Line frequency (kHz)\n0.0359\n0.06\n", LINES),
        ("1.0837 kHz,violin\n", [(1083.7, 1083.7)]),
        ("59.9 - 60.1\n20-100 Hz\n35.9\n", [*BAND, (20, 100), (35.9, 35.9)]),
        ("60.0 +/- 0.1\n", BAND),
        ("60 Hz ± 100 mHz, mains\n", BAND),
        ("# Bands of frequency to veto\n59.9 60.1\n", BAND),
        ("59.9 , 60.1 , 60 Hz mains; wide\n", BAND),
        ("59,9;60,1;mains\n", BAND),
        ("59,9\t60,1\n", BAND),
        ("f_max,f_min\n60.1,59.9\n", BAND),
        ("frequency [Hz] half_width [mHz]\n60 100\n", BAND),
        ("60 0.1 0.1\n", BAND),
        ("low,high\n20,100\n", [(20, 100)]),
        ("60 60 2 1 0.5 /*mains*/\n346 0 1 4 4\n", [(59, 60.5), (119, 120.5), (342, 350)]),
        ("60 2 0 1 2 0.1 0.2 % mains\n", [(59.9, 60.2), (119.8, 120.4)]),
    ],
)
def test_lines_are_read_as_people_write_them(saved, text, bands):
    lines = read_lines(saved(text))
    np.testing.assert_allclose(np.transpose([lines["low"], lines["high"]]), bands)


@pytest.mark.parametrize(
    ("run", "header", "second"),
    [
        ("O3", "# O3a\n" + LIGO_HEADER, "1,1"),
        ("O4", "# O4\n" + LIGO_HEADER, "1,1"),
        ("O4", "#\n" + LIGO_HEADER, "500,3"),
    ],
)
def test_combs_are_expanded_as_lal_does(saved, run, header, second):
    path = saved(f"{header}\n10,2,0.5,20,22,0.02,0.03,scaling\n{second},0,1,1,0.5,0.5,other\n")
    (parser := LineFileParser()).parse_identified_lines_csv(
        path, run, include_type_3=True, delimiter=",", skip_header=2
    )
    lines = read_lines(path)
    np.testing.assert_allclose([lines["low"], lines["high"]], [parser.lines_left_side, parser.lines_right_side])
    assert lines["low"][0] == pytest.approx(200.48 if run == "O4" else 200.1)
    assert lines["cause"].tolist() == ["scaling"] * 3 + ["other"]


@pytest.mark.parametrize(
    "content",
    [
        "1238166018 1238170549\n1238170954 1238172929",
        "\ufeffO3a\r\nstart,end,length\r\n\r\n1238166018,1238170549,4531\r\n1238170954,1238172929,1975\r\n",
        "# seg\tstart\tstop\n0\t1238166018\t1238170549\t4531\n1\t1238170954\t1238172929\t1975 % last\n",
        '"start";"end"\n"1238166018,0";"1238170549,0"\n;\n1238170954,0;1238172929,0\n',
        "start\tend\n1238166018\t1238170549\n1238170954\t1238172929\n".encode("utf-16"),
        "Duration (s),GPS start\n1975,1238170954\n4531,1238166018\n",
        "1 1238166018 1238170549\n2 1238170954 1238172929\n",
        "start end n\n1238166018 1238170549 2\n1238170954 1238172929 1\n",
        json.dumps({"dataset": "O3a", "start": 1238166018, "segments": SEGMENTS}, indent=2),
    ],
)
def test_segments_are_read_as_people_save_them(saved, content):
    assert lists.read_segments(saved(content)).tolist() == SEGMENTS


def test_a_header_may_give_a_duration_in_hours(saved):
    assert lists.read_segments(saved("start,duration (h)\n1238166018,2\n")).tolist() == [[1238166018, 1238173218]]


def test_gwpy_flags_are_read_and_vetoes_are_not_kept(tmp_path):
    DataQualityFlag("H1:BAD:1", SEGMENTS, [[1e9, 1.3e9]], isgood=False).write(path := str(tmp_path / "flag.json"))
    assert lists.read_segments(path).tolist() == SEGMENTS
    with pytest.raises(InputError, match="lists bad times"):
        lists.read_segments(path, to_keep=True)


@pytest.mark.parametrize(
    "text",
    ["714180733\n714187933.25\n714211333GPS\n52510.35629842592593MJD\n", "% old\n714180733 0\n714187933 250000000\n"],
)
def test_timestamps_are_read_as_lal_does(saved, text):
    expected = [float(time) for time in lalpulsar.ReadTimestampsFile(saved(text)).data]
    assert lists.read_timestamps(saved(text)).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "0 0\n10 4e-46\n20 9e-46\n30 0\n",
        "ASD [1/sqrt(Hz)],Frequency [Hz]\n3e-23,20\n2e-23,10\n",
        "f;H1 PSD\n10;4,0E-46\n20;9,0E-46\n",
    ],
)
def test_spectra_become_amplitudes(saved, text):
    np.testing.assert_allclose(lists.read_spectrum(saved(text)), [[10, 2e-23], [20, 3e-23]])


def test_timestamps_may_have_exponents_on_which_lal_would_crash(saved):
    assert lists.read_timestamps(saved("ns,gps\n5e8,1.238166018E+09\n")).tolist() == [1238166018.5]


def float32_psd(least):
    freq = np.arange(5.0, 500)
    return "".join(f"{f} {value:e}\n" for f, value in zip(freq, np.float32(least + 1e-36 * freq**-6), strict=True))


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (lists.read_segments, "1238166018 1238170549\n1238170954 n/a\n", "line 2"),
        (lists.read_segments, "1238170549 1238166018\n", "later GPS end"),
        (lists.read_segments, "start,end\n#N/A,1238170549\n1238170954,1238172929\n", "line 2"),
        (lists.read_segments, "1238166018 1238170549 0\n", "name the columns"),
        (lists.read_segments, "1238166018 1238170549 bad\n", "remark"),
        (lists.read_segments, "ifo,start,end\nH1,1238166018,1238170549\n", "line 1: cannot tell what 'ifo' holds"),
        (lists.read_segments, "start;end\n1.238.166.018;1.238.170.549\n", "line 2: .* not a plain number"),
        (lists.read_segments, '{"segments": [[1238166018, null]]}', "later GPS end"),
        (lists.read_timestamps, "# nothing\n", "no rows"),
        (lists.read_timestamps, "714180733\n714182533\n52510\n714184333\n", "line 3: a timestamp is"),
        (lists.read_timestamps, "714180733 714182533 1800\n", "line 1: a timestamp is"),
        (lists.read_timestamps, "714180733 1238170549\n", "line 1: a timestamp is"),
        (lists.read_spectrum, "1e-23 10\n", "strain density"),
        (lists.read_spectrum, "f,psd\n10,1e-23\n", "disagree"),
        (lists.read_spectrum, float32_psd(1e-47), "float32"),
        (lists.read_spectrum, float32_psd(3e-45), "float32"),
        (read_lines, "60 0.1\n", "low high"),
        (read_lines, "#DIV/0!\n35.9\n", "line 1: expected plain"),
        (read_lines, "35.9,410\n", "would veto 35.9 to 410 Hz"),
        (read_lines, "35,40\n36,42\n", "decimals or columns"),
        (read_lines, "frequency\n1,083\n", "decimals or thousands"),
        (read_lines, "frequency,width\n60,0.1\n", "half width"),
        (read_lines, "tone,loudness\n35.9,41\n", "cannot tell what 'tone,loudness' names"),
        (read_lines, "# frequency loudness\n35.9 41\n", "cannot tell what 'loudness' holds"),
        (read_lines, "frequency,comment\n35,9,mains\n", "line 2: the header names 2"),
        (read_lines, "frequency (rpm)\n3600\n", "Hz, mHz or kHz"),
        (read_lines, "frequency\nkHz\n1.0837\n", "line 2: 'kHz' is not"),
        (read_lines, "frequency,SNR\n35,9,410\n", "line 2: the header names 2"),
        (read_lines, "# all values in kHz\n1.0837\n", "names a unit"),
        (read_lines, "frequency,left,right\n60,59.9,60.1\n", "left-width"),
        (read_lines, "frequency,low,high\n60,0.1,0.2\n", "cannot tell each line's band"),
        (read_lines, "60 Hz and its harmonics\n", "write a comb as"),
        (read_lines, "1.0837 (kilohertz)\n", "numbers must come first"),
        (read_lines, "60 width 0.1\n", "numbers must come first"),
        (read_lines, "10 2 0 20 22 0.02 0.02\n", "name the run"),
        (read_lines, "1 1 0 1 1e9 0.1 0.1\n", "more than 2,000,000"),
    ],
)
def test_doubtful_lists_are_refused(saved, reader, text, message):
    with pytest.raises(InputError, match=message):
        reader(saved(text))


spans = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 8)).map(lambda pair: (pair[0], sum(pair))), max_size=5)


@given(spans, spans)
def test_segments_behave_as_sets_of_seconds(one, other):
    def seconds(times):
        return {second for start, end in times for second in range(int(start), int(end))}

    assert seconds(segments.union(one, other)) == seconds(one) | seconds(other)
    assert seconds(segments.intersection(one, other)) == seconds(one) & seconds(other)
    assert seconds(segments.difference(one, other)) == seconds(one) - seconds(other)
    inside = segments.contain(one, np.arange(40), np.arange(40) + 2)
    assert inside.tolist() == [{start, start + 1} <= seconds(one) for start in range(40)]


def test_public_lists_are_read(shared_data):
    for path in (shared_data / "segments").iterdir():
        np.testing.assert_array_equal(lists.read_segments(str(path)), segments.union(np.loadtxt(path)[:, :2]))
    for path in map(str, (shared_data / "timestamps").iterdir()):
        assert lists.read_timestamps(path).tolist() == sorted(map(float, lalpulsar.ReadTimestampsFile(path).data))
    for path in (shared_data / "asd").glob("LIGO*"):
        np.testing.assert_array_equal(lists.read_spectrum(str(path)), np.loadtxt(path))
    for path in (shared_data / "lines").iterdir():
        lines = read_lines(str(path))
        assert ((lines["low"] <= 60) & (lines["high"] >= 60)).any()
        assert not ((lines["low"] <= 700.77) & (lines["high"] >= 700.77)).any()
