"""Find what a model's prior density integrates to.

Samplers ignore constants, so PyMC does not always supply them. The evidence here is
log ∫ prior × likelihood − log ∫ prior, with the joint prior scaled once, which leaves the
posterior that PyMC samples unchanged.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pymc.distributions import transforms

from bayesevidence.budget import current_budget
from bayesevidence.elimination.gaussian import GaussianBlock
from bayesevidence.errors import BudgetError, EvidenceError, PriorMassError
from bayesevidence.graph import Program, evaluate, sources_of
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.models import families
from bayesevidence.models.audit import USE_PROPER, with_ancestors
from bayesevidence.models.compat import Symbol
from bayesevidence.models.reading import Reading
from bayesevidence.models.translate import Translator
from bayesevidence.models.validity import can_be_invalid, with_nan_ruled_out
from bayesevidence.numerics.weights import log_mean, tail_diagnostics
from bayesevidence.planner import plans
from bayesevidence.planner.choice import FEW
from bayesevidence.planner.job import Job
from bayesevidence.target import Target, Variable
from bayesevidence.wording import listed

MAX_DRAWN = 2**20  # Values at once.
FIRST_SIMULATED = 2**14  # Draws.
MAX_SIMULATED = 2**25  # Values, to find the chance of an order or a constraint.
SHARE_OF_BUDGET = 0.5
# The chance of an order is found on a grid of draws, for at most so many values.
GRID_SIZE = 20_000
MAX_ORDERED = 200
UNLIKELY = 0.01  # Times 1 / k!. So unlikely an order lies in the tails, where the grid is coarse.
# A derived density lacks mass if its log mass is below zero by this, and by so many errors more.
MISSING_MASS = 0.002
N_ERRORS = 4


@dataclass(frozen=True)
class PriorMass:
    """The log integral of the prior density, and the variables that made it worth computing."""

    log_mass: float = 0.0
    mcse: float = 0.0
    names: tuple[str, ...] = ()


def known_log_mass(rv: Symbol, reading: Reading) -> float | None:
    """The log mass of a variable's own prior given its parents, where that is a known constant."""
    model = reading.model
    variable = reading.variables[rv]
    parts = families.parts_of(rv, model)
    if parts & families.POINT_MASSES and not variable.support:
        return 0.0  # The audit lets this pass only if nothing depends on it.
    if families.may_be_unnormalised(rv, model, reading.translate):
        return None
    constant = (families.LKJ | {"CAR"}) & {variable.family}
    known = families.NORMALISED | families.POINT_MASSES | constant
    if not parts <= known or can_be_invalid(variable, reading):
        return None
    if variable.family == "CAR":
        return None if variable.transform else car_log_mass(variable, reading)
    if variable.family in families.LKJ:
        scales = families.components(rv, model)
        positive = all(
            getattr(families.default_transform(each), "name", "") == "log" for each in scales
        )
        whole = positive and families.keeps_whole_support(rv, model)
        return families.lkj_log_mass(rv, reading.translate) if whole else None
    if families.keeps_whole_support(rv, model):
        return 0.0
    return log_chance_of_order(rv, reading) if is_plainly_ordered(rv, reading) else None


def car_log_mass(variable: Variable, reading: Reading) -> float | None:
    """PyMC leaves out a constant, so the Gaussian integral at any one point gives it."""
    target = reading.target
    alone = replace(target.over([variable.name]), observations=(), penalties={})
    (log_mass,) = GaussianBlock(alone, [variable]).marginal(target.start[None])
    return float(log_mass) if variable.input.ndim == 1 and np.isfinite(log_mass) else None


def is_plainly_ordered(rv: Symbol, reading: Reading) -> bool:
    """Whether it is a vector of independent, normalised values whose transform only orders them."""
    model = reading.model
    chosen = model.rvs_to_transforms[rv]
    *before, last = getattr(chosen, "transform_list", [chosen])
    default = families.default_transform(rv)
    return (
        type(last) is transforms.Ordered
        and (last.positive, last.ascending) == (False, True)
        and before == ([default] if default else [])
        and getattr(rv.owner.op, "ndim_supp", 1) == 0
        and not families.components(rv, model)
        and reading.variables[rv].value.ndim > 0
    )


def log_chance_of_order(rv: Symbol, reading: Reading) -> float | None:
    """The log probability that independent values fall in increasing order along the last axis."""
    given = reading.parameters(rv)
    shape = reading.translate(rv).shape
    if all(
        not each.ndim or each.shape[-1] == 1 or each.bounds.low == each.bounds.high
        for each in given
    ):
        return -math.lgamma(shape[-1] + 1) * math.prod(shape[:-1])
    if sources_of(given) or math.prod(shape) > MAX_ORDERED:
        return None
    constants = dict(zip(families.parameters(rv), given, strict=True))
    translate = Translator(constants, rng=np.random.default_rng(0))
    grid = np.sort(evaluate(translate(rv), np.zeros((GRID_SIZE // math.prod(shape), 0))), None)
    try:
        cdf = np.exp(
            translate(pm.logcdf(rv, grid.reshape(-1, *(1,) * len(shape)), warn_rvs=False)).data
        )
    except NotImplementedError:
        return None
    cdf = np.broadcast_to(cdf, (grid.size, *shape))
    cells = np.diff(cdf, axis=0, prepend=0.0, append=1.0)
    # The chance that the values so far are in order, and end before each cell's middle.
    before = np.ones(cells.shape[:-1])
    for step in range(shape[-1]):
        ending = cells[..., step] * before
        before = np.cumsum(ending, axis=0) - ending / 2
    chance = ending.sum(0)
    return (
        float(np.log(chance).sum()) if chance.min() > UNLIKELY / math.factorial(shape[-1]) else None
    )


def simulated_mass(reading: Reading, prior: Target, job: Job) -> tuple[float, float] | None:
    """The log mean over forward draws of the prior's potentials, with zero for values out of order.

    It comes with its error, if that can be made small. Under a random scale such a prior is a
    funnel, and a constraint is a wall, either of which an integral is apt to misjudge.
    """
    penalty = Program([weighted_sum([addends(each) for each in prior.penalties.values()])])
    log_weights = np.zeros(0)
    while log_weights.size * reading.start.size < MAX_SIMULATED:
        n = min(max(log_weights.size, FIRST_SIMULATED), 1 + MAX_DRAWN // reading.start.size)
        draws = reading.simulate(n, job.rng)
        own = draws[:, prior.coordinates]
        # The transform gives NaN for values that are out of order.
        found = np.where(np.isnan(own).any(1), -np.inf, penalty(draws)[0][:, 0])
        if np.isinf(own).any() or not (found < np.inf).all():
            return None  # Rounding has tied some values, or lost a scale.
        log_weights = np.append(log_weights, found)
        log_mass, mcse = log_mean(log_weights)
        mcse = math.hypot(mcse, 1 / log_weights.size)
        if mcse < job.target_error / 2:
            return None if tail_diagnostics(log_weights)[1] else (log_mass, mcse)
        if (
            not (2 * mcse / job.target_error) ** 2 * log_weights.size * reading.start.size
            < MAX_SIMULATED
        ):
            break
    return None


def prior_mass(reading: Reading, job: Job) -> PriorMass:
    """Integrate the part of the prior whose mass is not known."""
    target = reading.target
    known = {rv.name: known_log_mass(rv, reading) for rv in reading.variables}
    unknown = [each for each in target.variables if known[each.name] is None]
    names = (*(name for name, mass in known.items() if mass != 0), *target.penalties)
    needed = with_ancestors(
        target, sources_of([*(each.input for each in unknown), *target.penalties.values()])
    )
    log_mass = sum(mass or 0.0 for name, mass in known.items() if name not in needed)
    if not needed and not target.penalties:
        return PriorMass(log_mass, 0.0, names)
    prior = target.over(needed)
    checked = (with_nan_ruled_out(x, reading.start) if x in unknown else x for x in prior.variables)
    prior = replace(prior, variables=tuple(checked), observations=())
    only_orders = all(
        variable.family in families.NORMALISED
        and is_plainly_ordered(rv, reading)
        and not can_be_invalid(variable, reading)
        for rv, variable in reading.variables.items()
        if rv.name in needed and known[rv.name] != 0
    )
    # In a few dimensions a grid is both sure and more precise, unless it meets a wall.
    simulable = only_orders and prior.coordinates.size > (1 if prior.has_steps else FEW)
    if simulable and (found := simulated_mass(reading, prior, job)):
        return PriorMass(log_mass + found[0], found[1], names)
    try:
        with current_budget().limited_to(SHARE_OF_BUDGET):
            result = plans.estimate(
                replace(job, target=prior, target_error=job.target_error / 2, marginalize=True)
            )
        doubts = result.doubts
    except BudgetError:
        raise
    except EvidenceError as error:
        doubts = (str(error),)
    if doubts:
        raise PriorMassError(
            f"The prior of {listed(list(names))} is not known to be normalised, and its mass "
            f"could not be computed; it may be improper. ({doubts[0].split('. ')[0]}.) "
            f"{USE_PROPER}"
        )
    derived = [
        rv.name
        for rv in reading.variables
        if families.is_derived(rv) and not reading.model.rvs_to_transforms[rv]
    ]
    if (
        derived
        and set(names) <= set(derived)
        and result.log_evidence < -MISSING_MASS - N_ERRORS * result.mcse
    ):
        raise EvidenceError(
            f"The density of {listed(derived)} has mass {math.exp(result.log_evidence):.3g}: "
            "the rest may lie on single points, as after clipping. Apply the clipping to a "
            "variable of the model instead.",
            code="unsupported-prior",
        )
    return PriorMass(log_mass + result.log_evidence, result.mcse, names)
