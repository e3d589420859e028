"""The arrays that drive the cascade's heavy operations. JAX takes them as they are."""

from typing import Any, NamedTuple

Array = Any  # of NumPy or JAX
SPECTRA_BYTES = 2**17  # transformed at a time on a CPU
TERMS_PER_PASS = 8  # a track's terms are padded to a multiple of this
COLUMNS_PER_PASS = 6  # and so are the coordinates of a point


class Chirps(NamedTuple):
    """The first stage's filters. Each gives one row of power, from one piece of the data."""

    phase: Array  # float32 [piece, detector, 6, sample]; a point times this is cycles
    tensor: Array  # float32 [piece, detector, 6, sample]
    piece: Array  # int32 [row]
    points: Array  # float32 [row, 6]
    antenna: Array  # float32 [row, polarisation, 6], scaled so that noise has unit mean power


class Tracks(NamedTuple):
    """Ways through the rows of power, with one term for each piece."""

    starts: Array  # int32 [track, term]: where in the flat power a track's lowest frequency lies
    weights: Array  # uint8 [track, term]; a track's sum is at most 257
    lengths: Array  # int32 [track]: how many frequencies keep the track inside the window
    points: Array  # float32 [track, 6] at the lowest of these frequencies


class Blocks(NamedTuple):
    """The geometry of short blocks of data. Phases are float32 for days, and float64 for months."""

    phase: Array  # [block, detector, column]; times a point: cycles at the block's centre
    slope: Array  # likewise: cycles a sample
    tensor: Array  # float32 [block, detector, 6]: the weighted detector tensor


class Codebook(NamedTuple):
    """Offsets to try around every candidate, each as one filter a stretch."""

    offsets: Array  # float32 [codeword, column]
    filters: Array  # complex64 [stretch, an even number of filters, term x detector]
    choices: Array  # int32 [codeword, stretch]


class Tried(NamedTuple):
    """Each candidate's best codeword, and there the sums over the stretches. The last axis is the candidate."""

    choice: Array  # int32
    powers: Array  # [4]: |Fa|², |Fb|², and the real and imaginary part of Fa Fb*
    noise: Array  # [3]: the means of the first three in noise
    variance: Array  # of |Fa|² + |Fb|² in noise
