"""Sizes a network for a case, and starts its weights from the case's signals."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from raysearch import streams
from raysearch.cw.case import DAY, Case
from raysearch.models import banks
from raysearch.models.compact.layout import Layout
from raysearch.models.compact.patches import ERRORS, Stretches, draw_points

if TYPE_CHECKING:
    from raysearch.models.compact.settings import CompactSettings

STRETCH_DAYS = (2, 1, 1 / 2, 1 / 3, 1 / 4, 1 / 6, 1 / 8)  # tried in this order
MAX_TAPS = 15  # a stretch that needs more is too long, unless it is the shortest
MAX_FAN_TERMS = 1600  # slopes x stretches: each is one slice in the compiled graph
SCAN_POWER, HEAD_POWER = 0.92, 0.97  # the share of a signal's power that the taps must hold
SLOPE_COVERAGE = 0.97  # the share of signals whose slope lies within the fan
FREQUENCY_ERROR = 0.25  # bins; standard deviation of a kept track about the signal's
DRIFT_ERROR = 0.7  # bins over the whole span, likewise
BLOCK_BINS = (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)  # lengths that FFTs like
POINTS_A_TEMPLATE = 60
SIGNALS_A_FILTER = 96


@dataclass(frozen=True)
class Design:
    layout: Layout
    stretches: Stretches
    centres: np.ndarray  # [filter, 11]
    members: list[np.ndarray]  # the points [n, 11] nearest to each centre, with track errors
    head_centres: np.ndarray  # [filter, head filter, 11]
    codebook: np.ndarray  # [codeword, 11] offsets from a head centre


@functools.lru_cache(maxsize=4)
def design(settings: "CompactSettings", case: Case) -> Design:
    """The longest stretch that the filters cover, and the longest coherence that the codewords cover."""
    rng = streams.generator(0, "train/compact-design")
    points = draw_points(case, rng, POINTS_A_TEMPLATE * settings.filters * settings.head_filters)
    for segments in stretch_lengths(settings, case):
        stretches = Stretches(case, segments)
        metric = stretches.metric()
        centres = _templates(
            points[: 4 * POINTS_A_TEMPLATE * settings.filters], metric, settings.filters, rng, 20
        )
        patch, mismatch = banks.nearest(points, centres, metric)
        taps = stretches.taps(centres[:16], SCAN_POWER)
        if mismatch.mean() <= settings.filter_mismatch and taps <= MAX_TAPS:
            break

    reach = np.quantile(abs(stretches.slope(points - centres[patch])), SLOPE_COVERAGE)
    step = settings.slope_step / stretches.count
    slopes = min(math.ceil(2 * reach / step + 1e-6), max(MAX_FAN_TERMS // stretches.count, 1))
    step = max(step, 2 * reach / slopes)

    points[:, ERRORS] = rng.normal(0, (FREQUENCY_ERROR, DRIFT_ERROR / stretches.count), (len(points), 2))
    # A centre that repeats another wins no points, and takes that one's.
    members = [points[patch == own] for own in banks.nearest(centres, centres, metric)[0]]
    head_centres = np.array([_templates(own, metric, settings.head_filters, rng) for own in members])
    offsets = np.concatenate(
        [
            own - near[banks.nearest(own, near, metric)[0]]
            for own, near in zip(members, head_centres, strict=True)
        ]
    )
    offsets = rng.permutation(offsets)[: POINTS_A_TEMPLATE * settings.codewords]
    for groups in sorted({math.ceil(stretches.count / length) for length in range(1, stretches.count + 1)}):
        metric = stretches.phase_metric(math.ceil(stretches.count / groups))
        codebook = _templates(offsets, metric, settings.codewords, rng)
        if banks.nearest(offsets, codebook, metric)[1].mean() <= settings.codeword_mismatch:
            break

    def scaled(taps: int) -> int:
        return int(taps * settings.kernel_scale) | 1

    layout = Layout(
        segments=case.segments,
        detectors=len(case.detectors),
        stretch_segments=stretches.segments,
        block_bins=block_bins(settings, case, stretches.segments),
        filters=settings.filters,
        taps=scaled(taps),
        slopes=slopes,
        slope_step=step,
        head_filters=settings.head_filters,
        head_taps=scaled(stretches.taps(centres[:16], HEAD_POWER)),
        head_groups=groups,
        codewords=settings.codewords,
    )
    return Design(layout, stretches, centres, members, head_centres, codebook)


def starting_weights(plan: Design) -> dict[str, np.ndarray]:
    """The weights that physics gives, by name; `layers` describes their shapes."""
    layout, stretches = plan.layout, plan.stretches
    patches = list(zip(plan.centres, plan.members, plan.head_centres, strict=True))
    scan = [_principal_filters(stretches, own, centre, layout.taps) for centre, own, _ in patches]
    head = [stretches.templates(near, centre, layout.head_taps) for centre, _, near in patches]

    def padded(values: np.ndarray) -> np.ndarray:
        """With zeros for the empty stretches, which are on axis 1."""
        return np.pad(
            values, [(0, 0), (0, layout.stretches - stretches.count)] + [(0, 0)] * (values.ndim - 2)
        )

    def kernel(values: np.ndarray) -> np.ndarray:
        """The layers ignore a kernel's scale, which only sets how fast the optimiser changes it."""
        parts = np.stack([padded(values).real, padded(values).imag])
        return parts / parts.std()

    return {
        "scan_kernel": kernel(np.array(scan)),
        "drift": padded(np.array([stretches.drift(centre) for centre in plan.centres])),
        "head_kernel": kernel(np.moveaxis(head, 1, -1)),
        "codebook": padded(stretches.phases(plan.codebook)).T,
        "prior": np.array([_log_prior(plan, *patch) for patch in patches]),
    }


def stretch_lengths(settings: "CompactSettings", case: Case) -> list[float]:
    """Candidates in segments, longest first."""
    wanted = [settings.stretch_duration] if settings.stretch_duration else DAY * np.array(STRETCH_DAYS)
    ratios = np.minimum(wanted, case.span) / case.segment_duration
    lengths = {
        round(ratio) if ratio > 0.75 else max(2.0 ** round(math.log2(ratio)), 1 / 8) for ratio in ratios
    }
    return sorted(map(float, lengths), reverse=True)


def block_bins(settings: "CompactSettings", case: Case, stretch_segments: float) -> int:
    """The width nearest to `block_band`, or to half a window, that gives a stretch whole samples."""
    wanted = min(settings.block_band * case.segment_duration, case.bins / 2)
    whole = [bins for bins in BLOCK_BINS if bins * stretch_segments % 1 == 0]
    return min(whole, key=lambda bins: abs(math.log(bins / wanted)))


def _templates(
    points: np.ndarray, metric: np.ndarray, size: int, rng: np.random.Generator, rounds: int = 10
) -> np.ndarray:
    """Exactly `size` templates, with repeats if the metric cannot tell so many apart."""
    return np.resize(banks.codebook(points, metric, size, rng, rounds), (size, points.shape[1]))


def _principal_filters(
    stretches: Stretches, members: np.ndarray, centre: np.ndarray, taps: int
) -> np.ndarray:
    """[stretch, detector x tap, 2]: the two filters that catch most of a patch's power, weighted by it."""
    members = members[:SIGNALS_A_FILTER].copy()
    members[:, ERRORS] /= 2  # the scan's own grid is finer than the errors that noise adds
    signals = np.moveaxis(stretches.templates(members, centre, taps), 0, 2)
    signals = signals.reshape(*signals.shape[:2], -1)
    power, filters = np.linalg.eigh(signals @ signals.conj().swapaxes(1, 2))
    return filters[..., -2:] * np.maximum(power[:, None, -2:], 0) ** 0.25


def _log_prior(plan: Design, centre: np.ndarray, members: np.ndarray, head_centres: np.ndarray) -> np.ndarray:
    """[slope, head filter] log of the share of a patch's signals that each pair holds."""
    slope = plan.stretches.slope(members - centre) - members[:, ERRORS][:, 1]
    place = abs(slope[:, None] - plan.layout.fan).argmin(1)
    counts = np.ones((plan.layout.slopes, len(head_centres)))
    np.add.at(counts, (place, banks.nearest(members, head_centres, plan.stretches.metric())[0]), 1)
    return np.log(counts / counts.mean())
