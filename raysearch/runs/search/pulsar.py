"""A search with the one template of a known pulsar, from settings to the files that every search has."""

import functools
import logging
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from raysearch import fingerprints
from raysearch.cw import source, tracks
from raysearch.cw.constants import DAY
from raysearch.data import dataset
from raysearch.formats.folder import Folder, Table
from raysearch.records import claims, report
from raysearch.runs import follow_up_figures
from raysearch.runs.engine import Engine
from raysearch.search import demodulation, known_pulsar, preparation
from raysearch.search.candidates import Veto
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import steadiness
from raysearch.search.follow_up.estimation import LEVEL
from raysearch.search.known_pulsar import Targeted
from raysearch.search.settings import SearchSettings
from raysearch.search.significance import SIGNIFICANT
from raysearch.units import gps_text

log = logging.getLogger(__name__)

SUMMARY_FILE = "search.json"
_PATHS = {"sfts", "channel", "par", "segments", "timestamps", "spectra", "lines"}


def search(settings: SearchSettings, out: Folder, engine: Engine) -> dict[str, Any]:
    """Write the tables and the report, or resume doing so. Returns what search.json holds."""
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        pulsar, sets, wave = known_pulsar.read(settings, Path(scratch))
        lines, spectra = preparation.read_lists(settings, (wave["freq"], wave["freq"]))
        data = TrackData.of(sets, spectra).screened_for(wave)
        inputs = {"data": dataset.fingerprint(data.sets), "lists": fingerprints.of([lines, spectra, pulsar.lines])}
        with claims.hold(out, claims.Claim("search", settings, inputs, movable=_PATHS)) as out:
            log.info("Searching for %s at %.7f Hz; results go to %s", pulsar.name, wave["freq"], out.location)
            with engine.pool(functools.partial(demodulation.by_label, data), gpu=False) as pool:
                along_track = data.demodulated(wave, pool, out.shards)
            found = known_pulsar.targeted(along_track, data, lines, settings.seed)
            limit = _limit(found, data, settings.confidence, settings.distance or pulsar.distance)
            row = _candidate(found, data)
            vetoed = settings.veto and found.disagrees and row["p_value"] < SIGNIFICANT
            _write_tables(out, row, limit, found, data, vetoed)
            facts = _facts(row, limit, data, vetoed) | {"pulsar": pulsar.name, "confidence": settings.confidence}
            _write_report(out, found, data, facts)
            out.write_json(SUMMARY_FILE, facts)
    return facts


def describe(folder: Folder) -> str:
    """What the search shows, for the terminal."""
    return "\n".join(_statements(folder.read_json(SUMMARY_FILE)))


def _candidate(found: Targeted, data: TrackData) -> dict[str, Any]:
    observation, fit = data.observation, found.estimate.best_fit
    low, high = tracks.extent(observation, fit)
    return {
        "candidate": 0,
        **fit,
        "statistic": found.two_f,
        **found.p_values(),
        "two_f": found.two_f,
        **{f"two_f_{name}": float(own) for name, own in zip(observation.detectors, found.two_f_alone, strict=True)},
        "two_f_search": found.two_f,
        "by_lal": False,
        "freq_error": 0.0,
        "track_low": float(low[0]),
        "track_high": float(high[0]),
        "stretch": 0,
        "stretch_start": observation.start,
        "stretch_end": observation.start + observation.span,
        "members": 1,
    }


def _limit(found: Targeted, data: TrackData, confidence: float, distance: float | None) -> dict[str, Any]:
    """Computed from the law of 2F, so it has no injections and its interval no width."""
    limits, fitted = found.limits(confidence, distance), found.estimate.steady
    seconds = sum(each.seconds for each in data.sets)
    sqrt_sn = math.sqrt(seconds * (1 - found.excluded) / (2 * np.sum(fitted.gain**2)))
    band = dict.fromkeys(("freq_low", "freq_high"), fitted.params["freq"])
    exact = {"h0_low": limits["h0"], "h0_high": limits["h0"], "depth": sqrt_sn / limits["h0"], "sqrt_sn": sqrt_sn}
    rest = {"loudest": found.two_f, "stretch": 0, "injections": 0, "excluded": found.excluded, "note": ""}
    return band | limits | exact | rest


def _write_tables(
    out: Folder, row: dict[str, Any], limit: dict[str, Any], found: Targeted, data: TrackData, vetoed: bool
) -> None:
    def table(values: Mapping[str, Any], present: bool = True) -> Table:
        return {key: np.array([value])[: int(present)] for key, value in values.items()}

    metadata = {
        "reference_time": gps_text(data.observation.start),
        "frame": "parameters refer to the start of the data (reference_time, GPS), at the solar-system barycentre",
        "p_value": "the chance that noise alone gives so high a 2F in this one template",
    }
    reason = Veto.DISAGREEMENT.text(data.observation.detectors[found.two_f_alone.argmax()])
    out.write_table("vetoed.parquet", table(row | {"reason": reason}, vetoed), metadata)
    out.write_table("sightings.parquet", table(row | {"caution": ""}, not vetoed), metadata)
    out.write_table("upper_limits.parquet", table(limit))
    out.write_table("candidates.parquet", table(row | {"caution": "", "stretches": 1}, not vetoed), metadata)


def _facts(row: dict[str, Any], limit: dict[str, Any], data: TrackData, vetoed: bool) -> dict[str, Any]:
    ranges = {key: [row[key]] * 2 for key in source.phase_parameters(row) if key not in source.SKY}
    return {
        "band": ranges["freq"],
        "ranges": ranges | {"sky": [row["alpha"], row["delta"]]},
        "start": row["stretch_start"],
        "end": row["stretch_end"],
        "sfts": {each.detector: len(each.starts) for each in data.sets},
        "directory": str(Path.cwd()),
        "left_out": [each.as_json() | {"text": each.describe()} for sfts in data.sets for each in sfts.left_out],
        "stretches": [[row["stretch_start"], row["stretch_end"]]],
        "significant": int(row["p_value"] < SIGNIFICANT and not vetoed),
        "vetoed": int(vetoed),
        "loudest": row,
        "median_upper_limit": limit["h0"],
        "limits": limit,
    }


def _statements(facts: Mapping[str, Any]) -> list[str]:
    row, limit, days = facts["loudest"], facts["limits"], (facts["end"] - facts["start"]) / DAY
    name = facts["pulsar"]
    lines = [
        f"{name} at {row['freq']:.9f} Hz, over {days:.3g} day(s): 2F = {row['two_f']:.1f}, p = {row['p_value']:.2g}."
    ]
    if facts["vetoed"]:
        lines.append("It is vetoed, since one detector alone gives more than all together.")
    elif facts["significant"]:
        amplitude = f"h0 = {row['h0']:.3g}, cosi = {row['cosi']:.3f}, psi = {row['psi']:.3f}, phi0 = {row['phi0']:.3f}"
        lines.append(f"The best fit has {amplitude}; `raysearch follow-up` gives intervals and checks.")
    lines.append(
        f"The {100 * facts['confidence']:g} % upper limit on h0 is {limit['h0']:.3g} (depth {limit['depth']:.0f}); "
        f"that of the posterior is {limit['h0_bayesian']:.3g}."
    )
    if "ellipticity" in limit:
        lines.append(f"That is an ellipticity of {limit['ellipticity']:.3g}.")
    if "h0_spin_down" in limit:
        lines.append(f"The spin-down limit on h0 is {limit['h0_spin_down']:.3g}.")
    if limit["excluded"]:
        lines.append(f"Known lines take {100 * limit['excluded']:.3g} % of the data.")
    return [*lines, *(f"{each['text']}." for each in facts["left_out"])]


def _write_report(out: Folder, found: Targeted, data: TrackData, facts: Mapping[str, Any]) -> None:
    def listed(values: Mapping[str, Any], digits: int) -> dict[str, list[str]]:
        numbers = {key: value for key, value in values.items() if isinstance(value, float)}
        return {"Quantity": list(numbers), "Value": [f"{value:.{digits}g}" for value in numbers.values()]}

    fitted, observation = found.estimate.steady, data.observation
    growth = steadiness.growth(fitted, fitted.best_amplitudes(), observation.detectors, LEVEL)
    growth["data"] = np.full(len(growth["time"]), "searched")
    limits = (
        "h0 is the amplitude at which that share of all orientations would give a higher 2F than was found, or than "
        "noise's median; the next two are for the most and the least favourable. h0_bayesian has a flat prior."
    )
    sections = [
        report.Section("Result", " ".join(_statements(facts))),
        report.Section("Template", f"At GPS {observation.start:.15g}.", table=listed(facts["loudest"], 12)),
        report.Section("Upper limits", limits, table=listed(facts["limits"], 4)),
        report.Section("Posterior", "Of the amplitude, with flat priors.", [follow_up_figures.corner(found.estimate)]),
        report.Section("2F against time", figures=[follow_up_figures.growth(growth, observation.start, None)]),
        report.settings_section(out),
    ]
    report.write(out, f"Search for {facts['pulsar']}", sections, pdf=True)
