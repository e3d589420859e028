"""LAL's SFTs, converted, against the direct signal model."""

import numpy as np
import pytest
from strain_writer import write_strain

from raysearch.cw import series, signals
from raysearch.data import conversion, floor
from raysearch.formats import strain


def power_kept(files, signal, sqrt_sn=1e-23, **changes):
    """The rho² that a matched filter finds in the converted data, over that of ideal gapless data."""
    data = files.whitened(**changes)
    params = {key: np.array([value], float) for key, value in signal.items()}
    params |= {"depth": sqrt_sn / params["h0"], "first_bin": np.array([data.first_bin])}
    model = np.zeros((1, *data.values.shape), np.float32)
    signals.inject(data.case, params, model)
    model *= data.gain
    ideal = signals.rho_squared(data.case.replace(weights=None), params)[0]
    return np.vdot(model, data.values) ** 2 / np.vdot(model, model) / ideal


@pytest.mark.parametrize(
    ("options", "least"),
    [
        ({}, 0.97),
        ({"SFTWindowType": "tukey", "SFTWindowParam": 0.001}, 0.97),
        ({"Tsft": 1234, "duration": 70 * 1234}, 0.97),
        ({"Tsft": 60, "fmin": 49, "Band": 2}, 0.97),
        ({"Tsft": 28800}, 0.97),
        ({"SFTWindowType": "hann", "SFToverlap": 900}, 0.96),
        ({"IFOs": "V1", "sqrtSX": "1e-23"}, 0.97),
    ],
)
def test_conversion_keeps_the_power_and_phase(files, options, least):
    signal = files.signal(h0=5e-23)
    assert least < power_kept(files.make(signal, **options), signal) < least + 0.07


def test_hann_sfts_that_do_not_overlap_keep_two_thirds(files):
    signal = files.signal(h0=3e-24)
    assert 0.6 < power_kept(files.make(signal, SFTWindowType="hann"), signal) < 0.74


def test_a_wrong_signal_does_not_match(files):
    assert power_kept(files.make(files.signal(h0=1e-23)), files.signal(h0=1e-23, alpha=4.1)) < 0.5


def test_version_2_hann_sfts_are_recognised(files):
    import lalpulsar

    signal = files.signal(h0=5e-23)
    for path in files.make(signal, SFTWindowType="hann", SFToverlap=900).paths():
        lalpulsar.WriteSFTVector2NamedFile(
            lalpulsar.LoadSFTs(lalpulsar.SFTdataFind(path, None), -1, -1), path, "unknown", 0, ""
        )
    assert files.header().taper is None
    assert power_kept(files, signal) > 0.96


@pytest.mark.parametrize(
    "options",
    [{}, {"SFTWindowType": "hann"}, {"Tsft": 60, "fmin": 49.9, "Band": 0.3}, {"fmin": 49.99, "Band": 0.12}],
)
def test_noise_comes_out_white_with_empty_gaps(files, options):
    step = options.get("Tsft", 1800)
    times = np.arange(0, 86400, step), np.append(np.arange(0, 20000, step), np.arange(50007, 86400, step))
    data = files.make(times=times, sqrtSX="1e-23,3e-23", **options).whitened()
    samples = series.to_series(data.values)
    moments = np.arange(samples.shape[1]) * data.case.span / samples.shape[1]
    present, weight = data.case.observation.mask(moments), data.case.observation.weight(moments)
    power = np.abs(samples) ** 2 / 2
    assert power[present].mean() == pytest.approx(1, abs=0.04)
    assert power[1, (moments > 23000) & (moments < 49000)].mean() < 0.01
    assert weight[0, present[0]].mean() / weight[1, present[1]].mean() == pytest.approx(3, rel=0.05)
    assert data.sqrt_sn / weight[0, present[0]].mean() == pytest.approx(1e-23, rel=0.03, abs=0)


def test_a_loud_stretch_does_no_harm(files):
    signal, loud = files.signal(h0=5e-24), np.arange(48) % 12 == 0
    noise = np.random.default_rng(1).normal(0, 1e-19, (48, 540, 2)).view(complex)[..., 0]
    files.make(signal).edit(lambda values, _: values + loud[:, None] * noise)
    assert power_kept(files, signal) > 0.9  # 4 % of the SFTs are lost


def test_the_floor_follows_slope_and_drift_but_not_a_line():
    rng, level, shape = np.random.default_rng(1), np.geomspace(1, 9, 400), np.linspace(1, 2, 1500)
    values = rng.normal(size=(400, 1500, 2)).view(complex)[..., 0] * np.sqrt(level[:, None] * shape / 2)
    values += 100 * np.sinc(np.arange(1500) - 700.5) * np.exp(1j * np.pi * np.arange(1500))
    found = floor.estimate(values, 1800.0 * np.arange(400), 1800, 0, 0.002)
    ratio = found.level[:, None] * found.shape / (level[:, None] * shape)
    assert np.abs(ratio.mean(0) - 1).max() < 0.06
    assert np.abs(ratio.mean(1) - 1).max() < 0.12


def test_strain_is_converted_like_sfts(files):
    rate, sqrt_sn, amplitude = 128, 1e-23, 2e-23
    times = np.arange(4096 * rate) / rate
    samples = np.random.default_rng(1).normal(0, sqrt_sn * np.sqrt(rate / 2), len(times))
    samples += amplitude * np.cos(2 * np.pi * 50.03 * times + 1) + 1e-18 * np.sin(2 * np.pi * 7.003 * times)
    samples[1000 * rate : 1100 * rate] = np.nan
    write_strain(files.folder / "a.hdf5", strain.Strain("L1", files.start, rate, samples))
    data = files.whitened(sfts=str(files.folder / "a.hdf5"))
    mixed = series.to_series(data.values)[0]
    moments = np.arange(len(mixed)) * data.case.span / len(mixed)
    total = mixed @ np.exp(-2j * np.pi * (50.03 - data.first_bin / data.case.segment_duration) * moments)
    duty = conversion.duty(data.case).mean()
    assert 0.9 < duty < 0.98
    assert np.angle(total) == pytest.approx(1, abs=0.03)
    expected = amplitude / sqrt_sn * duty * np.sqrt(data.case.span * len(mixed))
    assert abs(total) / data.gain[round(50.03 * data.case.segment_duration) - data.first_bin, 0] == pytest.approx(
        expected, rel=0.06
    )
