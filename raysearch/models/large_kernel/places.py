"""The power form gives a logit for each place along frequency and kind of signal: their sizes, targets and loss."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch import streams
from raysearch.cw import geometry, prior, tracks
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.cw.source import Params
from raysearch.models import banks

MOST_SWEEP = 16  # bins within a stretch; a longer one would need more filters than a small network has
DRIFT_A_UNIT = 4  # bins from one stretch to the next that the second layer's plain kernels follow
LEAST_STAGES = 3  # the paper's
LEAST_PLACES = 6  # in a crop: the signal's, its two neighbours, and some noise
KIND_SCALES = (8, 2.7, 2.2, 2.2, 1.25)  # of the offset and the drift, in places, and of the direction
SIGNAL, NOISE, NEITHER = 1, 0, -1
_LEFT_OUT = -1e4  # a logit that adds nothing to a sum of exponentials


@dataclass(frozen=True)
class Layout:
    """Bins are those of a stretch, unless a name says otherwise."""

    joined: int  # segments a stretch
    stretches: int
    sweep: float  # the most bins that a signal covers within a stretch
    unit: int  # bins by which the second layer's kernels and stride are multiplied

    @classmethod
    @functools.lru_cache(maxsize=16)
    def of(cls, case: Case, stretch_duration: float | None) -> Layout:
        """By default the longest stretch that is affordable, up to a day: after one, the Earth's rotation repeats."""
        joined = int(np.clip(round((stretch_duration or DAY) / case.segment_duration), 1, case.segments))
        while not stretch_duration and joined > 1 and joined * case.signal_width(joined) > MOST_SWEEP:
            joined //= 2
        drift = joined**2 * case.signal_width(case.segments) / case.segments if joined < case.segments else 0
        unit = max(1, round(drift / DRIFT_A_UNIT))
        return cls(joined, math.ceil(case.segments / joined), joined * case.signal_width(joined), unit)

    @property
    def stages(self) -> int:
        """Each halves the rows in time, and the last takes all that are left: three at most."""
        return max(LEAST_STAGES, math.ceil(math.log2(self.stretches / 3)) + 1)

    @property
    def stride(self) -> int:
        """From one place to the next."""
        return self.unit * 2**self.stages

    @property
    def block_bins(self) -> int:
        """The fewest segment bins that are a whole number of places."""
        return self.stride // math.gcd(self.stride, self.joined)

    @property
    def least_bins(self) -> int:
        """Of a crop, in segment bins."""
        return self.block_bins * math.ceil(LEAST_PLACES * self.stride / (self.joined * self.block_bins))


class Kinds:
    """The prior's signals, sorted into kinds by their offset within a place, their drift and their direction.

    Naming the kind takes about ten bits, where saying that there is a signal takes under one. So each example teaches
    far more. The kinds are only labels: no weight comes from them.
    """

    def __init__(self, case: Case, layout: Layout, count: int) -> None:
        self._case, self._layout = case, layout
        rng, draws = streams.generator(0, "train/kinds"), banks.DRAWS_PER_CELL * count
        sources = prior.draw_sources(case, rng, draws)
        points = self._points(sources | {"drift": tracks.drift(case.observation, sources)}, rng.uniform(size=draws))
        metric = np.eye(points.shape[1])
        self.centres = banks.codebook(points, metric, count, rng, rounds=4).astype(np.float32)
        self._spread = float(banks.nearest(points, self.centres, metric)[1].mean())

    @classmethod
    @functools.lru_cache(maxsize=4)
    def of(cls, case: Case, layout: Layout, count: int) -> Kinds:
        return cls(case, layout, count)

    def targets(self, bins: int, params: Params, rows: slice, count: int) -> np.ndarray:
        """float32 [count, place + kind] for examples of `bins` segment bins, whose `rows` hold signals of `params`.

        Each place is `SIGNAL`, `NOISE` or `NEITHER`. A signal's kinds have shares that sum to 1.
        """
        layout = self._layout
        places = math.ceil(bins * layout.joined / layout.stride)
        middle = (params["track_low"] + params["track_high"]) / 2 - params["first_bin"]
        place, offset = np.divmod((middle * layout.joined + 0.5) / layout.stride, 1)
        distance = (np.arange(places) - place[:, None]) % places
        is_beside = np.minimum(distance, places - distance) == 1
        wanted = np.zeros((count, places + len(self.centres)), np.float32)
        wanted[rows, :places] = np.select([distance == 0, is_beside], [SIGNAL, NEITHER], NOISE)
        wanted[rows, places:] = self._shares(self._points(params, offset).astype(np.float32))
        return wanted

    def _points(self, params: Params, offset: np.ndarray) -> np.ndarray:
        """[n, 5], scaled so that a unit step along any axis changes a signal about equally."""
        drift = params["drift"] * self._case.segment_duration * self._layout.joined / self._layout.stride
        direction = geometry.unit_vector(params["alpha"], params["delta"])
        return np.column_stack([offset, drift, direction]) * KIND_SCALES

    def _shares(self, points: np.ndarray) -> np.ndarray:
        nearness = (2 * points @ self.centres.T - (self.centres**2).sum(1)) / self._spread
        shares = np.exp(np.maximum(nearness - nearness.max(1, keepdims=True), -30))
        return shares / shares.sum(1, keepdims=True)


def place_logits(logits: Any) -> Any:
    """[batch, place] from the network's [batch, place, kind]: the mean of the kinds' odds."""
    from keras import ops

    return ops.logsumexp(logits, axis=-1) - math.log(logits.shape[-1])


def loss(kind_weight: float) -> Callable[[Any, Any], Any]:
    """The cross-entropies of a miss at the signal's place, of its kind, and of a false alarm at any place of noise."""
    from keras import ops

    def place_loss(wanted: Any, logits: Any) -> Any:
        (at_places, shares), places = ops.split(wanted, [logits.shape[1]], axis=1), place_logits(logits)
        is_signal = ops.cast(ops.equal(at_places, SIGNAL), "float32")
        miss = ops.sum(is_signal * ops.softplus(-places), axis=1)
        false_alarm = ops.softplus(ops.logsumexp(ops.where(ops.equal(at_places, NOISE), places, _LEFT_OUT), axis=1))
        wrong_kind = -ops.sum(shares * ops.log_softmax(ops.einsum("bp,bpk->bk", is_signal, logits)), axis=1)
        return miss + false_alarm + kind_weight * wrong_kind

    return place_loss
