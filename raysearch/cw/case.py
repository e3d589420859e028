"""A case: an observation, the windows cut from it, and the prior of the signals sought."""

import itertools
import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from raysearch.cw import instrument, source, tracks
from raysearch.cw.constants import DAY, YEAR
from raysearch.cw.observation import Observation
from raysearch.cw.remnants import Sky
from raysearch.errors import InputError
from raysearch.schema import Settings
from raysearch.units import Seconds

EPHEMERIS_GPS = (630_900_000, 1_890_000_000)  # the years 2000 to 2039
LONGEST_SPAN = 2 * YEAR + 30 * DAY  # the source model is checked against LAL for two years
MAX_WINDOW_VALUES = 2**25

DetectorName = Annotated[Literal["H1", "L1", "V1"], BeforeValidator(lambda name: str(name).strip().upper())]
Frequency = Annotated[float, Field(ge=1, le=5000)]
Noise = Annotated[instrument.Instrument | None, BeforeValidator(instrument.by_name)]
Weights = Annotated[tuple[tuple[NonNegativeFloat, PositiveFloat, NonNegativeFloat], ...], Field(min_length=1)]


def _as_range(value: Any) -> Any:
    """One value stands for a range of no width."""
    return value if isinstance(value, list | tuple | np.ndarray) else (value, value)


Lengths = Annotated[tuple[NonNegativeFloat, NonNegativeFloat], BeforeValidator(_as_range)]
Periods = Annotated[tuple[Annotated[Seconds, Field(gt=0)], Seconds], BeforeValidator(_as_range)]


class Case(Settings):
    """SI units and radians. Signal parameters refer to `start`, at the solar-system barycentre."""

    name: str = "custom"
    start: float = Field(1200300463, ge=EPHEMERIS_GPS[0], description="GPS time of the first sample")
    span: Seconds = Field(10 * DAY, gt=0, le=LONGEST_SPAN)
    detectors: tuple[DetectorName, ...] = Field(("H1", "L1"), min_length=1)
    weights: tuple[Weights, ...] | None = Field(None, description="see Observation", repr=False)
    noise: Noise = Field(None, description="Gaussian by default; or an instrument with lines")
    segment_duration: Seconds = Field(21600, ge=60)
    window_band: PositiveFloat | None = Field(None, description="Hz; by default twice the widest signal")
    freq: tuple[Frequency, Frequency]
    depth: PositiveFloat = Field(description="sqrt(Sn) / h0 of injected signals")
    test_depths: tuple[tuple[Frequency, PositiveFloat], ...] | None = Field(
        None, min_length=1, description="(frequency, depth) points that replace `depth` in evaluations"
    )
    sky: Sky | None = Field(None, description="(alpha, delta); None is isotropic")
    f1dot: tuple[float, float] = (0, 0)
    f2dot: tuple[float, float] = (0, 0)
    age: PositiveFloat | None = Field(None, description="years; sets the ranges of f1dot and f2dot")
    asini: Lengths | None = Field(None, description="light-seconds; a circular orbit's projected radius")
    period: Periods | None = Field(None, description="of the orbit")
    t_asc: Lengths | None = Field(None, description="GPS time of an ascending node at the barycentre; by default any")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in source.SPIN + source.ORBIT:
            low, high = getattr(self, key) or (0, 0)
            if low > high:
                raise ValueError(f"{key} must be [low, high] (got [{low}, {high}])")
        if len(set(self.detectors)) < len(self.detectors):
            raise ValueError(f"detectors must differ (got {', '.join(self.detectors)})")
        if not math.isclose(self.segments * self.segment_duration, self.span, abs_tol=1e-3):
            raise ValueError(f"segment_duration {self.segment_duration:g} s must divide span {self.span:g} s")
        if self.start + self.span > EPHEMERIS_GPS[1]:
            raise ValueError(f"start + span lies past the ephemeris, which ends at GPS {EPHEMERIS_GPS[1]}")
        if self.age and any(self.f1dot + self.f2dot):
            raise ValueError("age sets the ranges of f1dot and f2dot: give either it or them")
        if self.test_depths and sorted(self.test_depths) != list(self.test_depths):
            raise ValueError("test_depths must be in order of frequency")
        if (self.asini or self.period or self.t_asc) and not (self.asini and self.period):
            raise ValueError("an orbit needs both asini and period")
        if self.orbit:
            source.check_orbit(self.orbit["asini"][1], self.orbit["period"][0])
        if self.weights is not None and len(self.weights) != len(self.detectors):
            raise ValueError("weights needs one list of [start, end, weight] for each detector")
        for intervals in self.weights or ():
            edges = [edge for start, end, _ in intervals for edge in (start, end)] + [self.span]
            if any(earlier > later for earlier, later in itertools.pairwise(edges)):
                raise ValueError("weights must be in order of time, not overlap, and end within the span")
        return self

    @property
    def observation(self) -> Observation:
        weights = self.weights
        if weights is None and self.noise:
            weights = instrument.weights(self.noise, self.detectors, self.span)
        return Observation(self.detectors, self.start, self.span, weights)

    @property
    def has_plain_noise(self) -> bool:
        """Whether it is white and Gaussian, without gaps."""
        return self.weights is None and self.noise is None

    @property
    def orbit(self) -> dict[str, tuple[float, float]]:
        """The (low, high) of each of `source.ORBIT`; empty for stars alone."""
        if not (self.asini and self.period):
            return {}
        any_phase = (self.start, self.start + self.period[1])
        return {"asini": self.asini, "period": self.period, "t_asc": self.t_asc or any_phase}

    @property
    def segments(self) -> int:
        return round(self.span / self.segment_duration)

    @property
    def bins(self) -> int:
        """The window's width, an even number so that windows can overlap by half."""
        if self.window_band is not None:
            return 2 * round(self.window_band * self.segment_duration / 2)
        return max(64, 8 * math.ceil((self.signal_width(self.segments) + 8) / 4))

    @property
    def band(self) -> float:
        """The window's width in Hz."""
        return self.bins / self.segment_duration

    @property
    def shape(self) -> tuple[int, int, int]:
        """(segments, bins, channels); the channels are each detector's real and imaginary part."""
        return self.segments, self.bins, 2 * len(self.detectors)

    def spin_down_ranges(self, freq: Any) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        """The (low, high) of f1dot and of f2dot for signals at `freq`, a number or an array."""
        return source.ranges_at_age(freq, self.age) if self.age else (self.f1dot, self.f2dot)

    def signal_width(self, segments: int = 1) -> float:
        """The most bins that a signal of the prior sweeps during `segments` adjacent segments."""
        duration = min(segments, self.segments) * self.segment_duration
        top = self.freq[1]
        sweep = tracks.widest_sweep(self.observation, duration, top, self.sky, *self.spin_down_ranges(top))
        if self.orbit:
            sweep += tracks.orbit_sweep(duration, top, self.orbit["asini"][1], self.orbit["period"][0])
        return sweep * self.segment_duration

    def test_depth(self, freq: np.ndarray) -> np.ndarray:
        """The depth at which signals of frequency `freq` are evaluated."""
        return np.interp(freq, *np.array(self.test_depths or [(0, self.depth)]).T)

    def check_window(self) -> None:
        """Refuse windows that cannot work. This needs the geometry, so validation leaves it out."""
        if math.prod(self.shape) > MAX_WINDOW_VALUES:
            raise InputError(
                f"a window of {' x '.join(map(str, self.shape))} values is past the limit of "
                f"{MAX_WINDOW_VALUES:,}: shorten span, or narrow window_band, freq, the spin-downs or the orbit"
            )
        needed = max(16, 2 * math.ceil(self.signal_width(self.segments)))
        if self.bins < needed:
            raise InputError(
                f"window_band gives {self.bins} bins, but half-overlapping windows need {needed} "
                f"({needed / self.segment_duration:.3g} Hz) to hold every signal whole: raise it or set it to null"
            )
        if self.band > self.freq[0]:
            raise InputError(f"a window of {self.band:.3g} Hz reaches below 0 Hz: narrow window_band")
