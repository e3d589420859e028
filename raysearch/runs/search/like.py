"""The case of users' own data, for training a model on their dates, gaps and noise."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from raysearch import layers
from raysearch.cw import catalogue, source
from raysearch.data import conversion, inputs, screening
from raysearch.search import layout
from raysearch.search.settings import SearchSettings

NOISE_BAND = 1.0  # Hz, in the middle of a wider band, from which the weights come


def like(patterns: str | Sequence[str], band: Any, given: Mapping[str, Any]) -> layers.Layer:
    """A layer of settings, to go below `given`, whose case has the observation of these files.

    The prior is all-sky, or that of a case named in `given`. Its depth is scaled to the amount of data.
    """
    own = layers.nest(given).get("case")
    own = own if isinstance(own, Mapping) else {}
    base = catalogue.get_case(own.get("base", "allsky-20"))
    prior = {key: own.get(key, getattr(base, key)) for key in ("sky", "f1dot", "f2dot", "age", *source.ORBIT)}
    if own.get("age") and "f1dot" not in own:
        prior["f1dot"] = (0, 0)
    settings = SearchSettings.parse({"sfts": patterns, "band": band or own.get("freq")})
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        sft_sets = inputs.open_sfts(settings, Path(scratch))
        case = layout.case_between(sft_sets, *layout.time_range(sft_sets), prior)
        low, high = layout.covered_band(sft_sets, [case], settings.band)
        case = case.replace(freq=(low, high))
        cut = max(0, high - low - NOISE_BAND) / 2
        read = low + cut - conversion.MAX_MARGIN, high - cut + conversion.MAX_MARGIN
        sft_sets = [screening.screened(each, *read) for each in sft_sets]
        case = conversion.weighted(sft_sets, case, low + cut, high - cut)
    depth = base.depth * math.sqrt(case.observation.data_time / base.observation.data_time)
    return {"case": case.replace(depth=round(depth, 1)).model_dump(mode="json")}
