"""Check that the density which we integrated is PyMC's own.

Each term is compared at a few posterior points, and just beyond any place near them where ours
stops being finite. PyMC's value counts only where it is finite and well conditioned. Elsewhere
our stable forms are the better ones. The simplified density is then compared with the terms' sum.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pytensor.graph import FunctionGraph, clone_replace, rewrite_graph

from bayesevidence.errors import EvidenceError, first_line
from bayesevidence.graph import Program, evaluate
from bayesevidence.models.compat import Symbol, toposort
from bayesevidence.models.interpreter import Interpreter
from bayesevidence.models.matrix_ops import is_large_square
from bayesevidence.models.operations import has_named_dimensions
from bayesevidence.quiet import quiet
from bayesevidence.target import Target

if TYPE_CHECKING:
    from bayesevidence.models.reading import Reading

TOLERANCE = 1e-3  # Nats, over all the elements of a term.
# For the whole density. Far into a vague prior, its terms alone may round by nearly as much.
SUM_TOLERANCE = 0.02
RELATIVE_TOLERANCE = 1e-9
OPERATION_TOLERANCE = 1e-5  # Relative, in finding the operation at fault.
# So many posterior points are compared, or fewer if they would take more than so many nanoseconds.
N_POINTS = 4
WORK = 3e6
SLOWDOWN = 10  # Of PyTensor's Python operations against ours.
# PyMC's value is repeated with random rounding errors, and trusted to a multiple of their effect.
N_ROUNDINGS = 4
ROUNDING_MARGIN = 10
# The search for places where the density stops being finite.
RAY_LENGTH = 6  # Multiples of the distance between two posterior points.
N_RAYS = (4, 32)  # The fewest and the most.
RAY_WORK = 2e7
N_BISECTIONS = 12
NEGLIGIBLE = 9.0  # Nats below the start of a ray.
N_EDGES = 2
# The search for an index that leaves its array.
N_INDEX_DRAWS = (16, 1000)
MAX_DRAWN = 2**20  # Values in all.


def spaced(points: np.ndarray, n: int) -> np.ndarray:
    """At most `n` of the points, evenly spaced."""
    return points[:: max(1, len(points) // n)][:n]


class CrossCheck:
    """Compares a reading of a model with the PyTensor graphs that it was read from."""

    def __init__(self, reading: "Reading") -> None:
        self.reading = reading
        self.symbols = reading.symbols
        self._stabilised: dict[Symbol, Symbol] = {}

    def at_posterior(self, target: Target, points: np.ndarray) -> None:
        """Refuse a target whose terms differ from PyMC's at or near these points."""
        terms = self._terms(target)
        program = Program(list(map(self.reading.translate, terms)))
        affordable = 1 + int(WORK / SLOWDOWN / (program.work + program.work_per_call))
        distinct = spaced(points, N_POINTS)[:affordable]
        for point, *values in zip(distinct, *program(distinct), strict=True):
            self._compare(terms, point, values)
        check_sum(target, distinct)
        for point in beyond_edges(target, points):
            self._compare_beyond_edge(terms, point, program(point[None]))

    def where_indices_are_extreme(self) -> None:
        """Refuse a prior under which an index leaves its array, where PyMC would raise."""
        target = self.reading.target
        if not (indices := list(self.reading.translate.indices)):
            return
        draws = self.reading.guess(np.clip(MAX_DRAWN // target.dim, *N_INDEX_DRAWS))
        ends = [np.where(np.isfinite(end), end, draws[0]) for end in target.support.T]
        points = np.vstack([draws, *ends])
        points = points[np.isfinite(target.log_prior(points))]
        if not len(points):
            return
        rows = set()
        for values in Program(indices)(points):
            flat = values.reshape(len(points), -1)
            rows |= {flat.max(1).argmax(), flat.min(1).argmin()}
        for row in sorted(rows)[: 2 * N_POINTS]:
            plain = self._interpreter(points[row])
            for graph, name in self._terms(target).items():
                if isinstance(attempt(plain, graph), IndexError):
                    self._pymc_value(graph, name, points[row])

    def _terms(self, target: Target) -> dict[Symbol, str]:
        """The graphs that add up to the target's density, and whose they are."""
        used = {each.name for each in target.variables} | set(target.penalties)
        used |= {each.name for each in target.observations}
        return {graph: name for graph, name in self.symbols.graphs().items() if name in used}

    def _inputs(self, point: np.ndarray) -> dict[Symbol, Any]:
        inputs = dict(self.reading.replaced)
        for rv, variable in self.reading.variables.items():
            symbol = self.symbols.inputs[rv]
            inputs[symbol] = (
                point[variable.input.data].reshape(variable.input.shape).astype(symbol.dtype)
            )
        return inputs

    def _bind(self, known: dict[Symbol, Any], value_of: Callable[[Symbol], Any]) -> None:
        """Give each random variable its observed value, or the transform of its input."""
        for rv in self.reading.observations:
            known[rv] = value_of(self.reading.model.rvs_to_values[rv])
        for rv in self.symbols.free:
            known[rv] = known[self.symbols.values[rv]] = value_of(self.symbols.backward[rv])

    @functools.cached_property
    def _from_large_matrices(self) -> dict[Symbol, np.ndarray]:
        """Constants such as a map's eigenvalues, which would take longer than the evidence."""
        known = self.reading.translate.known
        folded = {
            var
            for var, expr in known.items()
            if var.owner and not expr.sources and expr.dtype != object
            if any(each in known and is_large_square(known[each]) for each in var.owner.inputs)
        }
        # A matrix that is only a step on the way to others need not be filled in.
        read = {x for var in known if var.owner and var not in folded for x in var.owner.inputs}
        return {
            var: known[var].data.astype(var.dtype, copy=False)
            for var in folded
            if var in read or not is_large_square(known[var])
        }

    def _interpreter(self, point: np.ndarray) -> Interpreter:
        """Evaluates the graphs as PyMC built them."""
        plain = Interpreter(self._from_large_matrices | self._inputs(point))
        self._bind(plain.known, functools.partial(attempt, plain))
        return plain

    def _stable(self, graph: Symbol) -> Symbol:
        """The graph as PyMC runs it: from the unconstrained inputs, and numerically stabilised."""
        if graph not in self._stabilised:
            bound: dict[Symbol, Symbol] = {}
            substituted = functools.partial(clone_replace, replace=bound, rebuild_strict=False)
            with quiet():
                self._bind(bound, substituted)
                whole = FunctionGraph(outputs=[substituted(graph)], clone=True, copy_inputs=False)
                # Asking for a rewrite before PyTensor has registered it would block that.
                if any(has_named_dimensions(node.op) for node in whole.apply_nodes):
                    rewrite_graph(whole, include=("lower_xtensor",))
                rewrite_graph(whole, include=("canonicalize", "stabilize"))
            self._stabilised[graph] = whole.outputs[0]
        return self._stabilised[graph]

    def _pymc_value(
        self, graph: Symbol, name: str, point: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A term's elements and their rounding errors. NaN where PyTensor has no Python code."""
        stable = self._stable(graph)
        inputs = self._inputs(point)
        value = attempt(Interpreter(inputs), stable)
        if is_shape_error(value):
            raise EvidenceError(
                f"PyMC cannot evaluate the density of {name} ({first_line(value)}). Check that "
                "its inputs have as many rows as its data, perhaps after pm.set_data, and that "
                "no prior lets an index leave its array."
            ) from value
        rng = np.random.default_rng(0)
        runs = [attempt(Interpreter(inputs, rng), stable) for _ in range(N_ROUNDINGS)]
        if any(isinstance(each, Exception) for each in (value, *runs)):
            return np.array(np.nan), np.array(np.inf)
        with np.errstate(invalid="ignore"):
            error = np.abs(np.array(runs, float) - value).max(0)
        return np.asarray(value, float), np.nan_to_num(error, nan=np.inf, posinf=np.inf)

    def _compare(
        self, terms: dict[Symbol, str], point: np.ndarray, values: Sequence[np.ndarray]
    ) -> None:
        """Most terms agree before stabilising, which costs more than all the rest."""
        plain = self._interpreter(point)
        for (graph, name), ours in zip(terms.items(), values, strict=True):
            theirs = attempt(plain, graph)
            if not isinstance(theirs, Exception) and gap(ours, theirs, 0.0) < TOLERANCE:
                continue
            theirs, error = self._pymc_value(graph, name, point)
            if (size := gap(ours, theirs, ROUNDING_MARGIN * error)) >= TOLERANCE:
                raise self._mismatch(graph, name, point, f"differs from PyMC's by {size:.3g} nats")

    def _compare_beyond_edge(
        self, terms: dict[Symbol, str], point: np.ndarray, values: Sequence[np.ndarray]
    ) -> None:
        """An edge of the support is the model's own if PyMC's density ends there too."""
        undefined = [
            (graph, name)
            for (graph, name), ours in zip(terms.items(), values, strict=True)
            if not np.isfinite(ours).all()
        ]
        for graph, name in undefined:
            theirs, error = self._pymc_value(graph, name, point)
            if not (np.isfinite(theirs).all() and ROUNDING_MARGIN * error.sum() < 1):
                return
        if undefined:
            raise self._mismatch(*undefined[0], point, "is not finite where PyMC's is")

    def _mismatch(self, graph: Symbol, name: str, point: np.ndarray, how: str) -> EvidenceError:
        return EvidenceError(
            f"The density of {name}, as we read it, {how}. The difference starts at the operation "
            f"{self._culprit(graph, point)}. Write that step another way, on the log scale if it "
            "can overflow, and please report the model.",
            code="density-mismatch",
        )

    def _culprit(self, graph: Symbol, point: np.ndarray) -> str:
        """The first operation whose result differs from PyTensor's, or else overflows."""
        plain = self._interpreter(point)
        translated = self.reading.translate.known
        nodes = toposort([graph], blockers=list(plain.known))
        overflowing = []
        for var in (var for node in nodes for var in node.outputs):
            expr = translated.get(var)
            theirs = attempt(plain, var)
            if expr is None or not expr.sources or expr.op == "ragged":
                continue
            ours = evaluate(expr, point[None])[0]
            if np.shape(theirs) != ours.shape or isinstance(theirs, Exception):
                return str(var.owner.op)
            finite = np.isfinite(theirs)
            if not np.allclose(
                ours[finite], np.asarray(theirs)[finite], rtol=OPERATION_TOLERANCE, atol=0
            ):
                return str(var.owner.op)
            overflowing += [] if finite.all() else [var]
        return str((overflowing or [graph])[0].owner.op)


def check_sum(target: Target, points: np.ndarray) -> None:
    """Refuse a density that merging rows and summing early have changed."""
    terms = target.terms
    values = Program([term.expr for term in terms])(points)
    with np.errstate(all="ignore"):
        pairs = zip(terms, values, strict=True)
        addends = np.hstack([x.reshape(len(x), -1)[:, t.columns] * t.weights for t, x in pairs])
        gaps = np.abs(target.log_density(points) - addends.sum(1))
        gaps -= RELATIVE_TOLERANCE * np.abs(addends).sum(1)
    if np.isfinite(gaps).all() and gaps.min() > SUM_TOLERANCE:
        raise EvidenceError(
            f"The density, as we simplified it, differs from PyMC's by {gaps.min():.3g} nats. "
            "Write the likelihood another way, and please report the model.",
            code="density-mismatch",
        )


def attempt(interpreter: Interpreter, graph: Symbol) -> Any:
    """The graph's value, or whatever PyTensor raised."""
    try:
        return interpreter(graph)
    except Exception as error:
        return error


def is_shape_error(result: Any) -> bool:
    about_shapes = isinstance(result, ValueError) and "broadcast" in str(result).lower()
    return about_shapes or isinstance(result, IndexError)


def gap(ours: np.ndarray, theirs: np.ndarray, allowance: np.ndarray | float) -> float:
    """The total difference beyond an allowance, over the elements where PyMC's is finite."""
    with np.errstate(invalid="ignore"):
        excess = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf) - allowance
    comparable = np.isfinite(theirs) & np.isfinite(allowance) & (excess > 0)
    return float(excess.sum(where=comparable))


def beyond_edges(target: Target, points: np.ndarray) -> Iterator[np.ndarray]:
    """Points just past where the density, while still appreciable, stops being finite.

    They are found by bisection along rays from one posterior point through another.
    """
    rng = np.random.default_rng(0)
    n = int(np.clip(RAY_WORK / target.program.work, *N_RAYS))
    inside, through = points[rng.integers(len(points), size=(2, n))]
    outside = inside + RAY_LENGTH * (through - inside)
    if (discrete := target.discrete).any():
        # Each ray changes about one discrete value, since changing all would leave the posterior.
        changes = rng.choice([-1, 1], outside.shape) * (
            rng.random(outside.shape) < 1 / discrete.sum()
        )
        outside = np.where(discrete, np.clip(inside + changes, *target.support.T), outside)
    undefined = ~np.isfinite(target.log_density(outside))
    if not undefined.any():
        return
    inside = inside[undefined]
    outside = outside[undefined]
    start = target.log_density(inside)
    for _ in range(N_BISECTIONS):
        middle = np.where(discrete, outside, (inside + outside) / 2)
        finite = np.isfinite(target.log_density(middle))
        inside[finite] = middle[finite]
        outside[~finite] = middle[~finite]
    with np.errstate(invalid="ignore"):
        fall = start - target.log_density(inside)
    yield from (outside[row] for row in np.argsort(fall)[:N_EDGES] if fall[row] < NEGLIGIBLE)
