"""A plan integrates a job whole, as a product of independent parts, or as a sum over states."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesevidence.backends.base import IMPRECISE, Estimate, Estimator
from bayesevidence.backends.estimators import by_method
from bayesevidence.backends.monte_carlo import WORTH_A_PILOT
from bayesevidence.budget import (
    SECOND,
    TYPICAL_PACE,
    Budget,
    OutOfBudgetError,
    budget_in_force,
    current_budget,
    seconds,
)
from bayesevidence.elimination.components import components
from bayesevidence.elimination.discrete import Enumeration
from bayesevidence.errors import BudgetError, ZeroDensityError
from bayesevidence.modes.spikes import can_collapse, capped, is_at_cap
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.weights import normalised
from bayesevidence.planner import attempts, choice
from bayesevidence.planner.correction import N_TYPICAL
from bayesevidence.planner.indicators import with_indicators
from bayesevidence.planner.job import Chains, Job
from bayesevidence.target import Target
from bayesevidence.wording import counted, duration, listed

MAX_STATES = 16  # That are integrated one by one.
NEGLIGIBLE = 1e-6  # A state with less of the mass casts no doubt.
COSTLY_SUM = 5 * SECOND  # Over the places of a change point.
FROM_ENDS = np.array([0, 1, 3])  # The places that are then tried alone.
ROUGH_ERROR = 0.2  # Nats, for each of them.
MAX_DESCRIBED = 3  # Routes of parts.


class Plan(ABC):
    """How a job will be integrated. `jobs` are its pieces, each with a plan of its own."""

    def __init__(self, job: Job, jobs: list[Job] | None = None) -> None:
        self.job = job
        self.jobs = jobs or []

    @property
    def work(self) -> float:
        """The predicted cost."""
        return sum(each.plan.work for each in self.jobs)

    @cached_property
    def result(self) -> Estimate:
        return self._run()

    @abstractmethod
    def _run(self) -> Estimate: ...

    def _shares_of_budget(self) -> Iterator[tuple[Job, contextlib.AbstractContextManager]]:
        """Each piece, with a limit that leaves the later ones their part of what remains."""
        works = np.array([min(each.plan.work, current_budget().allowance) for each in self.jobs])
        for number, job in enumerate(self.jobs):
            # Forecasts are rough, so a piece may take up to half, whatever its own was.
            share = (1 + works[number] / works[number:].sum()) / 2
            yield job, current_budget().limited_to(share)


class Whole(Plan):
    """Eliminations, and then estimators in order of cost."""

    @cached_property
    def work(self) -> float:
        return choice.expected_work(self.job)

    def _run(self) -> Estimate:
        return attempts.by_cost(self.job)


class Product(Plan):
    """Parts that share no parameter, whose log evidences add up. `columns` has their places."""

    def __init__(self, job: Job, parts: list[tuple[np.ndarray, Target]]) -> None:
        self.columns = [columns for columns, _ in parts]
        error = job.target_error / math.sqrt(len(parts))
        super().__init__(job, [self._part(job, *each, error) for each in parts])

    @staticmethod
    def _part(job: Job, columns: np.ndarray, target: Target, error: float) -> Job:
        def own(chains: Chains) -> Chains:
            return replace(chains, points=chains.points[..., columns])

        sample = job.sample
        return replace(
            job,
            target=target,
            target_error=error,
            chains=job.chains and own(job.chains),
            sample=sample and (lambda *args: own(sample(*args))),
        )

    def joined(self, parts: list[np.ndarray]) -> np.ndarray:
        """Whole points from equally many points of each part."""
        points = np.tile(self.job.target.start, (len(parts[0]), 1))
        for columns, part in zip(self.columns, parts, strict=True):
            points[:, columns] = part
        return points

    def _run(self) -> Estimate:
        results = []
        for job, limit in self._shares_of_budget():
            with limit:
                results.append(job.plan.result)
        routes = list(dict.fromkeys(each.how for each in results))
        if len(routes) > MAX_DESCRIBED:
            routes[MAX_DESCRIBED:] = ["and others"]
        typical = [each.typical for each in results if each.typical is not None]
        roughest = max(results, key=lambda each: (each.kind != "exact", each.mcse))
        return replace(
            combined(results, np.ones(len(results)), roughest),
            log_evidence=sum(each.log_evidence for each in results),
            how=f"{counted(len(results), 'independent part')}: {'; '.join(routes)}",
            typical=self.joined([each[np.arange(N_TYPICAL) % len(each)] for each in typical]),
        )


class Sum(Plan):
    """Each state of a discrete choice on its own.

    Summing first would lay one state's narrow posterior on another's wide prior, a shape that
    neither a search nor a grid handles well.
    """

    @property
    def names(self) -> list[str]:
        """The variables that make the choice."""
        return [x.name for x in self.job.target.variables if x not in self.jobs[0].target.variables]

    @cached_property
    def possible(self) -> list[Job]:
        """The states that have any mass."""
        found: list[Job] = []
        for job, limit in self._shares_of_budget():
            try:
                with limit:
                    job.plan.result  # noqa: B018 - runs the plan
            except ZeroDensityError:
                if job is self.jobs[-1] and not found:
                    raise
            else:
                found.append(job)
        return found

    def _run(self) -> Estimate:
        results = [job.plan.result for job in self.possible]
        values = np.array([each.log_evidence for each in results])
        shares = normalised(values)
        best = results[int(np.argmax(values))]
        return replace(
            combined(results, shares, best),
            log_evidence=float(log_sum_exp(values)),
            how=f"{best.how}, in each of the {len(self.jobs)} states of {listed(self.names)}",
        )


class Rewritten(Plan):
    """Another target with the same integral, whose points begin with the job's own coordinates."""

    def __init__(self, job: Job, target: Target) -> None:
        super().__init__(job, [replace(job, target=target, chains=None, sample=None)])

    @property
    def chosen(self) -> Job:
        """The job that stands for this one."""
        return self.jobs[0]

    def _run(self) -> Estimate:
        result = self.chosen.plan.result
        assert result.typical is not None
        return replace(result, typical=result.typical[:, : self.job.target.dim], integrand=None)


class Rounded(Rewritten):
    """With a cap on the density of tied values, which leaves the regular part of the evidence."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, capped(job.target))
        self.jobs = [replace(self.jobs[0], chains=job.chains, sample=job.sample)]

    def _run(self) -> Estimate:
        result = super()._run()
        assert result.typical is not None
        if not is_at_cap(self.job.target, result.typical):
            return result
        # The fit is as fine as the rounding, so the cap would change more than a spike.
        self.jobs = [self.job.on(self.job.integrand)]
        return super()._run()


class EndsFirst(Rewritten):
    """A change point whose places cost too much to integrate one by one.

    One proposal for all places can miss those near the ends of the series. A few of these are
    integrated alone, and the others only if they turn out to matter.
    """

    def __init__(self, job: Job, states: list[Job]) -> None:
        super().__init__(job, job.target)
        self.jobs = [job.on(job.integrand)]
        self._states = states

    def _ends(self) -> list[Job]:
        """Places beyond the series are all alike, so the ends are where the likelihood varies."""
        target = self.job.target
        starts = np.array([each.target.start for each in self._states])
        values = target.log_likelihood(
            np.where(target.discrete, starts, target.guess(1, self.job.rng))
        )
        steps = np.flatnonzero(~np.isclose(values[1:], values[:-1], rtol=1e-12))
        first, last = (steps[0], steps[-1] + 1) if steps.size else (0, 0)
        places = np.unique(np.r_[first + FROM_ENDS, last - FROM_ENDS].clip(first, last))
        return [self._states[place] for place in places]

    @cached_property
    def chosen(self) -> Job:
        together = self.jobs[0].plan.result
        if together.method == "monte_carlo":  # Draws from the prior reach every place.
            return self.jobs[0]
        ends = [replace(each, target_error=ROUGH_ERROR) for each in self._ends()]
        with contextlib.suppress(ZeroDensityError):
            found = [each.plan.result for each in Sum(self.job, ends).possible]
            # As if every place had as much as the heaviest end.
            bound = max(each.log_evidence for each in found) + math.log(len(self._states))
            if bound > together.log_evidence + math.log(self.job.target_error):
                one_by_one = replace(self.job)
                one_by_one.plan = Sum(one_by_one, self._states)
                return one_by_one
        return self.jobs[0]


def combined(results: list[Estimate], slopes: np.ndarray, main: Estimate) -> Estimate:
    """The `main` estimate with the errors and problems of all, given how much each one counts."""
    weighty = [each for each, slope in zip(results, slopes, strict=True) if slope > NEGLIGIBLE]
    return replace(
        main,
        mcse=math.hypot(*(slopes * [each.mcse for each in results])),
        kind="exact" if all(each.kind == "exact" for each in results) else "estimate",
        problems={code: text for each in weighty for code, text in each.problems.items()},
        checks=frozenset(check for each in results for check in each.checks or ()),
        integrand=None,
    )


def states_of(job: Job) -> list[Job]:
    """A job for each state of a discrete choice; none if it is better integrated whole."""
    target = job.target
    sums = [each for each in job.integrand.eliminations if isinstance(each, Enumeration)]
    if not sums or not job.integrand.dim:
        return []
    states = sums[0].states
    chosen = [
        x for x in target.variables if x.support and np.isin(x.coordinates, states.columns).all()
    ]
    in_part = sum(each.input.size for each in chosen) < states.columns.size
    most = choice.most_states(target) if choice.n_prior_states(job.integrand) else MAX_STATES
    if in_part or not states.whole or states.count > most:
        return []
    rest = [each.name for each in target.variables if each not in chosen]
    priors = target.penalties | {each.name: each.log_prior for each in chosen}
    given = (target.over(rest, at=point) for point in states.expand(target.start[None]))
    return [
        replace(job, target=replace(each, penalties=priors), chains=None, sample=None)
        for each in given
    ]


def plan_for(job: Job) -> Plan:
    if job.is_fixed:
        return Whole(job)
    if augmented := with_indicators(job.target):
        return Rewritten(job, augmented)
    integrand = job.integrand
    is_easy = integrand.exact and integrand.dim <= 1
    if not is_easy and (parts := components(job.target)):
        return Product(job, parts)
    if can_collapse(integrand):
        return Rounded(job)
    if not (states := states_of(job)):
        return Whole(job)
    is_change_point = choice.change_points(job.target).size == job.target.discrete.sum() == 1
    if is_change_point and len(states) > MAX_STATES:
        one_by_one = len(states) * states[len(states) // 2].plan.work
        if one_by_one > COSTLY_SUM:
            return EndsFirst(job, states)
    plan = Sum(job, states)
    # Once the states are together, a route other than draws from the prior could miss a slab.
    if not is_change_point and choice.n_prior_states(integrand):
        return plan
    # Draws from the prior weigh all the states at once.
    return Whole(job) if WORTH_A_PILOT < plan.work > job.unreduced.monte_carlo_work else plan


def estimate(job: Job, method: str | Estimator = "auto", other_error: float = 0.0) -> Estimate:
    """Plan, run and verify, within the budget in force or else one of the job's own.

    `other_error`, such as that of the prior's mass, takes its part of the job's target.
    """
    target_error = job.target_error
    job.target_error = math.sqrt(max(target_error**2 - other_error**2, target_error**2 / 4))
    estimator = by_method().get(method) if isinstance(method, str) else method
    with budget_in_force(job.effort, job.time_limit, job.cores) as budget:
        try:
            result = attempts.by_name(job, estimator) if estimator else job.plan.result
        except OutOfBudgetError:
            raise too_costly(job, estimator, budget) from None
        finally:
            job.target_error = target_error
        if result.typical is not None:
            with budget.suspended():
                job.notes.update(job.target.verify(job.target, result.typical))
    imprecise = short_of_target(
        math.hypot(result.mcse, other_error), target_error, budget.timed_out
    )
    return replace(result, problems=result.problems or imprecise)


def short_of_target(mcse: float, target_error: float, timed_out: bool = False) -> dict[str, str]:
    """The problem of an error above its target, if it is."""
    cap, option = ("time limit", "time_limit") if timed_out else ("cap on effort", "effort")
    text = (
        f"The {cap} was reached with an error of {mcse:.2g} nats, above the target of "
        f"{target_error:g}. Raise `{option}`, or accept a larger `target_error`."
    )
    return {IMPRECISE: text} if mcse > target_error else {}


def too_costly(job: Job, estimator: Estimator | None, budget: Budget) -> BudgetError:
    from bayesevidence.planner.explanation import obstacles

    with budget.suspended():
        work = choice.fixed_work(job) if estimator else job.plan.work
        reasons = "".join(f" {each}" for each in obstacles(job.plan))
    # Whatever was forecast, it has turned out to be more than there was.
    there_was = budget.time_limit * SECOND / TYPICAL_PACE if budget.timed_out else budget.allowance
    work = max(work, 2 * max(budget.spent, there_was))
    if budget.timed_out:
        allowed = f"the time limit of {budget.time_limit:g} s. Raise `time_limit`"
    else:
        effort = 10 ** math.ceil(math.log10(min(job.effort * work / budget.allowance, 1e12)))
        allowed = f"what this effort allows. Pass effort={effort:g} to wait for it"
    return BudgetError(
        f"The predicted cost of this evidence is {duration(seconds(work))} or more, which is "
        f"beyond {allowed}, accept a larger `target_error`, or simplify the model.{reasons}"
    )
