"""How finely each stage searches and how many candidates it passes on.

Steps and scatters are radians of root-mean-square phase: their square is a mismatch.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.fft

from raysearch.cw.case import Case
from raysearch.cw.constants import DAY, MAX_ACCELERATION

HOUR = 3600.0
RETRIES = 16  # of a candidate that is retried
REFERENCE_CELLS = 40 * 824  # span times band of the window that the survivor counts below refer to


@dataclass(frozen=True)
class Refinement:
    """One stage after the track sums."""

    coherence: float  # s
    scatter: float  # by which noise has moved the candidates that arrive
    codewords: int
    filters: int  # of one stretch; a fully coherent stage has one a codeword
    candidates: int  # that enter, a window
    retried: int = 0  # the best of them also start from places round about, in case they lie on a side peak
    polarised: bool = False  # whether those that leave are ranked by their best polarisation
    blocks_per_term: int = 4  # added up before the matrix product


@dataclass(frozen=True)
class Design:
    stretch: float  # s that a chirp filter spans
    joint: bool  # whether a filter adds the detectors coherently and has both polarisations
    oversampling: float  # of the filters' frequency axis
    fft_size: Callable[[int], int]  # from the length that the oversampling asks for
    filter_step: float
    track_step: float
    block: float  # s, short enough for a signal's frequency to be constant
    refinements: tuple[Refinement, ...]
    polish: Refinement


def first_stretch(case: Case, freq: float, effort: float) -> tuple[float, bool]:
    """The longest first stage whose filters are affordable: its duration, and whether it is joint."""
    f1dot, f2dot = (high - low for low, high in case.spin_down_ranges(freq))
    spin_spread = (f1dot + f2dot * case.span) / effort
    sky_spread = 0 if case.sky else freq / math.sqrt(effort)
    if sky_spread <= 60 and spin_spread <= (6e-8 if case.sky else 2e-9):
        return DAY, True
    if sky_spread <= 250 and spin_spread <= (1e-6 if case.sky else 1e-8):
        return DAY / 2, True
    # Any longer, and the turning antenna pattern cancels the signal in a filter that ignores it.
    return 4 * HOUR, False


def design_for(case: Case, freq: float, effort: float, edition: int) -> Design:
    """The stages for the case's signals near `freq`. The cost grows about in proportion to `effort`."""
    first = _first_edition(case, freq, effort)
    return first if edition == 1 else _second_edition(first, case, freq, effort)


def _first_edition(case: Case, freq: float, effort: float) -> Design:
    """The thresholds of stored runs hold for exactly these stages."""
    stretch, joint = first_stretch(case, freq, effort)
    if not joint:
        filter_step, track_step, survivors = 0.4, 0.5 * (freq / 500) ** 0.25, 36_000.0
    elif case.sky:
        filter_step, track_step, survivors = 0.6, 0.6, 1000 if stretch == DAY else 4000
    else:
        filter_step, track_step = 1.0, 0.85 * (freq / 20) ** 0.06
        survivors = 1200 * math.sqrt(freq / 20) * (1 if stretch == DAY else 2.5)
    coarser = effort ** (-0.25 if joint else -0.2)
    entering = effort * survivors * case.band * case.span / REFERENCE_CELLS

    rich = 1 if joint else 2  # a short first stage leaves larger errors
    ladder = [(DAY / 2, 512, 64), (DAY, 512 * rich, 64 * rich), (2.5 * DAY, 1024 * rich, 128 * rich)]
    ladder += [(days * DAY, 2048, 512) for days in (8, 24, 72, 216)]
    refinements: list[Refinement] = []
    for coherence, codewords, filters in ladder:
        if stretch < coherence < case.span / 1.5:
            scatter = 0.25 if refinements else 0.15
            refinements.append(Refinement(coherence, scatter, codewords, filters, _at_least_64(entering)))
            entering /= 4
    last = 512 * rich**2
    refinements.append(Refinement(case.span, 0.3, last, last, _at_least_64(entering / 2)))

    f1dot, f2dot = (max(map(abs, limits)) for limits in case.spin_down_ranges(freq))
    drift = freq * MAX_ACCELERATION + f1dot + f2dot * case.span
    return Design(
        stretch=stretch,
        joint=joint,
        oversampling=2.45 if effort > 0.4 else 1.85,
        fft_size=functools.partial(scipy.fft.next_fast_len, real=True),
        filter_step=min(filter_step * coarser, 1.4),
        track_step=min(track_step * coarser, 1.4),
        block=min(0.75 * HOUR, math.sqrt(0.87 / drift)),
        refinements=tuple(refinements),
        polish=Refinement(case.span, 0.1, 256, 256, 24),
    )


def _second_edition(first: Design, case: Case, freq: float, effort: float) -> Design:
    """As in the search of months: a low first cut, a cheap first rung, ranking by polarisation, and second tries.

    Weak signals are lost at the first cut, or to side peaks. Those that pass stand far above the later cuts.
    """
    design = replace(first, fft_size=_fastest_near)
    opening, *later = (replace(each, polarised=True) for each in first.refinements)
    if first.stretch == DAY and not case.sky:  # so few are lost here that all can be cheaper
        entering, filters = _at_least_64(0.75 * opening.candidates), max(64, opening.filters // 2)
        opening = replace(opening, candidates=entering, codewords=512, filters=filters)
        later = [replace(each, candidates=_at_least_64(0.4 * each.candidates)) for each in later]
        design = replace(design, track_step=0.88 * first.track_step, refinements=(opening, *later))
        return replace(design, oversampling=1.25) if effort < 2 else design

    more = 1 if case.sky else 1.5 if first.joint else np.interp(freq, (500, 1000), (1.4, 2))  # at about the same cost
    entering = math.ceil(more * opening.candidates)
    opening = replace(opening, candidates=entering)
    if not first.joint and later:
        opening = replace(opening, scatter=0.25, codewords=256, filters=40)
    counts = [_at_least_64(entering / 12 / 8**index) for index in range(len(later))]
    later = [replace(each, candidates=n, retried=n // RETRIES) for each, n in zip(later, counts, strict=True)]
    has_few_tracks = not first.joint and freq < 700  # few enough for a fifth more coherence
    return replace(design, stretch=4.8 * HOUR if has_few_tracks else first.stretch, refinements=(opening, *later))


def _at_least_64(candidates: float) -> int:
    return max(64, math.ceil(candidates))


def _fastest_near(length: int) -> int:
    """FFTW takes a third of the time for 4, 5 or 6 times a power of two."""
    sizes = [factor * 2**power for factor in (4, 5, 6) for power in range(length.bit_length())]
    return min(sizes, key=lambda size: abs(math.log(size / length)))
