"""The compact network as a Keras model."""

import math
from typing import Any, NamedTuple, Self

import keras
import numpy as np
from keras import ops

from raysearch.models.compact import evidence
from raysearch.models.compact.layers import CoherentHead, TrackLayer, read_tracks
from raysearch.models.compact.layout import HEAD_OVERSAMPLING, SCAN_OVERSAMPLING, NetworkLayout
from raysearch.models.line_odds import LineOdds
from raysearch.models.spectra import Tensor, stretch_spectra

BIAS_RATE = 10  # the biases have much further to move than any other weight
NOISE_LOGIT = -1.5  # about where training leaves a typical crop of noise


class BlockLogits(NamedTuple):
    """What the network says of each block of frequency: [batch, block]."""

    logit: Tensor
    scan_logit: Tensor  # from the track layer alone
    position: Tensor  # the likeliest track's frequency at mid-span, in segment bins from the input's first


@keras.saving.register_keras_serializable("raysearch")
class CompactNetwork(keras.Model):
    """Maps [batch, segment, any number of bins, channel] to logits [batch, 2].

    The first is the detection statistic. The second comes from the track layer alone, and gives that
    layer the gradient that hard attention withholds.
    """

    def __init__(self, layout: NetworkLayout, **kwargs: Any) -> None:
        super().__init__(dtype="float32", **kwargs)  # mixed precision would blur frequencies and phases
        self.layout = layout
        self.scan = TrackLayer(layout, name="scan", dtype="float32")
        self.head = CoherentHead(layout, name="head", dtype="float32")
        if layout.line_width:
            self.lines = LineOdds(layout.line_width, name="lines")
            self.lines.build((None,), (None, evidence.size(layout)))
        # Of the scan's significance in each logit, and then each logit's offset.
        self.gain = self.add_weight((2,), keras.initializers.Constant([0.0, 2.0]))
        self.bias = self.add_weight((2,), "zeros")
        self.built = True

    def start_from(self, weights: dict[str, np.ndarray]) -> None:
        """Take the result of `design.starting_weights`."""
        self.scan.kernel.assign(weights["scan_kernel"])
        self.scan.drift.assign(weights["drift"])
        self.head.kernel.assign(weights["head_kernel"])
        self.head.codebook.assign(weights["codebook"])
        self.head.prior.assign(weights["prior"])

    def centre_on(self, noise: np.ndarray) -> None:
        """Set the biases from a few crops of noise, so that training need not bend other weights to do it."""
        run = self.call
        if keras.backend.backend() == "jax":  # which would otherwise compile every slice of the fan by itself
            import jax

            run = jax.jit(run)
        logits = ops.convert_to_numpy(run(ops.convert_to_tensor(noise)))
        self.bias.assign_add((NOISE_LOGIT - np.median(logits, axis=0)) / BIAS_RATE)

    def call(self, windows: Tensor) -> Tensor:
        blocks = self.blocks(windows)
        return ops.stack([ops.max(blocks.logit, axis=1), ops.max(blocks.scan_logit, axis=1)], axis=-1)

    def blocks(self, windows: Tensor) -> BlockLogits:
        layout = self.layout
        blocks = math.ceil(windows.shape[2] / layout.block_bins)
        windows = ops.pad(windows, ((0, 0), (0, 0), (0, blocks * layout.block_bins - windows.shape[2]), (0, 0)))
        spectra = stretch_spectra(windows, layout.stretch_segments, layout.stretches, HEAD_OVERSAMPLING)
        tracks = self.scan(spectra, blocks=blocks)
        path = self.scan.follow(tracks)
        bins = read_tracks(spectra, path, layout.head_taps)
        margin = (layout.head_taps - layout.taps) // 2
        inner = ops.reshape(bins, (-1, *bins.shape[1:-1], layout.detectors, layout.head_taps))
        inner = inner[..., margin : margin + layout.taps]
        significance = self.scan.significance(inner)
        coherent = self.head(bins, tracks.place, tracks.slope)

        at_mid_span = np.maximum(1 - np.abs(layout.times), 0).astype(np.float32)[:, None]  # interpolates
        bend = ops.matmul(self.scan.drift, at_mid_span) / SCAN_OVERSAMPLING
        position = (ops.cast(tracks.place, "float32") / HEAD_OVERSAMPLING + bend) / layout.stretch_segments
        logits = coherent + self.gain[0] * significance + BIAS_RATE * self.bias[0]
        scan_logits = self.gain[1] * significance + BIAS_RATE * self.bias[1]
        if layout.line_width:
            powers = evidence.along_tracks(inner, self.scan.kernel, layout)
            powers += evidence.beside_tracks(windows, spectra, position, layout)
            drift = ops.cast(path[..., -1] - path[..., 0], "float32") / HEAD_OVERSAMPLING
            features = evidence.features(powers, logits, drift)
            logits, scan_logits = ops.unstack(self.lines(ops.stack([logits, scan_logits]), features))
        likeliest = ops.take_along_axis(position, ops.argmax(logits, axis=1)[:, None], axis=1)[:, 0]
        return BlockLogits(ops.logsumexp(logits, axis=1), ops.logsumexp(scan_logits, axis=1), likeliest)

    def get_config(self) -> dict[str, Any]:
        return {"layout": self.layout.model_dump(), "name": self.name}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(NetworkLayout.parse(config["layout"]), name=config["name"])
