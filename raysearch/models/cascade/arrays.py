"""The cascade's heavy operations on plain arrays: the definition, and what JAX compiles for a GPU.

`kernels` has `sum_tracks` and `try_codewords` as Numba loops, which are much faster on a CPU.
"""

import math

from raysearch.models.cascade.tables import Array, Blocks, Chirps, Codebook, Tracks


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
    turns = _unwind(xp.einsum("ri,rdit->rdt", chirps.points, chirps.phase[chirps.piece]))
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
    chosen = best(significance, keep)
    return chosen // frequencies, chosen % frequencies, significance[chosen]


def significance(power: Array, mean: Array, variance: Array) -> Array:
    """In standard deviations. The cube root makes chi-squared laws comparable (Wilson and Hilferty)."""
    xp, spread = power.__array_namespace__(), variance / (9 * mean**2)
    return (xp.cbrt(power / mean) - 1 + spread) / xp.sqrt(spread)


def _unwind(cycles: Array) -> Array:
    xp = cycles.__array_namespace__()
    angle = math.tau * (cycles - xp.rint(cycles))
    return xp.cos(angle) - 1j * xp.sin(angle)


def demodulate(spectra: Array, blocks: Blocks, points: Array, antenna: Array) -> tuple[Array, Array]:
    """Each block's part in Fa and Fb, and the antenna patterns: both [block, detector, 2, candidate].

    `spectra` is [block, detector, frequency], `points` [candidate, column] and `antenna` [candidate, 2, 6].
    """
    xp, size = spectra.__array_namespace__(), spectra.shape[-1]
    index = xp.rint(blocks.slope @ points.T * size).astype(xp.int32) % size
    values = xp.take_along_axis(spectra, index, -1) * _unwind(blocks.phase @ points.T)
    patterns = (blocks.tensor @ antenna.T.reshape(6, -1)).reshape(*index.shape[:2], 2, -1)
    return values[:, :, None] * patterns, patterns


def try_codewords(
    spectra: Array, blocks: Blocks, points: Array, antenna: Array, codebook: Codebook, blocks_per_term: int
) -> tuple[Array, Array, Array, Array]:
    """Each candidate's best codeword, its summed |Fa|² + |Fb|², and that sum's mean and variance in noise."""
    xp = spectra.__array_namespace__()
    parts, patterns = demodulate(spectra, blocks, points, antenna)
    stretches, _, width = codebook.filters.shape
    detectors, count = parts.shape[1], len(points)
    padding = ((0, stretches * width // (2 * detectors) * blocks_per_term - len(parts)), *[(0, 0)] * 3)
    terms = xp.pad(parts, padding).reshape(-1, blocks_per_term, detectors, 2 * count).sum(1)
    terms = xp.stack([terms.real, terms.imag], 2).reshape(stretches, width, 2 * count)
    power = ((codebook.filters @ terms) ** 2).reshape(stretches, 2, -1, 2, count).sum((1, 3))
    sums: Array = sum(power[stretch][codebook.choices[:, stretch]] for stretch in range(stretches))
    a, b = xp.moveaxis(xp.pad(patterns, padding).reshape(stretches, -1, 2, count), 2, 0)
    aa, bb, ab = (a * a).sum(1), (b * b).sum(1), (a * b).sum(1)
    return sums.argmax(0), sums.max(0), (aa + bb).sum(0), (aa**2 + bb**2 + 2 * ab**2).sum(0)
