import pytest

from raysearch import layers
from raysearch.cli.main import main
from raysearch.cw.catalogue import CASES, PUBLISHED
from raysearch.errors import InputError
from raysearch.runs.settings import resolve_run
from raysearch.runs.sweep.settings import resolve_sweep


def test_the_named_cases_have_their_shapes_and_valid_windows():
    assert len(PUBLISHED) == 14
    assert {name: (case.shape, case.depth) for name, case in CASES.items() if name not in PUBLISHED} == {
        "allsky-20-short": ((8, 64, 4), 17.4),
        "g347-20-short": ((8, 64, 4), 19.2),
        "allsky-20-lines": ((40, 824, 4), 39.0),
    }
    for name in PUBLISHED:
        paper, laptop = (resolve_run({"case": name, "preset": preset}) for preset in ("paper", "laptop"))
        assert paper.case == laptop.case == CASES[name]
        assert paper.case.shape == (40, 824, 4)


def test_the_derived_window_is_the_papers_for_its_widest_case():
    assert CASES["allsky-1000"].replace(window_band=None).bins == 824


def test_segment_duration_keeps_the_band_and_rederives_bins_and_kernels():
    runs = [
        resolve_run({"case": "allsky-1000", "model.form": "paper"}, {"case.segment_duration": hours})
        for hours in ("3h", "6h", "12 h")
    ]
    assert [run.case.shape for run in runs] == [(80, 412, 4), (40, 824, 4), (20, 1648, 4)]
    assert [max(run.model.stem_widths(run.case)) for run in runs] == [20, 56, 156]
    assert {run.case.name for run in runs} == {"allsky-1000"}
    assert len({(run.validation, run.evaluation) for run in runs}) == 1


def test_a_changed_problem_loses_the_benchmarks_name():
    assert resolve_run({"case": "allsky-20"}, {"case.depth": 10}).case.name == "allsky-20-modified"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"case": "allsky-21"}, "unknown case 'allsky-21'"),
        ({"case.spam": 1}, "unknown setting case.spam"),
        ({"training.epoch": 1}, "unknown setting training.epoch"),
        ({"model.widht": 1}, "unknown setting model.widht"),
        ({"model": "big"}, "unknown model 'big'"),
        ({"case.depth": -1}, "case.depth"),
        ({"case.detectors": ["H1", "K9"]}, "case.detectors"),
        ({"case.freq": [30, 20]}, "freq must be"),
        ({"case.segment_duration": "7h"}, "must divide"),
        ({"case.freq": [2000, 2001]}, "window_band gives 64 bins"),
        ({"case.window_band": 500}, "past the limit"),
        ({"model.kernel_widths": [300]}, "kernel_widths reach 300"),
        ({"model.form": "paper", "model.crop": True}, "need model.form=power"),
        ({"bank_size": 0}, "bank_size"),
        ({"evaluation.false_alarm": 1e-7}, "too few"),
    ],
)
def test_faulty_settings_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        resolve_run({"case": "allsky-20-short"}, change)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_case_file_is_read_as_people_type_it(tmp_path, encoding):
    text = "# mine\r\nCase:\r\n  Span: 2 days\r\n\r\n  detectors: [h1, V1]\r\n  segment-duration: 3h\r\n"
    (tmp_path / "case.yaml").write_bytes(
        (text + "  freq: [50, 50.05]\r\n  f1dot: [-1e-10, 0]\r\n  depth: 15").encode(encoding)
    )
    case = resolve_run(layers.from_file(tmp_path / "case.yaml")).case
    assert (case.shape, case.detectors, case.f1dot) == ((16, 64, 4), ("H1", "V1"), (-1e-10, 0))


ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * 10)}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "duplicate key"),
        ("- 1", "key: value"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
        (ALIAS_BOMB, "more than"),
    ],
    ids=["duplicate", "list", "code", "aliases"],
)
def test_a_faulty_file_gets_one_message_and_leaves_nothing(tmp_path, capsys, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    assert main(["train", "--config", str(tmp_path / "bad.yaml"), "--out", str(tmp_path / "run")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_the_default_sweep_has_three_axes_less_those_that_the_user_fixed():
    assert "model.stretch_duration" in resolve_sweep({"case": "allsky-20-short"}).space
    assert list(resolve_sweep({"case": "allsky-20-short", "model.form": "paper"}).space) == [
        "case.segment_duration",
        "model.kernel_scale",
        "bank_size",
    ]
    assert "bank_size" not in resolve_sweep({"case": "allsky-20-short", "bank_size": 100}).space
    with pytest.raises(InputError, match="unknown setting speed in space"):
        resolve_sweep({"case": "allsky-20-short", "space": {"speed": [1]}})
