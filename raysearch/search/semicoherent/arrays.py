"""The loops of `kernels` as operations on whole arrays of fixed sizes, which JAX compiles for a GPU."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from raysearch.models.cascade.arrays import unwind
from raysearch.models.cascade.tables import Array
from raysearch.search.semicoherent.tree import Tree

RUN = 32  # bins of a track, of which at first only the highest sum is kept


class Levels(NamedTuple):
    """A tree as one array for each of its levels. Starts count in the flattened level below, which zeros follow."""

    starts: list[np.ndarray]  # uint32 [row, term], from the lowest groups to the tracks
    widths: list[int]  # of the groups' rows

    @classmethod
    def of(cls, tree: Tree, leaves: int, tile: int) -> Levels:
        """For so many rows of `leaves`."""
        levels, rows, starts = cls([], []), tree.top_rows, tree.top_starts.astype(int)
        for _ in range(tree.depth):
            groups = np.unique(rows[rows > 0]) - 1 - leaves
            place, width = np.searchsorted(groups, rows - 1 - leaves), tile + int(tree.group_extra[groups].max())
            starts += place * width - tree.group_starts[groups[place], 0]
            levels.starts.insert(0, np.where(rows > 0, starts, len(groups) * width + 1).astype(np.uint32))
            levels.widths.insert(0, width)
            rows, starts = tree.group_rows[groups], tree.group_starts[groups, 1:].astype(int)
        zeros = leaves * (tile + 2 * tree.halo) + 1
        levels.starts.insert(0, np.where(rows > 0, starts - tree.first_leaf, zeros).astype(np.uint32))
        return levels


def segment_spectra(
    spectra: Array, first_bins: Array, cycles: Array, patterns: Array, blocks: Array, twiddles: Array, transform: Array
) -> tuple[Array, Array]:
    """Fa and Fb as four bytes, and their power: both [segment, step x bin].

    `blocks` [segment, block] are rows of `spectra`, `twiddles` complex [block, bin] and `transform` [step, block].
    """
    bins = (first_bins[blocks][..., None] + jnp.arange(twiddles.shape[1])) % spectra.shape[2]
    values = spectra[blocks[..., None, None], jnp.arange(spectra.shape[1])[:, None], bins]
    patterns = patterns.at[blocks].get(mode="fill", fill_value=0) * unwind(cycles[blocks])[..., None]
    terms = (patterns[..., None] * values[:, :, :, None]).sum(2) * twiddles[:, None]
    fa, fb = jnp.einsum("tk,skpb->pstb", transform, terms).reshape(2, len(blocks), -1)
    parts = jnp.stack([fa.real, fa.imag, fb.real, fb.imag], -1)
    return jax.lax.bitcast_convert_type(as_bytes(parts), jnp.uint32), (parts**2).sum(-1)


def as_bytes(values: Array) -> Array:
    return jnp.rint(jnp.clip(values, -127, 127)).astype(jnp.int8)


def sum_groups(leaves: Array, starts: list[Array], widths: list[int]) -> Array:
    """The flattened level of `Levels` that the tracks add."""
    zeros = max(widths, default=leaves.shape[-1]) + RUN + 2

    def stored(level: Array) -> Array:
        return jax.lax.optimization_barrier(jnp.pad(level.ravel(), (0, zeros)))  # or XLA might sum it for each use

    rows = stored(leaves)
    for own, width in zip(starts, widths, strict=False):
        a, b, c, d = _slices(rows, own, width)
        rows = stored((_saturated(_saturated(a + b) + _saturated(c + d)) >> 1).astype(jnp.int8))
    return rows


def peaks(
    rows: Array, starts: Array, is_used: Array, bins: int, cut: Array, keep: Array, most: int
) -> tuple[Array, ...]:
    """The tracks [most] and bins of the peaks that `kernels.peaks` keeps, how many they are, and the highest sum.

    The tracks that `is_used` begin at `starts`. If the count is above `most`, some are missing.
    """
    runs = math.ceil(bins / RUN)
    sums: Array = jnp.where(jnp.arange(runs * RUN) < bins, sum(_slices(rows, starts, runs * RUN)), 0)
    highest = jnp.where(is_used[:, None], sums.reshape(-1, runs, RUN).max(2), 0).astype(jnp.int16)
    # A few runs are highest at an end, on the slope of a peak beyond it.
    chosen, loud_runs = _first(highest >= _risen(highest, cut, keep + keep // 8 + 4), most)
    track, first = chosen // runs, chosen % runs * RUN
    sums = sum(_slices(rows, starts[track] + (first[:, None]).astype(jnp.uint32) - 1, RUN + 2))
    is_inside = (first[:, None] + jnp.arange(RUN) < bins) & (jnp.arange(most) < loud_runs)[:, None]
    tops = jnp.where(is_inside & (sums[:, 1:-1] > sums[:, :-2]) & (sums[:, 1:-1] >= sums[:, 2:]), sums[:, 1:-1], 0)
    found, count = _first(tops >= _risen(tops, cut, keep), most)
    count = jnp.where(loud_runs > most, loud_runs, count)
    return track[found // RUN], first[found // RUN] + found % RUN, count, highest.max()


def polarisation_sums(amplitudes: Array, places: Array, slopes: Array, points: Array) -> Array:
    fa, fb, _ = _along_tracks(amplitudes, places, slopes, points)
    both = fa * fb.conj()
    return jnp.stack([part.sum(0) for part in ((fa * fa.conj()).real, (fb * fb.conj()).real, both.real, both.imag)])


def neighbour_products(
    amplitudes: Array, places: Array, slopes: Array, advances: Array, leads: Array, points: Array, polarisations: Array
) -> Array:
    fa, fb, steps = _along_tracks(amplitudes, places, slopes, points)
    own = (polarisations[0] * fa + (polarisations[1] + 1j * polarisations[2]) * fb) * unwind(-leads[:, None] * steps)
    products = jnp.pad(own[1:] * own[:-1].conj() * unwind(advances[1:] @ points), ((1, 0), (0, 0)))
    return jnp.stack([products.real, products.imag], 1)


def loudest_rows(parts: Array) -> Array:
    return (parts**2).sum(0).argmax(0)


def _along_tracks(amplitudes: Array, places: Array, slopes: Array, points: Array) -> tuple[Array, Array, Array]:
    """Fa and Fb [segment, point], and the steps from the middle of `places` at which they lie."""
    middle = len(places) // 2
    steps = jnp.clip(jnp.rint(slopes @ points), -middle, middle - 1)
    packed = jnp.take_along_axis(amplitudes, jnp.asarray(places)[steps.astype(jnp.int32) + middle], 1, mode="clip")
    ra, ia, rb, ib = ((packed >> shift).astype(jnp.int8).astype(jnp.float32) for shift in (0, 8, 16, 24))
    return jax.lax.complex(ra, ia), jax.lax.complex(rb, ib), steps


def _slices(rows: Array, starts: Array, width: int) -> list[Array]:
    """For each term, int32 [row, width] from its `starts` [row, term]."""
    take = jax.vmap(lambda start: jax.lax.dynamic_slice(rows, (start,), (width,)))
    return [take(own).astype(jnp.int32) for own in starts.T]


def _saturated(values: Array) -> Array:
    return jnp.clip(values, -128, 127)


def _risen(values: Array, cut: Array, keep: Array) -> Array:
    """The highest cut, up to 255 above `cut`, that `keep` values reach. Counting is far cheaper than sorting."""
    for step in 2 ** np.arange(8)[::-1]:
        cut = jnp.where((values >= cut + step).sum() >= keep, cut + step, cut)
    return cut


def _first(is_wanted: Array, most: int) -> tuple[Array, Array]:
    """The flat indices [most] of the first true values, and the number of all."""
    counts = jnp.cumsum(is_wanted.ravel())
    found = jnp.searchsorted(counts, jnp.arange(1, most + 1), method="scan_unrolled")
    return jnp.minimum(found, counts.size - 1), counts[-1]
