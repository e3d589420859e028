"""Results of McGinn et al. 2021 (arXiv:2103.01641), read from the curves of their Fig. 12."""

from typing import NamedTuple

FALSE_ALARM = 1e-3
SNR = (4, 5, 6, 7, 8, 9, 10, 12, 14, 16)


class PublishedCurve(NamedTuple):
    p_det: tuple[float, ...]  # at each `SNR`
    snr50: float
    snr90: float


# By (training set, test set).
CURVES = {
    ("vertex", "vertex"): PublishedCurve(
        (0.023, 0.07, 0.18, 0.377, 0.591, 0.788, 0.892, 0.972, 0.992, 0.995), 7.6, 10.1
    ),
    ("simplex", "vertex"): PublishedCurve(
        (0.026, 0.074, 0.188, 0.367, 0.559, 0.735, 0.845, 0.959, 0.992, 0.999), 7.7, 10.7
    ),
    ("uniform", "vertex"): PublishedCurve(
        (0.025, 0.076, 0.196, 0.393, 0.605, 0.784, 0.885, 0.975, 0.997, 1.0), 7.5, 10.2
    ),
    ("vertex", "simplex"): PublishedCurve(
        (0.022, 0.067, 0.189, 0.395, 0.611, 0.771, 0.874, 0.927, 0.949, 0.957), 7.5, 10.6
    ),
    ("simplex", "simplex"): PublishedCurve(
        (0.031, 0.1, 0.245, 0.463, 0.672, 0.81, 0.908, 0.971, 0.994, 0.998), 7.2, 9.9
    ),
    ("uniform", "simplex"): PublishedCurve(
        (0.029, 0.094, 0.238, 0.464, 0.682, 0.827, 0.924, 0.984, 0.998, 1.0), 7.2, 9.6
    ),
    ("vertex", "uniform"): PublishedCurve(
        (0.019, 0.069, 0.192, 0.387, 0.604, 0.767, 0.857, 0.916, 0.936, 0.945), 7.5, 11.1
    ),
    ("simplex", "uniform"): PublishedCurve(
        (0.025, 0.092, 0.228, 0.437, 0.643, 0.792, 0.884, 0.967, 0.992, 0.998), 7.3, 10.3
    ),
    ("uniform", "uniform"): PublishedCurve(
        (0.025, 0.089, 0.232, 0.447, 0.665, 0.828, 0.914, 0.983, 0.998, 0.999), 7.2, 9.7
    ),
}
