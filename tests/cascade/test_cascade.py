"""The cascade as a detector: what it finds, on whose data, and that its back ends agree."""

import functools
import tempfile

import numpy as np
import pytest
from ideal_search import two_f_at_the_source
from lal_reference import lal_windows

from raysearch import streams
from raysearch.cw import coordinates, noise, prior, series, signals, tracks
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.models.cascade import arrays, backends
from raysearch.models.cascade.settings import CascadeSettings
from raysearch.models.cascade.stages import Stages
from raysearch.models.cascade.tables import Tried

SHORT = get_case("allsky-20-short")
GAPPED = (
    ((0, 0.4 * DAY, 1), (1.6 * DAY, 3 * DAY, 0.7)),
    ((0.1 * DAY, 0.5 * DAY, 1.2), (1.5 * DAY, 2.7 * DAY, 1)),
)
OWN = {"span": 3 * DAY, "start": 1368000000, "depth": 12, "f1dot": (-1e-10, 1e-11)}
CASES = {
    "joint": SHORT,
    "separate": Case(**OWN, freq=(400, 400.05)),
    "gaps": Case(**OWN, freq=(90, 90.05), weights=GAPPED),
    "one detector": Case(**OWN, freq=(30, 30.05), detectors=("L1",)),
    "three detectors": Case(**OWN, freq=(30, 30.05), detectors=("H1", "L1", "V1")),
    "hours": Case(**OWN | {"span": 3 * 3600, "depth": 3}, freq=(300, 300.05), segment_duration=1800),
    "directed": get_case("casa-200"),
}


@functools.cache
def detector(name, backend="numba"):
    return CascadeSettings(effort=0.5, backend=backend).detector(CASES[name])


def loudest(cascade, window, first_bin):
    found = cascade.finalists(window[None], np.array([first_bin]))[0]
    return {key: column[found["statistic"].argmax()] for key, column in found.items()}


def injected(case, n, rho_squared):
    rng = streams.generator(3, "cascade tests")
    params = prior.draw(case, rng, n)
    params["depth"] = params["depth"] * np.sqrt(signals.rho_squared(case, params) / rho_squared)
    return params, signals.signal_windows(case, params) + noise.noise(case, rng, n)


def mismatch(case, found, params):
    found, true = (coordinates.from_physical(case.observation, each, 0.0) for each in (found, params))
    metric = coordinates.metrics(case.observation, np.array([0, case.span]))[0]
    return np.einsum("ni,ij,nj->n", found - true, metric, found - true)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("rho_squared", [200, 1e6])
def test_signals_are_recovered_with_their_power_and_parameters(name, rho_squared):
    case = CASES[name]
    params, windows = injected(case, 6, rho_squared)
    rows = [loudest(detector(name), *pair) for pair in zip(windows, params["first_bin"], strict=True)]
    found = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    assert np.mean(found["two_f"]) == pytest.approx(rho_squared, rel=0.15)
    if case.span > DAY:
        assert np.median(mismatch(case, found, params)) < 0.1
    else:  # other delays between the sites fit hours of data as well, and noise picks one
        assert np.median(found["two_f"] / two_f_at_the_source(detector(name), windows, params)) > 0.98
    (low, high), _ = case.spin_down_ranges(found["freq"])
    assert np.all((found["f1dot"] >= 1.01 * low) & (found["f1dot"] <= high - 0.01 * low))
    quiet = noise.noise(case, np.random.default_rng(0), 6)
    assert 15 < detector(name).score(quiet, params["first_bin"]).mean() < 55


def test_two_f_is_that_of_lal():
    case = get_case("allsky-200")
    rng = streams.generator(3, "cascade tests")
    params = prior.draw(case, rng, 2, depth=20.0)
    windows = lal_windows(case, params) + noise.noise(case, rng, 2)
    cascade = CascadeSettings(effort=0.2).detector(case)
    for window, first_bin in zip(windows, params["first_bin"], strict=True):
        found = loudest(cascade, window, first_bin)
        expected = lal_two_f(case, window, first_bin, found)
        assert found["two_f"] > 150
        assert [found[key] for key in ("two_f", "two_f_H1", "two_f_L1")] == pytest.approx(expected, rel=0.05)
        beside = lal_two_f(case, window, first_bin, found | {"freq": found["freq"] + 0.5 / case.span})
        assert beside[0] < 0.7 * found["two_f"]


@pytest.mark.parametrize(("name", "backend"), [("joint", "jax"), ("separate", "numpy")])
def test_back_ends_agree(name, backend):
    params, windows = injected(CASES[name], 1, 200)
    kernels = detector(name).matched.stages(CASES[name].freq[0])
    plan, plain = kernels.plan, Stages(kernels.plan, backends.backend(backend))
    data, tables, stage, place = (
        series.to_series(windows[0]),
        plan.bank.at(plan.freq),
        plan.refinements[0],
        plain.ops.place,
    )
    points, score = kernels.first_cut(data, tables, 200)
    other = plain.first_cut(place(data), place(tables), 200)
    np.testing.assert_allclose(np.sort(other[1]), np.sort(score), atol=0.03)
    np.testing.assert_allclose(other[0][other[1].argmax()], points[score.argmax()], atol=1e-3)
    spectra = stage.transform.spectra(data)
    moved, score = kernels.refine(spectra, points, stage)
    other = plain.refine(place(spectra), place(points), stage)
    assert np.quantile(np.abs(other[1] - score), 0.9) < 0.01
    assert np.isclose(other[0], moved, atol=1e-3).all(1).mean() > 0.9
    whole = [detector(name, each).score(windows, params["first_bin"]) for each in ("numba", backend)]
    assert whole[0] == pytest.approx(whole[1], rel=0.01)


@pytest.mark.parametrize("backend", ["numba", "jax"])
def test_a_windows_score_does_not_depend_on_its_batch(backend, monkeypatch):
    """JAX pads its batches and works on them in threads, as it does on a GPU."""
    monkeypatch.setattr(backends, "GPU_BATCH", (3, 2**32))
    own = backends.backend(backend)._replace(threads=2 * (backend == "jax"))
    monkeypatch.setattr(backends, "backend", lambda _: own)
    params, windows = injected(SHORT, 7, 100)
    first_bins = params["first_bin"] + 21600 // 4 * (np.arange(7) % 2)  # so that they need two sets of tables
    together = CascadeSettings(effort=0.5).detector(SHORT).score(windows, first_bins)
    monkeypatch.undo()
    alone = [detector("joint").score(window[None], first)[0] for window, first in zip(windows, first_bins, strict=True)]
    np.testing.assert_allclose(together, alone, rtol=1e-5 if backend == "numba" else 0.01)
    assert np.ptp(together) > 10


def test_the_polarised_score_is_the_excess_in_the_best_polarisation():
    rng = np.random.default_rng(2)
    amplitudes, patterns = rng.normal(size=(50, 10, 4)).view(complex), rng.normal(size=(50, 10, 2))
    power, noise_power = amplitudes.swapaxes(1, 2) @ amplitudes.conj(), patterns.swapaxes(1, 2) @ patterns
    powers = np.array([power[:, 0, 0].real, power[:, 1, 1].real, power[:, 0, 1].real, power[:, 0, 1].imag])
    tried = Tried(None, powers, noise_power[:, [0, 1, 0], [0, 1, 1]].T, np.full(50, 4.0))
    np.testing.assert_allclose(arrays.polarised(tried), np.linalg.eigvalsh(power - noise_power)[:, 1] / 2)


def test_candidates_name_each_signal_once():
    rng, first_bin = np.random.default_rng(5), 20 * 21600
    params = prior.draw(SHORT, rng, 2, freq=np.array([20.008, 20.02]), depth=5.0, alpha=1.0, delta=1.0)
    band = noise.noise(SHORT, rng, 1, 640)
    for index in range(2):
        one = {key: values[index : index + 1] for key, values in params.items()}
        signals.inject(SHORT, one | {"first_bin": np.array([first_bin])}, band)
    table = detector("joint").candidates(band[0], first_bin)
    loud = {key: column[table["statistic"] > 60] for key, column in table.items()}
    assert len(loud["freq"]) == 2
    assert mismatch(SHORT, loud, params).max() < 0.1
    assert loud["two_f_H1"] + loud["two_f_L1"] == pytest.approx(loud["two_f"], rel=0.1)
    assert table["statistic"].max() == pytest.approx(detector("joint").slide(band[0], first_bin).max())


@pytest.mark.parametrize("edge", [64, 96, 128])
def test_a_signal_on_a_windows_edge_has_no_alias_on_the_other(edge):
    rng, first_bin = np.random.default_rng(edge), 20 * 21600
    for offset in np.linspace(-2, 1, 12):
        params = prior.draw(SHORT, rng, 1, freq=20.0, depth=4.0)
        params["freq"] += (first_bin + edge + offset - (params["track_low"] + params["track_high"]) / 2) / 21600
        band = noise.noise(SHORT, rng, 1, 192)
        signals.inject(SHORT, params | {"first_bin": np.array([first_bin])}, band)
        table = detector("joint").candidates(band[0], first_bin)
        low, high = tracks.extent(SHORT.observation, table)
        assert (21600 * (low + high) / 2 - first_bin)[table["statistic"] > 70] == pytest.approx([edge], abs=4)


def test_plans_are_cached_within_the_bound_and_do_not_change_the_score():
    windows = noise.noise(SHORT, np.random.default_rng(1), 3)
    first_bins = 21600 * np.array([20, 10, 14])
    roomy, tight = (CascadeSettings(effort=0.1, cache_megabytes=size).detector(SHORT) for size in (99, 0))
    np.testing.assert_array_equal(roomy.score(windows, first_bins)[::-1], tight.score(windows[::-1], first_bins[::-1]))
    assert (len(roomy.matched.kept), len(tight.matched.kept)) == (3, 1)


def test_empty_windows_score_zero_and_bad_input_is_refused():
    empty = np.zeros((1, *SHORT.shape), np.float32)
    assert detector("joint").score(empty, 20 * 21600) == 0
    with pytest.raises(InputError, match="first_bin 20 puts the window at"):
        detector("joint").score(empty, 20)
    with pytest.raises(InputError, match="whiten"):
        detector("joint").score(empty + 1e20, 20 * 21600)
    with pytest.raises(InputError, match="31 days"):
        CascadeSettings().detector(SHORT.replace(span=60 * DAY))
    with pytest.raises(InputError, match="no data"):
        CascadeSettings().detector(SHORT.replace(weights=(((0, 1, 0),),) * 2))


def lal_two_f(case, window, first_bin, signal):
    """`ComputeFstat` for all detectors and for each, on the window's own data cut into 1800 s SFTs."""
    import lal
    import lalpulsar

    from raysearch.cw.geometry import ephemeris

    # The window goes into a band wide enough for LAL, which starts on a bin of the shorter SFTs.
    ratio, margin = round(case.segment_duration / 1800), 2400
    start = int(first_bin - margin) // ratio * ratio
    wide = np.zeros((case.segments, ratio * ((case.bins + 2 * margin) // ratio), window.shape[2]), np.float32)
    wide[:, first_bin - start :][:, : case.bins] = window
    spectra = series.as_complex(series.from_series(series.to_series(wide), case.segments * ratio))
    lengths = lal.CreateUINT4Vector(len(case.detectors))
    lengths.data[:] = len(spectra)
    sfts = lalpulsar.CreateMultiSFTVector(spectra.shape[1], lengths)
    for column, name in enumerate(case.detectors):
        for index, sft in enumerate(sfts.data[column].data):
            sft.name, sft.epoch = name, lal.LIGOTimeGPS(case.start + 1800 * index)
            sft.f0, sft.deltaF = start / case.segment_duration, 1 / 1800
            sft.data.data[:] = spectra[index, :, column] * np.sqrt(1800) / 2
    with tempfile.TemporaryDirectory() as scratch:
        for column, vector in enumerate(sfts.data):
            spec = lalpulsar.SFTFilenameSpec()
            spec.path, spec.window_type = scratch, "rectangular"
            lalpulsar.WriteSFTVector2StandardFile(vector, spec, str(column), True)
        options = lalpulsar.FstatOptionalArgs(lalpulsar.FstatOptionalArgsDefaults)
        options.Dterms, options.FstatMethod = 64, lalpulsar.FMETHOD_DEMOD_GENERIC
        floor = lalpulsar.MultiNoiseFloor()
        floor.length, floor.sqrtSn[:] = len(case.detectors), 1
        options.assumeSqrtSX = floor
        low = first_bin / case.segment_duration
        catalogue = lalpulsar.SFTdataFind(f"{scratch}/*.sft", None)
        data = lalpulsar.CreateFstatInput(catalogue, low, low + case.band, 0, ephemeris(), options)
    doppler = lalpulsar.PulsarDopplerParams()
    doppler.refTime, doppler.Alpha, doppler.Delta = case.start, signal["alpha"], signal["delta"]
    doppler.fkdot = np.array([signal["freq"], signal["f1dot"], signal["f2dot"], 0, 0, 0, 0])
    results = lalpulsar.FstatResults()
    lalpulsar.ComputeFstat(results, data, doppler, 1, lalpulsar.FSTATQ_2F | lalpulsar.FSTATQ_2F_PER_DET)
    return [results.twoF[0], *(results.twoFPerDet(column)[0] for column in range(len(case.detectors)))]
