"""Waveforms from a trained GAN."""

import os
from typing import Any

import pyarrow as pa

from raysearch.burst import sets
from raysearch.burst import waveforms as wf
from raysearch.burst.interpolation import GenerationSettings, sample
from raysearch.formats.folder import Folder, Table
from raysearch.records import claims, report
from raysearch.runs.burst import plots
from raysearch.runs.burst.settings import of_trained

WAVEFORMS_FILE = "waveforms.parquet"


def generate_bursts(run: str | os.PathLike[str] | Folder, **settings: Any) -> Table:
    """Waveforms from the GAN of a burst run.

    `mode` is "classes" (`count` of each of `classes`), "latent-line" (for each class, `count` steps between
    two latent points), "class-line" (`count` steps from each class to the next, at one latent point), or
    "vertex", "simplex" or "uniform" (`count` random class vectors). `seed` fixes the random values.

    Returns `waveform` [n, 1024] (1 s, peak 1), `class_vector` [n, 5], `latent` [n, latent] and `group` [n],
    the name of the class, line or mixing.
    """
    checked, folder = GenerationSettings.parse(settings), Folder(run)
    of_trained(folder, sets.GAN)
    return sample(sets.load_network(folder, sets.GAN), checked)


def write(run: Folder, settings: GenerationSettings, out: Folder) -> Table:
    """Store waveforms.parquet and waveforms.png in `out`."""
    preset = of_trained(run, sets.GAN).preset
    table = generate_bursts(run, **dict(settings))
    with claims.hold(out, claims.Claim("burst generate", settings, {"gan": sets.fingerprint(run, sets.GAN)})) as out:
        columns = {
            key: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim > 1 else values
            for key, values in table.items()
        }
        metadata = {"sample_rate_hz": str(wf.RATE), "classes": ",".join(wf.CLASSES), "preset": preset}
        out.write_table(WAVEFORMS_FILE, columns, metadata)
        out.write_bytes("waveforms.png", report.png(plots.gallery(table, spread="line" in settings.mode)))
    return table
