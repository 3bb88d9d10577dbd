"""Importance sampling from a normalising flow, for tens to hundreds of parameters.

The flow q is learned from the density's gradients, which say far more for their cost than weights
do. The estimate comes from fresh draws, as Z = E_q[f / q]. Where no flow fits well, each draw is
annealed from q towards f by Hamiltonian moves (Neal 2001), which leaves that mean unbiased.
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.by_symmetry import counting_copies, one_copy
from bayesevidence.budget import current_budget
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.modes.gentle_start import as_hint
from bayesevidence.modes.search import MAX_DIM
from bayesevidence.numerics.annealing import Annealer
from bayesevidence.numerics.flow import Flow
from bayesevidence.numerics.gaussian_fit import Gaussian, Match, matched
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.quasi_newton import quasi_newton_ascent
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import MAX_PARETO_K, log_mean, normalised

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

FEWEST_DIM = 4
NEGLIGIBLE = 11.0  # Nats below the first mode's mass, by Laplace's rough method.
MAX_HUBS = 24
LARGEST_HUB = 10  # Coordinates in one variable, such as a 4 × 4 covariance.
# Where the search found no peak: the first steps uphill, and the flow's first width.
FIRST_STEP = 0.1
FIRST_WIDTH = 0.01
SETTLED = 1.0  # Nats that the mean log weight may gain in a round.
N_COMPLETED = 4
FIRST_ROUND = (80, 32)  # Steps, and draws in each.
MAX_ROUNDS = 6
GROWTH = 1.5  # Of both, from one round to the next.
PROGRESS = 0.85  # A round that leaves more of the variance than this is stale.
MAX_STALE = 1
WEIGHED_BELOW = 6.0  # The variance at which weights begin to say where the tails are.
N_PILOT = 512
N_TRIAL = 128  # Draws that test a number of annealing steps.
DEPTH = 6.0  # Nats below the median, past which a log weight's depth adds no variance.
# Draws are annealed if their log weights vary more than this, or if less than this share of them
# is effective and their Pareto k is too high for a finite variance.
MOST_VARIANCE = 2.5
UNEVEN = 0.15
FINITE_VARIANCE = 0.5
ANNEALED_VARIANCE = 0.4
STEP_GROWTH = (2, 6)  # The least and the most, from one trial to the next.
MAX_STEPS = 1000
FEWEST_DRAWS = 2048
FREE_SHARE = 0.4
MOST_FREE = 2**14
MAX_KEPT = 2**24  # Numbers in the draws.
LEAST_GROWTH = 0.2  # Of the draws, in one round.
# Skewed weights and their spread are both too low until a rare large one is seen, so the
# error allows for this many more like the largest, over one minus their Pareto k.
UNSEEN_LARGEST = 2
TYPICAL_ROUNDS = 1.5  # In multiples of the first, for the forecast.
TYPICAL_DRAWS = 6000
WHOLE_CHANCE = 0.1


class Sampler:
    """Draws from a flow, each annealed in `n_steps`. One step is plain importance sampling."""

    def __init__(self, job: "Job", flow: Flow) -> None:
        self.job = job
        self.flow = flow
        self.n_steps = 1
        latent = partial(flow.pulled_back, job.integrand.with_gradient)
        self.annealer = Annealer(latent, Gaussian.standard(flow.dim), job.rng)
        self.pilot = self.draw(N_PILOT)

    @np.errstate(all="ignore")
    def draw(self, n: int) -> WeightedSample:
        """Antithetic draws, of which the second half mirrors the first."""
        z = self.job.rng.standard_normal((n // 2, self.flow.dim))
        z = np.vstack([z, -z])
        if self.n_steps == 1:
            theta, log_volumes = self.flow(z)
            proposed = self.annealer.gaussian.whitened_density(z) - log_volumes
            log_weights = self.job.integrand(theta) - proposed
        else:
            z, log_weights = self.annealer.paths(z, self.n_steps, from_posterior=False)
            theta = self.flow(z)[0]
        return WeightedSample(theta, np.fmax(log_weights, -np.inf))

    @property
    def level(self) -> float:
        """The pilot's median log weight, which rises as the flow improves."""
        return float(np.median(self.pilot.log_weights))

    @property
    def variance(self) -> float:
        """That of the pilot's log weights."""
        return float(np.fmin(self.pilot.log_weights.clip(self.level - DEPTH).var(), np.inf))

    @np.errstate(all="ignore")
    def anneal(self) -> None:
        """Take more steps, and enough to bring that variance down."""
        z = self.job.rng.standard_normal((N_PILOT, self.flow.dim))
        self.annealer = self.annealer.tuned(z)
        budget = current_budget()
        step_work = 0.0  # For one draw, as the last trial measured it.
        while True:
            factor = np.clip(self.variance / ANNEALED_VARIANCE, *STEP_GROWTH)
            self.n_steps = math.ceil(factor * max(self.n_steps, STEP_GROWTH[0]))
            if self.n_steps > MAX_STEPS:
                raise UnsuitableError("Annealing from a normalising flow falls short.")
            # A trial that can lead to no estimate would only starve the other routes.
            if (N_TRIAL + N_PILOT) * self.n_steps * step_work > budget.remaining:
                raise UnsuitableError("Annealing from a normalising flow needs more `effort`.")
            self.job.report(f"Annealing from the flow in {self.n_steps} steps")
            before = budget.spent
            self.pilot = self.draw(N_TRIAL)
            step_work = (budget.spent - before) / (N_TRIAL * self.n_steps)
            if self.variance < STEP_GROWTH[0] * ANNEALED_VARIANCE:
                return

    def estimates(self) -> Iterator[Estimate]:
        """From more and more draws, until the error is small."""
        job = self.job
        wanted = job.target_error / importance.last_margin(job)
        parts: list[WeightedSample] = []
        pairs = np.zeros(0)
        # Draws that cost little beside the learning are worth having, as they show the tails.
        free = min(FREE_SHARE * round_work(job) / draw_work(job), MOST_FREE) / self.n_steps
        fewest = 2 * math.ceil(max(free, FEWEST_DRAWS) / 2)
        n = fewest if self.n_steps == 1 else N_PILOT
        while True:
            drawn = self.draw(n)
            pairs = np.append(pairs, np.logaddexp(*np.split(drawn.log_weights, 2)) - math.log(2))
            parts.append(drawn[np.isfinite(drawn.points).all(1)])
            sample = WeightedSample.joined(parts)
            log_evidence, error = log_mean(pairs)
            found = importance.diagnosed(log_evidence, error, sample)
            k = np.clip(found.diagnostics.get("pareto_k", 1), 0, MAX_PARETO_K)
            mcse = math.hypot(error, UNSEEN_LARGEST / (1 - k) * normalised(pairs).max())
            yield replace(found, mcse=mcse)
            if not mcse > wanted and 2 * pairs.size >= fewest:
                return
            if sample.points.size > MAX_KEPT:
                parts = [importance.thinned(sample)]
            growth = np.clip((mcse / wanted) ** 2 - 1, LEAST_GROWTH, 1)
            n = int(min(2 * pairs.size * growth, MAX_KEPT / job.integrand.dim / 4))


def hubs_of(integrand: Integrand) -> np.ndarray:
    """The axes of short variables, which may set the place or spread of others. Scales lead."""
    variables = sorted(integrand.target.variables, key=lambda x: (not x.transform, x.input.size))
    short = (x for x in variables if x.input.size <= LARGEST_HUB or integrand.dim <= MAX_HUBS)
    found = np.concatenate([np.zeros(0, int), *(x.coordinates for x in short)])
    found = found[np.isin(found, integrand.coordinates)][:MAX_HUBS]
    return np.searchsorted(integrand.coordinates, found)


def trained(job: "Job", flow: Flow, size: float = 1.0, weighed: bool = False) -> Sampler:
    n_steps, n_draws = (2 * round(size * each / 2) for each in FIRST_ROUND)
    flow = copy.deepcopy(flow)
    flow.learn(job.integrand.with_gradient, n_steps, n_draws, weighed, job.rng)
    return Sampler(job, flow)


def first_flow(job: "Job") -> Flow:
    """A Gaussian that is matched to the gradients."""
    integrand = job.integrand
    if job.reduced.integrand.dim < integrand.dim:
        best = matched(integrand.with_gradient, completed_mode(job), job.rng)
    else:
        best = from_the_mode(job)
    if not np.isfinite(best.level):
        raise UnsuitableError("The density is zero wherever a Gaussian leads.")
    return Flow(best.centre, best.root, hubs_of(integrand))


def completed_mode(job: "Job") -> Match:
    """A typical point given the mode of a reduced density, which is surer than a joint mode."""
    reduced = job.reduced
    theta = np.repeat(reduced.modes.points[:1], N_COMPLETED, axis=0)
    points = reduced.integrand.complete(theta, job.rng, quick=True)[0]
    centre = points.mean(0, keepdims=True)
    if job.coordinates:
        job.coordinates.fit(as_hint(job.integrand, centre, np.ones(job.integrand.dim)))
    return Match(job.integrand.theta_of(centre)[0], FIRST_WIDTH * np.eye(job.integrand.dim))


def from_the_mode(job: "Job") -> Match:
    """A search with no peak may end in a funnel's neck, so the scales then also start afresh."""
    integrand = job.integrand
    mode = job.modes[0]
    best = matched(integrand.with_gradient, Match(mode.points, mode.scales), job.rng)
    if not mode.converged:
        steps = np.full(integrand.dim, FIRST_STEP)
        steps[integrand.scales] = 0.0
        start = integrand.start[None] + steps
        (end,), _ = quasi_newton_ascent(integrand.with_gradient, start, steps)
        narrow = Match(end, FIRST_WIDTH * np.eye(integrand.dim))
        rival = matched(integrand.with_gradient, narrow, job.rng, best.level)
        best = max(best, rival, key=lambda each: each.level)
    return best


@np.errstate(all="ignore")
def learned(job: "Job") -> Sampler:
    """Train for longer each round, while that costs less than the draws that it may save."""
    job.report("Learning a normalising flow")
    best = Sampler(job, first_flow(job))
    n_stale = 0
    for size in GROWTH ** np.arange(MAX_ROUNDS):
        needed = math.expm1(min(best.variance, DEPTH)) / job.target_error**2
        if size > 1 and needed * draw_work(job) < 2 * size**2 * round_work(job):
            break
        job.report(f"Learning a normalising flow (variance {best.variance:.2g})")
        sampler = trained(job, best.flow, size, weighed=best.variance < WEIGHED_BELOW)
        gain = sampler.level - best.level
        n_stale += not (sampler.variance < PROGRESS * best.variance or gain > SETTLED)
        if gain > SETTLED or (sampler.variance < GROWTH * best.variance and gain > -SETTLED):
            best = sampler
        if n_stale > MAX_STALE:
            break
    return Sampler(job, best.flow.defensive())


def has_rival(modes: Modes | None) -> bool:
    """Whether a mode other than the first may hold mass that matters."""
    if modes is None or len(modes) == 1:
        return False
    return not modes.complete or bool(
        np.logaddexp.reduce(modes.log_masses[1:]) > modes.log_masses[0] - NEGLIGIBLE
    )


def run(job: "Job") -> Iterator[Estimate | None]:
    job.require_smooth("A normalising flow", MAX_DIM)
    if not job.integrand.has_gradient:
        raise UnsuitableError("A normalising flow needs the density's gradient.")
    if has_rival(job.reduced.modes):
        raise UnsuitableError("A normalising flow needs a single mode.")
    before = current_budget().spent
    sampler = learned(job)
    if sampler.variance > MOST_VARIANCE:
        sampler.anneal()
    sunk = current_budget().spent - before
    while True:
        how = f"by {'annealed ' * (sampler.n_steps > 1)}importance sampling from a normalising flow"
        for found in sampler.estimates():
            if has_long_tail(found):
                break
            yield replace(found, how=how, sunk=sunk)
        else:
            return
        sampler.anneal()


def has_long_tail(found: Estimate) -> bool:
    """Whether the weights' variance is in doubt, and not only by a few that are harmless."""
    is_uneven = found.sample.efficiency < UNEVEN
    return bool(found.problems) or (is_uneven and found.diagnostics["pareto_k"] > FINITE_VARIANCE)


def draw_work(job: "Job") -> float:
    return job.integrand.work + 2 * Flow.work(job.integrand.dim)


def round_work(job: "Job") -> float:
    n_steps, n_draws = FIRST_ROUND
    own = Flow.step_work(job.integrand.dim, n_draws) + 3 * job.target.program.work_per_call
    return n_steps * (own + n_draws * job.integrand.reduced.gradient_work)


def forecast(job: "Job") -> Forecast | None:
    integrand = job.integrand
    suits = (
        job.is_smooth(MAX_DIM)
        and not job.target.has_thresholds
        and not has_rival(one_copy(job).known_modes)
    )
    if not (suits and integrand.dim >= FEWEST_DIM and integrand.gradient_repays):
        return None
    n_draws = TYPICAL_DRAWS * max((0.01 / job.target_error) ** 2, 0.2)
    return Forecast(TYPICAL_ROUNDS * round_work(job) + n_draws * draw_work(job), 0.8)


def whole_forecast(job: "Job") -> Forecast | None:
    """Funnels make it less likely to suit."""
    reduced = job.reduced
    if not reduced.integrand.eliminations or has_rival(reduced.known_modes) or len(job.sightings):
        return None
    own = forecast(job)
    # The search for the reduced density's modes is shared with its other routes.
    searching = 0.0 if reduced.known_modes else reduced.fixed_work
    return own and Forecast(own.work + WHOLE_CHANCE * searching, WHOLE_CHANCE)


ESTIMATOR = Estimator(
    name="importance sampling from a normalising flow",
    run=counting_copies(run),
    forecast=forecast,
    method="flow",
)
# Eliminations may cost more for each point than they save, as a flow handles Gaussians with ease.
ON_THE_WHOLE = Estimator(
    name="importance sampling from a normalising flow for every parameter",
    run=run,
    forecast=whole_forecast,
    job_for=lambda job: job.whole,
)
