"""Importance sampling from a mixture of transport maps, for curved, skewed and hollow posteriors.

The proposal q is learned from its own weighted draws, by the cross-entropy method (Rubinstein and
Kroese 2004). Where evaluations are cheap it starts across the prior, and follows the tempered
densities base^(1 - β) f^β. Otherwise it starts from the modes. The estimate comes from fresh
draws, as Z = E_q[f / q].
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.by_symmetry import counting_copies
from bayesevidence.budget import SECOND, current_budget
from bayesevidence.errors import UnsuitableError
from bayesevidence.modes.ascent import ascent_work, local_modes
from bayesevidence.modes.axis_search import mixes
from bayesevidence.modes.box import Box
from bayesevidence.modes.periodogram import sine_arguments
from bayesevidence.modes.search import distinct
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.particles import next_step
from bayesevidence.numerics.proposals import NEWCOMERS_SHARE
from bayesevidence.numerics.rqmc import importance_sample
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.transport import Component, Transport
from bayesevidence.numerics.weights import log_mean, normalised, resample

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 40
MAX_MODES = 28
MAX_COMPONENTS = 32
# Draws for each dimension: in a pilot, times the root of the number of components; the effective
# ones that each component needs; and the most that it is fitted to.
PILOT_PER_DIMENSION = 100
FEWEST_EFFECTIVE = 30
FITTED_PER_DIMENSION = 120
N_POOLED = 3  # The latest pilots, which the maps are fitted to.
# Tempering is for evaluations of at most this work, and costs so much times (10 + dimension)².
TEMPERED_UP_TO = 6e-6 * SECOND
TEMPERING_WORK = 0.001 * SECOND
N_PRIOR_DRAWS = 256
BASE_RANGE = 3.0  # The middle two thirds of the prior, in the base's standard deviations.
WIDEST = 1e150  # Its square is still a double.
KEPT = 0.4  # The share of the effective size that a step in temperature keeps.
KEPT_IF_FEW = 0.95
MAX_GROWTH = 4  # Of the pilots, where their effective draws are too few.
MAX_STARVED = 3  # Steps in which they still are.
MAX_STEPS = 80
THOROUGH_EVERY = 4  # Steps.
STARTS = (8, 64)  # The fewest and the most from the tempered densities, within this work.
SEARCH_WORK = 0.2 * SECOND
# Spreading from the modes takes so many rounds, at 1 - WARMING / √(dimension + 1).
SPREADING_ROUNDS = 7
WARMING = 0.9
MAX_NEW = 2  # Components gained at once.
MAX_ROUNDS = 16  # At the last temperature.
EFFICIENT = 0.6
HOPELESS = 0.02
PROGRESS = 1.08  # A round that gains less than this in efficiency is stale.
MAX_STALE = 3
# The proposal from so many steps before the last is kept as a defence, at these odds.
DEFENCE_STEPS = 3
DEFENCE = 0.2
UNCOVERED = 3.0  # A log weight at a mode, over the typical one, that earns it a component.
# More for each dimension, on a ridge. Log weights reach about 0.3 for each where one is covered,
# and where one is lost they pass 1.2.
RIDGE_EXCESS = 0.6
LEAST_MODE = 1e-4  # Of the mass.
FEWEST_ON_RIDGE = 3  # Ends of a search, which show that its basin is easily found.
HOW = "by importance sampling from transport maps"


class Learner:
    """Holds the `proposal`, and the latest draws from it."""

    def __init__(self, job: "Job") -> None:
        self.job = job
        self.box = box = Box(job.integrand)
        self.samples: list[WeightedSample] = []
        self._growth = 1.0
        self._visited: list[np.ndarray] = []
        self._warmer: Transport | None = None
        draws = box.of_theta(job.integrand.guess(N_PRIOR_DRAWS, job.rng))
        low, self._middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        self._widths = (high - low) / BASE_RANGE + 1e-12
        if not (self._widths < WIDEST).all():
            raise UnsuitableError("The prior is too wide for a transport map to start across it.")
        across = Component.around(self._middle, np.diag(self._widths), box.angles)
        self.proposal = Transport((across,), np.ones(1))

    def _draw(self) -> WeightedSample:
        wanted = PILOT_PER_DIMENSION * self.proposal.dim * math.sqrt(len(self.proposal.shares))
        n = 2 ** math.ceil(math.log2(wanted * self._growth))
        self.samples.append(importance_sample(self.box, self.proposal, n, self.job.rng))
        del self.samples[:-N_POOLED]
        if not self.samples[-1].ess:
            raise UnsuitableError("The density is zero wherever the transport maps lead.")
        return self.samples[-1]

    def _log_ratios(self, sample: WeightedSample) -> np.ndarray:
        """Of the density to a normal base as wide as the prior."""
        return (
            sample.log_densities + (((sample.points - self._middle) / self._widths) ** 2).sum(1) / 2
        )

    def _pooled(self, beta: float) -> WeightedSample:
        """The latest draws, weighted for a temperature."""
        usable = (each[each.log_weights > -np.inf] for each in self.samples)
        return importance.pooled(
            [
                replace(x, log_weights=x.log_weights - (1 - beta) * self._log_ratios(x))
                for x in usable
            ]
        )

    @property
    def _fewest(self) -> float:
        return FEWEST_EFFECTIVE * self.proposal.dim * len(self.proposal.shares)

    def refit(self, sample: WeightedSample, thorough: bool) -> None:
        """Fit the components again, and try to split one that leaves the weights uneven."""
        fewest = min(self._fewest, len(sample) / 4)
        log_weights = sample.log_weights - sample.log_weights.max()
        weights = normalised(next_step(log_weights, fewest, 1.0) * log_weights)
        # Light draws are thinned, which saves most of a fit's cost and little of its precision.
        owned = self.proposal.owned(sample.points, weights)
        parts = (owned / np.maximum(owned.sum(1), LEAST_MODE)[:, None]).max(0)
        chances = np.minimum(parts * FITTED_PER_DIMENSION * self.proposal.dim, 1)
        kept = self.job.rng.random(len(sample)) < chances
        points = sample.points[kept]
        weights = weights[kept] / chances[kept]
        self.proposal = proposal = self.proposal.pruned(points, weights).fitted(
            points, weights, thorough
        )
        if len(proposal.shares) < MAX_COMPONENTS:
            chosen = self.job.rng.choice(len(points), 1, p=weights**2 / (weights @ weights))
            worst = int(proposal.owned(points[chosen], np.ones(1)).argmax())
            self.proposal = proposal.split(worst, points, weights, thorough)

    def temper(self) -> None:
        """Follow the tempered densities from across the prior to the posterior."""
        beta = 0.0
        path = []
        n_starved = 0
        for step in range(MAX_STEPS):
            self.job.report(f"Tempering the proposal (step {step + 1})")
            path.append(self.proposal)
            self._draw()
            sample = self._pooled(beta)
            log_ratios = self._log_ratios(sample)
            if sample.ess < self._fewest / KEPT:
                n_starved += self._growth == MAX_GROWTH and sample.ess < self._fewest
                self._growth = min(2 * self._growth, MAX_GROWTH)
            floor = max(KEPT * sample.ess, min(self._fewest, KEPT_IF_FEW * sample.ess))
            rise = next_step(log_ratios - log_ratios.max(), floor, 1 - beta, sample.log_weights)
            beta = 1.0 if rise == 1 - beta else beta + rise
            sample = self._pooled(beta)
            self._visited.append(sample.resampled(STARTS[1], self.job.rng))
            self.refit(sample, step % THOROUGH_EVERY == THOROUGH_EVERY - 1)
            if beta == 1:
                self._warmer = path[-DEFENCE_STEPS:][0]
                return
            if n_starved > MAX_STARVED:
                break
        raise UnsuitableError("Tempering a proposal did not reach the posterior.")

    def further_modes(self) -> Modes:
        """The known modes, and those that the optimiser reaches from the tempered densities."""
        integrand = self.job.integrand
        n = int(np.clip(SEARCH_WORK / ascent_work(integrand), *STARTS))
        starts = self.job.rng.permutation(np.vstack(self._visited[len(self._visited) // 3 :]))[:n]
        ends = local_modes(integrand, self.box.to_theta(starts), self.job.modes.scales[0])
        return distinct(self.job.modes.joined(ends[ends.converged]))[0]

    def uncovered(self, modes: Modes, excess: float = UNCOVERED) -> np.ndarray:
        """Each mode's share of the mass by Laplace's method, or zero if the proposal reaches it."""
        centres = self.box.of_theta(modes.points)
        level = log_mean(self._draw().log_weights)[0]
        weights = self.box(centres) - self.proposal.log_density(centres) - level
        return np.exp(np.minimum(modes.log_masses - level, 0)) * (weights > excess)

    def cover(self, modes: Modes) -> None:
        """Give a component to each mode that the proposal would seldom reach."""
        modes = modes[np.argsort(-modes.log_masses)[:MAX_MODES]]
        centres = self.box.of_theta(modes.points)
        slopes = self.box.slopes(centres)
        if self.samples:
            shares = self.uncovered(modes)
        else:
            shares = normalised(modes.log_masses)
            self.proposal = Transport((), np.zeros(0))
        wanted = np.flatnonzero((shares > LEAST_MODE) & (slopes > 0).all(1))
        roots = slopes[..., None] * modes.scales
        new = [Component.around(centres[i], roots[i], self.box.angles) for i in wanted]
        self.proposal = self.proposal.joined(new, np.sqrt(shares[wanted]) / (1 + wanted.size))
        if not self.proposal.components:
            raise UnsuitableError("The modes lie on the bounds of the prior.")

    def grow(self, sample: WeightedSample) -> None:
        """Copy components to the draws that add most to the variance of the weights."""
        proposal = self.proposal
        if n := min(MAX_NEW, MAX_COMPONENTS - len(proposal.shares)):
            in_variance = (
                sample.log_weights + sample.log_densities - proposal.log_density(sample.points)
            )
            points = sample.points[np.unique(resample(in_variance, n, self.job.rng))]
            owners = proposal.owned(points, np.ones(len(points))).argmax(0)
            new = [proposal.components[i].moved_to(x) for i, x in zip(owners, points, strict=True)]
            self.proposal = proposal.joined(new, np.full(len(new), NEWCOMERS_SHARE / len(new)))

    @np.errstate(all="ignore")
    def refitted(self, sample: WeightedSample) -> Transport:
        """After learning from a long run that fell short."""
        sample = sample[sample.log_weights > -np.inf]
        self.grow(sample)
        self.refit(sample, thorough=False)
        self.refit(sample, thorough=True)
        return self.defended

    def spread(self, n_rounds: int = SPREADING_ROUNDS) -> None:
        """Follow a warmer density outwards from the modes, along any ridges."""
        beta = 1 - WARMING / math.sqrt(self.proposal.dim + 1)
        for step in range(n_rounds):
            self.job.report(f"Spreading the proposal (round {step + 1})")
            self._draw()
            sample = self._pooled(beta)
            if step and sample.efficiency < EFFICIENT / 2:
                self.grow(replace(sample, log_densities=beta * sample.log_densities))
            self.refit(sample, step > 0)
        self._warmer = self.proposal

    def polish(self) -> float:
        """Refit until the proposal is efficient or stops improving, and give its efficiency."""
        best, best_efficiency = self.proposal, 0.0
        n_stale = n_drawn = 0
        for step in range(MAX_ROUNDS):
            self.job.report(f"Adapting the transport maps (round {step + 1})")
            self.refit(self._pooled(1.0), thorough=True)
            drawn = self._draw()
            n_drawn += len(drawn)
            n_stale = 0 if drawn.efficiency > PROGRESS * best_efficiency else n_stale + 1
            if drawn.efficiency > best_efficiency:
                best, best_efficiency = self.proposal, drawn.efficiency
            repaid = best_efficiency * n_drawn > (1 - best_efficiency) / self.job.target_error**2
            if best_efficiency > EFFICIENT or repaid or n_stale > MAX_STALE:
                break
        self.proposal = best
        return best_efficiency

    @property
    def defended(self) -> Transport:
        """With the warmer proposal, which reaches further along a ridge than any fit can."""
        assert self._warmer is not None
        return self.proposal.joined(list(self._warmer.components), DEFENCE * self._warmer.shares)


def starts_from_modes(job: "Job") -> bool:
    """Where tempering would be too dear, or would only find what a periodogram has."""
    return job.integrand.work > TEMPERED_UP_TO or bool(sine_arguments(job.target))


def learned(job: "Job") -> Learner:
    learner = Learner(job)
    if starts_from_modes(job):
        modes: Modes | None = job.modes
        learner.cover(job.modes if are_few(job.modes) else job.modes[:1])
        learner.spread()
    else:
        try:
            modes = job.modes
        except UnsuitableError:
            modes = None  # The density may have no peak, and tempering needs none.
        learner.temper()
    # Runs along a ridge end in many places. A proposal that finds them all by itself shows that.
    if modes and not are_few(modes):
        n_weighty = np.count_nonzero(normalised(modes.log_masses) > LEAST_MODE)
        is_lucky = starts_from_modes(job) and n_weighty < FEWEST_ON_RIDGE
        excess = UNCOVERED + RIDGE_EXCESS * job.integrand.dim
        if is_lucky or (learner.uncovered(modes, excess) > LEAST_MODE).any():
            raise UnsuitableError("The transport maps may miss some of the modes.")
    if modes and not starts_from_modes(job):
        learner.cover(learner.further_modes())
    if learner.polish() < HOPELESS:
        raise UnsuitableError("No mixture of transport maps fits the posterior.")
    return learner


def are_few(modes: Modes) -> bool:
    """Whether the modes are all known, and each that matters can have a component."""
    return modes.complete and normalised(modes.log_masses)[MAX_MODES:].sum() < LEAST_MODE


@counting_copies
def run(job: "Job") -> Iterator[Estimate | None]:
    job.require_smooth("A transport map", MAX_DIM)
    before = current_budget().spent - job.search_spent
    with np.errstate(all="ignore"):
        learner = learned(job)
    sunk = current_budget().spent - job.search_spent - before
    in_box = job.on(job.integrand.with_density(learner.box, job.integrand.work))
    for found in importance.restarted(in_box, learner.defended, learner.refitted):
        sample = learner.box.in_theta(found.sample)
        yield replace(found, how=HOW, sample=sample, sunk=sunk)


def forecast(job: "Job") -> Forecast | None:
    """It goes first where there are angles, which other proposals would tear apart."""
    integrand = job.integrand
    if not (job.is_smooth(MAX_DIM) and integrand.dim > 1) or job.target.has_thresholds:
        return None
    sampling = importance.predicted_work(job)
    # Hierarchies have funnels of their own kind, which eliminations and particles suit better.
    is_flat = all(x.log_prior.sources & ~x.input.sources == 0 for x in job.target.variables)
    chance = 0.8 if is_flat and not any(each.size > 1 for each in mixes(job.target)) else 0.2
    if not starts_from_modes(job):
        return Forecast(sampling + TEMPERING_WORK * (10 + integrand.dim) ** 2, chance)
    has_angles = bool(sine_arguments(job.target) and Box(integrand).angles.size)
    return Forecast(sampling * (0.5 if has_angles else 1.5), importance.from_a_peak(job, chance))


ESTIMATOR = Estimator(
    name="importance sampling from transport maps", run=run, forecast=forecast, method="transport"
)
