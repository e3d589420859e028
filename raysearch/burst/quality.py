"""How well generated waveforms resemble their class, cover its prior and obey the class asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
import scipy.stats

from raysearch.burst import waveforms as wf
from raysearch.burst.projection import whiten

NOISE_BURST = "white-noise-burst"
ENVELOPE = 1.5 * wf.DECAY[1]  # s either side of the centre; holds 99.7 % of the longest envelope's energy
# Most sine-Gaussians also lie inside the band and the envelope, so a template wins unless this much worse.
TEMPLATE_ADVANTAGE = 0.05


@dataclass(frozen=True)
class ClassFit:
    """Each waveform's best fit within one class; all arrays are [n]."""

    overlap: np.ndarray  # for white-noise bursts, the share of energy inside the band and the envelope
    parameters: dict[str, np.ndarray]


@dataclass(frozen=True)
class ClassQuality:
    """A sample of one class, fitted with that class's family."""

    fit: ClassFit
    whitened_overlap: float  # median, weighted by the design spectrum as a detector sees it
    agreement: float  # share of the sample that no other class fits better

    def distances(self, prior: ClassQuality) -> dict[str, float]:
        """Kolmogorov-Smirnov distance of each parameter from the same fit to draws from the prior."""
        return {
            name: float(scipy.stats.ks_2samp(values, prior.fit.parameters[name], method="asymp").statistic)
            for name, values in self.fit.parameters.items()
        }


Qualities = dict[str, ClassQuality]
"""By class name."""


def assess(waveforms: np.ndarray, labels: np.ndarray) -> Qualities:
    """The quality of each class, from waveforms [n, 1024] and the class indices [n] asked for."""
    result = {}
    for label, name in enumerate(wf.CLASSES):
        sample = waveforms[labels == label]
        fits = [best_fit(sample, other) for other in wf.CLASSES]
        merit = np.array([fit.overlap for fit in fits])
        merit[wf.CLASSES.index(NOISE_BURST)] -= TEMPLATE_ADVANTAGE
        result[name] = ClassQuality(
            fit=fits[label],
            whitened_overlap=float(np.median(best_fit(sample, name, whitened=True).overlap)),
            agreement=float(np.mean(merit.argmax(axis=0) == label)),
        )
    return result


def summarise(quality: Qualities, prior: Qualities) -> dict[str, float]:
    """Means over the classes, each at most 1, and their product `quality`, which picks the checkpoint."""
    parts = {
        "overlap": np.mean([np.median(each.fit.overlap) for each in quality.values()]),
        "coverage": np.mean([1 - max(each.distances(prior[name]).values()) for name, each in quality.items()]),
        "agreement": np.mean(
            [min(1, each.agreement / max(prior[name].agreement, 1e-3)) for name, each in quality.items()]
        ),
    }
    return {name: float(value) for name, value in (parts | {"quality": np.prod([*parts.values()])}).items()}


def best_fit(waveforms: np.ndarray, name: str, *, whitened: bool = False) -> ClassFit:
    """Fit waveforms [n, 1024] with a grid over the prior of class `name`, at any phase and epoch."""
    waveforms = _unit(whiten(waveforms) if whitened else waveforms).astype(np.float32)
    if name == NOISE_BURST:
        return _fit_noise_burst(waveforms)
    templates, grid = _templates(name, whitened)
    overlap, best = np.empty(len(waveforms)), np.empty(len(waveforms), int)
    for row, spectrum in enumerate(scipy.fft.fft(waveforms)):
        overlaps = np.abs(scipy.fft.ifft(spectrum * templates, overwrite_x=True))
        best[row] = overlaps.argmax()
        overlap[row] = overlaps.flat[best[row]]
    template, lag = np.divmod(best, wf.SAMPLES)
    epoch = (0.5 + lag / wf.RATE) % 1
    return ClassFit(overlap, {key: values[template] for key, values in grid.items()} | {"epoch": epoch})


def _fit_noise_burst(waveforms: np.ndarray) -> ClassFit:
    """Parameters from the moments of the energy, of which each waveform has 1."""
    energy = waveforms**2
    epoch = energy @ wf.TIMES
    offset = wf.TIMES - epoch[:, None]
    power = np.abs(scipy.fft.rfft(waveforms)) ** 2
    share = np.sum(wf.band_pass(waveforms) ** 2, axis=1, where=np.abs(offset) <= ENVELOPE)
    frequency = power @ wf.FREQUENCIES / np.maximum(power.sum(axis=1), 1e-30)
    decay = 2 * np.sqrt(np.sum(energy * offset**2, axis=1))
    return ClassFit(share, {"frequency": frequency, "decay": decay, "epoch": epoch})


@cache
def _templates(name: str, whitened: bool) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Conjugate spectra [templates, 1024] of two orthonormal phases as one complex series, and the grid."""
    decays = np.geomspace(*wf.DECAY, 12)
    family: Callable[..., np.ndarray]
    if name == "gaussian-pulse":
        grid = {"decay": np.geomspace(*wf.DECAY, 48)}
        phases = [wf.gaussian_pulse(grid["decay"], np.full(48, 0.5))]
    else:
        if name == "bbh":
            lighter = np.geomspace(*wf.MASS, 36)
            first, second = np.array([(q * m, m) for q in (1, 1.3, 1.7, 2.2) for m in lighter]).T
            first, second = first[first <= wf.MASS[1]], second[first <= wf.MASS[1]]
            family, grid = wf.bbh, {"chirp_mass": (first * second) ** 0.6 / (first + second) ** 0.2}
        else:  # longer waveforms need finer steps in frequency
            pairs = [(f, decay) for decay in decays for f in np.linspace(*wf.FREQUENCY, int(2400 * decay) + 2)]
            first, second = np.array(pairs).T
            family = wf.ringdown if name == "ringdown" else wf.sine_gaussian
            grid = {"frequency": first, "decay": second}
        ones = np.ones(len(first))
        phases = [family(first, second, 0.5 * ones, phase * ones) for phase in (0, np.pi / 2)]
    basis, _ = np.linalg.qr(np.stack([whiten(each) if whitened else each for each in phases], axis=-1))
    series = basis @ np.array([1, 1j])[: len(phases)]
    return scipy.fft.fft(series).conj().astype(np.complex64), grid


def _unit(series: np.ndarray) -> np.ndarray:
    return series / np.maximum(np.linalg.norm(series, axis=1, keepdims=True), 1e-30)
