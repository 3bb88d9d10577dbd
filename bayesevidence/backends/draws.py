"""Draw whole points from a target's posterior or prior, without running a sampler."""

from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.backends import auto, importance, quadrature
from bayesevidence.backends.job import Job
from bayesevidence.backends.mixture import Mixture
from bayesevidence.backends.weights import effective_size, resample
from bayesevidence.structure.plan import FEW


@dataclass(frozen=True)
class Draws:
    """Points with unnormalised log weights, and any reasons to doubt them."""

    points: np.ndarray
    log_weights: np.ndarray
    warnings: tuple[str, ...] = ()

    def resampled(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Equally weighted points, in random order. Some may repeat."""
        return self.points[rng.permutation(resample(self.log_weights, n, rng))]


def sampled(job: Job, proposal: Mixture, n: int) -> tuple[np.ndarray, np.ndarray] | None:
    """About n effective draws from an adapted proposal, unless it is poor."""
    proposal = importance.adapt(job, proposal).defended()

    def draw(count: int) -> tuple[np.ndarray, np.ndarray]:
        return importance.weigh(
            job, proposal, job.rng.random((count, proposal.dim + 2)).clip(1e-12)
        )[:2]

    theta, log_weights = draw(n)
    efficiency = effective_size(log_weights) / n
    if efficiency < 0.05:
        return None
    more = draw(int(n / efficiency) - n + 1)
    return np.vstack([theta, more[0]]), np.append(log_weights, more[1])


def posterior_draws(job: Job, n: int, from_modes: bool = True) -> Draws:
    """About n effective draws from the job's target, with integrated-out coordinates drawn back.

    Without `from_modes`, the target is integrated first, which is slower but finds long tails.
    """
    integrand, found = job.integrand, None
    warnings: tuple[str, ...] = ()
    smooth = not integrand.discrete.any() and integrand.dim <= auto.IMPORTANCE_UP_TO
    if not integrand.dim:
        found = np.zeros((n, 0)), np.zeros(n)
        integrand.raw(found[0][:1])
        job.calibrate(found[0][:4])
    elif from_modes and smooth and job.modes.complete:
        found = sampled(job, Mixture.around(job.modes, integrand.heavy), n)
    if found is None:
        grid = smooth and integrand.dim <= FEW
        result = quadrature.estimate(job) if grid and not from_modes else auto.estimate(job)
        warnings, found = result.doubts, (result.points, result.log_weights)
        if result.points.shape[1] != integrand.dim:
            integrand = replace(job, marginalize=False).integrand
        elif result.kind == "exact":
            found = sampled(job, Mixture.around(job.modes), n) or found
        elif result.method == "quadrature":
            # A grid's nodes resolve this density, but not whatever the draws are wanted for.
            nodes = result.points[resample(result.log_weights, 2000, job.rng)]
            found = sampled(job, Mixture.covering(nodes, 6, job.rng, integrand.heavy), n) or found
    theta, log_weights = found
    if len(theta) > 2 * n:
        theta, log_weights = theta[resample(log_weights, 2 * n, job.rng)], np.zeros(2 * n)
    theta, log_weights = theta[np.isfinite(log_weights)], log_weights[np.isfinite(log_weights)]
    points, corrections = integrand.complete(theta, job.rng)
    return Draws(
        points, np.nan_to_num(log_weights + corrections, nan=-np.inf, neginf=-np.inf), warnings
    )


def prior_draws(job: Job, n: int) -> Draws:
    """Draws from the normalised prior: by forward simulation where that gives it."""
    if job.target.draw_prior:
        points = job.target.draw_prior(n, job.rng)
        if np.isfinite(points).all():
            return Draws(points, np.zeros(n))
    return posterior_draws(
        replace(
            job, target=job.target.with_weights(0.0), marginalize=True, chains=None, sample=None
        ),
        n,
        from_modes=False,
    )
