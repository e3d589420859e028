"""Durations and sky positions as people write them, for settings. Astropy is imported only to read a unit."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

_AMOUNT = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*([A-Za-z]+)\s*"
_SKY_SPELLINGS = "[4.0, -0.9] in radians, [229.18 deg, -51.57 deg] or ['15:16:44', '-51:33:58']"


def seconds(value: Any) -> Any:
    """A duration with units, such as "30 minutes", "1 week" or "1h 30min", in seconds. Numbers pass unchanged."""
    if hasattr(value, "to_value"):  # an astropy Quantity
        value = str(value)
    if not isinstance(value, str) or _is_number(value):
        return value
    if not re.fullmatch(f"(?:{_AMOUNT})+", value):
        raise ValueError(f"{value!r:.80} is not a duration: write seconds, or for example '30 min' or '2 weeks'")
    return sum(float(amount) * _seconds_in(unit) for amount, unit in re.findall(_AMOUNT, value))


def duration_text(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 120 else ("s", 1)
    return f"{seconds / size:,.0f} {unit}" if seconds >= 100 * size else f"{seconds / size:.3g} {unit}"


def gps_text(seconds: float) -> str:
    """To the nanosecond, without trailing zeros."""
    return f"{seconds:.9f}".rstrip("0").rstrip(".")


def sky_position(value: Any) -> tuple[float, float]:
    """Right ascension and declination in radians, from a pair, one text that holds both, or an astropy SkyCoord.

    A plain number is in radians. Sexagesimal right ascension is in hours, and declination in degrees.
    """
    if hasattr(value, "icrs"):
        return float(value.icrs.ra.rad), float(value.icrs.dec.rad)
    pair = _split_position(value) if isinstance(value, str) else value
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"{value!r:.80} is not a right ascension and a declination: write {_SKY_SPELLINGS}")
    first, second = map(str, pair)
    plain = [float(text) for text in (first, second) if _is_number(text)]
    if len(plain) == 1 and plain[0] != 0:
        raise ValueError(f"only one of {first} and {second} has a unit: write {_SKY_SPELLINGS}")
    alpha, delta = _radians(first, "hourangle"), _radians(second, "deg")
    if not (abs(alpha) <= 2 * math.pi and abs(delta) <= math.pi / 2):
        hint = ", since plain numbers are radians" if plain else ""
        raise ValueError(f"[{first}, {second}] is not on the sky{hint}: write {_SKY_SPELLINGS}")
    return alpha, delta


Seconds = Annotated[float, BeforeValidator(seconds)]
SkyPosition = Annotated[tuple[float, float], BeforeValidator(sky_position)]


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _seconds_in(unit: str) -> float:
    from astropy import units

    singular = unit.lower().removesuffix("s")
    for spelling in (unit, unit.lower(), {"sec": "s", "month": f"{1 / 12} yr"}.get(singular, singular)):
        if (known := units.Unit(spelling, parse_strict="silent")).is_equivalent(units.s):
            return float(known.to(units.s))
    raise ValueError(f"{unit!r:.80} is not a unit of time: write s, min, h, days, weeks, months or years")


def _split_position(text: str) -> list[str]:
    """The two halves of "A, D", of "A:D" in radians, or of "A D", where each may have spaces of its own."""
    if "," in text or (text.count(":") == 1 and " " not in text.strip()):
        return [part.strip() for part in text.split("," if "," in text else ":")]
    words = text.split()
    return [" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])] if len(words) % 2 == 0 else words


def _radians(text: str, sexagesimal_unit: str) -> float:
    if _is_number(text):
        return float(text)
    from astropy.coordinates import Angle

    spelling = re.sub(r"(degree|radian|hour)s", r"\1", text.strip().lower())
    try:
        bare = re.fullmatch(r"[-+−\d.: ]+", spelling)
        return float(Angle(spelling, unit=sexagesimal_unit if bare else None).rad)
    except ValueError, TypeError:
        raise ValueError(f"{text!r:.80} is not an angle: write {_SKY_SPELLINGS}") from None
