"""Bridge sampling between posterior draws and a Gaussian fitted to them.

The posterior is first averaged with its reflection about the Gaussian's mean, which removes skew:
warp III of Meng and Schilling (2002). `numerics.optimal_bridge` has the formula. The chains are cut
into three folds. Each is tested against a proposal fitted to the one before it, so no draw both
fits and tests.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.budget import SECOND
from bayesevidence.chains import convergence, most_draws, nuts_work, run_nuts
from bayesevidence.errors import UnsuitableError
from bayesevidence.modes.search import MAX_DIM
from bayesevidence.numerics.annealing import Annealer
from bayesevidence.numerics.gaussian_fit import Gaussian, fit
from bayesevidence.numerics.optimal_bridge import BridgeFit, averaged, optimal_bridge
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.rqmc import N_REPLICATES, importance_sample
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import log_mean

if TYPE_CHECKING:
    from bayesevidence.planner.job import Chains, Job

N_FOLDS = 3
MIN_DRAWS = 30  # In each chain.
MAX_BRIDGE_DIM = 50_000
ANNEALING_SECONDS = 45
FIRST_DRAWS = 1000  # For each chain.
HOPELESS_R_HAT = 1.3
MIN_OVERLAPPING = 100  # Draws.
FEWEST_FITTED = 2000  # Draws that a proposal is fitted to, or so many for each dimension.
FITTED_PER_DIMENSION = 25
GRADIENTS_FROM = 9  # Dimensions in which gradients improve that fit.
CHUNK = 2**21  # Numbers drawn at once.
MAX_PROPOSED = 2**25  # Numbers drawn for a fold, and draws for each of the posterior's.
MAX_OVERSAMPLING = 64
HOPELESS_VARIANCE = 6  # Over the target's. Annealing is then cheaper than more proposal draws.
GRADIENT_COST = 2.5  # In evaluations.
FEWEST_STEPS = 8  # If fewer are affordable, annealing is not tried.
WARP_STEPS = 3  # What the reflection, which paths do without, is worth.
OVERSHOOT = 1.3  # Multiplies the predicted need for steps or draws, to save another round.
# The check by importance sampling: its time, and the fewest and most draws of each replicate.
CHECK_SECONDS = 0.5
CHECK_DRAWS = (64, 1024)
TRUSTED_EFFICIENCY = 0.1
AGREEMENT = 3.5  # Standard errors.
NEGLIGIBLE_GAP = 0.002  # Nats.


def warped_log_ratios(job: "Job", proposal: Gaussian, points: np.ndarray) -> np.ndarray:
    both = np.logaddexp(job.integrand(points), job.integrand(2 * proposal.mean - points))
    return both - math.log(2) - proposal.whitened_density(proposal.whitened(points))


def fitted(job: "Job", chains: np.ndarray) -> Gaussian:
    d = job.integrand.dim
    draws = np.concatenate(chains)
    draws = draws[:: max(1, len(draws) // max(FEWEST_FITTED, FITTED_PER_DIMENSION * d))]
    if d >= GRADIENTS_FROM and job.integrand.has_gradient:
        gradients = job.integrand.with_gradient(draws)[1]
        if np.isfinite(gradients).all() and gradients.std(0).all():
            return fit(draws, gradients)
    return fit(draws, None)


def one_fold(job: "Job", proposal: Gaussian, chains: np.ndarray) -> BridgeFit:
    """Double the proposal's draws until the error is small, or more would not help."""
    d = job.integrand.dim
    wanted = job.target_error**2
    posterior = np.array([warped_log_ratios(job, proposal, chain) for chain in chains])
    most = min(job.affordable(1), MAX_PROPOSED * job.effort / d, MAX_OVERSAMPLING * posterior.size)
    proposed = np.zeros(0)
    while True:
        n = max(proposed.size, posterior.size)
        for size in np.diff([*range(0, n, CHUNK // d), n]):
            points = proposal.draw(size, job.rng)
            proposed = np.append(proposed, warped_log_ratios(job, proposal, points))
        if not (np.isfinite(proposed).any() and np.isfinite(posterior).all()):
            raise UnsuitableError(
                "The proposal and the posterior draws do not overlap. Use method='auto'."
            )
        result = optimal_bridge(posterior, proposed)
        hopeless = result.posterior_variance > HOPELESS_VARIANCE * N_FOLDS * wanted
        futile = proposed.size >= most or (hopeless and job.integrand.has_gradient)
        if result.variance < wanted / 2 or futile:
            return result


def annealed_fold(annealer: Annealer, chains: np.ndarray, n_steps: int) -> BridgeFit:
    """Like `one_fold`, with a path from each draw."""
    posterior = annealer.paths(np.concatenate(chains), n_steps, True)[1].reshape(chains.shape[:2])
    starts = annealer.gaussian.draw(posterior.size, annealer.rng)
    return optimal_bridge(posterior, annealer.paths(starts, n_steps, False)[1])


def bridge(job: "Job", draws: np.ndarray) -> tuple[BridgeFit, Gaussian]:
    """From draws shaped (chain, draw, coordinate): the estimate, and one of the proposals."""
    folds = np.array_split(draws, N_FOLDS, axis=1)
    training = folds[-1:] + folds[:-1]
    proposals = [fitted(job, each) for each in training]
    result = averaged(list(map(partial(one_fold, job), proposals, folds)))
    if result.mcse > job.target_error and job.integrand.has_gradient:
        annealers = [
            Annealer(job.integrand.with_gradient, proposal, job.rng).tuned(np.concatenate(chains))
            for proposal, chains in zip(proposals, training, strict=True)
        ]
        # In evaluations. A leapfrog step needs a gradient and products with the Gaussian's axes.
        leapfrog_cost = GRADIENT_COST + proposals[0].work / job.integrand.work
        step_cost = 2 * draws[..., 0].size * annealers[0].n_leapfrog_steps * leapfrog_cost
        most = int(job.affordable(ANNEALING_SECONDS) / step_cost)
        n_steps = WARP_STEPS
        while result.mcse > job.target_error and most >= max(2 * n_steps, FEWEST_STEPS):
            shortfall = result.variance / job.target_error**2
            n_steps = min(math.ceil(OVERSHOOT * n_steps * shortfall), most)
            job.report(f"Annealing the bridge in {n_steps} steps")
            result = averaged(list(map(partial(annealed_fold, n_steps=n_steps), annealers, folds)))
    return result, proposals[0]


def missed_mass(job: "Job", proposal: Gaussian, result: BridgeFit) -> dict[str, str]:
    """Compare with importance sampling around every mode, which does not depend on the chains."""
    d = job.integrand.dim
    if d > MAX_DIM:
        return {}
    scale = (proposal.scale * proposal.stretch(np.eye(d), 1)).T
    mixture = Mixture.around(job.modes).joined(proposal.mean[None], scale[None], 1 / 2)
    n = 2 ** int(math.log2(np.clip(job.affordable(CHECK_SECONDS) / N_REPLICATES, *CHECK_DRAWS)))
    drawn = importance_sample(job.integrand, mixture, n, job.rng, N_REPLICATES)
    check, error = log_mean(drawn.replicate_log_means(N_REPLICATES))
    # Poor importance sampling errs low, so only an excess counts against the bridge.
    excess = check - result.log_evidence
    gap = abs(excess) if drawn.efficiency > TRUSTED_EFFICIENCY else excess
    if gap < max(AGREEMENT * math.hypot(result.mcse, min(error, 1.0)), NEGLIGIBLE_GAP):
        return {}
    warning = (
        f"Importance sampling gives {check:.3f}, against {result.log_evidence:.3f} from the "
        "bridge: the chains miss or misweigh part of the posterior, such as a second mode. Use "
        "method='auto'."
    )
    return {"missed-mass": warning}


def from_chains(job: "Job", chains: "Chains") -> Estimate:
    draws = np.array([job.integrand.theta_of(chain) for chain in chains.points])
    moving = draws.shape[1] >= MIN_DRAWS and draws[:, : draws.shape[1] // N_FOLDS].std((0, 1)).all()
    if not (moving and np.isfinite(draws).all()):
        raise UnsuitableError(
            f"Bridge sampling needs at least {MIN_DRAWS} draws in each chain. The chains must "
            "not be stuck, and no draw may have been rounded onto a bound. Sample for longer, or "
            "use method='auto'."
        )
    job.report("Bridging")
    result, proposal = bridge(job, draws)
    diagnostics, problems = convergence(job, chains)
    points = draws.reshape(-1, job.integrand.dim)
    if result.overlap * len(points) < MIN_OVERLAPPING:
        problems["no-overlap"] = (
            f"The proposal barely overlaps the posterior ({result.overlap:.1%}). Sample for "
            "longer, or reparameterise."
        )
    return Estimate(
        log_evidence=result.log_evidence,
        mcse=result.mcse,
        method="bridge",
        how=f"by bridge sampling on {len(points):,} draws",
        problems=problems | missed_mass(job, proposal, result),
        diagnostics=diagnostics | {"overlap": result.overlap, "n_draws": len(points)},
        sample=WeightedSample.equal(points),
    )


def run(job: "Job", use_fit: bool = True) -> Iterator[Estimate]:
    """Bridge the user's fit, or else ever longer runs of NUTS."""
    job.require_smooth("Bridge sampling", MAX_BRIDGE_DIM)
    if job.integrand.dim <= MAX_DIM:
        job.modes  # noqa: B018 - also tunes the inner integrals
    if use_fit and job.chains:
        yield from_chains(job, job.chains)
        return
    n_draws = FIRST_DRAWS
    while True:
        yield (result := from_chains(job, run_nuts(job, n_draws)))
        shortfall = (result.mcse / job.target_error) ** 2
        hopeless = result.diagnostics["r_hat"] > HOPELESS_R_HAT
        if shortfall <= 1 or n_draws >= most_draws(job) or hopeless:
            return
        n_draws = int(min(n_draws * max(2, OVERSHOOT * shortfall), most_draws(job)))


def forecast(job: "Job", use_fit: bool) -> Forecast | None:
    """NUTS seldom crosses between modes, so the default trusts it with one at most."""
    if not (job.is_smooth(MAX_BRIDGE_DIM) and job.may_be_unimodal):
        return None
    # The overlap falls with the dimension, and annealing must make up for it.
    n_evaluations = 24_000 * (1 + job.integrand.dim / 10) * max((0.01 / job.target_error) ** 2, 0.2)
    work = SECOND + n_evaluations * job.integrand.work
    if use_fit:
        return Forecast(work, 0.5) if job.chains else None
    feasible = job.sample and most_draws(job) >= FIRST_DRAWS
    chance = 0.05 if len(job.sightings) else 0.6
    return Forecast(work + nuts_work(job, FIRST_DRAWS), chance) if feasible else None


def without_approximations(job: "Job") -> "Job":
    """Draws of every variable need no inner integral that may be the very thing that failed."""
    return job if job.integrand.exact or job.target.discrete.any() else job.unreduced


ESTIMATOR = Estimator(name="bridge sampling", run=run, method="bridge", unreduced_up_to=100)
ON_THE_FIT = Estimator(
    name="bridge sampling on your fit",
    run=run,
    forecast=partial(forecast, use_fit=True),
    job_for=without_approximations,
)
ON_NEW_DRAWS = Estimator(
    name="bridge sampling on NUTS draws",
    run=partial(run, use_fit=False),
    forecast=partial(forecast, use_fit=False),
    job_for=without_approximations,
)
