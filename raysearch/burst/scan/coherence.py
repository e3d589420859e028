"""Whether the two detectors of a pair show one waveform, as a source on the sky would make them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from raysearch import parallel
from raysearch.burst.scan import coincidence, grid, sky
from raysearch.burst.scan.bank import BurstBank
from raysearch.burst.scan.coincidence import SLIDE_STEP, Leads, Pairs
from raysearch.burst.scan.fitting import FAMILIES
from raysearch.burst.scan.grid import CELL, CELLS_PER_SECOND, RATE
from raysearch.burst.scan.series import JointSeries

DELAYS = np.arange(-SLIDE_STEP, SLIDE_STEP + 1) / (2 * RATE)  # s; at 900 Hz the phase turns 1.4 radians a step
QUIET = 0.0  # log odds that Gaussian noise rarely reaches in a snippet
SUM_REACH = 0.02  # s beyond the lead's cell in which the summed waveform is fitted
_WELL_MEASURED = 20.0  # log odds, at an SNR of about 8
_FAINT_SNR = 5.0  # which noise passes in one slide in 20,000
_DELAYED = grid.delayed(DELAYS)
_BATCH = 128  # pairs, whose spectra then stay in the CPU's cache


@dataclass(frozen=True)
class Alignment:
    """How the other detector's signal relates to the lead's; arrays are [n] unless they say otherwise."""

    snr: np.ndarray  # of the lead's waveform in the other detector
    delay: np.ndarray  # s after the lead
    ratio: np.ndarray  # complex; of the other's strain to the lead's
    log_prior: np.ndarray  # of that delay and ratio, for sources on the sky, against uniform ones
    transfer: np.ndarray  # [n, 1025] the other's whitened spectrum over the lead's


def align(
    series: JointSeries, detector: np.ndarray, cell: np.ndarray, waveforms: np.ndarray, others: np.ndarray
) -> Alignment:
    """Find the `waveforms` [n, 1025] of leads in `detector` and `cell` [n] in the `others`' snippets."""
    expected = waveforms * series.model_ratios[series.chunk[cell], detector]
    energy = grid.power(expected).sum(axis=1, keepdims=True)
    ratios = (expected.conj() * others) @ _DELAYED.conj().T / energy  # [n, delay]
    log_likelihood = grid.power(ratios) * energy / 2
    sign = 1 - 2 * detector[:, None]  # the prior is for L1 against H1
    log_prior = sky.log_prior(sign * DELAYS, sign * np.angle(ratios), sign * np.log(np.abs(ratios) + 1e-9))
    rows, best = np.arange(len(others)), np.argmax(log_likelihood + log_prior, axis=1)
    # A narrow band leaves the delay and the phase uncertain together, so the prior is averaged along the delay.
    mean_prior = logsumexp(log_likelihood + log_prior, axis=1) - logsumexp(log_likelihood, axis=1)
    ratio = ratios[rows, best]
    transfer = ratio[:, None] * series.gain_ratios[series.chunk[cell], detector] * _DELAYED[best]
    return Alignment(np.sqrt(2 * log_likelihood.max(axis=1)), DELAYS[best], ratio, mean_prior, transfer)


def combine(leading: np.ndarray, others: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """The coherent sum, which holds all of a signal's SNR in noise of unit variance."""
    return (leading + transfer.conj() * others) * (1 / np.sqrt(1 + grid.power(transfer)))


def cancel(leading: np.ndarray, others: np.ndarray, transfer: np.ndarray) -> np.ndarray:
    """The null stream: what is left of one detector after subtracting the other. A signal of any shape cancels."""
    return (others - transfer * leading) * (1 / np.sqrt(1 + grid.power(transfer)))


def measure(bank: BurstBank, series: JointSeries, leads: Leads, pairs: Pairs) -> pd.DataFrame:
    """A row for each pair, with all that the ranking needs."""
    lead, slide, marginal = pairs
    batches = [slice(part.start, part.stop) for part in parallel.ranges(len(lead), _BATCH)] or [slice(0, 0)]
    parts = [_measure(bank, series, leads, lead[part], slide[part]) for part in batches]
    return pd.DataFrame(
        {key: np.concatenate([part[key] for part in parts]) for key in parts[0]} | {"marginal": marginal}
    )


def _measure(
    bank: BurstBank, series: JointSeries, leads: Leads, lead: np.ndarray, slide: np.ndarray
) -> dict[str, np.ndarray]:
    detector, cell, leading, waveforms = (
        each[lead] for each in (leads.detector, leads.cell, leads.snippets, leads.waveforms)
    )
    shift = coincidence.shift_of(detector, slide)
    others = series.snippets(1 - detector, cell, shift)
    found = align(series, detector, cell, waveforms, others)
    # Where the lead is loud and the other faint, as for most glitches, fitting their sum would change nothing.
    model = {key: values[lead] for key, values in leads.model.items()}
    refitted = (model["log_odds"] < _WELL_MEASURED) | (found.snr > _FAINT_SNR)
    for key in ("log_odds", *FAMILIES):
        model[key] += found.snr**2 / 2
    summed = combine(leading[refitted], others[refitted], found.transfer[refitted])
    for key, values in bank.describe(bank.fit(summed, SUM_REACH)).items():
        model[key][refitted] = values

    other_cell = coincidence.other_cell(series, leads, lead, slide)
    other_log_odds = np.max(leads.cell_log_odds[1 - detector[:, None], other_cell[:, None] + np.arange(-2, 3)], axis=1)
    # The null stream of a quiet second detector is quiet too, and most pairs are of that kind.
    null, tested = np.full(len(lead), QUIET), other_log_odds > QUIET
    cancelled = cancel(leading[tested], others[tested], found.transfer[tested])
    null[tested] = np.maximum(bank.fit(cancelled, coincidence.RESIDUAL_REACH).top().log_odds, QUIET)

    since_cell = model.pop("time") - grid.CELLS_BEFORE / CELLS_PER_SECOND
    own_gps = series.gps[cell] + since_cell
    other_gps = series.gps[other_cell] + since_cell + ((CELL // 2 + shift) % CELL - CELL // 2) / RATE + found.delay
    sign = 1 - 2 * detector
    measured = {
        **model,
        "lead_log_odds": leads.model["log_odds"][lead],
        "other_log_odds": other_log_odds,
        "lead_snr": leads.snr[lead],
        **{f"lead_{key}": values[lead] for key, values in leads.outline.items()},
        "other_snr": found.snr,
        "log_prior": found.log_prior,
        "delay": sign * found.delay,
        "phase": sign * np.angle(found.ratio),
        "log_ratio": sign * np.log(np.abs(found.ratio) + 1e-9),
        "null": null,
        "residual": np.maximum(leads.residual[lead], QUIET),
    }
    return {
        "slide": slide.astype(np.int32),
        "detector": detector.astype(np.int8),
        "cell": cell.astype(np.int32),
        "gps_H1": np.where(detector == 0, own_gps, other_gps),
        "gps_L1": np.where(detector == 0, other_gps, own_gps),
        **{key: values.astype(np.float32) for key, values in measured.items()},
    }
