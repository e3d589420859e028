"""A follow-up, from a search's folder to files. What can be refused is refused before anything is written."""

import contextlib
import functools
import logging
import math
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from raysearch import fingerprints
from raysearch.cw import fitting, source
from raysearch.cw.case import Case
from raysearch.cw.fitting import Ranges
from raysearch.cw.source import Source
from raysearch.data import dataset, inputs
from raysearch.data.dataset import SftSet
from raysearch.data.settings import DataSettings
from raysearch.errors import InputError
from raysearch.formats import lists
from raysearch.formats.folder import Folder
from raysearch.records import claims, locations
from raysearch.records.folder import RunFolder
from raysearch.runs import follow_up_files
from raysearch.runs.engine import Engine
from raysearch.search import demodulation
from raysearch.search.demodulation import TrackData
from raysearch.search.follow_up import analysis
from raysearch.search.follow_up.analysis import Subject
from raysearch.search.follow_up.estimation import ANY
from raysearch.search.follow_up.settings import FollowUpSettings

log = logging.getLogger(__name__)

describe = follow_up_files.describe
_PATHS = {"results", "sfts", "channel", "segments"}


def follow_up(settings: FollowUpSettings, out: Folder, engine: Engine) -> None:
    """Write the tables, the report and the files for LAL, or resume doing so."""
    search = RunFolder(locations.locate(settings.results))
    row, facts = _candidate(search, settings.candidate), search.read_json("search.json")
    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch:
        subject, independent = _subject(settings, search.settings("search"), facts, row, Path(scratch))
        used = {"data": subject.data, "other": subject.other}
        made_from = {key: dataset.fingerprint(data.sets) if data else None for key, data in used.items()}
        made_from["candidate"] = fingerprints.of([subject.params, subject.ranges, subject.data.spectra])
        with claims.hold(out, claims.Claim("follow-up", settings, made_from, movable=_PATHS)) as out:
            log.info(
                "Following up candidate %d at %.7f Hz; results go to %s", row["candidate"], row["freq"], out.location
            )
            state = functools.partial(demodulation.by_label, *filter(None, used.values()))
            with engine.pool(state, gpu=False) as pool:
                result = analysis.follow(subject, settings.seed, pool, out.shards)
            follow_up_files.write(out, result, row, facts["start"], independent)


def _candidate(search: RunFolder, number: int) -> dict[str, Any]:
    """One row of candidates.parquet."""
    search.settings("search")
    if not (search.is_finished("candidates.parquet") and search.is_finished("search.json")):
        raise InputError(f"the search in {search.location} has not finished: repeat it to resume it")
    table = search.read_table("candidates.parquet")
    if number >= (count := len(table["freq"])):
        raise InputError(f"{search.location} has {count} candidate(s), numbered from 0, so none is number {number}")
    row = {key: column[number : number + 1].tolist()[0] for key, column in table.items()}
    if not all(math.isfinite(row.get(key, math.nan)) for key in (*source.SPIN, *source.SKY, "two_f")):
        raise InputError(
            f"the search's model estimates no track: search round {row['freq']:.3f} Hz without --run first"
        )
    return row


def _subject(
    settings: FollowUpSettings,
    searched: Mapping[str, Any],
    facts: Mapping[str, Any],
    row: dict[str, Any],
    scratch: Path,
) -> tuple[Subject, bool]:
    """Also whether the other data are independent. They are not if all of them are from times that were searched."""
    searched = searched.get("search", searched)  # version 0.2.0 has a section for them
    orbit = source.ORBIT * math.isfinite(row.get("asini", math.nan))
    params = {key: row[key] for key in source.SPIN + source.SKY + orbit}
    wings = params["freq"] * source.orbital_speed(params)

    def opened(values: Mapping[str, Any], name: str) -> list[SftSet]:
        (scratch / name).mkdir()
        own = {key: value for key, value in values.items() if key in DataSettings.model_fields}
        band = params["freq"] - wings, params["freq"] + wings
        return inputs.open_sfts(DataSettings.parse(own | {"band": band}), scratch / name)

    def along_track(sets: list[SftSet], spectra: Mapping[str, np.ndarray], label: str) -> TrackData:
        data = replace(TrackData.of(sets, spectra), label=label)
        return data.screened_for(source.moved(params, data.observation.start - facts["start"]))

    other = opened(settings.model_dump(), "other") if settings.sfts else []
    try:
        directory = Path(facts.get("directory", "."))  # from which the search's relative paths count
        with contextlib.chdir(directory if directory.is_dir() else "."):
            seen = opened(searched, "searched")
            spectra = {name: lists.read_spectrum(path) for name, path in searched["spectra"].items()}
    except InputError as error:
        seen = analysis.between(
            [each for each in other if each.detector in facts["sfts"]], facts["start"], facts["end"]
        )
        other, spectra = analysis.unseen(other, seen), {}
        if not seen:
            cause = error if "sfts" in searched else "its folder does not say where they are"
            raise InputError(f"the search's data cannot be opened ({cause}): give them with --sfts") from None
    if not (coherent := analysis.between(seen, row["stretch_start"], row["stretch_end"])):
        raise InputError("the search's files no longer hold the times at which it found the candidate")
    data, unseen = along_track(coherent, spectra, "searched"), analysis.unseen(other, seen)
    at_start = source.moved(params, data.observation.start - facts["start"])
    tested = along_track(unseen or other, {}, "other") if other else None
    return Subject(at_start, _ranges(searched, facts, params), data, tested), bool(unseen)


def _ranges(searched: Mapping[str, Any], facts: Mapping[str, Any], params: Source) -> Ranges:
    """What the search left free. The search.json of version 0.2.0 has no ranges, but its settings give them."""
    if not (listed := facts.get("ranges")):
        f1dot = searched["f1dot"] or (0 if searched["age"] else -1e-10, 0)
        case = Case(freq=facts["band"], depth=1, f1dot=f1dot, f2dot=searched["f2dot"], age=searched["age"])
        listed = dict(zip(source.SPIN, (case.freq, *case.spin_down_ranges(case.freq[1])), strict=True))
        listed["sky"] = searched["sky"] or "all"
    ranges = {key: tuple(listed[key]) for key in source.phase_parameters(params) if key in listed}
    free = {key: ranges[key] for key in fitting.free_parameters(ranges)}
    return free | dict.fromkeys(source.SKY if listed["sky"] == "all" else (), ANY)
