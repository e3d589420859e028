"""The inner loops of filtering: a product in the frequency domain, an inverse FFT, and a search of the output."""

import functools

import numba
import numpy as np
import pyfftw

_kernel = numba.njit(cache=True, fastmath=True, nogil=True, error_model="numpy")
NOTHING = np.float32(-1e30)  # the log odds where nothing has been tried


def correlate(spectra: np.ndarray, filters: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The complex SNR [n, filter, time] of `spectra` [n, bins]; the next call overwrites it.

    `filters` [filter, width] are bands that start at the bins `first` [filter]. Each output has as many times as its
    band has bins, and lacks the carrier, which no magnitude needs.
    """
    plan = _inverse_fft((len(spectra), *filters.shape))
    _multiply(spectra, filters, first, plan.input_array)
    plan.execute()
    return plan.output_array


@functools.lru_cache(maxsize=256)
def _inverse_fft(shape: tuple[int, ...]) -> pyfftw.FFTW:
    """FFTW is 2.5 times faster than SciPy here. An estimated plan is the same on every run, and so are the results."""
    size = int(np.prod(shape))
    arrays = (each[:size].reshape(shape) for each in _workspace(max(2**17, 1 << (size - 1).bit_length())))
    return pyfftw.FFTW(*arrays, direction="FFTW_BACKWARD", flags=["FFTW_ESTIMATE", "FFTW_DESTROY_INPUT"])


@functools.cache
def _workspace(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Plans share their arrays, which then stay in the CPU's cache."""
    return pyfftw.empty_aligned(size, np.complex64), pyfftw.empty_aligned(size, np.complex64)


@_kernel
def _multiply(spectra: np.ndarray, filters: np.ndarray, first: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(spectra)):
        for index in range(len(filters)):
            band, weights, product = spectra[row, first[index] :], filters[index], out[row, index]
            for k in range(len(weights)):
                product[k] = band[k] * weights[k].conjugate()


@_kernel
def _running_energy(output: np.ndarray, total: np.ndarray) -> None:
    """total[i] is the energy of the samples before i."""
    energy = 0.0
    for i in range(len(output)):
        energy += output[i].real ** 2 + output[i].imag ** 2
        total[i + 1] = energy


@_kernel
def raise_cells(
    outputs: np.ndarray, lengths: np.ndarray, gain: np.ndarray, bias: np.ndarray, cells: np.ndarray
) -> None:
    """Raise a block's `cells` to the best log odds, gain x energy + bias, of any filter, length and time in them.

    `outputs` are [filter, time]. The energy is summed over `lengths` samples; `gain` and `bias` are [filter, length].
    """
    times = outputs.shape[1]
    best, total = np.full(times, NOTHING), np.zeros(times + 1)
    for index in range(len(outputs)):
        output = outputs[index]
        if lengths[0] == 1:
            scale, offset = gain[index, 0], bias[index, 0]
            for i in range(times):
                best[i] = max(best[i], scale * (output[i].real ** 2 + output[i].imag ** 2) + offset)
            continue
        _running_energy(output, total)
        for column, length in enumerate(lengths):
            scale, offset, centred, ahead = (
                gain[index, column],
                bias[index, column],
                best[length // 2 :],
                total[length:],
            )
            for i in range(times - length):
                centred[i] = max(centred[i], scale * np.float32(ahead[i] - total[i]) + offset)
    by_cell = best.reshape(len(cells), -1)
    for cell in range(len(cells)):
        for value in by_cell[cell]:
            cells[cell] = max(cells[cell], value)


@_kernel
def best_trials(
    outputs: np.ndarray, lengths: np.ndarray, gain: np.ndarray, bias: np.ndarray, low: int, high: int, out: np.ndarray
) -> None:
    """For snippets' `outputs` [n, filter, time], the best trial centred from sample `low` to before `high`.

    A row of `out` [n, 4] gets its log odds, filter, index of the length, and time in samples.
    """
    times = outputs.shape[2]
    total = np.zeros(times + 1)
    for row in range(len(outputs)):
        best = (np.float64(NOTHING), 0, 0, 0.0)
        for index in range(outputs.shape[1]):
            output = outputs[row, index]
            if lengths[0] == 1:
                peak, time = _peak(output, low, high, (best[0] - bias[index, 0]) / gain[index, 0])
                if gain[index, 0] * peak + bias[index, 0] > best[0]:
                    best = (gain[index, 0] * peak + bias[index, 0], index, 0, time)
                continue
            _running_energy(output, total)
            for column, length in enumerate(lengths):
                for start in range(max(0, low - length // 2), min(high - length // 2, times - length + 1)):
                    log_odds = gain[index, column] * (total[start + length] - total[start]) + bias[index, column]
                    if log_odds > best[0]:
                        best = (log_odds, index, column, start + (length - 1) / 2)
        out[row, 0], out[row, 1], out[row, 2], out[row, 3] = best


@_kernel
def _peak(output: np.ndarray, low: int, high: int, to_beat: float) -> tuple[float, float]:
    """The highest energy and its time, between samples: a Gaussian through three of them. Zero if it is hopeless."""
    top, place = np.float32(0), low
    for i in range(low, high):
        energy = output[i].real ** 2 + output[i].imag ** 2
        if energy > top:
            top, place = energy, i
    if top * 1.6 <= max(to_beat, 1e-6):  # more is never lost between samples
        return 0.0, float(low)
    before = np.log((output[place - 1].real ** 2 + output[place - 1].imag ** 2) / top + 0.02)
    after = np.log((output[place + 1].real ** 2 + output[place + 1].imag ** 2) / top + 0.02)
    if max(before, after) > 0.02 or before + after > -1e-3:  # a slope at the end of the range
        return float(top), float(place)
    step = (before - after) / (2 * (before + after))
    return float(top * min(1.6, np.exp((after - before) * step / 4))), place + step


@_kernel
def loud_samples(outputs: np.ndarray, low: int, high: int, threshold: float) -> np.ndarray:
    """Where the energy exceeds `threshold` in samples `low` to `high` of `outputs` [block, time], laid end to end."""
    found = []
    for block in range(len(outputs)):
        for start in range(low, high, 64):  # 64 divides every block's length, and loud samples are rare
            part, loud = outputs[block, start : start + 64], 0
            for i in range(len(part)):
                loud += part[i].real ** 2 + part[i].imag ** 2 > np.float32(threshold)
            for i in range(len(part) if loud else 0):
                if part[i].real ** 2 + part[i].imag ** 2 > np.float32(threshold):
                    found.append(block * (high - low) + start - low + i)
    return np.array(found, np.int64)
