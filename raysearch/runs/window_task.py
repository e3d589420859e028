"""Training a continuous-wave model: its examples, and p_det after each epoch."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raysearch import streams
from raysearch.cw import bank as banks
from raysearch.data import case_noise
from raysearch.models import device_noise
from raysearch.runs.settings import RunSettings
from raysearch.studies import efficiency, injections, thresholds
from raysearch.training.task import Batch, Fetch, Source, Task

EXAMPLES_PER_BLOCK = 16
CROPS_PER_BLOCK = 64  # a few narrow examples would cost less than the calls that draw them


class WindowTask(Task):
    def __init__(self, settings: RunSettings) -> None:
        self.settings, self.training, self.seed = settings, settings.training, settings.seed
        self.wants_gpu = settings.model.wants_gpu
        if settings.validation.signals:
            self.monitor, self.maximise = "val_p_det", True

    def bank_blocks(self) -> Sequence[Callable[[], Any]]:
        return self.settings.model.bank_recipes(self.settings.case, self.seed, self.settings.bank_size, "train")

    def memory_bytes(self) -> int:
        case, batch = self.settings.case, self.training.micro_batch or self.training.batch_size
        return banks.bank_bytes(case, self.settings.bank_size) + 4 * math.prod(case.shape) * batch

    def source(self, bank: Sequence[Any]) -> Source:
        return WindowSource(self.settings, self.settings.model.bank(bank, self.settings.bank_size, "train"))

    def receiver(self) -> Callable[[Batch], Batch]:
        if self.settings.transport != "signals":
            return super().receiver()  # Keras widens float16 itself
        windows = device_noise.window_maker(self.settings.model.example_bins(self.settings.case))
        return lambda batch: (windows(*batch[:-1]), batch[-1])

    def build(self) -> Any:
        return self.settings.model.build(self.settings.case)

    def compile(self, model: Any, optimizer: Any) -> None:
        model.compile(optimizer, self.settings.model.loss(), jit_compile=self.settings.model.jit_compile)

    def measure(self, model: Any, fetch: Fetch) -> dict[str, float]:
        """p_det on validation signals and on the bank's, treating windows as independent."""
        settings = self.settings
        if not settings.validation.signals:
            return {}
        scoring = settings.model.detector(settings.validation_case, model)

        def scores(split: str, count: int) -> np.ndarray:
            return np.concatenate([scoring.score(*batch) for batch in fetch(split, count)])

        rate = thresholds.false_alarm_in(scoring.case.band, settings.evaluation.false_alarm)
        threshold = thresholds.from_independent(scores("validation/noise", settings.validation_noise), rate)
        splits = {"val_p_det": "validation/signals"}
        if settings.model.needs_bank:
            splits["train_p_det"] = "train/signals"
        metrics: dict[str, float] = {}
        for name, split in splits.items():
            metrics |= efficiency.p_det(scores(split, settings.validation.signals), threshold).fields(name)
        return metrics


class WindowSource:
    """The model's examples for "train" and "validation"; whole windows and first bins for other splits."""

    def __init__(self, settings: RunSettings, bank: Any) -> None:
        self.settings, self.case, self.bank = settings, settings.case, bank
        self._scored, self._noise_windows = settings.validation_case, settings.validation_noise
        self._block = functools.lru_cache(1)(self._make_block)  # batches may be smaller than blocks

    def __call__(self, split: str, start: int, count: int) -> Batch:
        return streams.from_blocks(functools.partial(self._block, split), self._size(split), start, count)

    def _size(self, split: str) -> int:
        if split not in ("train", "validation"):
            return injections.block_size(self._scored)
        is_cropped = self.settings.model.example_bins(self.case) < self.case.bins
        return CROPS_PER_BLOCK if is_cropped else EXAMPLES_PER_BLOCK

    @functools.cached_property
    def _validation_bank(self) -> Any:
        model, size = self.settings.model, min(self.settings.bank_size, banks.BLOCK_SIZE)
        blocks = [recipe() for recipe in model.bank_recipes(self.case, self.settings.seed, size, "validation")]
        return model.bank(blocks, size, "validation")

    def _make_block(self, split: str, index: int) -> Batch:
        settings, case, size = self.settings, self.case, self._size(split)
        rng = streams.generator(settings.seed, split, index)
        if split == "train" and settings.transport == "signals":
            rows = settings.model.signal_rows(case)
            strips, params = settings.model.draw_signals(case, self.bank, rng, len(range(size)[rows]))
            sparse = device_noise.sparse_examples(strips, params["first_bin"], rows, size, rng)
            return *sparse, settings.model.targets(case, params, size)
        if split == "train":
            inputs, labels = settings.model.examples(case, self.bank, rng, size)
            return inputs.astype(settings.transport, copy=False), labels
        if split == "validation":
            return settings.model.examples(case, self._validation_bank, rng, size)
        return self._scored_block(split, index, rng, size)

    def _scored_block(self, split: str, index: int, rng: np.random.Generator, size: int) -> Batch:
        settings, case = self.settings, self._scored
        if split == "validation/signals":
            drawn = injections.Injections(case, settings.validation.signals, settings.seed, split)
            windows, params = drawn.block(index)
            return windows, params["first_bin"]
        if split == "train/signals":
            windows = case_noise.random(case, split, rng, size)
            strips, params = self.bank.draw(rng, size, case.bins)
            strips.add_to(windows, params["first_bin"], case.depth / case.test_depth(params["freq"]))
            return windows, params["first_bin"]
        windows = case_noise.unrepeated(case, split, rng, index * size, size)
        freq = np.interp(index * size, [0, self._noise_windows], case.freq)
        return windows, np.full(size, round(freq * case.segment_duration))
