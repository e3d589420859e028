"""A bank of burst models, each with the log odds that it is present in whitened data rather than Gaussian noise.

A model is Gaussian: an unknown complex amplitude times one template, or noise in one band for some time. With N
complex degrees of freedom that share an expected squared SNR E, and an energy q found in them, the log of the Bayes
factor is q E / (E + 2 N) / 2 - N ln(1 + E / 2 N). Adding the log of the model's prior share gives the log odds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from scipy.special import softmax

from raysearch.burst.scan import grid, kernels
from raysearch.burst.scan.grid import CELLS_PER_SECOND, FREQUENCIES

EXPECTED_ENERGY = 50.0  # E: the squared SNR, in one detector, of the weakest bursts that can be found
_AVERAGED = 5  # models in a waveform; they match up to 12 % more of a burst than the best alone, and more add little
_LATEST = 0.4  # s after its peak by which a template has ended; the rest of its second comes before the peak


@dataclass(frozen=True)
class FilterGroup:
    """Filters of one family and width, which are transformed together."""

    family: str
    filters: np.ndarray  # complex64 [filter, width] of unit norm, in steps of 1 Hz; each peaks at time 0
    first: np.ndarray  # [filter] Hz at which each starts
    shares: np.ndarray  # [filter] prior probabilities
    lengths: tuple[int, ...] = (1,)  # output samples over which energy is summed; 1 for templates

    @property
    def width(self) -> int:
        return self.filters.shape[1]

    @cached_property
    def on_blocks(self) -> tuple[np.ndarray, np.ndarray]:
        return grid.on_block_grid(self.filters, _LATEST), grid.BLOCK * self.first

    @cached_property
    def weights(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lengths, and the gain and bias [filter, length] that turn summed output energy into log odds."""
        lengths = np.array(self.lengths)
        bandwidth = 1 / np.square(grid.power(self.filters)).sum(axis=1, keepdims=True)  # independent outputs a second
        freedom = np.maximum(lengths * bandwidth / self.width, 1)
        gain = freedom / lengths * EXPECTED_ENERGY / (EXPECTED_ENERGY + 2 * freedom) / 2
        trials = len(lengths) * bandwidth / np.sqrt(freedom)  # a second
        bias = np.log(self.shares[:, None] / trials) - freedom * np.log1p(EXPECTED_ENERGY / (2 * freedom))
        return lengths, gain.astype(np.float32), bias.astype(np.float32)

    def full_filters(self) -> np.ndarray:
        """[filter, 1025] at all of a snippet's frequencies."""
        full = np.zeros((len(self.filters), len(FREQUENCIES)), np.complex64)
        np.put_along_axis(full, self.first[:, None] + np.arange(self.width), self.filters, axis=1)
        return full


@dataclass(frozen=True)
class BestModels:
    """The best model of each group, for each of n snippets; arrays are [n, group]."""

    log_odds: np.ndarray
    filter: np.ndarray  # counted through all groups
    span: np.ndarray  # s over which energy was summed; 0 for a template
    time: np.ndarray  # s from the snippet's start

    def top(self, rank: int = 0) -> BestModels:
        """Only the best of all groups, or the next best, and so on; arrays are [n]."""
        return self.rows((np.arange(len(self.log_odds)), np.argsort(-self.log_odds, axis=1)[:, rank]))

    def rows(self, chosen: np.ndarray | tuple[np.ndarray, np.ndarray]) -> BestModels:
        return BestModels(self.log_odds[chosen], self.filter[chosen], self.span[chosen], self.time[chosen])


@dataclass(frozen=True)
class BurstBank:
    groups: Sequence[FilterGroup]

    @cached_property
    def _filters(self) -> np.ndarray:
        return np.concatenate([group.full_filters() for group in self.groups])

    @cached_property
    def _shapes(self) -> np.ndarray:
        """[3, filter] mean frequency, rms bandwidth and rms duration."""
        envelopes = grid.envelopes(self._filters)
        times = (np.arange(envelopes.shape[1]) / envelopes.shape[1] - _LATEST) % 1
        return np.array([*grid.moments(grid.power(self._filters), FREQUENCIES), grid.moments(envelopes, times)[1]])

    def search(self, blocks: np.ndarray) -> np.ndarray:
        """The best log odds in each cell of one detector's `blocks` [n, 8193]."""
        cells = np.full((len(blocks), grid.BLOCK * CELLS_PER_SECOND), kernels.NOTHING)
        for group in self.groups:
            for block, own in zip(blocks, cells, strict=True):
                kernels.raise_cells(kernels.correlate(block[None], *group.on_blocks)[0], *group.weights, own)
        margin = round(grid.BLOCK_MARGIN * CELLS_PER_SECOND)
        return cells[:, margin:-margin].ravel()

    def fit(self, snippets: np.ndarray, reach: float) -> BestModels:
        """The best models of `snippets` [n, 1025] that are centred within `reach` s of the trigger's cell."""
        start, end = grid.CELLS_BEFORE / CELLS_PER_SECOND - reach, (grid.CELLS_BEFORE + 1) / CELLS_PER_SECOND + reach
        trials = np.empty((len(self.groups), len(snippets), 4))
        snippets, counted = np.ascontiguousarray(snippets, np.complex64), 0
        for group, best in zip(self.groups, trials, strict=True):
            low, high = max(1, round(start * group.width)), min(round(end * group.width) + 1, group.width - 1)
            for first in range(0, len(snippets), grid.BLOCK):  # as much as a block, which fits the cache
                part = slice(first, first + grid.BLOCK)
                outputs = kernels.correlate(snippets[part], group.filters, group.first)
                kernels.best_trials(outputs, *group.weights, low, high, best[part])
            lengths = np.take(group.lengths, best[:, 2].astype(int))
            best[:, 1] += counted
            best[:, 2] = np.where(lengths > 1, lengths / group.width, 0)
            best[:, 3] /= group.width
            counted += len(group.filters)
        log_odds, index, span, time = trials.T
        return BestModels(log_odds, index.astype(int), span, time)

    def waveforms(self, snippets: np.ndarray, fits: BestModels) -> np.ndarray:
        """Spectra [n, 1025] of the burst in each snippet: a mean over the best few models, weighted by their odds."""
        best = [fits.top(rank) for rank in range(_AVERAGED)]
        log_odds = np.array([each.log_odds for each in best])
        # No model is exact, and their errors grow with the loudness, so the odds overstate how much better one is.
        weights = softmax(log_odds / (2 + 0.1 * np.maximum(log_odds[0], 0)), axis=0).astype(np.float32)
        explained = np.zeros(snippets.shape, np.complex64)
        for weight, each in zip(weights, best, strict=True):
            explained += weight[:, None] * self._explained(snippets, each)
        return explained

    def describe(self, fits: BestModels) -> dict[str, np.ndarray]:
        """Columns [n]: the best `log_odds`, each family's, and the best model's time, mean frequency and rms widths."""
        best, family = fits.top(), np.array([group.family for group in self.groups])
        frequency, bandwidth, duration = self._shapes[:, best.filter]
        return {
            "log_odds": best.log_odds,
            **{name: fits.log_odds[:, family == name].max(axis=1) for name in dict.fromkeys(family.tolist())},
            "time": best.time,
            "frequency": frequency,
            "bandwidth": bandwidth,
            "duration": np.maximum(duration, best.span / np.sqrt(12)),
        }

    def _explained(self, snippets: np.ndarray, fits: BestModels) -> np.ndarray:
        """The part of each snippet that its one model explains."""
        filters = self._filters[fits.filter]
        shapes = filters * grid.delayed(fits.time)
        noisy = fits.span > 0
        outputs = scipy.fft.ifft((snippets[noisy] * filters[noisy].conj())[:, :-1])
        outputs *= np.abs(np.arange(outputs.shape[1]) / outputs.shape[1] - fits.time[noisy, None]) <= (
            fits.span[noisy, None] / 2
        )
        shapes[noisy, :-1] = scipy.fft.fft(outputs) * np.sqrt(np.abs(filters[noisy, :-1]))
        shapes = grid.unit(shapes)
        amplitude = np.vecdot(shapes, snippets)
        # A band of noise is read from the data, so Wiener's weight takes the detector's own noise out of it.
        noise = 2 * fits.span / np.square(grid.power(filters)).sum(axis=1)
        weight = np.maximum(1 - noise / (grid.power(amplitude) + 1e-9), 0.1)
        return shapes * (weight * amplitude).astype(np.complex64)[:, None]
