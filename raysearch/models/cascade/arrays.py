"""The cascade's heavy operations on plain arrays: the definition, and what JAX compiles for a GPU.

`track_kernels` and `refinement_kernels` have them as Numba loops, which are much faster on a CPU.
"""

import math

from raysearch.models.cascade.tables import Array, Blocks, Chirps, Codebook, Tracks, Tried

RUN = 32


def best(values: Array, keep: int) -> Array:
    """The indices of the `keep` highest values, in no order."""
    xp = values.__array_namespace__()
    return xp.argpartition(-values, min(keep, len(values)) - 1)[:keep]


def sum_tracks(
    pieces: Array, chirps: Chirps, tracks: Tracks, scale: float, frequencies: int, keep: int
) -> tuple[Array, Array, Array]:
    """Filter `pieces` [piece, detector, sample], and sum the power, in steps of 1 / `scale`, along tracks.

    Returns the track, the frequency index and the significance (in standard deviations) of the `keep`
    best local maxima along frequency. Places that no maximum fills have significance -inf.
    """
    xp = pieces.__array_namespace__()
    turns = unwind(xp.einsum("ri,rdit->rdt", chirps.points, chirps.phase[chirps.piece]))
    patterns = xp.einsum("rpi,rdit->rpdt", chirps.antenna, chirps.tensor[chirps.piece])
    spectra = xp.fft.fft((patterns * (pieces[chirps.piece] * turns)[:, None]).sum(2), frequencies)
    levels = xp.floor(scale * (spectra.real**2 + spectra.imag**2).sum(1) + 0.5)
    power = xp.minimum(levels, 255).astype(xp.uint8).ravel()
    index = xp.arange(frequencies, dtype=xp.int32)
    inside = index < tracks.lengths[:, None]
    index = index * inside
    sums: Array = sum(
        weight[:, None].astype(xp.uint16) * power[start[:, None] + index]
        for start, weight in zip(tracks.starts.T, tracks.weights.T, strict=True)
    )
    edged = xp.pad(sums * inside, ((0, 0), (1, 1)))
    peak = inside & (sums > edged[:, :-2]) & (sums >= edged[:, 2:])
    weights = tracks.weights.astype(xp.float32)
    excess = sums.astype(xp.float32) / scale - weights.sum(1, keepdims=True)
    significance = xp.where(peak, excess / xp.sqrt((weights**2).sum(1, keepdims=True)), -xp.inf).ravel()
    # The best lie in the runs with the highest maxima. Sorting only those is far cheaper on a GPU.
    runs = xp.pad(significance, (0, -len(significance) % RUN), constant_values=-xp.inf).reshape(-1, RUN)
    places = (RUN * best(runs.max(1), keep)[:, None] + xp.arange(RUN)).ravel()
    chosen = xp.minimum(places[best(runs.ravel()[places], keep)], len(significance) - 1)
    return chosen // frequencies, chosen % frequencies, significance[chosen]


def significance(tried: Tried) -> Array:
    """Of |Fa|² + |Fb|², in standard deviations.

    The cube root makes chi-squared laws comparable (Wilson and Hilferty).
    """
    xp, mean = tried.powers.__array_namespace__(), tried.noise[:2].sum(0)
    spread = tried.variance / (9 * mean**2)
    return (xp.cbrt(tried.powers[:2].sum(0) / mean) - 1 + spread) / xp.sqrt(spread)


def polarised(tried: Tried) -> Array:
    """The excess power in the one polarisation that has the most. A signal keeps its own, and noise does not."""
    (aa, bb, real, imaginary), noise = tried.powers, tried.noise
    aa, bb, real = aa - noise[0], bb - noise[1], real - noise[2]
    return ((aa + bb) / 2 + (((aa - bb) / 2) ** 2 + real**2 + imaginary**2) ** 0.5) / tried.variance**0.5


def unwind(cycles: Array) -> Array:
    xp = cycles.__array_namespace__()
    angle = math.tau * (cycles - xp.rint(cycles))
    return xp.cos(angle) - 1j * xp.sin(angle)


def demodulate(spectra: Array, blocks: Blocks, points: Array, antenna: Array) -> tuple[Array, Array]:
    """Each block's part in Fa and Fb, and the antenna patterns: both [block, detector, 2, candidate].

    `spectra` is [block, detector, frequency], `points` [candidate, column] and `antenna` [candidate, 2, 6].
    """
    xp, size = spectra.__array_namespace__(), spectra.shape[-1]
    index = xp.rint(blocks.slope @ points.T * size).astype(xp.int32) % size
    values = xp.take_along_axis(spectra, index, -1) * unwind(blocks.phase @ points.T)
    patterns = (blocks.tensor @ antenna.T.reshape(6, -1)).reshape(*index.shape[:2], 2, -1)
    return values[:, :, None] * patterns, patterns


def amplitudes(spectra: Array, blocks: Blocks, points: Array, antenna: Array, blocks_per_stretch: int) -> Array:
    """Fa and Fb, complex64 [candidate, detector, stretch, 2]."""
    xp, parts = spectra.__array_namespace__(), demodulate(spectra, blocks, points, antenna)[0]
    padded = xp.pad(parts, ((0, -len(parts) % blocks_per_stretch), *[(0, 0)] * 3))
    return padded.reshape(-1, blocks_per_stretch, *parts.shape[1:]).sum(1).transpose(3, 1, 0, 2)


def try_codewords(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, codebook: Codebook, blocks_per_term: int
) -> Tried:
    """The best codeword is the one with the largest sum of |Fa|² + |Fb|² over the stretches."""
    xp = spectra.__array_namespace__()
    parts, patterns = demodulate(spectra, blocks, points, antenna)
    (stretches, _, width), detectors, count = codebook.filters.shape, parts.shape[1], len(points)
    padding = ((0, stretches * width // detectors * blocks_per_term - len(parts)), *[(0, 0)] * 3)
    terms = xp.pad(parts, padding).reshape(-1, blocks_per_term, detectors, 2 * count).sum(1)
    filtered = (codebook.filters @ terms.reshape(stretches, width, -1)).reshape(stretches, -1, 2, count)
    power = (filtered.real**2 + filtered.imag**2).sum(2)
    sums: Array = sum(power[stretch][codebook.choices[:, stretch]] for stretch in range(stretches))
    chosen = xp.asarray(codebook.choices)[sums.argmax(0)].T
    fa, fb = xp.moveaxis(xp.take_along_axis(filtered, chosen[:, None, None], 1)[:, 0], 1, 0)
    both = fa * fb.conj()
    powers = xp.stack([xp.abs(fa) ** 2, xp.abs(fb) ** 2, both.real, both.imag]).sum(1)
    a, b = xp.moveaxis(xp.pad(patterns, padding).reshape(stretches, -1, 2, count), 2, 0)
    aa, bb, ab = noise = xp.stack([(a * a).sum(1), (b * b).sum(1), (a * b).sum(1)])
    return Tried(sums.argmax(0), powers, noise.sum(1), (aa**2 + bb**2 + 2 * ab**2).sum(0))
