"""Young supernova remnants whose neutron stars are searched by name."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from raysearch import units

# J2000 radians of each remnant's central compact object, as Chandra placed it, to about an arcsecond.
REMNANTS = {
    "casa": (6.1237704, 1.0264578),  # 23:23:27.9 +58:48:42
    "g347": (4.5093705, -0.6951903),  # 17:13:28.3 -39:49:53.3
    "vela-jr": (2.3213897, -0.8080535),  # 08:52:01.4 -46:17:53
}
_SPELLINGS = {"casa": "casa", "cassiopeiaa": "casa", "g347": "g347", "g3473": "g347", "g347305": "g347"}
_SPELLINGS |= {"velajr": "vela-jr", "velajunior": "vela-jr"}


def sky_position(value: Any) -> tuple[float, float]:
    """Right ascension and declination in radians, from a remnant's name or from coordinates."""
    if not (isinstance(value, str) and value.strip()[:1].isalpha()):
        return units.sky_position(value)
    if name := _SPELLINGS.get(re.sub(r"\W|_", "", value.lower())):
        return REMNANTS[name]
    raise ValueError(f"{value!r:.80} is no known source: give {', '.join(REMNANTS)}, or coordinates")


Sky = Annotated[tuple[float, float], BeforeValidator(sky_position)]
