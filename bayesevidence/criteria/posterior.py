"""Weighted points to average over, as precise as is cheap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.backends import quadrature
from bayesevidence.backends.draws import posterior_draws
from bayesevidence.backends.job import Job, UnsuitableError
from bayesevidence.backends.weights import effective_size, normalised
from bayesevidence.criteria.propriety import require_proper
from bayesevidence.structure.integrand import log_sum

GRID_UP_TO = 2  # Dimensions.
MAX_DRAWS = 1_000_000
CHUNK = 2**20  # Numbers held at once for each array of points by observations.


@dataclass(frozen=True)
class Posterior:
    """Whole points with normalised log weights. Nodes `on_grid` carry no Monte Carlo error."""

    points: np.ndarray
    log_weights: np.ndarray
    on_grid: bool = False
    warnings: tuple[str, ...] = ()

    def mean(self, values: np.ndarray) -> np.ndarray:
        return np.tensordot(normalised(self.log_weights), values, 1)

    def chunks(self, width: int) -> Iterator[slice]:
        """Runs of points, for work that takes `width` numbers for each."""
        step = max(1, CHUNK // max(width, 1))
        return (slice(start, start + step) for start in range(0, len(self.points), step))


def weighted(
    points: np.ndarray, log_weights: np.ndarray, on_grid: bool, warnings: tuple[str, ...] = ()
) -> Posterior:
    log_weights = log_weights - log_sum(log_weights)
    kept = log_weights > -40
    return Posterior(points[kept], log_weights[kept], on_grid, warnings)


def on_grid(job: Job) -> Posterior | None:
    """Quadrature nodes over the job's integrand, if it has few enough dimensions."""
    integrand = job.integrand
    if not integrand.dim:
        return Posterior(integrand.embed(np.zeros((1, 0))), np.zeros(1), True)
    if integrand.dim > GRID_UP_TO or integrand.discrete.any():
        return None
    try:
        result = quadrature.estimate(job)
    except quadrature.DivergentError:
        raise
    except UnsuitableError:
        return None
    if result.mcse > 1e-3:
        return None
    return weighted(integrand.embed(result.points), result.log_weights, True, result.warnings)


def posterior(job: Job, draws: int) -> Posterior:
    """A grid where that suits, and otherwise about this many effective draws."""
    require_proper(job)
    if grid := on_grid(replace(job, marginalize=False)):
        return grid
    drawn = posterior_draws(job, draws)
    order, doubts = job.rng.permutation(len(drawn.points)), drawn.warnings
    if (size := effective_size(drawn.log_weights)) < min(100, draws / 10):
        doubts += (f"The posterior rests on {size:.0f} effective draws. Raise `draws`.",)
    return weighted(drawn.points[order], drawn.log_weights[order], False, doubts)
