"""The power form as a detector."""

from typing import Any

import keras
import numpy as np
from keras import ops

from raysearch.cw.case import Case
from raysearch.models import networks
from raysearch.models.blocks import BlockDetector
from raysearch.models.large_kernel.places import Layout, place_logits

ACTIVATIONS_AN_INPUT = 8  # in the first layer, at the laptop preset's width, and over the paper's form's


class PlaceDetector(BlockDetector):
    def __init__(self, case: Case, network: keras.Model, layout: Layout) -> None:
        super().__init__(case, network, layout.block_bins)

    def _block_model(self, bins: int) -> keras.Model:
        return _CompiledBlocks(self.network, bins // self._block, self._block)

    def _batch_size(self, bins: int) -> int:
        segments, _, channels = self.case.shape
        return networks.batch_size((segments, bins, channels, ACTIVATIONS_AN_INPUT))


class _CompiledBlocks(keras.Model):
    """The loudest place of each block, and the block's middle: [batch, block, (logit, position)]."""

    def __init__(self, network: keras.Model, blocks: int, block_bins: int) -> None:
        super().__init__(name="blocks", dtype="float32")
        self.network, self.blocks, self.block_bins = network, blocks, block_bins
        self.built = True
        self.compile(optimizer=None)

    def call(self, windows: Any) -> Any:
        places = place_logits(self.network(windows))
        logits = ops.max(ops.reshape(places, (-1, self.blocks, places.shape[1] // self.blocks)), axis=2)
        middles = (np.arange(self.blocks, dtype=np.float32) + 0.5) * self.block_bins
        return ops.stack([logits, ops.zeros_like(logits) + middles], axis=-1)
