"""The source model as a sum of basis functions times coordinates: `phase = functions(times) @ point`.

The functions depend on neither the frequency nor the place in parameter space, so one metric and one set of tables
serve a whole search. With u the time from the middle of the observation, and the spin taken there:

| Part | Functions | Coordinates |
|---|---|---|
| spin | u, u²/2, u³/6 | freq, f1dot, f2dot |
| sky, if unknown | the detector's position r | freq times the direction |
| orbit | -sin, cos, -u cos, -u sin of a reference orbit | freq asini (cos, sin) of the lag, and their drifts |
| small, sky | r u, r u²/2 | f1dot and f2dot times the direction |
| small, orbit | sin and cos of twice the angle | from the light's time across the orbit |

The small terms follow from the others, so a bank needs no room for them; in a year they still reach many cycles.
A known sky position is part of u, which is then the time at the barycentre.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params


@dataclass(frozen=True)
class Basis:
    """The basis of one kind of source. It leaves out a constant phase, and for an unknown sky the Shapiro delay.

    An orbit's period enters to first order: freq asini (π span δperiod / period²)² / 2 must stay well below a cycle.
    A wider range needs several bases.
    """

    observation: Observation
    spins: int = 2  # how many of freq, f1dot and f2dot; the others are zero
    sky: tuple[float, float] | None = None
    orbit: tuple[float, float] | None = None  # the reference's period and t_asc

    def __post_init__(self) -> None:
        if self.orbit and not self.sky:
            raise ValueError("an orbit's basis functions need a known sky position")

    @property
    def searched(self) -> int:
        """The number of columns before the small terms."""
        return self.spins + (0 if self.sky else 3) + (4 if self.orbit else 0)

    def functions(self, times: np.ndarray) -> np.ndarray:
        """[detector, time, column]; times a point, the phase in cycles at `times` (s after the start)."""
        sampled = geometry.sample(self.observation, times)
        if self.sky:
            u = source.barycentre_time(sampled, dict(zip(source.SKY, self.sky, strict=True)))[0] - self._middle
        else:
            u = times + sampled.einstein - self._middle
        units = np.eye(3)[: self.spins].tolist()
        columns = [source.spin_cycles(unit, u) for unit in units]
        if not self.sky:
            position = np.moveaxis(sampled.position, -1, 0)
            columns += [axis * source.spin_frequency(unit, u) for unit in units for axis in position]
        if self.orbit:
            angle = self._angle(u, *self.orbit)
            sin, cos = np.sin(angle), np.cos(angle)
            columns += [-sin, cos, -u * cos, -u * sin, np.sin(2 * angle), -np.cos(2 * angle)]
        return np.stack(columns, -1)

    def coordinates(self, params: Mapping[str, Any]) -> np.ndarray:
        """The points [n, column] of signals."""
        middle = source.moved({key: np.atleast_1d(params[key]) for key in source.SPIN}, self._middle)
        columns = spins = [middle[key] for key in source.SPIN[: self.spins]]
        if not self.sky:
            direction = geometry.unit_vector(*(np.atleast_1d(params[key]) for key in source.SKY)).T
            columns = spins + [spin * axis for spin in spins for axis in direction]
        if self.orbit:
            lag = self._angle(0, *self.orbit) - self._angle(0, params["period"], params["t_asc"])
            swing = params["asini"] * np.exp(1j * lag)
            faster = math.tau * (1 / params["period"] - 1 / self.orbit[0])
            main, drift = swing * middle["freq"], swing * (middle["freq"] * faster + 1j * middle["f1dot"])
            harmonic = main * np.exp(1j * lag) * source.orbital_speed(params) / 2
            columns = spins + [part for term in (main, drift, harmonic) for part in (term.real, term.imag)]
        return np.column_stack(np.broadcast_arrays(*columns))

    def parameters(self, points: np.ndarray) -> Params:
        """The inverse of `coordinates`, from the first `searched` columns. `t_asc` is the node nearest the reference's.

        Of the sky's three coordinates only the direction is used, and of the orbit's drifts only the period's part.
        """
        spins = np.zeros((3, len(points)))
        spins[: self.spins] = points[:, : self.spins].T
        params = source.moved(dict(zip(source.SPIN, spins, strict=True)), -self._middle)
        rest = points[:, self.spins : self.searched].astype(float)
        sky = [np.full(len(points), angle) for angle in self.sky] if self.sky else geometry.sky_angles(rest)
        params |= dict(zip(source.SKY, sky, strict=True))
        if self.orbit:
            main, drift = rest[:, 0] + 1j * rest[:, 1], rest[:, 2] + 1j * rest[:, 3]
            faster = (drift * main.conj()).real / np.maximum(np.abs(main) ** 2, 1e-300)
            period = 1 / (1 / self.orbit[0] + faster / math.tau)
            lag_at_node = np.angle(main * np.exp(1j * faster * self._since(self.orbit[1])))
            t_asc = self.orbit[1] + lag_at_node * period / math.tau
            params |= {"asini": np.abs(main) / spins[0], "period": period, "t_asc": t_asc}
        return params

    @property
    def _middle(self) -> float:
        return self.observation.span / 2

    def _since(self, gps: Any) -> Any:
        """Seconds from `gps` to the middle."""
        return self.observation.start - gps + self._middle

    def _angle(self, u: Any, period: Any, t_asc: Any) -> Any:
        return math.tau * (u + self._since(t_asc)) / period
