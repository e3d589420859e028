"""The first stage on a GPU. A tile is one call of a compiled program, and only its climbers come back."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from raysearch.models import networks
from raysearch.models.cascade.tables import Array
from raysearch.search.semicoherent import arrays, space
from raysearch.search.semicoherent.bank import CellBank
from raysearch.search.semicoherent.cells import CellSearch, Sifted
from raysearch.search.semicoherent.sifting import Sifter, with_frequency
from raysearch.search.semicoherent.spectra import BlockSpectra
from raysearch.search.semicoherent.tiles import CellTables, TileLayout

ROOM = 2  # times the survivors wanted; a cut moves in whole levels, so more may pass


class _Tile(NamedTuple):
    first_bins: Array
    cycles: Array
    patterns: Array
    offsets: Array
    antenna: Array
    is_used: Array  # [track]
    numbers: Array  # the scale, the first cut, and the quota of survivors and each later one


class DeviceSearch(CellSearch):
    """A tile that is too loud for the bytes, or for the fixed sizes, is searched on the core instead."""

    threads = networks.FEEDING_THREADS

    def __init__(self, bank: CellBank, spectra: BlockSpectra) -> None:
        super().__init__(bank, spectra)
        self._program, self._values, self._buffers = _compiled(bank), jax.device_put(spectra.values), threading.Lock()
        self._room = _room(self.layout, bank)

    def search_all(self, places: Sequence[tuple[int, float]]) -> list[Sifted]:
        bank = self.bank
        indices, frequencies = zip(*places, strict=True)
        tables = {index: CellTables.of(bank, self.spectra, index) for index in set(indices)}
        cells, centres = [tables[index] for index in indices], bank.centres(np.array(indices), np.array(frequencies))
        results = jax.device_get(
            [self._program(self._values, self._tile(*each)) for each in zip(cells, centres, strict=True)]
        )
        sifted = []
        for place, cell, centre, (offsets, survivors, highest) in zip(places, cells, centres, results, strict=True):
            if highest < self.layout.full and 0 < survivors <= self._room:
                quota = self.layout.quota(len(cell.tracks))
                climbers = centre[: bank.basis.searched] + offsets[: min(survivors, quota.later[-1])]
                sifted.append(Sifted(quota.templates, int(survivors), space.completed(bank.basis, climbers)))
            else:
                with self._buffers:
                    sifted.append(self.search(*place))
        return sifted

    def _tile(self, cell: CellTables, centre: np.ndarray) -> _Tile:
        quota, is_used = self.layout.quota(len(cell.tracks)), np.zeros(len(self.bank.tracks), bool)
        is_used[cell.tracks] = True
        aim = self.layout.aim(self.spectra, cell, centre, quota.survivors)
        return _Tile(
            (aim.first_bins % self.spectra.values.shape[2]).astype(np.int32),
            aim.cycles,
            cell.patterns,
            cell.offsets(aim.scale),
            cell.antenna.sum(0).astype(np.float32),
            is_used,
            np.array([aim.scale, aim.cut, quota.survivors, *quota.later], np.float32),
        )


def _room(layout: TileLayout, bank: CellBank) -> int:
    """For the survivors of the largest cell."""
    return ROOM * layout.quota(len(bank.tracks)).survivors


@functools.lru_cache(1)
def _compiled(bank: CellBank) -> Callable[[Array, _Tile], tuple[Array, Array, Array]]:
    """From the spectra and a tile to its climbers' offsets, best first, its number of survivors and its highest sum."""
    design, layout = bank.design, TileLayout(bank)
    levels = arrays.Levels.of(bank.tree, len(bank.live) * design.fine, design.tile)
    sifter, most, room = Sifter(layout, arrays), layout.quota(len(bank.tracks)), _room(layout, bank)
    joining = (
        bank.live[:, None] * design.blocks + np.arange(design.blocks),
        layout.twiddles[:, 0] + 1j * layout.twiddles[:, 1],
        np.exp(-1j * layout.angles(design.subdivisions)),
    )

    @jax.jit
    @jax.default_matmul_precision("highest")  # a GPU would otherwise round a product's factors to 11 bits
    def program(tables: tuple, spectra: Array, tile: _Tile) -> tuple[Array, Array, Array]:
        joining, order, starts, tracks = tables
        scale, (cut, keep, *later) = tile.numbers[0], tile.numbers[1:].astype(jnp.int32)
        amplitudes, power = arrays.segment_spectra(spectra, tile.first_bins, tile.cycles, tile.patterns, *joining)
        rows = arrays.sum_groups(
            arrays.as_bytes(scale * power + tile.offsets[:, None])[:, order], starts, levels.widths
        )
        track, index, count, highest = arrays.peaks(rows, starts[-1], tile.is_used, design.tile, cut, keep, room)

        def best(score: Array, _: Array, cut: int) -> Array:
            """Sizes are those of the largest cell. This tile's own rows come first, and the others are padding."""
            is_own = jnp.arange(len(score)) < (jnp.minimum(count, later[cut - 1]) if cut else count)
            return jnp.argsort(jnp.where(is_own, -score, jnp.inf))[: most.later[cut]]

        offsets = with_frequency(tracks[track], (index - design.tile // 2) * design.bin)
        return sifter.climbers(amplitudes, offsets, tile.antenna, best), count, highest

    return functools.partial(program, jax.device_put((joining, layout.order, levels.starts, bank.tracks)))
