"""Move an importance sample by Metropolis steps, to find mass that its proposal never reaches.

The steps leave the posterior as it is. So the share of points that end with a larger weight than
any draw had is a share of the mass that the estimate lacks. Long steps along single axes find
shelves, such as the mean of a mixture's component roaming its prior as its weight goes to zero.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.numerics.rqmc import LogDensity, Proposal
from bayesevidence.numerics.sample import WeightedSample

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

EVEN = 0.7  # Where this share of the draws is effective, no shelf begins.
N_POINTS = (300, 1500)  # The fewest and the most.
SECONDS = 0.06
SHARE_OF_DRAWS = 0.4  # The steps may take this share of the sample's evaluations, if that is more.
N_SWEEPS = 2
LOG_LENGTHS = (-1.0, 2.5)  # Of a step, in the sample's standard deviations.
FEWEST_FOUND = 3
MARGIN = 3  # How far below the target the share that is found must be.
N_SPREAD = 256  # Copies of those points, which are moved again to show their region's shape.
BOOST = 3  # Their share only counts what lies within a few steps of the sample.


def moved(
    log_density: LogDensity, points: np.ndarray, widths: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The points after some sweeps over the axes, and their log densities."""
    n = len(points)
    values = log_density(points)
    for axis in np.tile(rng.permutation(widths.size), N_SWEEPS):
        trials = points.copy()
        trials[:, axis] += widths[axis] * rng.normal(0, np.exp(rng.uniform(*LOG_LENGTHS, n)))
        reached = log_density(trials)
        accepted = reached > values - rng.standard_exponential(n)
        points = np.where(accepted[:, None], trials, points)
        values = np.where(accepted, reached, values)
    return points, values


@np.errstate(all="ignore")
def unreached(job: "Job", proposal: Proposal, sample: WeightedSample) -> WeightedSample | None:
    """Points that stand for any missing mass, with weights that are shares of the whole."""
    integrand = job.integrand
    n_steps = max(job.affordable(SECONDS), SHARE_OF_DRAWS * len(sample))
    n = min(int(n_steps / (N_SWEEPS * integrand.dim + 1)), N_POINTS[1])
    if integrand.is_log_concave or sample.efficiency > EVEN or n < N_POINTS[0]:
        return None
    points = sample.resampled(n, job.rng)
    widths = points.std(0)
    points, values = moved(integrand, points, widths, job.rng)
    found = points[values - proposal.log_density(points) > sample.log_weights.max()]
    share = len(found) / n
    if len(found) < FEWEST_FOUND or share < job.target_error / MARGIN:
        return None
    points, values = moved(integrand, np.resize(found, (N_SPREAD, integrand.dim)), widths, job.rng)
    log_weight = math.log(BOOST * share / N_SPREAD)
    return WeightedSample(points, np.full(N_SPREAD, log_weight), log_densities=values)
