"""Adaptive importance sampling: Z = E_q[p(y, θ) / q(θ)], on randomised Sobol points.

The proposal q is a mixture of Student-t distributions, which starts from the modes and is refitted
by weighted expectation–maximisation, as in population Monte Carlo (Cappé et al. 2008). It gains
components wherever the weights show it to be thin. Pilot draws only shape it; the estimate comes
from fresh ones.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.backends.by_symmetry import counting_copies
from bayesevidence.budget import SECOND
from bayesevidence.modes.search import MAX_DIM
from bayesevidence.modes.shelves import BOOST, unreached
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.rqmc import N_REPLICATES, ImportanceSampler, Proposal, importance_sample
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import effective_size, normalised, resample, tail_diagnostics
from bayesevidence.wording import counted

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

DEFAULT_UP_TO = 100  # Dimensions.
# Above so many dimensions, a mixture needs several refits, at this cost for each square of them.
EASY_DIM = 7
FITTING_WORK = 0.004 * SECOND
WITHOUT_PEAK = 0.1
THRESHOLDS_UP_TO = 30  # Dimensions, in which tempered particles can take over.
GROWS_UP_TO = 40  # Dimensions in which the proposal gains components.
MANY_MODES = 50  # With more, the planner gets the chance to think again.
LEAST_MODE = 0.005  # Of the mass, by Laplace's method.
MAX_NEW = 4  # Components gained at once.
DRAWS_PER_COMPONENT = 10  # Effective draws for each dimension, to fit one to.
MAX_ROUNDS = 16
EFFICIENT = 0.6  # An effective share of the draws at which adaptation stops.
INEFFICIENT = 0.5  # One below which the proposal gains components.
PROGRESS = 1.1  # A round that gains less than this in efficiency is stale.
MAX_STALE = 2
N_POOLED = 3  # The latest pilots, which the proposal is refitted to.
FLATTENING = 0.7  # The power that tempers weights, as often as is needed.
MAX_FLATTENINGS = 30
ADAPTATION_SECONDS = 6
# A pilot has so many draws for each dimension and component, with a least and a greatest size.
PILOT_PER_DIMENSION = 16
MIN_PILOT = 128
MAX_PILOT = 2**15
CHEAP_PILOT = 1024  # Draws that are taken anyway, if they fit into the time that follows.
CHEAP_SECONDS = 0.002
FIRST_PAIRS = (16, 128)  # The fewest and the most, for each replicate.
# Nominal seconds after which a run that is still imprecise is used to refit the proposal.
RESTARTS = (0.1, 0.4, 2.0)
MAX_REPAIRS = 5  # Further refits, each to mass that the proposal was found not to reach.
MOST_AFTER_REPAIR = 0.05  # Of the mass, that may be found in all after the first.
CAUTION = 1.4
UNREACHED = {
    "missed-mass": "Metropolis steps lead to posterior mass that the proposal does not reach. "
    "Try method='smc'."
}
HOPELESS = 15  # Target errors.
FEWEST_TO_LEARN = 2000  # Draws.
N_HEAVIEST = 2048  # Draws that are all kept for refitting, beside a thinning of the others.
N_THINNED = 2**14
# Nominal seconds, and how far past the target to go while less than that is spent.
MARGINS = ((0.01, 100), (0.06, 3))
# After that, it leaves room for an inner integral by quadrature, or for one that is sampled.
EXACT_MARGIN = 1.1
QUADRATURE_MARGIN = 1.25
VARIANCE_RATIO = 15  # Typically, of an outer weight to a sampled inner correction.
OVERSHOOT = 1.2  # Multiplies the draws that should reach the target, to save another look.
LEAST_GROWTH = 4  # Draws are added in blocks of one part in so many.
COSTLY_WORK = 300e-6 * SECOND  # Of one evaluation.


def is_costly(job: "Job") -> bool:
    """Whether the model's own density is dear, as a user's function can be."""
    return job.integrand.work > COSTLY_WORK and not job.integrand.eliminations


def has_no_peak(job: "Job") -> bool:
    """Whether the search ended at a kink or in a funnel, with gradients to learn from."""
    modes = job.known_modes
    unconverged = modes is not None and not modes.converged.any()
    return unconverged and job.integrand.dim > EASY_DIM and job.integrand.gradient_repays


def from_a_peak(job: "Job", chance: float) -> float:
    """The chance of a proposal that starts from the mode's curvature."""
    return chance * (WITHOUT_PEAK if has_no_peak(job) else 1)


def last_margin(job: "Job") -> float:
    """Two errors cost least if their squares are as the roots of variance × work."""
    integrand = job.integrand
    if integrand.sampled and not integrand.is_substituted:
        inner_share = math.sqrt(integrand.draw_work / integrand.work / VARIANCE_RATIO)
        return max(EXACT_MARGIN * math.sqrt(1 + inner_share), QUADRATURE_MARGIN)
    return EXACT_MARGIN if integrand.exact else QUADRATURE_MARGIN


def pilot(job: "Job", proposal: Proposal, n: int) -> WeightedSample:
    """One set of Sobol draws, which shapes a proposal but gives no error."""
    return importance_sample(job.integrand, proposal, n, job.rng)


def pooled(samples: list[WeightedSample]) -> WeightedSample:
    """Several samples as one, each counting for its effective size."""
    return WeightedSample.joined([each.scaled_to(each.ess) for each in samples if each.ess])


def improved(
    proposal: Mixture,
    sample: WeightedSample,
    n_new: int,
    rng: np.random.Generator,
    n_modes: int = 1,
) -> Mixture:
    """The proposal refitted to a sample, with up to `n_new` more components."""
    points = sample.points
    log_weights = sample.log_weights
    # Flatten weights that rest on too few draws to fit anything to.
    fewest = min(3 * proposal.dim + 20, np.isfinite(log_weights).sum() / 4)
    for _ in range(MAX_FLATTENINGS):
        if effective_size(log_weights) > fewest:
            break
        log_weights = FLATTENING * log_weights
    if len(proposal.shares) <= n_modes:
        proposal = proposal.with_fitted_margins(points, log_weights)
    room = int(effective_size(log_weights) / (DRAWS_PER_COMPONENT * proposal.dim)) + 1
    n_new = min(n_new, room - len(proposal.shares)) if proposal.dim <= GROWS_UP_TO else 0
    if n_new > 0:
        # Drawn in proportion to their part in the variance of the weights.
        in_variance = log_weights + sample.log_densities - proposal.log_density(points)
        proposal = proposal.with_components_at(points[np.unique(resample(in_variance, n_new, rng))])
    fitted = proposal.fitted(points, log_weights, 4 if n_new > 0 else 2)
    return fitted.with_best_tails(points, log_weights, sample.log_densities)


def lost_modes(modes: Modes, points: np.ndarray) -> np.ndarray:
    """Marks the modes that matter, and yet are the nearest to none of the points."""
    is_visited = np.isin(range(len(modes)), Mixture.around(modes).nearest(points))
    return ~is_visited & (normalised(modes.log_masses) > LEAST_MODE)


def with_lost_modes(job: "Job", proposal: Mixture) -> Mixture:
    """With a component again at each mode that refitting has drawn them all away from."""
    modes = job.known_modes
    if not modes or len(modes) == 1:
        return proposal
    lost = modes[lost_modes(modes, proposal.margins.outward(proposal.centres.copy()))]
    if not len(lost):
        return proposal
    share = np.exp(log_sum_exp(lost.log_masses) - log_sum_exp(modes.log_masses))
    return proposal.joined(proposal.margins.inward(lost.points), lost.scales, min(share, 1 / 2))


def pilot_size(job: "Job", proposal: Mixture) -> int:
    d = proposal.dim
    least = max(PILOT_PER_DIMENSION * d, MIN_PILOT)
    by_shape = d * max(d, PILOT_PER_DIMENSION * len(proposal.shares))
    wanted = max(2 * least, by_shape, min(job.affordable(CHEAP_SECONDS), CHEAP_PILOT))
    return 2 ** math.ceil(math.log2(min(wanted, max(job.affordable(1), least), MAX_PILOT)))


def adapt(job: "Job", proposal: Mixture) -> Mixture:
    """Refit until the proposal is efficient, or stops improving."""
    best = proposal
    n_modes = len(job.known_modes or [0])
    best_efficiency = -1.0
    n_stale = 0
    samples: list[WeightedSample] = []
    for step in range(MAX_ROUNDS):
        job.report(f"Adapting the proposal (round {step + 1})")
        samples.append(pilot(job, proposal, pilot_size(job, proposal)))
        efficiency = samples[-1].efficiency
        n_stale = 0 if efficiency > PROGRESS * best_efficiency else n_stale + 1
        if efficiency > best_efficiency:
            best = proposal
            best_efficiency = efficiency
        n_drawn = sum(map(len, samples))
        # A better proposal cannot save more draws than the present one still needs.
        repaid = best_efficiency * n_drawn > (1 - best_efficiency) / job.target_error**2
        spent = n_drawn > job.affordable(ADAPTATION_SECONDS)
        stuck = n_stale > MAX_STALE or not best_efficiency or spent
        if (step and best_efficiency > EFFICIENT) or repaid or stuck:
            break
        n_new = min(1 + step, MAX_NEW) if step and efficiency < INEFFICIENT else 0
        proposal = improved(proposal, pooled(samples[-N_POOLED:]), n_new, job.rng, n_modes)
        proposal = with_lost_modes(job, proposal)
    return best


def doublings(job: "Job", sampler: ImportanceSampler) -> Iterator[float]:
    """Double the draws until the error is small. Yields the seconds that the next would take."""
    seconds_per_pair = 2 * N_REPLICATES * (job.integrand.work + sampler.proposal.work) / SECOND
    sampler.extend(2 ** int(math.log2(np.clip(MARGINS[0][0] / seconds_per_pair, *FIRST_PAIRS))))
    while True:
        mcse = sampler.log_integral()[1]
        seconds = sampler.n_pairs * seconds_per_pair
        margin = next((margin for most, margin in MARGINS if seconds < most), last_margin(job))
        wanted = job.target_error / margin
        if mcse < wanted or not math.isfinite(mcse):
            return
        yield seconds * min((mcse / wanted) ** 2, 4) / 4
        # A part of a doubling may be all that is needed, or all that there is room for.
        room = job.affordable(math.inf) * job.integrand.work / SECOND / seconds_per_pair
        needed = sampler.n_pairs * min(OVERSHOOT * (mcse / wanted) ** 2 - 1, 1)
        block = max(min(sampler.n_pairs / LEAST_GROWTH, room), FIRST_PAIRS[0])
        block = 2 ** int(math.log2(block))
        sampler.extend(block * math.ceil(max(min(needed, room), 1) / block))


def sampled_for(job: "Job", proposal: Proposal, seconds: float) -> ImportanceSampler:
    """Sample until the error is small, or about so many nominal seconds are spent."""
    sampler = ImportanceSampler(job.integrand, proposal, job.rng)
    for foreseen in doublings(job, sampler):
        if foreseen > seconds * job.effort:
            break
    return sampler


def summary(sampler: ImportanceSampler) -> Estimate:
    found = diagnosed(*sampler.log_integral(), sampler.sample)
    size = {"n_components": len(sampler.proposal.shares)}
    return replace(found, diagnostics=found.diagnostics | size)


def diagnosed(log_evidence: float, mcse: float, sample: WeightedSample) -> Estimate:
    diagnostics, dominated = tail_diagnostics(sample.log_weights)
    warning = (
        "A few draws dominate the importance weights (Pareto k = "
        f"{diagnostics.get('pareto_k', math.inf):.2f}, effective size {diagnostics['ess']:.0f}), "
        "so the error may be far larger than stated. Try method='bridge' or 'smc'."
    )
    return Estimate(
        log_evidence=log_evidence,
        mcse=mcse,
        method="importance",
        how="by importance sampling",
        problems={"dominated": warning} if dominated else {},
        diagnostics=diagnostics,
        sample=sample,
    )


def thinned(sample: WeightedSample) -> WeightedSample:
    """The heaviest draws and some of the others, which bounds the cost of refitting."""
    stride = 1 + len(sample) // N_THINNED
    order = np.argsort(-sample.log_weights)
    others = sample[order[N_HEAVIEST::stride]]
    others = replace(others, log_weights=others.log_weights + math.log(stride))
    return WeightedSample.joined([sample[order[:N_HEAVIEST]], others])


def is_creeping(shelves: list[WeightedSample]) -> bool:
    """Whether each repair only leads on to more, as along a curved ridge.

    A look that at last finds nothing would then say little.
    """
    return sum(np.exp(each.log_weights).sum() for each in shelves[1:]) > BOOST * MOST_AFTER_REPAIR


def restarted(
    job: "Job", proposal: Proposal, refitted: Callable[[WeightedSample], Proposal]
) -> Iterator[Estimate]:
    """Sample from a proposal. If that goes badly, have it `refitted` and start over."""
    shelves: list[WeightedSample] = []

    def with_shelves(sample: WeightedSample) -> WeightedSample:
        return WeightedSample.joined([thinned(sample).scaled_to(1.0), *shelves[-N_POOLED:]])

    result = None
    stages = [x for x in RESTARTS if x * SECOND > FEWEST_TO_LEARN * job.integrand.work]
    for n_repairs_left in range(MAX_REPAIRS, -1, -1):
        missing = None
        while stages:
            result = summary(sampled_for(job, proposal, stages[0]))
            done = result.mcse < job.target_error / last_margin(job) and not result.problems
            if done or len(stages) == len(RESTARTS):
                missing = unreached(job, proposal, result.sample)
            if done or (missing and n_repairs_left):
                break
            # The first error says too little about the cost to go, as refitting often halves it.
            if stages.pop(0) > RESTARTS[0] or result.mcse > HOPELESS * job.target_error:
                yield result
            proposal = refitted(with_shelves(result.sample))
        else:
            sampler = ImportanceSampler(job.integrand, proposal, job.rng)
            for _ in doublings(job, sampler):
                # If the budget ends here, a longer run is worth more than the start of this one.
                if not result or result.problems or len(sampler) >= len(result.sample) / 4:
                    yield summary(sampler)
            result = summary(sampler)
            missing = unreached(job, proposal, result.sample)
        assert result is not None
        if not (missing and n_repairs_left) or is_creeping([*shelves, missing]):
            yield replace(result, problems=result.problems | (UNREACHED if missing else {}))
            return
        if not shelves:
            # What has been found in part may be missed in part, so it takes a longer look.
            job = replace(job, target_error=job.target_error / CAUTION).on(job.integrand)
        shelves.append(missing)
        proposal = refitted(with_shelves(result.sample))


def estimates(job: "Job", proposal: Mixture) -> Iterator[Estimate]:
    """Adapt a mixture, and sample from it."""

    def refitted(sample: WeightedSample) -> Mixture:
        nonlocal proposal
        proposal = with_lost_modes(job, improved(proposal, sample, MAX_NEW, job.rng))
        return proposal.defensive()

    proposal = adapt(job, proposal)
    yield from restarted(job, proposal.defensive(), refitted)


@counting_copies
def run(job: "Job") -> Iterator[Estimate | None]:
    job.require_smooth("Importance sampling", MAX_DIM)
    modes = job.modes
    if len(modes) > MANY_MODES or has_no_peak(job):
        yield None
    unfinished = (
        "New modes were still being found when the search ended, so some mass may be missing. "
        "Try method='smc'."
    )
    for each in estimates(job, Mixture.around(modes, job.integrand.heavy)):
        yield replace(
            each,
            how=each.how + (f" around {counted(len(modes), 'mode')}" if len(modes) > 1 else ""),
            problems=each.problems | ({} if modes.complete else {"more-modes": unfinished}),
            diagnostics=each.diagnostics | {"n_modes": len(modes)},
        )


def predicted_work(job: "Job") -> float:
    """The draws that a fair proposal needs, as measured on the gallery, times the cost of each."""
    d = job.integrand.dim
    n_draws = (6000 + 40 * d * d) * max((0.01 / job.target_error) ** 2, 0.2)
    fitting = FITTING_WORK * max(d * d - EASY_DIM**2, 0)
    return fitting + n_draws * (job.integrand.work + 600 + 50 * d)


def forecast(job: "Job") -> Forecast | None:
    if not job.is_smooth(DEFAULT_UP_TO) or (job.known_modes and not job.known_modes.complete):
        return None
    # A threshold leaves plateaus with no gradient to climb, which only tempering finds.
    if job.target.has_thresholds and job.integrand.exact and job.is_smooth(THRESHOLDS_UP_TO):
        return None
    return Forecast(
        predicted_work(job), from_a_peak(job, 0.9 - job.integrand.dim / (2 * DEFAULT_UP_TO))
    )


ESTIMATOR = Estimator(
    name="importance sampling", run=run, forecast=forecast, method="importance", unreduced_up_to=20
)
