"""The compact network against plain NumPy, against theory, and on injected signals."""

import keras
import numpy as np
import pytest

from raysearch import streams
from raysearch.cw import noise, prior, series, signals, tracks
from raysearch.cw.bank import Bank
from raysearch.cw.catalogue import get_case
from raysearch.cw.constants import DAY
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.compact import design, layers
from raysearch.models.compact.layout import HEAD_OVERSAMPLING
from raysearch.models.compact.settings import CompactSettings
from raysearch.models.spectra import stretch_spectra

SMALL = CompactSettings(filters=12, head_filters=6, codewords=16)
CASE = get_case("allsky-20").replace(span=4 * DAY, window_band=128 / 21600, depth=22)
AWKWARD = CASE.replace(  # a last stretch that is cut short, a day without data, and unequal detectors
    span=4.75 * DAY,
    detectors=("H1", "L1", "V1"),
    weights=(
        ((0, DAY, 1), (2 * DAY, 4.75 * DAY, 0.7)),
        (
            (0.2 * DAY, DAY, 1.2),
            (2.5 * DAY, 4 * DAY, 1),
        ),
        ((2 * DAY, 4.5 * DAY, 0.5),),
    ),
)


def rng(index=0):
    return streams.generator(0, "test-compact", index)


def injected(case, n, **fixed):
    params = prior.draw(case, rng(1), n, **fixed)
    return signals.signal_windows(case, params) + noise.noise(case, rng(2), n), params


def spectra_for(windows, layout):
    return stretch_spectra(windows, layout.stretch_segments, layout.stretches, HEAD_OVERSAMPLING)


def mid_span_frequency(case, params):
    return tracks.detector_frequency(case.observation, params, np.array([case.span / 2])).mean((1, 2))


@pytest.fixture(scope="module")
def model():
    return SMALL.detector(CASE, SMALL.build(CASE))


@pytest.mark.parametrize("stretch_segments", [0.5, 3])
def test_stretch_spectra_are_padded_transforms_of_the_series(model, stretch_segments):
    layout = model.network.layout.replace(stretch_segments=stretch_segments)
    windows = noise.noise(CASE, rng(), 2, 16)
    samples = round(16 * stretch_segments)
    cut = np.zeros((2, 2, layout.stretches * samples), complex)
    cut[..., : 16 * CASE.segments] = series.to_series(windows)
    expected = np.fft.fft(cut.reshape(2, 2, -1, samples), HEAD_OVERSAMPLING * samples) / np.sqrt(samples)
    spectra = np.asarray(spectra_for(windows, layout)).transpose(0, 3, 1, 2)
    np.testing.assert_allclose(spectra[:, :2] + 1j * spectra[:, 2:], expected, atol=1e-4)


def test_attention_keeps_the_loudest_track_of_each_block(model):
    # With one slope, the scanned spectrum and the finer one are read at the same frequencies.
    layout = model.network.layout.replace(slopes=1)
    scan = layers.TrackLayer(layout)
    scan.set_weights(model.network.scan.get_weights())
    spectra = spectra_for(noise.noise(CASE, rng(), 1, 8), layout)

    def significance(tracks):
        return np.asarray(scan.significance(layers.read_tracks(spectra, scan.follow(tracks), layout.taps)))[0]

    places = np.arange(0, spectra.shape[2], layers.FINE_STEP, dtype=np.int32)
    everywhere = np.broadcast_to(places, (1, layout.filters, len(places)))
    expected = significance(layers.KeptTracks(everywhere, np.zeros_like(everywhere)))
    found = significance(scan(spectra, blocks=2))
    np.testing.assert_allclose(found, expected.reshape(layout.filters, 2, -1).max(-1), atol=2e-3)


def test_any_head_weights_give_chi_squared_noise(model):
    layout = model.network.layout.replace(head_filters=1, codewords=1, head_groups=2)
    keras.utils.set_random_seed(0)
    head = layers.CoherentHead(layout)
    head.readout.assign([1, 0])
    bins = streams.normal(rng(), (1, layout.filters, 800, layout.stretches, 2, 2 * layout.head_taps))
    index = np.ones(bins.shape[:3], np.int32)
    excess = np.asarray(head(bins, index, index))
    assert excess.mean() == pytest.approx(0, abs=0.15)
    assert excess.var() == pytest.approx(2 * 4 * layout.head_groups, rel=0.07)


def test_starting_weights_detect_signals_and_place_them(model):
    windows, params = injected(CASE, 200)
    threshold = model.score(noise.noise(CASE, rng(3), 200), 0).max()
    found = model.score(windows, params["first_bin"]) > threshold
    assert found.mean() > 0.85
    error = model.frequencies(windows, params["first_bin"]) - mid_span_frequency(CASE, params)
    assert np.mean(abs(error[found]) * CASE.segment_duration < 2) > 0.97


def test_the_head_adds_most_of_the_power_coherently(model):
    params = prior.draw(CASE, rng(), 32, depth=1)
    logit = model.score(signals.signal_windows(CASE, params), 0)
    match = logit / model.network.head.readout.numpy()[0] / signals.rho_squared(CASE, params)
    assert 0.65 < np.median(match) < match.max() < 1.01


def test_sliding_agrees_with_scoring_wherever_the_signal_lies(model):
    width, count = 700, 12
    params = prior.draw(CASE, rng(), count, depth=8)
    middle = mid_span_frequency(CASE, params)
    first_bins = np.rint(middle * CASE.segment_duration - np.linspace(12, width - 12, count)).astype(int)
    bands = noise.noise(CASE, rng(1), count, width)
    signals.inject(CASE, params | {"first_bin": first_bins}, bands)
    for band, first_bin, freq in zip(bands, first_bins, middle, strict=True):
        slid, starts = model.slide(band, first_bin), model.window_starts(width)
        scored = model.score([band[:, start : start + CASE.bins] for start in starts], first_bin + starts)
        assert slid.max() == pytest.approx(scored.max(), rel=0.1)
        assert 0 <= freq * CASE.segment_duration - first_bin - starts[slid.argmax()] < CASE.bins
        table = model.candidates(band, first_bin)
        loud = table["statistic"] > slid.max() / 2
        assert table["statistic"][loud] == [slid.max()]
        assert abs(table["freq"][loud] - freq) * CASE.segment_duration < 2


def test_a_saved_network_gives_the_same_logits(model, tmp_path):
    folder, crops = Folder(str(tmp_path)), noise.noise(CASE, rng(), 2, 48)
    folder.write_bytes(networks.MODEL_FILE, networks.to_bytes(model.network))
    np.testing.assert_allclose(SMALL.load(folder)(crops), model.network(crops), atol=1e-5)


def test_training_with_gaps_moves_every_weight_and_repairs_a_wrong_readout():
    network, bank = SMALL.build(AWKWARD), Bank.build(AWKWARD, 0, 256)
    network.head.readout.assign([0.15, 0])
    before = [weight.numpy() for weight in network.trainable_weights]
    network.compile(keras.optimizers.Adam(1e-2), SMALL.loss(), jit_compile=True)
    batches = [SMALL.examples(AWKWARD, bank, rng(step), 32) for step in range(30)]
    losses = []
    for batch in [*batches, batches[0]]:
        network.reset_metrics()
        losses.append(network.train_on_batch(*batch))
    assert losses[-1] < 0.6 * losses[0]
    for old, new in zip(before, network.trainable_weights, strict=True):
        assert np.isfinite(new.numpy()).all()
        assert not np.array_equal(old, new.numpy())


@pytest.mark.parametrize(
    "case",
    [
        get_case("allsky-broadband"),
        get_case("casa-200"),
        CASE.replace(segment_duration=1800, window_band=None),
        CASE.replace(segment_duration=2 * DAY, detectors=("L1",)),
        CASE.replace(span=3600, segment_duration=1800, window_band=None),
        CASE.replace(sky=(1, 0.5), f1dot=(0, 0)),
    ],
    ids=["broadband", "casa-200", "short segments", "one detector", "an hour", "one template"],
)
def test_other_cases_tell_loud_signals_from_noise(case):
    settings = CompactSettings(filters=8, head_filters=2, codewords=8)
    params = prior.draw(case, rng(), 2, depth=0.5)
    crops = noise.noise(case, rng(), 4, settings.example_bins(case))
    signals.inject(case, params | {"first_bin": prior.place(params, crops.shape[2], rng())}, crops[:2])
    logits = np.asarray(settings.build(case)(crops))
    assert (logits[:2].min(0) > logits[2:].max(0) + 20).all()


def test_the_layout_follows_the_case_and_the_settings():
    def layout(name, **changes):
        return design.design(CompactSettings(**changes), get_case(name)).layout

    low, high = layout("allsky-20"), layout("allsky-500")
    assert (low.stretch_segments, low.head_groups) == (4, 1)
    assert high.stretch_segments < 1 < high.head_groups
    assert layout("allsky-20", kernel_scale=2).taps > low.taps


@pytest.mark.parametrize(
    ("settings", "case", "named"),
    [
        (CompactSettings(filters=1024, head_filters=64, codewords=4096), CASE, "model.filters"),
        (CompactSettings(), CASE.replace(span=300 * DAY), "model.stretch_duration"),
        (CompactSettings(), CASE.replace(asini=1, period=DAY), "orbit"),
    ],
)
def test_absurd_sizes_are_refused(settings, case, named):
    with pytest.raises(InputError, match=named):
        settings.check(case)
