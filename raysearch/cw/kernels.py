"""The signal model's inner loops. They release the interpreter lock, so several threads can feed one GPU."""

import numpy as np
from numpy import float32

from raysearch.cw import source
from raysearch.vector_math import kernel, turn

_spin_cycles, _orbit_delay = kernel(source.spin_cycles), kernel(source.orbit_delay)


@kernel
def heterodyne(
    arrival: np.ndarray,
    response: np.ndarray,
    direction: np.ndarray,
    delay: np.ndarray,
    spin: np.ndarray,
    orbit: np.ndarray,
    amplitude: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each signal's complex64 series [n, detector, segment, sample], and the bins [n, detector, segment] taken out.

    `arrival` [detector, segment, 4, sample] and `response` [detector, segment, 6, sample] are the geometry.
    The signals have a `direction` [n, 3], a `delay` [n, segment] in s, a `spin` [(freq, f1dot, f2dot), n], an
    `orbit` [(asini, period, s from the start to a node), n] and a complex `amplitude` [n, 6] on the response.
    """
    detectors, segments, _, samples = arrival.shape
    series = np.empty((len(direction), detectors, segments, samples), np.complex64)
    offsets = np.empty((len(direction), detectors, segments), np.int64)
    within = (np.arange(samples) + 0.5) / samples
    cycles = np.empty(samples)  # float64: the phase reaches 1e9 cycles
    real, imaginary = np.empty(samples, float32), np.empty(samples, float32)
    for i, detector, segment in np.ndindex(offsets.shape):
        place, late = arrival[detector, segment], delay[i, segment]
        x, y, z = direction[i, 0], direction[i, 1], direction[i, 2]
        own_spin = spin[0, i], spin[1, i], spin[2, i]
        asini, period, node = orbit[0, i], orbit[1, i], orbit[2, i]
        if asini:  # in a loop of its own, since the other one vectorises
            for k in range(samples):
                time = x * place[0, k] + y * place[1, k] + z * place[2, k] + place[3, k] - late
                cycles[k] = _spin_cycles(own_spin, time - _orbit_delay(asini, period, time - node))
        else:
            for k in range(samples):
                time = x * place[0, k] + y * place[1, k] + z * place[2, k] + place[3, k] - late
                cycles[k] = _spin_cycles(own_spin, time)
        offset = np.rint((cycles[-1] - cycles[0]) * samples / (samples - 1)) - samples // 2
        offsets[i, detector, segment] = offset

        real[:], imaginary[:] = 0, 0
        for entry in range(6):
            weight, tensor = amplitude[i, entry], response[detector, segment, entry]
            for k in range(samples):
                real[k] += weight.real * tensor[k]
                imaginary[k] += weight.imag * tensor[k]
        out = series[i, detector, segment]
        for k in range(samples):
            left = cycles[k] - offset * within[k]
            cos, sin = turn(float32(left - np.rint(left)))
            out[k] = complex(real[k] * cos - imaginary[k] * sin, real[k] * sin + imaginary[k] * cos)
    return series, offsets


@kernel
def carrier(cycles: np.ndarray, length: int) -> np.ndarray:
    """exp(2πi phase), complex64 [detector, block, sample], for blocks of `length` samples.

    `cycles` [detector, block + 2] is the phase at their middles; within a block it follows the parabola through three.
    """
    out = np.empty((len(cycles), cycles.shape[1] - 2, length), np.complex64)
    offsets = (np.arange(length) + 0.5) / length - 0.5
    for detector, block in np.ndindex(out.shape[:2]):
        before, middle, after = cycles[detector, block], cycles[detector, block + 1], cycles[detector, block + 2]
        slope, curvature, row = (after - before) / 2, (after + before) / 2 - middle, out[detector, block]
        for k in range(length):
            phase = middle + offsets[k] * (slope + offsets[k] * curvature)
            cos, sin = turn(float32(phase - np.rint(phase)))
            row[k] = complex(cos, sin)
    return out


@kernel
def phasor(cycles: np.ndarray) -> np.ndarray:
    """exp(2πi cycles) as complex64, for a flat float64 array."""
    out = np.empty(len(cycles), np.complex64)
    for k in range(len(cycles)):
        cos, sin = turn(float32(cycles[k] - np.rint(cycles[k])))
        out[k] = complex(cos, sin)
    return out


@kernel
def add(values: np.ndarray, starts: np.ndarray, scale: np.ndarray, windows: np.ndarray) -> None:
    """Add strips that begin at `starts` to complex `windows` [n, segment, bin, detector]."""
    width, bins = values.shape[3], windows.shape[2]
    for i, detector, segment in np.ndindex(starts.shape):
        start = int(starts[i, detector, segment])
        for k in range(max(0, -start), min(width, bins - start)):
            windows[i, segment, start + k, detector] += scale[i] * values[i, detector, segment, k]
