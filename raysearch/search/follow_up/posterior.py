"""The posterior of a source's parameters, from an ensemble of Markov chains that all step at once.

Priors are flat in h0, cos ι, ψ, φ0, the spin and the orbit, and isotropic on the sky.
"""

import enum
import math
from dataclasses import dataclass

import numpy as np

from raysearch.cw import fitting, fstatistic, source
from raysearch.cw.fitting import Ranges
from raysearch.cw.fstatistic import Demodulated
from raysearch.cw.observation import Observation
from raysearch.cw.source import Params
from raysearch.search.follow_up.chart import Chart
from raysearch.search.follow_up.likelihood import Likelihood

CHAINS = 512
SNAPSHOTS = 6  # of all chains; the ends of a 90 % interval are then good to a twentieth of a standard deviation
TRIAL_STEPS = 4  # in which each kind of move is tried as often, and the chains leave their start
MOST_STEPS = 128  # between snapshots
FORGOTTEN = 0.2  # the correlation below which the chains have forgotten a snapshot; by chance it is 0.04
TAIL_FREEDOM = 8  # of the Student's t that proposes independent places, so that its tails cover the posterior's
LEAST_SHARE = 0.03  # of each kind of move, so that a mode that few chains reached at first is still visited
# From the circular polarisations to the amplitudes on the antenna patterns; see `source.amplitude_parameters`.
_FROM_CIRCULAR = np.array([[1, 1], [-1j, 1j]]) / 2


class Move(enum.IntEnum):
    INDEPENDENT = 0  # to a draw with the mean and covariance of the other chains; best where the peak is Gaussian
    DIFFERENTIAL = 1  # by the difference of two other chains (ter Braak 2006, Stat. Comput. 16, 239)
    MIRROR = 2  # across the ecliptic


@dataclass(frozen=True)
class Posterior:
    samples: Params  # of every parameter. Angles are unwrapped round their peaks, so they may pass their usual ends
    places: np.ndarray  # [sample, free] in `chart`
    chart: Chart
    converged: bool

    @property
    def estimated(self) -> list[str]:
        """The parameters that are not fixed."""
        return [*self.chart.free, *source.AMPLITUDE]


def sample(best: Demodulated, observation: Observation, ranges: Ranges, rng: np.random.Generator) -> Posterior:
    """The posterior round the maximum of 2F that `best` is demodulated for."""
    likelihood = Likelihood(best, observation, fitting.free_parameters(ranges), merged=True)
    chains = Chains(chart := Chart(likelihood, ranges), _first_places(best, chart, rng), rng)
    chains.choose_moves()
    chains.forget()  # their start
    snapshots, converged = [], True
    for _ in range(SNAPSHOTS):
        converged &= chains.forget()
        snapshots.append((chains.places.copy(), chains.circular.copy()))
    places, circular = map(np.concatenate, zip(*snapshots, strict=True))
    params = chart.params(places)
    amplitudes = circular @ _FROM_CIRCULAR.T * fstatistic.phasor(-likelihood.constant_phase(params))[:, None]
    samples = _unwrapped(params | source.amplitude_parameters(amplitudes))
    return Posterior(samples, places, chart, converged)


def fisher_root(best: Demodulated, free: list[str]) -> np.ndarray:
    """[parameter, any], whose product with its transpose is the Fisher matrix with the amplitudes left free."""
    slopes = {key: slope[0] for key, slope in source.slopes(best.sampled, best.params).items()}
    return math.sqrt(2) * fitting.triangular(fitting.linearised(best, slopes, free)[0].T).T


def covariance_root(precision_root: np.ndarray) -> np.ndarray:
    """[any, parameter]; times standard normal rows, draws whose precision matrix has the root [parameter, any]."""
    scale = np.maximum(np.linalg.norm(precision_root, axis=1), 1e-150)
    vectors, values, _ = np.linalg.svd(precision_root / scale[:, None], full_matrices=False)
    return (vectors / np.maximum(values, 1e-14)).T / scale


class Chains:
    """Each chain has a place in the chart, and the amplitudes of the two circular polarisations."""

    def __init__(self, chart: Chart, places: np.ndarray, rng: np.random.Generator) -> None:
        self.chart, self.places, self.rng = chart, places, rng
        self.sums, self.antenna = self._evaluate(places)
        self.circular = np.matvec(fstatistic.inverse(self.antenna), self.sums)
        self._shares, self._travelled = np.full(len(Move), 1 / len(Move)), np.zeros(len(Move))

    def choose_moves(self) -> None:
        """Try the kinds of move, and from then on use each in proportion to the squared distance that it gained."""
        for _ in range(TRIAL_STEPS):
            self._step()
        shares = np.maximum(self._travelled / max(self._travelled.sum(), 1e-30), LEAST_SHARE)
        self._shares = shares / shares.sum()

    def forget(self) -> bool:
        """Step until the chains' values no longer correlate with the present ones. False if that takes too long."""
        before = self._values()
        for _ in range(MOST_STEPS):
            self._step()
            if np.mean(before * self._values(), 0).max() < FORGOTTEN:
                return True
        return False

    def _step(self) -> None:
        if self.chart.free:
            self._move_places(slice(0, None, 2), slice(1, None, 2))
            self._move_places(slice(1, None, 2), slice(0, None, 2))
        for polarisation in (0, 1, 0, 1):
            self._move_amplitude(polarisation)

    def _values(self) -> np.ndarray:
        values = np.column_stack([self.places, np.abs(self.circular)])
        return (values - values.mean(0)) / values.std(0)

    def _evaluate(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fa, Fb and their covariance, for the circular polarisations."""
        sums, antenna = self.chart.likelihood.sums(self.chart.params(places))
        return sums[:, 0] @ _FROM_CIRCULAR.conj(), _FROM_CIRCULAR.conj().T @ antenna[:, 0] @ _FROM_CIRCULAR

    def _move_places(self, moving: slice, guiding: slice) -> None:
        """A Metropolis-Hastings step of half the chains, with proposals that the other half shapes."""
        moves = self.rng.choice(len(Move), CHAINS // 2, p=self._shares)
        places, log_ratio = self._propose(self.places[moving], self.places[guiding], moves)
        allowed = self.chart.allowed(places)
        sums, antenna = self._evaluate(np.where(allowed[:, None], places, self.places[moving]))
        # The signal's phase turns as that of the sums does. The prior ignores it, and the way back undoes it.
        circular = self.circular[moving] * np.exp(1j * np.angle(np.vecdot(self.sums[moving], sums)))[:, None]
        log_ratio += _log_likelihood(circular, sums, antenna)
        log_ratio -= _log_likelihood(self.circular[moving], self.sums[moving], self.antenna[moving])
        taken = allowed & (-self.rng.exponential(size=len(places)) < log_ratio)
        distance = np.sum(((places - self.places[moving]) / self.places[guiding].std(0)) ** 2, 1)
        self._travelled += np.bincount(moves[taken], distance[taken], len(Move))
        for held, new in ((self.places, places), (self.circular, circular), (self.sums, sums), (self.antenna, antenna)):
            held[moving][taken] = new[taken]

    def _propose(self, places: np.ndarray, guides: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New places, and the logarithm of Hastings's ratio."""
        rng, (count, free) = self.rng, places.shape
        mean, root = guides.mean(0), fitting.triangular(guides - guides.mean(0)) / math.sqrt(len(guides))
        drawn = rng.normal(size=places.shape) / np.sqrt(rng.chisquare(TAIL_FREEDOM, (count, 1)) / TAIL_FREEDOM)

        def log_density(whitened: np.ndarray) -> np.ndarray:
            return -(TAIL_FREEDOM + free) / 2 * np.log1p(np.sum(whitened**2, 1) / TAIL_FREEDOM)

        independent = log_density((places - mean) @ np.linalg.inv(root)) - log_density(drawn)
        # Steps of many sizes, so that a thin arc is followed too.
        sizes = 2.38 / math.sqrt(2 * free) * 2.0 ** rng.uniform(-3, 0.5, (count, 1))
        differential = places + sizes * (rng.permutation(guides) - rng.permutation(guides))
        proposed = np.choose(moves[:, None], [mean + drawn @ root, differential, self.chart.mirrored(places)])
        return proposed, np.where(moves == Move.INDEPENDENT, independent, 0)

    def _move_amplitude(self, own: int) -> None:
        """Given all else, one amplitude z is Gaussian times the prior, |z|^-3/2 (Whelan et al. 2014, CQG 31, 065002).

        Half the proposals come from the Gaussian, and half from the prior's peak at zero.
        """
        rng, other = self.rng, 1 - own
        precision = self.antenna[:, own, own].real
        mean = (self.sums[:, own] - self.antenna[:, own, other] * self.circular[:, other]) / precision
        mean, present = mean * np.sqrt(precision), self.circular[:, own] * np.sqrt(precision)  # in units of the noise
        near_zero = rng.random(CHAINS) ** 2 * np.exp(1j * math.tau * rng.random(CHAINS))
        gaussian = mean + rng.normal(0, 0.5**0.5, 2 * CHAINS).view(complex)
        proposed = np.where(rng.random(CHAINS) < 0.5, gaussian, near_zero)

        def log_weight(z: np.ndarray) -> np.ndarray:
            likelihood, prior = -(np.abs(z - mean) ** 2), -1.5 * np.log(np.abs(z))
            from_prior = np.where(np.abs(z) <= 1, prior - math.log(4), -np.inf)  # both proposals have a factor 1 / π
            return likelihood + prior - np.logaddexp(likelihood, from_prior)

        taken = -rng.exponential(size=CHAINS) < log_weight(proposed) - log_weight(present)
        self.circular[taken, own] = (proposed / np.sqrt(precision))[taken]


def _log_likelihood(amplitudes: np.ndarray, sums: np.ndarray, antenna: np.ndarray) -> np.ndarray:
    return np.vecdot(amplitudes, 2 * sums - np.matvec(antenna, amplitudes)).real


def _first_places(best: Demodulated, chart: Chart, rng: np.random.Generator) -> np.ndarray:
    """[chain, free] from the Fisher matrix, each drawn back towards the centre until it lies on the peak."""
    free = chart.free
    if not free:
        return np.zeros((CHAINS, 0))
    # The ranges and the sphere stand in where the data say nothing.
    widths = [1.0 if key in source.SKY else np.ptp(chart.ranges[key]) / math.sqrt(12) for key in free]
    root = fisher_root(best, free)
    if "alpha" in free:
        root[free.index("alpha")] /= math.cos(best.params["delta"])
    root = np.column_stack([root, np.diag(1 / np.array(widths))])
    places = rng.normal(size=(CHAINS, len(free))) @ covariance_root(root)
    if sheared := [free.index(key) for key in chart.sheared]:
        places[:, sheared] = rng.normal(size=(CHAINS, len(sheared))) @ covariance_root(root[sheared])
    lowest = best.two_f() * 0.99 - 4 * len(free) - 10  # far below what a chain on the peak ever has
    astray = np.arange(CHAINS)
    for _ in range(60):
        allowed = chart.allowed(places[astray])
        astray = astray[~allowed | (chart.likelihood.two_f(chart.params(places[astray])) < lowest)]
        if not len(astray):
            break
        # Other signs too, since the centre may lie on the edge of a range.
        places[astray] *= 0.7 * rng.choice([-1, 1], (len(astray), len(free)))
    return places


def _unwrapped(samples: Params) -> Params:
    def turns(angles: np.ndarray, period: float, lowest: float) -> np.ndarray:
        """How many periods each angle lies from the circular mean, which is within a period above `lowest`."""
        mean = np.angle(np.exp(1j * math.tau * angles / period).mean()) / math.tau * period
        return np.rint((angles - lowest - (mean - lowest) % period) / period)

    quarters = turns(samples["psi"], math.pi / 2, -math.pi / 4)  # a quarter turn of psi is a half turn of phi0
    samples = samples | {"psi": samples["psi"] - quarters * math.pi / 2, "phi0": samples["phi0"] + quarters * math.pi}
    return samples | {key: samples[key] - math.tau * turns(samples[key], math.tau, 0) for key in ("alpha", "phi0")}
