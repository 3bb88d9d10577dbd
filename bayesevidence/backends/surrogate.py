"""Importance sampling for an integrand that is costly, by way of a cheap surrogate.

A polynomial is fitted to the log weights of a pilot sample, which gives a surrogate g for the
integrand f. Then Z = E_q[g / q] + E_q[(f - g) / q]. The first mean takes many draws and the second
a few, so the surrogate is a control variate whose misfit adds no bias. This is multifidelity Monte
Carlo (Peherstorfer, Willcox and Gunzburger 2018).
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.polynomial import (
    FIT_DEPTH,
    POINTS_PER_TERM,
    Surrogate,
    around_prior,
    around_proposal,
)
from bayesevidence.budget import SECOND
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.rqmc import ImportanceSampler
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import log_mean, normalised, tail_diagnostics

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 40
MAX_TERMS = 2200
FIT_SPEED = 6
FIT_WORK = 50e-6 * SECOND  # Of all the fits, over the cube of the dimension.
MAX_ADAPTATIONS = 3
EFFICIENT = 0.2
MAX_POOR = 2  # Rounds in which the proposal may be half as efficient.
LEARNING_RATIO = 1.5  # Of the checks that are still needed to the points so far.
N_TYPICAL = 256
CLEARLY_WORSE = 1.5  # A baseline with so many times the other's misfit is not tried again.
PILOT_PER_DIMENSION = 32
MAX_PILOTS = 24  # Points to learn from, in multiples of the first pilot.
OVERSAMPLING = 16  # The surrogate's draws for each pilot point, and first checks for each point.
EXTRA_DOF = 3.0  # The proposal's degrees of freedom are at most the dimension plus this.
MAX_SHORTFALL = 0.5
SAMPLING_MARGIN = 1.7  # How much further below the target to take the surrogate's own error.
# Nominal times: for learning, for sampling the surrogate, and for the checks foreseen and made.
LEARNING_SECONDS = 5
SECONDS = 2
FORESEEN_SECONDS = 20
CHECKING_SECONDS = 30
# Stopping when the spread of skewed checks looks small biases it low. Held by tests/calibration.
STOPPING_INFLATION = 1.25
MIN_CHECKS = 512
MOST_GROWTH = 0.5
UNSEEN_MISFIT = 3.0  # In multiples of the largest that was seen.
DEFENCE = 0.5  # Checks that ignore the surrogate, for each one that follows it.


def checked(job: "Job", drawn: WeightedSample, n: int) -> tuple[WeightedSample, np.ndarray]:
    """Evaluate n of the surrogate's draws; give them, and each one's estimate of its shortfall."""
    points = drawn.points
    log_weights = drawn.log_weights
    guesses = drawn.log_densities
    weights = normalised(log_weights) * len(points)
    # The surrogate is most doubtful far out, so some checks go there whatever it says.
    remoteness = np.clip(np.median(guesses) - guesses, 1, FIT_DEPTH)
    chances = weights + DEFENCE * remoteness / remoteness.mean()
    chances /= chances.mean()
    chosen = job.rng.choice(len(points), n, p=chances / len(points))
    values = job.integrand(points[chosen])
    log_ratios = log_weights[chosen] - log_mean(log_weights)[0] + values - guesses[chosen]
    log_ratios = np.nan_to_num(log_ratios, nan=-np.inf, neginf=-np.inf) - np.log(chances[chosen])
    shortfalls = np.exp(log_ratios.clip(max=200)) - (weights / chances)[chosen]
    return WeightedSample(points[chosen], log_ratios, log_densities=values), shortfalls


class Checks:
    """The true density at some of a surrogate's draws, which gives the ratio of their integrals.

    A patch that none of n checks has hit may hold a share of about 1 / n. If the surrogate
    `knows_its_gaps` and has filled them, its misfit there is taken to be like that seen elsewhere.
    """

    def __init__(self, job: "Job", knows_its_gaps: bool = False) -> None:
        self.job = job
        self.knows_its_gaps = knows_its_gaps
        self.samples: list[WeightedSample] = []
        self.shortfalls = np.zeros(0)
        self.error = math.inf

    def __len__(self) -> int:
        return self.shortfalls.size

    @property
    def ratio(self) -> float:
        return max(1 + self.shortfalls.mean(), 1e-3)

    def add(self, drawn: WeightedSample, n: int) -> WeightedSample:
        """Check n more of the draws, and give all that have been."""
        sample, found = checked(self.job, drawn, n)
        self.samples.append(sample)
        self.shortfalls = np.append(self.shortfalls, found)
        n = len(self)
        spread = self.shortfalls.std() / self.ratio * math.sqrt(1 / n + 1 / len(drawn))
        misfit = UNSEEN_MISFIT * np.abs(self.shortfalls).max() if self.knows_its_gaps else 1
        unseen = min(misfit, 1) / n
        self.error = math.hypot(STOPPING_INFLATION * spread, unseen)
        self.job.report(f"Correcting a surrogate for the density (error {self.error:.2g})")
        return WeightedSample.joined(self.samples)

    def applied_to(self, sampler: ImportanceSampler, how: str) -> Estimate:
        """The estimate from these checks and a sampler of the surrogate."""
        log_evidence, mcse = sampler.log_integral()
        sample = WeightedSample.joined(self.samples)
        return Estimate(
            log_evidence=log_evidence + math.log(self.ratio),
            mcse=math.hypot(mcse, self.error),
            method="importance",
            how=how,
            diagnostics=tail_diagnostics(sample.log_weights)[0] | {"n_modes": 1},
            sample=sample,
            surrogate_sample=sampler.sample,
            surrogate=sampler.log_density,
        )


class SurrogateFit:
    """Holds the points evaluated so far, a `proposal` and `cheap`, a job fitted to them."""

    def __init__(self, job: "Job") -> None:
        self.job = job
        self.samples: list[WeightedSample] = []
        self.baselines = ["proposal", "prior"]
        d = job.integrand.dim
        self.proposal = Mixture.around(job.modes, job.integrand.heavy)
        self.n_pilot = 2 ** math.ceil(math.log2(d * max(d, PILOT_PER_DIMENSION)))
        for _ in range(2):
            self.samples.append(importance.pilot(job, self.proposal, self.n_pilot))
            if not self.samples[-1].ess:
                raise UnsuitableError("The density is zero around its mode.")
            self._reshape(self.samples)
        self.level = log_mean(self.samples[-1].log_weights)[0]

    @property
    def n_points(self) -> int:
        return sum(map(len, self.samples))

    def _reshape(self, samples: list[WeightedSample]) -> None:
        better = importance.improved(self.proposal, importance.pooled(samples), 0, self.job.rng)
        # The tails must reach well past the surrogate's, where it may have missed some mass.
        self.proposal = replace(better, dof=min(better.dof, EXTRA_DOF + better.dim))

    def _refit(self) -> None:
        self.job.report(f"Fitting a surrogate for the density to {self.n_points:,} points")
        job = self.job
        # A fit should cost no more than the points that it is fitted to.
        n_terms = min(int(math.sqrt(FIT_SPEED * job.integrand.work)), MAX_TERMS)
        baselines = {"proposal": around_proposal(self.proposal)}
        if "prior" in self.baselines:
            typical = importance.pooled(self.samples).resampled(N_TYPICAL, job.rng)
            if found := around_prior(
                job.integrand, np.vstack([typical, self.samples[-1].points[:N_TYPICAL]])
            ):
                baselines["prior"] = found
        fits = {
            name: Surrogate(baseline, self.proposal, self.samples, self.level, n_terms)
            for name, baseline in baselines.items()
            if name in self.baselines
        }
        surrogate = min(fits.values(), key=lambda each: each.misfit)
        self.baselines = [x for x in fits if fits[x].misfit <= CLEARLY_WORSE * surrogate.misfit]
        stricter = replace(self.job, target_error=self.job.target_error / SAMPLING_MARGIN)
        self.cheap = stricter.on(self.job.integrand.with_density(surrogate, surrogate.work))

    def _adapted_draws(self) -> WeightedSample:
        """The surrogate's draws are cheap, so they shape the proposal better than the pilots."""
        n = OVERSAMPLING * self.n_pilot
        drawn = importance.pilot(self.cheap, self.proposal, n)
        for _ in range(MAX_ADAPTATIONS):
            if drawn.efficiency > EFFICIENT:
                break
            self._reshape([drawn])
            drawn = importance.pilot(self.cheap, self.proposal, n)
        return drawn

    def learn(self) -> Checks:
        """Evaluate more points for as long as that costs less than the checks that it saves.

        If the last of them are many, they serve better as the first checks than in another fit.
        """
        most = min(
            self.job.affordable(LEARNING_SECONDS),
            POINTS_PER_TERM * MAX_TERMS,
            MAX_PILOTS * self.n_pilot,
        )
        n_poor = 0
        while True:
            self._refit()
            drawn = self._adapted_draws()
            n_poor += drawn.efficiency < EFFICIENT / 2
            if n_poor > MAX_POOR:
                raise UnsuitableError("No ellipse is a good proposal for the density.")
            checks = Checks(self.job)
            self.samples.append(checks.add(drawn, self.n_points // 2))
            shortfalls = checks.shortfalls
            self._reshape(self.samples)
            n_needed = (2 * shortfalls.std() / self.job.target_error) ** 2
            if n_needed < LEARNING_RATIO * self.n_points or self.n_points > most:
                break
        if not (
            n_needed < self.job.affordable(FORESEEN_SECONDS)
            and abs(shortfalls.mean()) < MAX_SHORTFALL
        ):
            raise UnsuitableError("No polynomial is a good surrogate for the density.")
        if len(checks) > MIN_CHECKS and n_needed < LEARNING_RATIO * self.n_points:
            self.samples.pop()
            return checks
        self._refit()
        return Checks(self.job)


def repays(integrand: Integrand) -> bool:
    d = integrand.dim
    return 0 < d <= MAX_DIM and integrand.work > 6e-6 * SECOND * (1 + d / 8)


def run(job: "Job") -> Iterator[Estimate | None]:
    if len(job.modes) > 1:
        raise UnsuitableError("A surrogate needs a single mode.")
    if importance.has_no_peak(job):
        yield None
    fit = SurrogateFit(job)
    first = min(OVERSAMPLING * fit.n_points, job.affordable(CHECKING_SECONDS))
    for n_checks in (first, job.affordable(math.inf)):
        checks = fit.learn()
        sampler = importance.sampled_for(fit.cheap, fit.proposal, SECONDS)
        drawn = sampler.sample
        allowed = job.target_error / importance.last_margin(job)
        wanted = math.sqrt(max(allowed**2 - sampler.log_integral()[1] ** 2, allowed**2 / 2))
        sample = checks.add(drawn, MIN_CHECKS)
        while checks.error > wanted and len(checks) * (checks.error / wanted) ** 2 <= n_checks:
            growth = min((checks.error / wanted) ** 2 - 1, MOST_GROWTH)
            sample = checks.add(drawn, max(MIN_CHECKS // 2, int(growth * len(checks))))
        fit.samples.append(sample)
        if dominated := tail_diagnostics(sample.log_weights)[1]:
            continue
        yield checks.applied_to(sampler, "by importance sampling through a fitted surrogate")
        if checks.error < wanted:
            return
    if dominated:
        raise UnsuitableError("The surrogate for the density misses part of it.")


def forecast(job: "Job") -> Forecast | None:
    integrand = job.integrand
    suits = job.is_smooth(MAX_DIM) and job.may_be_unimodal and not job.target.has_thresholds
    if not (suits and repays(integrand)):
        return None
    d = integrand.dim
    n_evaluations = (1500 + 20 * d**2) * max((0.01 / job.target_error) ** 2, 0.5)
    chance = importance.from_a_peak(job, min(0.8, 1 - d / (MAX_DIM + 10)))
    return Forecast(n_evaluations * integrand.work + FIT_WORK * d**3, chance)


ESTIMATOR = Estimator(name="importance sampling through a surrogate", run=run, forecast=forecast)
