"""Translate PyTensor's elementwise operations."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from scipy import special

from bayesevidence.graph.algebra import aligned, apply, common_shape
from bayesevidence.graph.expr import (
    BOOL,
    FINITE,
    FLOAT,
    UNKNOWN,
    Call,
    Expr,
    broadcast,
    constant,
    widen,
)

SAME = {
    **dict(Add="add", Sub="sub", Mul="mul", TrueDiv="div", Neg="neg", Abs="abs", Sign="sign"),
    **dict(Sqr="square", Sqrt="sqrt", Pow="pow", Exp="exp", Expm1="expm1", Log="log"),
    **dict(Log1p="log1p", Sigmoid="sigmoid", Softplus="softplus", Erf="erf", Psi="psi"),
    **dict(GammaLn="gammaln", Maximum="maximum", Minimum="minimum", Switch="switch"),
    **dict(ScalarMaximum="maximum", ScalarMinimum="minimum", GT="gt", GE="ge", EQ="eq"),
    **dict(NEQ="ne", AND="and", OR="or", Invert="not", IsNan="isnan", IsInf="isinf"),
}
VARIADIC = {"add", "mul"}
REWRITTEN: dict[str, Callable[..., Expr]] = {
    "LT": lambda a, b: apply("gt", b, a),
    "LE": lambda a, b: apply("ge", b, a),
    "Identity": lambda x: x,
    "Cast": lambda x: x,
    "Second": lambda like, x: broadcast(x, common_shape([like, x])),
    "Reciprocal": lambda x: apply("div", 1.0, x),
    "Clip": lambda x, low, high: apply("minimum", apply("maximum", x, low), high),
    "Erfc": lambda x: apply("mul", apply("ndtr", apply("mul", x, -math.sqrt(2))), 2.0),
    "Log1mexp": lambda x: apply("log", apply("sub", 1.0, apply("exp", x))),
}
DEFINED_EVERYWHERE = {"Sin", "Cos", "Tanh", "ArcTan", "ArcTan2", "Sinh", "Cosh", "ArcSinh"}


def as_kind(expr: Expr, dtype: str) -> Expr:
    """The expression as a float, an integer or a boolean, as `dtype` is."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return expr if expr.dtype == BOOL else apply("ne", expr, 0.0)
    if kind == "f":
        return expr if expr.dtype == FLOAT else apply("to_float", expr)
    return expr if expr.dtype.kind == "i" else apply("to_int", expr)


def numpy_function(scalar_op: Any) -> Callable[..., np.ndarray]:
    name, n_inputs, _ = getattr(scalar_op, "nfunc_spec", None) or ("", 0, 0)
    if name and n_inputs == scalar_op.nin:
        return getattr(special if name.startswith("scipy.special") else np, name.split(".")[-1])
    return np.vectorize(scalar_op.impl)


def elementwise(node: Apply, args: Sequence[Expr], pullback: Any) -> Expr:
    """The result of an Elemwise or scalar node."""
    scalar_op = getattr(node.op, "scalar_op", node.op)
    name, dtype = type(scalar_op).__name__, node.outputs[0].type.dtype
    if dtype != "bool" and name != "Second":
        # NumPy's rules for mixing booleans and integers are not PyTensor's.
        kept = name == "Switch"
        args = [*args[:kept], *(as_kind(arg, dtype) for arg in args[kept:])]
    if name in REWRITTEN:
        return as_kind(REWRITTEN[name](*args), dtype)
    if SAME.get(name) in VARIADIC:
        return functools.reduce(lambda a, b: apply(SAME[name], a, b), args)
    if name in SAME:
        return apply(SAME[name], *args)
    function, args = numpy_function(scalar_op), list(args)
    shape, result = common_shape(args), widen(np.zeros((), dtype)).dtype
    if not any(arg.sources for arg in args):
        return constant(
            np.broadcast_to(function(*(arg.data for arg in args)), shape).astype(result)
        )
    call = Call(function, pullback, core=(0,) * (len(args) + 1), work=20 * math.prod(shape))
    finite = name in DEFINED_EVERYWHERE and all(arg.facts.finite for arg in args)
    return Expr("call", aligned(args), shape, result, call, FINITE if finite else UNKNOWN)
