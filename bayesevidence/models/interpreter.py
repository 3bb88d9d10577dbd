"""Evaluate a PyTensor graph at one point with PyTensor's own operations, and compile nothing.

This is the reference for our translation, so it shares none of its rules.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor import tensor
from scipy import sparse

from bayesevidence.models.compat import (
    Apply,
    Symbol,
    check_broadcasting,
    class_of,
)
from bayesevidence.models.operations import Evaluator, can_unroll, perform

ROUNDING_ULPS = 4
LARGE = 256  # Elements, above which PyTensor's Python loop over them would be felt.
IN_BULK: dict[str, Any] = {
    "Add": lambda *terms: functools.reduce(np.add, terms),
    "Mul": lambda *factors: functools.reduce(np.multiply, factors),
    "Cast": lambda x: x,
    "Identity": lambda x: x,
    "Second": lambda like, x: np.broadcast_arrays(like, x)[1],
    "Reciprocal": lambda x: 1 / x,
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}
UNROUNDED = {"Switch", "Second", "Cast", "Identity", "Clip", "Neg", "Abs", "Sign", "Maximum"}
UNROUNDED |= {"Minimum", "Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero"}
SUMS = {"Sum", "Prod", "Dot", "CumOp", "Blockwise", "SolveTriangular", "Cholesky"}
LARGEST_WHOLE = 2**31  # Of the numbers whose arithmetic is taken to be exact.


class Interpreter(Evaluator):
    """Gives the values of variables, from those of the graph's inputs.

    Parameters
    ----------
    known
        The inputs' values.
    rounding
        If given, each inexact result is moved at random by a few units in its last place. The
        spread of an output over such runs estimates its rounding error: stochastic arithmetic
        (Vignes 1993).
    """

    _stack = staticmethod(np.stack)

    def __init__(
        self, known: Mapping[Symbol, Any], rounding: np.random.Generator | None = None
    ) -> None:
        super().__init__(known)
        self.rounding = rounding

    def _constant(self, data: Any) -> Any:
        return data

    def _row(self, x: np.ndarray, time: int) -> np.ndarray:
        return x[time, ...]

    def _node(self, node: Apply, args: list) -> list:
        op = node.op
        name = class_of(op)
        if name == "Elemwise":
            return self._elementwise(node, args)
        if isinstance(op, OpFromGraph):
            return self._inlined(op, args)
        if name == "Scan" and can_unroll(op, args[0]):
            return self._unrolled(op, args, args[0])
        if name == "Blockwise" and not op.gufunc_spec:
            return self._blockwise(node, args)
        if name == "Sum" and not np.ndim(args[0]):
            return args  # PyMC's CAR sums a scalar along its last axis, which only C code allows.
        if name == "IfElse":
            return args[1 : 1 + op.n_outs] if args[0] else args[1 + op.n_outs :]
        if getattr(op, "can_be_replaced_by_ninf", False):
            # As in the function that PyMC compiles.
            return [np.where(all(map(np.all, args[1:])), args[0], -np.inf)]
        if name in ("TensorFromXTensor", "XTensorFromTensor", "Rename"):
            return args
        results = perform(node, args)
        return [self._rounded(each, args) for each in results] if name in SUMS else results

    def _elementwise(self, node: Apply, args: list) -> list:
        name = class_of(node.op.scalar_op)
        if name in IN_BULK and max(map(np.size, args)) > LARGE:
            check_broadcasting(node, args)
            results = [np.asarray(IN_BULK[name](*args), node.outputs[0].dtype)]
        else:
            results = perform(node, args)
        return results if name in UNROUNDED else [self._rounded(x, args) for x in results]

    def _blockwise(self, node: Apply, args: list) -> list:
        """PyTensor's own loop would compile the core operation."""
        n = node.op.batch_ndim(node)
        cores = [tensor(dtype=var.dtype, shape=var.type.shape[n:]) for var in node.inputs]
        core = node.op.core_op.make_node(*cores)

        def block(*values: Any) -> Any:
            first, *rest = map(self._within(cores, map(np.array, values)), core.outputs)
            return (first, *rest) if rest else first

        results = np.vectorize(block, signature=node.op.signature)(*args)
        return list(results) if len(core.outputs) > 1 else [results]

    def _rounded(self, value: Any, args: list) -> Any:
        if self.rounding is None or not isinstance(value, np.ndarray) or value.dtype.kind != "f":
            return value
        # Arithmetic on small whole numbers is exact, and they may go on to be used as indices.
        if all(map(is_whole, (value, *args))):
            return value
        steps = self.rounding.integers(-ROUNDING_ULPS, ROUNDING_ULPS + 1, value.shape)
        # A zero that turned negative would fail a check, and so excuse any difference.
        is_inexact = np.isfinite(value) & (value != 0)
        moved = np.where(is_inexact, value + steps * np.spacing(value), value)
        return moved.astype(value.dtype)


def is_whole(x: Any) -> bool:
    return not (np.iscomplexobj(x) or sparse.issparse(x)) and bool(
        np.all((x % 1 == 0) & (np.abs(x) < LARGEST_WHOLE))
    )
