"""The layers of the compact network, in `keras.ops`.

`keras.ops` has no complex type, so a complex array carries an axis `part` of length 2: real, imaginary.
Frequency wraps around at the edges, which keeps the noise the same everywhere.
"""

import functools
import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from raysearch.models.compact.layout import HEAD_OVERSAMPLING, SCAN_OVERSAMPLING, NetworkLayout, tap_offsets
from raysearch.models.spectra import Tensor, correlator

FINE_STEP = HEAD_OVERSAMPLING // SCAN_OVERSAMPLING
TINY = 1e-6


class KeptTracks(NamedTuple):
    """The tracks that attention keeps; each field is int32 [batch, filter, block]."""

    place: Tensor  # frequency at mid-span, in samples of the head's spectrum
    slope: Tensor  # index into the fan


def _argmax(values: Tensor) -> Tensor:
    """Along the last axis of non-negative float32 values, good to their leading bits.

    XLA does not vectorise what it fuses into `ops.argmax`, which slows the fan 6-fold. Such floats sort
    as their bit patterns do, so the index rides through a plain maximum in the lowest bits.
    """
    low_bits = 2 ** (values.shape[-1] - 1).bit_length() - 1
    leading = ops.bitwise_and(ops.view(values, "int32"), ~low_bits)
    return ops.bitwise_and(ops.max(leading + ops.arange(values.shape[-1], dtype="int32"), axis=-1), low_bits)


def read_tracks(spectra: Tensor, index: Tensor, taps: int) -> Tensor:
    """The bins around `index` [batch, filter, block, stretch], as [..., stretch, part, detector x tap]."""
    _, stretches, samples, channels = spectra.shape
    index = ops.mod(index[..., None] + HEAD_OVERSAMPLING * tap_offsets(taps), samples)
    rows = ops.reshape(ops.arange(ops.shape(spectra)[0] * stretches, dtype="int32"), (-1, 1, 1, stretches, 1))
    bins = ops.take(ops.reshape(spectra, (-1, channels)), rows * samples + index, axis=0)
    return ops.reshape(ops.swapaxes(bins, -1, -2), (-1, *index.shape[1:4], 2, channels // 2 * taps))


class TrackLayer(keras.Layer):
    """Filters each stretch, sums the powers along a fan of tracks, and keeps the best of each block.

    Weights: `kernel` [part, filter, stretch, detector x tap, polarisation], and the fixed `drift`
    [filter, stretch], each filter's own track in samples of the scanned spectrum.
    """

    def __init__(self, layout: NetworkLayout, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout = layout
        rows = (layout.filters, layout.stretches)
        self.kernel = self.add_weight((2, *rows, layout.detectors * layout.taps, 2), "random_normal")
        self.drift = self.add_weight(rows, "zeros", trainable=False)
        self.built = True

    def call(self, spectra: Tensor, blocks: int) -> KeptTracks:
        """Hard attention: the choice of tracks passes no gradient."""
        shifts = self.layout.shifts(SCAN_OVERSAMPLING)
        reach = int(np.abs(shifts).max())
        power = self._power(ops.stop_gradient(spectra[:, :, ::FINE_STEP]), reach)
        samples = power.shape[-1] - 2 * reach

        # Static slices, so that XLA fuses the whole fan into one pass.
        sums = (
            sum(power[stretch, :, :, start : start + samples] for stretch, start in enumerate(starts))
            for starts in (shifts + reach).tolist()
        )
        best = ops.reshape(functools.reduce(ops.maximum, sums), (-1, power.shape[2], blocks, samples // blocks))
        place = _argmax(best) + ops.arange(blocks, dtype="int32") * (samples // blocks)

        # Summing the fan again at the few places kept is cheaper than remembering the slope everywhere.
        index = place[None, ..., None] + (shifts.T + reach)[:, None, None, None, :]
        index = ops.reshape(index, (len(shifts.T), -1, place.shape[1], blocks * len(shifts)))
        fan = ops.sum(ops.take_along_axis(power, index, axis=-1), axis=0)
        slope = ops.argmax(ops.reshape(fan, (-1, *place.shape[1:], len(shifts))), axis=-1)
        return KeptTracks(place * FINE_STEP, slope)

    def _power(self, spectra: Tensor, margin: int) -> Tensor:
        """[stretch, batch, filter, frequency] power without the filters' drifts, and `margin` each side."""
        layout, samples = self.layout, spectra.shape[2]
        kernel = ops.stop_gradient(self.kernel)
        matrix = ops.reshape(correlator(kernel[0], kernel[1]), (layout.filters, layout.stretches, -1, layout.taps, 4))
        matrix = ops.reshape(ops.transpose(matrix, (1, 4, 0, 3, 2)), (layout.stretches, 4 * layout.filters, -1))
        reach = SCAN_OVERSAMPLING * (layout.taps // 2)
        wrapped = ops.take(spectra, np.arange(-reach, samples + reach) % samples, axis=2)

        def one_stretch(arguments: tuple[Tensor, Tensor, Tensor]) -> Tensor:
            weights, spectrum, drift = arguments
            taps = [spectrum[..., start : start + samples] for start in range(0, 2 * reach + 1, SCAN_OVERSAMPLING)]
            outputs = ops.matmul(weights, ops.concatenate(taps, axis=1))
            parts = ops.unstack(ops.reshape(outputs, (-1, 4, layout.filters * samples)), axis=1)
            power = sum(ops.square(part) for part in parts)
            index = ops.mod(drift[:, None], samples) + np.arange(-margin, samples + margin, dtype=np.int32) % samples
            index = ops.where(index < samples, index, index - samples)  # cheaper than a remainder
            return ops.take(power, index + samples * ops.arange(layout.filters, dtype="int32")[:, None], axis=1)

        # A stretch at a time keeps the filters' outputs in the CPU's cache.
        drifts = ops.transpose(ops.cast(self.drift, "int32"))
        return ops.map(one_stretch, (matrix, ops.transpose(wrapped, (1, 0, 3, 2)), drifts))

    def follow(self, tracks: KeptTracks) -> Tensor:
        """[batch, filter, block, stretch] sample of the head's spectrum that each track passes through."""
        drift = FINE_STEP * ops.cast(self.drift, "int32")[:, None, :]
        fan = ops.take(self.layout.shifts(HEAD_OVERSAMPLING), tracks.slope, axis=0)
        return tracks.place[..., None] + drift + fan

    def significance(self, bins: Tensor) -> Tensor:
        """[batch, filter, block] power along each track, in standard deviations above its noise mean."""
        matrix = correlator(self.kernel[0], self.kernel[1])
        outputs = ops.einsum("bgnsk,gskc->bgnsc", ops.reshape(bins, (-1, *bins.shape[1:4], matrix.shape[2])), matrix)
        mean = ops.sum(ops.square(matrix), axis=(1, 2, 3))
        variance = 2 * ops.sum(ops.square(ops.einsum("gskc,gskd->gscd", matrix, matrix)), axis=(1, 2, 3))
        power = ops.sum(ops.square(outputs), axis=(3, 4))
        return (power - mean[:, None]) * ops.rsqrt(variance[:, None] + TINY)


class CoherentHead(keras.Layer):
    """Adds the stretches of each kept track with their phases, and turns the power into a logit.

    Weights: `kernel` [part, filter, stretch, detector x tap, polarisation, head filter], the `codebook` of
    phases [stretch, codeword] in radians, `prior` [filter, slope, head filter], and the `readout` of the
    total and the linearly polarised power.
    """

    def __init__(self, layout: NetworkLayout, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout = layout
        inputs = layout.detectors * layout.head_taps
        shape = (2, layout.filters, layout.stretches, inputs, 2, layout.head_filters)
        self.kernel = self.add_weight(shape, "random_normal")
        self.codebook = self.add_weight((layout.stretches, layout.codewords), keras.initializers.RandomUniform(-3, 3))
        self.prior = self.add_weight((layout.filters, layout.slopes, layout.head_filters), "zeros")
        self.readout = self.add_weight((2,), keras.initializers.Constant([0.3, 0.0]))
        self.built = True

    def call(self, bins: Tensor, place: Tensor, slope: Tensor) -> Tensor:
        """[batch, filter, block] logit of each track, from the bins along it."""
        layout = self.layout
        groups, blocks = layout.head_groups, bins.shape[2]
        amplitudes = ops.einsum("bgnsk,gskc->bgnsc", self._unwind(bins, place, slope), self._orthonormal())
        shape = (-1, layout.filters, blocks, groups, layout.stretches // groups, 2, 2, layout.head_filters)
        amplitudes = ops.transpose(ops.reshape(amplitudes, shape), (6, 3, 0, 1, 2, 7, 5, 4))
        amplitudes = ops.reshape(amplitudes, (2, groups, -1, 2 * layout.stretches // groups))
        phases = ops.reshape(self.codebook, (groups, -1, layout.codewords))
        codewords = correlator(ops.cos(phases), ops.sin(phases))
        a_real, a_imaginary = ops.split(ops.matmul(amplitudes[0], codewords), 2, axis=-1)
        b_real, b_imaginary = ops.split(ops.matmul(amplitudes[1], codewords), 2, axis=-1)

        power = sum(ops.square(part) for part in (a_real, a_imaginary, b_real, b_imaginary))
        circular = 2 * (a_real * b_imaginary - a_imaginary * b_real)
        linear = ops.sqrt(ops.relu(ops.square(power) - ops.square(circular)) + TINY)
        logits = ops.sum(self.readout[0] * (power - 4) + self.readout[1] * (linear - math.pi), axis=0)
        logits = ops.reshape(logits, (-1, layout.filters, blocks, layout.head_filters, layout.codewords))
        rows = ops.arange(layout.filters, dtype="int32")[:, None] * layout.slopes + slope
        prior = ops.take(ops.reshape(self.prior, (-1, layout.head_filters)), rows, axis=0)
        return ops.logsumexp(ops.logsumexp(logits, axis=-1) + prior, axis=-1)

    def _unwind(self, bins: Tensor, place: Tensor, slope: Tensor) -> Tensor:
        """Remove the phase that the track itself gathers from stretch to stretch."""
        layout = self.layout
        stretch = np.arange(layout.stretches, dtype=np.int32)
        steady = ops.cast(ops.mod(place[..., None] * stretch, HEAD_OVERSAMPLING), "float32") / HEAD_OVERSAMPLING
        # A spectrum's phase refers to the start of its stretch: reading it further along turns it too.
        turns = np.outer(layout.fan, layout.times**2) / 2 - layout.shifts(HEAD_OVERSAMPLING) / HEAD_OVERSAMPLING / 2
        angle = 2 * math.pi * (steady + ops.take((turns % 1).astype(np.float32), slope, axis=0))[..., None]
        cos, sin = ops.cos(angle), ops.sin(angle)
        real, imaginary = bins[..., 0, :], bins[..., 1, :]
        return ops.concatenate([real * cos + imaginary * sin, imaginary * cos - real * sin], axis=-1)

    def _orthonormal(self) -> Tensor:
        """The kernel with its polarisations orthonormal in each group, so that noise gives chi-squared."""
        layout = self.layout
        kernel = ops.reshape(self.kernel, (2, layout.filters, layout.head_groups, -1, 2, layout.head_filters))

        def dot(left: Tensor, right: Tensor) -> Tensor:
            return ops.sum(left * right, axis=(0, 3), keepdims=True)

        first, second = kernel[..., 0, :], kernel[..., 1, :]
        first = first * ops.rsqrt(dot(first, first) + TINY)
        turned = ops.stack([-first[1], first[0]])
        second = second - dot(first, second) * first - dot(turned, second) * turned
        second = second * ops.rsqrt(dot(second, second) + TINY)
        kernel = ops.concatenate([first, second], axis=-1)
        kernel = ops.reshape(kernel, (2, layout.filters, layout.stretches, -1, 2 * layout.head_filters))
        return correlator(kernel[0], kernel[1])
