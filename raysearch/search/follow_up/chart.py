"""Coordinates for the free parameters in which the prior is flat and the posterior nearly Gaussian."""

import numpy as np

from raysearch.cw import fitting, geometry, source
from raysearch.cw.fitting import Ranges
from raysearch.cw.source import Params
from raysearch.search.follow_up.likelihood import Likelihood


class Chart:
    """A place [n, free] is zero at the likelihood's centre, and differs from the parameters' offsets in two ways.

    The sky is in Lambert's equal-area projection. And spins without limits count from the values that best make up for
    the other parameters, which straightens the curved ridge of short data. That is a shear, so it keeps volumes.
    """

    def __init__(self, likelihood: Likelihood, ranges: Ranges) -> None:
        self.likelihood, self.ranges, self.free = likelihood, ranges, fitting.free_parameters(ranges)
        self.sheared = [key for key in source.SPIN if key in self.free and np.isinf(ranges[key]).all()]
        centre, span = likelihood.centre, likelihood.basis.observation.span
        sky = [np.array(centre[key]) for key in source.SKY]
        self._axes = np.array([*geometry.east_and_north(*sky), geometry.unit_vector(*sky)])
        self._sky_columns = [self.free.index(key) for key in source.SKY if key in self.free]

        steps = np.array([span ** -(source.SPIN.index(key) + 1.0) for key in self.sheared])  # each of about a cycle
        stepped = self._with(np.diag(steps), self.sheared)
        slopes = likelihood.offsets(stepped) @ likelihood.root
        self._to_spins = likelihood.root @ np.linalg.pinv(slopes) * steps
        if self._sky_columns:
            of_sky = likelihood.root[3:6]
            self._mirror = np.linalg.svd(of_sky - of_sky @ np.linalg.pinv(slopes) @ slopes)[0][:, -1]

    def params(self, places: np.ndarray) -> Params:
        others = [key for key in self.free if key not in self.sheared + list(source.SKY)]
        params = self._with(places[:, [self.free.index(key) for key in others]], others)
        if self._sky_columns:
            params |= dict(zip(source.SKY, geometry.sky_angles(self._direction(places)), strict=True))
        making_up = self.likelihood.offsets(params) @ self._to_spins
        for key, change in zip(self.sheared, making_up.T, strict=True):
            params[key] = params[key] + (places[:, self.free.index(key)] - change)
        return params

    def allowed(self, places: np.ndarray) -> np.ndarray:
        """Which places lie within the prior."""
        inside = np.sum(places[:, self._sky_columns] ** 2, 1) < 4
        for key, column in zip(self.free, places.T, strict=True):
            if key not in self.sheared + list(source.SKY):
                low, high = np.subtract(self.ranges[key], self.likelihood.centre[key])
                inside &= (low <= column) & (column <= high)
        return inside

    def mirrored(self, places: np.ndarray) -> np.ndarray:
        """Reflected across the plane whose two sides the data tell apart worst: in long data, the ecliptic."""
        mirrored = places.copy()
        if self._sky_columns:
            direction = self._direction(places)
            local = (direction - 2 * np.outer(direction @ self._mirror, self._mirror)) @ self._axes.T
            mirrored[:, self._sky_columns] = local[:, :2] * np.sqrt(2 / np.maximum(1 + local[:, 2:], 1e-12))
        return mirrored

    def _direction(self, places: np.ndarray) -> np.ndarray:
        plane = places[:, self._sky_columns]
        squared = np.minimum(np.sum(plane**2, 1, keepdims=True), 4)
        return np.column_stack([plane * np.sqrt(1 - squared / 4), 1 - squared / 2]) @ self._axes

    def _with(self, offsets: np.ndarray, keys: list[str]) -> Params:
        """The centre, plus `offsets` [n, key]."""
        params = {key: np.full(len(offsets), value) for key, value in self.likelihood.centre.items()}
        return params | {key: params[key] + column for key, column in zip(keys, offsets.T, strict=True)}
