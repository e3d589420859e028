"""What the product does differently when it sees a GPU, run on whatever device there is."""

import shutil
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, weights

import raysearch
from raysearch import parallel, streams
from raysearch.cw import prior, signals
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import device_noise, networks
from raysearch.models.compact import design
from raysearch.models.large_kernel import strides
from raysearch.runs.engine import LocalEngine
from raysearch.runs.settings import resolve_run
from raysearch.runs.skymap import map_sky
from raysearch.runs.window_task import WindowTask

CASE = raysearch.get_case("allsky-20-short")


@pytest.fixture
def see_a_gpu(monkeypatch):
    def pretend():
        monkeypatch.setattr(networks, "has_gpu", lambda: True)
        monkeypatch.setattr(networks, "batch_size", lambda shape: 64)

    return pretend


@given(st.integers(0, 4), st.integers(0, 20))
def test_threads_keep_the_order_and_work_only_a_little_ahead(threads, count):
    started, names = [], set()

    def work(shard):
        started.append(shard)
        names.add(threading.current_thread().name)
        return shard

    results = parallel.in_threads(work, range(count), threads)
    for expected, result in zip(range(count), results, strict=True):
        assert result == expected >= max(started) - threads
    assert (threading.current_thread().name in names) == (count > 0 and not threads)


@pytest.mark.parametrize(
    ("size", "kernel", "stride"),
    [((4, 24), (1, 14), (1, 4)), ((5, 22), (2, 6), (2, 4)), ((3, 9), (2, 2), (2, 4)), ((1, 7), (1, 3), (1, 2))],
)
def test_folded_strides_give_the_same_convolution(size, kernel, stride, see_a_gpu):
    keras = networks.import_keras()
    network = keras.Sequential([keras.Input((*size, 3)), keras.layers.Conv2D(5, kernel, stride, padding="same")])
    inputs = streams.normal(streams.generator(0, "unit-test"), (2, *size, 3))
    plain = np.asarray(network(inputs))
    see_a_gpu()
    assert "convolution_op" in vars(strides.fold(network).layers[0])
    np.testing.assert_allclose(network(inputs), plain, atol=1e-5)


def test_signals_in_the_devices_noise_are_those_made_on_the_host():
    params = prior.draw(CASE, streams.generator(0, "unit-test"), 16, depth=0.01)
    params["first_bin"][0] += CASE.bins // 2  # partly outside its window
    windows = device_noise.in_noise(
        signals.strips(CASE, params), params["first_bin"], CASE.bins, streams.generator(1, "unit-test")
    )
    noise = (np.asarray(windows) - raysearch.signal_windows(CASE, params)).reshape(16, -1)
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert abs(np.corrcoef(noise) - np.eye(16)).max() < 0.1


@pytest.mark.parametrize("larger", [{"filters": 192}, {"codewords": 4096}])
def test_a_larger_compact_network_takes_batches_whose_tensors_fit_a_gpu(larger, monkeypatch):
    """The sizes are those in the network's traced graph."""
    import tensorflow as tf

    from raysearch.models.compact.detector import CompactDetector
    from raysearch.models.compact.network import CompactNetwork

    monkeypatch.setattr(networks, "has_gpu", lambda: True)
    run = resolve_run({"case": "allsky-20", "model": "compact"})
    network = CompactNetwork(design.design(run.model, run.case).layout.model_copy(update=larger))
    windows = tf.TensorSpec((CompactDetector(run.case, network).batch, *run.case.shape))
    graph = tf.function(network.call, autograph=False).get_concrete_function(windows).graph
    largest = max(tensor.shape.num_elements() or 0 for step in graph.get_operations() for tensor in step.outputs)
    assert 0.5e9 < 4 * largest < 8e9  # bytes: it keeps a card busy, and leaves room on one of 40 GB


def test_batches_that_threads_make_and_send_ahead_give_the_same_weights(see_a_gpu, monkeypatch, tmp_path):
    few = {"training": {"epochs": 1, "steps_per_epoch": 6, "precision": "float32"}, "transport": "signals"}
    senders, send = [], networks.to_device
    monkeypatch.setattr(networks, "to_device", lambda array: senders.append(threading.current_thread()) or send(array))
    LocalEngine().train(WindowTask(resolve_run(TINY, few)), Folder(tmp_path / "cpu"))
    assert set(senders) <= {threading.current_thread()}
    see_a_gpu()
    LocalEngine().train(WindowTask(resolve_run(TINY, few)), Folder(tmp_path / "gpu"))
    assert sum(sender is not threading.current_thread() for sender in senders) >= 6 * 2  # inputs and targets
    assert np.quantile(abs(weights(tmp_path / "gpu") - weights(tmp_path / "cpu")), 0.999) < 1e-5


def test_gpu_trainers_sum_their_gradients_with_nccl():
    from raysearch.training import distributed

    assert [distributed.communication(gpu).implementation.name for gpu in (True, False)] == ["NCCL", "RING"]


def test_scores_are_the_same_and_a_nan_is_found_in_any_batch(tiny_run, see_a_gpu):
    windows = raysearch.noise_windows(CASE, 200)
    expected = raysearch.load(tiny_run).score(windows, 0)
    see_a_gpu()
    detector = raysearch.load(tiny_run)
    np.testing.assert_allclose(detector.score(windows, 0), expected, atol=1e-4)
    windows[150, 1, 2, 3] = np.nan
    with pytest.raises(InputError, match=r"first at \[150, 1, 2, 3\]"):
        detector.score(windows, 0)


def test_a_sky_map_agrees_and_resumes_on_a_cpu(tiny_run, see_a_gpu, monkeypatch, tmp_path):
    run, sizes = Folder(shutil.copytree(tiny_run, tmp_path / "run")), {"positions": 32, "injections": 100}
    see_a_gpu()
    first = map_sky(run, LocalEngine(), sizes)
    counts = run.read_table("skymap.parquet")["detected"]
    monkeypatch.undo()
    run.delete("skymap.parquet")
    for shard in range(1, 16):
        (run / "shards" / "sky").delete(f"{shard:06}.parquet")
    resumed = map_sky(run, LocalEngine(), sizes)
    assert first["gpu"]
    assert [first["p_det"], resumed["p_det"]] == pytest.approx([0.5, 0.5], abs=0.1)
    assert first["p_det"] == pytest.approx(resumed["p_det"], abs=0.04)
    np.testing.assert_array_equal(run.read_table("skymap.parquet")["detected"][:2], counts[:2])
