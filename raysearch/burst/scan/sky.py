"""What sources on the sky make of the delay, phase and amplitude between H1 and L1, and the inverse: sky maps."""

from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from raysearch import streams
from raysearch.burst import projection
from raysearch.burst.scan import grid

NSIDE = 64  # pixels of 0.9 degrees, across which the delay changes by at most 0.16 ms
# The ranking's weight of a direction, as a power of the network's response. Sources uniform in volume have 3, and
# bursts injected at a given SNR have 0; this serves both.
RESPONSE_POWER = 1.0
_LIMITS = np.array([[-0.012, 0.012], [0, 2 * np.pi], [-4, 4]])  # delay in s, phase, log of the amplitude ratio
_BINS = np.array([24, 32, 48])
_ERRORS = np.array([0.0005, 0.3, 0.2])  # of the three, at an SNR of 6 in each detector


def log_prior(delay: np.ndarray, phase: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
    """The log density of L1's delay, phase and log amplitude against H1's. It is 0 where the first two are as likely
    as in chance coincidences and the last has unit density."""
    indices = [
        ((values - low) * (bins / (high - low))).astype(int).clip(0, bins - 1)
        for values, (low, high), bins in zip((delay, phase % (2 * np.pi), log_ratio), _LIMITS, _BINS, strict=True)
    ]
    return _prior_table()[tuple(indices)]


def log_ratio_prior(log_ratio: np.ndarray) -> np.ndarray:
    """`log_prior` averaged over delay and phase."""
    return np.interp(
        log_ratio, np.linspace(_LIMITS[2, 0], _LIMITS[2, 1], _BINS[2]), np.log(np.exp(_prior_table()).mean(axis=(0, 1)))
    )


@cache
def _prior_table() -> np.ndarray:
    rng, count = streams.generator(0, "scan/sky-prior"), 200_000
    plus, cross, delay = projection.antenna_patterns(projection.draw_sky(rng, count))
    response = plus + 1j * _ellipticity(rng.uniform(-1, 1, count), rng.random(count) < 0.5)[:, None] * cross
    ratio = response[:, 1] / response[:, 0]
    samples = delay[:, 1] - delay[:, 0], np.angle(ratio) % (2 * np.pi), np.log(np.abs(ratio))
    weights = grid.power(response).sum(axis=1) ** (RESPONSE_POWER / 2)
    counts, _ = np.histogramdd(samples, _BINS, _LIMITS.tolist(), weights=weights)
    steps = np.diff(_LIMITS)[:, 0] / _BINS
    counts = gaussian_filter(counts, _ERRORS / steps, mode=("constant", "wrap", "constant"))
    return np.log(counts / counts.sum() * _BINS[0] * _BINS[1] / steps[2] + 1e-4).astype(np.float32)


def _ellipticity(cosine: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Cross over plus amplitude: 0 for a `linear` source, else that of a rotating one at this inclination."""
    return np.where(linear, 0, 2 * cosine / (1 + cosine**2))


def locate(
    gps: float, energies: np.ndarray, correlation: np.ndarray, delays: np.ndarray, gain_ratio: float
) -> np.ndarray:
    """Probabilities [pixel] of a HEALPix map in equatorial coordinates and ring order.

    `energies` [2] and the complex `correlation` [delay] of L1, `delays` s later, with H1 are those of the whitened
    data, weighted by where the burst is. `gain_ratio` is L1's sensitivity to it over H1's. The likelihood of a pair
    of responses is exp(E / 2), where E is the energy of the coherent sum that they give. The prior is isotropic: one
    that favours the directions which the detectors see best gives smaller regions, which miss the others too often.
    """
    import healpy
    import lal

    colatitude, right_ascension = healpy.pix2ang(NSIDE, np.arange(healpy.nside2npix(NSIDE)))
    directions = np.stack([right_ascension, np.pi / 2 - colatitude, np.zeros(len(colatitude))], axis=1)
    plus, cross, arrival = projection.antenna_patterns(directions, lal.GreenwichMeanSiderealTime(float(gps)))
    cross_term = np.interp(arrival[:, 1] - arrival[:, 0], delays, correlation)
    ceiling = energies.mean() + np.hypot(np.diff(energies) / 2, np.abs(cross_term))  # of E, at any responses
    near = ceiling > ceiling.max() - 60  # elsewhere the likelihood is negligible
    patterns, cross_term = (plus + 1j * cross)[near].T.astype(np.complex64), cross_term[near].astype(np.complex64)
    log_terms = []
    for angle, ellipticity in _polarisations():
        turned = patterns * np.complex64(np.exp(-2j * angle))
        response = turned.real + np.complex64(1j * ellipticity) * turned.imag
        first, second = response[0], np.float32(gain_ratio) * response[1]
        summed = grid.power(first) * energies[0] + grid.power(second) * energies[1]
        summed += 2 * (first * second.conj() * cross_term).real
        log_terms.append(summed / (grid.power(first) + grid.power(second)) / 2)
    posterior = np.exp(np.maximum(log_terms - np.max(log_terms), -60))  # smaller ones would be slow subnormal floats
    probability = np.zeros(len(near))
    probability[near] = posterior.sum(axis=0) / posterior.sum()
    return probability


def _polarisations() -> list[tuple[float, float]]:
    """Equally likely angles and ellipticities, half of them linear. The golden ratio spreads them evenly.

    A quarter turn changes only the sign of both responses, so the angles span no more.
    """
    steps = (np.arange(32) + 0.5) / 32
    cosines = 2 * (np.arange(32) * (5**0.5 - 1) / 2 % 1) - 1
    return [
        pair
        for linear in (True, False)
        for pair in zip(np.pi / 2 * steps, _ellipticity(cosines, np.array(linear)), strict=True)
    ]


def credible_level(probability: np.ndarray) -> np.ndarray:
    """For each pixel, the probability of the smallest region that holds it."""
    order = np.argsort(-probability)
    levels = np.empty(len(probability))
    levels[order] = np.cumsum(probability[order]) - probability[order] / 2
    return levels


def area(probability: np.ndarray, level: float) -> float:
    """Square degrees of the smallest region that holds the probability `level`."""
    return float(np.mean(credible_level(probability) <= level) * 4 * np.pi * np.degrees(1) ** 2)
