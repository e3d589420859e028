"""Waveforms from a GAN: by class, along lines in latent or class space, or with random class vectors."""

from itertools import pairwise
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from raysearch import streams
from raysearch.burst import waveforms as wf
from raysearch.formats.folder import Table
from raysearch.schema import Settings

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


def sample(gan: Any, settings: GenerationSettings) -> Table:
    """`group`, `class_vector`, `latent` and `waveform` of each waveform that the settings ask for."""
    from raysearch.burst.gans import synthesise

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
