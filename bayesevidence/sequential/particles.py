"""One pass of sequential Monte Carlo through a model's observations.

This is iterated batch importance sampling (IBIS; Chopin 2002). Each step multiplies the weights by
its likelihood, and the mean of that, p(y_t | y_1..t-1) ≈ Σ w p(y_t | θ) / Σ w, is its score. When
too few particles count they are rejuvenated. A step that would leave too few is tempered.

An estimate is kept as *views*: the first row pools the islands, and each later row adds one
island's first-order departure to it. The spread of those rows gives its error.
"""

import math
from dataclasses import replace

import numpy as np

from bayesevidence.arrays import check_size
from bayesevidence.backends import importance
from bayesevidence.budget import SECOND, budget_in_force, spend
from bayesevidence.errors import EvidenceError
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.mcmc import Mover
from bayesevidence.numerics.particles import next_step
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import effective_size
from bayesevidence.planner.job import Job
from bayesevidence.sequential.population import N_ISLANDS, best_redrawn, moved, redrawn
from bayesevidence.sequential.steps import Block, Steps

KEPT = 0.4  # Share of the effective sample size that is left when particles are renewed.
MAX_RENEWALS = 2_000  # Within one step.
MAX_SECONDS = 1800  # Nominal, for all of a call's passes.
WEIGHT_WORK = 15  # Rough nanoseconds to reweight one particle by one step.
PACE_FROM_STEP = 32  # The time left is not predicted before this step,
PACE_FROM_WORK = 3 * SECOND  # nor before this work.
FEWEST_SURVIVORS = 8  # Effective particles that must allow a step.
MOST_KEPT = 0.9  # Of the survivors' effective size, so that every part of a step makes progress.
MAX_BACKOFF = 5  # Doublings of the wait for fresh draws, after they have failed.
# How far a running total may lie from a direct one: in standard errors, nats besides, and at most.
MOST_GAP = 4
HARMLESS_GAP = 0.02
LARGE_GAP = 0.3
VAGUE = 0.03  # A prior of which a smaller share survives the first step.
# Inner integrals can be rough, since the weights of fresh draws correct them.
RENEWAL_ERROR = 0.3


class Pass:
    """Runs through the steps with n particles.

    `seek_modes` searches afresh at each renewal. `n_passes` like this one share the limit on time.

    Attributes
    ----------
    log_evidence : ndarray
        Views of it after 0 to n steps.
    expected, means : ndarray, list of ndarray
        Views of the posterior means of each step's log likelihood, and of what is watched.
    surprises : set of int
        The steps next to which a fresh estimate showed the running total to be far out, and
        the first if the prior is vague.
    work : float
        Rough nanoseconds spent.
    """

    @np.errstate(all="ignore")
    def __init__(self, steps: Steps, job: Job, n: int, seek_modes: bool, n_passes: int = 1) -> None:
        self.steps = steps
        self.job = job
        self.seek_modes = seek_modes
        self.n_passes = n_passes
        target = steps.target
        self.log_evidence = np.zeros((N_ISLANDS + 1, steps.count + 1))
        self.expected = np.zeros((N_ISLANDS + 1, steps.count))
        self.means = [np.zeros((N_ISLANDS + 1, each.step.size)) for each in steps.watched]
        self.work = self.undefined_share = 0.0
        self.n_redraws = self.n_moves = 0
        self.surprises: set[int] = set()
        self._mover = Mover(target.discrete[target.coordinates], job.rng)
        self._fraction = self._anchor = 0.0
        self._spent = [(0, 0.0)]
        self._step = self._n_failures = self._wait = self._n_within_step = 0
        prior = replace(job, target=target).prior_sample(n)
        self._adopt(WeightedSample.equal(prior.resampled(n, job.rng)))
        # A pass is many integrals, so the budget only counts its work, and it has its own limit.
        with budget_in_force() as budget, budget.suspended():
            before = budget.spent
            for block in steps.blocks():
                while self._step < block.stop:
                    self._advance(block)
                    self.work = budget.spent - before
                    self._refuse_if_endless()

    def correct(self, log_evidence: np.ndarray | float) -> np.ndarray:
        """Adopt a fresh estimate of the evidence so far.

        The gap to it built up since the last. Returns each running total's share of that gap.
        """
        position = self._step + self._fraction
        shares = np.interp(np.arange(self.steps.count + 1), [self._anchor, position], [0, 1])
        gap = log_evidence - evidence_of(self.population)
        if abs(gap[0]) > min(MOST_GAP * island_error(gap) + HARMLESS_GAP, LARGE_GAP):
            ends = {int(self._anchor), int(self._anchor) + 1, self._step - 1, self._step}
            self.surprises |= {step for step in ends if 0 < step < self.steps.count}
        self.log_evidence += np.outer(gap, shares)
        self._anchor = position
        return shares[1:]

    def _refuse_if_endless(self) -> None:
        """Stop early if the rest would take too long, at the pace of the latest half."""
        step = self._step
        count = self.steps.count
        self._spent.append((step, self.work))
        if step >= PACE_FROM_STEP and self.work > PACE_FROM_WORK:
            steps, work = np.transpose(self._spent)
            pace = (self.work - np.interp(step / 2, steps, work)) / (step / 2)
            check_size(
                f"The expected time in seconds for these {count:,} steps",
                pace * (count - step) * self.n_passes / SECOND,
                MAX_SECONDS * self.job.effort,
                "Use fewer rows or rates, or raise `effort`, which multiplies the limit.",
            )

    def _adopt(self, population: WeightedSample) -> None:
        self.population = population
        self._floor = KEPT * population.ess

    def _job_at(self, n_steps: int, fraction: float = 0.0) -> Job:
        target = self.steps.target_at(n_steps, fraction)
        return replace(self.job, target=target, target_error=RENEWAL_ERROR)

    def _advance(self, block: Block) -> None:
        """Go as far through the block as the particles allow, and renew them if they ran out."""
        first = self._step
        steps = self.steps
        self.job.report(f"Observation {first + 1:,} of {steps.count:,} at rate {steps.rate:.3g}")
        points = self.population.points
        outputs = block.program(points)
        n_scores = len(outputs) - len(block.chosen)
        width = block.stop - first
        likelihoods = outputs[0][:, -width:]
        expected = outputs[n_scores - 1][:, -width:]
        spend(WEIGHT_WORK * outputs[0].size)
        undefined = ~(likelihoods < np.inf)
        likelihoods[undefined] = expected[undefined] = -np.inf
        path = np.column_stack([self.population.log_weights, steps.rate * likelihoods])
        path[:, 1] *= 1 - self._fraction
        peaks = np.cumsum(path, axis=1, out=path).max(0)
        weights = np.exp(path - peaks)
        sums = weights.reshape(N_ISLANDS, -1, width + 1).sum(1)
        totals = sums.sum(0)
        enough = (totals**2 / np.einsum("ij,ij->j", weights, weights))[1:] >= self._floor
        n_taken = width if enough.all() else int(np.argmin(enough))

        # A step that is under way has had its means recorded.
        new = slice(int(self._fraction > 0), min(n_taken + 1, width))
        self.expected[:, first:][:, new] = island_means(expected[:, new], weights[:, new])
        lost = weights[:, new].sum(0, where=undefined[:, new]) / totals[new]
        self.undefined_share = lost.max(initial=self.undefined_share)
        for each, means, values, elements in zip(
            steps.watched, self.means, outputs[n_scores:], block.chosen, strict=True
        ):
            column = each.step[elements] - first
            due = (column >= new.start) & (column < new.stop)
            means[:, elements[due]] = island_means(values[:, due], weights[:, column[due]])

        taken = np.arange(1, n_taken + 1)
        islands = peaks + np.log(N_ISLANDS * sums / len(points))
        self.log_evidence[:, first + taken] = log_mean_views(islands[:, taken])
        self.population = WeightedSample(points, path[:, n_taken].copy())
        if n_taken:
            self._move_to(first + n_taken)
        if n_taken < width:
            self._take_part(steps.rate * (1 - self._fraction) * likelihoods[:, n_taken])

    def _take_part(self, gain: np.ndarray) -> None:
        """Take as much of the next step as leaves enough particles, and renew them."""
        before = self.population
        surviving = effective_size(np.where(np.isfinite(gain), before.log_weights, -np.inf))
        self._n_within_step += 1
        if not self._step and effective_size(before.log_weights + gain) < VAGUE * len(before):
            self.surprises.add(1)
        if surviving < FEWEST_SURVIVORS or self._n_within_step > MAX_RENEWALS:
            return self._start_over()
        floor = min(self._floor * min(1, surviving / before.ess), MOST_KEPT * surviving)
        part = next_step(gain, floor, 1.0, before.log_weights)
        self.population = WeightedSample(before.points, before.log_weights + part * gain)
        self._fraction += part * (1 - self._fraction)
        if part == 1:
            self._finish_step()
        return self._renew()

    def _move_to(self, step: int) -> None:
        self._step = step
        self._fraction = self._n_within_step = 0

    def _finish_step(self) -> None:
        self._move_to(self._step + 1)
        self.log_evidence[:, self._step] = evidence_of(self.population)

    def _renew(self) -> None:
        job = self._job_at(self._step, self._fraction)
        if self._wait:
            self._wait -= 1
        elif fresh := best_redrawn(self.population, job, self.seek_modes):
            self.correct(evidence_of(fresh))
            self._adopt(fresh)
            self.n_redraws += 1
            self._n_failures = 0
            return
        else:
            self._wait = 2**self._n_failures // 2
            self._n_failures = min(self._n_failures + 1, MAX_BACKOFF)
        self._adopt(moved(self.population, job, self._mover))
        self.n_moves += 1

    def _start_over(self) -> None:
        """Search afresh for parameters that allow a step which the particles rule out."""
        job = self._job_at(self._step + 1)
        try:
            around = [Mixture.around(job.modes)] if job.integrand.dim else []
            proposals = [importance.adapt(job, each) for each in around]
            n = len(self.population)
            fresh = redrawn(job, proposals, n, FEWEST_SURVIVORS / n)
        except EvidenceError:
            fresh = None
        if fresh is None:
            raise EvidenceError(
                f"Observation {self._step + 1} has zero probability, or an undefined one, at "
                "every parameter value found, so nothing can be learned past it. Correct it, or "
                "use a likelihood and priors that allow it."
            )
        self._adopt(fresh)
        self._finish_step()
        self._anchor = self._step
        self.n_redraws += 1


def log_mean_views(islands: np.ndarray) -> np.ndarray:
    """Views of the log of a mean, from each island's log along the first axis."""
    pooled = log_sum_exp(islands, 0) - math.log(N_ISLANDS)
    return np.concatenate([[pooled], pooled + np.expm1(islands - pooled)])


def evidence_of(population: WeightedSample) -> np.ndarray:
    return log_mean_views(population.replicate_log_means(N_ISLANDS))


def island_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Views of each column's weighted mean."""
    shape = N_ISLANDS, len(values) // N_ISLANDS, values.shape[1]
    weights = weights.reshape(shape)
    sums = (values.reshape(shape) * weights).sum(1, where=weights > 0)
    masses = weights.sum(1)
    pooled = sums.sum(0) / masses.sum(0)
    return np.vstack([pooled, pooled + N_ISLANDS * (sums - masses * pooled) / masses.sum(0)])


def island_error(views: np.ndarray) -> np.ndarray:
    """The standard error of an estimate, from its views along the first axis."""
    return views[1:].std(0, ddof=1) / math.sqrt(N_ISLANDS)
