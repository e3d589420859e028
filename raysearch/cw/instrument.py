"""The settings of noise that is not plain: a simulated instrument, and a user's own files."""

import functools
import itertools
import math
from typing import Any

import numpy as np
from pydantic import Field

from raysearch import streams
from raysearch.cw.constants import DAY
from raysearch.cw.observation import Interval
from raysearch.schema import Settings

SFT = 1800.0  # s; the floor is steady for so long
DRIFT_TIME = DAY  # in which the floor forgets its level
MOST_LINES_PER_HZ = 1000.0


class NoiseFiles(Settings):
    """What `train --like` records of a user's data."""

    sfts: tuple[str, ...] = Field(min_length=1)
    channel: tuple[str, ...] = ()
    lines: tuple[str, ...] = Field((), description="lists of known lines")
    band: tuple[float, float] = Field(description="Hz")
    zone_band: float = Field(gt=0, description="Hz in each of the zones that are shared out")
    fingerprint: str = Field(description="of the data and the listed lines; set by --like")


class Instrument(Settings):
    """Noise with lines, after whitening. A line's power is on the scale of 2F, over the span and in one detector.

    The number of lines and the share in combs are the mean of LIGO's O1 lists for H1 and L1, from 20 to 100 Hz.
    The lists give neither strengths nor behaviour in time, so the other defaults are assumptions.
    """

    lines_per_hz: float = Field(4.7, ge=0, le=MOST_LINES_PER_HZ, description="in each detector")
    comb_share: float = Field(0.93, ge=0, le=1, description="of the lines: teeth of a comb")
    shared: float = Field(0.1, ge=0, le=1, description="of each detector's lines: in all detectors")
    wandering: float = Field(0.3, ge=0, le=1, description="of the lines")
    intermittent: float = Field(0.3, ge=0, le=1, description="of the lines, wandering or not")
    median_power: float = Field(80, gt=0, le=1e6, description="of a line; a tenth have 25 times as much")
    drift: float = Field(0.2, ge=0, le=2, description="standard deviation of the logarithm of the floor's power")
    loud_sfts: float = Field(0.01, ge=0, le=0.5, description="the share with at least twice the floor's power")
    files: NoiseFiles | None = Field(None, description="real noise, to which the simulation adds")


def by_name(value: Any) -> Any:
    """A case's `noise` may be given as "gaussian" or "instrument"."""
    if not isinstance(value, str):
        return value
    if (name := value.strip().lower()) not in ("gaussian", "instrument"):
        raise ValueError(f"must be gaussian, instrument or a section (got {value!r}); for your own SFTs use --like")
    return None if name == "gaussian" else {}


@functools.lru_cache(maxsize=8)
def weights(instrument: Instrument, detectors: tuple[str, ...], span: float) -> tuple[tuple[Interval, ...], ...]:
    """What whitening makes of a drifting floor and loud SFTs: the weights of an `Observation`.

    An instrument has one history, at all frequencies. Its mean squared weight is 1, so a depth keeps its meaning.
    """
    edges = np.append(np.arange(0, span, SFT), span)
    inverse_power = np.array([1 / _floor(instrument, name, len(edges) - 1) for name in detectors])
    amplitude = np.sqrt(inverse_power / np.average(inverse_power.mean(0), weights=np.diff(edges)))
    return tuple(tuple(zip(edges[:-1].tolist(), edges[1:].tolist(), row, strict=True)) for row in amplitude.tolist())


def _floor(instrument: Instrument, detector: str, sfts: int) -> np.ndarray:
    """[sft] noise power: log-normal with a memory of `DRIFT_TIME`, times a heavy tail of loud SFTs."""
    rng, kept = streams.generator(0, f"instrument/{detector}"), math.exp(-SFT / DRIFT_TIME)
    steps = rng.standard_normal(sfts)
    steps[1:] *= math.sqrt(1 - kept**2)
    loudness = np.where(rng.uniform(size=sfts) < instrument.loud_sfts, 2 / (1 - rng.uniform(size=sfts)), 1)
    walk = list(itertools.accumulate(steps, lambda level, step: kept * level + step))
    return np.exp(instrument.drift * np.array(walk)) * loudness
