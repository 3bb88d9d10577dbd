"""Prequential evidence for PyMC and Bambi models."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesevidence.arguments import Seed, check_choice, seeded
from bayesevidence.backends.base import Estimate
from bayesevidence.budget import SECOND, budget_in_force
from bayesevidence.errors import EvidenceError, coded, warn
from bayesevidence.planner import plans
from bayesevidence.planner.job import Job
from bayesevidence.planner.plans import short_of_target
from bayesevidence.progress import progress
from bayesevidence.sequential.closed_form import in_closed_form
from bayesevidence.sequential.filters.collapsed import collapsed
from bayesevidence.sequential.particles import HARMLESS_GAP, MOST_GAP, Pass, island_error
from bayesevidence.sequential.population import has_several_modes, n_particles_for
from bayesevidence.sequential.predictive import Prequential
from bayesevidence.sequential.steps import Order, Steps, read_problems, read_steps
from bayesevidence.settings import Settings

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

MAX_NUMBERS = 2**25  # In the particles, or in their likelihoods for a block of steps.
SECOND_PASS_WORK = 40 * SECOND  # At most, for a pass with more particles.
MENDING_WORK = 20 * SECOND  # At most, for running totals that are integrated directly.
AGREEMENT = 2  # Standard errors, within which such a total confirms the particles'.
MENDING_MARGIN = 4  # How far below the target to take those.
MOST_UNDEFINED = 0.01  # Share of the particles.


def prequential(
    model: Any = None,
    *,
    order: Order = None,
    method: str = "auto",
    target_error: float = 0.1,
    assume_same_data: bool = False,
    potentials: Mapping[str, str] | None = None,
    effort: float = 1.0,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Score each observation from those before it: log p(y_t | y_1..t-1), summing to the evidence.

    Conjugate models are updated in closed form. Others take one pass of sequential Monte Carlo,
    with latent values integrated out where possible. Its total is checked against a direct
    integral, and then set to it.

    Parameters
    ----------
    model : pymc.Model, bambi.Model, or a dict of them by name, optional
        Defaults to the model of the enclosing ``with`` block. It is not changed.
    order : array, or dict of arrays by observed variable, optional
        The time or rank of each row. Rows with equal times are predicted together, as one step.
        By default rows go first to last: side by side if all observed variables have equally
        many, and otherwise one variable after another. A row's likelihood may use only data from
        earlier steps, so an order that puts a row before its lagged response is refused.
    method : {"auto", "smc"}
        "auto" uses a closed form where there is one. "smc" always uses particles.
    target_error : float
        The standard error to work towards in every running total, in nats. Most models do better,
        and the grand total is usually good to 0.01.
    assume_same_data : bool
        As in `compare`.
    potentials, effort, random_seed, progressbar
        As in `evidence`.

    Returns
    -------
    Prequential, or a dict of them
        The log predictive density of each observation, with its numerical error. Pass several to
        `switch` or `catch_up`, or one to `mixability_gap`.

    Raises
    ------
    EvidenceError
        If the model has no evidence, its likelihood does not split by observation, it rules
        an observation out, or the pass would take more than about half an hour.

    References
    ----------
    Dawid (1984). Statistical theory: The prequential approach. Journal of the Royal Statistical
    Society: Series A 147, 278-292.

    Chopin (2002). A sequential particle filter method for static models. Biometrika 89, 539-552.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     y = pm.Bernoulli("y", pm.Beta("p", 1, 1), observed=[1, 1, 0])
    ...     result = prequential()
    >>> np.exp(result.log_predictive).round(3).tolist()
    [0.5, 0.667, 0.25]
    """
    check_choice("method", method, ("auto", "smc"))
    settings = Settings(target_error=target_error, effort=effort)
    seed, rng = seeded(random_seed)
    named = isinstance(model, Mapping)
    results = {}
    problems, notes = read_problems(model, rng, potentials, assume_same_data)
    every = {name: read_steps(problem, order) for name, problem in problems.items()}
    with progress(progressbar) as report:
        for name, problem in problems.items():
            steps = every[name]
            job = replace(settings.job(problem, rng, report=report), sample=None)
            result = in_closed_form(problem, steps, rng) if method == "auto" else None
            if result is None:
                result = _by_particles(problem, steps, job)
            results[name] = replace(
                result,
                observed=steps.observed,
                name=str(name) if named else "",
                notes=problem.notes + notes,
                data=problem.fingerprint,
                random_seed=seed,
            )
    for name, result in results.items():
        for doubt in result.warnings:
            warn(f"{name}: {doubt}" if named else doubt)
    return results if named else results["model"]


def _by_particles(problem: "Problem", steps: Steps, job: Job) -> Prequential:
    whole = whole_job(problem, job, 1.0)
    reduced = collapsed(problem, steps, whole)
    n_particles = n_particles_for(replace(job, target=reduced.target_at(steps.count)))
    seek_modes = has_several_modes(whole)
    run = Pass(reduced, job, n_particles, seek_modes)
    shortfall = island_error(run.log_evidence).max() / job.target_error
    width = max(steps.target.dim, min(steps.count, reduced.widest_block))
    affordable = job.effort * min(SECOND_PASS_WORK / run.work, MAX_NUMBERS / n_particles / width)
    if shortfall > 1 and affordable >= 2:
        doublings = min(math.ceil(math.log2(2 * shortfall**2)), int(math.log2(affordable)))
        run = Pass(reduced, job, n_particles * 2**doublings, seek_modes)
    direct, doubts = checked_total(run, whole)
    total = run.log_evidence[:, -1].copy()
    errors = np.zeros(steps.count)
    if not (doubts or direct.doubts) and direct.mcse < island_error(total):
        errors = direct.mcse * run.correct(direct.log_evidence)
    mended, more_doubts = mend(run, steps, job)
    doubts += more_doubts
    errors = np.where(np.isnan(mended[1:]), errors, mended[1:])
    # Fresh draws use the prior's density, and so carry the error of its estimated mass.
    errors = np.hypot(np.hypot(errors, island_error(run.log_evidence[:, 1:])), problem.mass.mcse)
    terms = np.diff(run.log_evidence)
    with np.errstate(all="ignore"):
        # Particles that gave a wrong total give no expectation that can be trusted.
        expected_mcse = np.where(np.isnan(mended[:-1]), island_error(run.expected), np.inf)
    own = np.nan_to_num(mended)
    return Prequential(
        log_predictive=terms[0],
        term_mcse=np.hypot(island_error(terms), np.hypot(own[1:], own[:-1])),
        cumulative_mcse=errors,
        expected_log_likelihood=run.expected[0],
        expected_mcse=expected_mcse,
        method="smc",
        kind="estimate",
        warnings=doubts + coded(short_of_target(errors.max(), job.target_error)),
        diagnostics={
            "n_particles": len(run.population),
            "n_redraws": run.n_redraws,
            "n_moves": run.n_moves,
            "particles_log_evidence": float(total[0]),
            "direct_log_evidence": float(direct.log_evidence),
        },
    )


def mend(run: Pass, steps: Steps, job: Job) -> tuple[np.ndarray, tuple[str, ...]]:
    """Integrate directly next to each surprise, and go on outwards while the particles were wrong.

    Gives the errors of the totals that were replaced, with NaN for the others, and any doubt.
    """
    errors = np.full(steps.count + 1, np.nan)
    pending = set(run.surprises)
    seen = {0, steps.count}
    spent = 0.0
    while pending := pending - seen:
        seen.add(step := min(pending))
        target = steps.target_at(step)
        own = replace(job, target=target, target_error=job.target_error / MENDING_MARGIN)
        direct = None
        with budget_in_force(job.effort) as budget, contextlib.suppress(EvidenceError):
            before = budget.spent
            direct = plans.estimate(own) if spent < job.effort * MENDING_WORK else None
        spent += budget.spent - before
        if not direct or direct.doubts:
            return errors, (
                f"The running totals near observation {step} could not be confirmed, and the "
                "particles lost track there. Raise `effort`, or use priors that are less vague.",
            )
        views = run.log_evidence[:, step]
        error = math.hypot(direct.mcse, island_error(views))
        if abs(views[0] - direct.log_evidence) > AGREEMENT * error + HARMLESS_GAP:
            views[:] = direct.log_evidence
            errors[step] = direct.mcse
            pending |= {step - 1, step + 1}
    return errors, ()


def whole_job(problem: "Problem", job: Job, rate: float) -> Job:
    """The job of integrating over all the data at once."""
    target = problem.essential.with_weights(rate)
    sample = problem.sample if rate == 1 else None
    return replace(job, target=target, sample=sample, target_error=0.01)


def checked_total(run: Pass, whole: Job) -> tuple[Estimate, tuple[str, ...]]:
    """The evidence by another route, and reasons to doubt the pass.

    Islands share their proposals, so their agreement cannot show that all have lost a mode.
    """
    direct = plans.estimate(whole, "auto")
    total = run.log_evidence[:, -1]
    gap = total[0] - direct.log_evidence
    doubts = tuple(sorted(run.steps.doubts))
    if abs(gap) > MOST_GAP * math.hypot(direct.mcse, island_error(total)) + HARMLESS_GAP:
        doubts += (
            f"The particles' total differs by {gap:+.2f} nats from the evidence integrated "
            "directly, so they may have lost a mode. Lower `target_error` or raise `effort`, and "
            "shuffle rows that have been sorted.",
        )
    if run.undefined_share > MOST_UNDEFINED:
        doubts += (
            f"The likelihood was NaN or infinite for up to {run.undefined_share:.0%} of the "
            "particles, which counted as zero. Restrict the priors to where the model is defined.",
        )
    return direct, doubts
