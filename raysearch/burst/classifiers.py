"""Networks that map whitened H1 and L1 data [n, 1024, 2] to the log odds of a burst [n, 1]."""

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
FIRST = (SAMPLES - STRIDE * STEPS - TAPS) // 2  # first sample of H1's first filter
RANK = 12  # filters in a component; more, or more components, gain little
LOG_PRIOR = -10.0  # about the log of one trial's share among all times, delays and ratios
FIT_SNR = 6.5  # the network SNR for which the filters are weighted

# The components start as wavelets: (frequencies in Hz, Gaussian width in s).
WAVELETS = [
    ((25, 35, 45, 55), 0.035),
    (range(70, 251, 15), 0.022),
    ((35, 50, 65, 90, 115, 140, 165, 190, 215, 240), 0.011),
    ((40, 70, 110, 150, 190, 230), 0.005),
    ((80, 160, 240), 0.002),
]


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


@keras.saving.register_keras_serializable("raysearch")
class CoherentBank(layers.Layer):
    """A trainable Bayes factor for bursts that come from a mixture of Gaussian components of low rank.

    The outputs of a component's filters in the two detectors form a 2 x 2 matrix of powers and cross power,
    whose larger eigenvalue is the energy at the best ratio of antenna responses. The result is a log-sum-exp
    over time, delay and component. A cheap incoherent survey picks the span of time that is worth it.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        frequency, width = np.array([(f, width) for frequencies, width in WAVELETS for f in frequencies]).T
        times = (np.arange(TAPS)[:, None] - TAPS // 2) / RATE
        wavelets = np.exp(-np.minimum((times / width) ** 2, 30) + 2j * np.pi * frequency * times)
        filters = np.zeros((RANK, *wavelets.shape))
        filters[:2] = 2**0.5 * np.stack([wavelets.real, wavelets.imag]) / np.linalg.norm(wavelets, axis=0)

        def weight(value: np.ndarray, trainable: bool = True) -> keras.Variable:
            return self.add_weight(value.shape, lambda shape, dtype: ops.cast(value, dtype), trainable=trainable)

        self.filters = weight(filters, trainable=False)  # [rank, taps, components]
        self.log_gain = weight(np.full((RANK, len(width)), np.log(0.5)))
        self.alignment = weight(np.full(len(width), -2.0))  # the sites respond with opposite signs
        self.bias = weight(np.full(len(width), LOG_PRIOR - 7))
        self.delay_bias = weight(np.zeros((DELAYS, 1)))

    def adapt(self, whitened: np.ndarray, rounds: int = 12) -> None:
        """Fit the mixture to noiseless waveforms [n, 1024], which gradients would take far longer to do.

        As in k-means, each waveform picks the component and time with the highest expected log odds. The
        principal axes of a component's waveforms, with Wiener's weights, then become its filters.
        """
        filters, bias = np.array(self.filters), np.array(self.bias)
        loud = FIT_SNR * whitened / np.linalg.norm(whitened, axis=1, keepdims=True)
        frames = np.lib.stride_tricks.sliding_window_view(loud, TAPS, axis=1)[
            :, FIRST : FIRST + STRIDE * STEPS : STRIDE
        ]
        for _ in range(rounds):
            kernel, offset = np.concatenate(filters, axis=1), 2 * bias + np.square(filters).sum((0, 1))
            best = []
            for part in np.array_split(frames, len(frames) // 16 + 1):
                energy = np.square(part.reshape(-1, TAPS) @ kernel).reshape(-1, RANK, len(bias)).sum(1)
                best.append((energy + offset).reshape(len(part), -1).argmax(axis=1))
            time, chosen = np.divmod(np.concatenate(best), len(bias))
            aligned = frames[np.arange(len(frames)), time]
            for index in range(len(bias)):
                # The old filters steady a component that has few waveforms.
                members = np.concatenate([aligned[chosen == index], FIT_SNR * filters[..., index]])
                power, axes = np.linalg.eigh(members.T @ members / len(members))
                power = np.maximum(power[-RANK:], 0)
                filters[..., index] = (axes[:, -RANK:] * np.sqrt(power / (1 + power))).T
                bias[index] = LOG_PRIOR + np.log(len(members) / len(frames)) - np.log1p(power).sum() / 2
        self.filters.assign(filters)
        self.bias.assign(bias)

    def call(self, data: Tensor) -> Tensor:
        return ops.logsumexp(self._coherent(*self._zoom(data)), axis=(1, 2, 3))[:, None]

    def _survey(self, data: Tensor) -> Tensor:
        """Each detector's weighted energy [n, 2, times, components] at every trial time."""
        series = ops.transpose(data[:, FIRST : FIRST + STRIDE * (STEPS - 1) + TAPS], (0, 2, 1))
        outputs = self._filter(ops.reshape(series, (-1, series.shape[2])), STRIDE)
        return ops.reshape(self._product(outputs, outputs), (-1, 2, STEPS, self.bias.shape[0]))

    def _zoom(self, data: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """The filters' outputs in H1 and in L1 around the most promising time.

        Outputs are a list, by rank, of [n, times, delays, components]; H1's have one delay.
        """
        energy = ops.stop_gradient(self._survey(data))
        nearby = ops.max_pool(energy[:, 1], 2 * (MAX_DELAY // STRIDE) + 1, strides=1, padding="same")
        step = ops.argmax(ops.max(energy[:, 0] + nearby + self.bias, axis=2), axis=1)
        start = FIRST + STRIDE * (ops.cast(step, "int32") - ZOOM // 2)

        def outputs(detector: int, margin: int, stride: int) -> list[Tensor]:
            samples = start[:, None] + np.arange(-margin, STRIDE * (ZOOM - 1) + TAPS + margin, dtype="int32")
            return self._filter(ops.take_along_axis(data[:, :, detector], samples, axis=1), stride)

        delayed = STRIDE * np.arange(ZOOM)[:, None] + np.arange(DELAYS)
        first = [each[:, :, None] for each in outputs(0, 0, STRIDE)]
        return first, [ops.take(each, delayed, axis=1) for each in outputs(1, MAX_DELAY, 1)]

    def _filter(self, series: Tensor, stride: int) -> list[Tensor]:
        """The filters' outputs [n, times, components], by rank, for `series` [n, samples]."""
        kernel = ops.concatenate(ops.unstack(self.filters), axis=1)[:, None]
        return ops.split(ops.conv(series[:, :, None], kernel, strides=stride), RANK, axis=-1)

    def _coherent(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        """Log odds [n, times, delays, components]."""
        power1, power2, cross = (self._product(*pair) for pair in ((first, first), (second, second), (first, second)))
        mean = (power1 + power2) / 2
        energy = mean + ops.sqrt(ops.square((power1 - power2) / 2) + ops.square(cross) + 1e-6)
        correlation = cross / (mean + 0.5)
        return energy + self.alignment * correlation + self.bias + self.delay_bias

    def _product(self, first: list[Tensor], second: list[Tensor]) -> Tensor:
        gains = ops.unstack(ops.exp(self.log_gain))
        return sum(gain * one * other for gain, one, other in zip(gains, first, second, strict=True))
