"""Importance sampling on randomised quasi-Monte Carlo points.

The integral of f is the mean of f(x) / q(x) over draws x from a proposal q. The draws are made from
a scrambled Sobol sequence. Independent randomisations of it, the *replicates*, are each unbiased,
and their spread gives the standard error (L'Ecuyer and Lemieux 2002).
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np
import scipy

from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import log_mean

BITS = 30
N_REPLICATES = 16
# Stopping when the spread of 16 replicates looks small biases it low. Held by tests/calibration.
STOPPING_INFLATION = 1.25
MAX_STEP = 512  # Antithetic pairs for each replicate that are evaluated at once.
MAX_STORED = 2**25  # Numbers kept. Later draws count towards the estimate, and are then dropped.
COLLINEAR = 1e-10  # Control variates with less than this share of the variance are left out.
LogDensity = Callable[[np.ndarray], np.ndarray]


class Proposal(Protocol):
    """A mixture that can be drawn from. `proposals.Mixture` describes each member."""

    @property
    def dim(self) -> int: ...

    @property
    def shares(self) -> np.ndarray: ...

    @property
    def work(self) -> float: ...

    def transform(self, uniform: np.ndarray) -> np.ndarray: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...

    def control_variates(self, points: np.ndarray) -> np.ndarray: ...


class Sobol:
    """Independent randomisations of one scrambled Sobol sequence."""

    def __init__(self, dim: int, n_replicates: int, rng: np.random.Generator) -> None:
        self._engine = scipy.stats.qmc.Sobol(dim, bits=BITS, rng=rng)
        self._masks = rng.integers(2**BITS, size=(n_replicates, 1, dim))

    def next(self, n: int) -> np.ndarray:
        """The next n points of each replicate, (replicate, n, dim), strictly inside the cube."""
        return (((self._engine.random(n) * 2**BITS).astype(int) ^ self._masks) + 0.5) / 2**BITS


def weighed(log_density: LogDensity, proposal: Proposal, uniform: np.ndarray) -> WeightedSample:
    """The importance draws that these uniform numbers give."""
    points = proposal.transform(uniform.reshape(-1, uniform.shape[-1]))
    values = log_density(points)
    return WeightedSample(points, values - proposal.log_density(points), log_densities=values)


def importance_sample(
    log_density: LogDensity,
    proposal: Proposal,
    n: int,
    rng: np.random.Generator,
    n_replicates: int = 1,
) -> WeightedSample:
    """n draws for each replicate, one replicate after another."""
    return weighed(log_density, proposal, Sobol(proposal.dim + 2, n_replicates, rng).next(n))


class ImportanceSampler:
    """An estimate of a log integral that can be continued.

    Draws come in antithetic pairs, which cancels the integrand's skew, and the weights are
    regressed on the proposal's control variates (Owen and Zhou 2000).
    """

    def __init__(
        self, log_density: LogDensity, proposal: Proposal, rng: np.random.Generator
    ) -> None:
        self.log_density = log_density
        self.proposal = proposal
        self.n_pairs = 0
        self._sobol = Sobol(proposal.dim + 2, N_REPLICATES, rng)
        self._kept: list[WeightedSample] = []
        self._log_unit = -np.inf
        # Row 0 is the weight, in units of the largest so far. The others are the control variates.
        size = 1 + len(proposal.control_variates(np.zeros((1, proposal.dim))))
        self._sums = np.zeros((size, N_REPLICATES))
        self._products = np.zeros((size, size))

    def __len__(self) -> int:
        return 2 * N_REPLICATES * self.n_pairs

    @property
    def sample(self) -> WeightedSample:
        return WeightedSample.joined(self._kept)

    def extend(self, n_pairs: int) -> None:
        """Add so many pairs of draws to each replicate. The first batch must be a power of two."""
        for done in range(0, n_pairs, MAX_STEP):
            step = min(n_pairs - done, MAX_STEP)
            uniform = self._sobol.next(step)
            reflected = np.concatenate([uniform[..., :2], 1 - uniform[..., 2:]], axis=-1)
            self._add(weighed(self.log_density, self.proposal, np.stack([uniform, reflected], 2)))
            self.n_pairs += step

    def _add(self, drawn: WeightedSample) -> None:
        log_unit = max(self._log_unit, drawn.log_weights.max(), -1e300)
        # A batch with the heaviest draw so far is kept, since the diagnostics must see that draw.
        has_room = len(self) * (self.proposal.dim + 2) < MAX_STORED
        if has_room or log_unit > self._log_unit:
            self._kept.append(drawn)
        for row in (self._sums[0], self._products[0], self._products[:, 0]):
            row *= math.exp(self._log_unit - log_unit)
        self._log_unit = log_unit
        weights = np.exp(drawn.log_weights - log_unit)
        columns = np.vstack([weights, self.proposal.control_variates(drawn.points)])
        pairs = (columns[:, ::2] + columns[:, 1::2]) / 2
        self._sums += pairs.reshape(len(pairs), N_REPLICATES, -1).sum(-1)
        self._products += pairs @ pairs.T

    def log_integral(self) -> tuple[float, float]:
        """The estimate so far, and its standard error."""
        means = self._sums / self.n_pairs
        n = self.n_pairs * N_REPLICATES
        covariance = self._products / n - np.outer(means.mean(1), means.mean(1))
        coefficients = np.linalg.lstsq(covariance[1:, 1:], covariance[1:, 0], COLLINEAR)[0]
        adjusted = means[0] - coefficients @ means[1:]
        with np.errstate(divide="ignore"):
            mean, mcse = log_mean(np.log(adjusted if (adjusted > means[0] / 2).all() else means[0]))
        # Fitting k coefficients to n pairs adds k / n to the variance, and hides as much again.
        regression_inflation = math.sqrt(1 + 2 * len(means) / n)
        return self._log_unit + mean, STOPPING_INFLATION * regression_inflation * mcse
