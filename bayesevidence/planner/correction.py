"""Turn an integral over the outer coordinates into the evidence.

Inner integrals may be approximate. If r is the ratio of the true integrand to the working one, the
evidence is the working integral times the posterior mean of r. That mean is estimated without bias
at draws from the posterior, and its standard error joins `mcse`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate
from bayesevidence.budget import SECOND
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.modes.overflow import refuse_if_overflowing
from bayesevidence.modes.undefined import refuse_if_undefined, undefined_at
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import log_mean, resample, tail_diagnostics
from bayesevidence.verify.tails import worst_tail
from bayesevidence.wording import counted, listed

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

N_TYPICAL = 32  # Posterior points that are kept, to verify the density at.
FIRST_DRAWS = 8
ENOUGH_DRAWS = 128  # Fewer can show that an error is negligible, but not how large it is.
# So many are enough if the largest ratio adds less than this to their mean.
ENOUGH_IF_NARROW = 32
NARROW = 0.005
DRAWS_PER_TERM = 3  # Of the ratios' regression on θ.
TREND_RANGE = 3.0  # Nats. Ratios that spread further are no small correction.
TREND_REACH = 3.5  # Standard deviations, beyond which that regression is level.
# The mean of heavy-tailed ratios and their spread are both too low until a rare large one is seen.
# Allowing for this many more like the largest restores the coverage. The allowance fades where
# even the largest is near one. Held by tests/calibration.
UNSEEN_LARGEST = 2
STOPPING_DRAWS = 16  # Stopping when few draws happen to agree biases their variance low.
LEAST_GROWTH = 0.2  # Of the draws, in one round.
AIM = 0.9  # The share of the target that the two errors together may take.
FREE_MARGIN = 100
NEGLIGIBLE_MARGIN = 3  # Ratios that vary by this much less than the target need no more draws.
ROUGH = 100  # A spread of so many inner tolerances calls for a finer inner rule.
ROUNDING = (1e-7, 1e-13)  # Absolute, and relative to the log evidence.
FREE_WORK = SECOND / 100  # While less than this is spent, go well past the target.
MAX_TILTS = 4
DRAWS_TO_MEET_TAIL = 60  # An error that is seen in a tail counts until the draws are likely to.
LARGE_BIAS = 0.5  # Nats. Counts that are cut off this early may hide any amount of mass.
MILD_RISE = 2.0  # Nats, by which even the furthest part of a tail may be too low.
RESOLVED = 1e-14  # The least range of a sample, relative to its place.
NOISY = 0.3  # A spread of log ratios at which their tail matters.


class OutdatedError(Exception):
    """An inner rule was refined or a mode was added, so the outer integral must be done again."""


def trend(theta: np.ndarray, log_ratios: np.ndarray, sample: WeightedSample) -> np.ndarray:
    """A control variate for the ratios: their regression on θ, less its mean over the sample.

    It is quadratic if there are draws enough, and zero if it would not halve their variance. Each
    draw gets the fit to all the others, so that what is left of the ratios is not flattered.
    """
    n, d = theta.shape
    centre = theta.mean(0)
    spread = theta.std(0)
    none = np.zeros(n)
    if n < DRAWS_PER_TERM * (d + 1) or not (d and spread.all() and np.isfinite(log_ratios).all()):
        return none
    is_quadratic = n >= DRAWS_PER_TERM * (d + 1) * (d + 2) / 2
    first, second = np.triu_indices(d + 1) if is_quadratic else (np.zeros(d + 1, int), range(d + 1))

    def terms(points: np.ndarray) -> np.ndarray:
        z = np.c_[np.ones(len(points)), (points - centre) / spread].clip(-TREND_REACH, TREND_REACH)
        return z[:, first] * z[:, second]

    design = terms(theta)
    solver = np.linalg.pinv(design)
    centred = log_ratios - log_mean(log_ratios)[0]
    leverage = np.einsum("ij,ji->i", design, solver).clip(max=0.9)
    errors = (centred - design @ solver @ centred) / (1 - leverage)
    if not (np.exp(errors).var() < np.exp(centred).var() / 2 and np.ptp(centred) < TREND_RANGE):
        return none
    fitted = np.exp(design @ solver @ centred)
    # The fit to all draws gives the estimate, and the errors left out give its spread.
    residuals = np.exp(centred) - fitted
    inflation = (residuals - residuals.mean()) * ((1 - leverage) ** -1 - 1)
    mean = sample.mean(np.exp(terms(sample.points) @ (solver @ centred)))
    if not abs(fitted.mean() - mean) < 0.5:
        return none
    return fitted - mean - (inflation - inflation.mean())


def mean_ratio(
    log_ratios: np.ndarray, ess: float, control: np.ndarray | float = 0.0
) -> tuple[float, float, float]:
    """The log of the mean ratio and its error, from ratios in the order of a systematic resample.

    Such draws are stratified, so only the variance within a stratum adds error, and successive
    differences measure it. The variance between strata matters if the posterior is itself a
    sample, of effective size `ess`. With ratios scaled to a mean of one,

        mcse² = within / n + between / ess + (UNSEEN_LARGEST × e × min(√e, 1) / n)²,

    where e = max r - 1, which is given too. A `control` variate is taken from the ratios first.
    """
    shift, mcse = log_mean(log_ratios)
    if not np.isfinite(shift):
        return shift, mcse, math.inf
    ratios = np.exp(log_ratios - shift) - control
    shift += math.log(ratios.mean())
    ratios /= ratios.mean()
    within = np.mean(np.diff(ratios) ** 2) / 2 * (1 + STOPPING_DRAWS / ratios.size)
    between = max(ratios.var() + np.var(control) - within, 0.0)
    excess = max(ratios.max() - 1, 0.0)
    unseen = UNSEEN_LARGEST * excess * min(math.sqrt(excess), 1) / ratios.size
    return shift, math.sqrt(within / ratios.size + between / ess + unseen**2), excess


def with_tails_tried(
    job: "Job", outer: Estimate, bulk: np.ndarray, may_refine: bool
) -> tuple[Estimate, float]:
    """With any doubt about the inner integrals in the tails, and the error that they may add.

    Where that matters they are refined, or else the integrand is tilted, and it all starts again.
    """
    integrand = job.integrand
    is_sure = not (integrand.sampled or any(each.check for each in integrand.eliminations))
    if integrand.exact or is_sure or not job.is_smooth(integrand.dim):
        return outer, 0.0
    tail = worst_tail(job, outer.surrogate_sample or outer.sample, bulk)
    # Enough draws will meet an error that is moderate.
    moderate = MILD_RISE if tail.error < job.target_error else LARGE_BIAS
    if not tail.matters(job.target_error) or (tail.rises.max() < moderate and not tail.is_broken):
        return outer, tail.error
    if may_refine and integrand.refine():
        raise OutdatedError
    if may_refine and not tail.is_broken and len(integrand.tilt) < MAX_TILTS * tail.rises.size:
        integrand.tilt = integrand.tilt.through(tail.axis, tail.places, tail.rises)
        raise OutdatedError
    integrand.has_lost_tail = True
    (name,) = job.target.names(integrand.coordinates[[tail.axis]])
    doubt = (
        f"The integral over {listed(job.target.names(integrand.inner))} fails in a tail of {name}, "
        f"which may hold more mass than was counted. Narrow the prior of {name}."
    )
    return replace(outer, problems=outer.problems | {"missed-mass": doubt}), 0.0


def refuse_if_unresolved(integrand: Integrand, outer: Estimate) -> None:
    """Draws that all round to one point would agree perfectly, whatever the integral is."""
    points = outer.sample.points
    stuck = (np.ptp(points, axis=0) <= RESOLVED * np.abs(points[0])) & ~integrand.discrete
    if outer.kind != "exact" and stuck.any():
        raise UnsuitableError(
            f"The posterior of {listed(integrand.target.names(integrand.coordinates[stuck]))} "
            "seems too narrow for floating point. Rescale it, or subtract its typical value."
        )


def corrected(job: "Job", outer: Estimate, may_refine: bool = True) -> Iterator[Estimate]:
    """Ever better estimates of the evidence, with the whole route put into words."""
    integrand = job.integrand
    job.notes |= integrand.notes
    outer = replace(outer, integrand=integrand)
    if outer.kind in ("approximation", "lower_bound"):
        yield outer
        return
    refuse_if_unresolved(integrand, outer)
    # An overflow can also give NaN, and is the more useful cause to name.
    if outer.kind != "exact":
        refuse_if_overflowing(integrand, outer.sample)
    refuse_if_undefined(integrand, outer.sample, job.rng)
    outer = replace(outer, how=route(job, outer.how))
    if not integrand.eliminations:
        theta = outer.sample.resampled(N_TYPICAL, np.random.default_rng(0))
        yield finished(outer, integrand.embed(theta))
        return
    sample = outer.surrogate_sample or outer.sample
    ess = math.inf if outer.method == "quadrature" else sample.ess
    # The inner error may take what the outer one leaves of the target, and at least half of it.
    wanted = math.sqrt(max((AIM * job.target_error) ** 2 - outer.mcse**2, job.target_error**2 / 4))
    log_ratios = np.zeros(0)
    visited = sample.points[:0]
    more = FIRST_DRAWS
    while True:
        theta = sample.points[resample(sample.log_weights, more, job.rng)]
        points, found = integrand.complete(theta, job.rng)
        if not (found < np.inf).all():
            raise undefined_at(integrand, theta[np.argmin(found < np.inf)])
        if not log_ratios.size:
            outer, tail_error = with_tails_tried(job, outer, found, may_refine)
        log_ratios = np.append(log_ratios, found)
        visited = np.vstack([visited, theta])
        shift, mcse, excess = mean_ratio(log_ratios, ess, trend(visited, log_ratios, sample))
        mcse = math.hypot(mcse, tail_error * math.exp(-log_ratios.size / DRAWS_TO_MEET_TAIL))
        spread = float(log_ratios.std())
        enough = log_ratios.size >= ENOUGH_DRAWS or spread < job.target_error / NEGLIGIBLE_MARGIN
        enough |= log_ratios.size >= ENOUGH_IF_NARROW and excess < NARROW * log_ratios.size
        rough = log_ratios.size == 2 * FIRST_DRAWS and spread > ROUGH * job.inner_tolerance
        biased = enough and abs(log_ratios.mean()) > LARGE_BIAS
        if may_refine and (rough or biased) and integrand.refine():
            raise OutdatedError
        is_free = log_ratios.size * integrand.draw_work < FREE_WORK
        # A rule can fail in a small part of the posterior alone.
        enough &= integrand.exact or not is_free or log_ratios.size >= ENOUGH_DRAWS
        precise = mcse < (job.target_error / FREE_MARGIN if is_free else wanted)
        # Double the draws, unless fewer should reach the target.
        lacking = (mcse / wanted) ** 2 - 1 if enough and not is_free else 1.0
        more = math.ceil(log_ratios.size * np.clip(np.nan_to_num(lacking), LEAST_GROWTH, 1))
        if not enough:
            more = min(more, ENOUGH_IF_NARROW, ENOUGH_DRAWS - log_ratios.size)
        if enough and (precise or not is_free):
            typical = points[:: 1 + len(points) // N_TYPICAL]
            yield finished(with_correction(job, outer, log_ratios, shift, mcse), typical)
            if precise:
                return


def with_correction(
    job: "Job", outer: Estimate, log_ratios: np.ndarray, shift: float, mcse: float
) -> Estimate:
    absolute, relative = ROUNDING
    rounding = absolute + relative * abs(outer.log_evidence)
    if job.integrand.exact and np.abs(log_ratios).max() < rounding:
        return outer
    problems = dict(outer.problems)
    if log_ratios.std() > NOISY and tail_diagnostics(log_ratios)[1]:
        problems["inner-dominated"] = (
            f"The integral over {listed(job.target.names(job.integrand.inner))} rests on a few "
            "draws. Try method='bridge' with marginalize=False."
        )
    return replace(
        outer,
        log_evidence=outer.log_evidence + shift,
        mcse=math.hypot(outer.mcse, mcse),
        kind="estimate",
        problems=problems,
        diagnostics=outer.diagnostics | {"inner_correction": shift, "inner_mcse": mcse},
    )


def finished(estimate: Estimate, typical: np.ndarray) -> Estimate:
    """With some whole posterior points, and the number of evaluations so far."""
    assert estimate.integrand is not None
    count = {"n_evaluations": estimate.integrand.n_evaluations}
    return replace(estimate, typical=typical, diagnostics=estimate.diagnostics | count)


def route(job: "Job", how: str) -> str:
    """What was integrated how, given how the outer coordinates were."""
    integrand = job.integrand
    steps = [each.description for each in integrand.eliminations]
    if integrand.dim:
        steps.append(f"{counted(integrand.dim, 'parameter')} ({listed(integrand.names)}) {how}")
    return ", ".join(steps) or "no free variables, so the likelihood itself"
