"""Sum over the partitions of values into normal clusters, by sequential Monte Carlo.

With its mean and scale integrated out, a cluster S has a marginal likelihood m(S) that depends only
on its count, mean and sum of squares. Given its weights' prior, a mixture's evidence is

    Z = Σ_z p(z) Π_k m_k({y_i : z_i = k}).

Particles allocate one value after another, and the next particles are drawn from every way to
extend every one (MacEachern, Clyde and Liu 1999; Fearnhead 2004). They use a table of m, and the
ratio of m itself to that table then corrects the result.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from bayesevidence.budget import spend
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.weights import resample

N_COLUMNS = 96  # Of the table, by the log of a cluster's variance.
N_COUNTS = 32
CELL_WORK = 45  # Rough nanoseconds to extend one cluster of one particle.
NODE_WORK = 25
LOG_2PI = math.log(2 * math.pi)
GOLDEN = (math.sqrt(5) - 1) / 2


class Clusters(NamedTuple):
    """The count, mean and sum of squared deviations of each cluster."""

    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class ClusterPrior:
    """A normal prior on the mean, about a `centre`, at each node of a rule for the scale.

    A cluster of tied values has a density of at most that of a normal with the `least_variance`.
    """

    log_weights: np.ndarray
    variances: np.ndarray
    centre: float
    mean_variances: np.ndarray
    least_variance: float

    def spikes(self, clusters: Clusters) -> np.ndarray:
        """Marks the nodes, along a last axis, at which a cluster collapses onto tied values."""
        tied = (clusters.counts > 1) & (clusters.squares == 0)
        return tied[..., None] & (self.variances < self.least_variance)

    def log_masses(self, clusters: Clusters) -> np.ndarray:
        """Each node's part of m, along a last axis."""
        n, mean, squares = (each[..., None] for each in clusters)
        spend(n.size * self.variances.size * NODE_WORK)
        variances = np.where(self.spikes(clusters), self.least_variance, self.variances)
        of_mean = variances + n * self.mean_variances
        misfit = squares / variances + n * (mean - self.centre) ** 2 / of_mean
        volume = n * LOG_2PI + (n - 1) * np.log(variances) + np.log(of_mean)
        return self.log_weights - (misfit + volume) / 2

    def aliasing(self, clusters: Clusters) -> np.ndarray:
        """The rule's relative error for each: 2 exp(-2π² σ² / h²), for a peak of width σ."""
        masses = self.log_masses(clusters)
        peaks = masses[:, 1:-1].argmax(1)[:, None]
        curvatures = -np.take_along_axis(np.diff(masses, 2), peaks, 1)[:, 0]
        # The cap on a spike is a kink, which no finer rule would resolve.
        is_smooth = (curvatures > 0) & np.isfinite(curvatures) & ~self.spikes(clusters).any(1)
        return np.where(is_smooth, 2 * np.exp(-2 * math.pi**2 / curvatures), 0.0)


@dataclass(frozen=True)
class Partitions:
    """Values `y`, each component's prior, and beta priors on the sticks that make the weights.

    `kinds` gives each component's place among the distinct `priors`. The `sticks` have the two
    shapes, each by state of a hyperparameter and by component. Those states have `log_chances`.
    """

    y: np.ndarray
    priors: list[ClusterPrior]
    kinds: np.ndarray
    sticks: np.ndarray
    log_chances: np.ndarray

    @cached_property
    def _columns(self) -> np.ndarray:
        """The logs of the variances in the table. The first column is for a variance of zero."""
        distinct = np.unique(self.y)
        least = np.diff(distinct).min() ** 2 / self.y.size
        return np.linspace(math.log(least) - 3, 2 * math.log(np.ptp(distinct)), N_COLUMNS)

    @cached_property
    def _table(self) -> np.ndarray:
        """By prior, count and variance: the smooth part of log m, and its fall with the mean."""
        log_counts = np.log(np.arange(1, self.y.size + 1))
        table = np.zeros((len(self.priors), self.y.size, N_COLUMNS, 2))
        # Both are smooth in the log of the count, so they are computed at few.
        counts = np.unique(np.geomspace(1, self.y.size, N_COUNTS).round())[:, None]
        squares = (counts - 1) * np.append(0, np.exp(self._columns[1:]))
        for own, prior in zip(table, self.priors, strict=True):
            typical = math.sqrt(np.mean((self.y - prior.centre) ** 2))
            near, far = (
                log_sum_exp(
                    prior.log_masses(Clusters(*np.broadcast_arrays(counts, x, squares))), -1
                )
                for x in (prior.centre, prior.centre + typical)
            )
            smooth = near + (counts - 1) * (self._columns + LOG_2PI + 1) / 2
            known = np.stack([smooth, (near - far) / typical**2], -1)
            own[:] = scipy.interpolate.make_interp_spline(np.log(counts[:, 0]), known, 1)(
                log_counts
            )
        return table

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        """The values, so that those so far always resemble the whole."""
        places = (rng.random() + GOLDEN * np.arange(self.y.size)) % 1
        return np.sort(self.y)[np.argsort(np.argsort(places))]

    def run(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, Clusters, np.ndarray]:
        """n particles: their log weights apart from Π m, their clusters, and their states."""
        from bayesevidence.numerics.allocation_loop import allocate

        spend(self.y.size * n * self.kinds.size * CELL_WORK)
        first, second = self._columns[:2]
        log_evidence, held, states = allocate(
            self._shuffled(rng),
            self.kinds,
            np.array([each.centre for each in self.priors]),
            self._table,
            np.array([math.exp(first), first, second - first]),
            np.ascontiguousarray(self.sticks),
            resample(self.log_chances, n, rng),
            rng,
        )
        counts, means, squares, tabulated = np.moveaxis(held, -1, 0)
        return log_evidence - tabulated.sum(1), Clusters(counts, means, squares), states
