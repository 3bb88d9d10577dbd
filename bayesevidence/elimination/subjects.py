"""Find subjects whose data depend on a Gaussian population only through their own few values.

However a model is parameterised, each subject's coordinates z give values v = a(θ) + B(θ) z. If the
likelihood is the same wherever v is, then θ only moves the Gaussian distribution of v.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.elimination.partition import GroupSet
from bayesevidence.graph import expr as ex
from bayesevidence.graph.dependence import degrees, has_kink, sparsity_patterns
from bayesevidence.graph.expr import Expr
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.selection import only
from bayesevidence.graph.sums import weighted_sum
from bayesevidence.numerics import linalg
from bayesevidence.numerics.newton import along
from bayesevidence.target import Target

N_COMPARED = 4  # Points at which the likelihood is compared.
JITTER = 0.3
SAME = 1e-6  # Nats, for each unit of the likelihood.
INDEPENDENT = 1e-8  # The least part of a value's slope that the earlier ones may leave.
MATRIX_WORK = 1500  # Rough nanoseconds for the small factors of one subject.


@dataclass(frozen=True)
class Population:
    """The prior at some points, shaped (point, subject, ...), as z and v of standard normal noise.

    `log_mass` is that of all the subjects' priors together.
    """

    z_mean: np.ndarray
    z_root: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    log_mass: np.ndarray

    def widened(self, factor: float) -> Self:
        return replace(self, z_root=factor * self.z_root, root=factor * self.root)


def linear_predictors(exprs: list[Expr], sources: int) -> Expr:
    """All the linear functions of these sources that something nonlinear reads."""
    order = ex.in_order(exprs)
    degree = degrees(order, sources)
    read = (arg for node in order if degree[node] > 1 for arg in node.args if degree[arg] == 1)
    return ex.concat(list(dict.fromkeys(read)))


def pivots(slopes: np.ndarray, owners: np.ndarray, n: int) -> np.ndarray | None:
    """For each of n owners, rows of `slopes` that span all its others, by pivoted Gram-Schmidt."""
    left = slopes.copy()
    chosen = []
    for _ in range(slopes.shape[1]):
        sizes = np.linalg.norm(left, axis=1)
        order = np.lexsort((-sizes, owners))
        best = order[np.searchsorted(owners[order], np.arange(n)).clip(max=order.size - 1)]
        if not (
            (owners[best] == np.arange(n)) & (sizes[best] > INDEPENDENT * np.abs(slopes).max())
        ).all():
            return None
        units = (left[best] / sizes[best, None])[owners]
        left -= np.vecdot(left, units)[:, None] * units
        chosen.append(best)
    return np.transpose(chosen)


class Subjects:
    """A set of groups, with their terms cut into a Gaussian prior and a likelihood."""

    def __init__(self, target: Target, groups: GroupSet) -> None:
        self.target = target
        self.members = members = groups.members
        self.n, self.k = members.shape
        names = target.names(members.ravel())
        self._inputs = [each.input for each in target.variables if each.name in names]
        self.sources = ex.sources_of(self._inputs)
        priors = {term.expr for term in target.prior_terms()}
        self.likelihood_terms = [term for term in groups.terms if term.expr not in priors]
        own_priors = [term for term in groups.terms if term.expr in priors]
        self.prior = ex.reduce("sum", weighted_sum(own_priors, self.n), (0,))
        self._likelihood = Program([weighted_sum(self.likelihood_terms, self.n)], members.ravel())
        self._prior = Program([self.prior], members.ravel())

    @classmethod
    def of(cls, target: Target, groups: GroupSet) -> Self | None:
        found = cls(target, groups)
        is_gaussian = degrees(ex.in_order([found.prior]), found.sources)[found.prior] == 2
        suits = is_gaussian and found._shares_nothing()
        return found if suits and found._find_values() and found._is_cut() else None

    @property
    def likelihood_work(self) -> float:
        return self._likelihood.work_per_value

    @property
    def population_work(self) -> float:
        linear = self._linear.work + self.k * self._linear.work_per_value
        return linear + self._prior.work + MATRIX_WORK * self.n

    def _affine(self, program: Program, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each output at z = 0, and its slopes along a last axis."""
        units = np.tile(np.eye(self.k + 1, self.k, -1), (len(points), 1, self.n))
        outputs = program(points, units)
        return [(x[:, 0], np.moveaxis(x[:, 1:] - x[:, :1], 1, -1)) for x in outputs]

    def _find_values(self) -> bool:
        """Choose, among the linear predictors, k for each subject that determine the rest."""
        target = self.target
        varied = self.members.ravel()
        predictors = linear_predictors([term.expr for term in self.likelihood_terms], self.sources)
        (reach,) = sparsity_patterns([predictors], self.sources, target.dim)
        if reach.local is None:
            return False
        rows, read = reach.local[:, varied].nonzero()
        rows, first = np.unique(rows, return_index=True)
        point = target.start + JITTER * np.random.default_rng(0).normal(size=(1, target.dim))
        ((_, slopes),) = self._affine(Program([predictors], varied), point)
        if (
            not rows.size
            or (chosen := pivots(slopes[0, rows], read[first] // self.k, self.n)) is None
        ):
            return False
        scores = ex.concat(gradient([self.prior], [ex.constant(1.0)], self._inputs))
        places = np.concatenate([np.arange(x.data.start, x.data.stop) for x in self._inputs])
        own = np.argsort(places)[np.searchsorted(np.sort(places), self.members)]
        self._linear = Program([only(predictors, rows[chosen]), ex.take(scores, own)], varied)
        return True

    def _shares_nothing(self) -> bool:
        """Whether the other parameters only shape linear predictors, and do so without a kink."""
        order = ex.in_order(term.expr for term in self.likelihood_terms)
        degree = degrees(order, self.sources)
        shared = {node for node in order if node.sources and not node.sources & self.sources}
        is_read = any(degree[node] > 1 and shared.intersection(node.args) for node in order)
        return not (is_read or any(map(has_kink, shared)))

    def _is_cut(self) -> bool:
        """Whether the likelihood is the same wherever the chosen values are."""
        rng = np.random.default_rng(0)
        points = self.target.start + JITTER * rng.normal(size=(N_COMPARED, self.target.dim))
        population = self.population(points)
        if not np.isfinite(population.root).all() or not np.linalg.det(population.root).all():
            return False
        offsets = population.mean[:1] + JITTER * population.root[:1, ..., 0] - population.mean
        noise = np.linalg.solve(population.root, offsets[..., None])[:, None, ..., 0]
        values = self.log_likelihood(points, population, noise)[1]
        return bool((np.abs(values - values[0]) < SAME * (1 + np.abs(values[0]))).all())

    def population(self, points: np.ndarray) -> Population:
        spend(len(points) * self.n * MATRIX_WORK)
        (offset, slopes), (score, hessian) = self._affine(self._linear, points)
        factor = linalg.cholesky(-hessian)
        z_root = linalg.solve_triangular(factor, np.eye(self.k)).mT
        z_mean = along(z_root, along(z_root.mT, score))
        peak = self._prior(points, z_mean.reshape(len(points), 1, -1))[0][:, 0]
        volume = self.n * self.k * math.log(2 * math.pi) / 2 - linalg.log_diagonal(factor).sum(1)
        return Population(
            z_mean, z_root, offset + along(slopes, z_mean), slopes @ z_root, peak + volume
        )

    def log_likelihood(
        self, points: np.ndarray, population: Population, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The z that noise (point, draw, subject, k) gives, and each subject's likelihood there."""
        z = population.z_mean[:, None] + along(population.z_root[:, None], noise)
        return z, self._likelihood(points, z.reshape(*z.shape[:2], -1))[0]
