"""What the training loop needs to know about a network."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from raysearch.errors import InputError
from raysearch.schema import Settings

Batch = tuple[np.ndarray, ...]
Request = tuple[str, int, int]
"""A split, the index of the first example, and the number of examples."""
Source = Callable[[str, int, int], Batch]
"""Makes the inputs and targets of a request. Example i of a split must not depend on the request."""
Feed = Callable[[Iterable[Request]], Iterator[Batch]]
"""Answers requests in order. It may work ahead, and its arrays may be read-only."""
Fetch = Callable[[str, int], Iterator[Batch]]
"""The first so many examples of a split, in batches."""


class TrainingSettings(Settings):
    epochs: int = Field(12, ge=1, le=1_000_000)
    steps_per_epoch: PositiveInt = 500
    batch_size: int = Field(128, ge=2, le=65536, description="over all workers")
    micro_batch: PositiveInt | None = Field(None, description="most examples a pass; gradients accumulate")
    optimizer: Literal["adam", "muon"] = "adam"
    weight_decay: float = Field(0, ge=0, le=10, description="times the learning rate; of kernels only")
    learning_rate: PositiveFloat = 1e-3
    beta_1: float = Field(0.9, ge=0, lt=1)
    beta_2: float = Field(0.999, ge=0, lt=1)
    warmup_steps: NonNegativeInt = 0
    decay_fraction: float = Field(0.4, ge=0, le=1, description="the last share of steps, falling to rate 0")
    keep: Literal["best", "last"] = Field("best", description="which epoch's weights; last never stops early")
    patience: PositiveInt = Field(20, description="epochs without a better validation before stopping")
    validation_examples: NonNegativeInt = Field(0, description="for `val_loss`")
    precision: Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"] = "auto"

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def passes(self, workers: int) -> int:
        """Into how many equal micro-batches each of `workers` workers cuts its share of a batch."""
        share, rest = divmod(self.batch_size, workers)
        if rest or not share:
            raise InputError(f"training.batch_size {self.batch_size} cannot be split over {workers} workers")
        return next(n for n in range(1, share + 1) if share % n == 0 and share // n <= (self.micro_batch or share))

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        warming = (step + 1) / (self.warmup_steps + 1)
        decaying = (1 - step / self.steps) / self.decay_fraction if self.decay_fraction else 1
        return self.learning_rate * min(1, warming, decaying)


class Task(abc.ABC):
    """A network and its data. A task travels to generators and trainers, so it holds only settings."""

    training: TrainingSettings
    seed: int
    monitor: str | None = "val_loss"
    """The metric that picks the best epoch and detects a plateau; None keeps the last epoch."""
    maximise: bool = False
    wants_gpu: bool = True
    """Whether a trainer should have a GPU, if the cluster can have one."""
    made_from: str = ""
    """A digest of the settings and inputs. A checkpoint with another one is not resumed."""

    def bank_blocks(self) -> Sequence[Callable[[], Any]]:
        """Hashable recipes for data that is computed once and shared by a node's generators."""
        return ()

    def memory_bytes(self) -> int:
        """The size of the bank and of one batch, which every node with generators must hold."""
        return 0

    @abc.abstractmethod
    def source(self, bank: Sequence[Any]) -> Source:
        """The examples of "train", "validation" and any split that `measure` fetches."""

    def receiver(self) -> Callable[[Batch], Batch]:
        """What turns a "train" batch, on the trainer, from the form in which it travels into inputs and targets."""
        return lambda batch: batch

    @abc.abstractmethod
    def build(self) -> Any:
        """The untrained Keras model, with all its weights created. Keras's seed is already set."""

    def compile(self, model: Any, optimizer: Any) -> None:
        import keras

        model.compile(optimizer, keras.losses.BinaryCrossentropy(from_logits=True))

    def measure(self, model: Any, fetch: Fetch) -> dict[str, float]:
        """Further metrics, after each epoch."""
        return {}
