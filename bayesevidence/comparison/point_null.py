"""Test whether parameters take given values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesevidence.arguments import Seed, seed_from
from bayesevidence.backends import auto
from bayesevidence.backends.draws import Draws, posterior_draws, prior_draws
from bayesevidence.backends.job import Job
from bayesevidence.backends.weights import normalised
from bayesevidence.comparison.settings import Settings
from bayesevidence.errors import EvidenceError, PriorMassError, ZeroDensityError, warn
from bayesevidence.estimate import integrate
from bayesevidence.graph.expr import take
from bayesevidence.graph.program import Program
from bayesevidence.results.bayes_factor import BayesFactor, ratio_kind
from bayesevidence.results.evidence import Evidence
from bayesevidence.structure.integrand import listed
from bayesevidence.target import Variable

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

MAX_PICTURED = 6
N_BINS = 60
MAX_STORED = 2**22  # Numbers in the draws behind the picture.
Element = tuple[Variable, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class PointNull(BayesFactor):
    """The Bayes factor of a model against a point null, with the Savage–Dickey picture.

    Attributes
    ----------
    null : dict
        The value of each tested element.
    savage_dickey_log_bf : float
        log of the prior over the posterior density at the null. It equals `log_bf` where the
        tested prior depends on no other parameter, and is NaN where it was not found.
    prior_density : float
        The joint prior density of the tested elements at the null, or NaN.
    densities : dict of str to DataFrame
        The `prior` and `posterior` density of the first six tested elements, for plotting.
    """

    null: dict[str, float]
    savage_dickey_log_bf: float
    prior_density: float
    densities: dict[str, pd.DataFrame] = field(compare=False)


def point_null(
    model: Any, null: Mapping[str, Any], *, random_seed: Seed = None, **options: Any
) -> PointNull:
    """The Bayes factor of a model against the same model with some values fixed.

    The null is the model as ``pm.do`` would leave it, with every other prior unchanged. Both
    are integrated, so the result stays right however far the null lies in the posterior's tail.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
    null : mapping
        Values by name: ``{"delta": 0}``, or for elements ``{"b[age]": 0, "b[2]": 0}``. A value
        may be an array, with NaN for elements that stay free, or a mapping from labels.
    random_seed : int or Generator, optional
    **options
        `method`, `target_error`, `potentials`, `marginalize` and `effort`, as in `evidence`.

    Returns
    -------
    PointNull
        A `BayesFactor`; above one, the data speak against the null.

    Examples
    --------
    >>> import pymc as pm, bayesevidence as be
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("delta"), 1, observed=[2.0])
    >>> round(be.point_null(model, {"delta": 0}).log_bf, 4)  # 1 - log(2) / 2
    0.6534
    """
    from bayesevidence.models import labels

    settings, seed = Settings.of(options), seed_from(random_seed)
    rng = np.random.default_rng(seed)
    problem = settings.read(model, rng)
    fixed = labels.fixed_values(problem, null)
    elements = {
        labels.element_name(problem.model, variable, index): (variable, index)
        for variable in (labels.free_variable(problem, name) for name in fixed)
        for index in map(tuple, np.argwhere(~np.isnan(fixed[variable.name])))
    }
    values = {name: float(fixed[each.name][index]) for name, (each, index) in elements.items()}
    name = listed([f"{name} = {value:g}" for name, value in values.items()])

    reduced, under_null = null_evidence(problem, fixed, settings, rng)
    job = settings.job(problem, rng)
    free = integrate(problem, job, settings.method)
    evidences = {"the full model": free, name: under_null}
    log_bf = free.log_evidence - under_null.log_evidence
    ratio, density, notes = _savage_dickey(problem, reduced, fixed, job, free.log_evidence, log_bf)
    if len(job.target.variables) < len(problem.target.variables):
        job = settings.job(problem, rng, target=problem.target)
    result = PointNull(
        log_bf=log_bf,
        mcse=math.hypot(free.mcse, under_null.mcse),
        numerator="the full model",
        denominator=name,
        method=" / ".join(dict.fromkeys((free.method, under_null.method))),
        kind=ratio_kind([free.kind, under_null.kind]),
        warnings=tuple(f"{key}: {text}" for key, ev in evidences.items() for text in ev.warnings),
        notes=tuple(dict.fromkeys((*notes, *free.notes, *under_null.notes))),
        evidences=evidences,
        random_seed=seed,
        null=values,
        savage_dickey_log_bf=ratio,
        prior_density=density,
        densities=_densities(problem, job, elements, values),
    )
    warn(*result.warnings)
    return result


def null_evidence(
    problem: "Problem", fixed: dict[str, np.ndarray], settings: Settings, rng: np.random.Generator
) -> tuple["Problem", Evidence]:
    """The model with values fixed, and its evidence."""
    from bayesevidence.models.edits import edited

    try:
        reduced = edited(problem, rng, settings.target_error, fixed=fixed)
        evidence = settings.evidence(reduced, rng)
    except (ZeroDensityError, PriorMassError) as error:
        raise EvidenceError(
            f"With {listed(list(fixed))} fixed, the model has no density: the null rules out the "
            "data, or is invalid for a distribution that uses it. To test a scale of zero, write "
            f"the effects as that scale times standard normals. ({error})"
        ) from error
    priors = dict(evidence.priors)
    for name, values in fixed.items():
        text = np.array2string(values, threshold=8, separator=", ").replace("nan", "free")
        priors[name] = f"{priors[name]}, " * bool(np.isnan(values).any()) + f"fixed at {text}"
    return reduced, replace(evidence, priors=priors)


def _savage_dickey(
    problem: "Problem",
    reduced: "Problem",
    fixed: dict[str, np.ndarray],
    job: Job,
    log_evidence: float,
    log_bf: float,
) -> tuple[float, float, tuple[str, ...]]:
    """The log density ratio at the null, the prior density there, and a note if it is not the BF.

    The ratio is the Bayes factor against the null whose other priors are conditioned on it.
    """
    from bayesevidence.models.audit import sources_of, with_ancestors
    from bayesevidence.models.edits import prior_at_null

    tested = [each for each in problem.target.variables if each.name in fixed]
    own, terms, tied = sources_of([each.input for each in tested]), {}, []
    for each in tested:
        term, chosen = prior_at_null(problem, reduced, each.name), ~np.isnan(fixed[each.name])
        if not chosen.all() and term.shape != chosen.shape:
            tied.append(each.name)
        else:
            part = term if chosen.all() else take(term, np.flatnonzero(chosen))
            terms[f"the prior of {each.name}"] = part
    linked = [each for each in problem.target.penalties.values() if each.sources & own]
    behind = sources_of([*(each.log_prior for each in tested), *linked]) & ~own
    parents = [each.name for each in problem.target.variables if each.input.sources & behind]
    renormalised = bool(linked or set(fixed) & set(problem.mass.names))
    ratio = log_density = math.nan
    if not parents and not tied:
        ratio = log_bf
        if not renormalised:
            at_null = Program(list(terms.values()))(reduced.target.start[None])
            log_density = sum(float(each.sum()) for each in at_null)
        return ratio, math.exp(min(log_density, 700.0)), ()
    if not tied and not renormalised:
        joint = replace(reduced.target, penalties=reduced.target.penalties | terms)
        names = with_ancestors(joint, reduced.essential.sources | behind)
        try:
            results = [
                auto.estimate(Job(target=target, rng=job.rng, effort=job.effort / 10))
                for target in (joint.over(names), replace(joint.over(names), observations=()))
            ]
        except EvidenceError:
            pass  # The marginal density may be infinite, as under a half-normal scale.
        else:
            if not any(each.warnings for each in results):
                log_density = float(results[1].log_evidence)
                ratio = log_evidence - float(results[0].log_evidence) + log_density
    others = listed([*parents, *(f"the rest of {name}" for name in tied)])
    size = "" if math.isnan(ratio) else f" (log ratio {ratio:.2f})"
    note = (
        f"The tested prior depends on {others}, so the Savage–Dickey density ratio{size} can "
        "differ from this Bayes factor. That ratio tests a null in which the other priors are "
        "conditioned on the tested value; here they are unchanged."
    )
    return ratio, math.exp(min(log_density, 700.0)), (note,)


def _densities(
    problem: "Problem", job: Job, elements: dict[str, Element], null: dict[str, float]
) -> dict[str, pd.DataFrame]:
    """Marginal densities from histograms, over the posterior's bulk and on to the null."""
    n = int(np.clip(min(MAX_STORED / job.target.dim, job.affordable(0.2)), 1000, 20_000))
    samples = {"posterior": posterior_draws(job, n), "prior": prior_draws(job, n)}
    found = {}
    for name, (variable, index) in list(elements.items())[:MAX_PICTURED]:
        weighted = {key: _element(draws, variable, index) for key, draws in samples.items()}
        values, weights = weighted["posterior"]
        low, high = np.quantile(values, [0.001, 0.999], weights=weights, method="inverted_cdf")
        margin = 0.15 * (max(high, null[name]) - min(low, null[name]))
        ends = min(low, null[name]) - margin, max(high, null[name]) + margin
        if variable.support:
            step = math.ceil((ends[1] - ends[0] + 1) / N_BINS)
            edges = np.arange(math.floor(ends[0]) - 0.5, ends[1] + step + 1, step)
        else:
            tails = (np.linspace(ends[0], low, 8)[:-1], np.linspace(high, ends[1], 8)[1:])
            edges = np.unique([*tails[0], *np.linspace(low, high, N_BINS // 2), *tails[1]])
        at = pd.Index((edges[1:] + edges[:-1]) / 2, name=name)
        columns = {
            key: np.histogram(values, edges, weights=weights)[0] / np.diff(edges)
            for key, (values, weights) in weighted.items()
        }
        if (exact := _exact_prior(problem, variable, index, at.to_numpy())) is not None:
            columns["prior"] = exact
        found[name] = pd.DataFrame(columns, at)
    return found


def _column(values: np.ndarray, index: tuple[int, ...]) -> np.ndarray:
    """A view of one element's draws."""
    return np.moveaxis(values, 0, -1)[index]


def _element(draws: Draws, variable: Variable, index: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    (values,) = Program([variable.value])(draws.points)
    return _column(values, index), normalised(draws.log_weights)


def _exact_prior(
    problem: "Problem", variable: Variable, index: tuple[int, ...], at: np.ndarray
) -> np.ndarray | None:
    """An element's prior density where its own term gives that, since a wide one gets few draws."""
    own = variable.log_prior.sources == variable.input.sources
    if not own or variable.log_prior.shape != variable.value.shape or problem.mass.names:
        return None
    if variable.support:
        return None
    values = problem.target.constrain(np.tile(problem.target.start, (at.size, 1)))
    _column(values[variable.name], index)[:] = at
    (terms,) = Program([variable.log_prior])(problem.reading.unconstrain(values))
    return np.nan_to_num(np.exp(_column(terms, index)))
