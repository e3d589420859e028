"""Noiseless SFTs from `XLALCWMakeFakeMultiData`, the function behind `lalpulsar_Makefakedata_v5`.

Its time goes with the samples of the band, so each signal is written only into the narrow band that it needs.
"""

import math
import tempfile
from collections.abc import Sequence

import lal
import lalpulsar
import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.cw.source import Source

START_STEP = 100  # s, on which SFTs start. LAL raises its sampling rate until every gap is whole samples
LEAKAGE_BINS = 12  # on either side of any direction's Doppler shift; under 1 % of the power leaks farther
SOURCE_STEP = 60.0  # s between LAL's samples of the source's phase; Sco X-1's is then good to 0.01 radians at 100 Hz


def sft_starts(segments: np.ndarray, first: float, sft: float) -> np.ndarray:
    """Of the SFTs that fit into `segments` [n, (start, end, ...)] from the GPS time `first` on."""
    begins = first + START_STEP * np.ceil((segments[:, 0] - first).clip(0) / START_STEP)
    return np.concatenate([np.arange(a, b - sft + 1, sft) for a, b in zip(begins, segments[:, 1], strict=True)])


def add_signals(
    values: np.ndarray, signals: Sequence[Source], epoch: float, name: str, starts: np.ndarray, sft: float, bins: range
) -> None:
    """Add `signals`, whose parameters refer to `epoch`, to one detector's `values` [sft, bin].

    They should lie near each other in frequency.
    """
    ends = [source.moved(each, time - epoch) for each in signals for time in (starts[0], starts[-1] + sft)]
    wings = [(each["freq"], each["freq"] * 1.01 * (MAX_DOPPLER + source.orbital_speed(each))) for each in ends]
    low = math.floor(min(freq - wing for freq, wing in wings) * sft) - LEAKAGE_BINS
    high = math.ceil(max(freq + wing for freq, wing in wings) * sft) + LEAKAGE_BINS

    request = lalpulsar.CWMFDataParams()
    request.fMin, request.Band, request.sourceDeltaT = low / sft, (high - low) / sft, SOURCE_STEP
    lalpulsar.ParseMultiLALDetector(request.multiIFO, lal.CreateStringVector(name))
    request.multiNoiseFloor.length = 1
    with tempfile.NamedTemporaryFile("w") as times:
        times.write("".join(f"{start:.0f}\n" for start in starts.tolist()))
        times.flush()
        request.multiTimestamps = stamps = lalpulsar.ReadMultiTimestampsFiles(lal.CreateStringVector(times.name))
    stamps.data[0].deltaT = sft
    written, _ = lalpulsar.CWMakeFakeMultiData(0, None, _for_lal(signals, epoch), request, geometry.ephemeris())
    first, stop = max(low, bins.start), min(high, bins.stop)
    own = np.array([each.data.data[first - low : stop - low] for each in written.data[0].data])
    values[:, first - bins.start : stop - bins.start] += own


def _for_lal(signals: Sequence[Source], epoch: float) -> lalpulsar.PulsarParamsVector:
    vector = lalpulsar.CreatePulsarParamsVector(len(signals))
    for each, signal in zip(vector.data, signals, strict=True):
        amplitude, doppler = each.Amp, each.Doppler
        amplitude.aPlus, amplitude.aCross = signal["h0"] * (1 + signal["cosi"] ** 2) / 2, signal["h0"] * signal["cosi"]
        amplitude.psi, amplitude.phi0 = signal["psi"], signal["phi0"]
        doppler.refTime, doppler.Alpha, doppler.Delta = epoch, signal["alpha"], signal["delta"]
        doppler.fkdot = np.array([*(signal[key] for key in source.SPIN), 0, 0, 0, 0])
        if source.has_orbit(signal):
            doppler.asini, doppler.period, doppler.tp = signal["asini"], signal["period"], signal["t_asc"]
    return vector
