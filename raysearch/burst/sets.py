"""The study's samples. Every block is a pure function of the seed, the GAN, its split and its index."""

import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from raysearch import streams
from raysearch.burst import projection
from raysearch.burst import waveforms as wf
from raysearch.burst.settings import BLOCK
from raysearch.formats.folder import Folder
from raysearch.models import networks

GAN = "gan"  # subfolders of a run
COHERENT = "coherent"
CNNS = {mixing: f"cnn-{mixing}" for mixing in wf.MIXINGS}

SetName = wf.Mixing | Literal["analytic"]
SETS: tuple[SetName, ...] = (*wf.MIXINGS, "analytic")


def load_network(run: Folder, name: str) -> Any:
    """The trained network in a run's subfolder `name`."""
    networks.import_keras()
    from raysearch.burst import classifiers, gans  # noqa: F401  (registers their layers)

    return networks.load(run / name, jit_compile=name == COHERENT or "auto")


def fingerprint(run: Folder, name: str) -> str:
    """Tells the trained network `name` from any other."""
    return f"{zlib.crc32((run / name).read_bytes(networks.MODEL_FILE)):08x}"


def sample_gan(gan: Any, rng: np.random.Generator, classes: np.ndarray) -> np.ndarray:
    """Waveforms [n, 1024] from random latent values and class vectors [n, 5]."""
    from raysearch.burst.gans import synthesise

    return synthesise(gan, streams.normal(rng, (len(classes), gan.settings.latent)), classes)


def cycling_labels(count: int) -> np.ndarray:
    """Class indices 0, 1, 2, 3, 4, 0, ..."""
    return np.arange(count) % len(wf.CLASSES)


@dataclass(frozen=True)
class AnalyticBlock:
    """Waveforms [BLOCK, 1024] of the classes in turn, for training the GAN."""

    seed: int
    index: int
    centred: bool

    def __call__(self) -> np.ndarray:
        rng = streams.generator(self.seed, "gan/waveforms", self.index)
        return wf.draw(rng, cycling_labels(BLOCK), centred=self.centred)


@dataclass(frozen=True)
class WaveformBlock:
    """Waveforms [count, 1024] of a detection set."""

    run: str
    seed: int
    name: SetName
    split: str
    index: int
    count: int = BLOCK

    def __call__(self) -> np.ndarray:
        rng = self.stream("waveforms")
        if self.name == "analytic":
            return wf.draw(rng, cycling_labels(self.count))
        return sample_gan(shared_gan(self.run), rng, wf.class_vectors(rng, self.count, self.name))

    def stream(self, purpose: str) -> np.random.Generator:
        return streams.generator(self.seed, f"{self.name}/{self.split}/{purpose}", self.index)


def example_block(run: str, seed: int, name: SetName, split: str, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Data [BLOCK, 1024, 2] and network SNR [BLOCK] of a detection set; odd rows hold only noise."""
    block = WaveformBlock(run, seed, name, split, index, BLOCK // 2)
    return projection.examples(block.stream("noise"), block())


def shared_gan(run: str) -> Any:
    """The run's GAN, loaded once a process."""
    return _load_gan(run, fingerprint(Folder(run), GAN))


@lru_cache(maxsize=1)
def _load_gan(run: str, _fingerprint: str) -> Any:
    return load_network(Folder(run), GAN)
