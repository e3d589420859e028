"""The search for a known pulsar: one template at twice its spin, or ranges round it for the ordinary search."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize, stats

from raysearch import streams
from raysearch.cw import fstatistic, source
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.pulsars import Pulsar
from raysearch.cw.source import Source
from raysearch.data import inputs
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.search import astrophysics, demodulation
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import posterior, steadiness
from raysearch.search.follow_up.estimation import SourceEstimate
from raysearch.search.limits import POLARISATIONS
from raysearch.search.settings import SearchSettings

RANGES = ("f1dot", "f2dot", *source.ORBIT)  # that a narrow search takes from the user in place of the file
NARROW = 0.01  # of the wave's frequency; the farthest that a band may lie from it. Published searches reach 0.002
ORIENTATIONS = 48  # values each of cos ι and ψ that stand for a population; the limit is then good to 0.5 %
DISAGREEMENT = 10.0  # by which one detector's 2F may exceed that of all; a star's hardly ever does


def is_one_template(settings: SearchSettings) -> bool:
    return bool(settings.par and not (settings.band or settings.width))


def opened(settings: SearchSettings, scratch: Path) -> tuple[SearchSettings, list[SftSet]]:
    """The settings, with a parameter file turned into ranges at the start of the data, and the data."""
    if not settings.par:
        if settings.width:
            raise InputError("width goes with --par; without a pulsar, give --band")
        return settings, inputs.open_sfts(settings, scratch)
    pulsar, sets, wave = read(settings, scratch)
    freq = wave["freq"]
    band = settings.band or (freq - (settings.width or 0) / 2, freq + (settings.width or 0) / 2)
    if not band[0] - NARROW * freq <= freq <= band[1] + NARROW * freq:
        raise InputError(
            f"{pulsar.name} emits at {freq:.6f} Hz at the start of the data, far from the band {band[0]:g}:{band[1]:g}"
        )
    # A wave at another multiple of the spin slows down in proportion.
    ranges: dict[str, Any] = {"f1dot": sorted(wave["f1dot"] * edge / freq for edge in band)}
    ranges |= {key: [wave[key]] * 2 for key in RANGES[1:] if key in wave}
    values = {key: value for key, value in ranges.items() if not _is_given(settings, key)}
    values |= {"band": band, "sky": (wave["alpha"] % math.tau, wave["delta"])}
    return settings.replace(par=None, width=None, distance=settings.distance or pulsar.distance, **values), sets


def read(settings: SearchSettings, scratch: Path) -> tuple[Pulsar, list[SftSet], Source]:
    """The pulsar of `settings.par`, the data, and the wave's parameters at their start."""
    if fixed := [key for key in ("sky", "age", "run") if _is_given(settings, key)]:
        raise InputError(f"--par gives the source: leave out {', '.join(fixed)}")
    if settings.band and settings.width:
        raise InputError("give either --band or width")
    if is_one_template(settings) and (ranges := [key for key in (*RANGES, "stretch") if _is_given(settings, key)]):
        raise InputError(f"--par alone is one coherent template: with {', '.join(ranges)}, give --band or width too")
    pulsar = Pulsar.read(str(settings.par))
    reach = (settings.width or 0) / 2 + pulsar.freq * source.MAX_ORBITAL_SPEED * pulsar.has_orbit
    round_it = settings.model_copy(update={"band": settings.band or (pulsar.freq - reach, pulsar.freq + reach)})
    sets = inputs.open_sfts(round_it, scratch)
    return pulsar, sets, pulsar.wave(TrackData.of(sets).observation)


def _is_given(settings: SearchSettings, key: str) -> bool:
    return getattr(settings, key) != SearchSettings.model_fields[key].default


@dataclass(frozen=True)
class Targeted:
    """What one template finds."""

    estimate: SourceEstimate  # only the amplitude is free
    two_f_alone: np.ndarray  # [detector]
    noise_factor: float  # by which 2F at the frequencies nearby exceeds its law; mostly exactly 1
    noise_error: float  # of that factor, relative to it
    excluded: float  # the share of the data's weight that known lines take

    @property
    def two_f(self) -> float:
        return self.estimate.steady.two_f()

    @property
    def disagrees(self) -> bool:
        """Whether one detector alone is so much louder than all that the cause must be in it."""
        return bool(self.two_f_alone.max() > self.two_f + DISAGREEMENT)

    def p_values(self) -> dict[str, float]:
        factors = self.noise_factor * (1 + 1.96 * self.noise_error * np.array([0, -1, 1]))
        chances = np.maximum(stats.chi2.sf(self.two_f / factors, 4), 1e-300).tolist()
        return dict(zip(("p_value", "p_value_low", "p_value_high"), chances, strict=True))

    def limits(self, confidence: float, distance: float | None) -> dict[str, float]:
        """The h0 at which a share `confidence` of sources exceeds the 2F found, and the posterior's limit.

        A 2F below noise's median is taken as the median, since it would give a limit far below the sensitivity.
        """
        data, found = self.estimate.steady, {}
        antenna = data.sums()[1].sum((0, 1)) / self.noise_factor
        to_beat = max(self.two_f / self.noise_factor, stats.chi2.median(4))
        steps = (np.arange(ORIENTATIONS) + 0.5) / ORIENTATIONS
        population = dict(zip(("cosi", "psi"), np.meshgrid(steps, steps * math.pi / 2), strict=True))
        for name, fixed in POLARISATIONS.items():
            amplitudes = source.pattern_amplitudes(h0=1.0, phi0=0.0, **population | fixed)
            found[name] = _h0_reaching(2 * np.vecdot(amplitudes, amplitudes @ antenna).real, to_beat, confidence)
        found["h0_bayesian"] = float(np.quantile(self.estimate.posterior.samples["h0"], confidence))
        if distance:
            freq, f1dot = data.params["freq"], data.params["f1dot"]
            found["ellipticity"] = astrophysics.ellipticity(found["h0"], freq, distance)
            if f1dot < 0:  # a cluster's gravity can make a pulsar seem to spin up
                found["h0_spin_down"] = float(astrophysics.spin_down_limit(freq, f1dot, distance))
        return found


def targeted(along_track: Demodulated, data: TrackData, lines: Table | None, seed: int) -> Targeted:
    """Measure the template that `data` are demodulated for. Times at which it crosses one of `lines` are left out."""
    clean = demodulation.without_disturbances(along_track)
    kept = clean.only(~_on_lines(clean, lines)) if lines else clean
    if not kept.gain.any():
        raise InputError("the pulsar's track lies wholly within the lines listed")
    factor, error = _noise_nearby(kept)
    scaled = replace(kept, values=kept.values / factor**0.5, gain=kept.gain / factor**0.5)
    samples = posterior.sample(scaled, data.observation, {}, streams.generator(seed, "known pulsar"))
    alone = fstatistic.two_f(*kept.sums())[:, 0]
    excluded = 1 - np.sum(kept.gain**2) / np.sum(clean.gain**2)
    return Targeted(SourceEstimate(kept, None, kept, {}, samples), alone, factor, error, float(excluded))


def _noise_nearby(data: Demodulated) -> tuple[float, float]:
    """The factor by which 2F is too high at the frequencies nearby, if it clearly is, and its relative error."""
    rest = replace(data, values=data.values - data.patterns @ data.best_amplitudes())  # a signal leaks through gaps
    factor = float(np.median(steadiness.frequency_scan(rest)[0][-1]) / stats.chi2.median(4))
    # The scan has an independent value for two blocks. The median of n such has a relative error of 0.95 / sqrt(n).
    error = 0.95 / math.sqrt(data.gain.any(0).sum() / 2)
    return (factor, min(error, 0.3)) if factor > 1 + 3 * error else (1.0, 0.0)


def _on_lines(data: Demodulated, lines: Table) -> np.ndarray:
    """bool [detector, block]."""
    seen = source.frequency(data.sampled, data.params)[0]
    begun = np.searchsorted(np.sort(lines["low"]), seen, "right")
    return begun > np.searchsorted(np.sort(lines["high"]), seen)


def _h0_reaching(rho_squared: np.ndarray, two_f: float, share: float) -> float:
    """The h0 at which a `share` of sources, with these `rho_squared` at h0 = 1, exceed `two_f`."""
    typical = rho_squared.mean()

    def surplus(rho: float) -> Any:
        return stats.ncx2.sf(two_f, 4, rho**2 * rho_squared / typical).mean() - share - 1e-6

    loud_enough = (math.sqrt(two_f) + 10) * math.sqrt(typical / rho_squared.min())
    return optimize.brentq(surplus, 1e-6, loud_enough, rtol=1e-5) / math.sqrt(typical)
