"""Read a PyMC model into a `Target`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.traversal import graph_inputs

from bayesevidence.errors import EvidenceError
from bayesevidence.graph import Expr, Program, Shape, apply, evaluate
from bayesevidence.graph import expr as ex
from bayesevidence.graph.selection import only
from bayesevidence.models import families
from bayesevidence.models.compat import Symbol, explained, toposort
from bayesevidence.models.cross_check import CrossCheck, spaced
from bayesevidence.models.likelihood_mass import check_likelihood
from bayesevidence.models.scalar_ops import as_kind
from bayesevidence.models.translate import RandomGraphError, Translator
from bayesevidence.quiet import quiet
from bayesevidence.target import Observation, Target, Variable

JITTER = 1.5  # The spread about the initial point of values that cannot be drawn.
LOG_JITTERS = (-1, 4)
OVERFLOWED = 1e100  # A draw so large is of no use as a starting point.
N_MASS_POINTS = 2  # At which a user's own likelihood is integrated.
CHECK_INPUTS = (
    "Check that model.debug() runs, and that no input was left at other rows than the data's by "
    "pm.set_data."
)


def log_densities(model: pm.Model, values: Mapping[Symbol, Symbol]) -> dict[Symbol, Symbol]:
    """Each variable's elementwise log density at its value, which by default is the observed one.

    A term reads its parents either as their values or as the random variables themselves.
    """
    values = {
        **values,
        **{rv: values.get(rv, model.rvs_to_values[rv]) for rv in model.observed_RVs},
    }
    # PyMC first rewrites the whole model, which takes longer than building the terms. Plain
    # distributions need none of that.
    if all(families.is_plain(rv, model) for rv in values):
        return {rv: pm.logp(rv, value, warn_rvs=False) for rv, value in values.items()}
    terms = transformed_conditional_logp(list(values), rvs_to_values=values, rvs_to_transforms={})
    return dict(zip(values, terms, strict=True))


class Symbols:
    """The PyTensor graphs of a model's densities and transforms. They do not depend on its data."""

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        place = {node: number for number, node in enumerate(toposort(model.free_RVs))}
        self.free = sorted(model.free_RVs, key=lambda rv: place[rv.owner])
        self.transforms = {rv: families.working_transform(rv, model) for rv in self.free}
        self.values = {rv: rv.type(name=rv.name) for rv in self.free}
        try:
            self.terms = log_densities(model, self.values)
        except NotImplementedError as error:
            raise EvidenceError(f"PyMC has no density for part of this model: {error}") from error
        self.initial = make_initial_point_expression(
            free_rvs=self.free,
            rvs_to_transforms=self.transforms,
            initval_strategies=model.rvs_to_initial_values,
            jitter_rvs=set(),
            default_strategy="support_point",
            return_transformed=True,
        )
        self.inputs = {
            rv: start.type() if self.transforms[rv] else rv.type()
            for rv, start in zip(self.free, self.initial, strict=True)
        }
        self.backward = {rv: self._transformed(rv, "backward", self.inputs[rv]) for rv in self.free}
        self.jacobians = {
            rv: t.log_jac_det(self.inputs[rv], *rv.owner.inputs)
            for rv, t in self.transforms.items()
            if t
        }

    def graphs(self) -> dict[Symbol, str]:
        """The graphs that add up to the log density, and whose they are."""
        owned = [*self.terms.items(), *self.jacobians.items()]
        names = {graph: rv.name for rv, graph in owned}
        return names | {each: each.name for each in self.model.potentials}

    @cached_property
    def forward(self) -> dict[Symbol, Symbol]:
        with quiet():
            return {rv: self._transformed(rv, "forward", rv) for rv in self.free}

    def _transformed(self, rv: Symbol, direction: str, value: Symbol) -> Symbol:
        transform = self.transforms[rv]
        return getattr(transform, direction)(value, *rv.owner.inputs) if transform else value


def replacements(model: pm.Model, data: Mapping[str, Any]) -> dict[Symbol, np.ndarray]:
    """New values by variable. As in pm.set_data, a dimension follows the data that carry it."""
    found = {}
    for name, value in data.items():
        found[model[name]] = np.asarray(value, model[name].dtype)
        for dim, length in zip(
            model.named_vars_to_dims.get(name, ()), np.shape(value), strict=False
        ):
            if dim is not None:
                found[model.dim_lengths[dim]] = np.array(length)
    return found


def end_to_end(shapes: Iterable[Shape]) -> Iterator[Expr]:
    """Inputs of these shapes, which take up the coordinates of a point in turn."""
    start = 0
    for bit, shape in enumerate(shapes):
        yield (x := ex.parameter(start, shape, bit))
        start += x.size


class Reading:
    """A model's graphs, translated for one set of data.

    Parameters
    ----------
    roles
        "prior" or "likelihood" for each potential.
    data
        Values to use in place of the current ones of `pm.Data` variables.

    Attributes
    ----------
    replaced
        Those values, and the lengths of their dimensions, by PyTensor variable.
    variables, observations
        The target's, by their random variables. Potentials are not among them.
    """

    def __init__(self, symbols: Symbols, roles: Mapping[str, str], data: Mapping[str, Any]) -> None:
        self.symbols = symbols
        self.model = model = symbols.model
        self.replaced = replacements(model, data)
        self._data = {var: ex.constant(value) for var, value in self.replaced.items()}
        starts = self._initial_values()
        self.start = np.nan_to_num(
            np.concatenate([np.zeros(0), *map(np.ravel, starts)]), posinf=0.0, neginf=0.0
        )
        # With the random variables bound, anything in the model translates: a Deterministic too.
        self.translate = translate = Translator(self._data, self.start)
        for rv in model.observed_RVs:
            translate.known[rv] = translate(model.rvs_to_values[rv])
        self._data = dict(translate.known)
        inputs = dict(zip(symbols.free, end_to_end(each.shape for each in starts), strict=True))
        for rv, x in inputs.items():
            translate.known[symbols.values[rv]] = self._bind(translate, rv, x)
        potentials = {
            each.name: ex.unsummed(self._term(each, each.name)) for each in model.potentials
        }
        self.observations = {rv: self._observation(rv) for rv in model.observed_RVs}
        self.variables = {rv: self._variable(rv, x) for rv, x in inputs.items()}
        likelihoods = [
            Observation(name=name, log_likelihood=term)
            for name, term in potentials.items()
            if roles[name] == "likelihood"
        ]
        self.target = Target(
            variables=tuple(self.variables.values()),
            observations=(*self.observations.values(), *likelihoods),
            penalties={name: term for name, term in potentials.items() if roles[name] == "prior"},
            start=self.start,
            guess=self.guess,
            verify=self.verify,
        )
        self.cross_check = CrossCheck(self)
        self._rng = np.random.default_rng(0)

    def verify(self, target: Target, points: np.ndarray) -> list[str]:
        """Refuse a target that is not the model's density at posterior points, or give notes."""
        self.cross_check.at_posterior(target, points)
        used = {each.name for each in target.observations}
        return [
            note
            for rv in self.observations
            if rv.name in used and families.may_be_unnormalised(rv, self.model, self.translate)
            for note in check_likelihood(self, rv, spaced(points, N_MASS_POINTS))
        ]

    def parameters(self, rv: Symbol) -> list[Expr]:
        """The parameters of a variable's distribution; none if they are not all plain arrays."""
        try:
            return list(map(self.translate, families.parameters(rv)))
        except RandomGraphError:
            return []

    def log_density_of(self, rv: Symbol) -> tuple[Symbol, Symbol]:
        """An observed variable's log density at any value, and the variable for that value."""
        value = rv.type()
        with quiet():
            return log_densities(self.model, self.symbols.values | {rv: value})[rv], value

    def further_input(self, shape: Shape) -> Expr:
        """An input whose coordinates come after the model's own."""
        return ex.parameter(self.start.size, shape, len(self.variables))

    def _bind(self, translate: Translator, rv: Symbol, x: Expr) -> Expr:
        """Make a free variable the transform of an input."""
        unconstrained = self.symbols.inputs[rv]
        translate.known[unconstrained] = as_kind(x, unconstrained.dtype)
        translate.known[rv] = translate(self.symbols.backward[rv])
        return translate.known[rv]

    def translator(self, known: Mapping[Symbol, Expr]) -> Translator:
        """A translator of the model's expressions in which some variables stand for others."""
        bound = (*self.model.basic_RVs, *self.symbols.values.values(), *self.replaced)
        return Translator({var: self.translate(var) for var in bound} | dict(known), self.start)

    def _initial_values(self) -> list[np.ndarray]:
        # PyMC's graph of initial values holds copies of the pm.Data, which share their storage.
        stored = {id(v.container): e for v, e in self._data.items() if hasattr(v, "container")}
        copies = {
            var: stored[id(var.container)]
            for var in (graph_inputs(self.symbols.initial) if stored else ())
            if id(getattr(var, "container", None)) in stored
        }
        translate = Translator(self._data | copies, rng=np.random.default_rng(0))
        try:
            return translate.evaluate(list(map(translate, self.symbols.initial)))
        except RandomGraphError:
            with quiet():
                return pm.draw(self.symbols.initial, random_seed=0, mode="FAST_COMPILE")

    def _term(self, graph: Symbol, name: str, translate: Translator | None = None) -> Expr:
        with explained(f"Cannot evaluate the density of {name}", CHECK_INPUTS):
            try:
                return apply("to_float", (translate or self.translate)(graph))
            except RandomGraphError as error:
                raise EvidenceError(
                    f"The density of {name} is itself random ({error}), so it has no evidence. "
                    "Make the random part a variable of the model, or give it a fixed value."
                ) from error

    def _variable(self, rv: Symbol, coordinates: Expr) -> Variable:
        transform = self.symbols.transforms[rv]
        return Variable(
            name=rv.name,
            input=coordinates,
            value=self.translate(rv),
            log_prior=self._term(self.symbols.terms[rv], rv.name),
            log_jacobian=self.translate(self.symbols.jacobians[rv])
            if transform
            else ex.constant(0.0),
            family=families.family(rv),
            transform=getattr(transform, "name", ""),
            support=families.support(rv, self.translate),
        )

    def _observation(self, rv: Symbol) -> Observation:
        translate = None
        family = families.family(rv)
        if family == "PartialObserved" and not rv.owner.op.ndim_supp:
            # PyMC scores the imputed values beside the others and then discards their terms.
            imputed = rv.owner.outputs[1]
            (start,) = self.translate.evaluate([self.translate(imputed)])
            translate = self.translator({self.symbols.values[imputed]: ex.constant(start)})
        return Observation(
            name=rv.name,
            log_likelihood=self._term(self.symbols.terms[rv], rv.name, translate),
            family=family,
            values=self.translate(rv).data,
            discrete=families.is_discrete(rv),
            trials=self.parameters(rv)[0].bounds.high
            if family in ("Binomial", "Multinomial")
            else 0,
        )

    def simulator(
        self, given: Collection[Variable], rng: np.random.Generator
    ) -> tuple[Program, bool]:
        """Draws the other free variables from their priors, at points that hold those `given`.

        A variable that cannot be simulated keeps its value too. The flag is whether none had to.
        """
        translate = Translator(self._data, self.start, rng)
        draws = []
        whole = True
        for rv, variable in self.variables.items():
            try:
                if variable in given or variable.family in families.NOT_SIMULATED:
                    raise RandomGraphError(rv.name)
                draws.append(ex.reshape(translate(self.symbols.forward[rv]), variable.input.shape))
            except Exception:  # Draws only guide searches, so a rough one will do.
                whole &= variable in given
                draws.append(variable.input)
                self._bind(translate, rv, variable.input)
        return Program([ex.concat(draws)]), whole

    @cached_property
    def _simulator(self) -> tuple[Program, bool]:
        return self.simulator((), self._rng)

    def _forward(
        self, program: Program, points: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Forward draws, in which the variables that cannot be simulated keep these values."""
        self._rng.bit_generator.state = np.random.PCG64(rng.integers(2**63)).state
        return program(points)[0].astype(float)

    def simulate(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Forward draws; NaN throughout if some variable cannot be simulated."""
        program, is_whole = self._simulator
        if is_whole:
            return self._forward(program, np.zeros((n, 0)), rng)
        return np.full((n, self.start.size), np.nan)

    def guess(self, n: int, rng: np.random.Generator | None = None) -> np.ndarray:
        """Forward draws, or points near the initial one wherever those fail.

        Without `rng` they are the same on every call, as a check of the model needs.
        """
        rng = rng or np.random.default_rng(0)
        jittered = self._jittered(n, rng)
        draws = self._forward(self._simulator[0], jittered, rng)
        return np.where(abs(draws) < OVERFLOWED, draws, jittered)

    def guess_some(self, coordinates: np.ndarray, n: int) -> np.ndarray:
        """As `guess`, for a few coordinates, at a cost that does not depend on the others."""
        rng = np.random.default_rng(0)
        program = Program([only(self._simulator[0].outputs[0], coordinates)])
        # A prior that cannot be simulated may be of any width.
        jittered = self._jittered(n, rng, coordinates, 10 ** rng.uniform(*LOG_JITTERS, (n, 1)))
        draws = self._forward(program, np.broadcast_to(self.start, (n, self.start.size)), rng)
        is_simulated = np.ptp(np.nan_to_num(draws), axis=0) > 0
        # A draw that overflows or fails says nothing, so the initial value stands in for it.
        draws = np.where(abs(draws) < OVERFLOWED, draws, self.start[coordinates])
        return np.where(is_simulated, draws, jittered)

    def _jittered(
        self, n: int, rng: np.random.Generator, columns: Any = slice(None), spread: Any = JITTER
    ) -> np.ndarray:
        start = self.start[columns]
        jittered = rng.normal(start, spread, (n, start.size))
        whole = np.clip(np.round(jittered), *self.target.support[columns].T)
        return np.where(self.target.discrete[columns], whole, jittered)

    def unconstrain(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        """Points from each free variable's values, which have the draws along the first axis."""
        columns = [np.asarray(values[rv.name], float) for rv in self.variables]
        flat = np.hstack([each.reshape(len(each), -1) for each in columns])
        translate = Translator(self._data, flat[0])
        inputs = end_to_end(each.value.shape for each in self.variables.values())
        for rv, x in zip(self.variables, inputs, strict=True):
            translate.known[rv] = as_kind(x, rv.dtype)
        unconstrained = [translate(self.symbols.forward[rv]) for rv in self.variables]
        return evaluate(ex.concat(unconstrained), flat).astype(float)

    def priors(self) -> dict[str, str]:
        names = {variable.input.sources: variable.name for variable in self.target.variables}
        texts = {}
        for rv in self.variables:
            try:
                texts[rv.name] = families.describe(rv, self.translate, names)
            except Exception:  # A finished result is worth more than its description.
                texts[rv.name] = families.family(rv)
        return texts
