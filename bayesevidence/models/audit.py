"""Check that a model has an evidence, and find what its prior density integrates to.

Samplers ignore constants, so PyMC does not always supply them. The evidence here is
log ∫ prior × likelihood − log ∫ prior, with the joint prior scaled once, which leaves the
posterior that PyMC samples unchanged.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from pymc.distributions.custom import CustomSymbolicDistRV
from pytensor.graph.basic import Variable as Symbol
from pytensor.graph.traversal import ancestors
from scipy.sparse.csgraph import connected_components

from bayesevidence.backends import auto
from bayesevidence.backends.job import Job
from bayesevidence.errors import EvidenceError, PriorMassError
from bayesevidence.graph.expr import Expr, in_order
from bayesevidence.graph.program import Program
from bayesevidence.models import families
from bayesevidence.models.reading import Reading
from bayesevidence.models.translate import Translator
from bayesevidence.structure.integrand import listed
from bayesevidence.target import Target, Variable

ROLES = ("prior", "likelihood")
USE_PROPER = (
    "Give it a proper prior, such as a Normal or HalfNormal on the scale of the data, or use a "
    "fractional or partial Bayes factor (be.criteria.fractional_bayes_factor, "
    "partial_bayes_factor)."
)


@dataclass(frozen=True)
class PriorMass:
    """The log integral of the prior density, and the variables that made it worth computing."""

    log_mass: float = 0.0
    mcse: float = 0.0
    names: tuple[str, ...] = ()


def check_roles(model: pm.Model, potentials: Mapping[str, str]) -> None:
    names = [each.name for each in model.potentials]
    for name in names:
        if potentials.get(name) not in ROLES:
            given = f" ({potentials[name]!r} is neither)" if name in potentials else ""
            raise EvidenceError(
                f"The potential {name} may be part of the prior or of the likelihood{given}, and "
                f"the evidence differs. Say which: potentials={{{name!r}: 'prior'}} for a "
                "constraint or penalty on the parameters, or "
                f"potentials={{{name!r}: 'likelihood'}} for a term in the data."
            )


def check_likelihood(model: pm.Model, potentials: Mapping[str, str]) -> None:
    if not model.observed_RVs and not any(
        potentials[each.name] == "likelihood" for each in model.potentials
    ):
        raise EvidenceError(
            "Nothing is observed, so the model has no evidence. Pass the data with `observed=`."
        )
    for rv in model.observed_RVs:
        made_by = {
            type(var.owner.op).__name__
            for var in ancestors([rv, model.rvs_to_values[rv]])
            if var.owner
        }
        if any("Minibatch" in name for name in made_by):
            raise EvidenceError(
                f"{rv.name} uses a minibatch or `total_size`, which stand in for rows that the "
                "model does not see. Observe all the rows, without `total_size`."
            )
        name = families.family(rv)
        if name in families.IMPROPER | {"CAR", "ICAR", "Simulator"} | (
            families.LKJ - families.NORMALISED
        ):
            raise EvidenceError(
                f"{rv.name} is observed under {name}, for which PyMC has no normalised density. "
                "Use a distribution that has one; for a CAR, an MvNormal with the same precision."
            )


def parts_of(rv: Symbol, model: pm.Model) -> set[str]:
    return {families.family(each) for each in (rv, *families.components(rv, model))}


def check_priors(reading: Reading, improper: bool) -> None:
    """Refuse priors that are not densities, or that have no finite mass."""
    model, target = reading.symbols.model, reading.target
    penalised = sources_of(list(target.penalties.values()))
    observed = sources_of([each.log_likelihood for each in target.observations])
    for rv, variable in zip(reading.symbols.free, target.variables, strict=True):
        parts = parts_of(rv, model)
        if not variable.support and (
            parts & {"Censored", "DiracDelta"} or any("Hurdle" in each for each in parts)
        ):
            raise EvidenceError(
                f"The prior of {rv.name} puts mass on single points, which an integral would "
                "miss. Write it with an explicit indicator or pm.math.maximum of an uncensored "
                "variable, or use pm.Truncated."
            )
        if variable.family == "Wishart" and not variable.transform:
            raise EvidenceError(
                f"{rv.name} is a Wishart, which this PyMC cannot keep positive definite. Use "
                "pm.LKJCholeskyCov, or PyMC 6.5."
            )
        if improper:
            continue
        if parts & families.IMPROPER and not penalised & variable.input.sources:
            raise EvidenceError(
                f"{rv.name} has an improper prior, whose arbitrary height would set the evidence. "
                f"{USE_PROPER}"
            )
        cut = variable.transform == "interval" and not families.keeps_whole_support(rv, model)
        has_parents = variable.log_prior.sources != variable.input.sources
        if cut and has_parents and rv.name not in with_ancestors(target, observed):
            raise EvidenceError(
                f"{rv.name} is held to an interval, and nothing observed depends on it. If it "
                "stands for censored data, observe those with pm.Censored. If it is a truncated "
                "prior, use pm.Truncated."
            )
        if variable.family == "ICAR":
            graph, *scales = (reading.translate(each) for each in families.parameters(rv))
            if connected_components(graph.data.reshape(graph.shape[-2:]))[0] > 1:
                raise EvidenceError(
                    f"{rv.name} is an ICAR on a disconnected graph, which is improper. {USE_PROPER}"
                )
            if any(each.sources for each in scales):
                raise EvidenceError(
                    f"PyMC's ICAR density for {rv.name} omits a power of sigma, which distorts "
                    "sigma's prior. Use sigma=1 and multiply the result by the scale."
                )


def sources_of(exprs: list[Expr]) -> int:
    sources = 0
    for expr in exprs:
        sources |= expr.sources
    return sources


def with_ancestors(target: Target, sources: int) -> list[str]:
    """The variables among the sources, and those that their priors depend on."""
    while True:
        chosen = [each for each in target.variables if each.input.sources & sources]
        wider = sources | sources_of(
            [term for each in chosen for term in (each.log_prior, each.value)]
        )
        if wider == sources:
            return [each.name for each in chosen]
        sources = wider


def can_be_invalid(variable: Variable, target: Target) -> bool:
    """Whether the parents can give this prior invalid parameters, such as a negative scale."""
    conditions = [
        condition
        for check in in_order([variable.log_prior])
        if check.op == "check"
        for condition in check.args[1:]
        if condition.sources and not any(each.op == "call" for each in in_order([condition]))
    ]
    if not conditions:
        return False
    points = target.guess(max(32, min(4000, 2**20 // target.dim)), np.random.default_rng(0))
    # Far out, rounding breaks conditions that hold in exact arithmetic.
    for each in target.variables:
        if each.transform:
            centre = target.start[each.input.data]
            points[:, each.input.data] = points[:, each.input.data].clip(centre - 15, centre + 15)
    return not all(valid.all() for valid in Program(conditions)(points))


def known_log_mass(rv: Symbol, variable: Variable, reading: Reading) -> float | None:
    """The log mass of a variable's own prior given its parents, where that is a known constant."""
    model = reading.symbols.model
    parts = (
        parts_of(rv, model) - {variable.family}
        if variable.family in families.LKJ
        else parts_of(rv, model)
    )
    if not parts <= families.NORMALISED or can_be_invalid(variable, reading.target):
        return None
    if variable.family in families.LKJ:
        scales = families.components(rv, model)
        positive = all(
            getattr(families.default_transform(each), "name", "") == "log" for each in scales
        )
        whole = positive and families.keeps_whole_support(rv, model)
        return families.lkj_log_mass(rv, reading.translate) if whole else None
    if families.keeps_whole_support(rv, model):
        return 0.0
    chosen = model.rvs_to_transforms[rv]
    *before, last = getattr(chosen, "transform_list", [chosen])
    default = families.default_transform(rv)
    plain = (
        type(last) is transforms.Ordered
        and (last.positive, last.ascending) == (False, True)
        and before == ([default] if default else [])
    )
    independent = getattr(rv.owner.op, "ndim_supp", 1) == 0 and not families.components(rv, model)
    return (
        log_chance_of_order(rv, reading) if plain and independent and variable.value.ndim else None
    )


def log_chance_of_order(rv: Symbol, reading: Reading) -> float | None:
    """The log probability that independent values fall in increasing order along the last axis."""
    given, shape = (
        [reading.translate(each) for each in families.parameters(rv)],
        reading.translate(rv).shape,
    )
    if all(
        not each.ndim or each.shape[-1] == 1 or each.facts.low == each.facts.high for each in given
    ):
        return -math.lgamma(shape[-1] + 1) * math.prod(shape[:-1])
    if any(each.sources for each in given) or math.prod(shape) > 200:
        return None
    constants = dict(zip(families.parameters(rv), given, strict=True))
    translate = Translator(constants, np.zeros(0), np.random.default_rng(0))
    grid = np.sort(Program([translate(rv)])(np.zeros((20_000 // math.prod(shape), 0)))[0].ravel())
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
    # An unlikely order lies in the tails, where the grid is too coarse.
    chance = ending.sum(0)
    return float(np.log(chance).sum()) if chance.min() > 0.01 / math.factorial(shape[-1]) else None


def prior_mass(reading: Reading, job: Job) -> PriorMass:
    """Integrate the part of the prior whose mass is not known."""
    target = reading.target
    known = {
        each.name: known_log_mass(rv, each, reading)
        for rv, each in zip(reading.symbols.free, target.variables, strict=True)
    }
    unknown = [each for each in target.variables if known[each.name] is None]
    names = (*(name for name, mass in known.items() if mass != 0), *target.penalties)
    needed = with_ancestors(
        target, sources_of([*(each.input for each in unknown), *target.penalties.values()])
    )
    log_mass = sum(mass or 0.0 for name, mass in known.items() if name not in needed)
    if not needed and not target.penalties:
        return PriorMass(log_mass, 0.0, names)
    prior = replace(target.over(needed), observations=())
    try:
        result = auto.estimate(
            replace(job, target=prior, target_error=job.target_error / 2, marginalize=True)
        )
        doubts = result.doubts
    except EvidenceError as error:
        doubts = (str(error),)
    if doubts:
        raise PriorMassError(
            f"The prior of {listed(list(names))} is not known to be normalised, and its mass "
            f"could not be computed; it may be improper. ({doubts[0].split('. ')[0]}.) "
            f"{USE_PROPER}"
        )
    derived = [
        rv.name for rv in reading.symbols.free if isinstance(rv.owner.op, CustomSymbolicDistRV)
    ]
    if derived and set(names) <= set(derived) and result.log_evidence < -0.002 - 4 * result.mcse:
        model = reading.symbols.model
        if all(model.rvs_to_transforms[model[name]] is None for name in derived):
            raise EvidenceError(
                f"The density of {listed(derived)} has mass {math.exp(result.log_evidence):.3g}: "
                "the rest may lie on single points, as after clipping. Apply the clipping to a "
                "variable of the model instead."
            )
    return PriorMass(log_mass + result.log_evidence, result.mcse, names)
