"""Binaries in the search's spectra, and in training."""

import dataclasses

import numpy as np
import pytest
from support import QUICK

import raysearch
from raysearch import streams
from raysearch.cw.case import Case
from raysearch.cw.constants import DAY
from raysearch.models import networks
from raysearch.search.semicoherent import band, pictures
from raysearch.search.semicoherent.design import timeline_for
from raysearch.search.semicoherent.options import Options
from raysearch.search.semicoherent.space import Space
from raysearch.search.semicoherent.spectra import BlockSpectra

START = 1200300463
SCO_X1 = {"sky": (4.2757, -0.273), "asini": (1.44, 3.25), "period": (68023.87, 68023.97)}
NODE = {"t_asc": (START - 200, START + 200)}


@pytest.mark.parametrize(
    ("changes", "least_block"),
    [(NODE, 900), ({}, 500), (NODE | {"asini": 2.3}, 1300), ({"asini": 0.01, "period": 2400, "t_asc": START}, 300)],
    ids=["known node", "any node", "known orbit", "short period"],
)
def test_blocks_as_long_as_the_shared_orbit_allows_keep_a_binarys_power(changes, least_block):
    space = Space(Case(start=START, span=2 * DAY, freq=(100, 100), depth=1, **SCO_X1 | changes))
    design = Options(space, 100, 0.01, 0.01, 2 * DAY, 6).best()[0].design
    timeline = design.timeline
    assert design.block >= least_block
    silence = band.simulated(timeline, 64, streams.generator(0, "unused"))
    silence = dataclasses.replace(silence, values=0 * silence.values)
    for corner in (0.0, 1.0):
        drawn = space.sources(np.full((1, len(space.axes) + 2), corner), 100)
        signal = {key: float(column[0]) for key, column in drawn.items()} | {"h0": 1, "cosi": 1, "psi": 0, "phi0": 0}
        spectra = BlockSpectra.of(silence.with_signal(signal), timeline, 6, design.shared_drift(100))
        point, response = timeline.basis.coordinates(signal)[0], spectra.response(signal)
        bins = np.rint(timeline.slope @ point / spectra.bin).astype(int) % spectra.values.shape[2]
        values = np.take_along_axis(spectra.values, bins[..., None], 2)[..., 0]
        in_phase = np.vdot(response * np.exp(2j * np.pi * timeline.phase @ point), values).real
        assert (in_phase / np.vdot(response, response).real) ** 2 == pytest.approx(0.98, abs=0.025)


def test_a_binarys_picture_shows_its_power_along_a_track_without_the_orbit():
    space = Space(Case(start=START, span=4 * DAY, freq=(100, 100), depth=1, **SCO_X1 | NODE))
    signal = {key: float(column[0]) for key, column in space.sources(np.full((1, 5), 0.5), 100).items()}
    noise = band.simulated(timeline_for(space, 900), 64, streams.generator(0, "picture"))
    picture = pictures.spectrogram(noise.with_signal(signal | {"h0": 0.3, "cosi": 1, "psi": 0, "phi0": 0}), signal)
    assert np.ptp(picture.track[1]) < 2e-3  # the orbit sweeps 43 mHz
    track = np.interp((picture.times[1:] + picture.times[:-1]) / 2, *picture.track)
    assert np.abs(picture.freq[picture.power.argmax(1)] - track).max() < 3 * np.diff(picture.freq)[0]


@pytest.mark.slow
def test_a_network_learns_to_find_binaries(tmp_path):
    def mean_power(case):
        keras = networks.import_keras()
        window = keras.Input(case.shape)
        x = keras.layers.Conv2D(8, (1, 4), activation="relu")(window)
        return keras.Model(window, keras.layers.Dense(1)(keras.layers.GlobalAveragePooling2D()(x)))

    case = {"span": "12 h", "segment_duration": "30 min", "freq": (20, 20.05), "depth": 0.5} | SCO_X1
    training = {"epochs": 1, "steps_per_epoch": 60, "batch_size": 16, "learning_rate": 0.03}
    run = raysearch.train(model=mean_power, out=tmp_path / "run", **QUICK | {"case": case, "training": training})
    assert run.summary["p_det"] > 0.5
