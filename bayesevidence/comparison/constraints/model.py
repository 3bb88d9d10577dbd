"""Hypotheses about a PyMC or Bambi model."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate
from bayesevidence.comparison.constraints.encompassing import (
    IMPOSSIBLE,
    SPARE_DRAWS,
    Conditioned,
    Encompassing,
    always_zero,
    as_matrix,
)
from bayesevidence.comparison.constraints.level_set import level_set
from bayesevidence.comparison.constraints.text import Contrast, Element, check_count
from bayesevidence.errors import BudgetError, EvidenceError, PriorMassError, ZeroDensityError
from bayesevidence.graph import Expr, evaluate
from bayesevidence.graph import expr as ex
from bayesevidence.graph.selection import only
from bayesevidence.planner.job import Job
from bayesevidence.planner.plans import estimate
from bayesevidence.results.bayes_factor import ratio_kind
from bayesevidence.results.evidence import Evidence
from bayesevidence.sampling.draws import posterior_draws, prior_draws
from bayesevidence.sampling.region import Counter, Region
from bayesevidence.settings import integrate
from bayesevidence.wording import listed

if TYPE_CHECKING:
    from bayesevidence.models.problem import Problem

LOW_SHARE = 0.002
N_DRAWS = 1000  # From the prior, to see whether a contrast is ever exactly zero.
DEPTHS = 7, 11  # Below a log scale's initial value, between which the density should fall.
LEAST_FALL = 1e-3  # Nats.
DOUBTFUL_EFFORT = 0.02  # The share of the budget for an integral that is probably infinite.
INFINITE_DENSITY = (
    "The prior cannot be conditioned on the equality, since its density there could not be found "
    "and may be infinite. That happens to group effects whose scale can be zero, and to a ratio "
    "whose denominator has heavy tails. Test the scale, the numerator or a narrow interval, or "
    "give the scale a prior that vanishes at both ends, such as a LogNormal."
)
SCALE_MATTERS = (
    "The prior is conditioned on the difference between the two sides being zero, on the scale on "
    "which they are written. The same equality on another scale, such as the log odds, gives "
    "another prior and another Bayes factor."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class EncompassingModel(Encompassing):
    """Its names are those of the free variables and the Deterministics."""

    problem: "Problem"

    @functools.cached_property
    def names(self) -> list[str]:
        from bayesevidence.models.labels import parameter_names

        return parameter_names(self.problem)

    def expression(self, name: str) -> Expr:
        from bayesevidence.models.labels import expression

        return expression(self.problem, name)

    def contrasts(self, name: str, label: str | None) -> list[Contrast]:
        from bayesevidence.models import labels
        from bayesevidence.models.bambi_models import reference_level

        expr = self.expression(name)
        if label is None:
            check_count(expr.size)
            return [Contrast({(name, place): 1.0}) for place in range(expr.size)]
        if labels.unquoted(label) == reference_level(self.problem.source, name):
            return [Contrast({})]
        index = labels.element_index(self.problem.model, name, expr.shape, label)
        return [Contrast({(name, int(ex.positions(expr.shape)[index])): 1.0})]

    def bounds(self, name: str) -> ex.Bounds:
        return self.expression(name).bounds

    def values(self, contrasts: Sequence[Contrast]) -> Expr:
        """The contrasts, as a vector that depends on the point."""
        elements, matrix, constants = as_matrix(contrasts)
        parts = [
            only(self.expression(name), np.array([i for each, i in elements if each == name]))
            for name in dict.fromkeys(name for name, _ in elements)
        ]
        return ex.linear(matrix, ex.concat(parts)) + ex.constant(constants)

    def relations(self, elements: Sequence[Element]) -> list[Contrast]:
        """Only those of smooth functions, since draws could miss a rare state or branch."""
        alone = {each: Contrast({each: 1.0}) for each in sorted(elements)}
        smooth = [
            each for each in alone if not self.problem.target.jumps(self.values([alone[each]]))
        ]
        if not smooth:
            return []
        target = self.problem.target
        n = len(smooth) + SPARE_DRAWS
        points = np.vstack(
            [target.guess(n, self.rng), self.rng.normal(target.start, 1, (n, target.dim))]
        )
        draws = evaluate(self.values([alone[each] for each in smooth]), points)
        draws = draws[np.isfinite(draws).all(1)]
        return always_zero(smooth, draws) if len(draws) >= n else []

    @functools.cached_property
    def _discrete(self) -> int:
        return ex.sources_of(each.input for each in self.problem.target.variables if each.support)

    def can_tie(self, contrast: Contrast) -> bool:
        """A count can, and so can a spike that an indicator or a threshold makes."""
        value = self.values([contrast])
        if not value.sources & ~self._discrete:
            return True
        if not self.problem.target.jumps(value):
            return False
        return bool((evaluate(value, self.problem.target.guess(N_DRAWS, self.rng)) == 0).any())

    def unit(self, contrast: Contrast, can_tie: bool) -> float:
        """Under a vague prior, much of a continuous contrast's mass can be minute."""
        draws = self.problem.target.guess(N_DRAWS, np.random.default_rng(0))
        sizes = np.abs(evaluate(self.values([contrast]), draws))
        share = 1 / 2 if can_tie else LOW_SHARE
        nonzero = sizes[(sizes > 0) & np.isfinite(sizes)]
        return min(float(np.quantile(nonzero, share)) / share, 1.0) if nonzero.size else 1.0

    def given(self, equalities: Sequence[Contrast], others: Sequence[Contrast]) -> Conditioned:
        """A scale of zero has no unconstrained coordinate, so it is fixed as by `pm.do`."""
        from bayesevidence.models.edits import edited

        variables = {each.name: each for each in self.problem.target.variables}
        on_edge: dict[str, np.ndarray] = {}
        inside = []
        for contrast in equalities:
            ((name, place), weight), *rest = contrast.weights.items()
            value = -contrast.constant / weight
            free = None if rest else variables.get(name)
            if free and value in (free.value.bounds.low, free.value.bounds.high):
                on_edge.setdefault(name, np.full(free.value.shape, np.nan)).flat[place] = value
            else:
                inside.append(contrast)
        try:
            problem = edited(self.problem, self.rng, self.settings.target_error, fixed=on_edge)
        except (ZeroDensityError, PriorMassError) as error:
            raise no_density(list(on_edge), error) from error
        return ConditionedModel(replace(self, problem=problem), inside, others)


class ConditionedModel(Conditioned):
    """The prior and the posterior on the level set of the equalities, as jobs for the engine."""

    def __init__(
        self, model: EncompassingModel, equalities: Sequence[Contrast], others: Sequence[Contrast]
    ) -> None:
        self.model = model
        problem = model.problem
        sources = model.values([*equalities, *others]).sources
        prior = replace(problem.restricted_to(sources), observations=())
        posterior = problem.restricted_to(sources | problem.essential.sources)
        self.where = level_set(model.values(equalities), prior, model.rng) if equalities else None
        if self.where:
            prior = self.where.conditioned(prior)
            posterior = self.where.conditioned(posterior)
        job = model.settings.job(problem, model.rng, target=posterior, report=model.report)
        # PyMC's sampler knows neither an equality nor the prior alone.
        self.prior_job = replace(job, target=prior, sample=None)
        self.posterior_job = replace(job, sample=None) if self.where else job

    def values(self, contrasts: Sequence[Contrast]) -> Expr:
        values = self.model.values(contrasts)
        return self.where.on(values) if self.where else values

    def prior(self, regions: Sequence[Region]) -> Counter:
        return Counter(self.prior_job, regions, prior_draws)

    def posterior(self, regions: Sequence[Region]) -> Counter:
        sources = functools.reduce(operator.or_, (each.sources for each in regions), 0)
        return Counter(
            self.posterior_job, regions, functools.partial(posterior_draws, sources=sources)
        )

    def evidence(self) -> tuple[Evidence, float]:
        density = self._prior_density() if self.where else None
        joint = integrate(self.model.problem, self.posterior_job, self.model.settings.method)
        if not (self.where and density):
            return joint, 0.0
        # A bounded variable's Jacobian only leads back to its own scale.
        unbounded = (each.input for each in self.prior_job.target.variables if not each.transform)
        is_curved = bool(self.where.log_factor.sources & ex.sources_of(unbounded))
        evidence = replace(
            joint,
            log_evidence=joint.log_evidence - float(density.log_evidence),
            mcse=math.hypot(joint.mcse, density.mcse),
            kind=joint.kind if density.kind == "exact" else ratio_kind([joint.kind, density.kind]),
            warnings=(*joint.warnings, *density.warnings),
            notes=(*joint.notes, *[SCALE_MATTERS] * is_curved),
        )
        return evidence, float(density.log_evidence)

    def _prior_density(self) -> Estimate:
        job = self.prior_job
        if _rises_as_a_scale_shrinks(job):
            job = replace(job, effort=job.effort * DOUBTFUL_EFFORT)
        try:
            found = estimate(job)
        except ZeroDensityError:
            raise EvidenceError(IMPOSSIBLE) from None
        except EvidenceError as error:
            if job is self.prior_job and isinstance(error, BudgetError):
                raise
            raise EvidenceError(INFINITE_DENSITY) from error
        if found.doubts:
            raise EvidenceError(INFINITE_DENSITY)
        return found


def _rises_as_a_scale_shrinks(job: Job) -> bool:
    """A sign of an infinite integral, which estimators would spend a whole budget to confirm."""
    integrand = job.integrand
    scales = [each.coordinates for each in job.target.variables if each.transform == "log"]
    axes = np.eye(integrand.dim)[np.isin(integrand.coordinates, np.hstack([[], *scales]))]
    near, far = (integrand.raw(integrand.start - depth * axes) for depth in DEPTHS)
    return bool((far > near - LEAST_FALL).any())


def no_density(names: list[str], error: EvidenceError) -> EvidenceError:
    return EvidenceError(
        f"With {listed(names)} fixed, the model has no density: the null rules out the data, or is "
        "invalid for a distribution that uses it. To test a scale of zero, write the effects as "
        f"that scale times standard normals. ({error})"
    )
