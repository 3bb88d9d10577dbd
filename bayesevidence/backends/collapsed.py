"""Collapsed SMC for a mixture of normals, however many of its components are spare.

Every mean, scale and weight is integrated out, which leaves a sum over the partitions of the rows.
That has no label switching and no empty component to wander. `numerics.partitions` has the formula.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import smc
from bayesevidence.backends.base import Estimate, Estimator, Forecast, unreduced
from bayesevidence.budget import SECOND
from bayesevidence.elimination.normal_mixture import NormalMixture
from bayesevidence.errors import UnsuitableError
from bayesevidence.modes.spikes import MAX_SHARE, collapse_error, collapse_note, commonest_ties
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.partitions import CELL_WORK, Clusters
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import resample

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

CELLS = 24_000  # Clusters of all the particles in a run, which then stay in the cache.
N_CORRECTED = 128  # Particles of each run.
PARTICLES_PER_ROW = 300  # That an error of 0.01 typically needs.
# With so many components and at most so many rows, no route from the modes is worth a try first.
SPARE_FROM = 3
MAX_ROWS_FIRST = 600
MAX_ROWS = 5000
ALIASING_MARGIN = 10  # How far below the target the error of the rule for the scales must be.
REFINEMENT = 2.5
MAX_REFINEMENTS = 4
OVERWHELMING = 200.0  # A log ratio. Larger ones could overflow, and say no more.


def one_run(mixture: NormalMixture, rng: np.random.Generator) -> tuple[WeightedSample, float]:
    """Draws whose mean weight is the regular part of the evidence, and the spikes' log mass."""
    partitions = mixture.partitions
    assert partitions is not None
    n = CELLS // partitions.kinds.size
    log_weights, clusters, states = partitions.run(n, rng)
    some = rng.permutation(resample(np.zeros(n), N_CORRECTED, rng))
    clusters = Clusters(*(each[some] for each in clusters))
    regular = log_weights[some] + mixture.log_factor
    whole = regular.copy()
    nodes = np.zeros(clusters.counts.shape, int)
    for k, kind in enumerate(partitions.kinds):
        prior = partitions.priors[kind]
        nodes[:, k] = rng.permutation(resample(prior.log_weights, N_CORRECTED, rng))
        filled = clusters.counts[:, k] > 0
        own = Clusters(*(each[filled, k] for each in clusters))
        masses = prior.log_masses(own)
        whole[filled] += log_sum_exp(masses, 1)
        masses[prior.spikes(own)] = -np.inf
        regular[filled] += log_sum_exp(masses, 1)
        nodes[filled, k] = np.argmax(masses + rng.gumbel(size=masses.shape), 1)
    points = mixture.points(clusters, states[some], nodes, rng)
    spikes = log_sum_exp(whole + np.log(-np.expm1(np.minimum(regular - whole, 0))))
    return WeightedSample(points, regular), float(spikes) - math.log(N_CORRECTED)


@np.errstate(all="ignore")
def resolved(mixture: NormalMixture, job: "Job") -> NormalMixture:
    """With a rule that is fine enough wherever a prior pushes the scales, as a pilot run shows."""
    for _ in range(MAX_REFINEMENTS):
        if not (partitions := mixture.partitions):
            break
        clusters = partitions.run(N_CORRECTED, job.rng)[1]
        errors = (
            partitions.priors[kind].aliasing(Clusters(*(each[:, k] for each in clusters)))
            @ (clusters.counts[:, k] > 0)
            for k, kind in enumerate(partitions.kinds)
        )
        if sum(errors) / N_CORRECTED < job.target_error / ALIASING_MARGIN:
            return mixture
        mixture = replace(mixture, least_density=REFINEMENT * mixture.least_density)
    raise UnsuitableError("No rule resolves the scales of this mixture's components.")


def run(job: "Job") -> Iterator[Estimate]:
    read = NormalMixture.find(job.target)
    if not (read and read.partitions):
        raise UnsuitableError("The model is no mixture of normals with independent priors.")
    mixture = resolved(read, job)
    spikes = []

    @np.errstate(all="ignore")
    def sample() -> WeightedSample:
        drawn, log_spikes = one_run(mixture, job.rng)
        spikes.append(log_spikes)
        return drawn

    for found in smc.averaged(job, sample, job.target_error):
        shares = np.exp(np.minimum(np.array(spikes) - found.log_evidence, OVERWHELMING))
        share = shares.mean()
        for tie in commonest_ties(job.target)[:1]:
            # A lone run can meet a spike far more often than the rest do.
            if share - shares.max() / shares.size > MAX_SHARE:
                raise collapse_error(tie, mixture.scales.name)
            if share > MAX_SHARE**2:
                job.notes.add(collapse_note(tie))
        yield replace(
            found,
            how="by sequential Monte Carlo over the partitions of the rows",
            another_run=sample,
        )


def forecast(job: "Job") -> Forecast | None:
    if not (mixture := NormalMixture.find(job.target)) or mixture.y.size > MAX_ROWS:
        return None
    n, k = mixture.components.shape
    if k >= SPARE_FROM and n <= MAX_ROWS_FIRST:
        return Forecast(0.0, 0.9)
    n_particles = PARTICLES_PER_ROW * n * (0.01 / job.target_error) ** 2
    return Forecast(SECOND + n_particles * n * k * CELL_WORK, 0.9)


ESTIMATOR = Estimator(
    name="collapsed sequential Monte Carlo",
    run=run,
    forecast=forecast,
    job_for=unreduced,
    needs_modes=False,
)
