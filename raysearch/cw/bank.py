"""A bank of precomputed signals, built in blocks so that a smaller bank is a prefix of a larger."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raysearch import streams
from raysearch.cw import prior, signals, tracks
from raysearch.cw.case import Case
from raysearch.cw.source import Params
from raysearch.cw.strips import Strips

BLOCK_SIZE = 1024
_TAIL_BINS = 52  # leakage kept around a track: enough for 99.2 % of the power at worst

Block = tuple[Strips, Params]


@dataclass(frozen=True)
class BlockRecipe:
    """Makes one block when called. Equal recipes give equal blocks, so a recipe is also a cache key."""

    case: Case
    seed: int
    split: str
    index: int

    def __call__(self) -> Block:
        params = prior.draw(self.case, streams.generator(self.seed, f"{self.split}/bank", self.index), BLOCK_SIZE)
        params |= {
            "power": signals.rho_squared(self.case, params),
            "drift": tracks.drift(self.case.observation, params),
        }
        return signals.strips(self.case, params).trimmed(strip_width(self.case)), params


def strip_width(case: Case) -> int:
    return 2 * math.ceil((case.signal_width() * (signals.OFF_CENTRE if case.orbit else 1) + _TAIL_BINS) / 2)


def recipes(case: Case, seed: int, size: int, split: str = "train") -> list[BlockRecipe]:
    return [BlockRecipe(case, seed, split, index) for index in range(math.ceil(size / BLOCK_SIZE))]


def bank_bytes(case: Case, size: int) -> int:
    strips = BLOCK_SIZE * math.ceil(size / BLOCK_SIZE) * len(case.detectors) * case.segments
    return strips * 8 * (strip_width(case) + 1)


class Bank:
    """The first `size` signals of `blocks`. The strips are never copied, so they can be shared memory."""

    def __init__(self, blocks: Sequence[Block], size: int, split: str = "train") -> None:
        self.size, self.split = size, split
        self._strips = [strips for strips, _ in blocks]
        keys = blocks[0][1] if blocks else ()
        self.params = {key: np.concatenate([params[key] for _, params in blocks])[:size] for key in keys}

    @classmethod
    def build(cls, case: Case, seed: int, size: int, split: str = "train") -> Bank:
        return cls([recipe() for recipe in recipes(case, seed, size, split)], size, split)

    def draw(self, rng: np.random.Generator, n: int, bins: int, weakest_of: int = 1) -> Block:
        """`n` signals, each the weakest of so many at random, with a fresh `first_bin` that keeps it inside `bins`."""
        drawn = rng.integers(self.size, size=(n, weakest_of))
        chosen = drawn[np.arange(n), self.params["power"][drawn].argmin(1)]
        places = [(self._strips[index // BLOCK_SIZE], index % BLOCK_SIZE) for index in chosen]
        strips = Strips(
            np.array([block.values[row] for block, row in places]),
            np.array([block.offsets[row] for block, row in places]),
        )
        params = {key: values[chosen] for key, values in self.params.items()}
        return strips, params | {"first_bin": prior.place(params, bins, rng)}
