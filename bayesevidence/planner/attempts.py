"""Run estimators on a job, always continuing the one that should finish soonest."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import evaluation, importance, monte_carlo
from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.budget import SECOND, OutOfBudgetError, current_budget
from bayesevidence.errors import (
    DivergentError,
    SeveralModesError,
    UnsuitableError,
    ZeroDensityError,
)
from bayesevidence.modes.search import nowhere_positive
from bayesevidence.modes.spikes import SpikeError
from bayesevidence.modes.undefined import UndefinedDensityError
from bayesevidence.planner import choice
from bayesevidence.planner.correction import OutdatedError, corrected
from bayesevidence.planner.verification import INNER_MODES, verified

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

STAYING_POWER = 2.0  # A route that is under way is left only for one so many times cheaper.
# An estimator that adapts often beats the square-root law, so its forecast is at most so many
# times what it has spent.
HORIZON = 12.0
LEAST_UNSUNK = 0.1  # Of an estimator's first step, for the forecast of the next ones.
ADAPTED_BY = 8 * SECOND  # After this work, it no longer does.
# A search may cost so many times the forecast for another integrand, and at least so much.
SEARCH_PATIENCE = 2.0
LEAST_SEARCH_ALLOWANCE = 2 * SECOND
AGREEMENT = 4.0  # Standard errors.
NEGLIGIBLE_GAP = 0.005  # Nats.
HOPELESS = 4.0  # Multiples of the budget. A forecast is too rough to refuse on less.


class SlowSearchError(Exception):
    """The search for modes was given up, after the work that is the argument."""


class Attempt:
    """One estimator's work on one integrand, which can be set aside and taken up again.

    Attributes
    ----------
    outer
        The estimator's latest estimate.
    result
        That estimate once its inner integrals are checked and corrected.
    """

    def __init__(self, estimator: Estimator, job: "Job") -> None:
        self.estimator = estimator
        self.job = job
        self.outer: Estimate | None = None
        self.result: Estimate | None = None
        self.is_open = True
        self._spent = 0.0
        self._steps = self._all_steps()

    @property
    def latest(self) -> Estimate | None:
        return self.result or self.outer

    @property
    def succeeded(self) -> bool:
        done = self.result if not self.is_open else None
        return bool(done and not done.problems and not done.mcse > self.job.target_error)

    @cached_property
    def is_last_resort(self) -> bool:
        """Whether it would have to find rare states by sampling, with no check on that."""
        is_checked = self.estimator is monte_carlo.FOR_WEAK_DATA
        return not is_checked and choice.is_risky(self.job.integrand)

    @property
    def setting_up(self) -> float:
        """The work that every estimator on this integrand needs first, unless it has been done."""
        needless = not self.estimator.needs_modes
        return 0.0 if needless or self.latest or self.job.known_modes else self.job.fixed_work

    def forecast(self) -> Forecast | None:
        """The work still to do. Once under way, the error falls as its square root."""
        if not (latest := self.latest):
            return self.estimator.forecast(self.job)
        shortfall = max((latest.mcse / self.job.target_error) ** 2 - 1, 0.0)
        # Simple Monte Carlo learns nothing, and a user's costly function leaves no room to.
        is_costly = importance.is_costly(self.job)
        is_fixed = latest.method == "monte_carlo" or (is_costly and not latest.surrogate)
        may_improve = not (self.result or is_fixed) and self._spent < ADAPTED_BY
        shortfall = min(shortfall, HORIZON) if may_improve else shortfall
        return Forecast(self._spent * shortfall, STAYING_POWER / (1 + bool(latest.problems)))

    def advance(self) -> None:
        """Get one more estimate."""
        budget = current_budget()
        before = budget.spent - self.job.search_spent
        earlier = self.outer
        self.is_open = False
        self.is_open = next(self._steps, False)
        now = self.outer
        if (
            earlier
            and now
            and now.mcse > 2 * earlier.mcse
            and len(now.sample) < len(earlier.sample)
        ):
            self._spent = 0.0  # It has started afresh, so its error reflects only the new work.
        self._spent += budget.spent - self.job.search_spent - before
        if now and not earlier:
            self._spent = max(self._spent - now.sunk, LEAST_UNSUNK * self._spent)
        if latest := self.latest:
            self.job.report(self.estimator.name.capitalize(), latest.log_evidence, latest.mcse)

    def _all_steps(self) -> Iterator[bool]:
        while True:
            for outer in self.estimator.run(self.job):
                if outer and not np.isfinite(outer.log_evidence):
                    raise nowhere_positive(self.job.integrand)
                self.outer = outer
                yield True
            assert self.outer is not None
            try:
                before = current_budget().spent - self.job.search_spent
                checked = verified(self.job, self.outer)
                # The checks are not repeated, so they say nothing of the correction's cost.
                self._spent = before - (current_budget().spent - self.job.search_spent)
                for result in corrected(self.job, checked):
                    self.result = result
                    yield True
                return
            except OutdatedError:
                self.outer = self.result = None
                self._spent = 0.0

    def compare_with(self, others: list["Attempt"]) -> None:
        """Doubt a result that another route clearly exceeds. Missing mass can only lower one."""
        assert self.result is not None
        for other in others:
            if found := other.result or (other.job.integrand.exact and other.outer):
                excess = found.log_evidence - self.result.log_evidence
                if excess > AGREEMENT * math.hypot(found.mcse, self.result.mcse) + NEGLIGIBLE_GAP:
                    warning = (
                        f"{other.estimator.name.capitalize()} gives a log evidence that is "
                        f"{excess:.2g} nats higher, so some posterior mass was missed. "
                        "Raise `effort`."
                    )
                    self.result = replace(self.result, problems={"routes-differ": warning})

    def wrap_up(self) -> None:
        """Correct the latest estimate as far as an overdraft allows."""
        if self.outer and not self.result:
            with current_budget().overdraft(), contextlib.suppress(OutOfBudgetError):
                outer = verified(self.job, self.outer, may_repair=False)
                for result in corrected(self.job, outer, may_refine=False):
                    self.result = result


def best_of(attempts: list[Attempt]) -> Estimate:
    """The soundest estimate in hand, when none has passed."""

    def merit(attempt: Attempt) -> tuple[bool, float]:
        assert attempt.latest is not None
        return bool(attempt.latest.problems), attempt.latest.mcse

    for attempt in sorted((each for each in attempts if each.latest), key=merit):
        attempt.wrap_up()
        if attempt.result:
            return attempt.result
    raise OutOfBudgetError


def by_name(job: "Job", estimator: Estimator) -> Estimate:
    """Run the estimator that the user asked for, for as long as it or the budget lasts."""
    small = job.target.coordinates.size <= estimator.unreduced_up_to
    if small and not job.target.discrete.any() and not job.integrand.dim:
        job = job.unreduced
    job = estimator.job_for(job)
    nothing_left = not job.integrand.dim and estimator.method != "bic"
    attempt = Attempt(evaluation.ESTIMATOR if nothing_left else estimator, job)
    with contextlib.suppress(OutOfBudgetError):
        while attempt.is_open:
            attempt.advance()
    return best_of([attempt])


def next_attempt(attempts: list[Attempt]) -> Attempt | None:
    """The open attempt with the least work to do for its chance of success."""
    remaining = current_budget().remaining
    in_hand = any(each.latest for each in attempts)
    # Another estimator would only repeat an inner integral that is under way, or has failed.
    taken = [
        each.job.integrand
        for each in attempts
        if each.result and not each.job.integrand.exact and not (each.outer and each.outer.problems)
    ]
    priorities = {}
    for attempt in attempts:
        repeats = attempt.job.integrand in taken and not attempt.result
        if not attempt.is_open or repeats or not (forecast := attempt.forecast()):
            continue
        shared = attempt.setting_up
        if attempt.latest or shared + forecast.work < remaining * (1 if in_hand else HOPELESS):
            cost = shared + choice.priority(forecast)
            priorities[attempt] = attempt.is_last_resort, cost, not attempt.latest
    return min(priorities, key=priorities.__getitem__, default=None)


def gamble(attempt: Attempt, attempts: list[Attempt]) -> float:
    """The work that an untried route may take, if another only needs more draws to finish.

    As in the ski-rental problem, risking what that would cost at most doubles the total.
    """
    sure = (x for x in attempts if x.is_open and x.result and not x.result.problems)
    needed = min((forecast.work for x in sure if (forecast := x.forecast())), default=math.inf)
    spare = current_budget().remaining - needed
    return math.inf if attempt.latest or spare < 0 else min(needed, spare / 2)


def advanced_within(attempt: Attempt, work: float) -> bool:
    """Advance, unless that takes more than this work."""
    budget = current_budget()
    if work >= budget.remaining:
        attempt.advance()
        return True
    with contextlib.suppress(OutOfBudgetError), budget.limited_to(work / budget.remaining):
        attempt.advance()
        return True
    return False


def by_cost(job: "Job") -> Estimate:
    """The first estimate that passes its checks and is precise enough, or else the best."""
    jobs = [job, *map(job.on, job.candidates[1:])]
    # Other routes may miss whole paths of a series, so a filter is worth waiting for.
    has_filter = any(each.sums_paths for each in job.integrand.eliminations)
    if not (job.integrand.exact or has_filter):
        # Inner integrals can cost far more than forecast, where their own searches go badly. That
        # is no reason to sample the funnel that they remove.
        rivals = [choice.expected_work(each) for each in jobs[1:] if each.integrand.eliminations]
        rival = min([job.unreduced.monte_carlo_work, *rivals])
        job.search_allowance = max(SEARCH_PATIENCE * rival, LEAST_SEARCH_ALLOWANCE)
    routes = {
        (estimator.name, own.integrand): Attempt(estimator, own)
        for each in jobs
        for estimator, own, _ in choice.forecasts(each)
        if each is job or own is each
    }
    attempts = list(routes.values())
    passed_over: dict[str, str] = {}
    failure: Exception = OutOfBudgetError()
    # The other integrands come into play once the first has failed, or shown what its error costs.
    first = {job.integrand, job.unreduced.integrand, job.whole.integrand}
    if has_filter:
        first = {job.integrand}
    active = [each for each in attempts if each.job.integrand in first]
    while attempt := next_attempt(active) or next_attempt(attempts):
        name = attempt.estimator.name
        if attempt.job is not job:
            job.search_allowance = math.inf
        try:
            if not advanced_within(attempt, gamble(attempt, attempts)):
                # Forecasts are too low for this model, so no other untried route is trusted.
                active = attempts = [x for x in attempts if x.latest and x is not attempt]
                continue
        except SlowSearchError as error:
            job.search_allowance = math.inf
            job.fixed_work = SEARCH_PATIENCE**2 * error.args[0]
            active = attempts = [*attempts, Attempt(attempt.estimator, attempt.job)]
        except OutOfBudgetError as error:
            failure = error
            break
        except (UnsuitableError, ZeroDensityError, SpikeError) as error:
            # An inner integral can fail where the model itself is well defined.
            integrand = attempt.job.integrand
            undefined = isinstance(error, UndefinedDensityError) and not integrand.eliminations
            impossible = isinstance(error, ZeroDensityError) and not is_possible(job)
            infinite = isinstance(error, DivergentError) and not is_surely_finite(job)
            # The neck of a funnel can pass for a spike, in a model whose first plan had none.
            spiked = isinstance(error, SpikeError) and (attempt.job is job or not job.known_modes)
            if undefined or impossible or infinite or spiked:
                raise
            if isinstance(error, SeveralModesError):
                for other in attempts:
                    other.job.sightings = error.points
                active = attempts
            attempt.outer = attempt.result = None
            failure = error
            passed_over[name] = first_sentence(str(error))
        if attempt.succeeded:
            attempt.compare_with(attempts)
        if attempt.succeeded:
            attempts = [attempt]
            break
        if attempt.latest and attempt.latest.problems and not attempt.is_open:
            passed_over[name] = first_sentence(attempt.latest.warnings[0])
        if attempt.result and INNER_MODES in attempt.result.problems:
            # The modes of the groups multiply, so no route that starts from modes can do better.
            attempts = [
                x for x in attempts if x is attempt or x.estimator is monte_carlo.FOR_WEAK_DATA
            ]
        if attempt.result:
            active = attempts
        active, attempts = ([x for x in xs if not is_blind(x, job)] for xs in (active, attempts))
    if not any(each.latest for each in attempts):
        unaffordable = any(each.is_open and each.forecast() for each in attempts)
        raise OutOfBudgetError() if unaffordable else failure
    best = best_of(attempts)
    return replace(best, diagnostics=best.diagnostics | {"passed_over": passed_over})


def is_blind(attempt: Attempt, job: "Job") -> bool:
    """Whether it would start from modes, on values that have shown that to be of no use.

    The modes of groups multiply, and a tail that defeats an inner sampler would defeat this one.
    """
    left = attempt.job.integrand.coordinates
    own = job.integrand
    steps = (each for each in own.eliminations if each.modes_multiply or own.has_lost_tail)
    return attempt.estimator.needs_modes and any(np.isin(x.inner, left).any() for x in steps)


def is_possible(job: "Job") -> bool:
    """Whether the density, or what an elimination leaves, is positive at the initial point."""
    targets = [job.target, *(each.reduced for each in job.candidates)]
    return any(np.isfinite(each.log_density(job.target.start[None])).all() for each in targets)


def is_surely_finite(job: "Job") -> bool:
    """The chance of discrete data under a proper prior is, however long its tails."""
    return bool(job.target.draw_prior) and all(each.discrete for each in job.target.observations)


def first_sentence(text: str) -> str:
    return text.split(". ")[0]
