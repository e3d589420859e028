"""Networks that map whitened H1 and L1 data [n, 1024, 2] to the log odds of a burst [n, 1]."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from raysearch.burst.waveforms import RATE, SAMPLES

Tensor = Any

TAPS = 192  # samples in a filter
STRIDE = 4  # samples between trial times
STEPS = 64  # trial times, centred on the example
ZOOM = 11  # trial times, around the most promising one, that are combined coherently
MAX_DELAY = 10  # samples; light takes 10.25 between the sites
DELAYS = 2 * MAX_DELAY + 1
FILTER_NORM = 20  # of the stored filters; the larger, the more slowly Adam turns them
FIRST = (SAMPLES - STRIDE * STEPS - TAPS) // 2  # first sample of H1's first filter

# Starting filters as (frequencies in Hz, Gaussian width in s).
WAVELETS = [
    ((25, 35, 45, 55), 0.035),
    (range(70, 251, 15), 0.022),
    ((35, 50, 65, 90, 115, 140, 165, 190, 215, 240), 0.011),
    ((40, 70, 110, 150, 190, 230), 0.005),
    ((80, 160, 240), 0.002),
]
# Broad filters whose energy is summed over time, as (frequency in Hz, width in s, summing width in s).
BANDS = [
    (frequency, width, over)
    for frequency, width in (
        (160, 0.002),
        (160, 0.0035),
        (90, 0.003),
        (115, 0.007),
        (205, 0.007),
        (60, 0.009),
    )
    for over in (0.01, 0.025)
]
FAMILIES = (slice(-len(BANDS)), slice(-len(BANDS), None))


def paper_network() -> keras.Model:
    """Table 3 of McGinn et al. 2021, with the final sigmoid left to the loss."""
    return keras.Sequential(
        [
            keras.Input((SAMPLES, 2)),
            *(layers.Conv1D(8, 5, strides=2, padding="same", activation="swish") for _ in range(4)),
            layers.Flatten(),
            layers.Dense(100, activation="swish"),
            layers.Dropout(0.2),
            layers.Dense(1),
        ]
    )


def coherent_network() -> keras.Model:
    """A learned filter bank that combines the detectors coherently."""
    return keras.Sequential([keras.Input((SAMPLES, 2)), CoherentBank(name="bank")])


def compiled(method: Callable[[Tensor], Tensor], outputs: int) -> keras.Model:
    """A method of a `CoherentBank`, which gives [n, outputs], as a compiled model."""
    model = keras.Sequential([keras.Input((SAMPLES, 2)), layers.Lambda(method, output_shape=(outputs,))])
    model.compile(optimizer=None, jit_compile=True)
    return model


@keras.saving.register_keras_serializable("raysearch")
class CoherentBank(layers.Layer):
    """A trainable Bayes factor: log-sum-exp of coherent energy over time, delay and filter.

    A filter is an orthonormal pair. Its outputs in the two detectors form a 2 x 2 matrix of powers and
    cross power, whose larger eigenvalue is the squared SNR at the best ratio of antenna responses. The
    last filters sum that matrix over time first, which suits bursts that no single template fits.
    A cheap incoherent survey picks the stretch of time that is worth the coherent sum.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        wavelets = [(f, width) for frequencies, width in WAVELETS for f in frequencies]
        frequency, width = np.array(wavelets + [band[:2] for band in BANDS]).T
        times = (np.arange(TAPS)[:, None] - TAPS // 2) / RATE
        filters = np.exp(-np.minimum((times / width) ** 2, 30) + 2j * np.pi * frequency * times)
        over = np.array([band[2] for band in BANDS])
        freedom = np.concatenate([np.ones(len(wavelets)), np.hypot(1, over / width[len(wavelets) :])])

        def weight(value: np.ndarray) -> keras.Variable:
            return self.add_weight(shape=value.shape, initializer=lambda shape, dtype: ops.cast(value, dtype))

        self.filters = weight(np.stack([filters.real, filters.imag]))  # [2, taps, filters]
        self.log_summing_width = weight(np.log(over * RATE / STRIDE))
        self.log_gain = weight(np.log(0.42 * freedom**0.7))
        self.alignment = weight(np.full(len(width), -2.0))  # the sites respond with opposite signs
        self.filter_bias = weight(-13.3 - 1.5 * freedom**0.7)
        self.delay_bias = weight(np.zeros((DELAYS, 1)))

    def adapt(self, whitened: np.ndarray, rounds: int = 8) -> None:
        """Fit the wavelets to noiseless waveforms [n, 1024], which gradients would take far longer to do.

        As in k-means, each waveform picks its best filter and time, and each filter then becomes the plane
        that holds most of its waveforms' energy.
        """
        filters = np.array(self.filters)
        wavelets = filters[..., FAMILIES[0]]
        unit = whitened / np.linalg.norm(whitened, axis=1, keepdims=True)
        starts = slice(FIRST, FIRST + STRIDE * STEPS, 2)
        frames = np.lib.stride_tricks.sliding_window_view(unit, TAPS, axis=1)[:, starts]
        for _ in range(rounds):
            planes = np.linalg.qr(wavelets.T)[0].T  # [2, taps, filters]
            best = np.array([np.square(each.copy() @ planes).sum(axis=0).argmax() for each in frames])
            time, chosen = np.divmod(best, wavelets.shape[2])
            aligned = frames[np.arange(len(frames)), time]
            for index, plane in enumerate(planes.T):
                members = np.concatenate([aligned[chosen == index], 2 * plane.T])  # the old plane steadies it
                wavelets[..., index] = np.linalg.svd(members, full_matrices=False)[2][:2]
        self.filters.assign(FILTER_NORM * filters / np.linalg.norm(filters, axis=1, keepdims=True))

    def call(self, data: Tensor) -> Tensor:
        _, products = self._zoom(data)
        return _log_sum_exp(self._coherent(products))[:, None]

    def loudness(self, data: Tensor) -> Tensor:
        """Rough log odds [n, 2] of a burst in each detector, from that detector's data only; cheap."""
        return ops.max(self._survey(data) + self.filter_bias, axis=(2, 3))

    def examine(self, data: Tensor) -> Tensor:
        """[n, 4]: log odds of a burst in both detectors, in H1 alone and in L1 alone; its peak's time in s.

        All three sum over the same trials, so the first exceeds the second only by what L1 contributes.
        """
        start, products = self._zoom(data)
        cells = self._coherent(products)
        alone = [
            _log_sum_exp([self._log_odds(power, 0, part) for power, part in zip(each, FAMILIES, strict=True)])
            for each in products[:2]
        ]
        best = ops.concatenate([ops.max(each, axis=2) for each in cells], axis=2)  # [n, times, filters]
        peak = ops.argmax(_dot(self.filters, self.filters), axis=0)
        samples = ops.reshape(STRIDE * np.arange(ZOOM)[:, None] + ops.cast(peak, "float32"), (-1,))
        chosen = ops.argmax(ops.reshape(best, (-1, samples.shape[0])), axis=1)
        time = (ops.cast(start, "float32") + ops.take(samples, chosen)) / RATE
        return ops.stack([_log_sum_exp(cells), *alone, time], axis=1)

    def _survey(self, data: Tensor) -> Tensor:
        """Each detector's weighted energy [n, 2, times, filters] at every trial time."""
        series = ops.transpose(data[:, FIRST : FIRST + STRIDE * (STEPS - 1) + TAPS], (0, 2, 1))
        outputs = self._filter(ops.reshape(series, (-1, series.shape[2])), STRIDE)
        energy = ops.concatenate(self._by_family(_dot(outputs, outputs)[:, :, None]), axis=-1)
        return ops.reshape(ops.exp(self.log_gain) * energy, (-1, 2, STEPS, energy.shape[-1]))

    def _zoom(self, data: Tensor) -> tuple[Tensor, list[list[Tensor]]]:
        """The first sample [n] of the most promising stretch, and H1's, L1's and the cross power in it.

        Each power is a list, by family, of [n, times, delays, filters].
        """
        energy = ops.stop_gradient(self._survey(data))
        nearby = ops.max_pool(energy[:, 1], 2 * (MAX_DELAY // STRIDE) + 1, strides=1, padding="same")
        step = ops.argmax(ops.max(energy[:, 0] + nearby + self.filter_bias, axis=2), axis=1)
        start = FIRST + STRIDE * (ops.cast(step, "int32") - ZOOM // 2)

        def outputs(detector: int, margin: int, stride: int) -> list[Tensor]:
            samples = start[:, None] + np.arange(-margin, STRIDE * (ZOOM - 1) + TAPS + margin, dtype="int32")
            return self._filter(ops.take_along_axis(data[:, :, detector], samples, axis=1), stride)

        first = [each[:, :, None] for each in outputs(0, 0, STRIDE)]
        delayed = STRIDE * np.arange(ZOOM)[:, None] + np.arange(DELAYS)
        second = [ops.take(each, delayed, axis=1) for each in outputs(1, MAX_DELAY, 1)]
        pairs = (first, first), (second, second), (first, second)
        return start, [self._by_family(_dot(*pair)) for pair in pairs]

    def _filter(self, series: Tensor, stride: int) -> list[Tensor]:
        """Both phases [n, times, filters] of the filters' outputs for `series` [n, samples]."""
        cosine = ops.normalize(self.filters[0], axis=0)
        sine = ops.normalize(self.filters[1] - cosine * ops.sum(cosine * self.filters[1], axis=0), axis=0)
        kernel = ops.concatenate([cosine, sine], axis=1)[:, None]
        return ops.split(ops.conv(series[:, :, None], kernel, strides=stride), 2, axis=-1)

    def _by_family(self, product: Tensor) -> list[Tensor]:
        """Split [n, times, delays, filters] into the wavelets and the bands, and sum the bands over time."""
        wavelets, bands = (product[..., part] for part in FAMILIES)
        steps = np.arange(product.shape[1], dtype=np.float32)
        width = ops.exp(self.log_summing_width)
        window = ops.exp(-ops.minimum(ops.square((steps[:, None] - steps)[:, :, None] / width), 30))
        return [wavelets, ops.einsum("ntdk,tuk->nudk", bands, window / (width * np.pi**0.5))]

    def _coherent(self, products: list[list[Tensor]]) -> list[Tensor]:
        """Log odds [n, times, delays, filters] of each family."""
        cells = []
        for power1, power2, cross, part in zip(*products, FAMILIES, strict=True):
            mean = (power1 + power2) / 2
            energy = mean + ops.sqrt(ops.square((power1 - power2) / 2) + ops.square(cross) + 1e-6)
            cells.append(self._log_odds(energy, cross / (mean + 1), part))
        return cells

    def _log_odds(self, energy: Tensor, correlation: Tensor, part: slice) -> Tensor:
        prior = self.filter_bias[part] + self.delay_bias
        return ops.exp(self.log_gain[part]) * energy + self.alignment[part] * correlation + prior


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return first[0] * second[0] + first[1] * second[1]


def _log_sum_exp(families: list[Tensor]) -> Tensor:
    return ops.logaddexp(*(ops.logsumexp(cells, axis=(1, 2, 3)) for cells in families))
