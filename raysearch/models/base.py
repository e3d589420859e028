"""What every continuous-wave model provides. Studies, sweeps and searches know nothing else about one."""

import abc
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from raysearch import parallel
from raysearch.cw import signals
from raysearch.cw.bank import Bank, Block, recipes
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.data import case_noise
from raysearch.errors import InputError, RunError
from raysearch.formats.folder import Folder, Table
from raysearch.models import device_noise, networks
from raysearch.schema import Preset, Settings

LOUD_SHARE = 0.15  # of the training signals, where there are lines
LOUDEST = 100.0  # times their usual amplitude, which makes them as loud as any line


class Detector(abc.ABC):
    """Gives each window a statistic, which is a detection if it exceeds `threshold`."""

    depends_on_frequency = False
    """Whether the statistic of noise depends on `first_bin`, so that each frequency needs its own threshold."""
    batch: int | None = None
    """The most windows that `score` gives `_score` at once."""
    on_gpu = False
    """Whether `_score` is given tensors on a GPU, and from several threads."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._threshold: float | None = None

    @property
    def threshold(self) -> float:
        if self._threshold is None:
            raise InputError("this detector has no threshold yet: run `raysearch evaluate` on its folder")
        return self._threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._threshold = value

    def score(self, windows: np.ndarray, first_bin: np.ndarray | int) -> np.ndarray:
        """The statistic [n] of whitened `windows` [n, segments, bins, channels].

        `first_bin` is the lowest bin, counted from 0 Hz: one for all windows or one for each.
        """
        windows = np.asarray(windows)
        if windows.shape[1:] != self.case.shape:
            expected = ", ".join(map(str, self.case.shape))
            raise InputError(f"{self.case.name} takes windows of shape (n, {expected}), not {windows.shape}")
        first_bins = _first_bins(first_bin, len(windows))

        def scores(part: range) -> np.ndarray:
            checked = _finite(windows[part.start : part.stop], part.start)
            return self._finite_score(networks.to_device(checked) if self.on_gpu else checked, first_bins[part])

        parts = parallel.ranges(len(windows), self.batch or max(1, len(windows)))
        return np.concatenate([np.empty(0, np.float32), *parallel.in_threads(scores, parts, self.threads)])

    def score_in_noise(self, case: Case, params: Params, rng: np.random.Generator) -> np.ndarray:
        """The statistic [n] of signals of `case`, each in fresh noise. A GPU draws plain noise itself."""
        first_bin = params["first_bin"]
        if self.on_gpu and case.has_plain_noise:
            windows = device_noise.in_noise(signals.strips(case, params), first_bin, case.bins, rng)
            return self._finite_score(windows, first_bin)
        return self.score(case_noise.with_signals(case, "test", params, rng), first_bin)

    @property
    def threads(self) -> int:
        """How many should prepare windows and score them, beside the caller's."""
        return networks.FEEDING_THREADS if self.on_gpu else 0

    def slide(self, band: np.ndarray, first_bin: int) -> np.ndarray:
        """The statistic of the half-overlapping windows of `band` [segments, any bins, channels].

        The windows start at `window_starts(band.shape[1])`.
        """
        band = self.checked_band(band)
        parts = self.windows_at(band, self.window_starts(band.shape[1]))
        return np.concatenate([self.score(windows, first_bin + starts) for starts, windows in parts])

    def windows_at(self, band: np.ndarray, starts: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the `starts` at a time, with their windows of `band`."""
        step = max(1, 2**23 // math.prod(self.case.shape))
        for part in np.split(starts, range(step, len(starts), step)):
            yield part, np.stack([band[:, start : start + self.case.bins] for start in part])

    def candidates(self, band: np.ndarray, first_bin: int) -> Table:
        """The peaks of `band`: `statistic`, `freq` (Hz) and whatever else the model can estimate.

        By default a peak is a window louder than its neighbours, and `freq` is its centre.
        """
        scores = self.slide(band, first_bin)
        peaks = is_peak(scores)
        centres = first_bin + self.window_starts(band.shape[1])[peaks] + self.case.bins / 2
        return {"statistic": scores[peaks], "freq": centres / self.case.segment_duration}

    def window_starts(self, bins: int) -> np.ndarray:
        """Where windows start in a band of `bins` bins; the last one is moved to end with the band."""
        last = bins - self.case.bins
        return np.append(np.arange(0, last, self.case.bins // 2), last)

    def checked_band(self, band: np.ndarray) -> np.ndarray:
        band = _finite(band)
        segments, bins, channels = self.case.shape
        if band.ndim != 3 or band.shape[::2] != (segments, channels) or band.shape[1] < bins:
            raise InputError(f"a band must have shape ({segments}, {bins} or more, {channels}), not {band.shape}")
        return band

    def _finite_score(self, windows: Any, first_bin: np.ndarray) -> np.ndarray:
        scores = self._score(windows, first_bin)
        if not np.isfinite(scores).all():
            raise RunError("the model gave a non-finite statistic: are the windows whitened to unit variance?")
        return scores

    @abc.abstractmethod
    def _score(self, windows: np.ndarray, first_bin: np.ndarray) -> np.ndarray:
        """`score` for checked float32 windows (at least one) and an int64 `first_bin` [n]."""


class NetworkDetector(Detector):
    """The statistic is the logit of a network that takes whole windows."""

    batch: int

    def __init__(self, case: Case, network: Any) -> None:
        super().__init__(case)
        self.network = network
        self.batch, self.on_gpu = networks.batch_size(case.shape), networks.has_gpu()

    def _score(self, windows: np.ndarray, first_bin: np.ndarray) -> np.ndarray:
        return networks.predict(self.network, windows, self.batch)[:, 0].astype(np.float32, copy=False)


class ModelSettings(Settings):
    """One kind of model: its settings, its training examples, its network and its detector."""

    name: str
    needs_bank: ClassVar[bool] = True
    outputs: ClassVar[int] = 1
    """How many logits the network has; all share the label."""
    jit_compile: ClassVar[bool | str] = "auto"
    """Whether XLA compiles the network; Keras's "auto" means on a GPU or with JAX."""

    @property
    def wants_gpu(self) -> bool:
        """Whether evaluators should each have a GPU, if there are any, rather than be one for every core."""
        return True

    @property
    def label(self) -> str:
        """The model's name in reports."""
        return self.name

    @property
    def keys(self) -> list[str]:
        """Its settings, any of which can be an axis of a sweep."""
        return list(type(self).model_fields)

    @classmethod
    def has_plain_examples(cls) -> bool:
        """Whether they are noise plus signals of the bank, so that a trainer may be sent only the signals."""
        return cls.needs_bank and cls.examples is ModelSettings.examples

    @classmethod
    def preset(cls, preset: Preset, case: Case) -> dict[str, Any]:
        """Defaults for a run's `model`, `training`, `validation`, `evaluation` and `bank_size`.

        Here, the training of Joshi & Prix 2024, or a few minutes of it.
        """
        if preset == "paper":
            sizes = {"epochs": 10_000, "steps_per_epoch": 256, "batch_size": 256}
            return {"training": sizes | {"learning_rate": 1e-4, "decay_fraction": 0, "patience": 200}}
        larger = max(1, math.prod(case.shape) // 2048)  # than a window of the short cases
        batch = max(16, 128 // 2 ** (larger.bit_length() - 1))
        steps = max(20, 500 * 128 // (batch * larger))  # so that an epoch has the same number of values
        return {"training": {"epochs": 10, "steps_per_epoch": steps, "batch_size": batch}}

    @classmethod
    def preset_for(cls, preset: Preset, case: Case, given: Mapping[str, Any]) -> dict[str, Any]:
        """`preset`, for a model whose defaults depend on the `model` settings that the user has `given`."""
        return cls.preset(preset, case)

    def inputs(self, case: Case) -> dict[str, str]:
        """Fingerprints of what the network depends on beside these settings."""
        return {}

    def check(self, case: Case) -> None:
        """Raise `InputError` if these settings cannot work on `case`. Must be quick."""

    def stem_widths(self, case: Case) -> tuple[int, ...]:
        """The widths, in bins, of the first layer's kernels, for tables."""
        return ()

    def example_bins(self, case: Case) -> int:
        """The width of a training example."""
        return case.bins

    def bank_recipes(self, case: Case, seed: int, size: int, split: str) -> Sequence[Callable[[], Any]]:
        """Hashable functions, each of which makes a block of the bank. By default it holds `size` signals."""
        return recipes(case, seed, size, split)

    def bank(self, blocks: Sequence[Any], size: int, split: str) -> Any:
        """What `examples` is given, from those blocks."""
        return Bank(blocks, size, split)

    def validation_case(self, case: Case) -> Case:
        """The case whose windows are scored after each epoch."""
        return case

    def examples(self, case: Case, bank: Bank, rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """`count` inputs and targets. By default the case's noise, with signals of the bank in the `signal_rows`."""
        is_alone = np.ones(count, bool)
        is_alone[self.signal_rows(case)] = False
        windows = case_noise.for_examples(case, bank.split, rng, is_alone, self.example_bins(case))
        with_signal = windows[self.signal_rows(case)]
        strips, params = self.draw_signals(case, bank, rng, len(with_signal))
        strips.add_to(with_signal, params["first_bin"], loudness(case, rng, len(with_signal)))
        return windows, self.targets(case, params, count)

    def signal_rows(self, case: Case) -> slice:
        """Which examples hold a signal: by default every odd one."""
        return slice(1, None, 2)

    def draw_signals(self, case: Case, bank: Bank, rng: np.random.Generator, count: int) -> Block:
        """`count` signals for examples, each with the `first_bin` of its own."""
        return bank.draw(rng, count, self.example_bins(case))

    def targets(self, case: Case, params: Params, count: int) -> np.ndarray:
        """What the loss is given for `count` examples with the signals of `params`."""
        return self.labels(count)

    def labels(self, count: int) -> np.ndarray:
        """[count, outputs]: 1 in every odd row, and else 0."""
        return np.tile(np.arange(count, dtype=np.float32)[:, None] % 2, self.outputs)

    @abc.abstractmethod
    def build(self, case: Case) -> Any:
        """The untrained, uncompiled Keras model. Keras's own seed is already set."""

    def load(self, folder: Folder) -> Any:
        """The trained network. Override this to import the module that registers custom layers."""
        return networks.load(folder, self.jit_compile)

    def load_for(self, case: Case, folder: Folder) -> Any:
        """`load`, for a model that needs its case to do so."""
        return self.load(folder)

    def loss(self) -> Any:
        import keras

        return keras.losses.BinaryCrossentropy(from_logits=True)

    @abc.abstractmethod
    def detector(self, case: Case, network: Any) -> Detector:
        """The detector around a network from `build`. It must use the network's current weights."""


class NetworkSettings(ModelSettings):
    """A network that starts from random weights, with ways to make each example teach it more."""

    crop: bool = Field(False, description="train on the fewest bins that hold a signal; needs a network for any width")
    weakest_of: int = Field(1, ge=1, le=16, description="each signal is the weakest of so many from the bank")

    def example_bins(self, case: Case) -> int:
        return crop_bins(case) if self.crop else case.bins

    def draw_signals(self, case: Case, bank: Bank, rng: np.random.Generator, count: int) -> Block:
        return bank.draw(rng, count, self.example_bins(case), self.weakest_of)


def crop_bins(case: Case, multiple: int = 2) -> int:
    """The fewest bins that hold every signal, with three on either side for its leakage."""
    return min(case.bins, multiple * math.ceil((case.signal_width(case.segments) + 6) / multiple))


def loudness(case: Case, rng: np.random.Generator, count: int) -> np.ndarray:
    """Factors for training signals. Among lines some must be loud, or a network takes all that is loud for a line."""
    if not case.noise:
        return np.ones(count)
    return LOUDEST ** (rng.uniform(size=count) * (rng.uniform(size=count) < LOUD_SHARE))


def is_peak(scores: np.ndarray) -> np.ndarray:
    """Which scores are local maxima along the last axis; of equal neighbours, the first."""
    padded = np.pad(scores, [(0, 0)] * (scores.ndim - 1) + [(1, 1)], constant_values=-np.inf)
    return (scores > padded[..., :-2]) & (scores >= padded[..., 2:])


def _finite(values: np.ndarray, first_row: int = 0) -> np.ndarray:
    if np.iscomplexobj(values):
        raise InputError("windows are real: give each detector's real and imaginary part as two channels")
    values = np.asarray(values, np.float32)
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0]
        place[:1] += first_row
        raise InputError(f"the data hold NaN or infinity, first at {place.tolist()}")
    return values


def _first_bins(first_bin: np.ndarray | int, n: int) -> np.ndarray:
    values = np.asarray(first_bin, float)
    if values.shape not in ((), (1,), (n,)):
        raise InputError(f"first_bin must be one number or {n}, one a window; got shape {values.shape}")
    if not (np.isfinite(values).all() and (values >= 0).all() and (values % 1 == 0).all()):
        raise InputError("first_bin must be a whole number of bins, counted from 0 Hz")
    return np.broadcast_to(values, n).astype(np.int64)
