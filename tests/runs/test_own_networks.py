"""Users' own networks, and models from installed packages."""

import sys

import numpy as np
import pytest
from support import QUICK, assignments, linear_network, run

import raysearch
from raysearch.cli.main import main
from raysearch.errors import InputError
from raysearch.models import functions
from raysearch.runs.settings import resolve_run

LOCAL = {"engine": "local", "tracking": False}
MODULE = """
import pathlib
import typing
import keras
from my_layers import Power

if typing.TYPE_CHECKING:
    from raysearch import Case

pathlib.Path("imported").touch()

def plain(case: Case, width=3, kernel=(1, 4)):
    window = keras.Input(case.shape)
    x = keras.layers.GlobalMaxPooling2D()(keras.layers.Conv2D(width, kernel)(window))
    return keras.Model(window, keras.layers.Dense(1)(x))

def squaring(case):
    return keras.Sequential([keras.Input(case.shape), Power(), keras.layers.Flatten(), keras.layers.Dense(1)])
"""
LAYERS = """
import keras

class Power(keras.Layer):
    def call(self, x):
        return keras.ops.square(x)
"""
PLUGIN = """
import numpy as np
import raysearch

class Loudest(raysearch.Detector):
    def _score(self, windows, first_bin):
        return (windows**2).sum((1, 3)).max(1)

class LoudestSettings(raysearch.ModelSettings):
    def examples(self, case, bank, rng, count):
        return np.ones((count, 1), np.float32), self.labels(count)

    def build(self, case):
        import keras
        return keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])

    def detector(self, case, network):
        return Loudest(case)
"""


@pytest.fixture
def modules(tmp_path, monkeypatch):
    """A user's folder. Calling the result forgets its modules, as a new process would have."""

    def forget():
        functions._NAMED.clear()
        (tmp_path / "imported").unlink(missing_ok=True)
        for name in ("mynet", "my_layers", "loudest"):
            sys.modules.pop(name, None)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mynet.py").write_text(MODULE)
    (tmp_path / "my_layers.py").write_text(LAYERS)
    yield forget
    forget()


def test_a_run_imports_nothing_that_it_names_and_resumes_when_the_user_does(modules, tmp_path, capsys):
    command = ["train", "--out", "run", "--engine", "local", "--no-tracking"]
    assert main([*command, "--model", "mynet:plain", *assignments(QUICK), "model.width=5"]) == 0
    first = raysearch.open_run("run").summary
    assert first["model"] == "mynet:plain"
    modules()
    assert raysearch.load("run").network.layers[1].kernel.shape == (1, 4, 4, 5)
    raysearch.evaluate("run", seed=1, out="again", **LOCAL)
    assert main(["show", "run"]) == 0
    assert main([*command, "--config", "run/settings.yaml"]) == 2
    assert "add --model mynet:plain" in capsys.readouterr().err
    assert not (tmp_path / "imported").exists()
    (tmp_path / "run/model.keras").unlink()
    assert main([*command, "--config", "run/settings.yaml", "--model", "mynet:plain"]) == 0
    assert raysearch.open_run("run").summary == first


def test_layers_of_ones_own_load_only_with_their_code(modules):
    windows = raysearch.noise_windows("allsky-20-short", 3)
    scores = raysearch.train(model="mynet:squaring", out="run", **QUICK).model.score(windows, 0)
    modules()
    with pytest.raises(InputError, match="add --model mynet:squaring"):
        raysearch.load("run")
    np.testing.assert_allclose(raysearch.load("run", model="mynet.py:squaring").score(windows, 0), scores)


def test_a_function_travels_with_the_modules_beside_it(modules, tmp_path):
    import cloudpickle

    pickled = cloudpickle.dumps(resolve_run({"case": "allsky-20-short", "model": "mynet:squaring"}))
    modules()
    for name in ("mynet.py", "my_layers.py"):
        (tmp_path / name).unlink()
    settings = cloudpickle.loads(pickled)
    assert type(settings.model.build(settings.case).layers[0]).__name__ == "Power"


def test_a_function_that_was_edited_does_not_get_the_old_results(tmp_path):
    def with_units(units):
        return lambda case: linear_network(case, units)

    first = raysearch.train(model=with_units(2), out=tmp_path, **QUICK).summary
    assert raysearch.train(model=with_units(2), out=tmp_path, **QUICK).summary == first
    with pytest.raises(InputError, match=r"other inputs \(architecture\)"):
        raysearch.train(model=with_units(3), out=tmp_path, **QUICK)


def ending_in(*last):
    def build(case):
        import keras

        return keras.Sequential([keras.Input(case.shape), keras.layers.Flatten(), *(each(keras) for each in last)])

    return build


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("absent:build", "cannot import absent"),
        ("json:absent", "json has no function absent"),
        (lambda case: None, "must return a keras.Model"),
        (lambda case: 1 / 0, "ZeroDivisionError"),
        ({"name": linear_network, "unit": 3}, "unknown setting model.unit: .* takes units"),
        (ending_in(lambda keras: keras.layers.Dense(2)), "one logit a window"),
        (ending_in(lambda keras: keras.layers.Dense(1, "sigmoid")), "remove its last sigmoid"),
        (ending_in(lambda keras: keras.layers.Lambda(lambda x: x[:, :1])), "Replace a Lambda layer"),
    ],
)
def test_a_network_that_cannot_work_is_refused_before_any_training(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        raysearch.train(model=model, out=tmp_path / "run", **QUICK)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_sweep_may_have_models_on_an_axis(tmp_path):
    space = {"model": ["compact", linear_network]}
    sizes = QUICK | {"training": QUICK["training"] | {"epochs": 1, "validation_examples": 8}}
    trials = raysearch.sweep(space=space, trials=2, out=tmp_path, **sizes).trials
    assert sorted(trials["model"]) == ["compact", "support:linear_network"]
    assert list(trials["status"]) == ["finished"] * 2
    assert trials["p_det"].between(0, 1).all()


def test_an_installed_model_is_trained_on_its_own_examples(modules, tmp_path, monkeypatch):
    (tmp_path / "loudest.py").write_text(PLUGIN)
    (about := tmp_path / "loudest-1.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: loudest\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[raysearch.models]\nloudest = loudest:LoudestSettings\n")
    monkeypatch.syspath_prepend(tmp_path)
    chosen = {"case": "allsky-20-short", "model": "loudest"}
    assert resolve_run(chosen, {"preset": "paper"}).transport == "float32"
    with pytest.raises(InputError, match="without examples of its own"):
        resolve_run(chosen, {"transport": "signals"})
    result = raysearch.train(model="loudest", **QUICK)
    assert type(raysearch.load(result)).__name__ == "Loudest"
    assert result.summary["p_det"] > 0.3


@pytest.mark.slow
def test_the_command_prints_no_log_line_of_tensorflow(modules):
    output = run("train", "--model", "mynet:plain", "--engine", "local", "--no-tracking", *assignments(QUICK))
    lines = [line for line in output.replace("\r", "\n").splitlines() if line and not line.startswith("training ")]
    assert [line.split()[0] for line in lines] == ["Training", "p_det", "Report:"]
