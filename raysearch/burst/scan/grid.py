"""The sampling that all steps of a scan share."""

import numpy as np
import scipy.fft

RATE = 2048  # Hz, of whitened strain
BAND = (20.0, 900.0)  # Hz
CELLS_PER_SECOND = 8  # triggers and live time are kept in cells, which are shorter than the gap between two triggers
CELL = RATE // CELLS_PER_SECOND  # samples

# A snippet is the second of data around a trigger. More of it comes before the trigger's cell, for chirps.
CELLS_BEFORE = 4
FREQUENCIES = np.arange(RATE // 2 + 1, dtype=np.float32)  # Hz, of a snippet's spectrum

# A block is filtered as a whole. Its ends are discarded, since no filter reaches further than the margin.
BLOCK = 8  # s
BLOCK_MARGIN = 0.5  # s
BLOCK_STEP = 7  # s


def spectra(samples: np.ndarray) -> np.ndarray:
    """Spectra of whitened `samples` [..., n], scaled so that the sum of squared magnitudes is the squared SNR."""
    return scipy.fft.rfft(samples) * np.float32(np.sqrt(2 / samples.shape[-1]))


def samples(spectra: np.ndarray) -> np.ndarray:
    """The inverse of `spectra`."""
    return scipy.fft.irfft(spectra) * np.float32(np.sqrt(spectra.shape[-1] - 1))


def delayed(seconds: np.ndarray, frequencies: np.ndarray = FREQUENCIES) -> np.ndarray:
    """Factors, complex64 [..., frequency], that delay a spectrum by `seconds` [...]."""
    turn = (-2 * np.pi * seconds[..., None]).astype(np.float32) * frequencies.astype(np.float32)
    factors = np.empty(turn.shape, np.complex64)
    factors.real, factors.imag = np.cos(turn), np.sin(turn)  # several times faster than a complex exponential
    return factors


def power(values: np.ndarray) -> np.ndarray:
    return np.square(values.real) + np.square(values.imag)


def unit(spectra: np.ndarray) -> np.ndarray:
    """`spectra` [..., frequency] scaled to an SNR of 1."""
    return spectra * (1 / np.sqrt(power(spectra).sum(axis=-1, keepdims=True) + 1e-30))


def moments(weights: np.ndarray, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation [...] of `axis` [n] under `weights` [..., n]."""
    weights = weights / weights.sum(axis=-1, keepdims=True)
    mean = weights @ axis
    return mean, np.sqrt(np.sum(weights * np.square(axis - mean[..., None]), axis=-1))


def envelopes(spectra: np.ndarray) -> np.ndarray:
    """The power [..., 1024] through the second of snippets' `spectra` [..., 1025]."""
    return power(scipy.fft.ifft(spectra[..., :-1]))


def outline(spectra: np.ndarray) -> dict[str, np.ndarray]:
    """Columns [n] that describe waveforms' `spectra` [n, 1025].

    They are the mean `frequency` and rms `bandwidth` in Hz; the `duration` in s of a box that is as peaked; and the
    `symmetry`, cos(2 phase) at the centre, which is 1 for an even pulse and -1 for an odd one.
    """
    spectra = unit(spectra)
    envelope, (frequency, bandwidth) = envelopes(spectra), moments(power(spectra), FREQUENCIES)
    centre = np.angle(np.vecdot(spectra[:, 1:], spectra[:, :-1])) / (2 * np.pi)  # the mean group delay
    return {
        "frequency": frequency,
        "bandwidth": bandwidth,
        "duration": np.square(envelope.sum(axis=1)) / np.square(envelope).sum(axis=1) / envelope.shape[1],
        "symmetry": np.cos(np.angle(np.square(spectra * delayed(-centre)).sum(axis=1))),
    }


def on_block_grid(spectra: np.ndarray, split: float) -> np.ndarray:
    """Bands [..., n] of snippets' spectra as bands [..., 8 n] of a block's, with the same norm.

    Times from `split` s onwards count as negative, as they are for a filter centred on time 0.
    """
    series, width = scipy.fft.ifft(spectra), spectra.shape[-1]
    padded = np.zeros((*spectra.shape[:-1], BLOCK * width), np.complex64)
    positive = round(split * width)
    padded[..., :positive] = series[..., :positive]
    padded[..., BLOCK * width - (width - positive) :] = series[..., positive:]
    return scipy.fft.fft(padded) / np.float32(np.sqrt(BLOCK))


def band_of(spectrum: np.ndarray, narrowest: int) -> slice:
    """The bins that hold nearly all of a snippet's `spectrum`; their number is a power of 2.

    It is also the rate of a matched filter's output. At 5 times the rms bandwidth, a peak between two samples
    loses 12 % of its energy on average.
    """
    energy = power(spectrum)
    _, spread = moments(energy, FREQUENCIES)
    below = np.concatenate([[0], np.cumsum(energy[:-1])])
    width = narrowest
    while True:
        inside = below[width:] - below[:-width]
        if width == RATE // 2 or (width >= 5 * spread and inside.max() >= 0.96 * below[-1]):
            first = int(inside.argmax())
            return slice(first, first + width)
        width *= 2
