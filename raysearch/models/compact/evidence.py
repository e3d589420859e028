"""What tells a kept track from a line: its power in each detector and stretch, and what lies beside it."""

import math

from keras import ops

from raysearch.models.compact.layout import NetworkLayout
from raysearch.models.spectra import Tensor, correlator, stretch_spectra

REACHES = (1, 4, 16)  # segment bins on either side of a track's middle in which lines are sought


def size(layout: NetworkLayout) -> int:
    return 6 + layout.detectors * (4 + 3 * len(REACHES))


def along_tracks(bins: Tensor, kernel: Tensor, layout: NetworkLayout) -> list[Tensor]:
    """Powers [batch, filter, block, feature] above those of noise, from the `bins` that the scan's `kernel` reads."""
    shape = (layout.filters, layout.stretches, layout.detectors, layout.taps, 2)
    real, imaginary = (ops.reshape(part, shape) for part in ops.unstack(ops.stop_gradient(kernel)))
    matrix = correlator(real, imaginary)
    matrix = matrix * ops.rsqrt(ops.sum(ops.square(matrix), axis=(1, 2, 3, 4), keepdims=True) / (4 * layout.stretches))
    bins = ops.reshape(ops.swapaxes(bins, -2, -3), (-1, *bins.shape[1:4], layout.detectors, 2 * layout.taps))
    filtered = ops.einsum("bgnsdk,gsdkc->bgnsdc", bins, matrix)

    joint = ops.sum(ops.square(ops.sum(filtered, axis=-2)), axis=-1, keepdims=True) - 4
    alone = ops.sum(ops.square(filtered), axis=-1) - 4 / layout.detectors
    raw = ops.sum(ops.square(bins), axis=-1) - 2 * layout.taps
    cross = joint - ops.sum(alone, axis=-1, keepdims=True)  # what the detectors gain by agreeing in phase
    each = ops.concatenate([joint, cross, alone, raw], axis=-1)
    return [ops.sum(each, axis=3), 2 * ops.max(each, axis=3)]


def beside_tracks(windows: Tensor, spectra: Tensor, position: Tensor, layout: NetworkLayout) -> list[Tensor]:
    """Likewise the loudest sinusoid, drifting sinusoid and excess power near each `position`, in segment bins."""
    bins, detectors = windows.shape[2], layout.detectors

    def power(values: Tensor) -> Tensor:
        """[batch, segment bin, frequency within it, detector], summed over time."""
        total = ops.sum(ops.square(values), axis=1)
        total = total[..., :detectors] + total[..., detectors:] - 2 * values.shape[1]
        return ops.reshape(total, (-1, bins, total.shape[1] // bins, detectors))

    # XLA hangs for good if each of its CPU threads is in an FFT. So this one is made to wait for that of `spectra`.
    in_turn = windows + 0 * spectra[:, :1, :1, :1]
    steady = ops.max(power(stretch_spectra(in_turn, layout.segments, 1, 2)), axis=2)
    excess = ops.sum(ops.reshape(ops.square(windows) - 1, (-1, layout.segments, bins, detectors, 2)), axis=(1, 4))
    drifting = ops.max(power(spectra), axis=2) if spectra.shape[2] >= bins else excess
    peaks, index = ops.concatenate([steady, drifting], axis=-1), ops.mod(ops.cast(ops.round(position), "int32"), bins)
    near = []
    for reach in REACHES:
        near.append(ops.max_pool(peaks, 2 * reach + 1, 1, "same"))
        near.append(ops.average_pool(excess, 2 * reach + 1, 1, "same") * math.sqrt(2 * reach + 1))
    index = ops.reshape(index, (-1, layout.filters * position.shape[2], 1))
    found = ops.take_along_axis(ops.concatenate(near, axis=-1), index, axis=1)
    return [ops.reshape(found, (-1, *position.shape[1:], found.shape[-1]))]


def features(parts: list[Tensor], logits: Tensor, drift: Tensor) -> Tensor:
    """[batch, filter, block, `size`], of order 1 for tracks of any loudness."""
    powers = ops.concatenate(parts, axis=-1)
    own = ops.maximum(powers[..., :1], 30.0)  # the track's whole power, which is about this in noise
    others = [ops.log(own / 60), ops.arcsinh(logits / 5)[..., None], ops.arcsinh(ops.abs(drift) / 4)[..., None] - 1]
    return ops.stop_gradient(ops.concatenate([ops.arcsinh(4 * powers[..., 1:] / own) - 1, *others], axis=-1))
