"""Scanning real H1 and L1 strain for bursts."""

import contextlib
import math
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt

from raysearch.burst.conditioning import condition
from raysearch.burst.projection import DETECTORS
from raysearch.burst.waveforms import RATE
from raysearch.errors import InputError
from raysearch.formats.folder import Folder, Table
from raysearch.formats.strain import Strain, open_strain
from raysearch.records import claims, locations, report
from raysearch.runs.burst import data, plots, triggers
from raysearch.runs.burst.settings import of_trained
from raysearch.runs.engine import Engine
from raysearch.schema import Settings

TRIGGERS_FILE = "triggers.parquet"
SHOWN = 20  # triggers in the report


class ScanSettings(Settings):
    run: str = Field(description="a burst study")
    strain: tuple[str, str] = Field(description="an H1 and an L1 file")
    slides: int = Field(100, ge=1, le=2000, description="fewer are used if the data allow no more")
    seed: NonNegativeInt = Field(0, description="accepted like everywhere else; a scan draws nothing")


def scan(settings: ScanSettings, out: Folder, engine: Engine) -> Table:
    """Search two GWOSC files with a run's coherent detector; write triggers.parquet and a report."""
    run, files = locations.locate(settings.run), settings.strain
    preset = of_trained(run, data.COHERENT).preset
    strains = read_pair(files)
    start, end = max(each.start for each in strains), min(each.end for each in strains)
    with _on_disk(math.floor((end - start) * RATE)) as whitened:
        fingerprints = {each.detector: _whiten(each, start, row) for each, row in zip(strains, whitened, strict=True)}
        try:
            grid = triggers.usable_windows(whitened)
        except InputError as error:
            raise InputError(f"{files[0]} and {files[1]}: {error}") from None
        inputs = {"model": data.fingerprint(run, data.COHERENT), **fingerprints}
        bank = data.load_network(run, data.COHERENT).get_layer("bank")
        with claims.hold(out, claims.Claim("burst scan", settings, inputs, movable=["run", "strain"])) as out:
            found = triggers.find_triggers(bank, whitened, grid, settings.slides)
            table = {"gps": start + found.table["time"]} | {k: v for k, v in found.table.items() if k != "time"}
            metadata = {
                "gps": "the burst's peak in H1",
                "far_hz": "an upper limit where louder_in_slides is 0",
                "live_time_s": f"{found.live_time:.3f}",
                "background_time_s": f"{found.background_time:.3f}",
                "preset": preset,
            }
            out.write_table(TRIGGERS_FILE, table, metadata)
            summary = (
                f"{len(table['gps'])} triggers in {found.live_time:,.1f} s of the {end - start:,.1f} s that the files "
                f"share, against {found.background_time:,.0f} s of time slides. Detector: {preset} preset."
            )
            figures = [
                plots.triggers(found, start),
                *(plots.loudest(whitened, t) for t in found.table["time"][:1]),
            ]
            sections = [
                report.Section("Triggers", summary, figures, loudest(table, SHOWN)),
                report.settings_section(out),
            ]
            report.write(out, "Burst scan", sections)
    return table


def describe(folder: Folder) -> str:
    table = folder.read_table(TRIGGERS_FILE)
    return f"{report.text_table(loudest(table, 5))}\n{len(table['gps'])} triggers: {folder.location}/{TRIGGERS_FILE}"


@contextlib.contextmanager
def _on_disk(samples: int) -> Iterator[list[Any]]:
    """A float32 series for each detector, in a temporary file: time slides come back to any part of them."""
    import h5py

    with tempfile.TemporaryDirectory(prefix="raysearch-") as scratch, h5py.File(f"{scratch}/series.h5", "w") as file:
        yield [file.create_dataset(name, samples, np.float32) for name in DETECTORS]


def _whiten(strain: Strain, start: float, series: Any) -> str:
    """Fill `series` from GPS time `start`, and return the data's fingerprint."""
    filled = checksum = 0
    for chunk in condition(strain, start, len(series)):
        series[filled : filled + len(chunk)] = chunk
        filled, checksum = filled + len(chunk), zlib.crc32(chunk.data, checksum)
    return f"GPS {strain.start:.0f} to {strain.end:.0f}, {checksum:08x}"


def read_pair(files: Sequence[str]) -> list[Strain]:
    """H1's and L1's strain, from two files in either order that overlap in time."""
    first, second = strains = [open_strain(path) for path in files]
    if first.detector == second.detector:
        raise InputError(f"{files[0]} and {files[1]} both come from {first.detector}: give one H1 and one L1 file")
    for path, strain in zip(files, strains, strict=True):
        if strain.detector not in DETECTORS:
            raise InputError(f"{path} comes from {strain.detector}, but the detector is trained for H1 and L1")
        if strain.rate % RATE:
            raise InputError(f"{path} is sampled at {strain.rate} Hz, but a multiple of {RATE} Hz is needed")
    if min(first.end, second.end) <= max(first.start, second.start):
        spans = [f"{path} (GPS {s.start:.0f} to {s.end:.0f})" for path, s in zip(files, strains, strict=True)]
        raise InputError(f"{spans[0]} and {spans[1]} do not overlap in time")
    return sorted(strains, key=lambda strain: strain.detector)


def loudest(table: Table, count: int) -> dict[str, list[str]]:
    """The first triggers as text."""
    rates = zip(table["far_hz"][:count], table["louder_in_slides"], strict=False)
    return {
        "GPS": [f"{gps:.3f}" for gps in table["gps"][:count]],
        "Statistic": [f"{statistic:.1f}" for statistic in table["statistic"][:count]],
        "False alarms (Hz)": [f"{'' if louder else 'below '}{rate:.2g}" for rate, louder in rates],
    }
