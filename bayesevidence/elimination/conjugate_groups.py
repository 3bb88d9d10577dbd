"""Integrate out a gamma or beta value for each group, whatever its parameters depend on.

On the unconstrained scale u, the gamma–Poisson and beta–binomial hierarchies and their like have

    f = c + a p u - b exp(p u),           ∫ exp(f) du = exp(c) Γ(a) / (b^a |p|),  or
    f = c + a u - (a + b) softplus(u),    ∫ exp(f) du = exp(c) B(a, b).

The form is proved from the graph. The gradient far to the left and right gives a and b, and the
density at the mode gives c. The result is an expression, so it has a gradient of its own.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesevidence.elimination.base import Elimination, Reduced, columns, open_variables
from bayesevidence.elimination.groups import Groups
from bayesevidence.elimination.partition import MIN_GROUPS
from bayesevidence.elimination.predictive import Predictive, Rows
from bayesevidence.graph import Expr, Program, apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.selection import substituted
from bayesevidence.graph.sums import addends, decompose, weighted_sum
from bayesevidence.numerics.logs import log_gamma_draws
from bayesevidence.target import GRADIENT_WORK, Target, Variable
from bayesevidence.wording import counted, listed

FAMILIES = {"Gamma", "Exponential", "InverseGamma", "HalfNormal", "ChiSquared", "Beta", "Uniform"}
FAR = 200.0  # There, one of the two terms of the gradient is lost in the other.
LEAST_SHAPE = 1e-10  # A shape is read as (a - 1) + 1, so a smaller one is lost in rounding.
BETA = 0.0  # The power that stands for a beta kernel.
SUMS = {"add", "sub", "neg", "take", "broadcast", "concat", "linear"}


class Form(NamedTuple):
    """How the elements of a node depend on u.

    A "line" is power × u + c, and is "bare" if c = 0. A "power" is c × exp(power × u). Each of
    these reads one coordinate. A "sum" adds up multiples of any coordinates' u and exp(power × u),
    or softplus(u) for the power `BETA`, or of u alone if the power is NaN.
    """

    kind: str
    power: float

    @property
    def curve(self) -> float:
        return math.nan if self.kind in ("line", "bare") else self.power


def summed(forms: list[Form]) -> Form | None:
    curves = {each.curve for each in forms if not math.isnan(each.curve)}
    return None if len(curves) > 1 else Form("sum", max(curves, default=math.nan))


def form_of(node: Expr, args: list[Form | None]) -> Form | None:
    """`args` has None for an argument that does not depend on u. None if there is no such form."""
    op = node.op
    forms = [each for each in args if each]
    kind, power = forms[0]
    alone = len(forms) == 1
    is_line = alone and kind in ("line", "bare")
    scalar = next((x.data for x in node.args[1:] if not x.sources and not x.ndim), None)
    if op in ("take", "broadcast"):
        return forms[0]
    if is_line and (op == "neg" or (op == "mul" and scalar is not None)):
        return Form(kind, power * (-1 if scalar is None else float(scalar)))
    if is_line and op in ("add", "sub"):
        return Form("line", -power if op == "sub" and args[1] else power)
    if is_line and op == "exp" and power:
        return Form("power", power)
    if kind == "bare" and op == "softplus" and abs(power) == 1:
        return Form("sum", BETA)
    if alone and kind == "power":
        exponents = {"mul": 1, "neg": 1, "div": 1 if args[0] else -1, "square": 2, "sqrt": 0.5}
        if op in exponents:
            return Form("power", power * exponents[op])
        if op == "log":
            return Form("line", power)
    is_scaled = alone and (op == "mul" or (op == "div" and args[0]))
    is_chosen = (op == "switch" and not args[0]) or (op == "check" and not args[1])
    return summed(forms) if op in SUMS or node.is_sum or is_scaled or is_chosen else None


def kernel_power(target: Target, x: Expr) -> float | None:
    """The power p of a gamma kernel, or `BETA`; None if the density has neither form in x."""
    leaves, invalid = decompose([term for term in target.terms if term.expr.sources & x.sources])
    if any(part.expr.sources & x.sources for part in invalid):
        return None
    forms: dict[Expr, Form] = {x: Form("bare", 1.0)}
    for node in ex.in_order(part.expr for part in leaves):
        if node.sources & x.sources and node is not x:
            if not (form := form_of(node, [forms.get(arg) for arg in node.args])):
                return None
            forms[node] = form
    whole = summed([forms[part.expr] for part in leaves if part.expr in forms])
    return None if not whole or math.isnan(whole.power) else whole.power


@dataclass(frozen=True)
class Kernel:
    """The gamma or beta kernel of each element of one variable."""

    variable: Variable
    power: float
    a: Expr
    b: Expr

    @classmethod
    def of(cls, target: Target, variable: Variable) -> Self | None:
        x = variable.input
        if (power := kernel_power(target, x)) is None:
            return None
        density = weighted_sum([term for term in target.terms if term.expr.sources & x.sources])
        slope = gradient([density], [ex.constant(1.0)], [x])
        unit = power or 1.0
        left, right = (
            substituted(slope, {x: ex.constant(np.full(x.shape, end / unit))})[0] / unit
            for end in (-FAR, FAR)
        )
        return cls(variable, power, left, -right / (math.exp(FAR) if power else 1.0))

    @cached_property
    def mode(self) -> Expr:
        return (apply("log", self.a) - apply("log", self.b)) / (self.power or 1.0)

    @property
    def log_width(self) -> Expr:
        """The log of the kernel's integral over its height."""

        def of_gamma(shape: Expr) -> Expr:
            width = apply("gammaln", shape) - shape * apply("log", shape) + shape
            return apply("switch", apply("gt", shape, LEAST_SHAPE), width, math.nan)

        if self.power:
            return of_gamma(self.a) - math.log(abs(self.power))
        return of_gamma(self.a) + of_gamma(self.b) - of_gamma(self.a + self.b)

    def draw(self, a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        other = np.log(b) if self.power else log_gamma_draws(b, rng)
        return (log_gamma_draws(a, rng) - other) / (self.power or 1.0)


class ConjugateGroups(Elimination):
    """Integrates out variables whose elements each have a gamma or beta posterior."""

    def __init__(self, target: Target, kernels: list[Kernel]) -> None:
        super().__init__(target, columns([each.variable.input for each in kernels]))
        self.kernels = kernels
        names = listed(target.names(self.inner))
        self.description = f"{counted(self.inner.size, 'conjugate value')} ({names}) exactly"

    @classmethod
    @np.errstate(all="ignore")
    def find(cls, target: Target) -> Self | None:
        kernels = []
        taken = 0
        for variable in open_variables(target):
            suits = variable.family in FAMILIES and variable.input.size >= MIN_GROUPS
            kernel = Kernel.of(target, variable) if suits else None
            if kernel and kernel.mode.sources and not variable.input.sources & taken:
                kernels.append(kernel)
                taken |= kernel.mode.sources
        return cls(target, kernels) if kernels else None

    @property
    def _modes(self) -> dict[Expr, Expr]:
        return {each.variable.input: each.mode for each in self.kernels}

    @cached_property
    @np.errstate(all="ignore")
    def factor(self) -> Expr:
        (total,) = substituted([self.local.density], self._modes)
        widths = ex.concat([each.log_width for each in self.kernels])
        return ex.reshape(total, ()) + ex.reduce("sum", widths, (0,))

    @np.errstate(all="ignore")
    def apply(self) -> Reduced:
        """Beside indicators the terms stay apart, so that those can be summed group by group."""
        indicators = (x for x in self.local.variables if x.support and x.input.size >= MIN_GROUPS)
        if not any(each.input in self.neighbours for each in indicators):
            return super().apply()
        terms = self.local.terms
        exprs = substituted([term.expr for term in terms], self._modes)
        heights = [replace(term, expr=expr) for term, expr in zip(terms, exprs, strict=True)]
        widths = [addends(each.log_width) for each in self.kernels]
        return Reduced.of(self.target, [*self._rest, *heights, *widths], after=self)

    @cached_property
    def _marginal(self) -> Program:
        return Program([self.factor])

    @cached_property
    def _exponents(self) -> list[Program]:
        return [Program([each.a, each.b]) for each in self.kernels]

    @property
    def work(self) -> float:
        """Nothing beyond the factor's own expression."""
        return 0.0

    @property
    def draw_work(self) -> float:
        return GRADIENT_WORK * self._marginal.work

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return self._marginal(points)[0]

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = points.copy()
        for kernel, exponents in zip(self.kernels, self._exponents, strict=True):
            a, b = exponents(points)
            values = kernel.draw(a, b, rng)
            drawn[:, kernel.variable.input.data] = values.reshape(len(points), -1)
        return drawn, np.zeros(len(points))

    def predictive(self, rows: Rows) -> Predictive | None:
        """By quadrature, one table serves every fold."""
        groups = Groups.find(self.target)
        same = groups and not np.setxor1d(groups.inner, self.inner).size
        return groups.predictive(rows) if groups and same else None
