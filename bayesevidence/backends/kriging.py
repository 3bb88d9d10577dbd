"""Importance sampling through an interpolant, for a very costly density in a few dimensions.

As in `surrogate`, Z = E_q[g / q] + E_q[(f - g) / q], so the misfit of the interpolant g adds no
bias. Here g is a Gaussian process, as in Bayesian quadrature (O'Hagan 1991), which needs a tenth of
the points that a grid does. Every point at which it is checked goes on to improve it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance, surrogate
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.polynomial import own_priors
from bayesevidence.budget import SECOND
from bayesevidence.errors import UnsuitableError
from bayesevidence.numerics.kriging import Kernel, Kriging, quadratic
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.rqmc import Sobol

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 8
LEAST_WORK = 150e-6 * SECOND  # Of one evaluation, for an interpolant to be much cheaper.
OWN_WORK = 0.012 * SECOND  # Times the cube of the dimension.
MAX_POINTS = 1500
# Rays go out from this many standard deviations, until the density has fallen by so many nats.
FIRST_RADIUS = 3.5
RAY_GROWTH = 2.0
RAY_DEPTH = 9.0
MAX_RAY_STEPS = 8
SPREAD = 3.0  # The half-width of the cube in which the other first points lie.
DEEPEST = 30.0  # Nats. Greater depths count by their logarithm.
HEADROOM = 1.0  # Nats by which the interpolant may exceed the highest point seen.
FARTHEST = 2.0  # Multiples of the farthest point seen, beyond which the interpolant is zero.
N_CANDIDATES = 1024
DOF = 3.0
GROWTH = 0.2  # Of the points, in one round.
BENDS_UP_TO = 300  # Points. With more, the axes keep their bends.
CONFIDENCE = 2.0  # Standard deviations of the interpolant.
MAX_RISE = 15.0
FIRST_DOUBT = 15  # In target errors: the share of the mass that may lie within that confidence.
FEWEST_CHECKS = 24
SAMPLING_SECONDS = 0.5
PAIRS_FOR_TREND = 512  # Further draws, over which the trend of an inner correction is averaged.
WILD = 1.0  # An error, in nats, that so many rounds may have before the interpolant is given up.
MAX_WILD = 2
SLACK = 1.5  # For the error of sampling the interpolant, on top of the correction's.
MARGIN = 2.0  # How far below the target to take the correction's error.


class Interpolant:
    """The points evaluated so far, a `proposal`, and `cheap`, a job on their interpolant."""

    def __init__(self, job: "Job") -> None:
        self.job = job
        integrand = job.integrand
        self.mode = mode = job.modes[0]
        d = integrand.dim
        self.log_prior = own_priors(integrand)
        self.kernel = Kernel(np.linalg.inv(mode.scales), np.zeros(d, int))
        bounded = [x.coordinates for x in job.target.variables if x.transform]
        self.bendable = np.flatnonzero(
            np.isin(integrand.coordinates, np.concatenate([[], *bounded]))
        )
        self.proposal = replace(Mixture.around(job.modes, integrand.heavy), dof=DOF)
        self.points = np.zeros((0, d))
        self.values = np.zeros(0)
        n = (d + 1) * (d + 4) // 2
        cube = 2 * Sobol(d, 1, job.rng).next(2 ** math.ceil(math.log2(n)))[0, :n] - 1
        self.evaluate(
            mode.points + np.vstack([0 * cube[0], SPREAD * cube / d**0.25]) @ mode.scales.T
        )
        # Along each axis, with the other coordinates following as they do in the posterior.
        rays = FIRST_RADIUS * mode.scales @ mode.scales.T / mode.widths[:, None]
        rays = np.vstack([rays, -rays])
        for _ in range(MAX_RAY_STEPS):
            rays = RAY_GROWTH * rays[self.evaluate(mode.points + rays) > self.values[0] - RAY_DEPTH]
            if not len(rays):
                return
        raise UnsuitableError("The posterior's tails are too long to interpolate.")

    def evaluate(self, points: np.ndarray) -> np.ndarray:
        self.add(points, values := self.job.integrand(points))
        return values

    def add(self, points: np.ndarray, values: np.ndarray) -> None:
        self.points = np.vstack([self.points, points])
        self.values = np.append(self.values, values)

    def _refit(self) -> Kriging:
        job = self.job
        job.report(f"Interpolating the density between {len(self.points):,} points")
        top = self.values.max()
        priors = self.log_prior(self.points)
        depths = np.minimum(top - self.values, 100 * DEEPEST)
        depths = np.minimum(depths, DEEPEST * (1 + np.log(np.maximum(depths / DEEPEST, 1))))
        # Where the prior alone is that low, the likelihood is of no account.
        used = priors > priors.max() - DEEPEST
        offsets = self.points[used] - self.mode.points
        if used.sum() <= quadratic(offsets[:1]).size + 1:
            raise UnsuitableError("The prior is too narrow for an interpolant.")
        fit = Kriging(self.kernel, offsets, (-depths - priors)[used], depths[used])
        fit = fit.tuned(self.bendable if len(offsets) <= BENDS_UP_TO else self.bendable[:0])
        self.kernel = fit.kernel
        reach = FARTHEST * np.linalg.norm(fit.z, axis=1).max()

        def log_density(theta: np.ndarray) -> np.ndarray:
            offsets = theta - self.mode.points
            values = top + np.fmin(fit.mean(offsets) + self.log_prior(theta), HEADROOM)
            is_near = np.linalg.norm(fit.kernel.whitened(offsets), axis=1) < reach
            return np.where(is_near, values, -np.inf).clip(top - 100 * DEEPEST)

        stricter = replace(job, target_error=job.target_error / surrogate.SAMPLING_MARGIN)
        self.cheap = stricter.on(job.integrand.with_density(log_density, fit.work))
        return fit

    def learn(self, doubt: float) -> None:
        """Evaluate where the interpolant leaves most mass in doubt, until that share is small."""
        while True:
            fit = self._refit()
            drawn = importance.pilot(self.cheap, self.proposal, N_CANDIDATES)
            self.proposal = replace(
                importance.improved(self.proposal, drawn, 0, self.job.rng), dof=DOF
            )
            margins = CONFIDENCE * np.nan_to_num(fit.sd(drawn.points - self.mode.points))
            room = self.values.max() + HEADROOM - drawn.log_densities
            # No point far below the others can be in much doubt, however little is known of it.
            rises = np.minimum(margins, np.minimum(room, MAX_RISE))
            doubts = np.exp(drawn.log_weights + rises - log_sum_exp(drawn.log_weights))
            doubts *= -np.expm1(-2 * rises)
            if doubts.sum() < doubt or len(self.points) > MAX_POINTS:
                return
            n = max(self.mode.points.size + 2, int(GROWTH * len(self.points)))
            chosen = np.argsort(-np.log(doubts + 1e-300) - self.job.rng.gumbel(size=doubts.size))
            self.evaluate(drawn.points[chosen[:n]])


def run(job: "Job") -> Iterator[Estimate]:
    if len(job.modes) > 1 or not job.modes.converged.all():
        raise UnsuitableError("An interpolant needs a single mode.")
    fit = Interpolant(job)
    wanted = job.target_error / MARGIN
    doubt = FIRST_DOUBT * job.target_error
    n_wild = 0
    while len(fit.points) < MAX_POINTS:
        fit.learn(doubt)
        sampler = importance.sampled_for(fit.cheap, fit.proposal, SAMPLING_SECONDS)
        if job.integrand.sampled:
            sampler.extend(PAIRS_FOR_TREND)
        drawn = sampler.sample
        checks = surrogate.Checks(job, knows_its_gaps=True)
        sample = checks.add(drawn, max(FEWEST_CHECKS, len(fit.points) // 3))
        # Checks that meet the target at no more cost than a better interpolant are continued.
        while wanted < checks.error < wanted * math.sqrt(len(fit.points) / len(sample)):
            sample = checks.add(drawn, len(sample) // 2)
        estimate = checks.applied_to(sampler, "by importance sampling through an interpolant")
        if checks.error < wanted and estimate.mcse < SLACK * wanted:
            yield estimate
            return
        n_wild += checks.error > WILD
        if n_wild > MAX_WILD:
            break
        # The heaviest draws may be of mass that the interpolant has invented.
        fit.evaluate(drawn.points[np.argsort(-drawn.log_weights)[: job.integrand.dim]])
        fit.add(sample.points, sample.log_densities)
        doubt /= 2
    raise UnsuitableError("The density is too rough to interpolate.")


def forecast(job: "Job") -> Forecast | None:
    integrand = job.integrand
    suits = job.is_smooth(MAX_DIM) and job.may_be_unimodal and not job.target.has_thresholds
    if not (suits and integrand.work > LEAST_WORK):
        return None
    n_points = (35 + 4.5 * integrand.dim**3) * max(0.01 / job.target_error, 0.5)
    return Forecast(OWN_WORK * max(integrand.dim, 2) ** 3 + n_points * integrand.work, 0.8)


ESTIMATOR = Estimator(name="importance sampling through an interpolant", run=run, forecast=forecast)
