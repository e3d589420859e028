"""The three kinds of network in the burst study, as tasks for the training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from raysearch import streams
from raysearch.burst import projection, quality, sets
from raysearch.burst import waveforms as wf
from raysearch.burst.settings import BLOCK, BurstSettings
from raysearch.training.task import Batch, Fetch, Source, Task

WAVEFORM_BYTES = 4 * wf.SAMPLES  # also those of a half-precision example
DRAWN_TOGETHER = 50  # examples that share a random stream
ADAPTING_BLOCKS = 5  # of waveforms, from which a network takes its starting point


class GanTask(Task):
    """The conditional GAN. The epoch whose waveforms measure best is kept."""

    monitor = "val_quality"
    maximise = True

    def __init__(self, settings: BurstSettings) -> None:
        self.settings, self.training, self.seed = settings, settings.gan_training, settings.seed

    def bank_blocks(self) -> Sequence[Callable[[], np.ndarray]]:
        centred = self.settings.gan.architecture == "dense"
        return [sets.AnalyticBlock(self.seed, i, centred) for i in range(self.settings.waveforms // BLOCK)]

    def memory_bytes(self) -> int:
        return self.settings.waveforms * WAVEFORM_BYTES

    def source(self, bank: Sequence[np.ndarray]) -> Source:
        def batch(split: str, start: int, count: int) -> Batch:
            def normals(index: int) -> Batch:
                rng = streams.generator(self.seed, f"gan/{split}/latent", index)
                return (streams.normal(rng, (DRAWN_TOGETHER, 2 * self.settings.gan.latent)),)

            rows = _shuffled(self.seed, f"gan/{split}", len(bank) * BLOCK, start, count)
            (latent,) = streams.from_blocks(normals, DRAWN_TOGETHER, start, count)
            classes = wf.one_hot(rows % len(wf.CLASSES))
            return np.hstack([_take(bank, rows), classes, latent]), np.zeros((count, 1), np.float32)

        return batch

    def build(self) -> Any:
        from raysearch.burst import gans

        gan = gans.build_gan(self.settings.gan)
        if isinstance(gan, gans.DenseGan):
            gan.adapt(np.concatenate([block() for block in self.bank_blocks()[:ADAPTING_BLOCKS]]))
        return gan

    def compile(self, model: Any, optimizer: Any) -> None:
        from raysearch.burst.gans import compile_gan

        compile_gan(model, optimizer)

    def measure(self, model: Any, fetch: Fetch) -> dict[str, float]:
        measured = assess_gan(model, self.seed, "validation", self.settings.quality.validation)
        return {f"val_{name}": value for name, value in quality.summarise(*measured).items()}


class CnnTask(Task):
    """The paper's network, on a fixed set of noisy examples that every epoch sees again."""

    def __init__(self, settings: BurstSettings, run: str, mixing: wf.Mixing) -> None:
        self.run, self.mixing, self.seed, self.counts = run, mixing, settings.seed, settings.examples
        validation = min(settings.cnn_training.validation_examples or np.inf, self.counts.validation)
        self.training = settings.cnn_training.replace(validation_examples=validation)

    def bank_blocks(self) -> Sequence[Callable[[], np.ndarray]]:
        return [
            _StoredExamples(self.run, self.seed, self.mixing, split, index)
            for split, count in (("train", self.counts.train), ("validation", self.counts.validation))
            for index in range(count // BLOCK)
        ]

    def memory_bytes(self) -> int:
        return (self.counts.train + self.counts.validation) * WAVEFORM_BYTES

    def source(self, bank: Sequence[np.ndarray]) -> Source:
        def batch(split: str, start: int, count: int) -> Batch:
            if split == "train":
                rows = _shuffled(self.seed, f"cnn/{self.mixing}", self.counts.train, start, count)
            else:
                rows = self.counts.train + start + np.arange(count)
            return _take(bank, rows).astype(np.float32), (rows[:, None] % 2 == 0).astype(np.float32)

        return batch

    def build(self) -> Any:
        from raysearch.burst.classifiers import paper_network

        return paper_network()


class CoherentTask(Task):
    """The coherent network, on waveforms of all three sets with a fresh sky, SNR and noise every time."""

    def __init__(self, settings: BurstSettings, run: str) -> None:
        self.settings, self.run = settings, run
        self.training, self.seed = settings.coherent_training, settings.seed
        self.monitor = "val_loss" if self.training.validation_examples else None

    def bank_blocks(self) -> Sequence[Callable[[], np.ndarray]]:
        """Training waveforms, then one block of each set for validation."""
        return [
            sets.WaveformBlock(self.run, self.seed, mixing, f"coherent-{split}", index)
            for split, count in (("train", self.settings.coherent_waveforms), ("validation", BLOCK))
            for index in range(count // BLOCK)
            for mixing in wf.MIXINGS
        ]

    def memory_bytes(self) -> int:
        return len(self.bank_blocks()) * BLOCK * WAVEFORM_BYTES

    def source(self, bank: Sequence[np.ndarray]) -> Source:
        def batch(split: str, start: int, count: int) -> Batch:
            blocks = bank[: -len(wf.MIXINGS)] if split == "train" else bank[-len(wf.MIXINGS) :]

            def make(index: int) -> Batch:
                rng = streams.generator(self.seed, f"coherent/{split}", index)
                waveforms = _take(blocks, rng.integers(len(blocks) * BLOCK, size=DRAWN_TOGETHER // 2))
                examples, snr = projection.examples(rng, waveforms, self.settings.coherent_snr)
                return examples, (snr[:, None] > 0).astype(np.float32)

            return streams.from_blocks(make, DRAWN_TOGETHER, start, count)

        return batch

    def build(self) -> Any:
        from raysearch.burst.classifiers import coherent_network

        network = coherent_network()
        blocks = self.bank_blocks()[: -len(wf.MIXINGS)][: ADAPTING_BLOCKS * len(wf.MIXINGS)]
        network.get_layer("bank").adapt(projection.whiten(np.concatenate([block() for block in blocks])))
        return network

    def compile(self, model: Any, optimizer: Any) -> None:
        import keras

        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=True)


def assess_gan(gan: Any, seed: int, split: str, per_class: int) -> tuple[quality.Qualities, quality.Qualities]:
    """The quality of the GAN's waveforms, and that of as many draws from the priors."""
    labels = sets.cycling_labels(per_class * len(wf.CLASSES))
    generated = sets.sample_gan(gan, streams.generator(seed, f"quality/{split}/gan"), wf.one_hot(labels))
    return quality.assess(generated, labels), _assess_prior(seed, split, len(labels))


@lru_cache(maxsize=2)
def _assess_prior(seed: int, split: str, count: int) -> quality.Qualities:
    labels = sets.cycling_labels(count)
    return quality.assess(wf.draw(streams.generator(seed, f"quality/{split}/prior"), labels), labels)


@dataclass(frozen=True)
class _StoredExamples:
    """A block of a detection set in half precision, whose rounding is far below the noise."""

    run: str
    seed: int
    mixing: wf.Mixing
    split: str
    index: int

    def __call__(self) -> np.ndarray:
        return sets.example_block(self.run, self.seed, self.mixing, self.split, self.index)[0].astype(np.float16)


def _take(blocks: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    return np.array([blocks[row // BLOCK][row % BLOCK] for row in rows.tolist()])


def _shuffled(seed: int, name: str, size: int, start: int, count: int) -> np.ndarray:
    """Part of an endless sequence that visits each of `size` rows once a pass, in a new order."""
    return streams.from_blocks(lambda index: (_order(seed, name, size, index),), size, start, count)[0]


@lru_cache(maxsize=4)
def _order(seed: int, name: str, size: int, index: int) -> np.ndarray:
    return streams.generator(seed, f"{name}/order", index).permutation(size)
