"""The bank, fitted in seconds to example waveforms and the data's own spectra."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.fft
import scipy.signal

from raysearch import streams
from raysearch.burst import waveforms as wf
from raysearch.burst.scan import grid, populations
from raysearch.burst.scan.bank import BurstBank, FilterGroup
from raysearch.burst.scan.grid import BAND, FREQUENCIES
from raysearch.burst.sets import sample_gan

EXAMPLES = 300  # waveforms of each class
LIGHT_MERGER = "light-merger"
LIGHT_MASSES = (7.0, 30.0)  # solar masses; lighter binaries leave most of their SNR outside half a second
# Templates of each class: enough for a mean overlap of about 0.95 together with the wavelets.
TEMPLATES = {"sine-gaussian": 32, "ringdown": 20, "gaussian-pulse": 12, "bbh": 8, LIGHT_MERGER: 16}
NOISE_CLASS = "white-noise-burst"
FAMILIES = ("wavelet", "noise", NOISE_CLASS, *TEMPLATES)
SHARE = 1 / len(FAMILIES)  # of the prior, for each family
_IN_BAND = np.isin(FREQUENCIES, np.arange(BAND[0], BAND[1] + 20))  # where the whitening filter is half open or more
_ROUNDS = 5  # of k-means; more add under 0.5 % to the overlap


def analytic_examples(seed: int) -> dict[str, np.ndarray]:
    """Waveforms [n, 1024] of each class."""
    rng = streams.generator(seed, "scan/examples")
    return {name: wf.draw(rng, np.full(EXAMPLES, label)) for label, name in enumerate(wf.CLASSES)}


def generated_examples(gan: Any, seed: int) -> dict[str, np.ndarray]:
    """A trained GAN's waveforms [n, 1024] of each class."""
    rng = streams.generator(seed, "scan/examples")
    return {name: sample_gan(gan, rng, wf.one_hot(np.full(EXAMPLES, label))) for label, name in enumerate(wf.CLASSES)}


def fit_bank(examples: Mapping[str, np.ndarray], gains: np.ndarray, seed: int) -> BurstBank:
    """Wavelets and bands of noise that cover any burst, and models of each class's `examples` [n, 1024].

    `gains` [m, 1025] are whitening filters of the data, and the examples take them in turn.
    """
    spectra = {name: np.pad(scipy.fft.rfft(each), ((0, 0), (0, wf.RATE // 2))) for name, each in examples.items()}
    masses = populations.draw(LIGHT_MASSES, streams.generator(seed, "scan/masses"), 2 * EXAMPLES).reshape(2, -1)
    spectra[LIGHT_MERGER] = populations.merger_spectra(masses, FREQUENCIES, longest=0.5)
    whitened = {}
    for name, each in spectra.items():
        each = each * gains[np.arange(len(each)) % len(gains)] * _IN_BAND
        whitened[name] = _peak_at_zero(grid.unit(each / np.abs(each).max(axis=1, keepdims=True)).astype(np.complex64))
    groups = [*_wavelets(), *_noise_bands(), _class_noise(whitened[NOISE_CLASS])]
    for name, count in TEMPLATES.items():
        groups += _grouped(name, *_k_means(whitened[name], count))
    return BurstBank(groups)


def _wavelets() -> Iterator[FilterGroup]:
    """Sine-Gaussians exp(-t² / tau²) with tau from 2 to 125 ms. Neighbours overlap by exp(-1/2)."""
    widths = 2 ** np.arange(3, 10)  # 1 / tau, in Hz
    for width in widths.tolist():
        centres = np.arange(BAND[0], BAND[1] + width / 8, width / np.pi)
        shapes = np.exp(-np.minimum(np.square(np.pi * (FREQUENCIES - centres[:, None]) / width), 30)) * _IN_BAND
        shares = 1 / (centres + width / np.pi)  # uniform in the logarithm of the frequency
        yield _cut("wavelet", shapes, centres - width / 2, width, SHARE * shares / shares.sum() / len(widths))


def _noise_bands() -> Iterator[FilterGroup]:
    """Half-overlapping bands of noise that lasts up to 0.5 s."""
    lengths = {64: (10, 32), 128: (12, 28, 64), 256: (12, 32), 512: (12, 40)}  # by width, in output samples
    for width, own in lengths.items():
        first = np.arange(BAND[0] - width / 8, BAND[1] - width / 2, 0.4 * width).round().clip(0).astype(int)
        shapes = np.zeros((len(first), len(FREQUENCIES) + width))
        np.put_along_axis(shapes, first[:, None] + np.arange(width), scipy.signal.windows.tukey(width, 0.4), axis=1)
        shares = np.full(len(first), SHARE / len(first) / len(lengths))
        yield _cut("noise", shapes[:, : len(FREQUENCIES)] * _IN_BAND, first, width, shares, own)


def _class_noise(whitened: np.ndarray) -> FilterGroup:
    """Noise with the mean spectrum of the examples, for 12 to 55 ms."""
    shape = np.sqrt(grid.power(whitened).mean(axis=0, keepdims=True))
    centre, _ = grid.moments(shape**2, FREQUENCIES)
    return _cut(NOISE_CLASS, shape, centre - 128, 256, np.array([SHARE]), (3, 5, 8, 11, 14))


def _k_means(whitened: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Templates [count, 1025] that match the examples best at any phase and time, and their prior shares."""
    lags = grid.delayed(np.arange(-12, 13) / 1024)
    used = slice(0, 1 + np.flatnonzero(grid.power(whitened).sum(axis=0) > 1e-3).max())

    def overlaps(templates: np.ndarray) -> np.ndarray:
        """[example, template, lag]"""
        shifted = (templates[:, None, used] * lags[:, used]).reshape(len(templates) * len(lags), -1)
        return (whitened[:, used] @ shifted.conj().T).reshape(len(whitened), len(templates), -1)

    seeds, matched = [0], np.zeros(len(whitened))
    while len(seeds) < count:  # each starts as the example that the earlier ones match worst
        matched = np.maximum(matched, np.abs(overlaps(whitened[seeds[-1:]])).max(axis=(1, 2)))
        seeds.append(int(matched.argmin()))
    templates = whitened[seeds]
    for _ in range(_ROUNDS):
        found = overlaps(templates).reshape(len(whitened), -1)
        best = np.abs(found).argmax(axis=1)
        chosen, lag = np.divmod(best, len(lags))
        aligned = whitened * (lags[lag] * found[np.arange(len(best)), best][:, None]).conj()
        members = (chosen == np.arange(count)[:, None]).astype(np.float32)
        templates = grid.unit(members @ aligned + 0.1 * templates)  # the old one stays if it has no members
    return templates, SHARE * (members.sum(axis=1) + 1) / (len(whitened) + count)


def _grouped(family: str, templates: np.ndarray, shares: np.ndarray) -> list[FilterGroup]:
    """Each template in as narrow a band as it allows."""
    bands = [grid.band_of(template, 32) for template in templates]
    first, widths = np.array([(band.start, band.stop - band.start) for band in bands]).T
    return [
        _cut(family, templates[widths == width], first[widths == width], width, shares[widths == width])
        for width in np.unique(widths).tolist()
    ]


def _cut(
    family: str, shapes: np.ndarray, first: np.ndarray, width: int, shares: np.ndarray, lengths: tuple[int, ...] = (1,)
) -> FilterGroup:
    first = np.round(first).astype(int).clip(0, grid.RATE // 2 - width)
    bands = np.take_along_axis(shapes, first[:, None] + np.arange(width), axis=1)
    return FilterGroup(family, grid.unit(bands).astype(np.complex64), first, shares, lengths)


def _peak_at_zero(spectra: np.ndarray) -> np.ndarray:
    envelopes = grid.envelopes(spectra)
    return spectra * grid.delayed(-envelopes.argmax(axis=1) / envelopes.shape[1])
