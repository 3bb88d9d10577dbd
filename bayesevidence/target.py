"""A model as arrays: its densities, evaluated at many points at once.

A *point* is a vector holding every free variable on its unconstrained scale. Arrays of
points are shaped (n, dim).
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.expr import Expr, concat, constant, in_order, reshape, sources_of
from bayesevidence.graph.gradient import NoGradientError, gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import Addends, addends, weighted_sum

GRADIENT_WORK = 3  # Reverse-mode differentiation costs about this many evaluations.
STEPS = ("switch", "maximum", "minimum", "gt", "ge", "sign", "to_int")
Draw = Callable[[int, np.random.Generator], np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Variable:
    """A free variable.

    Attributes
    ----------
    input, value : Expr
        The variable on the unconstrained scale, and on the model's own.
    log_prior, log_jacobian : Expr
        Its elementwise terms in the density.
    family, transform : str
        PyMC's names, such as "Gamma" and "log". No transform is "".
    support : tuple of float, optional
        Only for a discrete variable: its least and greatest value, which may be infinite.
    """

    name: str
    input: Expr
    value: Expr
    log_prior: Expr
    log_jacobian: Expr
    family: str
    transform: str
    support: tuple[float, float] | None = None

    @property
    def coordinates(self) -> np.ndarray:
        return np.arange(self.input.data.start, self.input.data.stop)

    def own_density(self) -> Program | None:
        """Computes the log prior of each coordinate, if they have one each."""
        if self.log_prior.size != self.input.size:
            return None
        prior = reshape(self.log_prior, self.input.shape)
        return Program([reshape(prior + self.log_jacobian, (self.input.size,))])


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """An observed variable, or a potential that belongs to the likelihood (without `values`).

    `log_likelihood` has one element per observation, which for a multivariate distribution
    is a whole vector of `values`.
    """

    name: str
    log_likelihood: Expr
    family: str = "Potential"
    values: np.ndarray | None = None
    discrete: bool = False
    trials: float = 0  # The most that a binomial or multinomial observation is made of.


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    """The density prior × likelihood ** weights.

    Attributes
    ----------
    variables
        What is integrated over. Any other coordinate stays at its value in `start`.
    penalties
        Potentials that belong to the prior.
    guess
        Draws rough, finite points from across the prior, to start searches from.
    draw_prior
        Draws exactly from the prior, where forward simulation does that. It may round
        to infinity. `sampling.draws.prior_draws` works for every model.
    verify
        Takes a target and its posterior points. It refuses a density that is not the model's own,
        and gives notes on what it could not decide.
    weights
        One power for the whole likelihood, or one for each observation in the order of
        `pointwise`.
    log_prior_mass
        What the model's own prior density integrates to. It is divided out.
    is_capped
        Whether the density of tied values is limited to that of their rounding intervals.
    """

    variables: tuple[Variable, ...]
    observations: tuple[Observation, ...]
    start: np.ndarray
    guess: Draw
    draw_prior: Draw | None = None
    verify: Callable[["Target", np.ndarray], list[str]] = lambda target, points: []
    penalties: dict[str, Expr] = field(default_factory=dict)
    weights: np.ndarray | float = 1.0
    log_prior_mass: float = 0.0
    is_capped: bool = False

    @property
    def dim(self) -> int:
        return self.start.size

    @property
    def n_observations(self) -> int:
        return sum(each.log_likelihood.size for each in self.observations)

    @property
    def sources(self) -> int:
        return sum(variable.input.sources for variable in self.variables)

    @cached_property
    def unused_bit(self) -> int:
        """The first source that no input uses, for inputs such as a derivative's directions."""
        return max(self.sources, *(term.expr.sources for term in self.terms)).bit_length()

    @property
    def work(self) -> float:
        """Rough nanoseconds to evaluate the density at one point."""
        return self.program.work

    @property
    def gradient_work(self) -> float:
        return GRADIENT_WORK * self.work

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The coordinates that are integrated over."""
        return np.concatenate([np.zeros(0, int), *(each.coordinates for each in self.variables)])

    @cached_property
    def support(self) -> np.ndarray:
        """Each coordinate's least and greatest value if it is discrete, and NaN otherwise."""
        ends = np.full((self.dim, 2), np.nan)
        for variable in self.variables:
            ends[variable.input.data] = variable.support or np.nan
        return ends

    @property
    def discrete(self) -> np.ndarray:
        return ~np.isnan(self.support[:, 0])

    @cached_property
    def has_steps(self) -> bool:
        """Whether the density may jump as a continuous variable changes."""
        smooth = sum(each.input.sources for each in self.variables if not each.support)
        jumps = ("gt", "ge", "sign", "to_int", "call")
        return any(expr.op in jumps and expr.sources & smooth for expr in in_order([self.density]))

    def jumps(self, value: Expr) -> bool:
        """Whether an expression may take some value with a positive probability."""
        discrete = sources_of(each.input for each in self.variables if each.support)
        return bool(value.sources & discrete) or any(x.op in STEPS for x in in_order([value]))

    @cached_property
    def has_thresholds(self) -> bool:
        """Whether a continuous parameter is compared with many rows, as a change point is."""
        return any(
            self.thresholds & each.input.sources for each in self.variables if not each.support
        )

    @cached_property
    def thresholds(self) -> int:
        """The sources of whatever is compared with many rows."""
        return sources_of(
            arg
            for node in in_order(each.log_likelihood for each in self.observations)
            for arg in node.args
            if node.op in ("gt", "ge") and arg.size < node.size
        )

    @property
    def forward_draw(self) -> Draw | None:
        """`draw_prior`, unless it is blind to a term that was added or a variable that is held."""
        held = sources_of(term.expr for term in self.terms) & ~self.sources
        return None if self.penalties or held else self.draw_prior

    @cached_property
    def is_log_concave(self) -> bool:
        """Whether that can be proved from the graph."""
        smooth = not any(each.support for each in self.variables)
        return smooth and is_concave(self.terms, self.sources)

    @cached_property
    def concave_coordinates(self) -> np.ndarray:
        """The unbounded variables, if given the rest the density is provably log-concave."""
        free = [each for each in self.variables if not (each.transform or each.support)]
        proved = free and is_concave(self.terms, sources_of(each.input for each in free))
        return np.concatenate([np.zeros(0, int), *(each.coordinates for each in free if proved)])

    def names(self, coordinates: np.ndarray) -> list[str]:
        """The variables that hold any of the coordinates."""
        held = np.zeros(self.dim, bool)
        held[coordinates] = True
        return [each.name for each in self.variables if held[each.input.data].any()]

    def with_weights(self, weights: np.ndarray | float) -> "Target":
        """The same model with a tempered likelihood, or with observations left out."""
        return replace(self, weights=weights)

    def over(self, names: Collection[str], at: np.ndarray | None = None) -> "Target":
        """Only these variables stay free. Others lose their priors and are held `at` a point."""
        kept = tuple(variable for variable in self.variables if variable.name in names)
        return replace(self, variables=kept, start=self.start if at is None else at)

    def prior_terms(self) -> list[Addends]:
        terms = [term for each in self.variables for term in (each.log_prior, each.log_jacobian)]
        return [
            addends(term)
            for term in (*terms, *self.penalties.values(), constant(-self.log_prior_mass))
        ]

    def likelihood_terms(self) -> list[Addends]:
        weights = np.broadcast_to(self.weights, self.n_observations)
        ends = np.cumsum([each.log_likelihood.size for each in self.observations], dtype=int)
        return [
            addends(each.log_likelihood, weights[end - each.log_likelihood.size : end])
            for each, end in zip(self.observations, ends, strict=True)
        ]

    @cached_property
    def terms(self) -> list[Addends]:
        """Every addend of the log density."""
        return self.prior_terms() + self.likelihood_terms()

    @cached_property
    def density(self) -> Expr:
        return weighted_sum(self.terms)

    @cached_property
    def program(self) -> Program:
        return Program([self.density])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """log prior + log Jacobian + weighted log likelihood. NaN is passed on."""
        return self.program(points)[0][:, 0]

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        """The normalised prior density of the unconstrained point, Jacobian included."""
        return self._prior(points)[0][:, 0]

    def log_jacobian(self, points: np.ndarray) -> np.ndarray:
        return self._jacobian(points)[0][:, 0]

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """The weighted sum over observations."""
        return self._likelihood(points)[0][:, 0]

    def pointwise(self, points: np.ndarray) -> np.ndarray:
        """Each observation's log likelihood, unweighted, shaped (n, n_observations)."""
        return self._pointwise(points)[0]

    def constrain(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Each variable on the model's own scale, with the points along the first axis."""
        return dict(zip((each.name for each in self.variables), self._values(points), strict=True))

    @cached_property
    def value_and_gradient(self) -> Program | None:
        """Computes the log density and its gradient in every variable, if there is one."""
        try:
            gradients = gradient(
                [self.density], [constant(1.0)], [each.input for each in self.variables]
            )
        except NoGradientError:
            return None
        return Program([self.density, concat(gradients)])

    def undefined_terms(self, point: np.ndarray) -> list[str]:
        """The names whose terms are NaN or +inf at the point, or failing that -inf."""
        terms = {each.name: each.log_prior for each in self.variables} | self.penalties
        terms |= {each.name: each.log_likelihood for each in self.observations}
        values = dict(zip(terms, Program(list(terms.values()))(point[None]), strict=True))
        undefined = [name for name, value in values.items() if not (value < np.inf).all()]
        return undefined or [name for name, value in values.items() if np.isinf(value).any()]

    @cached_property
    def _prior(self) -> Program:
        return Program([weighted_sum(self.prior_terms())])

    @cached_property
    def _jacobian(self) -> Program:
        return Program([weighted_sum([addends(each.log_jacobian) for each in self.variables])])

    @cached_property
    def _likelihood(self) -> Program:
        return Program([weighted_sum(self.likelihood_terms())])

    @cached_property
    def _pointwise(self) -> Program:
        return Program([concat([each.log_likelihood for each in self.observations])])

    @cached_property
    def _values(self) -> Program:
        return Program([each.value for each in self.variables])
