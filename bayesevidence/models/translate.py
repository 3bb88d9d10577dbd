"""Turn a PyTensor graph into expressions, folding the data and shapes into constants.

An operation with no rule of its own runs through PyTensor's Python implementation, and takes
its derivative from PyTensor too, so any model can be translated.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.builders import OpFromGraph
from pytensor.scalar import ScalarOp
from pytensor.tensor import tensor
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from bayesevidence.graph import Program, Shape, sources_of
from bayesevidence.graph import expr as ex
from bayesevidence.graph.expr import Call, Expr
from bayesevidence.graph.gradient import NoGradientError, summed_to
from bayesevidence.models import (
    array_ops,
    differential_equations,
    matrix_ops,
    point_by_point,
    sparse_constants,
    wrapped,
)
from bayesevidence.models.compat import Apply, Constant, Elemwise, Symbol, class_of, classes
from bayesevidence.models.operations import Evaluator, RandomGraphError, can_unroll
from bayesevidence.models.scalar_ops import as_kind, elementwise, is_complex
from bayesevidence.quiet import quiet

NO_POINT = np.zeros(0)
JITTER = 0.3


def wrap(value: Any) -> Expr:
    """A constant of any of PyTensor's types."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        return sparse_constants.constant(value)
    return Expr(
        "constant", (), value.shape if sparse.issparse(value) else (), np.dtype(object), value
    )


def categorical(rng: np.random.Generator, p: np.ndarray, size: Shape) -> np.ndarray:
    """PyTensor's own loops over the draws in Python."""
    return (p.cumsum(-1)[..., :-1] < rng.random(size)[..., None]).sum(-1)


class Translator(Evaluator):
    """Translates variables on demand, given expressions for the graph's inputs.

    Parameters
    ----------
    known
        Expressions that stand for variables of the graph.
    example
        A point at which the graph can be evaluated, to learn shapes.
    rng
        If given, random variables become operations that draw from it.

    Attributes
    ----------
    indices
        The indices met so far that depend on parameters, and so may leave their array.
    """

    _constant = staticmethod(wrap)

    def __init__(
        self,
        known: Mapping[Symbol, Expr],
        example: np.ndarray = NO_POINT,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(known)
        self.example = example
        self.rng = rng
        self.indices: list[Expr] = []
        self._examples: dict[tuple, tuple] = {}

    def __call__(self, variable: Symbol) -> Expr:
        expr = self.value(variable)
        return (
            point_by_point.settled(expr, self._example_shape(expr)) if expr.op == "ragged" else expr
        )

    def _row(self, x: Expr, time: int) -> Expr:
        return ex.take(x, time * (x.size // x.shape[0]) + ex.positions(x.shape[1:]))

    def _stack(self, rows: list[Expr]) -> Expr:
        return ex.reshape(ex.concat(rows), (len(rows), *rows[0].shape))

    def evaluate(self, expressions: Sequence[Expr]) -> list:
        """Values at the example point."""
        values = self._near_example(expressions, 1)
        return [
            np.asarray(x[0]) if e.sources else x for e, x in zip(expressions, values, strict=True)
        ]

    def _near_example(self, expressions: Sequence[Expr], n: int) -> list:
        """Values at n points, of which the example is the first. Constants have just their one."""
        varying = [each for each in expressions if each.sources]
        # A derivative's directions are extra inputs, numbered after the example's own.
        ends = [each.data.stop for each in ex.in_order(varying) if each.op == "input"]
        point = np.pad(self.example, (0, max([self.example.size, *ends]) - self.example.size))
        points = np.tile(point, (n, 1))
        if n > 1:
            points[1:] += np.random.default_rng(0).normal(0, JITTER, (n - 1, point.size))
        values = iter(Program(varying)(points) if varying else ())
        return [next(values) if each.sources else each.data for each in expressions]

    def _node(self, node: Apply, args: list[Expr]) -> list[Expr]:
        op = node.op
        indices = point_by_point.indices_among(op, args)
        self.indices += [arg for arg in indices if arg.sources and arg.op != "ragged"]
        ragged = point_by_point.is_ragged(node, args)
        if not (ragged or sources_of(args)) and (matrix := sparse_constants.folded(node, args)):
            return [matrix]
        if not ragged and (result := self._by_rule(node, args)):
            return result if isinstance(result, list) else [result]
        if isinstance(op, OpFromGraph):
            return self._inlined(op, args)
        if any(class_of(each.type) == "RandomGeneratorType" for each in node.inputs):
            raise RandomGraphError(f"{op} cannot be drawn in batches")
        if ragged:
            return point_by_point.with_known_shapes(node, args)
        if not sources_of(args):
            return list(map(wrap, array_ops.perform(node, map(array_ops.data_of, args))))
        if not is_complex(node) and (result := matrix_ops.batched(op, args, self._pullback(node))):
            return [result]
        return self._point_by_point(node, args)

    def _by_rule(self, node: Apply, args: list[Expr]) -> Expr | list[Expr] | None:
        op = node.op
        if isinstance(op, Elemwise | ScalarOp) and len(node.outputs) == 1:
            return elementwise(node, args, self._pullback(node))
        if isinstance(op, RandomVariable):
            return [wrap(None), self._draw(node, args)]
        if class_of(op) == "Scan":
            plain = not is_complex(node) and can_unroll(op, args[0].data)
            return self._unrolled(op, args, args[0].data) if plain else None
        if class_of(op) == "DifferentialEquation" and sources_of(args):
            return differential_equations.solution(node, args, Translator)
        core = op.core_op if class_of(op) == "Blockwise" else op
        for name in classes(core):
            rule = array_ops.RULES.get(name)
            if rule and (core is op or rule is array_ops.dot):
                holds = rule in array_ops.REARRANGING or not is_complex(node)
                return rule(node, *args) if holds else None
        return None

    def _point_by_point(self, node: Apply, args: list[Expr]) -> list[Expr]:
        outputs = point_by_point.recipes(node, args)
        key = (node, *(arg.shape for arg in args))
        if key not in self._examples:
            values = self.evaluate(args)
            shapes = list(map(self._example_shape, outputs))
            self._examples[key] = shapes, point_by_point.measured_work(node, args, values)
        shapes, work = self._examples[key]
        distinct = len(set(args)) == len(args)
        plain = [
            point_by_point.settled(
                each, shapes[index], self._pullback(node, index) if distinct else None, work
            )
            for index, each in enumerate(outputs)
        ]
        if not (distinct and wrapped.is_users_own(node.op)):
            return plain
        probes = functools.cache(functools.partial(self._near_example, args))
        return [wrapped.translated(node, each, index, probes) for index, each in enumerate(plain)]

    def _example_shape(self, ragged: Expr) -> tuple[int, ...]:
        return np.shape(
            ragged.data(dict(zip(ragged.args, self.evaluate(ragged.args), strict=True)))
        )

    def _pullback(self, node: Apply, index: int = 0) -> Any:
        """PyTensor's derivative of one node, translated in its turn."""

        def pullback(args: Sequence[Expr], adjoint: Expr, position: int) -> Expr:
            if isinstance(node.op, Elemwise):
                # The arguments may have been narrowed, or some of their elements selected.
                fresh = [
                    tensor(dtype=var.dtype, shape=(None,) * adjoint.ndim) for var in node.inputs
                ]
                whole = [ex.broadcast(arg, adjoint.shape) for arg in args]
            else:
                fresh = [var if isinstance(var, Constant) else var.type() for var in node.inputs]
                whole = list(args)
            output = node.op.make_node(*fresh).outputs[index]
            seed = output.type()
            try:
                with quiet():
                    share = pytensor.grad(
                        None,
                        fresh[position],
                        known_grads={output: seed},
                        disconnected_inputs="ignore",
                    )
            except Exception as error:  # Users' operations say in many ways that they have none.
                raise NoGradientError(str(node.op)) from error
            share = self._within([*fresh, seed], [*whole, adjoint])(share)
            return summed_to(share, args[position].shape)

        return pullback

    def _draw(self, node: Apply, args: list[Expr]) -> Expr:
        if self.rng is None:
            raise RandomGraphError(f"{node.outputs[1].name or node.op} is random")
        rng = self.rng
        op = node.op
        size = args[1].data
        params = args[2:]
        batches = [
            p.shape[: p.ndim - core] for p, core in zip(params, op.ndims_params, strict=True)
        ]
        size = np.broadcast_shapes(*batches) if size is None else tuple(size.tolist())

        draw: Any = categorical if class_of(op) == "CategoricalRV" else op.rng_fn

        def run(clock: np.ndarray, *values: np.ndarray) -> np.ndarray:
            try:
                return np.asarray(draw(rng, *values, clock.shape[:2] + size), float)
            except (ValueError, OverflowError):
                # Some point's parameters are invalid. Find which, by halves.
                if len(clock) == 1:
                    return np.full(clock.shape[:2] + shape, np.nan)
                halves = []
                for half in (slice(len(clock) // 2), slice(len(clock) // 2, None)):
                    own = (x[half] if p.sources else x for x, p in zip(values, params, strict=True))
                    halves.append(run(clock[half], *own))
                return np.concatenate(halves)

        shape = node.outputs[1].type.shape if op.ndim_supp else size
        if None in shape:
            try:
                shape = np.shape(op.rng_fn(rng, *self.evaluate(params), size))
            except ValueError as error:
                raise RandomGraphError(str(error)) from error
        # An empty input that tells a draw how many points there are.
        clock = ex.parameter(0, (0,), 0)
        return as_kind(Expr("call", [clock, *params], shape, data=Call(run)), node.outputs[1].dtype)
