"""Sizes a network for a case, and starts its weights from the case's signals."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from raysearch import streams
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.models import banks
from raysearch.models.compact.layout import NetworkLayout
from raysearch.models.compact.patches import ERRORS, StretchModel, draw_points

if TYPE_CHECKING:
    from raysearch.models.compact.settings import CompactSettings

STRETCH_DAYS = (1, 1 / 2, 1 / 4, 1 / 8)
MAX_TAPS = 15  # the scan costs in proportion; a stretch that needs more is too long, unless it is the shortest
FULL_GROUPS = 4  # more groups than this share the codewords' cost, with fewer each
KEPT_SHARE = 1e-4  # about the share of independent tracks that attention keeps
PATCHES_TRIED = 8  # patches are alike, so a few tell the taps and the power caught
MAX_FAN_TERMS = 1600  # slopes x stretches: each is one slice in the compiled graph
SCAN_POWER, HEAD_POWER = 0.92, 0.97  # the share of a signal's power that the taps must hold
SLOPE_COVERAGE = 0.97  # the share of signals whose slope lies within the fan
FREQUENCY_ERROR = 0.25  # bins; standard deviation of a kept track about the signal's
DRIFT_ERROR = 0.7  # bins over the whole span, likewise
BLOCK_BINS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)  # lengths that FFTs like
POINTS_A_TEMPLATE = 60  # for k-means; a centre is then good to an eighth of its patch
SIGNALS_A_FILTER = 96  # for the principal components; more than a filter has weights in a stretch
LINE_WIDTH = 32  # a few dozen features and thousands of examples need no more
KERNEL_SIZE = 3.0  # the layers ignore a kernel's scale: it only sets how fast the optimiser changes it


@dataclass(frozen=True)
class CompactDesign:
    layout: NetworkLayout
    stretches: StretchModel
    centres: np.ndarray  # [filter, 11]
    members: list[np.ndarray]  # the points [n, 11] nearest to each centre, with track errors
    head_centres: np.ndarray  # [filter, head filter, 11]
    codebook: np.ndarray  # [codeword, 11] offsets from a head centre


class _Cover(NamedTuple):
    power_needed: float  # in proportion to the rho² of a signal that attention keeps half the time
    stretches: StretchModel
    centres: np.ndarray
    taps: int


@functools.lru_cache(maxsize=4)
def design(settings: CompactSettings, case: Case) -> CompactDesign:
    """The most sensitive stretch for the filters, and the longest coherence that the codewords cover."""
    rng = streams.generator(0, "train/compact-design")
    points = draw_points(case, rng, POINTS_A_TEMPLATE * settings.filters * settings.head_filters)
    some = points[: 4 * POINTS_A_TEMPLATE * settings.filters]
    options = [_cover(StretchModel(case, length), some, settings, rng) for length in stretch_lengths(settings, case)]
    affordable = [option for option in options if option.taps <= MAX_TAPS] or options[-1:]
    _, stretches, centres, taps = min(affordable, key=lambda option: option.power_needed)
    taps = min(taps, 2 * MAX_TAPS + 1)
    metric = stretches.metric()
    patch = banks.nearest(points, centres, metric)[0]

    slopes, step = _fan(stretches, points - centres[patch], settings)

    points[:, ERRORS] = rng.normal(0, (FREQUENCY_ERROR, DRIFT_ERROR / stretches.count), (len(points), 2))
    # A centre that repeats another wins no points, and takes that one's.
    members = [points[patch == own] for own in banks.nearest(centres, centres, metric)[0]]
    head_centres = np.array([_templates(own, metric, settings.head_filters, rng) for own in members])
    offsets = np.concatenate(
        [own - near[banks.nearest(own, near, metric)[0]] for own, near in zip(members, head_centres, strict=True)]
    )
    offsets = rng.permutation(offsets)[: POINTS_A_TEMPLATE * settings.codewords]
    groups, codebook = _longest_coherence(stretches, offsets, settings, rng)

    def scaled(taps: int) -> int:
        return int(taps * settings.kernel_scale) | 1

    layout = NetworkLayout(
        segments=case.segments,
        detectors=len(case.detectors),
        stretch_segments=stretches.segments,
        block_bins=block_bins(settings, case, stretches.segments),
        filters=settings.filters,
        taps=scaled(taps),
        slopes=slopes,
        slope_step=step,
        head_filters=settings.head_filters,
        head_taps=scaled(min(stretches.taps(centres[:PATCHES_TRIED], HEAD_POWER), taps + 4)),
        head_groups=groups,
        codewords=len(codebook),
        line_width=LINE_WIDTH if case.noise else 0,
    )
    return CompactDesign(layout, stretches, centres, members, head_centres, codebook)


def starting_weights(plan: CompactDesign) -> dict[str, np.ndarray]:
    """The weights that physics gives, by name; `layers` describes their shapes."""
    layout, stretches = plan.layout, plan.stretches
    patches = list(zip(plan.centres, plan.members, plan.head_centres, strict=True))
    scan = [_principal_filters(stretches, own, centre, layout.taps) for centre, own, _ in patches]
    head = [stretches.templates(near, centre, layout.head_taps) for centre, _, near in patches]

    def padded(values: np.ndarray) -> np.ndarray:
        """With zeros for the empty stretches, which are on axis 1."""
        return np.pad(values, [(0, 0), (0, layout.stretches - stretches.count)] + [(0, 0)] * (values.ndim - 2))

    def kernel(values: np.ndarray) -> np.ndarray:
        parts = np.stack([padded(values).real, padded(values).imag])
        return KERNEL_SIZE * parts / parts.std()

    return {
        "scan_kernel": kernel(np.array([filters * share**0.25 for filters, share in scan])),
        "drift": padded(np.array([stretches.drift(centre) for centre in plan.centres])),
        "head_kernel": kernel(np.moveaxis(np.array(head), 1, -1)),
        "codebook": padded(stretches.phases(plan.codebook)).T,
        "prior": np.array([_log_prior(plan, *patch) for patch in patches]),
    }


def stretch_lengths(settings: CompactSettings, case: Case) -> list[float]:
    """Candidates in segments, longest first."""
    wanted = [settings.stretch_duration] if settings.stretch_duration else DAY * np.array(STRETCH_DAYS)
    ratios = np.minimum(wanted, case.span) / case.segment_duration
    lengths = {round(ratio) if ratio > 0.75 else max(2.0 ** round(math.log2(ratio)), 1 / 8) for ratio in ratios}
    return sorted(map(float, lengths), reverse=True)


def block_bins(settings: CompactSettings, case: Case, stretch_segments: float) -> int:
    """The width nearest to `block_band`, or to half a window, that gives a stretch whole samples."""
    wanted = min(settings.block_band * case.segment_duration, case.bins / 2)
    whole = [bins for bins in BLOCK_BINS if bins * stretch_segments % 1 == 0]
    return min(whole, key=lambda bins: abs(math.log(bins / wanted)))


def _cover(stretches: StretchModel, points: np.ndarray, settings: CompactSettings, rng: np.random.Generator) -> _Cover:
    """Cut the prior into patches. Longer stretches sum less noise, but their filters catch less signal."""
    from scipy.special import chdtri

    metric = stretches.metric()
    centres = _templates(points, metric, settings.filters, rng, rounds=20)
    patch = banks.nearest(points, centres, metric)[0]
    taps = stretches.taps(centres[:PATCHES_TRIED], SCAN_POWER)
    tried = [(points[patch == index], centres[index]) for index in np.unique(patch)[:PATCHES_TRIED]]
    caught = np.mean(
        [_principal_filters(stretches, own, centre, min(taps, MAX_TAPS))[1].sum() for own, centre in tried]
    )
    freedom = 4 * stretches.count  # of the chi² law of a track's summed power
    handicap = stretches.count**0.1  # short stretches also leave the head more phases to find
    return _Cover(handicap * (chdtri(freedom, KEPT_SHARE) - freedom) / caught, stretches, centres, taps)


def _fan(stretches: StretchModel, offsets: np.ndarray, settings: CompactSettings) -> tuple[int, float]:
    """How many slopes cover the signals at `offsets` from their filters, and their step in bins a stretch."""
    reach = np.quantile(abs(stretches.slope(offsets)), SLOPE_COVERAGE)
    step = settings.slope_step / stretches.count
    slopes = min(math.ceil(2 * reach / step + 1e-6), max(MAX_FAN_TERMS // stretches.count, 1))
    return slopes, max(step, 2 * reach / slopes)


def _longest_coherence(
    stretches: StretchModel, offsets: np.ndarray, settings: CompactSettings, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """The fewest groups of stretches whose phases a codebook covers well enough, and that codebook."""
    for groups in sorted({math.ceil(stretches.count / length) for length in range(1, stretches.count + 1)}):
        metric = stretches.phase_metric(math.ceil(stretches.count / groups))
        size = min(settings.codewords, max(FULL_GROUPS * settings.codewords // groups, 1))
        codebook = _templates(offsets, metric, size if groups < stretches.count else 1, rng)
        if banks.nearest(offsets, codebook, metric)[1].mean() <= settings.codeword_mismatch:
            break
    return groups, codebook


def _templates(
    points: np.ndarray, metric: np.ndarray, size: int, rng: np.random.Generator, rounds: int = 10
) -> np.ndarray:
    """Exactly `size` templates, with repeats if the metric cannot tell so many apart."""
    return np.resize(banks.codebook(points, metric, size, rng, rounds), (size, points.shape[1]))


def _principal_filters(
    stretches: StretchModel, members: np.ndarray, centre: np.ndarray, taps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The two filters [stretch, detector x tap, 2] that catch most of a patch, and their shares of power."""
    members = members[:SIGNALS_A_FILTER].copy()
    members[:, ERRORS] /= 2  # the scan's own grid is finer than the errors that noise adds
    signals = np.moveaxis(stretches.templates(members, centre, taps), 0, 2)
    signals = signals.reshape(*signals.shape[:2], -1)
    power, filters = np.linalg.eigh(signals @ signals.conj().swapaxes(1, 2))
    return filters[..., -2:], np.maximum(power[:, None, -2:], 0) / len(members)


def _log_prior(plan: CompactDesign, centre: np.ndarray, members: np.ndarray, head_centres: np.ndarray) -> np.ndarray:
    """[slope, head filter] log of the share of a patch's signals that each pair holds."""
    slope = plan.stretches.slope(members - centre) - members[:, ERRORS][:, 1]
    place = abs(slope[:, None] - plan.layout.fan).argmin(1)
    counts = np.ones((plan.layout.slopes, len(head_centres)))
    np.add.at(counts, (place, banks.nearest(members, head_centres, plan.stretches.metric())[0]), 1)
    return np.log(counts / counts.mean())
