"""Rank sequences of eliminations by the predicted cost of integrating what they leave."""

import math
from functools import cached_property
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimator, Forecast
from bayesevidence.backends.estimators import ESTIMATORS
from bayesevidence.budget import SECOND
from bayesevidence.elimination.base import Elimination, columns
from bayesevidence.elimination.discrete import Enumeration
from bayesevidence.elimination.kinds import ELIMINATIONS
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph import Expr, evaluate, sources_of
from bayesevidence.graph.expr import concat, in_order
from bayesevidence.graph.gradient import NoGradientError
from bayesevidence.integrand import Integrand
from bayesevidence.modes.search import MAX_DIM, search_work
from bayesevidence.target import Target

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

FEW = 3  # Dimensions that a grid handles.
EXACT_PATIENCE = 5  # Multiplies that cost, where no step is approximate.
SEVERAL = 8
PLANNING_CALLS = (
    2500  # In a long graph, a plan that costs less than so many calls is not improved on.
)
NEXT_TO_NOTHING = SECOND / 8  # Below this cost, precision decides.
PRECISION_WORTH = 1.5  # Above it, a far smaller error is still worth so many times the work.
GOOD_ENOUGH = 2 * SECOND  # With few dimensions left and this cost, the search for plans ends.
# Latent values form funnels with their scales. Each one that is left in makes sampling dearer.
FUNNEL_FACTOR = 1.25
PRODUCTS = ("mul", "div", "matmul", "call")
CENTRED_FACTOR = 3  # The same for a funnel that cannot be non-centred.
RISK_FACTOR = 1e4  # What a plan that may miss mass is taken to cost, in multiples of its work.
PREFERRED_UP_TO = 15 * SECOND
N_HEIGHTS = 200  # Draws at which a prior's density is compared.
SPIKE = 3.5  # The range of its log that shows a spike. A normal's is 1.4.
MAX_IMPOSED = 8  # States of each value, at which it is also compared.
MAX_PRIOR_STATES = 64  # States that set a prior, and are integrated one by one.
MAX_CHANGE_POINTS = 160
FEWEST_LATENT = 6  # A shorter variable that could be integrated out counts as a fixed effect.
LIKELY = 0.4
SAMPLED_FACTOR = 2  # A Laplace approximation often needs more Newton steps and draws than forecast.
SAMPLED_AS_DIMENSIONS = 4  # When costs are equal, a noisy inner integral is as bad as so many.
N_CORRECTIONS = 24  # Points at which an inner rule's error is measured.
N_SAMPLED_CORRECTIONS = 256  # The same if that error is noisy, for an error of 0.01.
N_CALLS = 100  # Batches of points in a typical integral.


def forecasts(job: "Job") -> list[tuple[Estimator, "Job", Forecast]]:
    """The estimators that may suit, each with the job as it runs it, in the order to try them."""
    found = []
    for estimator in ESTIMATORS:
        try:
            own = estimator.job_for(job)
        except UnsuitableError:
            continue
        if forecast := estimator.forecast(own):
            found.append((estimator, own, forecast))
    return sorted(found, key=lambda each: priority(each[2]))


def priority(forecast: Forecast) -> float:
    """Trying routes in order of work over chance minimises the expected total (Smith 1956)."""
    worth = PRECISION_WORTH if forecast.is_precise else 1
    return max(forecast.work / forecast.chance / worth, NEXT_TO_NOTHING)


def fixed_work(job: "Job") -> float:
    """What any estimator spends on the search for modes and on correcting inner integrals."""
    integrand = job.integrand
    n_corrections = N_CORRECTIONS
    if integrand.sampled:
        n_corrections += math.ceil(N_SAMPLED_CORRECTIONS * (0.01 / job.target_error) ** 2)
    calls = N_CALLS * bool(integrand.dim) * job.target.program.work_per_call
    searching = search_work(integrand) if job.is_smooth(MAX_DIM) else 0.0
    return calls + searching + n_corrections * integrand.draw_work * (not integrand.exact)


def expected_work(job: "Job") -> float:
    """The cost of the routes up to the first likely one, allowing for its failure."""
    total = fixed_work(job)
    for _, own, forecast in forecasts(job):
        if own is job and forecast.chance < LIKELY:
            total += forecast.work
        elif own is job:
            return (total + forecast.work / forecast.chance) * (
                SAMPLED_FACTOR if job.integrand.sampled else 1
            )
    return math.inf


def n_prior_states(integrand: Integrand) -> float:
    """The joint states that are summed over, if they put a spike on the prior of what is left.

    A change point near either end does much the same, as it leaves one side with its prior, and
    only a grid follows that. The number is infinite if the states cannot be taken one by one.
    """
    target = integrand.target
    if not any(each.support for each in target.variables):
        return 0
    names = integrand.names
    for step in integrand.eliminations:
        inner = target.names(step.inner)
        summed = sources_of(x.input for x in target.variables if x.support and x.name in inner)
        count = step.states.count if isinstance(step, Enumeration) else math.inf
        if summed & target.thresholds and integrand.dim > FEW:
            return count
        left = (x for x in target.variables if x.name in names and not x.support)
        priors = [x.log_prior for x in left if x.log_prior.sources & summed]
        if priors and has_spike(target, concat(priors), step.inner):
            return count
    return 0


def has_spike(target: Target, priors: Expr, inner: np.ndarray) -> bool:
    """Whether a prior's peak is far above its usual height, or above its peak in some state."""
    draws = target.guess(N_HEIGHTS, np.random.default_rng(0))
    heights = evaluate(priors, draws)
    lows = [np.quantile(heights, 0.1, axis=0)]
    # A rare slab hardly shows among the draws, so each state is also imposed.
    bounded = inner[target.discrete[inner] & np.isfinite(target.support[inner]).all(1)]
    least, greatest = target.support[bounded].T
    for state in range(int(min((greatest - least).max(initial=-1) + 1, MAX_IMPOSED))):
        imposed = draws.copy()
        imposed[:, bounded] = np.minimum(least + state, greatest)
        lows.append(np.fmax.reduce(evaluate(priors, imposed)))
    return not (heights.max(0) - np.array(lows) < SPIKE).all()


def change_points(target: Target) -> np.ndarray:
    """The discrete coordinates that many rows are compared with."""
    found = (x for x in target.variables if x.support and x.input.sources & target.thresholds)
    return columns([each.input for each in found])


def most_states(target: Target) -> int:
    """How many such states are integrated one by one."""
    return MAX_CHANGE_POINTS if change_points(target).size else MAX_PRIOR_STATES


def is_risky(integrand: Integrand) -> bool:
    """Whether a sampler would have to find a count's far tail, a spike, or a change at an end."""
    target = integrand.target
    return bool(
        np.isinf(target.support[integrand.coordinates]).any()
        or np.isin(change_points(target), integrand.coordinates).any()
        or n_prior_states(integrand) > most_states(target)
    )


def weighed(integrand: Integrand, work: float) -> float:
    """The work, as its eliminations' preferences make it count."""
    preference = math.prod(each.preference for each in integrand.eliminations)
    work = work if preference >= 1 else max(work, GOOD_ENOUGH)
    return work / (preference if work < PREFERRED_UP_TO else min(preference, 1))


def leaves_a_funnel(integrand: Integrand) -> bool:
    """Whether some effects' mean is integrated out, but not they or their scale.

    They cannot then be non-centred.
    """
    target = integrand.target
    inner = target.sources & ~integrand.reduced.sources
    left = [x for x in integrand.reduced.variables if not x.support]
    scales = sources_of(x.input for x in left if x.transform)
    return any(
        x.input.size > 1 and parents & inner and parents & scales
        for x in left
        if (parents := x.log_prior.sources & ~x.input.sources)
    )


def has_free_scale(target: Target) -> np.ndarray:
    """Marks long variables whose prior has parents, or which scales or indicators multiply."""
    products = (node for node in in_order([target.density]) if node.op in PRODUCTS)
    pairs = {(a.sources, b.sources) for node in products for a, b in permutations(node.args, 2)}
    marked = np.zeros(target.dim, bool)
    for x in target.variables:
        own = x.input.sources
        if not x.support and x.input.size >= FEWEST_LATENT:
            scales = sources_of(
                y.input for y in target.variables if y.support or y.input.size < x.input.size
            )
            is_multiplied = any(a == own and b & scales and not b & own for a, b in pairs)
            marked[x.input.data] = is_multiplied or bool(x.log_prior.sources & ~own)
    return marked


class Search:
    """Applies each kind of elimination after each other, until one plan is good enough."""

    def __init__(self, job: "Job") -> None:
        self.job = job
        self.works: dict[Integrand, float] = {}
        self._risky: set[Integrand] = set()
        self._seen: set[frozenset[tuple[type, bytes]]] = set()
        with np.errstate(all="ignore"):
            self._extend(Integrand(job.target))

    @cached_property
    def _scaled(self) -> np.ndarray:
        return has_free_scale(self.job.target)

    @property
    def ranked(self) -> list[Integrand]:
        latent = np.zeros(self.job.target.dim, bool)
        for integrand in self.works:
            latent[integrand.inner] |= integrand.dim > 0
        latent &= latent.any() and self._scaled

        def rank(integrand: Integrand) -> tuple[float, bool, int, bool]:
            n_latent = np.count_nonzero(latent[integrand.coordinates])
            log_work = math.log(self.works[integrand]) + n_latent * math.log(FUNNEL_FACTOR)
            log_work += math.log(RISK_FACTOR) * (integrand in self._risky)
            log_work += math.log(CENTRED_FACTOR) * leaves_a_funnel(integrand)
            size = integrand.dim + SAMPLED_AS_DIMENSIONS * integrand.sampled
            cost = max(log_work, math.log(NEXT_TO_NOTHING))
            return cost, bool(integrand.discrete.any()), size, not integrand.exact

        return sorted(self.works, key=rank)

    def _extend(self, integrand: Integrand) -> None:
        self.works[integrand] = weighed(integrand, expected_work(self.job.on(integrand)))
        if is_risky(integrand):
            self._risky.add(integrand)
        for kind in ELIMINATIONS:
            best = self.ranked[0]
            settled = self._is_settled(best)
            # An exact step is always worth a look, on the best plan or instead of an inexact one.
            worth = not settled or (kind.exact and (integrand is best or not best.exact))
            unused = kind not in map(type, integrand.eliminations)
            if integrand.dim and worth and unused and (after := self._after(integrand, kind)):
                self._extend(after)

    def _is_settled(self, best: Integrand) -> bool:
        """Whether looking further would cost more than it could save, as in a long graph."""
        work = self.works[best]
        is_small = best.dim <= FEW and work < GOOD_ENOUGH * (EXACT_PATIENCE if best.exact else 1)
        looking = PLANNING_CALLS * self.job.target.program.work_per_call
        is_long = best.dim <= SEVERAL and GOOD_ENOUGH < looking > work
        return (is_small or is_long) and not best.discrete.any()

    def _after(self, integrand: Integrand, kind: type[Elimination]) -> Integrand | None:
        """None if the kind does not apply, or if the same steps were found in another order."""
        try:
            if not (found := kind.find(integrand.reduced)):
                return None
            steps = (*integrand.eliminations, found)
            key = frozenset((type(each), np.sort(each.inner).tobytes()) for each in steps)
            if key in self._seen or not math.isfinite(found.work):
                return None
        except NoGradientError:
            return None
        self._seen.add(key)
        return Integrand(self.job.target, steps)


def ranked(job: "Job") -> list[Integrand]:
    """The best integrand, and then those to fall back on."""
    best, *others = Search(job).ranked
    # One that leaves in what the best takes out is no safer, unless that step is approximate.
    safer = (
        each
        for each in others
        if not best.exact or (each.eliminations and np.isin(best.inner, each.inner).all())
        if n_prior_states(each) <= most_states(each.target)
    )
    return [best, *safer]
