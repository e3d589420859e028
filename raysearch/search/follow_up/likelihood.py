"""Fa, Fb and their covariance for many sources near one, in a few microseconds each."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raysearch.cw import fitting, fstatistic, geometry, source
from raysearch.cw.basis import Basis
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.observation import Observation

# Blocks are merged if their basis functions agree to this share of the functions' spread. That changes the posterior's
# variance by step² / 12: under 1 %.
MERGING_STEP = 0.3
_PHASES_AT_ONCE = 2**17  # so that they stay in the CPU's cache


class Likelihood:
    """The data round the source that they are demodulated for, in which the parameters `free` may change.

    Phases lack a constant, which `constant_phase` gives. With `edges` (s after the start) each stretch between them is
    summed alone. With `merged`, sources must lie within about a radian of phase.
    """

    def __init__(
        self,
        data: Demodulated,
        observation: Observation,
        free: Sequence[str],
        edges: np.ndarray | None = None,
        *,
        merged: bool = False,
    ) -> None:
        self.centre = centre = data.params
        sky = None if "alpha" in free else (centre["alpha"], centre["delta"])
        self.basis = Basis(
            observation, 3, sky, (centre["period"], centre["t_asc"]) if source.has_orbit(centre) else None
        )
        self._origin = self.basis.coordinates(centre)

        block, detector = np.nonzero(data.gain.T)
        gain = data.gain[detector, block]
        functions = self.basis.functions(data.sampled.times)[detector, block]
        response = data.sampled.tensor[detector, block] * gain[:, None]
        share = gain**2 / np.sum(gain**2)
        firsts = np.unique(np.searchsorted(block, data.first_blocks(edges)))
        self._stretches = [slice(*ends) for ends in itertools.pairwise(firsts)]
        for part in self._stretches:
            functions[part] -= np.average(functions[part], 0, share[part])
        self._first_block = data.sampled.part(block[:1]), detector[0], functions[0].copy()

        self.root = fitting.triangular(functions * (math.tau * np.sqrt(share))[:, None]).T
        """[column, any]; the squared length of `offsets @ root` is the mismatch."""
        self._products = np.array([response[part].T @ response[part] for part in self._stretches])
        sums = response * data.values[detector, block, None]
        if merged:
            columns = [order for order, key in enumerate(source.SPIN) if key in free]
            columns += range(3, self.basis.searched) if set(free) - set(source.SPIN) else []
            functions, sums = _merged(functions, sums, share, columns)
            self._stretches = [slice(None)]
        self._unit = np.abs(response).max()  # strain's reciprocal squared overflows in single precision
        self._functions, self._sums = np.ascontiguousarray(-functions.T), (sums / self._unit).astype(np.complex64)

    def offsets(self, params: Mapping[str, Any]) -> np.ndarray:
        """[n, column]: the sources' coordinates, less the centre's."""
        return self.basis.coordinates(params) - self._origin

    def sums(self, params: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Fa and Fb [n, stretch, 2], and their covariance [n, stretch, 2, 2]."""
        offsets = self.offsets(params)
        by_tensor = np.empty((len(offsets), len(self._stretches), 6), complex)
        step = max(8, _PHASES_AT_ONCE // len(self._sums))
        for rows in (slice(first, first + step) for first in range(0, len(offsets), step)):
            turned = fstatistic.phasor(offsets[rows] @ self._functions)
            for index, part in enumerate(self._stretches):
                by_tensor[rows, index] = turned[:, part] @ self._sums[part]
        antenna = geometry.antenna_coefficients(params["alpha"], params["delta"])
        covariance = antenna[:, None] @ self._products @ antenna.swapaxes(1, 2)[:, None]
        return self._unit * by_tensor @ antenna.swapaxes(1, 2), covariance

    def two_f(self, params: Mapping[str, Any]) -> np.ndarray:
        """[n], summed over the stretches."""
        return fstatistic.two_f(*self.sums(params)).sum(1)

    def constant_phase(self, params: Mapping[str, Any]) -> np.ndarray:
        """[n] cycles by which the source model's phase exceeds the one that `sums` takes out."""
        sampled, detector, functions = self._first_block
        exact = source.phase(sampled, params) - source.phase(sampled, self.centre)
        return exact[:, detector, 0] - self.offsets(params) @ functions


def _merged(
    functions: np.ndarray, sums: np.ndarray, share: np.ndarray, columns: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The mean `functions` and the total `sums` of each group of blocks that `columns` cannot tell apart."""
    places = np.linalg.qr(functions[:, columns] * np.sqrt(share)[:, None])[0] / np.sqrt(share)[:, None]
    keys = np.rint(places / MERGING_STEP) @ np.random.default_rng(0).random(places.shape[1])  # one number for each cell
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf))

    def totals(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values[order], firsts)

    return totals(functions * share[:, None]) / totals(share)[:, None], totals(sums)
