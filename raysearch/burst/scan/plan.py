"""Which times a scan searches, in which shards, and with how many slides and injections."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from raysearch.burst.projection import DETECTORS
from raysearch.burst.scan.settings import ScanSettings
from raysearch.cw.constants import YEAR
from raysearch.data.strain import StoredStrain, find_strain
from raysearch.errors import InputError
from raysearch.formats import segments
from raysearch.formats.lists import read_segments
from raysearch.formats.strain_files import MASK_BITS

SHARD_SECONDS = 4096  # which take 0.4 GB, and allow 175,000 slides
LOWEST_RATE = 1024  # Hz; the waveform classes need the band that this holds
LEARNING_SECONDS = 1800  # less live time holds too few glitches to learn from
MOST_FOLDS = 4  # each is ranked by a network that learned from the others, so more folds have met more glitches
TRAINING_INJECTIONS = 9000  # twice as many gain under 1 % in SNR
_SPARE = 1.02  # of background, for the seconds around confident events that are taken out of it
_MARGINAL_BACKGROUND = 1e6  # s; marginal pairs are so common that this much measures their rate
_LEAD_CUT = 1.5  # log odds that Gaussian noise reaches once in 2 minutes, and a burst of network SNR 8 nearly always
_LEAD_SECONDS = 1000  # less data than this can afford a lower cut


@dataclass(frozen=True)
class ScanShard:
    index: int
    spans: np.ndarray  # [n, 2] whole GPS seconds
    slides: int | None  # if the user gave a number
    background_time: float  # s, wanted otherwise
    marginal_slides: int
    lead_cut: float
    training: int  # injections
    measuring: int  # injections of each family


@dataclass(frozen=True)
class ScanPlan:
    strains: tuple[StoredStrain, ...]  # H1, L1
    vetoes: np.ndarray  # GPS segments that fail a flag, or that the user vetoes
    hardware_injections: np.ndarray  # GPS segments
    shards: list[ScanShard]
    folds: int  # shard i is in fold i % folds; 0 for the hand-made ranking


def make_plan(settings: ScanSettings) -> ScanPlan:
    strains = _read_pair(settings)
    known = [flag for flags in MASK_BITS.values() for flag in flags]
    known += [flag for strain in strains for file in strain.files for flag in file.failed]
    if unknown := [flag for flag in settings.flags if flag.upper() not in known]:
        raise InputError(f"flags: {', '.join(unknown)} is not among {', '.join(dict.fromkeys(known))}")
    flagged = [strain.failing([flag.upper() for flag in settings.flags]) for strain in strains]
    vetoes = segments.union(*flagged, *map(read_segments, settings.vetoes))
    shared = segments.intersection(*(strain.passing(["DATA"]) for strain in strains))
    if not len(shared):
        raise InputError(f"{describe_files(strains)} do not overlap in time")
    spans = segments.union(np.stack([np.floor(shared[:, 0]), np.ceil(shared[:, 1])], axis=1))
    live_time = segments.duration(segments.difference(spans, vetoes))
    if not live_time:
        raise InputError(f"quality flags and vetoes leave nothing of {describe_files(strains)}")
    learns = settings.ranking == "learned" or (settings.ranking == "auto" and live_time >= LEARNING_SECONDS)
    count = max(math.ceil(segments.duration(spans) / SHARD_SECONDS), 2 if learns else 1)
    measuring = round(np.clip(live_time / 10, 100, 400)) if settings.injections is None else settings.injections
    parts = _split(spans, count)
    shares = np.array([segments.duration(segments.difference(part, vetoes)) for part in parts]) / live_time
    shards = [
        ScanShard(
            index,
            part,
            settings.slides,
            background_time=_SPARE * settings.background_years * YEAR * float(shares[index]),
            marginal_slides=max(10, round(_MARGINAL_BACKGROUND / live_time)),
            lead_cut=_LEAD_CUT - math.log(np.clip(_LEAD_SECONDS / live_time, 1, 50)),
            training=_portion(TRAINING_INJECTIONS * learns, shares, index),
            measuring=_portion(measuring, shares, index),
        )
        for index, part in enumerate(parts)
    ]
    hardware_injections = segments.union(*(strain.injections() for strain in strains))
    return ScanPlan(strains, vetoes, hardware_injections, shards, min(len(shards), MOST_FOLDS) if learns else 0)


def describe_files(strains: tuple[StoredStrain, ...]) -> str:
    """The files, for a message."""
    more = ["" if len(strain.files) == 1 else f" and {len(strain.files) - 1} more" for strain in strains]
    return " and ".join(
        f"{strain.files[0].path}{others} (GPS {strain.start:.0f} to {strain.end:.0f})"
        for strain, others in zip(strains, more, strict=True)
    )


def _read_pair(settings: ScanSettings) -> tuple[StoredStrain, ...]:
    """H1 and L1. Other detectors' files may lie beside theirs."""
    found = find_strain(settings.strain, settings.channel)
    if missing := [name for name in DETECTORS if name not in found]:
        held = [f"{file.path} comes from {name}" for name, strain in found.items() for file in strain.files[:2]]
        raise InputError(f"a scan needs H1 and L1, and there is no strain of {' or '.join(missing)}: {', '.join(held)}")
    strains = tuple(found[name] for name in DETECTORS)
    for strain in strains:
        if strain.rate < LOWEST_RATE:
            raise InputError(
                f"{strain.files[0].path} is sampled at {strain.rate} Hz; a scan needs {LOWEST_RATE} or more"
            )
    return strains


def _split(spans: np.ndarray, count: int) -> list[np.ndarray]:
    """`spans` in `count` parts of equal duration."""
    passed = np.concatenate([[0], np.cumsum(np.diff(spans)[:, 0])])
    marks = np.unique(np.linspace(0, passed[-1], count + 1).round())
    span = np.searchsorted(passed[1:], marks)
    edges = spans[span, 0] + marks - passed[span]
    return [segments.intersection(spans, edge) for edge in pairwise(edges.tolist())]


def _portion(total: int, shares: np.ndarray, index: int) -> int:
    return round(total * shares[: index + 1].sum()) - round(total * shares[:index].sum())
