"""One pass of sequential Monte Carlo through a model's observations.

Particles are reweighted by each step until too few count, and then renewed. A step that would
leave too few at once is taken in fractions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import optimize

from bayesevidence.backends import importance
from bayesevidence.backends.job import Job
from bayesevidence.backends.mixture import Mixture
from bayesevidence.backends.moves import Mover
from bayesevidence.backends.weights import effective_size, normalised
from bayesevidence.errors import EvidenceError
from bayesevidence.graph.expr import Expr, concat
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.sequential.population import (
    N_ISLANDS,
    Population,
    best_redrawn,
    has_several_modes,
    moved,
    redrawn,
)
from bayesevidence.sequential.rows import only
from bayesevidence.sequential.steps import Steps
from bayesevidence.structure.integrand import log_sum

KEPT = 0.4  # Share of the effective sample size that is left when particles are renewed.
MAX_RENEWALS = 2_000  # Within one step.
FIRST_BLOCK, WIDEST_BLOCK = 16, 512  # Steps evaluated at once.


@dataclass(frozen=True, eq=False)
class Watched:
    """Quantities whose posterior means are wanted: each element's, just before its step."""

    expr: Expr
    step: np.ndarray


@dataclass(eq=False)
class Blocks:
    """Programs for runs of steps, built once for every pass."""

    steps: Steps
    watched: Sequence[Watched] = ()
    _programs: dict[int, tuple[Program, list[np.ndarray]]] = field(default_factory=dict)

    def stop(self, start: int) -> int:
        return min(start + int(np.clip(start, FIRST_BLOCK, WIDEST_BLOCK)), self.steps.count)

    def starting_at(self, start: int) -> tuple[Program, list[np.ndarray]]:
        """A program for the log likelihoods and watched elements, and which elements those are."""
        if start not in self._programs:
            stop = self.stop(start)
            block = self.steps.between(start, stop)
            terms = concat([each.log_likelihood for each in block.target.observations])
            chosen = [np.flatnonzero((w.step >= start) & (w.step < stop)) for w in self.watched]
            outputs = [weighted_sum([addends(terms, 1.0, block.of_element - start)], stop - start)]
            outputs += [only(w.expr, each) for w, each in zip(self.watched, chosen, strict=True)]
            self._programs[start] = Program(outputs), chosen
        return self._programs[start]


class Pass:
    """Runs through the steps at a learning rate.

    Attributes
    ----------
    log_evidence : ndarray
        After 0 to n steps.
    deviation : ndarray
        Each island's relative departure from that evidence, a row per island.
    expected, means : ndarray, list of ndarray
        Posterior means of each step's log likelihood and of what is watched. The first row
        pools the islands, and each later row is one island's first-order departure added to it.
    work : float
        Rough nanoseconds spent.
    """

    def __init__(self, blocks: Blocks, job: Job, n_particles: int, rate: float = 1.0) -> None:
        self.blocks, self.steps, self.job, self.rate = blocks, blocks.steps, job, rate
        target, count = self.steps.target, self.steps.count
        self.log_evidence, self.deviation = np.zeros(count + 1), np.zeros((N_ISLANDS, count + 1))
        self.expected = np.zeros((N_ISLANDS + 1, count))
        self.means = [np.zeros((N_ISLANDS + 1, each.step.size)) for each in blocks.watched]
        self.work = self.undefined_share = 0.0
        self.n_redraws = self.n_moves = 0
        self._mover = Mover(target.discrete[target.coordinates], job.rng)
        self._step, self._fraction, self._anchor = 0, 0.0, 0.0
        self._n_failures = self._wait = self._n_within_step = 0
        with np.errstate(all="ignore"):
            self._seek_modes = has_several_modes(self._job_at(count))
            self._adopt(Population.from_prior(replace(job, target=target), n_particles))
            start = 0
            while start < count:
                while self._step < blocks.stop(start):
                    job.report(f"Observation {self._step + 1:,} of {count:,} at rate {rate:.3g}")
                    self._advance(start)
                start = self._step
            self._redraw(self._job_at(count), count)

    def _adopt(self, population: Population) -> None:
        self.population, self._floor = population, KEPT * population.efficiency * len(population)

    def _job_at(self, n_steps: int, fraction: float = 0.0) -> Job:
        target = self.steps.target_at(n_steps, fraction, self.rate)
        # Inner integrals can be rough, since the weights of fresh draws correct them.
        return replace(self.job, target=target, target_error=0.3)

    def _advance(self, start: int) -> None:
        """Go as far through the block as the particles allow, and renew them if they ran out."""
        (program, chosen), first = self.blocks.starting_at(start), self._step
        points, before = self.population.points, self.population.log_weights
        likelihoods, *watched = program(points)
        self.work += len(points) * (program.work + 30 * likelihoods.shape[1])
        undefined = ~(likelihoods[:, first - start :] < np.inf)
        likelihoods = np.where(undefined, -np.inf, likelihoods[:, first - start :])
        gains = self.rate * likelihoods
        gains[:, 0] *= 1 - self._fraction
        path = np.cumsum(np.column_stack([before, gains]), axis=1)
        peaks = path.max(0)
        weights = np.exp(path - peaks)
        sums = weights.sum(0)
        weights /= sums
        enough = 1 / np.einsum("ij,ij->j", weights, weights)[1:] >= self._floor
        n_taken = enough.size if enough.all() else int(np.argmin(enough))

        # A step that is under way has had its means recorded.
        new = np.arange(int(self._fraction > 0), min(n_taken + 1, enough.size))
        self.expected[:, first + new] = island_means(likelihoods[:, new], weights[:, new])
        lost = (weights[:, new] * undefined[:, new]).sum(0).max(initial=0.0)
        self.undefined_share = max(self.undefined_share, lost)
        for each, means, values, elements in zip(
            self.blocks.watched, self.means, watched, chosen, strict=True
        ):
            column = each.step[elements] - first
            due = np.isin(column, new)
            means[:, elements[due]] = island_means(values[:, due], weights[:, column[due]])

        taken = np.arange(1, n_taken + 1)
        self.log_evidence[first + taken] = (peaks + np.log(sums / len(points)))[taken]
        shares = weights[:, taken].reshape(N_ISLANDS, len(points) // N_ISLANDS, n_taken).sum(1)
        self.deviation[:, first + taken] = N_ISLANDS * shares - 1
        self.population = Population(points, path[:, n_taken].copy())
        if n_taken:
            self._step, self._fraction, self._n_within_step = first + n_taken, 0.0, 0
        if n_taken < enough.size:
            self._take_part(gains[:, n_taken])

    def _take_part(self, gain: np.ndarray) -> None:
        """Take as much of the next step as leaves enough particles, and renew them."""
        points, before = self.population.points, self.population.log_weights
        surviving = np.where(np.isfinite(gain), before, -np.inf)
        self._n_within_step += 1
        if effective_size(surviving) < 8 or self._n_within_step > MAX_RENEWALS:
            return self._start_over()
        floor = self._floor * min(1, effective_size(surviving) / effective_size(before))
        floor = min(floor, 0.9 * effective_size(surviving))

        def surplus(log_part: float) -> float:
            return effective_size(before + math.exp(log_part) * gain) - floor

        part = 1.0
        if surplus(0.0) < 0:
            log_part = optimize.brentq(surplus, -700, 0, xtol=0.02) if surplus(-700) > 0 else -700
            part = math.exp(log_part)
        self.population = Population(points, before + part * gain)
        self._fraction += part * (1 - self._fraction)
        if part == 1:
            self._finish_step()
        return self._renew()

    def _finish_step(self) -> None:
        self._step, self._fraction, self._n_within_step = self._step + 1, 0.0, 0
        self.log_evidence[self._step], self.deviation[:, self._step] = summary(self.population)

    def _renew(self) -> None:
        job = self._job_at(self._step, self._fraction)
        if self._wait:
            self._wait -= 1
        elif self._redraw(job, self._step + self._fraction):
            self._n_failures = 0
            return
        else:
            self._wait, self._n_failures = 2**self._n_failures // 2, min(self._n_failures + 1, 5)
        spent = self._mover.n_evaluations
        self._adopt(moved(self.population, job, self._mover))
        self.work += (self._mover.n_evaluations - spent) * (job.target.program.work + 1000)
        self.n_moves += 1

    def _redraw(self, job: Job, position: float) -> bool:
        """Replace the particles by fresh draws, if those are good enough."""
        fresh, work = best_redrawn(self.population, job, self._seek_modes)
        self.work += work
        if fresh is None:
            return False
        # The gap between the two estimates built up since the last fresh one: spread it there.
        steps = np.arange(math.floor(self._anchor) + 1, self._step + 1)
        share = (steps - self._anchor) / max(position - self._anchor, 1e-300)
        (old, old_deviation), (new, new_deviation) = summary(self.population), summary(fresh)
        self.log_evidence[steps] += share * (new - old)
        self.deviation[:, steps] += np.outer(new_deviation - old_deviation, share)
        self._anchor, self.n_redraws = position, self.n_redraws + 1
        self._adopt(fresh)
        return True

    def _start_over(self) -> None:
        """Search afresh for parameters that allow a step which the particles rule out."""
        job = self._job_at(self._step + 1)
        try:
            around = [Mixture.around(job.modes)] if job.integrand.dim else []
            proposals = [importance.adapt(job, each) for each in around]
            fresh = redrawn(job, proposals, len(self.population), 8 / len(self.population))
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
        self._anchor, self.n_redraws = self._step, self.n_redraws + 1


def summary(population: Population) -> tuple[float, np.ndarray]:
    """The log evidence, and each island's relative departure from it."""
    islands = population.island_evidences
    return float(log_sum(islands)) - math.log(N_ISLANDS), N_ISLANDS * normalised(islands) - 1


def island_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each column's mean under normalised weights, then that mean as each island would move it."""
    shape = N_ISLANDS, len(values) // N_ISLANDS, values.shape[1]
    sums = np.where(weights > 0, weights * values, 0.0).reshape(shape).sum(1)
    pooled = sums.sum(0)
    return np.vstack([pooled, pooled + N_ISLANDS * (sums - weights.reshape(shape).sum(1) * pooled)])


def island_error(values: np.ndarray) -> np.ndarray:
    """The standard error of the mean over islands, which lie along the first axis."""
    return values.std(0, ddof=1) / math.sqrt(N_ISLANDS)
