"""Prove that an estimate has missed no mass, or else check it, and repair what the check finds."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate
from bayesevidence.budget import current_budget
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.modes.search import MAX_DIM
from bayesevidence.planner.correction import OutdatedError
from bayesevidence.verify.challenge import FROM_MODES, missed_mass
from bayesevidence.verify.restarts import second_mode
from bayesevidence.wording import listed

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_REPAIRS = 3
SEARCH_EFFORT = 0.1  # Where the search only checks an average over the prior.
INNER_MODES = "inner-modes"
MISSED_MASS = "missed-mass"
N_COMPARED = 200  # Draws that give the spread of each coordinate.


def with_modes(job: "Job", outer: Estimate) -> tuple["Job", Estimate]:
    """The job on which modes are best sought, and the estimate with its sample in that job's θ."""
    smooth = [each for each in job.reduced.candidates if not each.discrete.any()]
    # Discrete values have no modes to seek, so any sum over them is better than none.
    usable = [x for x in smooth if x.exact] + (smooth if job.target.discrete.any() else [])
    reduced = job.reduced.on(next(iter(usable), Integrand(job.target)))
    if job.reduced.known_modes and job.reduced.integrand.exact:
        reduced = job.reduced
    else:
        reduced.effort *= SEARCH_EFFORT
    reduced.sightings = job.sightings
    if not reduced.is_smooth(MAX_DIM):
        return job, outer
    try:
        reduced.modes  # noqa: B018 - searches
    except UnsuitableError:
        return job, outer
    theta = reduced.integrand.theta_of(job.integrand.embed(outer.sample.points))
    sample = replace(outer.sample, points=theta)
    return reduced, replace(outer, sample=sample[np.isfinite(theta).all(1)])


def verified(job: "Job", outer: Estimate, may_repair: bool = True) -> Estimate:
    """The estimate with its checks and any problem that they leave.

    Raises `OutdatedError` after adding missed mass to the job's modes, to be integrated again.
    """
    if outer.kind in ("approximation", "lower_bound"):
        return outer
    checks = [each.check for each in job.integrand.eliminations if each.check]
    problems = dict(outer.problems)
    if inner := " ".join(each.problem for each in job.integrand.eliminations if each.problem):
        problems[INNER_MODES] = inner
    if outer.kind == "exact" or job.integrand.is_log_concave:
        return replace(outer, checks=frozenset(checks), problems=problems)
    challenged = outer
    if outer.method == "monte_carlo" or job.integrand.discrete.any():
        job, challenged = with_modes(job, outer)
    integrand = job.integrand
    if unscanned := listed(sorted(integrand.unscanned | job.reduced.integrand.unscanned)):
        problems[MISSED_MASS] = (
            f"The prior of {unscanned} allows more cycles than could be scanned, so a better "
            "period may have been missed. Narrow that prior, or raise `effort`."
        )
    if len(job.sightings) and job.is_smooth(MAX_DIM):
        with current_budget().suspended():
            job.modes  # noqa: B018 - searches, so that the wider proposals cover what was seen
    if job.known_modes:
        checks.append("a search for modes")
    if outer.method in ("smc", "monte_carlo") or integrand.discrete.any():
        checks.append("draws from across the prior")
    if job.is_smooth(MAX_DIM):
        checks.append("wider proposals")
        with current_budget().suspended():
            missed = missed_mass(job, challenged)
        # Only the estimators that start from the modes gain by more of them.
        repairable = outer.method in FROM_MODES and job.known_modes and job.n_repairs < MAX_REPAIRS
        if missed and may_repair and repairable:
            job.add_modes(missed.places)
            raise OutdatedError
        if missed and MISSED_MASS not in problems:
            problems[MISSED_MASS] = (
                f"At least {missed.share:.1%} of the posterior lies in a region that the "
                f"estimator did not sample, at other values of {missed.name}. Try method='auto' "
                f"or 'smc', or narrow the prior of {missed.name}."
            )
    elif integrand.has_gradient:
        checks.append("restarts from the prior")
        with current_budget().suspended():
            name = second_mode(job, outer.sample.resampled(N_COMPARED, job.rng))
        if name:
            problems[MISSED_MASS] = (
                f"The posterior has another mode, at other values of {name}, and in over {MAX_DIM} "
                f"dimensions its mass cannot be found. Restrict {name} to each mode in turn."
            )
    return replace(
        outer, checks=frozenset(checks or ["agreement between chains"]), problems=problems
    )


def described(estimate: Estimate) -> str:
    """Whether the estimate was proved complete or checked, and how."""
    if estimate.checks:
        return f"checked by {listed(sorted(estimate.checks))}"
    return "proved, as each step is exact or has a log-concave density"
