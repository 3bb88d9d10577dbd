"""What every elimination provides, and the target that it leaves.

An elimination integrates some *inner* coordinates u out of the terms that read them. It leaves one
factor m(θ) = ∫ exp(terms(θ, u)) du on its *neighbours*, the other inputs of those terms, as in
variable elimination on a factor graph (Koller and Friedman 2009, chapter 9). The result is a target
like any other, so any elimination can follow another.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import apply
from bayesevidence.graph.expr import Call, Expr
from bayesevidence.graph.gradient import NoGradientError, gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import Addends, weighted_sum
from bayesevidence.target import GRADIENT_WORK, Target, Variable

if TYPE_CHECKING:
    from bayesevidence.elimination.predictive import Predictive, Rows

DIFFERENCE = 1e-5
BLOCK = 2**17  # Numbers in one array of nodes or states, which then stays in the cache.


@dataclass(frozen=True, kw_only=True, eq=False)
class Reduced(Target):
    """A target that is the sum of some `kept` terms, among them the `factors` of eliminations."""

    kept: list[Addends]
    factors: Sequence["Elimination"]
    eliminated: np.ndarray

    @classmethod
    def of(
        cls, target: Target, terms: list[Addends], after: "Elimination | None" = None
    ) -> "Reduced":
        """These terms, over the target's coordinates less those that `after` integrates out."""
        gone = np.setdiff1d(np.arange(target.dim), target.coordinates)
        factors = list(target.factors) if isinstance(target, Reduced) else []
        if after:
            gone = np.union1d(gone, after.inner)
            factors.append(after)
        shared = {each.name: getattr(target, each.name) for each in fields(Target)}
        shared["variables"] = tuple(
            each for each in target.variables if not np.isin(each.coordinates, gone).all()
        )
        present = {term.expr for term in terms if term.columns.size}
        factors = [each for each in factors if each.factor in present]
        return cls(**shared, kept=terms, factors=factors, eliminated=gone)

    @cached_property
    def coordinates(self) -> np.ndarray:
        return np.setdiff1d(super().coordinates, self.eliminated)

    @cached_property
    def terms(self) -> list[Addends]:
        return self.kept

    @cached_property
    def density(self) -> Expr:
        factors = [each.factor for each in self.factors]
        total = plain = weighted_sum([term for term in self.terms if term.expr not in factors])
        for factor in factors:
            total = apply("add", total, factor)
        # Where a prior rules a point out, a factor may well be undefined.
        return apply("check", total, apply("ne", plain, -np.inf)) if factors else plain

    @property
    def work(self) -> float:
        return self.program.work + sum(each.work for each in self.factors)

    @property
    def gradient_work(self) -> float:
        own = GRADIENT_WORK * self.program.work
        return own + sum(each.work + each.gradient_work for each in self.factors)


class Elimination(ABC):
    """Integrates the `inner` coordinates out of a target.

    A subclass gives `find`, `marginal` and `draw`, and is listed in `elimination.kinds`. Each
    method takes whole points, and ignores their inner coordinates. Evaluation is pure: only `tune`,
    `tolerate` and `refine` change what `marginal` gives.

    Attributes
    ----------
    local
        The terms that read the inner coordinates, as a target.
    description
        What is integrated how, in plain words.
    exact
        Whether `marginal` is right up to rounding.
    sampled
        Whether the correction that `draw` gives is a noisy one.
    check
        How it looks for inner mass that it could miss. Empty if there provably is none.
    modes_multiply
        Whether several groups have turned out to have several modes each.
    sums_paths
        Whether it follows every path of a series, most of which draws from the prior never take.
    preference
        What it is worth to the planner, in multiples of the work.
    """

    description: str
    exact = True
    sampled = False
    check = ""
    modes_multiply = False
    sums_paths = False
    preference = 1.0

    def __init__(
        self, target: Target, inner: np.ndarray, rest: list[Addends] | None = None
    ) -> None:
        """`rest` holds the terms that do not read `inner`, if it is only part of some variable."""
        self.target = target
        self.inner = inner
        names = target.names(inner)
        sources = sum(each.input.sources for each in target.variables if each.name in names)
        reading = [term for term in target.terms if term.expr.sources & sources]
        self.local = Reduced.of(target, reading)
        self._rest = (
            [t for t in target.terms if not t.expr.sources & sources] if rest is None else rest
        )

    @classmethod
    @abstractmethod
    def find(cls, target: Target) -> Self | None:
        """The elimination of this kind that suits the target, if any does. It should be cheap."""

    @abstractmethod
    def marginal(self, points: np.ndarray) -> np.ndarray:
        """The log of the factor, log ∫ exp(local terms) du, at each point."""

    @abstractmethod
    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New points with u drawn given the rest, and log weights that correct `marginal`."""

    def quick_draw(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `draw`, where the weights only correct the draws, and need not check `marginal`."""
        return self.draw(points, rng)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """The gradient of `marginal` in the neighbours, by central differences.

        A subclass can do better by Fisher's identity: it is the posterior mean of the gradient of
        the local terms. `differentiable` then builds what that needs, or raises NoGradientError.
        """
        steps = DIFFERENCE * (np.arange(self.target.dim) == columns(self.neighbours)[:, None])
        rises = [self.marginal(points + each) - self.marginal(points - each) for each in steps]
        return np.transpose(rises) / (2 * DIFFERENCE)

    @property
    def differentiable(self) -> bool:
        return True

    @property
    def work(self) -> float:
        """The cost of `marginal` at one point."""
        return self.local.work

    @property
    def problem(self) -> str:
        """A reason to doubt `marginal`, if it has met one."""
        return ""

    @property
    def draw_work(self) -> float:
        return self.work

    @property
    def gradient_work(self) -> float:
        by_differences = type(self).gradient is Elimination.gradient
        return self.work * (2 * columns(self.neighbours).size if by_differences else GRADIENT_WORK)

    def tolerate(self, error: float) -> None:  # noqa: B027 - most have nothing to gain
        """Allow this much rounding noise in `marginal`, which `draw` then corrects."""

    def start_from(self, point: np.ndarray) -> None:  # noqa: B027 - most have nothing to do
        """Start any inner search from its result at this point."""

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        """Be accurate near points like these, of which the first is the mode."""
        self.start_from(points[0])

    def refine(self) -> bool:
        """Move to a more accurate `marginal`, if there is one."""
        return False

    def on(self, target: Target) -> Self | None:
        """The elimination of the same coordinates from a like target, such as a training set's."""
        found = self.find(target)
        return found if found and not np.setxor1d(found.inner, self.inner).size else None

    def predictive(self, rows: "Rows") -> "Predictive | None":
        """A faster way to predict held-out rows than by ratios of `marginal`, if there is one."""
        return None

    def apply(self) -> Reduced:
        """The target with one factor in place of the local terms."""
        one = Addends(self.factor, np.zeros(1, int), np.zeros(1, int), np.ones(1))
        return Reduced.of(self.target, [*self._rest, one], after=self)

    @cached_property
    def neighbours(self) -> list[Expr]:
        """The inputs that the factor depends on."""
        nodes = ex.in_order(term.expr for term in self.local.terms)
        inputs = (node for node in nodes if node.op == "input" and node.size)
        return [x for x in inputs if not np.isin(columns([x]), self.inner).all()]

    @cached_property
    def joint_gradient(self) -> Program:
        """Computes the gradient of the local terms in the neighbours."""
        return Program(
            [ex.concat(gradient([self.local.density], [ex.constant(1.0)], self.neighbours))]
        )

    @cached_property
    def factor(self) -> Expr:
        """`marginal` as an expression, which later eliminations cannot look into."""
        places = columns(self.neighbours)
        # An empty input with a source of its own makes this vary even if it has no neighbours.
        own = ex.parameter(0, (0,), self.target.unused_bit)
        args = [own, *self.neighbours]

        def at_points(function: str, shape: ex.Shape) -> Expr:
            def run(*values: np.ndarray) -> np.ndarray:
                lead = np.broadcast_shapes(*(each.shape[:2] for each in values))
                points = np.tile(self.target.start, (*lead, 1))
                for x, value in zip(args, values, strict=True):
                    points[..., x.data] = value.reshape(*value.shape[:2], x.size)
                flat = points.reshape(-1, self.target.dim)
                return getattr(self, function)(flat).reshape(lead + shape)

            return Expr(
                "call", args, shape, data=Call(run, None if shape else pullback, spends=True)
            )

        def pullback(_: Sequence[Expr], adjoint: Expr, position: int) -> Expr:
            if not self.differentiable:
                raise NoGradientError(self.description)
            start = sum(x.size for x in args[:position])
            return apply(
                "chain", adjoint, ex.take(derivative, start + ex.positions(args[position].shape))
            )

        derivative = at_points("gradient", places.shape)
        return at_points("marginal", ())


def columns(inputs: Sequence[Expr]) -> np.ndarray:
    """The coordinates of these inputs, end to end."""
    return np.concatenate(
        [np.zeros(0, int), *(np.arange(x.data.start, x.data.stop) for x in inputs)]
    )


def chunks(points: np.ndarray, width: float) -> list[np.ndarray]:
    """Views of the points, few enough to fit a block if each needs `width` numbers."""
    return np.array_split(points, min(len(points), math.ceil(len(points) * width / BLOCK)))


def open_variables(target: Target, discrete: bool = False) -> list[Variable]:
    """The continuous or discrete variables that are hidden in no factor, the largest first."""
    factors = target.factors if isinstance(target, Reduced) else ()
    hidden = [x for each in factors for x in each.neighbours]
    found = [
        each
        for each in target.variables
        if bool(each.support) == discrete and each.input.size and each.input not in hidden
    ]
    return sorted(found, key=lambda variable: -variable.input.size)
