"""A trigger's waveform, reconstructed from both detectors, and what follows from it: parameters and a sky map."""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from scipy.ndimage import gaussian_filter1d

from raysearch.burst.scan import coherence, coincidence, grid, sky
from raysearch.burst.scan.bank import BurstBank
from raysearch.burst.scan.grid import CELLS_BEFORE, CELLS_PER_SECOND, FREQUENCIES, RATE
from raysearch.burst.scan.series import JointSeries

MOST_COMPONENTS = 12
TIMES = np.arange(RATE // 2) / (RATE // 2)  # s, of the complex series of a snippet's spectrum
_FAINT = 0.03  # of the peak power; a fainter part of a reconstruction is mostly noise
_MAP_DELAYS = np.arange(-360, 361) / 2**15  # s; at 900 Hz the phase turns by 0.17 radians a step


@dataclass(frozen=True)
class Reconstruction:
    """Of n triggers; the second axis is H1, L1."""

    start: np.ndarray  # [n] GPS time of the snippets
    data: np.ndarray  # [n, 2, 1025] whitened spectra
    waveforms: np.ndarray  # [n, 2, 1025] whitened
    gains: np.ndarray  # [n, 2, 1025] whitened amplitude for unit strain


def reconstruct(bank: BurstBank, series: JointSeries, detector: np.ndarray, cell: np.ndarray) -> Reconstruction:
    """The triggers of the data that `detector` [n] leads in `cell` [n].

    The bank's best model is taken out of the coherent sum again and again, until only noise is left: matching pursuit
    (Mallat and Zhang 1993).
    """
    leading, others = series.snippets(detector, cell), series.snippets(1 - detector, cell)
    first_guess = bank.waveforms(leading, bank.fit(leading, coincidence.LEAD_REACH))
    transfer = coherence.align(series, detector, cell, first_guess, others).transfer
    summed = coherence.combine(leading, others, transfer)
    model, rows = bank.waveforms(summed, bank.fit(summed, coherence.SUM_REACH)), np.arange(len(cell))
    for _ in range(MOST_COMPONENTS - 1):
        left = summed[rows] - model[rows]
        fits = bank.fit(left, coincidence.RESIDUAL_REACH)
        real = fits.top().log_odds > coherence.QUIET
        model[rows[real]] += bank.waveforms(left, fits)[real]
        if not len(rows := rows[real]):
            break
    own = model / np.sqrt(1 + grid.power(transfer))

    def by_detector(lead: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(detector[:, None, None] == 0, np.stack([lead, other], 1), np.stack([other, lead], 1))

    start = series.gps[cell] - CELLS_BEFORE / CELLS_PER_SECOND
    gains = series.smooth_gains[series.chunk[cell]]
    return Reconstruction(start, by_detector(leading, others), by_detector(own, own * transfer), gains)


def parameters(found: Reconstruction) -> dict[str, np.ndarray]:
    """Columns [n]: the peak in H1, the SNRs, the hrss of both detectors together, and moments of the energy."""
    spectrum, envelope = grid.power(found.waveforms).astype(float), grid.envelopes(found.waveforms).astype(float)
    # The overlap with the data, unlike the waveform's own energy, is not lowered by Wiener's weight.
    overlap = np.vecdot(found.waveforms, found.data).real.sum(axis=1, keepdims=True).clip(0)
    energy = overlap * spectrum.sum(axis=2) / spectrum.sum(axis=(1, 2))[:, None]
    # Undoing the whitening magnifies what lies at the edges of the band, so only the clear part sets the scale.
    clear = spectrum * (spectrum >= _FAINT * spectrum.max(axis=2, keepdims=True))
    strain_energy = energy * np.sum(clear / np.square(found.gains), axis=2) / clear.sum(axis=2)
    frequency, bandwidth = grid.moments(spectrum.sum(axis=1), FREQUENCIES)
    return {
        "gps": found.start + grid.moments(envelope[:, 0] ** 4, TIMES)[0],  # a mean, since the highest cycle is chance
        "snr": np.sqrt(energy.sum(axis=1)),
        "snr_H1": np.sqrt(energy[:, 0]),
        "snr_L1": np.sqrt(energy[:, 1]),
        "hrss": np.sqrt(strain_energy.sum(axis=1) / RATE),
        "frequency_hz": frequency,
        "bandwidth_hz": bandwidth,
        "duration_s": _central_span(envelope[np.arange(len(energy)), energy.argmax(axis=1)], 0.9),
    }


def sky_map(found: Reconstruction, row: int) -> np.ndarray:
    """Probabilities [pixel] of one trigger, from the data in the band and the time that its waveform fills."""
    data, waveforms = found.data[row], found.waveforms[row]
    band = _opening(gaussian_filter1d(grid.power(waveforms).sum(axis=0), 2))[:-1]
    # The window is widened by the timing error, lest it favour the delay at which the waveform was fitted.
    window = _opening(gaussian_filter1d(grid.envelopes(waveforms), 3, axis=1))
    weighted = scipy.fft.fft(scipy.fft.ifft(data[:, :-1] * band) * window)
    correlation = grid.delayed(-_MAP_DELAYS)[:, :-1] @ (weighted[0].conj() * weighted[1])
    gains = found.gains[row] / found.gains[row].max()
    first, second = np.sqrt(np.square(gains / np.linalg.norm(gains, axis=0)) @ grid.power(waveforms).sum(axis=0))
    energies = grid.power(weighted).sum(axis=1)
    # Noise that correlates with noise, and at a high SNR the pixels' size, make the likelihood too sharp. With this
    # divisor the 90 % regions of tuning injections, of SNR 10 to 30, held the source as often as they should.
    temperature = 1.15 + grid.power(waveforms).sum() / 800
    gps = found.start[row] + 0.5
    return sky.locate(gps, energies / temperature, correlation / temperature, _MAP_DELAYS, second / first)


def _opening(energy: np.ndarray) -> np.ndarray:
    """Amplitude weights, as Wiener's: 1 where the energy is high, and 0 where it is faint."""
    return np.sqrt(energy / (energy + _FAINT * energy.max(axis=-1, keepdims=True)))


def _central_span(envelopes: np.ndarray, share: float) -> np.ndarray:
    """The seconds [n] that hold the central `share` of the energy."""
    passed = np.cumsum(envelopes, axis=1) / envelopes.sum(axis=1, keepdims=True)
    return np.maximum(np.sum(np.abs(passed - 0.5) < share / 2, axis=1), 1) / len(TIMES)
