"""Importance sampling from a mixture fitted to tempered particles, for awkward shapes.

One short run of SMC finds ridges and spare mixture components, which no mode describes. The
estimate then comes from fresh importance draws, so it does not depend on the particles' mixing.
It joins `smc` (Del Moral, Doucet and Jasra 2006) to `importance` (Cappé et al. 2008), and
Z = E_q[p(y, θ) / q(θ)] for the mixture q.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance, smc
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.by_symmetry import counting_copies
from bayesevidence.numerics.proposals import Mixture

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 30
SECONDS = 10  # For the particles.
EVALUATIONS_PER_PARTICLE = 200
MAX_PARTICLES = 4000
PARTICLES_PER_DIMENSION = 50
MAX_COMPONENTS = 100
MAX_KNOWN_MODES = 50
SWEEPS_BETWEEN_MODES = 3
HOW = "by importance sampling around tempered particles"


def n_particles(job: "Job") -> int:
    fewest = PARTICLES_PER_DIMENSION * job.integrand.dim
    return int(min(max(job.affordable(SECONDS) / EVALUATIONS_PER_PARTICLE, fewest), MAX_PARTICLES))


@counting_copies
def run(job: "Job") -> Iterator[Estimate]:
    d = job.integrand.dim
    n = n_particles(job)
    # Where the modes are known, the particles need only find what lies between them.
    known = job.modes.complete and 1 < len(job.modes) <= MAX_KNOWN_MODES
    points = smc.explore(job, n, SWEEPS_BETWEEN_MODES if known else smc.MAX_SWEEPS).points
    n_components = int(np.clip(n // (d * d + 10 * d), 1, MAX_COMPONENTS))
    proposal = Mixture.covering(points, n_components, job.rng, job.integrand.heavy)
    # Particles can miss a narrow mode, so each keeps a component of its own width.
    modes = job.modes[:MAX_KNOWN_MODES]
    proposal = proposal.joined(proposal.margins.inward(modes.points), modes.scales)
    return (replace(each, how=HOW) for each in importance.estimates(job, proposal))


def forecast(job: "Job") -> Forecast | None:
    if not (job.is_smooth(MAX_DIM) and job.integrand.exact):
        return None
    exploring = n_particles(job) * EVALUATIONS_PER_PARTICLE * (job.integrand.work + smc.MOVE_WORK)
    return Forecast(exploring + importance.predicted_work(job), 0.7)


ESTIMATOR = Estimator(name="tempered importance sampling", run=run, forecast=forecast)
