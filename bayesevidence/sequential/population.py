"""Weighted particles that stand for a posterior, and the ways to renew them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.auto import IMPORTANCE_UP_TO
from bayesevidence.backends.draws import prior_draws
from bayesevidence.backends.job import Job
from bayesevidence.backends.mixture import Mixture, Sobol
from bayesevidence.backends.moves import HAMILTONIAN_FROM, Mover
from bayesevidence.backends.weights import effective_size, log_mean, resample
from bayesevidence.structure.integrand import SECOND, log_sum

N_ISLANDS = 16  # Groups of particles that never mix, whose spread gives the error.
EFFICIENT = 0.35  # Effective share of fresh draws at which a proposal is not improved further.
USABLE = 0.15  # Least effective share of fresh draws that may replace the particles.


@dataclass(frozen=True)
class Population:
    """Points, island after island. An island's mean weight estimates the evidence so far."""

    points: np.ndarray
    log_weights: np.ndarray

    @classmethod
    def from_prior(cls, job: Job, n: int) -> "Population":
        return cls(prior_draws(job, n).resampled(n, job.rng), np.zeros(n))

    def __len__(self) -> int:
        return self.log_weights.size

    @property
    def efficiency(self) -> float:
        return effective_size(self.log_weights) / len(self)

    @property
    def island_evidences(self) -> np.ndarray:
        islands = self.log_weights.reshape(N_ISLANDS, -1)
        return log_sum(islands, 1) - math.log(islands.shape[1])

    def falls_short_of(self, other: "Population") -> bool:
        """Whether this has clearly missed mass that the other found."""
        (ours, our_error), (theirs, their_error) = (
            log_mean(each.island_evidences) for each in (self, other)
        )
        return theirs - ours > 5 * math.hypot(our_error, their_error) + 1e-3


def proposal_around(population: Population, job: Job) -> Mixture | None:
    """A mixture fitted to the coordinates that the job does not integrate out."""
    integrand = job.integrand
    chosen = resample(population.log_weights, max(512, 30 * integrand.dim), job.rng)
    theta = population.points[job.rng.permutation(chosen)][:, integrand.coordinates]
    job.calibrate(theta[:6])
    return Mixture.covering(theta, 1, job.rng) if integrand.dim else None


def redrawn(job: Job, proposal: Mixture | None, n: int, adapt: bool = True) -> Population:
    """Fresh importance draws, whose evidence owes nothing to the errors of earlier steps."""
    integrand = job.integrand

    def draw() -> Population:
        if proposal is None:
            theta = np.zeros((n, 0))
            return Population(theta, np.repeat(integrand(theta[:1]), n))
        uniform = Sobol(integrand.dim + 2, N_ISLANDS, job.rng).next(n // N_ISLANDS)
        return Population(*importance.weigh(job, proposal, uniform)[:2])

    outer = draw()
    if adapt and proposal is not None and outer.efficiency < EFFICIENT:
        proposal = importance.adapt(job, proposal)
        outer = draw()
    possible = np.isfinite(outer.log_weights)
    points, log_weights = integrand.embed(outer.points).copy(), outer.log_weights.copy()
    if possible.any():
        points[possible], corrections = integrand.complete(outer.points[possible], job.rng)
        log_weights[possible] += np.where(corrections < np.inf, corrections, -np.inf)
    return Population(points, log_weights)


def best_redrawn(population: Population, job: Job) -> tuple[Population | None, float]:
    """Fresh draws that are fit to replace the population, if any are, and the work spent."""
    n, reduction, work = len(population), job.integrand.reduction, 0.0
    completion = n * reduction.completion_work * bool(reduction.inner.size)
    attempts = [(job, completion, True)]
    if completion > SECOND / 30:
        # Integrating coordinates out is dear here, and a posterior near normal does not need it.
        attempts.insert(0, (replace(job, marginalize=False), 0.0, False))
    for each, cost, last in attempts:
        integrand = each.integrand
        if integrand.discrete.any() or integrand.dim > IMPORTANCE_UP_TO:
            continue
        fresh = redrawn(each, proposal_around(population, each), n, adapt=last)
        work += cost + integrand.n_evaluations * (integrand.work + 2000)
        enough = fresh.efficiency >= (USABLE if last else EFFICIENT)
        if enough and not fresh.falls_short_of(population):
            return fresh, work
    return None, work


def moved(population: Population, job: Job, mover: Mover) -> Population:
    """Resample within each island, then spread the copies out by Markov moves."""
    size, evidences = len(population) // N_ISLANDS, population.island_evidences
    chosen = [
        island * size + resample(weights, size, job.rng)
        if evidences[island] > -np.inf
        else resample(population.log_weights, size, job.rng)
        for island, weights in enumerate(population.log_weights.reshape(N_ISLANDS, -1))
    ]
    whole = replace(job, marginalize=False).integrand
    theta = population.points[np.concatenate(chosen)][:, whole.coordinates]
    if whole.dim:
        use_gradient = whole.dim >= HAMILTONIAN_FROM and whole.has_gradient
        theta = mover.move(theta, whole, whole.with_gradient if use_gradient else None)
    return Population(whole.embed(theta), np.repeat(evidences, size))
