"""The sources sought, and the cells into which they are cut.

A place in the space is a row of numbers from 0 to 1: one for each of its `axes`, then the right ascension and the sine
of the declination. A cell is a box of such places.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.cw import geometry, source, tracks
from raysearch.cw.basis import Basis
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER, YEAR
from raysearch.cw.source import Params

# A step along the Earth's axis changes a segment's phase about half as much as one across it, since the daily motion
# does not see it. So cells near the equator are taller, and a quarter fewer are needed.
AXIAL_SHARE = 0.5
DAILY_DOPPLER = 3.1e-6  # twice the speed of the equator, in units of c


@dataclass(frozen=True)
class Space:
    """The prior of a case that spans all the data, and whose weights say only when there are any."""

    case: Case

    def ranges(self, freq: Any) -> dict[str, tuple[Any, Any]]:
        """The (low, high) of the spin-downs and the orbit, for sources at `freq`."""
        return dict(zip(source.SPIN[1:], self.case.spin_down_ranges(freq), strict=True)) | self.case.orbit

    @property
    def axes(self) -> tuple[str, ...]:
        """The parameters, other than the frequency and the sky, that are not fixed."""
        return tuple(key for key, (low, high) in self.ranges(1.0).items() if low < high)

    @property
    def basis(self) -> Basis:
        ranges = self.ranges(1.0)
        spins = 3 if any(ranges["f2dot"]) else 2 if any(ranges["f1dot"]) else 1
        orbit = (sum(ranges["period"]) / 2, sum(ranges["t_asc"]) / 2) if self.case.orbit else None
        return Basis(self.case.observation, spins, self.case.sky, orbit)

    @property
    def shared_orbit(self) -> tuple[float, float]:
        """The asini that all sources have in phase with the basis's orbit, and the most that one departs from it."""
        asini, period, t_asc = (self.case.orbit[key] for key in source.ORBIT)
        farthest = np.abs(self.case.start + np.array([0, self.case.span]) - np.mean(t_asc)).max()
        lag = math.pi * min((np.ptp(t_asc) + np.ptp(period) * farthest / period[0]) / period[0], 1)
        shared = np.mean(asini) * max(math.cos(lag), 0)
        return float(shared), float(np.abs(np.multiply(asini, np.exp(1j * lag)) - shared).max())

    def sources(self, places: np.ndarray, freq: Any) -> Params:
        """The sources at `places` [n, axis + 2]."""
        freq, shares = np.full(len(places), freq, float), dict(zip(self.axes, places.T, strict=False))
        params = {"freq": freq}
        for key, (low, high) in self.ranges(freq).items():
            params[key] = low + (high - low) * shares.get(key, np.zeros(len(places)))
        sky = self.case.sky or (math.tau * places[:, -2], np.arcsin(2 * places[:, -1] - 1))
        return params | {key: np.full(len(places), angle) for key, angle in zip(source.SKY, sky, strict=True)}

    def places_of(self, params: Params) -> np.ndarray:
        """The inverse of `sources`."""
        ranges = self.ranges(params["freq"])
        shares = [(params[key] - ranges[key][0]) / (ranges[key][1] - ranges[key][0]) for key in self.axes]
        return np.column_stack([*shares, params["alpha"] / math.tau, (np.sin(params["delta"]) + 1) / 2])

    def sweep(self, duration: float, freq: float, *, spin_down: bool = True) -> float:
        """The most Hz through which a detector sees a source near `freq` move within `duration` seconds."""
        ranges = self.ranges(freq)
        f1dot, f2dot = (max(map(abs, ranges[key])) for key in source.SPIN[1:])
        doppler = 2 * MAX_DOPPLER * math.sin(math.pi * min(duration / YEAR, 0.5)) + DAILY_DOPPLER
        orbit = tracks.orbit_sweep(duration, freq, ranges["asini"][1], ranges["period"][0]) if self.case.orbit else 0
        return freq * doppler + spin_down * (f1dot + f2dot * self.case.span) * duration + orbit

    def random_places(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return rng.uniform(size=(n, len(self.axes) + 2))


@dataclass(frozen=True)
class Grid:
    """Cells that fill a space without overlap.

    Their numbers run through the right ascension fastest and the first axis slowest, so a run of cells is compact.
    """

    parts: tuple[int, ...]  # of each axis
    rings: int  # of equal declination; 0 if the sky position is known

    @property
    def count(self) -> int:
        return math.prod(self.parts) * int(_rings(self.rings)[1].sum())

    @property
    def patch_rings(self) -> np.ndarray:
        """The ring of each of the sky's patches."""
        return _patches(self.rings)[0]

    @property
    def sky_step(self) -> float:
        """A cell's width in radians."""
        return _ring_measure()[1][-1] / self.rings if self.rings else 0.0

    @staticmethod
    def rings_for(sky_step: float) -> int:
        return max(2, math.ceil(_ring_measure()[1][-1] / sky_step))

    def places(self, cells: np.ndarray, within: np.ndarray | float) -> np.ndarray:
        """The places [n, axis + 2] that lie at the shares `within` of the sides of `cells` [n]."""
        (edges, around), (rings, turns, _) = _rings(self.rings), _patches(self.rings)
        *along, patch = np.unravel_index(cells, (*self.parts, len(rings)))
        ring = rings[patch]
        sides = [*(np.full(len(cells), 1 / parts) for parts in self.parts), 1 / around[ring], np.diff(edges)[ring]]
        corner = [index / parts for index, parts in zip(along, self.parts, strict=True)]
        return np.column_stack([*corner, turns[patch] / around[ring], edges[ring]]) + np.column_stack(sides) * within

    def cells_at(self, places: np.ndarray) -> np.ndarray:
        (edges, around), (_, _, numbers) = _rings(self.rings), _patches(self.rings)
        ring = np.searchsorted(edges[1:-1], places[:, -1], "right")
        patch = numbers[(around.cumsum() - around)[ring] + (places[:, -2] % 1 * around[ring]).astype(int)]
        along = (places[:, :-2] * self.parts).astype(int).T
        return np.ravel_multi_index((*along, patch), (*self.parts, len(numbers)), "clip")


@functools.lru_cache(256)
def _rings(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rings' edges as places [ring + 1], and the number of patches round each."""
    if not count:
        return np.array([0.0, 1.0]), np.array([1])
    declinations, measure = _ring_measure()
    edges = np.interp(np.linspace(0, measure[-1], count + 1), measure, declinations)
    around = np.rint(math.tau * np.cos((edges[:-1] + edges[1:]) / 2) * count / measure[-1]).clip(3).astype(int)
    return (np.sin(edges) + 1) / 2, around


@functools.lru_cache(4)
def _patches(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each patch's ring and its place round it, by right ascension; and the patches' numbers, ring by ring."""
    around = _rings(count)[1]
    ring = np.arange(len(around)).repeat(around)
    turn = np.arange(len(ring)) - (around.cumsum() - around)[ring]
    order = np.argsort((turn + 0.5) / around[ring], kind="stable")
    return ring[order], turn[order], np.argsort(order)


def ring_height(delta: np.ndarray) -> np.ndarray:
    """A cell's height on the sky, as a multiple of its width."""
    return 1 / np.hypot(np.sin(delta), AXIAL_SHARE * np.cos(delta))


@functools.cache
def _ring_measure() -> tuple[np.ndarray, np.ndarray]:
    """Declinations, and the distance to each from the south pole in units in which cells are square."""
    edges = np.linspace(-np.pi / 2, np.pi / 2, 721)
    return edges, np.append(0, np.cumsum(np.diff(edges) / ring_height((edges[:-1] + edges[1:]) / 2)))


def direction_of(basis: Basis, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The right ascension and declination [n] of `points` [n, column], which need not be those of real sources."""
    if basis.sky:
        return np.full(len(points), basis.sky[0]), np.full(len(points), basis.sky[1])
    return geometry.sky_angles(points[:, basis.spins : basis.searched])


def completed(basis: Basis, searched: np.ndarray) -> np.ndarray:
    """Points [n, column] from their searched columns, with the small terms that follow from these."""
    if basis.sky:
        small = basis.coordinates(basis.parameters(searched))[:, basis.searched :]
    else:  # not through `parameters`: a point may lie off the sphere, along an axis that the data barely see
        spins, direction = searched[:, 1 : basis.spins], searched[:, basis.spins :] / searched[:, :1]
        small = (spins[:, :, None] * direction[:, None]).reshape(len(searched), 3 * (basis.spins - 1))
    return np.column_stack([searched, small])
