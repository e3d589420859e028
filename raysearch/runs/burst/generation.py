"""Waveforms from a trained GAN."""

import os
from itertools import pairwise
from typing import Any, Literal, Self, get_args

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeInt, model_validator

from raysearch import streams
from raysearch.burst import waveforms as wf
from raysearch.formats.folder import Folder, Table
from raysearch.records import claims, report
from raysearch.runs.burst import data, plots
from raysearch.runs.burst.settings import of_trained
from raysearch.schema import Settings

WAVEFORMS_FILE = "waveforms.parquet"
Mode = Literal["classes", "latent-line", "class-line", "vertex", "simplex", "uniform"]
MODES: tuple[Mode, ...] = get_args(Mode)


class GenerationSettings(Settings):
    mode: Mode = "classes"
    count: int = Field(8, ge=1, le=100_000)
    classes: tuple[str, ...] = wf.CLASSES
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.classes or set(self.classes) - set(wf.CLASSES):
            raise ValueError(f"classes must be among {', '.join(wf.CLASSES)} (got {', '.join(self.classes)})")
        if self.mode == "class-line" and len(self.classes) < 2:
            raise ValueError("a class-line needs at least two classes")
        if self.mode in wf.MIXINGS and self.classes != wf.CLASSES:
            raise ValueError(f"mode {self.mode} draws from all classes, so it takes no list of them")
        return self


def generate_bursts(run: str | os.PathLike[str] | Folder, **settings: Any) -> Table:
    """Waveforms from the GAN of a burst run.

    `mode` is "classes" (`count` of each of `classes`), "latent-line" (for each class, `count` steps between
    two latent points), "class-line" (`count` steps from each class to the next, at one latent point), or
    "vertex", "simplex" or "uniform" (`count` random class vectors). `seed` fixes the random values.

    Returns `waveform` [n, 1024] (1 s, peak 1), `class_vector` [n, 5], `latent` [n, latent] and `group` [n],
    the name of the class, line or mixing.
    """
    checked, folder = GenerationSettings.parse(settings), Folder(run)
    of_trained(folder, data.GAN)
    return sample(data.load_network(folder, data.GAN), checked)


def sample(gan: Any, settings: GenerationSettings) -> Table:
    """`generate_bursts` for a loaded GAN."""
    from raysearch.models.burst.gans import synthesise

    rng = streams.generator(settings.seed, f"generate/{settings.mode}")
    count, names = settings.count, list(settings.classes)
    vertices = wf.one_hot(np.array([wf.CLASSES.index(name) for name in names]))

    def normal(groups: int, each: int) -> np.ndarray:
        return streams.normal(rng, (groups, each, gan.settings.latent))

    def line(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return np.linspace(first, last, count, axis=1, dtype=np.float32)

    match settings.mode:
        case "classes":
            latent, classes = normal(len(names), count), line(vertices, vertices)
        case "latent-line":
            latent, classes = line(*normal(2, len(names))), line(vertices, vertices)
        case "class-line":
            names = [f"{first} to {last}" for first, last in pairwise(names)]
            latent, classes = normal(len(names), 1).repeat(count, axis=1), line(vertices[:-1], vertices[1:])
        case mixing:
            names, latent, classes = [mixing], normal(1, count), wf.class_vectors(rng, count, mixing)[None]
    latent, classes = np.concatenate(latent), np.concatenate(classes)
    waveforms = synthesise(gan, latent, classes)
    return {
        "group": np.repeat(names, count),
        "class_vector": classes,
        "latent": latent,
        "waveform": waveforms,
    }


def write(run: Folder, settings: GenerationSettings, out: Folder) -> Table:
    """Store waveforms.parquet and waveforms.png in `out`."""
    preset = of_trained(run, data.GAN).preset
    table = generate_bursts(run, **dict(settings))
    with claims.hold(out, claims.Claim("burst generate", settings, {"gan": data.fingerprint(run, data.GAN)})) as out:
        columns = {
            key: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim > 1 else values
            for key, values in table.items()
        }
        metadata = {"sample_rate_hz": str(wf.RATE), "classes": ",".join(wf.CLASSES), "preset": preset}
        out.write_table(WAVEFORMS_FILE, columns, metadata)
        out.write_bytes("waveforms.png", report.png(plots.gallery(table, spread="line" in settings.mode)))
    return table
