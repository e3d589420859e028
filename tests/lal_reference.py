"""LAL's own signal generator: slow, and the yardstick for the direct model."""

import math

import numpy as np

from raysearch.cw import geometry, source
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.cw.source import Params


def lal_windows(case: Case, params: Params) -> np.ndarray:
    """What `signal_windows` returns for gapless data, from `CWMakeFakeMultiData` on its narrowest band."""
    rows = ({key: float(values[i]) for key, values in params.items()} for i in range(len(params["freq"])))
    return np.array([_lal_window(case, row) for row in rows])


def _lal_window(case: Case, signal: dict[str, float]) -> np.ndarray:
    import lal
    import lalpulsar

    sources = lalpulsar.CreatePulsarParamsVector(1)
    amplitude, doppler = sources.data[0].Amp, sources.data[0].Doppler
    amplitude.aPlus = (1 + signal["cosi"] ** 2) / 2 / signal["depth"]
    amplitude.aCross = signal["cosi"] / signal["depth"]
    amplitude.psi, amplitude.phi0 = signal["psi"], signal["phi0"]
    doppler.refTime, doppler.Alpha, doppler.Delta = signal.get("tref", case.start), signal["alpha"], signal["delta"]
    doppler.fkdot = np.array([signal["freq"], signal["f1dot"], signal["f2dot"], 0, 0, 0, 0])
    if source.has_orbit(signal):
        doppler.asini, doppler.period, doppler.tp = signal["asini"], signal["period"], signal["t_asc"]

    duration, first_bin = case.segment_duration, int(signal["first_bin"])
    since_epoch = case.start - signal.get("tref", case.start) + np.array([0, case.span])
    lowest, highest = sorted(source.moved(signal, since_epoch)["freq"])
    wings = MAX_DOPPLER + 1.1 * source.orbital_speed(signal)
    low = min(first_bin, math.floor(lowest * (1 - wings) * duration) - 1)
    high = max(first_bin + case.bins, math.ceil(highest * (1 + wings) * duration) + 1)
    request = lalpulsar.CWMFDataParams()
    request.fMin, request.Band = low / duration, (high - low) / duration
    lalpulsar.ParseMultiLALDetector(request.multiIFO, lal.CreateStringVector(*case.detectors))
    request.multiNoiseFloor.length = len(case.detectors)
    request.multiTimestamps = lalpulsar.MakeMultiTimestamps(
        lal.LIGOTimeGPS(case.start), case.span, duration, 0, len(case.detectors)
    )
    sfts, _ = lalpulsar.CWMakeFakeMultiData(0, None, sources, request, geometry.ephemeris())
    crop = slice(first_bin - low, first_bin - low + case.bins)
    spectra = np.array([[sft.data.data[crop] for sft in detector.data] for detector in sfts.data])
    whitened = spectra.transpose(1, 2, 0) * 2 / math.sqrt(duration)
    return np.ascontiguousarray(whitened, np.complex64).view(np.float32)
