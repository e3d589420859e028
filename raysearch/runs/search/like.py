"""The case of users' own data, for training a model on their dates, gaps and noise."""

import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from raysearch import layers
from raysearch.cw import catalogue, source
from raysearch.cw.case import Case
from raysearch.cw.instrument import MOST_LINES_PER_HZ, Instrument, NoiseFiles
from raysearch.data import case_noise, conversion, inputs, real_noise, screening, zones
from raysearch.data.dataset import SftSet
from raysearch.formats import paths
from raysearch.search import layout
from raysearch.search.settings import SearchSettings

log = logging.getLogger(__name__)

NOISE_BAND = 1.0  # Hz, in the middle of a wider band, from which the weights come


def like(patterns: str | Sequence[str], band: Any, given: Mapping[str, Any], **more: Any) -> layers.Layer:
    """A layer of settings, to go below `given`, whose case has the observation and the noise of these files.

    The prior is all-sky, or that of a case named in `given`. Its depth is scaled to the amount of data.
    `more` may hold the `lines` and the `channel` of a search.
    """
    own = layers.nest(given).get("case")
    own = own if isinstance(own, Mapping) else {}
    base = catalogue.get_case(own.get("base", "allsky-20"))
    prior = {key: own.get(key, getattr(base, key)) for key in ("sky", "f1dot", "f2dot", "age", *source.ORBIT)}
    if own.get("age") and "f1dot" not in own:
        prior["f1dot"] = (0, 0)
    settings = SearchSettings.parse({"sfts": patterns, "band": band or own.get("freq"), **more})
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        sft_sets = inputs.open_sfts(settings, Path(scratch))
        case = layout.case_between(sft_sets, *layout.time_range(sft_sets), prior)
        case = _weighted(sft_sets, case.replace(freq=layout.covered_band(sft_sets, [case], settings.band)))
        files = _recorded(settings, sft_sets, case.replace(window_band=own.get("window_band")))
    if isinstance(own.get("noise", {}), Mapping):  # or the user chose another kind of noise
        case = _with_noise(case, files)
        log.info(case_noise.describe(case))
    depth = base.depth * math.sqrt(case.observation.data_time / base.observation.data_time)
    return {"case": case.replace(depth=round(depth, 1)).model_dump(mode="json")}


def _weighted(sft_sets: Sequence[SftSet], case: Case) -> Case:
    low, high = case.freq
    cut = max(0, high - low - NOISE_BAND) / 2
    read = low + cut - conversion.MAX_MARGIN, high - cut + conversion.MAX_MARGIN
    return conversion.weighted([screening.screened(each, *read) for each in sft_sets], case, low + cut, high - cut)


def _recorded(settings: SearchSettings, sft_sets: Sequence[SftSet], case: Case) -> NoiseFiles:
    """With whole paths, since workers have working directories of their own."""
    return NoiseFiles(
        sfts=tuple(whole for pattern in settings.sfts for whole in paths.from_anywhere(pattern)),
        channel=settings.channel,
        lines=tuple(str(Path(path).expanduser().absolute()) for path in settings.lines),
        band=case.freq,
        zone_band=zones.zone_band(case),
        fingerprint=real_noise.fingerprint(sft_sets, settings.lines),
    )


def _with_noise(case: Case, files: NoiseFiles) -> Case:
    """The simulated lines are as dense as those of the files, and no sparser than an instrument's usual ones."""
    usual = Instrument(files=files)
    case = case.replace(noise=usual)
    counted = real_noise.of(case).lines_per_hz() if zones.Zones(case).count else 0
    per_hz = min(max(round(counted), usual.lines_per_hz), MOST_LINES_PER_HZ)
    return case.replace(noise=usual.replace(lines_per_hz=per_hz))
