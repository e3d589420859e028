"""The compact network as a detector."""

import math

import keras

from raysearch.cw.case import Case
from raysearch.models import networks
from raysearch.models.blocks import BlockDetector
from raysearch.models.compact.network import CompactNetwork
from raysearch.models.spectra import Tensor

ACTIVATIONS_AN_INPUT = 32  # that a full GPU batch may have, about 4 GB; larger networks take smaller batches


class CompactDetector(BlockDetector):
    def __init__(self, case: Case, network: CompactNetwork) -> None:
        super().__init__(case, network, network.layout.block_bins)

    def _block_model(self, bins: int) -> keras.Model:
        return _CompiledBlocks(self.network)

    def _batch_size(self, bins: int) -> int:
        (segments, _, channels), layout = self.case.shape, self.network.layout
        blocks = math.ceil(bins / self._block)
        inputs = segments * blocks * self._block * channels
        if not self.on_gpu:
            return max(1, networks.batch_size((inputs,)) // 4)
        activations = layout.filters * max(inputs, 4 * layout.head_filters * layout.codewords * blocks)
        return networks.batch_size((max(inputs, activations // ACTIVATIONS_AN_INPUT),))


class _CompiledBlocks(keras.Model):
    """The network's blocks, compiled, with its weights shared: [batch, block, (logit, position)]."""

    def __init__(self, network: CompactNetwork) -> None:
        super().__init__(name="blocks", dtype="float32")
        self.network = network
        self.built = True
        self.compile(optimizer=None, jit_compile=True)

    def call(self, windows: Tensor) -> Tensor:
        blocks = self.network.blocks(windows)
        return keras.ops.stack([blocks.logit, blocks.position], axis=-1)
