"""Draw whole points from a target's posterior or prior, without running a sampler."""

from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.backends import auto, importance
from bayesevidence.backends.job import Job
from bayesevidence.backends.mixture import Mixture
from bayesevidence.backends.weights import effective_size, resample
from bayesevidence.structure.modes import MAX_DIM


@dataclass(frozen=True)
class Draws:
    """Points with unnormalised log weights, and any reasons to doubt them."""

    points: np.ndarray
    log_weights: np.ndarray
    warnings: tuple[str, ...] = ()

    def resampled(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Equally weighted points, in random order. Some may repeat."""
        return self.points[rng.permutation(resample(self.log_weights, n, rng))]


def posterior_draws(job: Job, n: int) -> Draws:
    """About n effective draws from the job's target, with integrated-out coordinates drawn back."""
    integrand = job.integrand
    warnings: tuple[str, ...] = ()
    theta, log_weights = np.zeros((n, 0)), np.zeros(n)
    if not integrand.dim:
        integrand.raw(theta[:1])
        job.calibrate(theta[:4])
    else:
        usable = not integrand.discrete.any() and integrand.dim <= min(
            auto.IMPORTANCE_UP_TO, MAX_DIM
        )
        efficiency = 0.0
        if usable and job.modes.complete:
            proposal = importance.adapt(job, Mixture.around(job.modes, integrand.heavy))
            theta, log_weights, _ = importance.weigh(
                job, proposal, job.rng.random((n, integrand.dim + 2)).clip(1e-12)
            )
            efficiency = effective_size(log_weights) / n
        if efficiency > 0.05:
            uniform = job.rng.random((int(n / efficiency) - n + 1, integrand.dim + 2)).clip(1e-12)
            more = importance.weigh(job, proposal, uniform)
            theta, log_weights = np.vstack([theta, more[0]]), np.append(log_weights, more[1])
        else:
            result = auto.estimate(job)
            theta, log_weights = result.points, result.log_weights
            warnings = result.doubts
            if theta.shape[1] != integrand.dim:
                integrand = replace(job, marginalize=False).integrand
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
    )
