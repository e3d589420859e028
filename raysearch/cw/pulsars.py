"""Known pulsars: from a TEMPO parameter file to the source model, and back.

LAL's full timing model gives the wave's phase during the observation, and the source model is fitted to it. So the
epoch, the time units, an earlier glitch and a proper motion all count. A term is refused only where the fit cannot
follow it.
"""

import functools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from raysearch.cw import fitting, geometry, source
from raysearch.cw.constants import DAY, OBLIQUITY, YEAR
from raysearch.cw.observation import Observation
from raysearch.cw.source import Source
from raysearch.errors import InputError
from raysearch.formats import par_files

HARMONIC = 2  # a triaxial star emits at twice its spin
MAX_MISMATCH = 0.01  # the share of 2F that unmodelled terms may lose; calibration errors are larger
CLOSE_ENOUGH = 1e-3  # a mismatch at which the file's own values are kept
SAMPLES = 1000  # of the phase, at random times so that no period is aliased
FIT_ROUNDS = 4  # of Gauss-Newton; only an orbit needs more than one

# What LAL's timing model has and the source model lacks.
TERMS = {
    "a glitch": r"GL[A-Z0-9]+_\d+",
    "timing noise": r"WAVE(\d+|_OM|EPOCH)",
    "higher spin-downs": r"F([3-9]|\d\d)",
    "an eccentric orbit": r"E|ECC|EDOT|EPS[12](DOT)?",
    "a changing orbit": r"X?PBDOT|XDOT|OMDOT|FB[1-9]\d*",
    "relativistic delays in the orbit": r"M2|SINI|GAMMA|SHAPMAX",
    "further companions": r"(A1|PB|T0|OM|ECC|E)_[23]",
    "proper motion": r"PM(RA|DEC|ELONG|ELAT)",
    "a speed of gravity": r"CGW",
}
# What changes the signal, and is not in LAL's timing model either.
UNREAD = r"S?IFUNC\d*|WX(SIN|COS)_\d+|PWF\d_\d+|ORBWAVE[CS]\d+|TRANSIENT[A-Z]+"
# The H variants only write the companion's Shapiro delay, of microseconds, in other terms.
BINARY_MODELS = {name: name for name in ("BT", "BT1P", "BT2P", "BTX", "DD", "DDS", "ELL1", "MSS", "T2")}
BINARY_MODELS |= {"ELL1H": "ELL1", "DDH": "DD"}
_ALIASES = {"RA": "RAJ", "DEC": "DECJ", "F": "F0", "A1DOT": "XDOT", "LAMBDA": "ELONG", "BETA": "ELAT"}
_ALIASES |= {"PMLAMBDA": "PMELONG", "PMBETA": "PMELAT"}
_NUMERIC = r"F\d+|FB\d+|(P|POS)EPOCH|A1|PB|T0|TASC|OM|ELONG|ELAT|DIST|" + "|".join(TERMS.values()).replace("|SINI", "")
_NAMES = ("PSRJ", "PSR", "PSRB", "NAME")
_OTHER_EPHEMERIDES = ("DE200", "DE421", "DE430", "DE435", "DE436", "DE440")  # that LAL has
_MAS_A_YEAR = math.radians(1 / 3.6e6) / YEAR


@dataclass(frozen=True)
class Pulsar:
    """A checked parameter file."""

    path: str
    lines: par_files.Lines

    @classmethod
    def read(cls, path: str) -> Self:
        lines = {_ALIASES.get(key, key): value for key, value in par_files.read_lines(path).items()}
        for key in {"BINARY", "UNITS", "EPHEM"} & lines.keys():
            lines[key] = lines[key].split()[0].upper()
        pulsar = cls(path, lines)
        pulsar._check()
        return pulsar

    @property
    def name(self) -> str:
        name = next((self.lines[key].split()[0] for key in _NAMES if key in self.lines), "the pulsar")
        return "".join(filter(str.isprintable, name))[:60]

    @property
    def freq(self) -> float:
        """The wave's, in Hz, at the file's own epoch."""
        return HARMONIC * self._number("F0")

    @property
    def has_orbit(self) -> bool:
        return "BINARY" in self.lines

    @property
    def distance(self) -> float | None:
        """In kpc, if the file has it."""
        return self._number("DIST") or None

    def wave(self, observation: Observation) -> Source:
        """The wave's parameters during `observation`, at its start and in TDB. Refuses what they cannot describe."""
        times = np.sort(np.random.default_rng(0).uniform(0, observation.span, SAMPLES))
        sampled = geometry.sample(Observation(observation.detectors[:1], observation.start, observation.span), times)
        fit = functools.partial(Pulsar._fit, sampled=sampled, detector=observation.detectors[0])
        params, left = fit(self)
        if _mismatch(left) > MAX_MISMATCH:
            culprits = [
                f"{what} ({', '.join(keys)})"
                for what, pattern in TERMS.items()
                if (keys := self._matching(pattern))
                and _mismatch(left - fit(self._without(keys))[1]) > MAX_MISMATCH / 9
            ]
            raise InputError(
                f"{self.path} has {' and '.join(culprits) or 'timing'} that raysearch does not model, and that would "
                f"lose {_loss(left):.0%} of the signal's power in these data: search a shorter span with --segments"
            )
        if "UNITS" not in self.lines and self._number("EPHVER") != 5:
            in_tdb = replace(self, lines=self.lines | {"UNITS": "TDB"})._phase(sampled, observation.detectors[0])
            if _mismatch(in_tdb - source.phase(sampled, params)[0, 0]) > MAX_MISMATCH:
                raise InputError(
                    f"{self.path} has no UNITS, and in these data it matters: add the line UNITS TDB if it is from "
                    "TEMPO or PINT, or UNITS TCB if it is from TEMPO2"
                )
        return params

    def _check(self) -> None:
        """LAL reads what is not a number as zero, and skips what it does not know."""
        lines = self.lines
        for key in self._matching(_NUMERIC):
            self._number(key)
        needed = ["F0", "PEPOCH", *(["ELONG", "ELAT"] if self._ecliptic else ["RAJ", "DECJ"])]
        if {"BINARY", "A1", "PB", "FB0"} & lines.keys():
            needed += ["BINARY", "A1", "FB0" if "FB0" in lines else "PB", "TASC" if "TASC" in lines else "T0"]
        if missing := [key for key in needed if key not in lines]:
            raise InputError(f"{self.path} lacks {', '.join(missing)}")
        if not 0.5 <= self._number("F0") <= 2500:
            raise InputError(f"{self.path}: F0 must be from 0.5 to 2500 Hz (got {self._number('F0'):g})")
        if not 44244 < self._number("PEPOCH") < 66154:
            raise InputError(f"{self.path}: PEPOCH must be an MJD from 1980 to 2039 (got {self._number('PEPOCH'):g})")
        for key, unit, whole in (("RAJ", "hh", r"[01]?\d|2[0-3]"), ("DECJ", "dd", r"[-+]?[0-8]?\d")):
            if key in lines and not re.fullmatch(rf"({whole}):[0-5]?\d:[0-5]?\d(\.\d*)?", lines[key].split()[0]):
                raise InputError(f"{self.path}: {key} must be written {unit}:mm:ss.s (got {lines[key]:.40})")
        for key, allowed in (("UNITS", ("TDB", "TCB")), ("BINARY", BINARY_MODELS)):
            if key in lines and lines[key] not in allowed:
                raise InputError(f"{self.path} has {key} {lines[key]:.40}, but LAL knows only {', '.join(allowed)}")
        unread = self._matching(UNREAD) + self._matching(r"FB[1-9]\d*") * (lines.get("BINARY") != "BTX")
        if unread:
            raise InputError(f"{self.path} has {', '.join(unread[:5])}, which neither LAL nor raysearch models")

    @property
    def _ecliptic(self) -> bool:
        return "RAJ" not in self.lines and "ELAT" in self.lines

    def _number(self, key: str) -> float:
        """In the file's units, and zero if it is absent."""
        text = self.lines.get(key, "0").split()[0]
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eEdD][-+]?\d+)?", text):
            raise InputError(f"{self.path}: {key} must be a number (got {text:.40})")
        return float(text.lower().replace("d", "e"))

    def _matching(self, pattern: str) -> list[str]:
        return [key for key in self.lines if re.fullmatch(pattern, key)]

    def _without(self, keys: list[str]) -> Pulsar:
        return replace(self, lines={key: value for key, value in self.lines.items() if key not in keys})

    @functools.cached_property
    def _lal(self) -> Any:
        """LAL's parameters. Only timing terms are passed on, in the forms that its delays use."""
        import lalpulsar

        kept = self._matching(_NUMERIC + "|RAJ|DECJ|SINI|PX|KIN|KOM|MTOT|DR|DTHETA|A0|B0")
        lines = {key: " ".join(self.lines[key].split()[:3]) for key in kept}
        if self.has_orbit:
            lines |= {"BINARY": BINARY_MODELS[self.lines["BINARY"]], "PB": repr(self._period / DAY)}
        params = par_files.to_lal(lines)
        if self._ecliptic:
            for key, value in self._equatorial().items():
                lalpulsar.PulsarAddREAL8Param(params, key, value)
        return params

    @property
    def _period(self) -> float:
        period = 1 / self._number("FB0") if self._number("FB0") else self._number("PB") * DAY
        if period <= 0:
            raise InputError(f"{self.path}: the orbit's period must be positive")
        return period

    def _equatorial(self) -> dict[str, float]:
        """An ecliptic position and proper motion, in radians and seconds."""
        cos, sin = math.cos(OBLIQUITY), math.sin(OBLIQUITY)
        rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
        place = np.radians([self._number("ELONG"), self._number("ELAT")])
        speeds = _MAS_A_YEAR * np.array([self._number("PMELONG"), self._number("PMELAT")])
        alpha, delta = geometry.sky_angles(rotation @ geometry.unit_vector(*place))
        motion = np.array(geometry.east_and_north(alpha, delta)) @ rotation @ (speeds @ geometry.east_and_north(*place))
        return {"RAJ": float(alpha), "DECJ": float(delta), "PMRA": motion[0], "PMDEC": motion[1]}

    def _value(self, key: str) -> float:
        """As LAL has read it, and zero if it is absent."""
        import lalpulsar

        return lalpulsar.PulsarGetREAL8ParamOrZero(self._lal, key)

    @property
    def _cycles(self) -> np.polynomial.Polynomial:
        """The wave's cycles against the seconds since PEPOCH, with every spin-down of the file."""
        import lalpulsar

        spins = lalpulsar.PulsarGetREAL8VectorParam(self._lal, "F").data
        return HARMONIC * np.polynomial.Polynomial([0, *(f / math.factorial(k + 1) for k, f in enumerate(spins))])

    def _phase(self, sampled: geometry.Geometry, detector: str) -> np.ndarray:
        """[time]: the wave's cycles in LAL's timing model."""
        import lal
        import lalpulsar

        stamps, par = geometry.lal_times(sampled.start, sampled.times), self._lal
        name = self.lines.get("EPHEM", "")
        planets = geometry.ephemeris(name if name in _OTHER_EPHEMERIDES else geometry.EPHEMERIS)
        site, clock = lal.cached_detector_by_prefix[detector], _time_corrections(self.lines.get("UNITS", "TCB"))
        to_barycentre = lalpulsar.HeterodynedPulsarGetSSBDelay(par, stamps, site, planets, *clock)
        in_orbit = lalpulsar.HeterodynedPulsarGetBSBDelay(par, stamps, to_barycentre, planets)
        glitches = lalpulsar.HeterodynedPulsarGetGlitchPhase(par, stamps, to_barycentre, in_orbit)
        noise = lalpulsar.HeterodynedPulsarGetFITWAVESPhase(par, stamps, to_barycentre, self._number("F0"))
        elapsed = sampled.start - self._value("PEPOCH") + sampled.times + to_barycentre.data + in_orbit.data
        return self._cycles(elapsed) + HARMONIC * (glitches.data + noise.data)

    def _as_written(self, start: float, middle: float) -> Source:
        """The file's own spin at GPS `start`, with its position and nearest node at GPS `middle`."""
        params = {key: self._cycles.deriv(k + 1)(start - self._value("PEPOCH")) for k, key in enumerate(source.SPIN)}
        moving = middle - (self._value("POSEPOCH") or self._value("PEPOCH"))
        params["delta"] = self._value("DECJ") + moving * self._value("PMDEC")
        params["alpha"] = self._value("RAJ") + moving * self._value("PMRA") / math.cos(params["delta"])
        if self.has_orbit:
            turning = self._value("OMDOT") / math.tau * (not self._value("TASC"))
            period = 1 / (1 / self._period + turning)  # from node to node
            node = self._value("TASC") or self._value("T0") - self._value("OM") / math.tau * period
            nearest = node + period * round((middle - node) / period)
            params |= {"asini": self._value("A1"), "period": period, "t_asc": nearest}
            source.check_orbit(params["asini"], period)
        return {key: float(params[key]) for key in source.phase_parameters(params)}

    def _fit(self, sampled: geometry.Geometry, detector: str) -> tuple[Source, np.ndarray]:
        """The source nearest to LAL's phase, with as few parameters changed as will do, and the cycles left [time]."""
        wanted = self._phase(sampled, detector)
        params = self._as_written(sampled.start, sampled.start + sampled.times.mean())
        orbit = source.ORBIT * source.has_orbit(params)
        for free in [source.SPIN[:1], *(source.SPIN[:count] + orbit for count in (1, 2, 3)), (*params,)]:
            for _ in range(FIT_ROUNDS):
                left = wanted - source.phase(sampled, params)[0, 0]
                if _mismatch(left) < CLOSE_ENOUGH:
                    return params, left
                slopes = source.slopes(sampled, params)
                rows = np.array([slopes[key][0, 0] - slopes[key].mean() for key in free])
                step = fitting.gauss_newton_step(rows, left - left.mean())
                params = fitting.stepped(params, dict(zip(free, step.tolist(), strict=True)))
        return params, wanted - source.phase(sampled, params)[0, 0]


def par_lines(name: str, params: Mapping[str, float], epoch: float, errors: Mapping[str, float]) -> dict[str, Any]:
    """The parameter file of a wave whose `params` refer to GPS `epoch`, with the spin's standard `errors`."""
    import lal

    lines: dict[str, Any] = {"PSRJ": name}
    lines |= {"RAJ": lal.TranslateRADtoHMS(params["alpha"] % math.tau), "DECJ": lal.TranslateRADtoDMS(params["delta"])}
    for order, key in enumerate(source.SPIN):
        fitted = f" 1 {errors[key] / HARMONIC:.3g}" if key in errors else ""
        lines[f"F{order}"] = f"{params[key] / HARMONIC}{fitted}"
    lines |= {"PEPOCH": par_files.mjd(epoch), "UNITS": "TDB", "EPHEM": geometry.EPHEMERIS}
    if source.has_orbit(params):
        lines |= {"BINARY": "BT", "A1": params["asini"], "PB": params["period"] / DAY, "ECC": 0, "OM": 0}
        lines["T0"] = par_files.mjd(params["t_asc"])
    amplitude = {"H0": params["h0"], "COSIOTA": params["cosi"], "PSI": params["psi"]}
    return lines | amplitude | {"PHI0": params["phi0"] / HARMONIC}


def injection_values(params: Mapping[str, float], epoch: float) -> dict[str, Any]:
    """The same wave under the names of LAL's injection files."""
    names = {"alpha": "Alpha", "delta": "Delta", "freq": "Freq", "asini": "orbitasini", "period": "orbitPeriod"}
    keys = [key for key in source.phase_parameters(params) + source.AMPLITUDE if key != "t_asc"]
    values: dict[str, Any] = {"refTime": f"{epoch:.9f}"} | {names.get(key, key): params[key] for key in keys}
    if source.has_orbit(params):
        values |= {"orbitTp": f"{params['t_asc']:.9f}", "orbitEcc": 0, "orbitArgp": 0}
    return values


def _mismatch(cycles: np.ndarray) -> float:
    return float(np.var(math.tau * cycles))


def _loss(cycles: np.ndarray) -> float:
    return float(1 - np.abs(np.exp(1j * math.tau * cycles).mean()) ** 2)


@functools.cache
def _time_corrections(units: str) -> tuple[Any, int]:
    import lalpulsar
    from solar_system_ephemerides.paths import time_ephemeris_path

    table = lalpulsar.InitTimeCorrections(str(time_ephemeris_path(units)))
    return table, getattr(lalpulsar, f"TIMECORRECTION_{units}")
