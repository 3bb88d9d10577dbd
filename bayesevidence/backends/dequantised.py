"""Importance sampling over discrete variables that have too many states to sum.

Each one is spread over the real line, so that the proposals for continuous variables apply.
A state's interval is as probable, under a standard normal, as the state is thought to be.
With z the dequantised state s, Z = ∫ p(y, s(z)) q(z | s(z)) dz, where q is the normal cut to that
interval (compare Ho et al. 2019).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy
from scipy import special

from bayesevidence.backends import importance, smc
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.tempered_importance import HOW
from bayesevidence.budget import spend
from bayesevidence.errors import UnsuitableError
from bayesevidence.modes.labels import Labels
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import normalised

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 60
MAX_PARTICLES = 2000
N_SWEEPS = 4
N_PILOT = 8192
LEAST_ESS = 50
N_FITTED = 4096
MAX_COMPONENTS = 6
N_EVALUATIONS = 100_000  # In a typical run.
MAX_STATES = 100_000  # A count with more is simply rounded.
PARTICLE_SECONDS = 0.003  # For one evaluation of all the particles.
MAX_WIDTH = 300  # States that a blur spans.
BLUR_WIDTH = 0.2  # Below that, as a share of the effective number of states.
BLURRED_SHARE = 0.25
ROUNDING_WORK = 60  # Rough nanoseconds to find one state.
BLUR_WORK = 8  # Rough nanoseconds for each state and each unit of width.
# Two runs differ if this share of one's particles is so many nats less likely than all the other's.
MOST_APART = 0.02
APART = 3.0
FEW_STATES = 16
DEFENCE = 0.04  # The share of a table that is spread evenly over all states.


def state_table(job: "Job", sample: WeightedSample, axis: int) -> np.ndarray:
    """Each state's posterior probability, roughly, from a weighted sample. None is zero."""
    least, greatest = job.target.support[job.integrand.coordinates[axis]]
    n = int(greatest - least) + 1
    states = (sample.points[:, axis] - least).astype(int)
    table = np.bincount(states, normalised(sample.log_weights), n)
    # Among many states most go unseen, and a blur fills them in.
    width = min(BLUR_WIDTH / (table**2).sum(), MAX_WIDTH)
    spend(n * width * BLUR_WORK)
    table += BLURRED_SHARE * scipy.ndimage.gaussian_filter1d(table, width) + DEFENCE / n
    return table / table.sum()


class Dequantised:
    """The job's integrand with its discrete coordinates made continuous, to suit a sample."""

    def __init__(self, job: "Job", sample: WeightedSample) -> None:
        self.integrand = job.integrand
        self.least, greatest = job.target.support[job.integrand.coordinates].T
        self.edges = {
            axis: np.append(0, state_table(job, sample, axis).cumsum())
            for axis in np.flatnonzero(greatest - self.least < MAX_STATES).tolist()
        }

    def rounded(self, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The integrand's own points, and the log density of each spread point given its states."""
        theta = np.where(self.integrand.discrete, np.round(spread), spread)
        given = np.zeros(len(theta))
        for axis, edges in self.edges.items():
            z = spread[:, axis]
            state = np.searchsorted(edges[1:-1], special.ndtr(z))
            theta[:, axis] = self.least[axis] + state
            given -= z**2 / 2 + np.log(np.sqrt(2 * np.pi) * np.diff(edges)[state])
        return theta, given

    def log_chances(self, theta: np.ndarray) -> np.ndarray:
        """Those of each point's states, by the tables that are short enough to be well known."""
        states = (theta - np.nan_to_num(self.least)).T
        tables = {axis: np.diff(x) for axis, x in self.edges.items() if x.size <= FEW_STATES}
        logs = (np.log(table)[states[axis].astype(int)] for axis, table in tables.items())
        return np.sum([np.zeros(len(theta)), *logs], 0)

    def spread(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        within = rng.random(theta.shape).clip(1e-6, 1 - 1e-6)
        points = np.where(self.integrand.discrete, theta + within - 0.5, theta)
        for axis, edges in self.edges.items():
            place = theta[:, axis] - self.least[axis] + within[:, axis]
            points[:, axis] = special.ndtri(np.interp(place, np.arange(edges.size), edges))
        return points

    def __call__(self, spread: np.ndarray) -> np.ndarray:
        theta, given = self.rounded(spread)
        return self.integrand(theta) + given


def fitted(job: "Job", sample: WeightedSample) -> tuple[Dequantised, "Job", Mixture]:
    """The dequantisation that suits a sample, its continuous job, and a proposal for that."""
    d = job.integrand.dim
    density = Dequantised(job, sample)
    typical = sample.resampled(N_FITTED, job.rng)
    n_components = int(np.clip(sample.ess / (d * d + 40 * d), 1, MAX_COMPONENTS))
    proposal = Mixture.covering(density.spread(typical, job.rng), n_components, job.rng)
    work = job.integrand.work + ROUNDING_WORK * len(density.edges)
    return density, job.on(job.integrand.with_density(density, work)), proposal


def refuse_if_apart(job: "Job", particles: np.ndarray, others: np.ndarray) -> None:
    """Tempering can lose modes. If it has, independent runs keep different ones."""
    sides = (particles, others)
    for first, second in (sides, sides[::-1]):
        density = Dequantised(job, WeightedSample.equal(first))
        least = density.log_chances(first).min()
        if np.mean(density.log_chances(second) < least - APART) > MOST_APART:
            raise UnsuitableError("Independent runs of tempering end in different states.")


def run(job: "Job") -> Iterator[Estimate]:
    n = int(np.clip(job.affordable(PARTICLE_SECONDS), smc.fewest(job.integrand.dim), MAX_PARTICLES))
    particles, others = (smc.explore(job, n // 2, N_SWEEPS).points for _ in range(2))
    if labels := Labels.of(job.integrand, particles):
        others = labels.aligned(others)
        particles = labels.aligned(particles)
        job = job.on(job.integrand.with_density(labels.folded, job.integrand.work + labels.work))
    refuse_if_apart(job, particles, others)
    # The particles give a rough table, and a pilot sample from it gives a better one.
    rough, smooth, proposal = fitted(job, WeightedSample.equal(np.vstack([particles, others])))
    pilot = importance.pilot(smooth, proposal.defensive(), N_PILOT)
    if pilot.ess < LEAST_ESS:
        raise UnsuitableError("The states depend too strongly on each other.")
    density, smooth, proposal = fitted(job, replace(pilot, points=rough.rounded(pilot.points)[0]))
    for each in importance.estimates(smooth, proposal):
        points = density.rounded(each.sample.points)[0]
        sample = replace(each.sample, points=labels.shuffled(points, job.rng) if labels else points)
        yield replace(each, sample=sample, how=HOW)


def forecast(job: "Job") -> Forecast | None:
    if not job.integrand.discrete.any() or job.integrand.dim > MAX_DIM:
        return None
    return Forecast(N_EVALUATIONS * (job.integrand.work + 3 * smc.MOVE_WORK), 0.7)


ESTIMATOR = Estimator(name="importance sampling of dequantised states", run=run, forecast=forecast)
