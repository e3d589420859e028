"""What a notebook may do: use the engine from a thread, with its own classes, handlers and logging, and its own Ray."""

import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from raysearch import streams
from raysearch.cluster import on_demand
from raysearch.cluster.engine import RayEngine
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.training.task import Task, TrainingSettings


class Overflowing(Task):
    """One example, which the second of two workers gets in the third step, overflows half-precision gradients."""

    seed, monitor, wants_gpu = 0, None, False

    def __init__(self, batch_size, micro_batch=None):
        sizes = {"epochs": 1, "steps_per_epoch": 8, "batch_size": batch_size, "micro_batch": micro_batch}
        self.training = TrainingSettings(**sizes, learning_rate=0.01, precision="mixed_float16")

    def source(self, bank):
        inputs = streams.normal(streams.generator(0, "unit-test"), (256, 8)) / 2
        labels = (inputs[:, :1] > 0).astype(np.float32)
        inputs[90:92], labels[90:92, 0] = 1000, (0, 1)  # whatever the network says of them, it is wrong once
        return lambda split, start, count: (inputs[start : start + count], labels[start : start + count])

    def build(self):
        import keras
        import tensorflow as tf

        class NotesXla(keras.layers.Layer):
            def build(self, shape):
                self.compiled = self.add_weight((), "zeros", trainable=False, autocast=False)

            def call(self, inputs, training=False):
                if training:
                    self.compiled.assign(float(tf.__internal__.get_enclosing_xla_context() is not None))
                return inputs

        return keras.Sequential([keras.Input((8,)), NotesXla(), keras.layers.Dense(1)])

    def compile(self, model, optimizer):
        import keras

        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=True)


def on_a_private_ray():
    on_demand.PATIENCE_SECONDS = 0  # so Ray takes over after one shard
    with RayEngine() as engine, engine.pool(os.getpid, gpu=False) as pool:
        places, shards = zip(*pool.map(lambda state, shard: (state, shard), range(200)), strict=True)
        assert shards == tuple(range(200))
        assert os.getpid() not in places[1:]
        with pytest.raises(InputError, match="4096 CPUs and 0 GPUs"), RayEngine(4096).pool(int):
            pass


def on_the_notebooks_ray():
    with RayEngine(2) as engine:
        engine.train(Overflowing(32, micro_batch=8), Folder(sys.argv[1]))


def in_a_thread(work):
    with ThreadPoolExecutor() as threads:
        threads.submit(work).result()


def assert_handlers_work(signals):
    for number, handled in signals.items():
        handled.clear()
        os.kill(os.getpid(), number)
        assert handled.wait(30)
    logging.getLogger("notebook").info(word := str(time.time()))
    assert Path("notebook.log").read_text().endswith(f"{word}\n")


if __name__ == "__main__":
    logging.basicConfig(filename="notebook.log", filemode="w", level=logging.INFO)
    signals = {signal.SIGINT: threading.Event(), signal.SIGTERM: threading.Event()}
    for number in signals:
        signal.signal(number, lambda number, frame: signals[number].set())
    variables = dict(os.environ)
    in_a_thread(on_a_private_ray)
    for key in [key for key in os.environ if key.startswith("TF_") and key not in variables]:
        del os.environ[key]  # or the notebook's Ray would pass our defaults on
    assert_handlers_work(signals)

    import ray
    import ray.train

    loggers = [logging.getLogger(name) for name in ("", "ray", "ray.train")]
    assert (ray.is_initialized(), loggers[1].level) == (False, logging.INFO)
    handler = signal.getsignal(signal.SIGTERM)
    ray.init("local", num_cpus=2, include_dashboard=False)
    signal.signal(signal.SIGTERM, handler)
    levels = [logger.level for logger in loggers]
    in_a_thread(on_the_notebooks_ray)
    assert [logger.level for logger in loggers] == levels
    assert_handlers_work(signals)
    assert ray.get(ray.remote(num_cpus=2)(lambda: "open, and free").remote(), timeout=120)
