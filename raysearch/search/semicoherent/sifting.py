"""Steps 3 and 4 of a tile's search, on NumPy's or JAX's arrays. Offsets are [n, searched column]."""

import math
from collections.abc import Callable
from types import ModuleType

import numpy as np

from raysearch.models.cascade.tables import Array
from raysearch.search.semicoherent.bank import Neighbours
from raysearch.search.semicoherent.tiles import TileLayout

NEIGHBOUR_WEIGHT = 1.6  # each product stands for two terms of the coherent power, and keeps about 0.8 of its phase


class Sifter:
    """`ops` is the module `kernels` or `arrays`, and `amplitudes` are what its `segment_spectra` makes."""

    def __init__(self, layout: TileLayout, ops: ModuleType) -> None:
        self._bank, self._places, self._ops = layout.bank, layout.places, ops
        segments, fine_bin = layout.bank.segments, layout.bank.design.fine_bin
        self._slopes = (segments.slope / fine_bin).astype(np.float32)
        self._leads = (segments.lead * fine_bin).astype(np.float32)

    def climbers(
        self, amplitudes: Array, offsets: Array, antenna: Array, best: Callable[[Array, Array, int], Array]
    ) -> Array:
        """The best `offsets`, sharpened. `best(score, offsets, cut)` gives the rows that pass the numbered cut."""
        score, polarisation = self.polarised(amplitudes, offsets, antenna)
        for look, neighbours in enumerate(self._bank.neighbours):
            chosen = best(score, offsets, look)
            offsets, power, polarisation = offsets[chosen], score[chosen], polarisation[:, chosen]
            if look:
                power, polarisation = self.polarised(amplitudes, offsets, antenna)
            offsets, products = self.phased(amplitudes, offsets, polarisation, neighbours)
            score = power + NEIGHBOUR_WEIGHT * products
        return offsets[best(score, offsets, len(self._bank.neighbours))]

    def polarised(self, amplitudes: Array, offsets: Array, antenna: Array) -> tuple[Array, Array]:
        """Step 3: the summed excess power [n] in each offset's best polarisation, and that polarisation [3, n]."""
        xp, noise = offsets.__array_namespace__(), antenna.astype(np.float32)
        points = _contiguous(offsets.T)
        aa, bb, real, imaginary = self._ops.polarisation_sums(amplitudes, self._places, self._slopes, points)
        aa, bb, real = aa - noise[0, 0], bb - noise[1, 1], real - noise[0, 1]
        # The largest eigenvalue of a Hermitian 2 x 2 matrix, and the conjugate of its eigenvector.
        half_gap = xp.sqrt(((aa - bb) / 2) ** 2 + real**2 + imaginary**2)
        vector = xp.stack([(aa - bb) / 2 + half_gap, real, imaginary])
        return (aa + bb) / 2 + half_gap, vector / (xp.linalg.norm(vector, axis=0) + np.float32(1e-9))

    def phased(
        self, amplitudes: Array, offsets: Array, polarisation: Array, neighbours: Neighbours
    ) -> tuple[Array, Array]:
        """Step 4: each offset moved by its best codeword, and the size there of its summed products."""
        xp, tables = offsets.__array_namespace__(), (self._places, self._slopes, neighbours.advances, self._leads)
        products = self._ops.neighbour_products(amplitudes, *tables, _contiguous(offsets.T), _contiguous(polarisation))
        real, imaginary = sums = (neighbours.filters @ products.reshape(-1, len(offsets))).reshape(2, -1, len(offsets))
        best = self._ops.loudest_rows(sums), xp.arange(len(offsets))
        faster = xp.arctan2(imaginary[best], real[best]) / (math.tau * neighbours.interval)
        moved = offsets + xp.asarray(neighbours.offsets)[best[0]]
        return with_frequency(moved, faster), xp.hypot(real[best], imaginary[best])


def with_frequency(offsets: Array, more: Array) -> Array:
    """With `more` [n] Hz added."""
    return offsets + more[:, None] * np.eye(offsets.shape[1])[0]


def _contiguous(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float32) if isinstance(values, np.ndarray) else values
