"""Markov chains: running the No-U-Turn sampler (NUTS) within the budget, and checking any fit."""

from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.budget import SECOND, current_budget, spend
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph.expr import in_order
from bayesevidence.graph.program import work
from bayesevidence.target import Target
from bayesevidence.wording import listed

if TYPE_CHECKING:
    from bayesevidence.planner.job import Chains, Job

N_TUNE = 1000  # For each chain.
N_CHAINS = 4
MAX_DRAWS = 16_000
MAX_STORED = 2**26  # Numbers in one run of NUTS, warm-up included. It holds several copies.
COMPILING = 3 * SECOND
NUTS_DEPTHS = range(4, 11)  # A tree of depth k takes up to 2^k leapfrog steps.
LEAPFROG_WORK = 3000  # Rough nanoseconds for one, besides the gradient.
# Beside discrete variables, PyMC takes each leapfrog step and updates each such value in Python.
PYTHON_LEAPFROG_WORK = 100_000
UPDATE_WORK = 20_000
COMPILED_GRADIENT = 1.5  # A gradient's cost, in evaluations of the terms.
STEPS_IN_ONE_DIMENSION = 8
LARGEST_SHARE = (
    0.8  # Of the budget, for a run whose trees all reach the cap. Its draws need the rest.
)
MAX_WATCHED = 200  # Coordinates whose R-hat is computed.
MAX_R_HAT = 1.05
R_HAT_NOISE = 3  # Over the chains' length, this is how far chance alone may raise R-hat.
MAX_DIVERGENT = 0.01  # As a share of the draws.


def work_as_written(target: Target) -> float:
    """PyMC computes every term in full, with no sufficient statistics and no merged rows."""
    terms = [each.log_prior for each in target.variables] + list(target.penalties.values())
    terms += [each.log_likelihood for each in target.observations]
    return sum(work(node) for node in in_order(terms) if node.args)


def leapfrog_work(target: Target, n_draws: int) -> float:
    """The cost of one leapfrog step for every draw of a run."""
    overhead = PYTHON_LEAPFROG_WORK if target.discrete.any() else LEAPFROG_WORK
    return N_CHAINS * (N_TUNE + n_draws) * (COMPILED_GRADIENT * work_as_written(target) + overhead)


def sweeps_work(target: Target, n_draws: int) -> float:
    """In every draw, PyMC evaluates the whole density for each discrete value in turn."""
    n_updates = N_CHAINS * (N_TUNE + n_draws) * np.count_nonzero(target.discrete)
    return n_updates * (work_as_written(target) + UPDATE_WORK)


def typical_steps(target: Target) -> float:
    """A typical tree grows as the fourth root of the dimension (Beskos et al. 2013)."""
    return STEPS_IN_ONE_DIMENSION * target.dim**0.25


def nuts_work(job: "Job", n_draws: int) -> float:
    trees = leapfrog_work(job.target, n_draws) * typical_steps(job.target)
    return COMPILING + trees + sweeps_work(job.target, n_draws)


def pay_for_long_trees(target: Target, n_draws: int, mean_steps: float) -> None:
    """Debit what a finished run took beyond its forecast, so that the next one has less room."""
    with current_budget().suspended():
        spend(leapfrog_work(target, n_draws) * max(mean_steps - typical_steps(target), 0))


def most_draws(job: "Job") -> int:
    """For each chain, within the limit on memory."""
    fitting = MAX_STORED * max(job.effort, 1) / (N_CHAINS * job.target.dim) - N_TUNE
    return int(min(fitting, MAX_DRAWS * max(job.effort, 1)))


def run_nuts(job: "Job", n_draws: int) -> "Chains":
    """NUTS cannot be stopped on its way, so it is paid for first, and its trees are capped."""
    if job.sample is None:
        raise UnsuitableError("Bridge sampling needs posterior draws.")
    if n_draws > most_draws(job):
        raise UnsuitableError(
            f"NUTS draws of {job.target.dim:,} parameters would not fit in memory. Raise `effort`, "
            "or pass a fit as `idata`."
        )
    affordable = LARGEST_SHARE * current_budget(job.effort).remaining
    affordable -= sweeps_work(job.target, n_draws)
    longest = affordable / leapfrog_work(job.target, n_draws)
    spend(nuts_work(job, n_draws))
    job.report(f"Running NUTS for {n_draws:,} draws")
    depth = max(each for each in NUTS_DEPTHS if 2**each < longest or each == NUTS_DEPTHS[0])
    return job.sample(n_draws, depth, job.rng)


def convergence(job: "Job", chains: "Chains") -> tuple[dict[str, float], dict[str, str]]:
    """R-hat and divergences, and what is wrong with them."""
    from arviz_stats.base import array_stats

    coordinates = job.integrand.coordinates[~job.integrand.discrete]
    draws = chains.points[..., coordinates]
    if len(draws) == 1:
        draws = draws[:, : draws.shape[1] // 2 * 2].reshape(2, -1, coordinates.size)
    watched = np.arange(0, coordinates.size, 1 + coordinates.size // MAX_WATCHED)
    with np.errstate(all="ignore"):
        r_hats = np.nan_to_num(
            array_stats.rhat(draws[..., watched], chain_axis=0, draw_axis=1), nan=np.inf
        )
    problems = {}
    limit = MAX_R_HAT + R_HAT_NOISE / draws.shape[1]
    if (r_hats > limit).any():
        names = listed(job.target.names(coordinates[watched[r_hats > limit]]))
        problems["unconverged"] = (
            f"The chains have not converged in {names} (R-hat {r_hats.max():.2f}). Sample for "
            "longer, or reparameterise."
        )
    if chains.n_divergent > MAX_DIVERGENT * chains.points[..., 0].size:
        problems["divergences"] = (
            f"{chains.n_divergent} transitions diverged, so the draws may miss part of the "
            "posterior. Raise target_accept, or reparameterise."
        )
    return {"r_hat": float(r_hats.max(initial=1.0)), "n_divergent": chains.n_divergent}, problems
