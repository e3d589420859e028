"""What a job may write to, use again and send to MLflow."""

import json
import os
import shutil
import signal
import sys
import threading

import numpy as np
import pytest
from support import BIN, QUICK, SILENT, TINY, config, free_port, is_listening, linear_network, started, wait_for

import raysearch
from raysearch import parallel
from raysearch.cli import main as cli
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.records import claims, tracking
from raysearch.records.folder import RunFolder
from raysearch.runs.settings import resolve_run

LOCAL = {"engine": "local", "tracking": False}
SMALL_MAP = {"positions": 12, "injections": 4, "rho_squared": 500, **LOCAL}


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.slow
def test_shards_left_by_a_search_of_a_signal_give_no_detection_in_noise(files, tmp_path):
    import gwpy.timeseries  # noqa: F401  (it changes Matplotlib, and the report must still be drawn)

    def loudest(data):
        found = raysearch.search_sfts(data.pattern, band="50:50.02", out=out, noise_windows=200, injections=0, **LOCAL)
        return found.candidates["p_value"].min()

    out, noise = tmp_path / "out", type(files)(tmp_path).make()
    assert loudest(files.make(files.signal(freq=50.01))) < 1e-6
    with pytest.raises(InputError, match=r"other inputs \(data\)"):
        loudest(noise)
    for path in out.glob("[!.]*.*"):
        path.unlink()
    assert loudest(noise) > 0.01


@pytest.mark.parametrize("name", ["report.html", "model.keras", "run.json", "shards/mine.txt"])
def test_a_folder_with_a_users_file_is_refused_untouched(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=r"neither empty nor a run folder|not written by raysearch"):
        raysearch.train(out=tmp_path, **TINY, **LOCAL)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]


@pytest.mark.parametrize("damage", [lambda content: content[:1000], lambda content: content + b"\0"])
def test_a_replaced_model_is_refused_everywhere(run, damage):
    (run / "model.keras").write_bytes(damage((run / "model.keras").read_bytes()))
    for use in (raysearch.evaluate, raysearch.sky_map, raysearch.load, lambda run: raysearch.train(out=run, **TINY)):
        with pytest.raises(InputError, match=r"model\.keras has changed"):
            use(run)


def test_edited_settings_do_not_relabel_old_results(run):
    (run / "settings.yaml").write_text((run / "settings.yaml").read_text().replace("epochs: 4", "epochs: 9"))
    before = contents(run)
    with pytest.raises(InputError, match=r"settings\.yaml has changed"):
        raysearch.train(config=run / "settings.yaml", out=run, **LOCAL)
    assert raysearch.open_run(run).settings["training"]["epochs"] == 4
    assert contents(run) == before


def test_a_setting_that_is_newer_than_the_folder_counts_as_its_default(run):
    record = json.loads((run / "run.json").read_text())
    del record["jobs"]["train"]["settings"]["transport"]
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="transport was None, is now float16"):
        claims.begin(Folder(run), claims.Claim("train", resolve_run(TINY, {"transport": "float16"})))
    assert claims.begin(Folder(run), claims.Claim("train", resolve_run(TINY))).is_current("model.keras")


def test_a_sky_map_goes_into_no_other_run_and_over_no_users_file(run, tiny_run):
    before = contents(run)
    with pytest.raises(InputError, match="holds the results of `raysearch train`"):
        raysearch.sky_map(tiny_run, out=run, **SMALL_MAP)
    assert contents(run) == before
    (run / "skymap.png").write_text("mine")
    with pytest.raises(InputError, match=r"skymap\.png is not this run's"):
        raysearch.sky_map(run, **SMALL_MAP)
    raysearch.evaluate(run, **LOCAL)
    assert "Sky map" not in (run / "report.html").read_text()
    assert contents(run)[run / "run.json"].count(b"skymap") == 0


def test_a_refused_request_leaves_nothing_so_that_a_smaller_one_trains(tmp_path, monkeypatch):
    out = tmp_path / "new" / "run"
    with monkeypatch.context() as patch:
        patch.setattr("raysearch.runs.window_task.WindowTask.memory_bytes", lambda task: 10**15)
        with pytest.raises(InputError, match="lower bank_size"):
            raysearch.train(model=linear_network, out=out, **QUICK | {"bank_size": 4_000_000})
    assert not list(tmp_path.iterdir())
    assert len(raysearch.train(model=linear_network, out=out, **QUICK).history) == 2


def items(_, shard):
    return {"item": np.array(shard)}


def test_shards_of_another_size_or_origin_are_not_used(tmp_path):
    def stored(size, made_from="a", state=lambda: None):
        shards = parallel.Shards(Folder(tmp_path), made_from)
        tables = parallel.stored_map(parallel.LocalPool(state), items, parallel.ranges(8, size), shards)
        return np.concatenate([table["item"] for table in tables]).tolist()

    assert stored(2) == stored(4) == stored(4, state=pytest.fail) == list(range(8))
    with pytest.raises(ZeroDivisionError):
        stored(4, "b", lambda: 1 / 0)


@pytest.mark.slow
def test_mlflow_gets_only_the_jobs_files_and_outlives_its_experiment(run, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "doomed")
    client = mlflow.MlflowClient(f"sqlite:///{tracking.embedded_store()}")
    client.delete_experiment(client.create_experiment("doomed"))
    (run / tracking.STATE_FILE).unlink()
    (run / "private.yaml").write_text("password: 1")
    raysearch.evaluate(run, engine="local")
    (logged,) = client.search_runs([client.get_experiment_by_name("doomed-2").experiment_id])
    sent = {artifact.path for artifact in client.list_artifacts(logged.info.run_id)}
    assert sent == {"evaluation.json", "model.keras", "report.html", "settings.yaml"}


def test_ctrl_c_inside_a_numba_kernel_gives_status_130(tmp_path, monkeypatch):
    import numba

    @numba.njit(nogil=True)
    def kernel(started, count):
        started[0], values = 1, np.ones(1)
        for _ in range(count):
            values[0] = np.sin(values[0] + 1)
        return values, values.copy()

    def interrupt():
        wait_for(lambda: flag[0])
        os.kill(os.getpid(), signal.SIGINT)

    def train(*_):
        threading.Thread(target=interrupt).start()
        kernel(flag, 5 * 10**7)

    flag = np.zeros(1)
    kernel(np.zeros(1), 1)
    monkeypatch.setattr(RunFolder, "train", train)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    try:
        assert cli.main(["train", *config(tmp_path), "--out", str(tmp_path / "run"), "--no-tracking"]) == 130
    finally:
        signal.signal(signal.SIGINT, handler)


@pytest.mark.slow
def test_an_interrupted_write_to_s3_leaves_the_old_or_the_new_object(monkeypatch):
    for key, value in {
        "AWS_ACCESS_KEY_ID": "a",
        "AWS_SECRET_ACCESS_KEY": "a",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(key, value)
    with started(BIN / "moto_server", "-H", "127.0.0.1", "-p", port := free_port(), **SILENT) as server:
        wait_for(lambda: is_listening(port), server)
        query = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}&allow_bucket_creation=true"
        folder = Folder(f"s3://bucket/run?{query}")
        folder.filesystem.create_dir("bucket")
        found = []
        for line in range(1, 100):  # Ctrl-C at each line of the write in turn
            folder.write_bytes("file", b"old")
            if not interrupted_at_line(line, folder.write_bytes, "file", b"new"):
                break
            found.append(folder.read_bytes("file"))
        assert len(found) > 4
        assert set(found) <= {b"old", b"new"}
        assert (folder.read_bytes("file"), folder.names()) == (b"new", ["file"])


def interrupted_at_line(number, function, *arguments):
    lines = iter(range(1, 10**6))

    def trace(frame, event, _):
        if event == "line" and next(lines) == number:
            raise KeyboardInterrupt
        return trace if frame.f_code is function.__code__ else None

    sys.settrace(trace)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False
