"""TEMPO parameter files, which LAL reads, and LAL's injection files."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.errors import InputError

Lines = dict[str, str]
"""A parameter file: what follows each name, by that name in capitals."""

MAX_BYTES = 2**20  # files with a thousand dispersion terms have 100 kB
_GPS_ZERO_MJD, _TT_MINUS_GPS = 44244, 51.184


def read_lines(path: str) -> Lines:
    """The file's lines, without comments. Of a name that comes twice, as JUMP does, the last counts."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB, so it is no pulsar's parameter file")
    rows = [re.split(r"[#%]", line)[0].split() for line in text.splitlines()]
    return {row[0].upper(): " ".join(row[1:]) for row in rows if len(row) > 1 and row[0].upper() != "C"}


def to_lal(lines: Lines) -> Any:
    """LAL's `PulsarParameters`, in SI units and GPS times."""
    import lalpulsar

    with tempfile.NamedTemporaryFile("w", suffix=".par", encoding="ascii", errors="replace") as file:
        file.write(par_text(lines))
        file.flush()
        return lalpulsar.ReadTEMPOParFile(file.name)


def par_text(lines: Mapping[str, Any]) -> str:
    return "".join(f"{name:<9} {value}\n" for name, value in lines.items())


def mjd(gps: float) -> str:
    """The modified Julian date that LAL reads as the GPS time `gps`."""
    days, seconds = divmod(gps + _TT_MINUS_GPS, 86400)
    return f"{_GPS_ZERO_MJD + days:.0f}" + f"{min(seconds / 86400, 1 - 1e-14):.14f}"[1:]


def injection_text(values: Mapping[str, Any]) -> str:
    """One signal for LAL's `--injectionSources`."""
    return "[TS0]\n" + "".join(f"{name} = {value}\n" for name, value in values.items())
