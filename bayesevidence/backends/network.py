"""Importance sampling through a neural surrogate, for a costly density that is skewed or curved.

As in `surrogate`, Z = E_q[g / q] + E_q[(f - g) / q], so the misfit of the surrogate g adds no bias.
Here g is the network of `numerics.network`, and q a transport map that is fitted to g. The network
learns from the density's values, which say far more than the weights of the same draws do. Each
round evaluates draws from a tempered g, which follow a ridge further out than the posterior does.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import by_mode, importance, surrogate, transport
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.budget import SECOND
from bayesevidence.errors import UnsuitableError
from bayesevidence.modes.box import Box
from bayesevidence.numerics.network import Network
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.rqmc import importance_sample
from bayesevidence.numerics.weights import normalised, tail_diagnostics

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

DIMENSIONS = range(3, 13)
OWN_WORK = 0.01 * SECOND  # Times the square of the dimension.
FIRST_PER_TERM = 4  # Points for each coefficient of a quadratic.
GROWTH = 0.5  # Of the points, in one round.
MAX_POINTS = 6000
POINTS_PER_WEIGHT = 2.5
UNITS_PER_DIMENSION = 4
DEEPEST = 1e6  # Nats below the mode, which stands for zero density.
# Past this multiple of the farthest point that is not very deep, the surrogate falls away.
REACH = 2.5
FALL = 20.0  # Nats for each further multiple.
WARMTH = 0.45  # The power of the surrogate from which new points are drawn.
TAIL = 0.01  # The share of the mass that may be deeper than the fit is close.
SPREADING_ROUNDS = 4  # Of the proposal, after each fit.
N_CANDIDATES = 2**14
FEWEST_CHECKS = 256
SAMPLING_SECONDS = 2
HOW = "by importance sampling through a neural surrogate"
MARGIN = 1.5  # How far below the target to take the correction's error.


class Fit:
    """The points evaluated so far, a `network`, and a `learner` of proposals for it.

    Points are in the unit box, where a likelihood keeps the shape that it has in its own units.
    """

    def __init__(self, job: "Job") -> None:
        self.job = job
        d = job.integrand.dim
        self.box = box = Box(job.integrand)
        self.exact = job.on(job.integrand.with_density(box, job.integrand.work))
        mode = job.modes[0]
        self.centre = box.of_theta(mode.points)
        slopes = box.slopes(self.centre)
        if not (slopes > 0).all():
            raise UnsuitableError("The mode lies on the bounds of the prior.")
        self.inverse = np.linalg.inv(slopes[:, None] * mode.scales)
        self.level = mode.values - np.log(slopes).sum()
        # Nearly all of a Gaussian's mass is within so many nats of its peak.
        self.depth = d / 2 + 2.5 * math.sqrt(d / 2) + 2
        self.reach = np.full(d, np.inf)

        n = FIRST_PER_TERM * (d + 1) * (d + 2) // 2
        self.points = box.of_theta(Mixture.around(job.modes).draw(n, job.rng))
        self.values = box(self.points)
        self.network = Network.elliptical(*self._data, self.depth)

        work = self.network.widened(UNITS_PER_DIMENSION * d, job.rng).work
        stricter = replace(job, target_error=job.target_error / surrogate.SAMPLING_MARGIN)
        self.cheap = stricter.on(job.integrand.with_density(self._in_theta, work))
        self.learner = transport.Learner(self.cheap)
        self.learner.cover(job.modes)

    def _whitened(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.inverse.T

    @property
    def _data(self) -> tuple[np.ndarray, np.ndarray]:
        return self._whitened(self.points), np.fmax(self.values - self.level, -DEEPEST)

    def _in_theta(self, theta: np.ndarray) -> np.ndarray:
        points = self.box.of_theta(theta)
        z = self._whitened(points)
        beyond = np.maximum(np.abs(z) / self.reach - 1, 0).max(1)
        return self.level + self.network(z) - FALL * beyond + np.log(self.box.slopes(points)).sum(1)

    def add(self, points: np.ndarray, values: np.ndarray) -> None:
        self.points = np.vstack([self.points, points])
        self.values = np.append(self.values, values)

    def refit(self) -> None:
        job = self.job
        job.report(f"Fitting a neural surrogate to {len(self.points):,} points")
        d = job.integrand.dim
        n_weights = len(self.points) / POINTS_PER_WEIGHT - d * d
        n_units = min(int(n_weights / (2 * d + 1)), UNITS_PER_DIMENSION * d)
        z, heights = self._data
        self.network = self.network.widened(n_units, job.rng).fitted(z, heights, self.depth)
        self.reach = REACH * np.abs(z[heights > -2 * self.depth]).max(0, initial=1.0)
        self.learner.samples.clear()
        self.learner.spread(SPREADING_ROUNDS)

    def explore(self) -> float:
        """Evaluate more points, and give the spread that checks of the surrogate would have."""
        rng = self.job.rng
        drawn = importance_sample(self.learner.box, self.learner.proposal, N_CANDIDATES, rng)
        drawn = drawn[drawn.log_weights > -np.inf]
        warmer = drawn.log_weights - (1 - WARMTH) * drawn.log_densities
        n = int(GROWTH * len(self.points))
        chosen = drawn[np.argsort(-warmer - rng.gumbel(size=len(drawn)))[:n]]
        values = self.box(chosen.points)
        self.add(chosen.points, values)
        misfits = np.expm1(np.minimum(values - chosen.log_densities, self.depth))
        weights = normalised((1 - WARMTH) * chosen.log_densities)
        low = np.quantile(chosen.log_densities, TAIL, weights=weights, method="inverted_cdf")
        self.depth = max(self.depth, self.level - low)
        return math.sqrt(weights @ misfits**2)

    def checked(self, wanted: float) -> Estimate:
        """The checks go on while they should cost less than another round or two of learning."""
        learner = self.learner
        learner.polish()
        in_box = self.cheap.on(self.cheap.integrand.with_density(learner.box, self.network.work))
        sampler = importance.sampled_for(in_box, learner.defended, SAMPLING_SECONDS)
        checks = surrogate.Checks(self.exact)
        sample = checks.add(sampler.sample, FEWEST_CHECKS)
        while wanted < checks.error < wanted * math.sqrt(2 * len(self.points) / len(checks)):
            sample = checks.add(sampler.sample, len(checks) // 2)
        self.add(sample.points, sample.log_densities)
        return replace(
            checks.applied_to(sampler, HOW),
            sample=self.box.in_theta(sample),
            surrogate_sample=self.box.in_theta(sampler.sample),
            surrogate=self.cheap.integrand,
        )


@np.errstate(all="ignore")
def at_one_mode(job: "Job") -> Estimate:
    wanted = job.target_error / MARGIN
    fit = Fit(job)
    while len(fit.points) < MAX_POINTS:
        fit.refit()
        n_needed = (surrogate.STOPPING_INFLATION * fit.explore() / wanted) ** 2
        if n_needed < 2 * len(fit.points) or len(fit.points) >= MAX_POINTS:
            fit.refit()
            found = fit.checked(wanted)
            dominated = tail_diagnostics(found.sample.log_weights)[1]
            if found.mcse < job.target_error and not dominated:
                return found
    raise UnsuitableError("No small network is a good surrogate for the density.")


def run(job: "Job") -> Iterator[Estimate | None]:
    if len(job.modes) == 1:
        yield at_one_mode(job)
        return
    yield None  # The forecast was for one mode.
    if not by_mode.n_parts(job):
        raise UnsuitableError("The modes are too many for a surrogate at each.")
    yield by_mode.added([at_one_mode(by_mode.part(job, k)) for k in range(len(job.modes))], job.rng)


def forecast(job: "Job") -> Forecast | None:
    integrand = job.integrand
    d = integrand.dim
    suits = d in DIMENSIONS and job.is_smooth(d) and not job.target.has_thresholds
    if not (importance.is_costly(job) and suits and (n_modes := by_mode.n_parts(job))):
        return None
    n_points = (400 + 14 * d**2) * max(0.01 / job.target_error, 0.5)
    return Forecast(n_modes * (OWN_WORK * d**2 + n_points * integrand.work), 0.8)


ESTIMATOR = Estimator(
    name="importance sampling through a neural surrogate",
    run=run,
    forecast=forecast,
)
