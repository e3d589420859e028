"""Bursts added to the user's own whitened strain, and sought by the same steps as real ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from raysearch import parallel
from raysearch.burst import projection
from raysearch.burst.scan import coherence, coincidence, grid, populations
from raysearch.burst.scan.bank import BurstBank
from raysearch.burst.scan.conditioning import GAIN_FREQUENCIES
from raysearch.burst.scan.grid import CELL, CELLS_PER_SECOND, RATE
from raysearch.burst.scan.plan import ScanShard
from raysearch.burst.scan.populations import Family
from raysearch.burst.scan.series import JointSeries

SECONDS = 2  # of data for each injection
PEAK_CELL = 10  # of those 16, which leaves room for a chirp
FOUND_WITHIN = 0.3  # s; a long burst's loudest part can be this far from its centre
TYPICAL_RESPONSE = 0.6  # the rms of the two detectors' responses together is 0.63
TRAINING = -1  # the family of those from which the ranking learns; the others count through `populations.MEASURED`
TRAINING_SNR = (7.5, 200.0)  # drawn with a density of SNR^-2.5: most lie near the threshold, and enough are loud
# From a typical direction, uniform in the logarithm. Directions give 0.1 to 2.3 times this SNR, and the range must be
# so wide for the bursts at each SNR near the threshold to come from all of them.
MEASURING_SNR = (3.5, 150.0)
_TOGETHER = 256  # injections, which bounds the memory


def campaign(
    bank: BurstBank, series: JointSeries, shard: ScanShard, rng: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A shard's injections (`injection`, `family`, `snr`, `hrss`), and the pairs that lie at an `injection`."""
    training, measuring = (shard.training, shard.measuring) if series.live.any() else (0, 0)
    family = np.concatenate([np.full(training, TRAINING), np.tile(np.arange(len(populations.MEASURED)), measuring)])
    measured = list(populations.MEASURED.values())
    families = [
        populations.TRAINING[rng.integers(len(populations.TRAINING))] if index == TRAINING else measured[index]
        for index in family
    ]
    training_snr = rng.uniform(TRAINING_SNR[1] ** -1.5, TRAINING_SNR[0] ** -1.5, training) ** (-1 / 1.5)
    snr = np.concatenate([training_snr, populations.draw(MEASURING_SNR, rng, len(family) - training)])
    injected = pd.DataFrame({"injection": np.arange(len(family)), "family": family, "snr": 0.0, "hrss": 0.0})
    recovered = []
    for part in parallel.ranges(len(family), _TOGETHER):
        rows = slice(part.start, part.stop)
        pieces, table = inject(series, families[rows], snr[rows], rng, exact=family[rows] == TRAINING)
        table.index += part.start
        injected.loc[table.index, ["snr", "hrss"]] = table[["snr", "hrss"]].astype(float)
        leads = coincidence.find_leads(bank, pieces, shard.lead_cut)
        recovered.append(
            attribute(coherence.measure(bank, pieces, leads, coincidence.find_pairs(pieces, leads, 0, 0)), table)
        )
    return injected, pd.concat(recovered) if recovered else pd.DataFrame()


def inject(
    series: JointSeries, families: Sequence[Family], snr: np.ndarray, rng: np.random.Generator, *, exact: np.ndarray
) -> tuple[JointSeries, pd.DataFrame]:
    """Random live pieces of `series`, end to end, each with a burst of one of the `families` [n].

    `snr` [n] is the network SNR where `exact` [n]. Elsewhere it sets the hrss, as the SNR from a typical direction.
    The table has each burst's `snr`, `hrss` and `gps` in H1. Rows, and the new series' times, are in order of SNR,
    since a loud burst would hide a much weaker neighbour.
    """
    count = len(families)
    cell = rng.choice(np.flatnonzero(series.live), count)
    gains = series.gains[series.chunk[cell]]
    scale = gains.max()  # float32 cannot hold their squares
    gains = (gains / scale).astype(np.float32)
    polarisations = np.empty((count, 2, len(GAIN_FREQUENCIES)), np.complex64)
    for family in dict.fromkeys(families):
        rows = [row for row in range(count) if families[row] is family]
        polarisations[rows] = family(rng, len(rows))
    energy = grid.power(polarisations).sum(axis=1)  # [n, frequency]

    plus, cross, delay = projection.antenna_patterns(projection.draw_sky(rng, count))
    peak = (PEAK_CELL + rng.random(count)) / CELLS_PER_SECOND
    arrival = peak[:, None] + delay - delay[:, :1]
    responses = np.stack([plus, cross], axis=2).astype(np.complex64)
    signals = responses @ polarisations * gains * grid.delayed(arrival, GAIN_FREQUENCIES)
    found_snr = np.sqrt(grid.power(signals).sum(axis=(1, 2)))
    typical_snr = TYPICAL_RESPONSE * np.sqrt(np.sum(energy * np.square(gains).mean(axis=1), axis=1))
    # A burst outside the band that the files hold stays as weak as it is.
    audible = typical_snr > 1e-4 * np.sqrt(energy.sum(axis=1))
    amplitude = np.where(audible, snr / np.where(exact, found_snr, typical_snr).clip(1e-30), 0).astype(np.float32)
    hrss = amplitude * np.sqrt(energy.sum(axis=1) / RATE).astype(float) / scale
    table = pd.DataFrame({"snr": amplitude * found_snr, "hrss": hrss, "gps": peak}).sort_values("snr")
    order = table.index.to_numpy()
    table["gps"] += SECONDS * np.arange(count)

    cells = (cell[order, None] + np.arange(SECONDS * CELLS_PER_SECOND) - PEAK_CELL).ravel() % len(series.gps)
    samples = series.samples.reshape(2, -1, CELL)[:, cells].reshape(2, count, -1)
    samples += grid.samples(signals[order] * amplitude[order, None, None]).swapaxes(0, 1)
    searched = np.tile(np.abs(np.arange(SECONDS * CELLS_PER_SECOND) - PEAK_CELL) <= 2, count)
    chunk = series.chunk[cell[order]].repeat(SECONDS * CELLS_PER_SECOND)
    gps = np.arange(len(cells)) / CELLS_PER_SECOND
    return JointSeries(samples.reshape(2, -1), gps, searched, np.zeros(len(gps), bool), chunk, series.gains), table


def attribute(pairs: pd.DataFrame, injected: pd.DataFrame) -> pd.DataFrame:
    """The pairs that lie at an injection, with the label of its row in `injection`."""
    place = (pairs["gps_H1"] // SECONDS).astype(int).to_numpy()
    near = np.abs(pairs["gps_H1"] - injected["gps"].to_numpy()[place]) < FOUND_WITHIN
    return pairs.assign(injection=injected.index[place])[near]
