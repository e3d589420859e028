"""Users' SFTs along one source's track: read a few days at a time, whitened, and demodulated into short blocks.

Only the blocks are kept, so memory depends on neither the track's width nor the SFTs' band.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.fft
from scipy import ndimage, special

from raysearch import parallel, streams
from raysearch.cw import fstatistic, geometry, source, tracks
from raysearch.cw.constants import DAY
from raysearch.cw.fstatistic import Baseband, Demodulated
from raysearch.cw.observation import Observation
from raysearch.cw.source import Source
from raysearch.data import conversion, screening
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.formats.folder import Table
from raysearch.search import layout

PIECE = 8 * DAY  # read at once: enough SFTs for the noise floor's shape, which may change from week to week
PIECE_SAMPLES = 2**21  # of a detector; a wide track gets shorter pieces
DISTURBANCE_TIME = DAY  # over which a line beside the track is measured; the track's daily swing then averages out
DISTURBANCE_CHANCE = 1e-6  # that noise is taken for one


@dataclass(frozen=True)
class Piece:
    """A shard: some blocks of one template."""

    label: str  # of the data
    params: Source
    doppler: bool
    block: float  # s
    blocks: range
    band: tuple[float, float]  # Hz that the template covers meanwhile

    @property
    def phase(self) -> source.Phase:
        return source.phase if self.doppler else source.phase_without_doppler


@dataclass(frozen=True)
class TrackData:
    """Each detector's SFTs, and the observation to whose start parameters refer. It holds no data, only their place."""

    sets: Sequence[SftSet]
    observation: Observation
    spectra: Mapping[str, np.ndarray] = field(default_factory=dict)  # known shapes of the noise floor
    label: str = "searched"

    @classmethod
    def of(cls, sets: Sequence[SftSet], spectra: Mapping[str, np.ndarray] | None = None) -> TrackData:
        """All of `sets`, from their first sample."""
        start, end = layout.time_range(sets)
        observation = Observation(tuple(each.detector for each in sets), float(start), float(end - start))
        return cls(sets, observation, spectra or {})

    def screened_for(self, params: Source) -> TrackData:
        """Without the SFTs that are unfit along a source's track. Refuses files that do not hold it."""
        low, high = (float(edge[0]) for edge in tracks.extent(self.observation, params))
        for each in self.sets:
            if low < each.band[0] or high > each.band[1]:
                raise InputError(
                    f"the detectors see the source from {low:.4f} to {high:.4f} Hz, but the {each.detector} files "
                    f"cover {each.band[0]:.4f} to {each.band[1]:.4f} Hz"
                )
        return replace(self, sets=screening.for_reading(self.sets, low, high))

    def demodulated(
        self,
        params: Source,
        pool: parallel.Pool | None = None,
        store: parallel.Shards | None = None,
        *,
        doppler: bool = True,
    ) -> Demodulated:
        """The data for one template, with amplitudes in strain. The state of `pool` is `by_label(self, ...)`."""
        block = fstatistic.block_duration(params, self.observation.span)
        count = math.ceil(self.observation.span / block - 1e-6)
        sampled = geometry.sample(self.observation, (np.arange(count) + 0.5) * block)
        cycles = (source.phase if doppler else source.phase_without_doppler)(sampled, params)[0]
        pieces = self._pieces(params, doppler, block, np.gradient(cycles, block, axis=1))
        pool = pool or parallel.LocalPool(lambda: by_label(self))
        tables: Iterable[Table] = (
            parallel.stored_map(pool, _read, pieces, store / self.label) if store else pool.map(_read, pieces)
        )
        values, gain = np.zeros(cycles.shape, complex), np.zeros(cycles.shape)
        for piece, table in zip(pieces, tables, strict=True):
            values[:, piece.blocks] = (table["real"] + 1j * table["imaginary"]).reshape(len(values), -1)
            gain[:, piece.blocks] = table["gain"].reshape(len(gain), -1)
        if not gain.any():
            raise InputError(f"the files hold only zeros near {params['freq']:.4f} Hz")
        return Demodulated(params, values, gain, sampled, cycles)

    def read(self, piece: Piece) -> Table:
        """The `values` and `gain` of `Demodulated`, flat over [detector, block]."""
        low, sweep = piece.band[0] - self._margin, piece.band[1] - piece.band[0]
        length = scipy.fft.next_fast_len(math.ceil((sweep + 2 * self._margin) * piece.block))
        interval, samples = piece.block / length, length * len(piece.blocks)
        # GPS times are good to 0.2 µs only, so the first sample's is rounded before anything is counted from it.
        start = self.observation.start + piece.blocks.start * piece.block + interval / 2
        values, weight = (np.zeros((len(self.sets), samples), kind) for kind in (np.complex64, np.float32))
        floors = [np.ones(2)] * len(self.sets)  # each detector's factor on a signal, across the band
        for row, sfts in enumerate(self.sets):
            rng = streams.generator(0, "track/beyond the files", row, piece.blocks.start)
            known = self.spectra.get(sfts.detector)
            if found := conversion.whitened_series(sfts, start, samples, interval, low, rng, known, sweep):
                values[row], weight[row], floors[row] = found.values, conversion.UNIT / np.sqrt(found.sn), found.gain
        data = Baseband(self.observation, values, interval, low, weight, start - self.observation.start)
        blocks = fstatistic.demodulate(data, piece.params, piece.block, piece.phase)
        seen = source.frequency(blocks.sampled, piece.params)[0] if piece.doppler else piece.params["freq"]
        gain = blocks.gain / conversion.UNIT
        for own, freq, floor in zip(gain, np.broadcast_to(seen, gain.shape), floors, strict=True):
            own *= np.interp(freq, np.linspace(low, low + 1 / interval, len(floor)), floor)
        return {"real": blocks.values.real.ravel(), "imaginary": blocks.values.imag.ravel(), "gain": gain.ravel()}

    @property
    def _margin(self) -> float:
        """Hz kept on either side of the track, for what a signal leaks at the gaps."""
        return max(conversion.margin(each, conversion.LEAKAGE_BINS) for each in self.sets)

    def _pieces(self, params: Source, doppler: bool, block: float, freq: np.ndarray) -> list[Piece]:
        """Equal pieces that cover the blocks, in which the detectors see `freq` [detector, block]."""
        count, total = math.ceil(self.observation.span / PIECE), freq.shape[1]
        while True:
            parts = parallel.ranges(total, math.ceil(total / count))
            bands = [(float(freq[:, part].min()), float(freq[:, part].max())) for part in parts]
            widest = max(high - low for low, high in bands) + 2 * self._margin
            if widest * block * len(parts[0]) <= PIECE_SAMPLES or count >= total:
                return [Piece(self.label, params, doppler, block, *each) for each in zip(parts, bands, strict=True)]
            count *= 2


def by_label(*data: TrackData) -> dict[str, TrackData]:
    """The state of a worker that reads any of `data`."""
    return {each.label: each for each in data}


def _read(state: dict[str, TrackData], piece: Piece) -> Table:
    return state[piece.label].read(piece)


def without_disturbances(data: Demodulated) -> Demodulated:
    """With less weight wherever a line lies beside the track, which the noise floor's smooth shape leaves out.

    The source itself is steady from block to block, so the power of their differences measures all else.
    """
    paired = (data.gain[:, 1:] > 0) & (data.gain[:, :-1] > 0)
    width = max(2, round(DISTURBANCE_TIME / (data.sampled.times[1] - data.sampled.times[0])))

    def running_sum(values: np.ndarray) -> np.ndarray:
        return width * ndimage.uniform_filter1d(np.pad(values, ((0, 0), (0, 1))), width, mode="constant")

    pairs = np.maximum(running_sum(paired.astype(float)), 1)
    power = running_sum(paired * np.abs(np.diff(data.values)) ** 2 / 2) / pairs
    independent = np.arange(1, width + 1) / 1.5  # neighbouring differences share a block
    noise_reaches = (special.gammainccinv(independent, DISTURBANCE_CHANCE) / independent)[
        np.rint(pairs).astype(int) - 1
    ]
    scale = np.where(power > noise_reaches, power, 1) ** -0.5
    return replace(data, values=data.values * scale, gain=data.gain * scale)
